"""The one training loop. It knows no network.

Only the main thread runs programs on the devices: with several GPUs, XLA can deadlock if another thread compiles or
runs one beside a collective. Other threads load the data ahead, and write checkpoints behind.
"""

import collections
import concurrent.futures
import contextlib
import dataclasses
import functools
import signal
import threading
import zlib
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from etils import epath
from jaxtyping import Array

from causalgan_jax.errors import Interrupted, RunError
from causalgan_jax.stage import Stage, Tree
from causalgan_jax.training import devices
from causalgan_jax.training.checkpoints import Checkpoints
from causalgan_jax.training.feed import Feed, prefetch
from causalgan_jax.training.progress import Callback, Progress

PROFILED_CALL = 2  # the first compiles, and the second warms up
SAVE_FAILED = 255  # sent to the other hosts in place of a signal's number, so that all stop at the same step


@dataclasses.dataclass(frozen=True)
class Job:
    """A stage with its data."""

    name: str
    stage: Stage
    feed: Feed
    steps: int
    steps_per_call: int
    checkpoints: Checkpoints | None = None
    # Called after each checkpoint, on the first host, beside the training. It must not run anything on a device.
    publish: Callable[[Tree, int], None] = lambda state, step: None
    # Called there while the devices are idle, and may use them. What it returns is called after `publish`.
    inspect: Callable[[Tree, int], Callable[[], None]] = lambda state, step: lambda: None
    prepare: Callable[[Tree], Tree] = lambda state: state  # changes the initial state, in NumPy
    description: str = ""  # of all that the step depends on besides its arguments, if its trace may be kept
    cure_for_divergence: str = "train again with another seed, in another workdir"


class StopSignal:
    """SIGTERM or Ctrl-C ends the work at once, unless there are steps to save or other hosts to agree with."""

    def __init__(self) -> None:
        self.requested = 0
        self._training = ""

    @contextlib.contextmanager
    def listening(self) -> Iterator[None]:
        # Python lets only the main thread handle signals.
        numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
        previous = {number: signal.signal(number, self._receive) for number in numbers}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)

    @contextlib.contextmanager
    def deferred(self, stage: str) -> Iterator[None]:
        """Within this, a signal only sets `requested`."""
        self._training = stage
        try:
            yield
        finally:
            self._training = ""

    def _receive(self, number: int, _: object) -> None:
        # Schedulers repeat SIGTERM, but a second Ctrl-C means stop now.
        insistent = self.requested == number == signal.SIGINT
        self.requested = number
        if insistent or (devices.is_only_host() and not self._training):
            raise Interrupted(number, unsaved=self._training)


