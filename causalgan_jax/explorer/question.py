"""What the page's controls ask, in the user's own words and units."""

import contextlib
import math
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from causalgan_jax.errors import QueryError
from causalgan_jax.labels.kinds import LARGEST, Continuous, Count, Label, Ordinal
from causalgan_jax.labels.names import canonical

SHOWN = 24  # individuals on each side
LARGEST_SEED = 2**31 - 1
SOURCES = ("left", "right", "photograph")
_IN_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}([,\s]\d{3})+(\.\d*)?")


class Question(NamedTuple):
    do: dict[str, Any]
    given: dict[str, Any]
    edit: dict[str, Any]  # what is set in the counterfactual
    known: dict[str, Any]  # what is true of a photograph
    source: str  # of the individual who is edited
    row: int
    seed: int
    folder: str  # of the photograph, for the Python lines
    problems: dict[str, str]  # by field; those fields are left out of the question

    def sides(self) -> dict[str, tuple[dict[str, Any], dict[str, Any]]]:
        """Each side's `do` and `given`: the question as asked, and the same values merely observed."""
        return {"left": (self.do, self.given), "right": ({}, self.do | self.given)}


def is_ordered(label: Label) -> bool:
    return isinstance(label, Continuous | Ordinal)


def field_name(role: str, label: Label) -> str:
    """Fields go by the label's name, so that a kept address means the same after the graph is changed."""
    return f"{role}.{canonical(label.name)}"


def read_question(labels: tuple[Label, ...], fields: Mapping[str, str]) -> Question:
    """Each label has the fields `mode`, `value`, `edit` and `known`. An ordered one is observed `from` and `to`."""
    form = _Form(fields)
    do, given, edit, known = {}, {}, {}, {}
    source = fields["source"] if fields.get("source") in SOURCES else SOURCES[0]
    for label in labels:
        mode = fields.get(field_name("mode", label))
        if mode == "set":
            do[label.name] = form.value(label, "value", required=True)
        elif mode == "observed":
            given[label.name] = form.range(label) if is_ordered(label) else form.value(label, "value", required=True)
        edit[label.name] = form.value(label, "edit")
        if source == "photograph":
            known[label.name] = form.value(label, "known")
    do, given, edit, known = ({k: v for k, v in own.items() if v is not None} for own in (do, given, edit, known))
    row, seed = form.whole_number("row", SHOWN - 1), form.whole_number("seed", LARGEST_SEED)
    return Question(do, given, edit, known, source, row, seed, fields.get("folder", "").strip(), form.problems)


class _Form:
    """Reads a field as None if it is empty or wrong, and notes what is wrong."""

    def __init__(self, fields: Mapping[str, str]) -> None:
        self._fields = fields
        self.problems: dict[str, str] = {}

    def value(self, label: Label, role: str, *, required: bool = False) -> Any:
        name = field_name(role, label)
        if not (self._fields.get(name, "").strip() or required):
            return None
        if isinstance(label, Continuous):
            return self._measurement(label, name)
        with contextlib.suppress(QueryError):
            return label.categories[int(label.code(self._fields.get(name, "")))]
        self.problems[name] = "Choose a value from the list."
        return None

    def range(self, label: Label) -> Any:
        """An open end is None, since the `repr` of infinity is no Python expression."""
        names = field_name("from", label), field_name("to", label)
        low, high = ends = self.value(label, "from"), self.value(label, "to")
        if self.problems.keys() & names:
            return None
        place: Callable[[Any], float] = label.code if label.discrete else float
        if None not in ends and place(low) > place(high):
            self.problems[names[1]] = "The upper end lies below the lower one."
            return None
        return low if low == high else ends

    def whole_number(self, name: str, largest: int) -> int:
        if name not in self._fields:
            return 0
        wanted = f"a whole number from 0 to {largest:,}"
        number = self._number(name, self._fields[name], wanted, lambda it: it.is_integer() and 0 <= it <= largest)
        return int(number or 0)

    def _measurement(self, label: Continuous, name: str) -> float | None:
        text = self._fields.get(name, "").strip()
        # Of a label that stays below a thousand, 1,250 may well mean one and a quarter.
        if _IN_THOUSANDS.fullmatch(text) and max(-label.low, label.high) >= 1000:
            text = re.sub(r"[,\s]", "", text)
        if isinstance(label, Count):
            return self._number(name, text, "a whole number, 0 or more", lambda it: it.is_integer() and it >= 0)
        return self._number(name, text, f"a number, such as {label.text(label.mean)}", math.isfinite)

    def _number(self, name: str, text: str, wanted: str, is_allowed: Callable[[float], bool]) -> float | None:
        with contextlib.suppress(ValueError):
            if abs(number := float(text)) < LARGEST and is_allowed(number):
                return number
        self.problems[name] = f"Enter {wanted}."
        return None
