"""Errors and warnings. A message is one line: the cause, then what to do about it."""

import difflib
import errno
import inspect
import signal
import socket
import warnings
from collections.abc import Iterable
from pathlib import Path

# What a network disk reports during an outage.
_TRANSIENT_CODES = {
    getattr(errno, name, errno.EIO)
    for name in ("EIO", "ESTALE", "EAGAIN", "EBUSY", "ENOTCONN", "ENETDOWN", "ENETUNREACH", "EHOSTDOWN", "EHOSTUNREACH")
}


class CausalGanError(ValueError):
    """A mistake that the user can put right."""


class ConfigError(CausalGanError):
    """A setting is unknown or has a value that cannot work."""


class GraphError(CausalGanError):
    """The causal graph cannot be read, or is not a DAG."""


class DataError(CausalGanError):
    """The labels or images cannot be used."""


class QueryError(CausalGanError):
    """A question names an unknown label or value, or has no answer."""


class RunError(CausalGanError):
    """A run folder cannot be opened, continued or written."""


class TransientError(Exception):
    """A failure, such as an outage, that is not the user's mistake and that a retry may cure.

    It is no `OSError` or `CausalGanError`, so that a handler for a missing or damaged file cannot swallow it.
    """


class Interrupted(KeyboardInterrupt):
    """Training stopped on a signal. `unsaved` names the stage whose latest steps were lost, if there is one."""

    def __init__(self, number: int, unsaved: str = "") -> None:
        super().__init__(f"Stopped by {signal.Signals(number).name}")
        self.number = number
        self.unsaved = unsaved


class CausalGanWarning(UserWarning):
    """The work continues, but the result should be checked."""


class EstimateWarning(CausalGanWarning):
    """A probability was estimated from samples, and has this `standard_error`."""

    def __init__(self, value: float, standard_error: float) -> None:
        super().__init__(f"{value:.4g} is an estimate, with a standard error of {standard_error:.2g}.")
        self.standard_error = standard_error


def warn(message: str | CausalGanWarning) -> None:
    """Issues the warning from the user's own line, where Python's filters expect it."""
    package = str(Path(__file__).parent)
    frame = inspect.currentframe()
    depth = 1
    while frame is not None and frame.f_code.co_filename.startswith(package):
        frame = frame.f_back
        depth += 1
    warnings.warn(message, CausalGanWarning, stacklevel=depth)


def first_line(error: BaseException, limit: int = 200) -> str:
    """The start of another library's message, to quote in one of ours."""
    return str(error).strip().partition("\n")[0][:limit] or type(error).__name__


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """Suggests the known name that is closest to `word`, or else lists the known names."""
    by_lower_case = {choice.casefold(): choice for choice in choices}
    nearest = difflib.get_close_matches(word.casefold(), by_lower_case, n=1)
    if nearest:
        return f"did you mean {by_lower_case[nearest[0]]!r}?"
    names = list(by_lower_case.values())
    return f"choose from {', '.join(names[:12])}{', ...' if len(names) > 12 else ''}."


def is_transient(error: BaseException | None) -> bool:
    """Whether a retry may cure this error, or the one that it was explicitly raised from. Its text plays no part."""
    if isinstance(error, CausalGanError):
        return is_transient(error.__cause__)
    if isinstance(error, TransientError | ConnectionError | TimeoutError | socket.gaierror):
        return True
    return isinstance(error, OSError) and error.errno in _TRANSIENT_CODES
