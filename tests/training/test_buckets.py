"""`gs://` through gcsfs, against an emulator on loopback."""

import os
import runpy
import subprocess
import sys
from pathlib import Path

import chex
import pytest
from etils import epath

import causalgan_jax as cg
from causalgan_jax.config import to_flat
from causalgan_jax.files import lock
from causalgan_jax.files.paths import as_path
from causalgan_jax.training.run_folder import RunFolder


@pytest.fixture(scope="module")
def bucket():
    emulated = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "emulator.py"))["emulated_bucket"]
    with emulated() as address, pytest.MonkeyPatch.context() as patch:
        patch.setattr(lock, "LEASE_SECONDS", 3)
        yield address


def test_data_and_a_run_in_a_bucket_end_as_they_do_on_a_disk(bucket, config, tiny_model, tmp_path):
    samples = cg.sample(tiny_model, n=200)
    samples.save(tmp_path / "data")
    for path in [tmp_path / "data" / "labels.csv", *(tmp_path / "data" / "images").glob("00000*.png")]:
        epath.Path(f"{bucket}/data/{path.relative_to(tmp_path / 'data')}").write_bytes(path.read_bytes())
    config.data.path, config.controller.steps, config.encoder.steps = f"{bucket}/data", 100, 0
    with pytest.warns(cg.CausalGanWarning, match="190 of 200 training rows have no image"):
        for config.gan.steps in (1, 2, 3):
            remote = cg.train(config, f"{bucket}/run")
        chex.assert_trees_all_equal(remote, cg.load(f"{bucket}/run"), cg.train(config, tmp_path / "run"))
    run = RunFolder(f"{bucket}/run")
    assert run.checkpoints("gan").steps() == [2, 3] and not (run.path / lock.LOCK_FILE).exists()
    assert list((run.logs / "gan").iterdir()) and to_flat(run.config())["gan.steps"] == 3


def test_what_another_process_writes_is_seen(bucket):
    folder = as_path(f"{bucket}/shared")
    (folder / "ours").write_text("")
    assert [path.name for path in folder.iterdir()] == ["ours"]
    write = "import sys; from etils import epath; epath.Path(sys.argv[1]).write_text('')"
    subprocess.run([sys.executable, "-c", write, f"{folder}/theirs"], check=True, env=os.environ)
    assert sorted(path.name for path in folder.iterdir()) == ["ours", "theirs"]


def test_a_second_trainer_is_refused(bucket, config):
    with lock.exclusive(as_path(f"{bucket}/taken")), pytest.raises(cg.RunError, match="Another trainer"):
        cg.train(config, f"{bucket}/taken")
