"""What a start reuses, and what it foresees."""

import logging
import re
import time

import jax
import numpy as np
import pytest

import causalgan_jax as cg
from causalgan_jax.arrays import memory
from causalgan_jax.files.paths import as_path
from causalgan_jax.main import main
from causalgan_jax.stage import Stage
from causalgan_jax.training import costs, preflight, traces
from causalgan_jax.training.feed import Feed
from causalgan_jax.training.loop import Job, Loop

LOOP = Loop(0, 1, 1)


def test_a_trace_is_made_once_for_each_description_and_again_if_it_is_damaged(tmp_path, monkeypatch):
    monkeypatch.setattr(traces, "as_path", lambda cache: as_path(tmp_path))
    made = []

    def traced(factor, description, length=2):
        x = np.ones(length, np.float32)

        def times(x):
            made.append(factor)
            return factor * x

        return traces.traced_once(times, (x,), description)(x).tolist()

    assert [traced(2, "two"), traced(2, "two"), traced(3, "three")] == [[2, 2], [2, 2], [3, 3]]
    assert traced(2, "two", length=3) == [2, 2, 2]
    assert made == [2, 3, 2]

    for path in (tmp_path / "traces").iterdir():
        path.write_bytes(path.read_bytes()[:-9])
    assert traced(2, "two") == [2, 2]
    assert made == [2, 3, 2, 2]


def test_another_seed_compiles_nothing_and_trains_another_model(config, tiny_model, tmp_path, caplog):
    config.seed = 1
    with caplog.at_level(logging.DEBUG, "jax._src.compiler"):
        cg.train(config, tmp_path / "first")  # another worker may have made `tiny_model`
        jax.clear_caches()
        caplog.clear()
        config.seed = 2
        model = cg.train(config, tmp_path / "second")
    assert "cache hit" in caplog.text
    assert re.findall(r"CACHE MISS for '(\S+)'", caplog.text) == []
    assert not np.array_equal(*(jax.tree.leaves(each.image_weights)[-1] for each in (model, tiny_model)))


def test_a_cost_has_the_memory_of_the_steps_arrays_and_the_time_of_all_steps(monkeypatch):
    side = 1024

    def step(state, batch):
        square = jax.numpy.outer(state["x"], state["x"] + batch.step)
        return {"x": jax.numpy.sort(square, axis=0)[0]}, {}

    job = Job("square", Stage(lambda key: {"x": np.ones(side)}, step), Feed.of_table({"x": np.ones(4)}, 4, 0), 500, 1)
    monkeypatch.setattr(costs, "process_memory", lambda: 0)
    trial = costs.Trial(job, LOOP)
    assert 1 <= trial.memory / jax.device_count() / (4 * side**2) < 2.5  # the square, and perhaps its sorted copy

    monkeypatch.setattr(trial, "_timed", lambda count: 0.5 * count)
    assert trial.cost(time.perf_counter()).seconds == pytest.approx(250, abs=1)


def test_check_gives_each_stages_cost_and_writes_no_run(tmp_path, capsys):
    flags = "data.size=16", "gan.steps=6", "gan.width=4", "gan.batch_size=8", "gan.steps_per_call=2"
    flags += "gan.learning_rate=6e-3", "evaluation.judge_steps=0"
    assert main(["check", f"--workdir={tmp_path / 'run'}", *(f"--config.{flag}" for flag in flags)]) == 0
    assert re.search(r"controller +\d+ s +\d+\.\d GiB\n +gan +6 steps +\d+ s +\d+\.\d GiB", capsys.readouterr().out)
    assert not (tmp_path / "run").exists()


def test_a_run_that_cannot_fit_is_refused_before_its_first_step(config, tmp_path, monkeypatch):
    for module in (memory, preflight):
        monkeypatch.setattr(module, "memory_limit", lambda on_device=False: 2**27)
    with pytest.raises(cg.ConfigError, match=r"The gan stage, with gan\.batch_size=8.*GiB"):
        cg.train(config, tmp_path)
    assert not (tmp_path / "checkpoints" / "gan").exists()
