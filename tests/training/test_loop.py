"""The loop, on a stage whose result is known."""

import dataclasses
import shutil
import signal
import sys
import threading

import jax
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp
import pytest
from etils import epath

import causalgan_jax as cg
from causalgan_jax.errors import Interrupted, TransientError
from causalgan_jax.stage import Stage
from causalgan_jax.training import devices, feed, progress
from causalgan_jax.training.checkpoints import Checkpoints
from causalgan_jax.training.feed import Feed
from causalgan_jax.training.loop import Job, Loop
from causalgan_jax.training.progress import Progress, read_history


def summing_job(folder, steps, *, poison=-1, publish=lambda state, step: None):
    """Adds up the rows 0 to 11, four at a time, so that the state after any epoch is known."""

    def step(state, batch):
        total = state["total"] + 4 * devices.pmean(batch.data["x"].mean())
        return {"total": jnp.where(batch.step == poison, jnp.nan, total)}, {"step_number": 1.0 * batch.step}

    stage = Stage(lambda key: {"total": jnp.zeros(())}, step)
    rows = Feed.of_table({"x": np.arange(12, dtype=np.float32)}, 4, seed=0)
    return Job("sum", stage, rows, steps, 2, Checkpoints(epath.Path(folder) / "checkpoints"), publish)


def loop(folder, **options):
    return Loop(0, checkpoint_every=3, log_every=3, logs=epath.Path(folder) / "logs", **options)


def test_every_row_is_seen_once_an_epoch_and_old_checkpoints_go(tmp_path):
    job = summing_job(tmp_path, 12)
    assert loop(tmp_path).run(job) == ({"total": 4 * 66}, 12)
    assert job.checkpoints.steps() == [9, 12]
    assert read_history(epath.Path(tmp_path / "logs"), "sum").step_number.tolist() == [1, 4, 7, 10]


def test_frozen_arrays_reach_the_step_and_are_not_saved(tmp_path):
    job = summing_job(tmp_path, 3)
    stage = Stage(job.stage.init, lambda state, batch: ({"total": state["total"] + batch.frozen}, {}), np.float32(5))
    assert loop(tmp_path).run(dataclasses.replace(job, stage=stage)) == ({"total": 15}, 3)
    assert job.checkpoints.latest_arrays() == {"total": 15}


def test_tensorboard_can_read_the_metrics(tmp_path):
    had_torch = "torch" in sys.modules
    loop(tmp_path).run(summing_job(tmp_path, 6))
    assert ("torch" in sys.modules) == had_torch
    from tensorboardX.proto.event_pb2 import Event

    content, values = next((tmp_path / "logs" / "sum").iterdir()).read_bytes(), []
    while content:  # TFRecord framing: length, its checksum, the record, its checksum
        size = int.from_bytes(content[:8], "little")
        event, content = Event.FromString(content[12 : 12 + size]), content[16 + size :]
        values += [(event.step, value.tag, value.simple_value) for value in event.summary.value]
    assert values == [(3, "sum/step_number", 1), (6, "sum/step_number", 4)]


def test_a_callback_gets_the_logged_means_as_floats_and_on_the_first_host_only(tmp_path, monkeypatch):
    calls = []
    loop(tmp_path, callback=lambda *call: calls.append(call)).run(summing_job(tmp_path, 7))
    assert calls == [("sum", step, {"step_number": mean}) for step, mean in ((3, 1), (6, 4), (7, 6))]
    assert {(type(step), type(metrics["step_number"])) for _, step, metrics in calls} == {(int, float)}
    monkeypatch.setattr(devices, "is_first_host", lambda: False)
    with Progress("sum", None, 0, 3, 3, lambda *call: calls.append(call)) as elsewhere:
        elsewhere.add(3, {"step_number": 3.0})
    assert len(calls) == 3


def test_a_failing_callback_is_reported_once_and_loses_nothing(tmp_path, capsys):
    steps = []

    def log(stage, step, metrics):
        steps.append(step)
        metrics.clear()
        raise ConnectionError("the tracker is down")

    assert loop(tmp_path, callback=log).run(summing_job(tmp_path, 6)) == ({"total": 2 * 66}, 6)
    assert steps == [3, 6] and capsys.readouterr().err.count("the tracker is down") == 1
    assert read_history(epath.Path(tmp_path / "logs"), "sum").step_number.tolist() == [1, 4]


