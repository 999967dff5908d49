"""What a job will take on this machine: memory, from its compiled program, and time, from a few of its steps."""

import time
from typing import NamedTuple

import jax

from causalgan_jax.arrays.memory import peak_process_memory, process_memory, release_freed_memory
from causalgan_jax.training import devices
from causalgan_jax.training.feed import CALLS_HELD, prefetch
from causalgan_jax.training.loop import Job, Loop

TIMED_SECONDS = 2  # at least, unless the whole job is shorter


class Cost(NamedTuple):
    stage: str
    steps: int | None
    seconds: float
    memory: int  # bytes on each accelerator, or the peak of the whole process

    def __str__(self) -> str:
        steps = f"{self.steps:,} steps" if self.steps else ""
        return f"  {self.stage:<10} {steps:>13} {_duration(self.seconds):>9} {self.memory / 2**30:7.1f} GiB"


class Trial:
    """A job that has been compiled, and has taken no step yet."""

    def __init__(self, job: Job, loop: Loop) -> None:
        self._job = job
        self._steps_per_call = job.feed.steps_that_fit(job.steps_per_call)
        [(_, self._data)] = prefetch(job.feed, [range(self._steps_per_call)], self._steps_per_call)
        self._state = devices.replicated(loop.initial_state(job))
        self._call = loop.parallel(job)
        program = self._call.lower(self._state, self._data).compile().memory_analysis()
        assert program is not None
        release_freed_memory()
        working = program.temp_size_in_bytes + program.output_size_in_bytes - program.alias_size_in_bytes
        call_bytes = sum(array.nbytes for array in jax.tree.leaves(self._data)) // jax.local_device_count()
        loaded_ahead = (CALLS_HELD - 1) * call_bytes
        if jax.default_backend() == "cpu":  # the arguments are in the process's memory already
            self.memory = process_memory() + (working + loaded_ahead) * jax.local_device_count()
        else:
            self.memory = program.argument_size_in_bytes + working + loaded_ahead

    def cost(self, start: float) -> Cost:
        """With the time since `start`, by `time.perf_counter`, for setting the job up and compiling it."""
        self._timed(1)  # the first call also loads kernels and touches new memory
        setting_up = time.perf_counter() - start
        steps = 0
        seconds = 0.0
        while seconds < TIMED_SECONDS and steps < self._job.steps:
            count = min(steps + 1, self._steps_per_call)
            seconds += self._timed(count)
            steps += count
        memory = self.memory
        if jax.default_backend() == "cpu":
            memory = max(memory, peak_process_memory())
        return Cost(self._job.name, self._job.steps, setting_up + self._job.steps * seconds / steps, memory)

    def _timed(self, count: int) -> float:
        start = time.perf_counter()
        self._state, _ = jax.block_until_ready(self._call(self._state, self._data, 0, count, 0))
        return time.perf_counter() - start


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:,.1f} h"
