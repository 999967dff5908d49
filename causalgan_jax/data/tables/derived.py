"""Labels that have no column of their own: items of lists such as `Effusion|Mass`, and one-hot codes."""

import collections
import dataclasses
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from causalgan_jax.data.tables.cells import MISSING, truth, value_of
from causalgan_jax.data.tables.table import Table, distinct_texts, missing_column
from causalgan_jax.errors import DataError
from causalgan_jax.labels.names import canonical

_SEPARATOR = re.compile(r"\s*(?:[|;]|,(?!\d))\s*")


def items_of(text: str) -> list[str]:
    """The items in a cell such as `a|b`, or in a list as Python or JSON write it."""
    items = [part.strip("'\" ") for part in _SEPARATOR.split(text.strip("[]{}"))]
    return [item for item in items if item]


def list_items(texts: Sequence[str]) -> list[str]:
    """The items, commonest first, if these distinct texts are lists. An item of a list recurs in other cells."""
    cells = list(map(items_of, texts))
    counts = collections.Counter(item for cell in cells for item in set(cell))
    several = [cell for cell in cells if len(cell) > 1]
    is_marked = any("|" in text or text.startswith("[") for text in texts)
    recurring = sum(all(counts[item] > 1 for item in cell) for cell in several)
    if several and (is_marked or 2 * recurring > len(several)):
        return sorted(counts, key=lambda item: (-counts[item], item))
    return []


def with_derived(table: Table, names: Sequence[str], listed: Mapping[str, Sequence[str]]) -> Table:
    """The table with a column for each of `names`. `listed` has labels' values, which may be titles of columns."""
    absent = [name for name in names if table.find(name) is None]
    one_hot = {
        name: _from_one_hot(table, name, listed[name])
        for name in absent
        if name in listed and all(table.find(value) is not None for value in listed[name])
    }
    columns = one_hot | _from_lists(table, [name for name in absent if name not in one_hot])
    return dataclasses.replace(table, frame=table.frame.assign(**columns)) if columns else table


def _from_one_hot(table: Table, name: str, titles: Sequence[str]) -> np.ndarray:
    """A row in which all these cells are empty has no value."""
    ones = []
    is_empty = np.ones(len(table), bool)
    for title in titles:
        positions, texts = distinct_texts(table.column(title))
        ones.append(np.array([truth(value_of(text)) is True for text in texts])[positions])
        is_empty &= np.array([canonical(text) in MISSING for text in texts])[positions]
    counts = np.sum(ones, 0)
    is_wrong = (counts != 1) & ~is_empty
    if is_wrong.any():
        row = is_wrong.argmax()
        raise DataError(
            f"{name} is read from the columns {', '.join(titles[:12])}, but {counts[row]} of them are 1 in "
            f"{table.place(row)}: list every class in data.types, and give each row one class."
        )
    classes = np.array(titles, object)[np.argmax(ones, 0)]
    classes[is_empty] = None
    return classes


def _from_lists(table: Table, names: Sequence[str]) -> dict[str, np.ndarray]:
    """For each name, whether each row lists it. An empty cell leaves that unknown."""
    if not names:
        return {}
    flags: dict[str, np.ndarray] = {}
    first_titles: dict[str, object] = {}
    suggestions = list(table.all_titles)
    for title, column in table.frame.items():
        if pd.api.types.is_numeric_dtype(column):
            continue
        positions, texts = distinct_texts(column.map(_as_text) if column.dtype == object else column)
        items = list_items(texts)
        suggestions += items[:1000]
        for name in names:
            if not _is_among(name, items):
                continue
            is_listed = np.array([_is_among(name, items_of(text)) if text else None for text in texts], object)
            first_title = first_titles.setdefault(name, title)
            differs = flags.setdefault(name, is_listed[positions]) != is_listed[positions]
            if differs.any():
                raise DataError(
                    f"{name!r} is an item of both {first_title!r} and {title!r}, and they disagree in "
                    f"{table.place(differs.argmax())}: remove one column."
                )
    for name in names:
        if name not in flags:
            raise missing_column(table.name, name, suggestions)
    return {name: flags[name] for name in names}


def _is_among(name: str, items: Sequence[str]) -> bool:
    return canonical(name) in map(canonical, items)


def _as_text(cell: Any) -> Any:
    if isinstance(cell, dict | bytes):
        return None
    return f"[{'|'.join(map(str, cell))}]" if isinstance(cell, list | tuple | set | np.ndarray) else cell
