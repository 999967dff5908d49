"""What a user sees of training: messages, a progress bar, and metrics for TensorBoard and the report."""

import contextlib
import importlib
import io
import math
import sys
import tempfile
from collections.abc import Callable
from types import ModuleType
from typing import Any

import jax
import pandas as pd
from etils import epath
from tqdm import tqdm

from causalgan_jax.errors import first_line, warn
from causalgan_jax.files.paths import as_path, files_below, is_remote
from causalgan_jax.files.whole import write_whole
from causalgan_jax.log import LOG
from causalgan_jax.training import devices

Callback = Callable[[str, int, dict[str, float]], object]  # the user's own: stage, step, metrics


def say(message: str) -> None:
    if devices.is_first_host():
        LOG.info(message)


def read_history(logs: epath.Path, name: str) -> pd.DataFrame:
    """A stage's metrics, with a row for each logged `step`. Of a damaged file, the rows that can be read."""
    path = as_path(logs) / f"{name}.csv"
    nothing = pd.DataFrame({"step": []})
    try:
        content = path.read_bytes()
        table = pd.read_csv(io.BytesIO(content), on_bad_lines="skip")
        table = table.apply(pd.to_numeric, errors="coerce").dropna(subset="step").astype({"step": int})
    except FileNotFoundError:
        return nothing
    except (ValueError, KeyError):
        table = nothing
    if table is nothing or len(table) != len(content.splitlines()) - 1:
        warn(f"{path} is damaged: the curves will lack the rows that cannot be read.")
    return table


class Progress(contextlib.ExitStack):
    """One stage's bar and logs. Only the first host shows or writes anything."""

    def __init__(
        self,
        name: str,
        logs: epath.Path | None,
        first: int,
        total: int,
        log_every: int,
        callback: Callback | None = None,
    ) -> None:
        super().__init__()
        self._name = name
        self._total = total
        self._log_every = log_every
        self._logs = logs if devices.is_first_host() else None
        self._tracker = callback if devices.is_first_host() else None
        self._tracker_has_failed = False
        self._step = self._logged = first
        self._sums: dict[str, float] = {}
        self._history: list[Any] = []
        if self._logs is not None:
            self._history = read_history(self._logs, name).query("step <= @first").to_dict("records")
            # TensorBoard's files are appended to, which a bucket does not allow, so they are written locally.
            remote = is_remote(self._logs)
            self._events = self.enter_context(tempfile.TemporaryDirectory()) if remote else str(self._logs / name)
            self.push(lambda failure, *_: None if failure else self._upload())
            self._writer = self.enter_context(_tensorboard().SummaryWriter(self._events, purge_step=first + 1))
        self._bar: tqdm | None = None
        say(f"Compiling the {name} stage")

    def add(self, steps: int, sums: dict[str, float]) -> None:
        self._step += steps
        self._sums = {name: self._sums.get(name, 0) + value for name, value in sums.items()}
        is_due = self._step // self._log_every > self._logged // self._log_every
        has_diverged = not all(map(math.isfinite, sums.values()))
        if is_due or has_diverged or self._step == self._total:
            means = {name: value / (self._step - self._logged) for name, value in self._sums.items()}
            self._history.append({"step": self._step, **means})
            self._logged = self._step
            self._sums = {}
            if self._logs is not None:
                for name, value in means.items():
                    self._writer.add_scalar(f"{self._name}/{name}", value, self._step)
            self._track(means)
        if self._bar is None:  # the first call compiles, so its time says nothing about the rest
            self._bar = self.enter_context(_bar(self._name, self._step, self._total))
        else:
            self._bar.update(steps)

    def profiler(self) -> contextlib.AbstractContextManager[object]:
        """Records a trace for TensorBoard."""
        return contextlib.nullcontext() if self._logs is None else jax.profiler.trace(self._events)

    def flush(self) -> None:
        """Another thread may call this while rows are added."""
        if self._logs is not None and (history := list(self._history)):
            write_whole(self._logs / f"{self._name}.csv", pd.DataFrame(history).to_csv(index=False).encode())
            self._writer.flush()
            self._upload()

    def _track(self, metrics: dict[str, float]) -> None:
        """A tracker's outage must not end the training, so it is called again at the next log."""
        if self._tracker is None:
            return
        try:
            self._tracker(self._name, int(self._step), metrics)
        except Exception as error:
            if not self._tracker_has_failed:
                # It is logged, since a filter could turn a warning into an error.
                LOG.warning(
                    f"The callback raised {type(error).__name__} at step {self._step:,} of the {self._name} stage "
                    f"({first_line(error)}): training goes on, and the metrics are in the run's logs."
                )
            self._tracker_has_failed = True

    def _upload(self) -> None:
        if self._logs is not None and is_remote(self._logs):
            for name in files_below(epath.Path(self._events)):
                write_whole(self._logs / self._name / name, epath.Path(self._events, name).read_bytes())


def _bar(name: str, step: int, total: int) -> tqdm:
    interval = 0.2 if sys.stderr.isatty() else 30  # a log file gets a line now and then, rather than five a second
    return tqdm(
        desc=name, initial=step, total=total, unit="step", mininterval=interval, disable=not devices.is_first_host()
    )


def _tensorboard() -> ModuleType:
    """tensorboardX, kept from importing an installed PyTorch, which it needs only for annotations and takes seconds."""
    if "torch" in sys.modules:
        return importlib.import_module("tensorboardX")
    sys.modules["torch"] = None  # type: ignore[assignment]
    try:
        return importlib.import_module("tensorboardX")
    finally:
        del sys.modules["torch"]
