"""Labels and their values as they are typed."""

import dataclasses
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from causalgan_jax.errors import QueryError
from causalgan_jax.labels.kinds import Categorical, Label
from causalgan_jax.labels.names import canonical, position


def assignment(texts: Sequence[str]) -> dict[str, str]:
    """`["Male=1,Young=0", "Bald=1"]` as a dict. A comma that no `=` follows is part of a value."""
    values: dict[str, str] = {}
    for text in texts:
        pairs: list[str] = []
        for part in text.split(","):
            if pairs and "=" in pairs[-1] and "=" not in part:
                pairs[-1] += f",{part}"
            else:
                pairs.append(part)
        for pair in pairs:
            name, equals, value = (piece.strip() for piece in pair.partition("="))
            if not (name and equals and value):
                raise QueryError(f"{pair!r} is not LABEL=VALUE: write, for example, Male=1.")
            if values.setdefault(name, value) != value:
                raise QueryError(f"{name} is named twice: give it one value.")
    return values


def observations(labels: Sequence[Label], texts: Sequence[str]) -> dict[str, Any]:
    """An `assignment` in which `a|b` is a set of values."""
    return {
        name: set(text.split("|")) if "|" in text and not _is_value(labels, name, text) else text
        for name, text in assignment(texts).items()
    }


def interventions(labels: Sequence[Label], texts: Sequence[str]) -> dict[str, Any]:
    return {name: intervention(labels, name, text) for name, text in assignment(texts).items()}


def intervention(labels: Sequence[Label], name: str, text: str) -> Any:
    """A value; `0:0.3|1:0.7`, a distribution; or `natural+1` and `natural*2`, functions of the natural value."""
    if _is_value(labels, name, text):
        return text
    if shift := re.fullmatch(r"natural\s*(?:([-+*/])\s*(\d+\.?\d*|\.\d+))?", text):
        return _Shift(shift[1] or "+", float(shift[2] or 0))
    return dict(part.rpartition(":")[::2] for part in text.split("|")) if ":" in text else text


def names(texts: Sequence[str]) -> list[str]:
    return [name.strip() for text in texts for name in text.split(",") if name.strip()]


@dataclasses.dataclass(frozen=True)
class _Shift:
    sign: str
    amount: float

    def __call__(self, natural: Any) -> Any:
        if isinstance(np.ravel(natural)[0], str):
            raise QueryError(f"{self} cannot work on words: give a value or a distribution.")
        return {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide}[self.sign](natural, self.amount)

    def __str__(self) -> str:
        return f"natural{self.sign}{self.amount:g}"


def _is_value(labels: Sequence[Label], name: str, text: str) -> bool:
    label = labels[position(name, [label.name for label in labels])]
    return isinstance(label, Categorical) and canonical(text) in map(canonical, label.categories)
