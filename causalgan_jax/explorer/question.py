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
_IN_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}([,\s]\d{3})+(\.\d*)?")  # such as 55,000 or 1 234.5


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
    do, given = {}, {}
    for label in labels:
        mode = fields.get(field_name("mode", label))
        if mode == "set":
            do[label.name] = form.value(label, "value", required=True)
        elif mode == "observed" and is_ordered(label):
            given[label.name] = form.range(label)
        elif mode == "observed":
            given[label.name] = form.value(label, "value", required=True)
    edit = {label.name: form.value(label, "edit") for label in labels}
    source = fields["source"] if fields.get("source") in SOURCES else SOURCES[0]
    known = {label.name: form.value(label, "known") for label in labels} if source == "photograph" else {}
    return Question(
        do=_without_blanks(do),
        given=_without_blanks(given),
        edit=_without_blanks(edit),
        known=_without_blanks(known),
        source=source,
        row=form.whole_number("row", SHOWN - 1),
        seed=form.whole_number("seed", LARGEST_SEED),
        folder=fields.get("folder", "").strip(),
        problems=form.problems,
    )


def _without_blanks(values: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


class _Form:
    """Reads a field as None if it is empty or wrong, and notes what is wrong."""

    def __init__(self, fields: Mapping[str, str]) -> None:
        self._fields = fields
        self.problems: dict[str, str] = {}

    def value(self, label: Label, role: str, *, required: bool = False) -> Any:
        name = field_name(role, label)
        text = self._fields.get(name, "")
        if not text.strip() and not required:
            return None
        if isinstance(label, Continuous):
            return self._measurement(label, name)
        with contextlib.suppress(QueryError):
            return label.categories[int(label.code(text))]
        self.problems[name] = "Choose a value from the list."
        return None

    def range(self, label: Label) -> Any:
        """A pair of ends, or one value if they are equal. An open end is None, since Python has no literal for inf."""
        low = self.value(label, "from")
        high = self.value(label, "to")
        upper_field = field_name("to", label)
        if field_name("from", label) in self.problems or upper_field in self.problems:
            return None
        code: Callable[[Any], float] = label.code if label.discrete else float
        if low is not None and high is not None and code(low) > code(high):
            self.problems[upper_field] = "The upper end lies below the lower one."
            return None
        return low if low == high else (low, high)

    def whole_number(self, name: str, largest: int) -> int:
        """0 if the field is absent or wrong."""
        if name not in self._fields:
            return 0
        wanted = f"a whole number from 0 to {largest:,}"
        number = self._number(name, self._fields[name], wanted, lambda number: _is_count(number) and number <= largest)
        return int(number or 0)

    def _measurement(self, label: Continuous, name: str) -> float | None:
        text = self._fields.get(name, "").strip()
        # For a label that stays below a thousand, 1,250 may well mean one and a quarter.
        reaches_thousands = max(-label.low, label.high) >= 1000
        if reaches_thousands and _IN_THOUSANDS.fullmatch(text):
            text = re.sub(r"[,\s]", "", text)
        if isinstance(label, Count):
            return self._number(name, text, "a whole number, 0 or more", _is_count)
        return self._number(name, text, f"a number, such as {label.text(label.mean)}", math.isfinite)

    def _number(self, name: str, text: str, wanted: str, is_allowed: Callable[[float], bool]) -> float | None:
        with contextlib.suppress(ValueError):
            number = float(text)
            if abs(number) < LARGEST and is_allowed(number):
                return number
        self.problems[name] = f"Enter {wanted}."
        return None


def _is_count(number: float) -> bool:
    return number.is_integer() and number >= 0
