"""Inferring each column's kind of label, and encoding its values."""

import collections
import dataclasses
import re
from collections.abc import Callable, Collection, Sequence
from typing import cast

import numpy as np
import pandas as pd
from jaxtyping import Float32

from causalgan_jax.data.conventions import Conventions
from causalgan_jax.data.tables.ambiguities import (
    blank_advice,
    looks_unknown,
    refuse_ambiguous_labels,
    refuse_ambiguous_words,
)
from causalgan_jax.data.tables.cells import Column, Value, read_columns, truth, value_of
from causalgan_jax.data.tables.derived import list_items, with_derived
from causalgan_jax.data.tables.order import are_measured
from causalgan_jax.data.tables.table import Table, words_in
from causalgan_jax.errors import DataError
from causalgan_jax.labels.kinds import KINDS, Binary, Categorical, Continuous, Count, Label, Ordinal, with_scales
from causalgan_jax.labels.names import visible

MAX_CATEGORIES = 1000
# Whole numbers with more values than this are measurements, such as ages, unless their name says otherwise.
MAX_INFERRED_NUMBER_CATEGORIES = 12
_CLASS_NAME = re.compile(
    r"(.*_)?(id|idx|class|label|category|code|type|cluster|identity|species|site|digit|race|ethnicity|region)"
    r"|(class|label|category)_?(id|idx|index|no|number)"
)
# Third values in up to this share of the rows look like mistakes. Beside yes and no they are more suspect.
_STRAY_SHARE_BESIDE_YES_NO = 0.05
_STRAY_SHARE = 0.01

CodeTable = Float32[np.ndarray, "rows labels"]


def infer_labels(
    table: Table,
    names: Sequence[str],
    conventions: Conventions,
    rows: np.ndarray | slice = slice(None),
    weights: np.ndarray | None = None,
) -> tuple[tuple[Label, ...], CodeTable]:
    """Infers each column's label. Returns the labels, and the codes of all rows with NaN for a missing value.

    The categories are those of the whole table. Anything that is estimated comes from `rows` alone, with
    their sampling `weights`.
    """
    table = with_derived(table, names, dict(conventions.listed))
    conventions = _with_declared_types(conventions, table, names)
    columns = read_columns(table, names, conventions)
    labels = []
    codes = np.empty((len(table), len(names)), np.float32)
    for at, column in enumerate(columns):
        label, codes[:, at] = _encode(column, conventions)
        labels.append(label)
    refuse_ambiguous_labels(columns, labels, codes, conventions)
    fitted = codes[rows]
    for name, column in zip(names, fitted.T, strict=True):
        if not np.fmin.reduce(column) < np.fmax.reduce(column):
            raise DataError(f"{name} varies only in the held-out rows of {table.name}: check the split.")
    return with_scales(labels, fitted, weights), codes


def read_codes(table: Table, labels: Sequence[Label], conventions: Conventions) -> CodeTable:
    """Encodes the table with labels that are already known, such as a trained model's."""
    names = [label.name for label in labels]
    worded = [label for label in labels if isinstance(label, Categorical) and isinstance(label.categories[0], str)]
    listed = {label.name: tuple(map(str, label.categories)) for label in worded}
    conventions = dataclasses.replace(conventions, listed=tuple(listed.items()))
    codes = np.empty((len(table), len(labels)), np.float32)
    table = with_derived(table, names, listed)
    for at, column in enumerate(read_columns(table, names, conventions)):
        values = list(column.counts)
        given = [
            value if isinstance(value, float) and column.name not in listed else column.spelling(value)
            for value in values
        ]
        codes[:, at] = column.codes(dict(zip(values, labels[at].codes(given), strict=True)))
    return codes


def _with_declared_types(conventions: Conventions, table: Table, names: Sequence[str]) -> Conventions:
    """Adds the kinds and orders that the columns' data types declare. `data.types` takes precedence."""
    kinds = dict(conventions.kinds)
    listed = dict(conventions.listed)
    for name in names:
        column = table.column(name)
        if kind := _declared_kind(column):
            kinds.setdefault(name, kind)
        if kinds.get(name) == Ordinal.kind and (order := _declared_order(column)):
            listed.setdefault(name, order)
    return dataclasses.replace(conventions, kinds=tuple(kinds.items()), listed=tuple(listed.items()))


def _declared_kind(column: pd.Series) -> str | None:
    """pandas, parquet and TFDS can say that numbers are only the names of classes, and that words have an order."""
    if not isinstance(column.dtype, pd.CategoricalDtype) or column.nunique() <= 2:
        return None
    return Ordinal.kind if column.dtype.ordered else Categorical.kind


