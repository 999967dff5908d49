"""`gs://` through gcsfs, against an emulator on loopback that can be made to fail."""

import io
import os
import runpy
import subprocess
import sys
import zipfile
from pathlib import Path

import chex
import numpy as np
import pytest

import causalgan_jax as cg
from causalgan_jax.config import to_flat
from causalgan_jax.errors import TransientError
from causalgan_jax.files import lock
from causalgan_jax.files.paths import as_path, files_below
from causalgan_jax.main import main
from causalgan_jax.training.checkpoints import Checkpoints
from causalgan_jax.training.run_folder import RunFolder

EMULATOR = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "emulator.py"))


@pytest.fixture(scope="module")
def server():
    with EMULATOR["emulated_bucket"]() as bucket, EMULATOR["short_waits"]():
        yield bucket


@pytest.fixture
def bucket(server):
    yield server
    server.fault = lambda method, url: None


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Sending a large body:ResourceWarning")  # from aiohttp, for any upload above 1 MiB
def test_data_and_a_run_in_a_bucket_end_as_they_do_on_a_disk(bucket, config, tiny_model, tmp_path):
    cg.sample(tiny_model, n=200).save(tmp_path / "data")
    for path in [tmp_path / "data" / "labels.csv", *(tmp_path / "data" / "images").glob("00000*.png")]:
        as_path(f"gs://bucket/data/{path.relative_to(tmp_path / 'data')}").write_bytes(path.read_bytes())
    config.data.path, config.controller.steps = "gs://bucket/data", 100
    with pytest.warns(cg.CausalGanWarning, match="190 of 200 training rows have no image"):
        for config.gan.steps in (2, 3):
            remote = cg.train(config, "gs://bucket/run")
        chex.assert_trees_all_equal(remote, cg.load("gs://bucket/run"), cg.train(config, tmp_path / "run"))
    run = RunFolder("gs://bucket/run")
    assert run.checkpoints("gan").steps() == [2, 3] and not (run.path / lock.LOCK_FILE).exists()
    assert list((run.logs / "gan").iterdir()) and to_flat(run.config())["gan.steps"] == 3


def test_what_another_process_writes_is_seen(bucket):
    folder = as_path("gs://bucket/shared")
    (folder / "ours").write_bytes(b"")
    assert [path.name for path in folder.iterdir()] == ["ours"]
    write = "import sys; from etils import epath; epath.Path(sys.argv[1]).write_text('')"
    subprocess.run([sys.executable, "-c", write, f"{folder}/theirs"], check=True, env=os.environ)
    assert sorted(path.name for path in folder.iterdir()) == ["ours", "theirs"]


def test_a_bucket_answers_as_a_disk_does(bucket, tmp_path):
    answers = []
    for root in (as_path("gs://bucket/alike"), as_path(tmp_path)):
        for name in ("a.csv", ".b.csv", "d/e.csv", "d/f/g", "dd"):
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_bytes(b"1\r")
        paths = [root / name for name in ("a.csv", "d", "a", "a.csv/x")]
        with (root / "a.csv").open("rb") as file, pytest.raises(FileNotFoundError):
            answers.append(
                [file.read(10), [(path.exists(), path.is_dir(), sorted(files_below(path))) for path in paths]]
            )
            (root / "a").read_bytes()
        answers[-1] += [[path.name for path in root.glob(pattern)] for pattern in ("*.csv", "*/*.csv", "a/*")]
    kinds = [(True, False, []), (True, True, ["e.csv", "f/g"]), (False, False, []), (False, False, [])]
    assert answers == [[b"1\r", kinds, ["a.csv"], ["e.csv"], []]] * 2


@pytest.mark.parametrize("fault", ["502", "503", "reset", "cut reply"])
def test_an_outage_is_never_taken_for_absence(bucket, fault):
    folder = as_path("gs://bucket/outage")
    (folder / "inner" / "file").write_bytes(b"1")
    bucket.fault = lambda method, url: fault
    for call in (folder.exists, folder.is_dir, folder.iterdir, lambda: list(folder.glob("*")), folder.files):
        with pytest.raises(TransientError, match="gs://bucket/outage cannot be reached"):
            call()


def test_a_read_outlasts_an_outage_that_the_client_gives_up_on(bucket):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr("member", "text")
    (path := as_path("gs://bucket/a.zip")).write_bytes(content.getvalue())
    with path.open("rb") as file:
        faults = iter(["502"] * 9)
        bucket.fault = lambda method, url: next(faults, None)
        assert zipfile.ZipFile(file).read("member") == b"text" and not list(faults)


@pytest.mark.parametrize("failing", [EMULATOR["is_listing"], lambda method, url: "/2/d/" in url])
def test_a_checkpoint_that_cannot_be_reached_is_not_deleted(bucket, failing):
    checkpoints, state = Checkpoints(as_path("gs://bucket/kept")), {"weights": np.arange(4.0)}
    for step in (1, 2):
        checkpoints.save(step, state)
    before = bucket.names("kept")
    bucket.fault = lambda method, url: "502" if failing(method, url) else None
    with pytest.raises(TransientError):
        checkpoints.restore(state)
    assert bucket.names("kept") == before


@pytest.mark.parametrize(("fault", "status"), [("502", 75), ("reset", 75), ("403", 1), ("401", 1)])
def test_an_outage_may_be_retried_by_a_launcher_and_a_refusal_may_not(bucket, fault, status):
    bucket.fault = lambda method, url: fault
    assert main(["--config.gan.steps=0", "--workdir=gs://bucket/status"]) == status


def test_a_second_trainer_is_refused(bucket):
    with lock.exclusive(as_path("gs://bucket/taken")):
        assert main(["--config.gan.steps=0", "--workdir=gs://bucket/taken"]) == 1
