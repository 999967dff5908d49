"""Labels and their values, as they are written on the command line."""

import dataclasses
import itertools
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from causalgan_jax.errors import QueryError
from causalgan_jax.labels.kinds import Categorical, Label
from causalgan_jax.labels.names import canonical, position

MAX_MARKS_IN_NAME = 16  # commas or equals signs that a label's name may hold
_OPERATIONS = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide}


def assignment(texts: Sequence[str], labels: Sequence[Label] = ()) -> dict[str, str]:
    """`["Male=1,Young=0", "Bald=1"]` as a dict. A comma that no `=` follows is part of a value.

    The names of `labels` are recognised even if they contain `=` or a comma, as in `BMI>=30=1`.
    """
    values: dict[str, str] = {}
    for text in texts:
        parts = text.split(",")
        while parts:
            name, rest = split_pair(",".join(parts), labels)
            value, *parts = rest.split(",")
            while parts and "=" not in parts[0] and not _leading_name(",".join(parts), "=", labels):
                value += f",{parts.pop(0)}"
            value = value.strip()
            if not (name and value):
                example = f"{name}=1" if _leading_name(name, "$", labels) else "Male=1"
                raise QueryError(f"{text!r} is not LABEL=VALUE: write, for example, {example}.")
            if values.setdefault(name, value) != value:
                raise QueryError(f"{name} is named twice: give it one value.")
    return values


def split_pair(text: str, labels: Sequence[Label]) -> tuple[str, str]:
    """The name and the value in `LABEL=VALUE`. The value is empty if there is none."""
    name = _leading_name(text, "=|$", labels) or text.partition("=")[0]
    return name.strip(), text[len(name) + 1 :]


def observations(labels: Sequence[Label], texts: Sequence[str]) -> dict[str, Any]:
    """An `assignment` in which `a|b` is a set of values."""
    return {
        name: set(text.split("|")) if "|" in text and not _is_value(labels, name, text) else text
        for name, text in assignment(texts, labels).items()
    }


def interventions(labels: Sequence[Label], texts: Sequence[str]) -> dict[str, Any]:
    return {name: intervention(labels, name, text) for name, text in assignment(texts, labels).items()}


def intervention(labels: Sequence[Label], name: str, text: str) -> Any:
    """A value; `0:0.3|1:0.7`, a distribution; or `natural+1` and `natural*2`, functions of the natural value."""
    if _is_value(labels, name, text):
        return text
    if shift := re.fullmatch(r"natural\s*(?:([-+*/])\s*(\d+\.?\d*|\.\d+))?", text):
        sign, amount = shift.groups()
        return _Shift(sign or "+", float(amount or 0))
    if ":" not in text:
        return text
    parts = [part.rpartition(":") for part in text.split("|")]
    return {value: probability for value, _, probability in parts}


def names(texts: Sequence[str], labels: Sequence[Label] = ()) -> list[str]:
    """`["Male,Young", "Bald"]` as a list. The names of `labels` are recognised even if they contain a comma."""
    listed = []
    for text in texts:
        while text:
            name = _leading_name(text, ",|$", labels) or text.partition(",")[0]
            listed.append(name.strip())
            text = text[len(name) + 1 :]
    return [name for name in listed if name]


def _leading_name(text: str, end: str, labels: Sequence[Label]) -> str:
    """The longest start of `text` that names a label and is followed by the pattern `end`. Empty if there is none."""
    known = {canonical(label.name) for label in labels}
    starts = [text[: match.start()] for match in itertools.islice(re.finditer(end, text), MAX_MARKS_IN_NAME)]
    return max((start for start in starts if canonical(start) in known), key=len, default="")


@dataclasses.dataclass(frozen=True)
class _Shift:
    sign: str
    amount: float

    def __call__(self, natural: Any) -> Any:
        if isinstance(np.ravel(natural)[0], str):
            raise QueryError(f"{self} cannot work on words: give a value or a distribution.")
        return _OPERATIONS[self.sign](natural, self.amount)

    def __str__(self) -> str:
        return f"natural{self.sign}{self.amount:g}"


def _is_value(labels: Sequence[Label], name: str, text: str) -> bool:
    label = labels[position(name, [label.name for label in labels])]
    return isinstance(label, Categorical) and canonical(text) in map(canonical, label.categories)
