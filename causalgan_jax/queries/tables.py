"""Reading a user's table with the rules by which a model's training table was read."""

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from causalgan_jax.data.tables.columns import read_codes
from causalgan_jax.data.tables.derived import with_derived
from causalgan_jax.data.tables.groups import Groups, find_group, read_groups
from causalgan_jax.data.tables.reading import as_table
from causalgan_jax.data.tables.table import Table
from causalgan_jax.errors import DataError
from causalgan_jax.labels.names import canonical
from causalgan_jax.model.definition import Model


def table_for(model: Model, labels: Any) -> Table:
    """A DataFrame or a file, with the columns that the model's labels and settings name."""
    return labels if isinstance(labels, Table) else as_table(labels, model.conventions.columns(model.graph.names))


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
