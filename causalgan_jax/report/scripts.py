"""Training and evaluating, written out as lines that a user can run: commands, or Python."""

import dataclasses
from typing import Any, NamedTuple

from causalgan_jax.model.migrations import RECORD_FILE

Settings = dict[str, Any]  # by dotted key: numbers, plain words and `RunPath`s


class RunPath(NamedTuple):
    """The run folder's path with a suffix. A report may be sent to others, so it spells out no path."""

    suffix: str = ""


@dataclasses.dataclass(frozen=True)
class Commands:
    """For a run whose config says where its data is."""

    is_remote: bool

    @property
    def where(self) -> str:
        if self.is_remote:
            return "Set RUN to the run folder's address, and run the lines in a shell."
        return "Run the lines in the run folder."

    def train(self, settings: Settings, workdir: RunPath) -> str:
        """A new folder starts from this run's settings."""
        words = ["causalgan"]
        if workdir.suffix:
            record = RunPath(f"/{RECORD_FILE}")
            words.append(f"--config={self._word(record)}")
        words.append(f"--workdir={self._word(workdir)}")
        if settings:
            words.append(self.settings(settings))
        return " ".join(words)

    def evaluate(self, workdir: RunPath) -> str:
        return f"causalgan evaluate --workdir={self._word(workdir)}"

    def settings(self, settings: Settings) -> str:
        return " ".join(f"--config.{key}={self._word(value)}" for key, value in settings.items())

    def _word(self, value: Any) -> str:
        if not isinstance(value, RunPath):
            return str(value)
        folder = "$RUN" if self.is_remote else "$PWD"
        return f'"{folder}{value.suffix}"'


@dataclasses.dataclass(frozen=True)
class Python:
    """For a run whose data was in memory, where no command can find it."""

    has_images: bool

    @property
    def where(self) -> str:
        names = "config, workdir, labels and images" if self.has_images else "config, workdir and labels"
        return f"Run the lines in your program, with {names} as you gave them to cg.train."

    def train(self, settings: Settings, workdir: RunPath) -> str:
        return f"{self.settings(settings)}\ncg.train(config, {self._arguments(workdir)})".lstrip()

    def evaluate(self, workdir: RunPath) -> str:
        return f"cg.evaluate({self._arguments(workdir)})"

    def settings(self, settings: Settings) -> str:
        return "\n".join(f"config.{key} = {self._expression(value)}" for key, value in settings.items())

    def _arguments(self, workdir: RunPath) -> str:
        images = ", images=images" if self.has_images else ""
        return f"{self._expression(workdir)}, labels=labels{images}"

    def _expression(self, value: Any) -> str:
        if not isinstance(value, RunPath):
            return repr(value)
        return f'f"{{workdir}}{value.suffix}"' if value.suffix else "workdir"


Script = Commands | Python
