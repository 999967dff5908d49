"""The one training loop. It knows no network."""

import contextlib
import dataclasses
import zlib
from collections.abc import Callable, Iterator

import jax
import numpy as np
from etils import epath

from causalgan_jax.errors import Interrupted, RunError
from causalgan_jax.files.mirror import Mirror
from causalgan_jax.stage import Stage, Tree
from causalgan_jax.training import devices
from causalgan_jax.training.checkpoints import Checkpoints
from causalgan_jax.training.feed import Feed
from causalgan_jax.training.progress import Progress
from causalgan_jax.training.signals import Stop

PROFILED_CALL = 2  # the first compiles, and the second warms up


@dataclasses.dataclass(frozen=True)
class Job:
    """A stage with its data."""

    name: str
    stage: Stage
    feed: Feed
    steps: int
    steps_per_call: int
    checkpoints: Checkpoints | None = None
    publish: Callable[[Tree, int], None] = lambda state, step: None  # on the first host, after each checkpoint
    prepare: Callable[[Tree], Tree] = lambda state: state  # changes the first state, in NumPy


@dataclasses.dataclass(frozen=True)
class Loop:
    seed: int
    checkpoint_every: int
    log_every: int
    logs: epath.Path | None = None
    profile: bool = False
    stop: Stop = dataclasses.field(default_factory=Stop)

    def run(self, job: Job) -> tuple[Tree, int]:
        """Trains from the last checkpoint to `job.steps`. Returns the state, in NumPy, and its step."""
        key = jax.random.fold_in(jax.random.key(self.seed), zlib.crc32(job.name.encode()) >> 1)
        init_key, step_key = jax.random.split(key)
        # It runs once, and optimising it fully would take as long as compiling the step.
        init = jax.jit(job.stage.init, compiler_options={"xla_backend_optimization_level": 1})
        restored = job.checkpoints.restore(init.eval_shape(init_key)) if job.checkpoints else None
        step, state = restored or (0, job.prepare(devices.to_host(init(init_key))))
        if step >= job.steps:
            return state, step
        call = devices.parallel(job.stage, step_key, job.feed.batch_size)
        progress = Progress(job.name, self.logs, step, job.steps, self.log_every)
        with contextlib.closing(progress), self.stop.deferred():
            state, calls = devices.replicated(state), 0
            while step < job.steps:
                end = min((step // self.checkpoint_every + 1) * self.checkpoint_every, job.steps)
                state, step, calls, signal = self._advance(job, call, progress, state, step, end, calls)
                saved = self._checkpoint(job, progress, state, step)
                if signal:
                    raise Interrupted(signal)
        return saved, step

    def _advance(
        self, job: Job, call: Callable, progress: Progress, state: Tree, step: int, end: int, calls: int
    ) -> tuple[Tree, int, int, int]:
        """Runs up to step `end`, or until the hosts agree on a signal."""
        places = devices.local_places(job.feed.batch_size)
        pending: list[tuple[int, int, devices.Outcome]] = []
        signal = 0
        while pending or (step < end and not signal):
            if step < end and not signal:
                count = min(job.steps_per_call, end - step)
                data = job.feed.take(step, job.steps_per_call, places)
                with self._profiler(job, calls) as profiling:
                    state, outcome = call(state, data, step, count, self.stop.requested)
                    if profiling:
                        jax.block_until_ready(outcome)
                step, calls = step + count, calls + 1
                pending.append((step, count, outcome))
                # Results are read one call late, so the devices always have work queued.
                if len(pending) < 2:
                    continue
            reached, count, outcome = pending.pop(0)
            outcome = devices.to_host(outcome)
            _require_finite(job, outcome.metrics, reached)
            progress.add(count, {name: float(value) for name, value in outcome.metrics.items()})
            signal = max(signal, int(outcome.signal), self.stop.requested if jax.process_count() == 1 else 0)
        return state, step, calls, signal

    def _checkpoint(self, job: Job, progress: Progress, state: Tree, step: int) -> Tree:
        saved = devices.to_host(state)
        _require_finite(job, saved, step)
        devices.on_first_host(progress.flush)
        if job.checkpoints:
            job.checkpoints.save(step, saved)
        # Afterwards, so that a model always has a checkpoint behind it.
        devices.on_first_host(lambda: job.publish(saved, step))
        return saved

    @contextlib.contextmanager
    def _profiler(self, job: Job, calls: int) -> Iterator[bool]:
        wanted = self.profile and calls == PROFILED_CALL and self.logs is not None and devices.is_first_host()
        if not (wanted and self.logs):
            yield False
            return
        with contextlib.closing(Mirror(self.logs / job.name)) as mirror, jax.profiler.trace(mirror.local):
            yield True


def _require_finite(job: Job, tree: Tree, step: int) -> None:
    if not all(np.isfinite(array).all() for array in jax.tree.leaves(tree)):
        raise RunError(
            f"The {job.name} stage reached a value that is not finite by step {step}; its last checkpoint is intact: "
            "run again with a lower gan.learning_rate, or with gan.dtype=float32."
        )