def test_a_callback_that_is_no_function_is_refused_before_training(config, tmp_path):
    with pytest.raises(cg.ConfigError, match="give a function"):
        cg.train(config, tmp_path / "run", callback="wandb")
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_train_passes_its_stages_to_the_callback(config, tiny_run, tmp_path):
    run, calls = shutil.copytree(tiny_run, tmp_path / "run"), []
    config.gan.steps = 8
    cg.train(config, run, callback=lambda *call: calls.append(call))
    stage, step, metrics = calls[0]
    assert stage == "gan" and step == 8
    assert {"step": 8, **metrics} == pytest.approx(read_history(run / "logs", "gan").iloc[-1].to_dict())


def test_nothing_compiles_after_the_first_step(tmp_path, compilations, monkeypatch):
    counts, add = [], Progress.add
    monkeypatch.setattr(Progress, "add", lambda *args: (counts.append(len(compilations)), add(*args)))
    loop(tmp_path).run(summing_job(tmp_path, 11))
    assert compilations
    assert counts == [len(compilations)] * 7


def test_the_profile_setting_writes_a_trace(tmp_path):
    loop(tmp_path, profile=True).run(summing_job(tmp_path, 9))
    assert list((tmp_path / "logs").rglob("*.xplane.pb"))


def test_a_value_that_is_not_finite_stops_the_run_and_spares_the_checkpoint(tmp_path):
    with pytest.raises(cg.RunError, match=r"not finite.*checkpoint of step 6 is intact"):
        loop(tmp_path).run(summing_job(tmp_path, 12, poison=7))
    assert loop(tmp_path).run(summing_job(tmp_path, 6)) == ({"total": 2 * 66}, 6)


def test_a_divergence_before_the_first_checkpoint_says_so_and_leaves_a_log(tmp_path):
    job = summing_job(tmp_path, 12)
    stage = Stage(job.stage.init, lambda state, batch: (state, {"loss": 1 / (3.0 - batch.step)}))
    with pytest.raises(cg.RunError, match="by step 4, and it has no checkpoint yet"):
        Loop(0, 100, 100, epath.Path(tmp_path)).run(dataclasses.replace(job, stage=stage))
    assert read_history(epath.Path(tmp_path), "sum").to_dict("list") == {"step": [4], "loss": [np.inf]}


def test_a_full_disk_stops_the_run_soon_and_spares_the_checkpoint(tmp_path, monkeypatch):
    loop(tmp_path).run(summing_job(tmp_path, 3))

    def refuse(*_):
        raise ValueError("RESOURCE_EXHAUSTED: Error writing local file [os_error_code='28']")  # as TensorStore does

    with monkeypatch.context() as patch, pytest.raises(cg.RunError, match=r"Cannot save step 6 .*No space left"):
        patch.setattr(ocp.Checkpointer, "save", refuse)
        loop(tmp_path).run(summing_job(tmp_path, 10**9))
    assert loop(tmp_path).run(summing_job(tmp_path, 6)) == ({"total": 2 * 66}, 6)


def test_training_goes_on_during_a_save_which_keeps_the_state_of_its_own_step(tmp_path, monkeypatch):
    went_on, add, write, saved = threading.Event(), Progress.add, Checkpoints.write, {}

    def slow_write(checkpoints, step, state):
        assert went_on.wait(60)
        write(checkpoints, step, state)

    monkeypatch.setattr(Progress, "add", lambda self, *args: (add(self, *args), self._step == 6 and went_on.set()))
    monkeypatch.setattr(Checkpoints, "write", slow_write)
    job = summing_job(tmp_path, 9, publish=lambda _, step: saved.update({step: job.checkpoints.latest_arrays()}))
    loop(tmp_path).run(job)
    assert saved == {3: {"total": 66}, 6: {"total": 2 * 66}, 9: {"total": 3 * 66}}


def test_a_failed_save_does_not_wait_for_the_next_checkpoint_to_be_noticed(tmp_path):
    def refuse(state, step):
        raise cg.RunError(f"failed at {step}")

    job = summing_job(tmp_path, 10**9, publish=refuse)
    job.checkpoints.save(10**8 - 1, {"total": np.float32(0)})
    with pytest.raises(cg.RunError, match="failed at 100000000"):
        Loop(0, checkpoint_every=10**8, log_every=10**8).run(job)


