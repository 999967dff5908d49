"""Reading a user's table with the rules by which a model's training table was read."""

import contextlib
import json
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float, UInt8

from causalgan_jax.arrays.memory import require_memory
from causalgan_jax.data.tables.columns import read_codes
from causalgan_jax.data.tables.derived import with_derived
from causalgan_jax.data.tables.groups import Groups, find_group, read_groups
from causalgan_jax.data.tables.reading import as_table
from causalgan_jax.data.tables.table import Table, row_texts
from causalgan_jax.errors import DataError
from causalgan_jax.labels.names import canonical
from causalgan_jax.model.definition import Model
from causalgan_jax.queries.sources import RECORD_BYTES

Records = UInt8[np.ndarray, "n bytes"]


def table_for(model: Model, labels: Any) -> Table:
    """A DataFrame or a file, with the columns that the model's labels and settings name."""
    return labels if isinstance(labels, Table) else as_table(labels, model.conventions.columns(model.graph.names))


def whole_table(table: Table, labels: Any) -> Table:
    """`table_for` drops a long file's unused columns. This reads the file `labels` again, with all of them."""
    if len(table.all_titles) == table.frame.shape[1]:
        return table
    return as_table(labels, [title for title in table.all_titles if title])


def records_of_table(table: Table) -> Records:
    """Each row as JSON text from title to cell, padded with zeros. As an array, it follows its row through JAX."""
    titles = list(table.frame.columns)
    cells = {}
    for column in table.other_columns(()):
        if titles.count(column.name) == 1:
            with contextlib.suppress(DataError):  # its cells are lists or records
                cells[column.name] = row_texts(column)
    rows = [{title: texts[row] for title, texts in cells.items()} for row in range(len(table))]
    packed = [json.dumps(row).encode() for row in rows]
    width = RECORD_BYTES * math.ceil(max(map(len, packed)) / RECORD_BYTES)
    require_memory(len(packed) * width, "Keeping every column of this table", DataError)
    return np.array(packed, f"S{width}").view(np.uint8).reshape(len(packed), width)


def table_of_records(records: Records) -> Table:
    """The rows that `records_of_table` packed. A row of zeros has only empty cells."""
    rows = [json.loads(record.tobytes().rstrip(b"\0") or "{}") for record in np.asarray(records)]
    return Table.from_frame(pd.DataFrame(rows, index=range(len(rows)), dtype=object), "the table given to encode")


def codes_of_table(model: Model, labels: Any, *, partial: bool = False) -> Float[np.ndarray, "n labels"]:
    """The labels' codes, with NaN for an empty cell. If `partial`, a label may have no column at all."""
    table = table_for(model, labels)
    present = [label for label in model.labels if not partial or _has_column(table, label.name)]
    if not present:
        present = list(model.labels)  # so that `read_codes` says which columns it looked for
    codes = np.full((len(table), len(model.labels)), np.nan, np.float32)
    codes[:, [model.labels.index(label) for label in present]] = read_codes(table, present, model.conventions)
    return codes


def groups_of_table(model: Model, table: Table, codes: Float[np.ndarray, "n labels"]) -> Groups:
    """Each row's patient or person, or -1. A new table may keep them in another column than the training table did."""
    if canonical(model.conventions.group) == "none":
        return np.full(len(table), -1)
    if model.conventions.group:
        with contextlib.suppress(DataError):
            return read_groups(table, model.conventions.group)
    return _guessed_groups(table, model.graph.names, codes)


def groups_of_files(paths: Sequence[str]) -> Groups:
    """The patient or person that each path names, as `sub-01/` does, or -1."""
    table = Table.from_frame(pd.DataFrame({"file": paths}), "the files")
    return _guessed_groups(table, (), np.zeros((len(paths), 0), np.float32))


def _guessed_groups(table: Table, names: Sequence[str], codes: Float[np.ndarray, "n labels"]) -> Groups:
    group = find_group(table, names, codes)
    return read_groups(table, group) if group else np.full(len(table), -1)


def _has_column(table: Table, name: str) -> bool:
    """Whether the table has this column, or those from which it is derived."""
    try:
        with_derived(table, [name], {})
    except DataError:
        return False
    return True