@dataclasses.dataclass(frozen=True)
class Loop:
    seed: int
    checkpoint_every: int
    log_every: int
    logs: epath.Path | None = None
    profile: bool = False
    callback: Callback | None = None
    stop: StopSignal = dataclasses.field(default_factory=StopSignal)

    def run(self, job: Job) -> tuple[Tree, int]:
        """Trains from the last checkpoint to `job.steps`. Returns the state, in NumPy, and its step."""
        setting = "controller.batch_size" if job.name == "controller" else "gan.batch_size"
        with devices.explained_failures(f"The {job.name} stage", f"lower {setting}, or use more devices"):
            restored = job.checkpoints.restore(self.state_shapes(job)) if job.checkpoints else None
            step, state = restored or (0, job.prepare(self.initial_state(job)))
            if step >= job.steps:
                return state, step
            call = self.parallel(job)
            progress = Progress(job.name, self.logs, step, job.steps, self.log_every, self.callback)
            with progress, self.stop.deferred(job.name), _Saver(job, progress) as saver:
                state, step, received = self._train(job, call, progress, saver, devices.replicated(state), step)
                devices.on_first_host(lambda: saver.start(state, step))
                devices.on_first_host(saver.wait)
        if received := received or self._own_signal():
            raise Interrupted(received, unsaved="" if job.checkpoints else job.name)
        return state, step

    def state_shapes(self, job: Job) -> Tree:
        return _compiled_init(job.stage.init).eval_shape(self._keys(job)[0])

    def initial_state(self, job: Job) -> Tree:
        return devices.to_host(_compiled_init(job.stage.init)(self._keys(job)[0]))

    def parallel(self, job: Job) -> devices.Parallel:
        return devices.Parallel(job.stage, self._keys(job)[1], job.feed.batch_size, job.description)

    def _keys(self, job: Job) -> Array:
        """One for the initial state, and one for the steps."""
        return jax.random.split(jax.random.fold_in(jax.random.key(self.seed), zlib.crc32(job.name.encode()) >> 1))

    def _train(
        self, job: Job, call: devices.Parallel, progress: Progress, saver: "_Saver", state: Tree, step: int
    ) -> tuple[Tree, int, int]:
        """Runs to the last step, or until the hosts agree on a signal. Returns the state, its step and the signal."""
        steps_per_call = job.feed.steps_that_fit(job.steps_per_call)
        calls = prefetch(job.feed, self._spans(step, job.steps, steps_per_call), steps_per_call)
        running: collections.deque[tuple[range, devices.Outcome]] = collections.deque()
        received = 0
        with contextlib.closing(calls):
            for number, (span, data) in enumerate(calls):
                local_signal = SAVE_FAILED if saver.has_failed() else self.stop.requested
                if self.profile and number == PROFILED_CALL:
                    with progress.profiler():
                        state, outcome = jax.block_until_ready(call(state, data, span.start, len(span), local_signal))
                else:
                    state, outcome = call(state, data, span.start, len(span), local_signal)
                running.append((span, outcome))
                step = span.stop
                is_due = step % self.checkpoint_every == 0 or step == job.steps
                # Results are read one call late, so the devices always have work queued.
                while len(running) > (0 if is_due or received else 1):
                    received = max(received, _record(job, progress, *running.popleft()), self._own_signal())
                if is_due or received:
                    devices.on_first_host(saver.wait)  # one save at a time, which bounds the memory
                    if received or step == job.steps:
                        break
                    devices.on_first_host(functools.partial(saver.start, state, step))
        return devices.to_host(state), step, received

    def _spans(self, step: int, last: int, steps_per_call: int) -> Iterator[range]:
        """The steps of each call. None runs across a checkpoint."""
        while step < last:
            end = min(step + steps_per_call, (step // self.checkpoint_every + 1) * self.checkpoint_every, last)
            yield range(step, end)
            step = end

    def _own_signal(self) -> int:
        """One host among several may act only on a signal that a call has shared with them all."""
        return self.stop.requested if devices.is_only_host() else 0


def _record(job: Job, progress: Progress, span: range, outcome: devices.Outcome) -> int:
    """Waits for a call, logs its metrics, and returns its signal."""
    outcome = devices.to_host(outcome)
    progress.add(len(span), {name: float(value) for name, value in outcome.metrics.items()})
    _require_finite(job, progress, outcome.metrics, span.stop)
    return int(outcome.signal)


class _Saver(concurrent.futures.ThreadPoolExecutor):
    """Saves in the background. Leaving its block waits, so nothing is written once the folder's lock is released."""

    def __init__(self, job: Job, progress: Progress) -> None:
        super().__init__(1)
        self._job = job
        self._progress = progress
        self._saving = self.submit(lambda: None)

    def start(self, state: Tree, step: int) -> None:
        """No call may be queued on the devices."""
        state = devices.to_host(jax.block_until_ready(state))
        saved = self._saving = self.submit(self._save, state, step)
        try:
            finish_inspecting = self._job.inspect(state, step)
        except Exception:
            saved.result()  # its error, such as weights that are not finite, would be the cause
            raise

        def finish() -> None:
            saved.result()
            finish_inspecting()

        self._saving = self.submit(finish)

    def wait(self) -> None:
        self._saving.result()

    def has_failed(self) -> bool:
        return self._saving.done() and self._saving.exception() is not None

    def _save(self, state: Tree, step: int) -> None:
        _require_finite(self._job, self._progress, state, step)
        self._progress.flush()
        if self._job.checkpoints:
            self._job.checkpoints.write(step, state)
        self._job.publish(state, step)  # afterwards, so that a published model always has a checkpoint


def _compiled_init(init: Callable[[Array], Tree]) -> Any:
    # It runs once, and optimising it fully would take as long as compiling the step.
    return jax.jit(init, compiler_options={"xla_backend_optimization_level": 1})


def _require_finite(job: Job, progress: Progress, tree: Tree, step: int) -> None:
    if all(np.isfinite(array).all() for array in jax.tree.leaves(tree)):
        return
    progress.flush()  # the log shows which loss diverged
    saved_steps = job.checkpoints.steps() if job.checkpoints else []
    kept = f"its checkpoint of step {saved_steps[-1]} is intact" if saved_steps else "it has no checkpoint yet"
    raise RunError(
        f"The {job.name} stage reached a value that is not finite by step {step}, and {kept}: "
        f"{job.cure_for_divergence}."
    )