def test_large_examples_are_sent_in_shorter_calls_and_loaded_only_one_ahead(tmp_path, monkeypatch):
    loaded, ahead, gather, add = [], [], Feed.gather, Progress.add
    monkeypatch.setattr(feed, "MAX_CALL_BYTES", 4 * 4 // jax.device_count())
    monkeypatch.setattr(Feed, "gather", lambda self, rows: (loaded.append(rows.shape[1]), gather(self, rows))[1])
    monkeypatch.setattr(Progress, "add", lambda *args: (ahead.append(len(loaded) / jax.device_count()), add(*args)))
    assert loop(tmp_path).run(summing_job(tmp_path, 12)) == ({"total": 4 * 66}, 12)
    assert set(loaded) == {1} and all(calls <= done + 3 for done, calls in enumerate(ahead))


@pytest.mark.parametrize(
    ("status", "error", "words"),
    [
        ("RESOURCE_EXHAUSTED", cg.ConfigError, "lower gan.batch_size"),
        ("UNAVAILABLE", TransientError, "same command again"),
        ("UNKNOWN", ValueError, "details"),  # with one host, no peer can have been lost
        ("INVALID_ARGUMENT", jax.errors.JaxRuntimeError, "details"),
    ],
)
def test_the_runtimes_failures_are_told_apart(tmp_path, monkeypatch, status, error, words):
    def fail(*_):
        raise (ValueError if status in ("UNKNOWN", "UNAVAILABLE") else jax.errors.JaxRuntimeError)(f"{status}: details")

    monkeypatch.setattr(devices, "Parallel", lambda *_: fail)
    with pytest.raises(error, match=words):
        loop(tmp_path).run(summing_job(tmp_path, 3))


@pytest.mark.parametrize(
    ("content", "steps"), [(b"", [6]), (b"\xff\0" * 9, [6]), (b"a,b\n1,2", [6]), (b"step,x\n1,2\n?\n1,2,3,4", [1, 6])]
)
def test_a_damaged_log_does_not_block_the_run(tmp_path, content, steps):
    loop(tmp_path).run(summing_job(tmp_path, 3))
    (tmp_path / "logs" / "sum.csv").write_bytes(content)
    with pytest.warns(cg.CausalGanWarning, match="sum.csv is damaged"):
        loop(tmp_path).run(summing_job(tmp_path, 6))
    assert read_history(epath.Path(tmp_path / "logs"), "sum").step.tolist() == steps


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:-3], lambda data: data[::-1]])
def test_a_damaged_checkpoint_falls_back_to_the_one_before(tmp_path, damage):
    def spoil(step):
        for path in (tmp_path / "checkpoints" / str(step)).rglob("d/*"):
            path.write_bytes(damage(path.read_bytes()))

    loop(tmp_path).run(summing_job(tmp_path, 6))
    spoil(6)
    with pytest.warns(cg.CausalGanWarning, match="damaged"):
        assert loop(tmp_path).run(summing_job(tmp_path, 9)) == ({"total": 3 * 66}, 9)
    spoil(6), spoil(9)
    job = summing_job(tmp_path, 3)
    with pytest.raises(cg.RunError, match="Every checkpoint"):
        loop(tmp_path).run(job)
    job = dataclasses.replace(job, checkpoints=Checkpoints(job.checkpoints.folder, expendable=True))
    with pytest.warns(cg.CausalGanWarning, match="training that stage again"):
        assert loop(tmp_path).run(job) == ({"total": 66}, 3)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_saves_and_stops(tmp_path, number):
    trainer = loop(tmp_path)
    job = summing_job(tmp_path, 3000, publish=lambda state, step: step == 3 and signal.raise_signal(number))
    with pytest.raises(Interrupted) as stop, trainer.stop.listening():
        trainer.run(job)
    assert (stop.value.number, stop.value.unsaved) == (number, "")
    assert 3 < job.checkpoints.steps()[-1] <= 10
    assert loop(tmp_path).run(summing_job(tmp_path, 12)) == ({"total": 4 * 66}, 12)
    with pytest.raises(Interrupted) as stop:
        trainer.run(dataclasses.replace(summing_job(tmp_path, 3), checkpoints=None))
    assert stop.value.unsaved == "sum"


def test_a_checkpoint_is_inspected_on_the_main_thread_while_no_call_is_queued(tmp_path, monkeypatch):
    events, call, add = [], devices.Parallel.__call__, Progress.add
    monkeypatch.setattr(devices.Parallel, "__call__", lambda *args: (events.append("queued"), call(*args))[1])
    monkeypatch.setattr(Progress, "add", lambda *args: (events.append("finished"), add(*args)))
    seen = []

    def inspect(state, step):
        seen.append((step, threading.current_thread(), events.count("queued") - events.count("finished")))
        return lambda: None

    loop(tmp_path).run(dataclasses.replace(summing_job(tmp_path, 9), inspect=inspect))
    assert seen == [(step, threading.main_thread(), 0) for step in (3, 6, 9)]


def test_the_progress_bar_begins_after_the_call_that_compiles(tmp_path, monkeypatch, compilations):
    bars, make = [], progress.tqdm

    def bar(**options):
        bars.append((options["initial"], len(compilations)))
        return make(**options)

    monkeypatch.setattr(progress, "tqdm", bar)
    loop(tmp_path).run(summing_job(tmp_path, 9))
    assert bars == [(2, len(compilations))]