def _declared_order(column: pd.Series) -> tuple[str, ...]:
    is_ordered = isinstance(column.dtype, pd.CategoricalDtype) and column.dtype.ordered
    return tuple(map(visible, column.cat.categories)) if is_ordered else ()


def _encode(column: Column, conventions: Conventions) -> tuple[Label, np.ndarray]:
    refuse_ambiguous_words(column, conventions)
    if not column.counts:
        raise DataError(
            f"No row of {column.table.name} has a value for {column.name}: fill it in, or take it out of the graph."
        )
    kind = dict(conventions.kinds).get(column.name) or _infer_kind(column)
    listed = dict(conventions.listed).get(column.name)
    label, codes = _as_listed(column, kind, listed) if listed else _ENCODERS[kind](column)
    if np.nanmin(codes) == np.nanmax(codes):
        raise _unvarying(column)
    return label, codes


def _unvarying(column: Column) -> DataError:
    name = column.name
    if column.blanks():
        return DataError(
            f"{name} has {column.tally()}, so nothing can be learned of it while a blank means 'not known': "
            f"say what it means, for example by adding '{name}=0' to data.blank."
        )
    only = next(iter(column.counts))
    return DataError(
        f"{name} is {column.spelling(only)[:60]!r} in every usable row of {column.table.name}, "
        "so nothing can be learned of it: add rows, or take it out of the graph."
    )


def _two_sides(counts: collections.Counter[Value]) -> dict[Value, bool] | None:
    """The values that mean yes or no, if both occur."""
    sides = {value: side for value in counts if (side := truth(value)) is not None}
    if 0.0 in sides and -1.0 in sides:
        # Beside 0, tables use -1 for "uncertain". A lone 0 among many -1 is a slip.
        del sides[0.0 if counts[0.0] < _STRAY_SHARE * counts[-1.0] else -1.0]
    return sides if len(set(sides.values())) == 2 else None


def _binary_values(counts: collections.Counter[Value]) -> set[Value]:
    """The values that the column would have as a binary label: those for yes and no, or else the two commonest."""
    if sides := _two_sides(counts):
        return set(sides)
    return {value for value, _ in counts.most_common(2)}


def _infer_kind(column: Column) -> str:
    """A column that is nearly of one kind is given that kind, so that its stray values are reported."""
    counts = column.counts
    rows = counts.total()
    strays = rows - sum(counts[value] for value in _binary_values(counts))
    share = _STRAY_SHARE_BESIDE_YES_NO if _two_sides(counts) else _STRAY_SHARE
    is_nearly_binary = strays <= share * rows or (strays == 1 and rows > 4)
    is_rare_count = all(map(_is_count, counts)) and (len(counts) > 4 or set(counts) == {0, 1, 2, 3})
    if (is_nearly_binary and not is_rare_count) or set(counts) == {-1, 0, 1}:
        return Binary.kind
    numbers = [value for value in counts if isinstance(value, float)]
    if 2 * sum(counts[number] for number in numbers) <= rows:
        return Categorical.kind
    _refuse_words(column)
    if not all(map(float.is_integer, numbers)):
        return Continuous.kind
    if names_classes(column.name) and len(numbers) <= MAX_CATEGORIES:
        return Categorical.kind
    known = [number for number in numbers if not looks_unknown(number)]
    if len(numbers) <= MAX_INFERRED_NUMBER_CATEGORIES and not are_measured(known):
        return Categorical.kind
    return Count.kind if all(map(_is_count, numbers)) else Continuous.kind


def names_classes(name: str) -> bool:
    return not name[-1].isdigit() and bool(_CLASS_NAME.fullmatch("_".join(words_in(name))))


def _refuse_words(column: Column) -> None:
    if words := {value for value in column.counts if isinstance(value, str)}:
        raise column.refusal(words, f"where a number is expected. {_cure(column, words, Categorical.kind)}")


def _cure(column: Column, strays: Collection[Value], *other_kinds: str) -> str:
    """Advice on stray values, which may be missing, valid or typing errors."""
    name = column.name
    stray = max(sorted(strays, key=str), key=lambda value: (looks_unknown(value), column.counts[value]))
    types = " or ".join(f"'{name}={kind}'" for kind in other_kinds)
    return (
        f"It has {column.tally()}. If {column.spelling(stray)[:30]!r} means 'not known', add "
        f"'{name}={column.spelling(stray)[:30]}' to data.missing; if it is a value, set data.types to "
        f"{types}; if it is a typing error, correct it.{blank_advice(column)}"
    )


