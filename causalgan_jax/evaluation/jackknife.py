"""95% intervals for the choice of people, by a jackknife that leaves out one fold of them at a time.

A bootstrap would repeat images, which biases every measure that compares images with each other.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import stats

from causalgan_jax.labels.people import People, folds_of, renumbered

FOLDS = 20

Folds = Int[np.ndarray, " rows"]
Subsets = Bool[np.ndarray, "subsets rows"]  # all rows, and then all but each fold
Replicates = Float[np.ndarray, " subsets"]  # a measure on each subset


class Estimate(NamedTuple):
    replicates: Replicates
    low: float
    high: float

    @classmethod
    def of(cls, replicates: Replicates) -> "Estimate":
        """With a single fold, the interval is NaN."""
        margin = _critical_value(replicates) * standard_error(replicates)
        return cls(replicates, float(replicates[0] - margin), float(replicates[0] + margin))

    @property
    def value(self) -> float:
        return float(self.replicates[0])

    def transformed(self, rising: Callable[[Any], Any]) -> "Estimate":
        return Estimate(rising(self.replicates), float(rising(self.low)), float(rising(self.high)))


def folds_for(people: People) -> Folds:
    return folds_of(renumbered(people), FOLDS)


def subsets_of(folds: Folds, count: int) -> Subsets:
    return folds != np.arange(-1, count)[:, None]


def standard_error(replicates: Replicates) -> float:
    folds = len(replicates) - 1
    return float(np.std(replicates[1:]) * (folds - 1) ** 0.5)


def _critical_value(replicates: Replicates) -> float:
    folds = len(replicates) - 1
    return float(stats.t.ppf(0.975, folds - 1))
