"""Ordinary mistakes, faults that pass, and sizes that cannot fit."""

import os
import shutil
from pathlib import Path

import numpy as np
import orbax.checkpoint as ocp
import pytest
from etils import epath

import causalgan_jax as cg
from causalgan_jax.files import paths, whole
from causalgan_jax.main import main
from causalgan_jax.training.checkpoints import Checkpoints

STATE = {"weights": np.arange(4.0)}


@pytest.mark.parametrize("removed", ["checkpoints", "checkpoints/gan"])
def test_a_model_is_not_replaced_by_one_that_does_not_descend_from_it(config, tiny_run, tmp_path, removed):
    run = shutil.copytree(tiny_run, tmp_path / "run")
    shutil.rmtree(run / removed)
    config.gan.steps = 0
    with pytest.raises(cg.RunError, match="checkpoints are gone"):
        cg.train(config, run)
    assert (run / "model.safetensors").read_bytes() == (tiny_run / "model.safetensors").read_bytes()


def test_saving_over_another_model_keeps_it(tiny_model, tmp_path):
    cg.save(tiny_model, folder := tmp_path / "model")
    first = (folder / "model.safetensors").read_bytes()
    (folder / "README.md").write_text("mine")
    with pytest.warns(cg.CausalGanWarning, match="held another model"):
        cg.save(tiny_model.replace(crop=3), folder)
    assert next(tmp_path.glob("model.before-*/model.safetensors")).read_bytes() == first
    assert (folder / "README.md").read_text() == "mine"


def test_only_our_own_checkpoints_are_deleted(tmp_path):
    checkpoints = Checkpoints(epath.Path(tmp_path))
    checkpoints.save(1, STATE)
    for name in ("best", "2026"):
        shutil.copytree(tmp_path / "1", tmp_path / name)
    (tmp_path / "1" / "notes.txt").write_text("mine")
    (tmp_path / f"2{ocp.utils.TMP_DIR_SUFFIX}").mkdir()  # left by a killed trainer
    for step in (2, 3, 4):
        checkpoints.save(step, STATE)
    assert checkpoints.restore(STATE)[0] == 4
    assert sorted(os.listdir(tmp_path)) == ["1", "2026", "3", "4", "best"] and os.listdir(tmp_path / "1") == [
        "notes.txt"
    ]


@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="reads open files' names from /proc")
def test_every_byte_of_a_checkpoint_is_synced_before_the_old_one_goes(tmp_path, monkeypatch):
    checkpoints, synced = Checkpoints(epath.Path(tmp_path)), set()
    for step in (1, 2):
        checkpoints.save(step, STATE)

    def note(descriptor):
        assert checkpoints.steps()[0] == 1
        synced.add(os.fstat(descriptor).st_ino)

    monkeypatch.setattr(os, "fsync", note)
    checkpoints.save(3, STATE)
    assert {path.stat().st_ino for path in (tmp_path, *(tmp_path / "3").rglob("*")) if path.is_file()} <= synced
    assert tmp_path.stat().st_ino in synced and checkpoints.steps() == [2, 3]


def test_no_command_writes_a_picture_over_something_else(tiny_run, tmp_path, no_trials):
    theirs = shutil.copy(tiny_run / "figures" / "graph.png", tmp_path / "holiday.png")
    (tmp_path / "mine.csv").write_text("a,b")
    for path in (Path(theirs), tmp_path / "mine.csv"):
        before = path.read_bytes()
        assert main(["check", "--config.data.size=16", f"--out={path}"]) == 1 and path.read_bytes() == before
    assert [main(["check", "--config.data.size=16", f"--out={tmp_path / 'new.png'}"]) for _ in range(2)] == [0, 0]


@pytest.mark.parametrize(
    ("error", "status"), [(ConnectionResetError(), 75), (KeyError("a bug"), 1), (PermissionError(), 1)]
)
def test_only_an_outage_is_retried(error, status, tmp_path, monkeypatch):
    tries = []

    def fail(*_):
        tries.append(error)
        raise error

    monkeypatch.setattr(paths, "RETRY_DELAYS", (0, 0))
    monkeypatch.setattr(whole, "_replace", fail)
    assert main(["--config.gan.steps=0", f"--workdir={tmp_path}"]) == status
    assert len(tries) == (3 if status == 75 else 1)


@pytest.mark.parametrize("key", ["gan.batch_size", "gan.width", "controller.width", "controller.batch_size"])
def test_a_size_that_cannot_fit_is_refused_by_name(config, key, tmp_path):
    config.update_from_flattened_dict({key: 2**30})
    with pytest.raises(cg.ConfigError, match=f"{key}=.*GiB"):
        cg.train(config, tmp_path)


def test_more_samples_than_memory_holds_are_refused(tiny_model):
    with pytest.raises(cg.QueryError, match=r"n=100,000,000,000 .*GiB"):
        cg.sample(tiny_model, n=10**11)
