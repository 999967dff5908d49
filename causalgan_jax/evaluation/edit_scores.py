"""The table that `score_edits` returns."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from causalgan_jax.errors import QueryError
from causalgan_jax.evaluation.jackknife import Estimate, difference
from causalgan_jax.labels.people import People

ROWS = ["edit", "measure"]


class EditScores(pd.DataFrame):
    """A row for each label that was set, with `intervals` and `individuals` behind it."""

    intervals: pd.DataFrame = None
    individuals: pd.DataFrame = None
    _estimates: Any = None
    _labels: pd.DataFrame = None
    _groups: Any = None
    _metadata = ["intervals", "individuals", "_estimates", "_labels", "_groups"]  # noqa: RUF012

    @classmethod
    def of(
        cls,
        estimates: Mapping[str, Mapping[str, Estimate]],
        individuals: Mapping[str, pd.DataFrame],
        labels: pd.DataFrame,
        groups: People,
    ) -> "EditScores":
        """The mappings are by edit. `labels` and `groups` describe the photographs."""
        values = {edit: {name: estimate.value for name, estimate in row.items()} for edit, row in estimates.items()}
        result = cls(pd.DataFrame.from_dict(values, orient="index", dtype=float).rename_axis("do"))
        result._estimates = {(edit, name): each for edit, row in estimates.items() for name, each in row.items()}
        result._labels = labels
        result._groups = groups
        result.intervals = _with_intervals(result._estimates, "score")
        result.individuals = pd.concat(individuals, names=["edit", "photo"]) if individuals else pd.DataFrame()
        return result

    def minus(self, other: "EditScores") -> pd.DataFrame:
        """These scores less another model's on the same photographs, with paired 95% intervals."""
        if not isinstance(other, EditScores):
            raise QueryError(f"minus got a {type(other).__name__}: give the whole table that score_edits returned.")
        shared = self._labels.columns.intersection(other._labels.columns)
        has_same_labels = np.array_equal(self._labels[shared], other._labels[shared])
        if not (has_same_labels and np.array_equal(self._groups, other._groups)):
            raise QueryError("These scores are of different photos or groups: score both models on the same table.")
        rows = [row for row in self._estimates if row in other._estimates]
        if not rows:
            raise QueryError("These scores have no edit in common: give both calls the same set_labels.")
        differences = {row: difference(self._estimates[row], other._estimates[row]) for row in rows}
        return _with_intervals(differences, "difference")


def _with_intervals(estimates: Mapping[tuple[str, str], Estimate], title: str) -> pd.DataFrame:
    rows = [(estimate.value, estimate.low, estimate.high) for estimate in estimates.values()]
    return pd.DataFrame(rows, pd.MultiIndex.from_tuples(list(estimates), names=ROWS), [title, "low", "high"])
