"""Parsing a column's cells into numbers, words and missing values."""

import collections
import dataclasses
import functools
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float32, Int

from causalgan_jax.data.conventions import Conventions
from causalgan_jax.data.tables.table import Table, distinct_texts
from causalgan_jax.errors import DataError
from causalgan_jax.labels.kinds import FALSE_WORDS, TRUE_WORDS, Categorical
from causalgan_jax.labels.names import canonical, visible

MISSING = frozenset({"", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null", "?"})
# Among words these may be categories: a treatment of "none", a test that is "+" or "-".
_MISSING_AMONG_NUMBERS = frozenset({"none", "-", "--", ".", "\N{EN DASH}", "\N{EM DASH}"})
YES_NO = FALSE_WORDS | TRUE_WORDS

Value = float | str  # a number, or a word in its canonical spelling


@dataclasses.dataclass(frozen=True)
class Column:
    """A dictionary-encoded column, so that each distinct text is parsed once."""

    table: Table
    name: str
    positions: Int[np.ndarray, " rows"]  # into the two lists
    texts: list[str]
    values: list[Value | None]  # None where the value is missing

    @functools.cached_property
    def counts(self) -> collections.Counter[Value]:
        counts: collections.Counter[Value] = collections.Counter()
        for value, count in zip(self.values, np.bincount(self.positions).tolist(), strict=False):
            if count and value is not None:
                counts[value] += count
        return counts

    def spelling(self, value: Value) -> str:
        """One of the ways in which the table writes a value, whatever the order of its rows."""
        return min(self.spellings[value])

    @functools.cached_property
    def spellings(self) -> dict[Value | None, set[str]]:
        spellings = collections.defaultdict(set)
        for text, value in zip(self.texts, self.values, strict=True):
            spellings[value].add(" ".join(text.split()))
        return spellings

    def codes(self, code_of: Mapping[Any, float]) -> Float32[np.ndarray, " rows"]:
        return np.array([code_of.get(value, np.nan) for value in self.values], np.float32)[self.positions]

    def blanks(self) -> int:
        """The number of empty cells to which `data.blank` gives no value."""
        is_blank = [not text and value is None for text, value in zip(self.texts, self.values, strict=True)]
        return int(np.array(is_blank)[self.positions].sum())

    def tally(self) -> str:
        """The commonest values with their counts, in words."""
        parts = [f"{self.spelling(value)[:30]!r} in {count:,} rows" for value, count in self.counts.most_common(4)]
        if blanks := self.blanks():
            parts.append(f"blank in {blanks:,}")
        return ", ".join(parts)

    def refusal(self, strays: Collection[Value], problem: str) -> DataError:
        """An error that shows the first row with one of these values."""
        row = int(np.array([value in strays for value in self.values])[self.positions].argmax())
        text = self.texts[self.positions[row]][:60]
        return DataError(f"{self.name} is {text!r} in {self.table.place(row)}, {problem}")


def truth(value: Value | None) -> bool | None:
    """True or False for a spelling of yes or no, and None for any other value."""
    word = {-1.0: "-1", 0.0: "0", 1.0: "1"}.get(value) if isinstance(value, float) else value
    return word in TRUE_WORDS if word in YES_NO else None


def _number_format(decimal: str, thousands: str) -> re.Pattern[str]:
    whole = rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{thousands}'\s][0-9]{{3}})+)"
    return re.compile(rf"[-+\N{{MINUS SIGN}}]?(?:{whole}(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)(?:[eE][-+]?[0-9]+)?")


# For each decimal mark: the pattern of a number, and its translation into Python's notation.
_NUMBER_FORMATS = {
    ".": (_number_format(".", ","), str.maketrans({",": None, "'": None, "\N{MINUS SIGN}": "-"})),
    ",": (_number_format(",", "."), str.maketrans({".": None, "'": None, ",": ".", "\N{MINUS SIGN}": "-"})),
}


def read_numbers(texts: Sequence[str], mark: str = ".") -> list[float | None]:
    """Each text as a number with this decimal mark, or None if it is not one.

    >>> read_numbers(["1.234,5", "2,5", "tall"], ",")
    [1234.5, 2.5, None]
    """
    pattern, to_python = _NUMBER_FORMATS[mark]

    def number(text: str) -> float:
        return float("".join(text.translate(to_python).split()))

    return [number(text) if pattern.fullmatch(text) else None for text in texts]


def value_of(text: str) -> Value:
    """Parses a value that is given in a setting."""
    (number,) = read_numbers([text])
    return canonical(text) if number is None else number


def read_columns(table: Table, names: Sequence[str], conventions: Conventions) -> list[Column]:
    """Parses the columns. One that fits both decimal marks follows the other columns, or else the delimiter."""
    distinct = [distinct_texts(table.column(name)) for name in names]
    with_points = [read_numbers(texts) for _, texts in distinct]
    may_be_comma = table.decimal_comma or any("," in text for _, texts in distinct for text in texts)
    with_commas = [read_numbers(texts, ",") for _, texts in distinct] if may_be_comma else with_points
    marks = list(map(_better_mark, with_points, with_commas))
    clear_marks = set(marks) - {None}
    columns = []
    for at, name in enumerate(names):
        positions, texts = distinct[at]
        mark = marks[at]
        if mark is None and with_points[at] != with_commas[at]:
            mark = next(iter(clear_marks)) if len(clear_marks) == 1 else _usual_mark(texts, table.decimal_comma)
            if mark is None:
                raise _unclear_mark(table, name, positions, texts)
        numbers = with_commas[at] if mark == "," else with_points[at]
        texts = [text if text.isascii() else visible(text) for text in texts]
        column = Column(table, name, positions, texts, _values(name, texts, numbers, conventions))
        columns.append(_with_blanks(column, conventions))
    return columns


def _unclear_mark(table: Table, name: str, positions: Int[np.ndarray, " rows"], texts: Sequence[str]) -> DataError:
    unclear = next(at for at, text in enumerate(texts) if read_numbers([text]) != read_numbers([text], ","))
    place = table.place(int(np.argmax(positions == unclear)))
    return DataError(
        f"{name} is {texts[unclear]!r} in {place}, which may have a decimal or a thousands "
        "separator: save the table as xlsx, or with decimal points and no thousands separators."
    )


def _better_mark(with_point: list[float | None], with_comma: list[float | None]) -> str | None:
    """The decimal mark under which more of a column's texts are numbers, if there is one."""
    gain = with_point.count(None) - with_comma.count(None)
    if gain == 0:
        return None
    return "," if gain > 0 else "."


def _usual_mark(texts: Sequence[str], has_semicolons: bool) -> str | None:
    """The decimal mark of a column in which three digits follow every mark, if the delimiter settles it."""
    if any("," in text for text in texts):
        return "," if has_semicolons else None
    # Among semicolons, 900 beside 1.250 looks like a thousands separator.
    return None if has_semicolons and any(map(str.isdigit, texts)) else "."


def _values(
    name: str, texts: Sequence[str], numbers: Sequence[float | None], conventions: Conventions
) -> list[Value | None]:
    listed = dict(conventions.listed).get(name, ())
    values = [canonical(text) if number is None else number for text, number in zip(texts, numbers, strict=True)]
    missing = {*MISSING, *map(value_of, conventions.missing_texts(name))}
    words = {value for value in values if isinstance(value, str)}
    has_other_words = bool(words - missing - _MISSING_AMONG_NUMBERS - YES_NO)
    if dict(conventions.kinds).get(name) != Categorical.kind and not has_other_words:
        missing |= _MISSING_AMONG_NUMBERS
    missing -= set(map(value_of, listed))

    def resolved(text: str, value: Value) -> Value | None:
        if value in missing:
            return None
        # A listed word keeps its spelling, since `data.types` may tell AA from aa.
        return text if text in listed and isinstance(value, str) else value

    return list(map(resolved, texts, values))


def _with_blanks(column: Column, conventions: Conventions) -> Column:
    """Applies `data.blank`. A value given without a label fills only yes/no columns, since a blank age is not 0."""
    meanings = dict(conventions.blank)
    is_yes_no = all(value is None or truth(value) is not None for value in column.values)
    default = meanings.get("") if is_yes_no else None
    meaning = meanings.get(column.name, default)
    if meaning is None:
        return column
    values = [value if text else value_of(meaning) for text, value in zip(column.texts, column.values, strict=True)]
    return dataclasses.replace(column, texts=[text or meaning for text in column.texts], values=values)