def _binary(column: Column) -> tuple[Label, np.ndarray]:
    common = _binary_values(column.counts)
    if strays := column.counts.keys() - common:
        usual = " or ".join(sorted(column.spelling(value)[:30] for value in common))
        other_kind = Categorical.kind if len(column.counts) <= MAX_INFERRED_NUMBER_CATEGORIES else Continuous.kind
        kinds = [other_kind, Count.kind] if all(map(_is_count, column.counts)) else [other_kind]
        raise column.refusal(strays, f"but a binary label is {usual}. {_cure(column, strays, *kinds)}")
    if sides := _two_sides(column.counts):
        return Binary(column.name), column.codes(sides)
    if len({type(value) for value in column.counts}) > 1:
        # One number and one word, such as 1 and "x", make no pair.
        _refuse_words(column)
    if all(truth(value) for value in column.counts):
        return Binary(column.name), column.codes(dict.fromkeys(column.counts, 1))
    label, codes = _categorical(column)
    return Binary(label.name, label.categories), codes


def _categorical(column: Column) -> tuple[Categorical, np.ndarray]:
    if len(column.counts) > MAX_CATEGORIES:
        if items := list_items(column.texts):
            raise DataError(
                f"The cells of {column.name} are lists, in {len(column.counts):,} combinations: "
                f"name their items in the graph as binary labels, such as {', '.join(items[:12])}."
            )
        raise DataError(
            f"{column.name} has {len(column.counts):,} different values in {column.table.name}, such as "
            f"{column.spelling(next(iter(column.counts)))[:60]!r}, and the limit is {MAX_CATEGORIES:,} categories: "
            "merge some, or write a measurement as plain numbers without units."
        )
    order = sorted(column.counts, key=lambda value: (isinstance(value, str), value))
    numbers = [value for value in order if isinstance(value, float)]
    categories = tuple(map(column.spelling, order)) if len(numbers) < len(order) else _as_ints_if_whole(numbers)
    return Categorical(column.name, categories), column.codes({value: at for at, value in enumerate(order)})


def _as_listed(column: Column, kind: str, listed: Sequence[str]) -> tuple[Label, np.ndarray]:
    values = list(map(value_of, listed))
    code_of: dict[Value, int] = {value: at for at, value in enumerate(values) if values.count(value) == 1}
    code_of |= {text: at for at, text in enumerate(listed)}
    if strays := column.counts.keys() - code_of.keys():
        raise column.refusal(strays, "which data.types does not list: add it there, or to data.missing.")
    numbers = [value for value in values if isinstance(value, float)]
    categories = (
        _as_ints_if_whole(numbers) if len(numbers) == len(values) and numbers == sorted(numbers) else tuple(listed)
    )
    return cast(type[Categorical], KINDS[kind])(column.name, categories), column.codes(code_of)


def _ordinal(column: Column) -> tuple[Label, np.ndarray]:
    label, codes = _categorical(column)
    if isinstance(label.categories[0], str):
        example = "<".join(map(str, label.categories[:12]))
        raise DataError(
            f"The order of the words in {column.name} is not known: "
            f"give it in data.types, as '{column.name}=ordinal:{example}' but from the lowest to the highest."
        )
    return Ordinal(label.name, label.categories), codes


def _count(column: Column) -> tuple[Label, np.ndarray]:
    label, codes = _continuous(column)
    if strays := {value for value in column.counts if not _is_count(value)}:
        cure = f"add it to data.missing if it means 'not known', or set data.types to '{column.name}=continuous'."
        raise column.refusal(strays, f"but a count is a whole number from 0: {cure}")
    return Count(label.name, label.mean, label.spread, label.low, label.high), codes


def _is_count(value: Value) -> bool:
    return isinstance(value, float) and value.is_integer() and 0 <= value <= 2**24


def _as_ints_if_whole(numbers: Sequence[float]) -> tuple[float, ...]:
    return tuple(map(int, numbers)) if all(map(float.is_integer, numbers)) else tuple(numbers)


def _continuous(column: Column) -> tuple[Continuous, np.ndarray]:
    _refuse_words(column)
    largest = float(np.finfo(np.float32).max)
    if huge := {value for value in column.counts if abs(float(value)) > largest}:
        raise column.refusal(huge, "which is too large for float32: correct it, or use a larger unit.")
    codes = column.codes({value: float(value) for value in column.counts})
    exact = codes[~np.isnan(codes)].astype(np.float64)
    label = Continuous(column.name, float(exact.mean()), float(exact.std()), float(exact.min()), float(exact.max()))
    return label, codes


_ENCODERS: dict[str, Callable[[Column], tuple[Label, np.ndarray]]] = {
    Binary.kind: _binary,
    Categorical.kind: _categorical,
    Ordinal.kind: _ordinal,
    Count.kind: _count,
    Continuous.kind: _continuous,
}
