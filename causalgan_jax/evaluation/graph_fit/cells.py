"""A table of labels as whole numbers, so that its rows can be grouped and counted."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from causalgan_jax.labels.kinds import Label

BINS = 5

CodeTable = Float[np.ndarray, "rows labels"]
Column = Float[np.ndarray, " rows"]
Cells = Int[np.ndarray, "rows labels"]
Groups = Int[np.ndarray, " rows"]


def binned(labels: tuple[Label, ...], codes: CodeTable, like: CodeTable) -> Cells:
    """Each continuous value becomes its bin, where the bins share the rows of `like` about equally."""
    cells = np.empty(codes.shape, np.int64, order="F")
    for index, label in enumerate(labels):
        cells[:, index] = binned_column(label, codes[:, index], like[:, index])
    return cells


def binned_column(label: Label, column: Column, like: Column, bins: int = BINS) -> Groups:
    """`binned`, for one label."""
    return column.astype(np.int64) if label.discrete else np.searchsorted(_edges(like, bins), column)


def group_numbers(columns: Iterable[Int[np.ndarray, " rows"]], rows: int) -> Groups:
    """Numbers from 0 that are equal exactly where all the columns are."""
    numbers = np.zeros(rows, np.int64)
    bound = 1  # all numbers are below this
    for column in columns:
        size = int(column.max()) + 1
        if bound * size >= 2**63:  # renumber before they overflow
            numbers, distinct = pd.factorize(numbers)
            bound = len(distinct)
            if bound == rows:
                break
        numbers = numbers * size + column
        bound *= size
    return pd.factorize(numbers)[0]


def _edges(column: Column, bins: int) -> Float[np.ndarray, " edges"]:
    """Each lies halfway from a quantile to the next value, since a model spreads a repeated value to both sides."""
    distinct = np.unique(column)
    quantiles = np.quantile(column, np.arange(1, bins) / bins, method="lower")
    below = np.unique(np.minimum(np.searchsorted(distinct, quantiles), len(distinct) - 2))
    return (distinct[below].astype(np.float64) + distinct[below + 1]) / 2
