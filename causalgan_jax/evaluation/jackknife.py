"""95% intervals for the choice of people, by a jackknife that leaves out one fold of them at a time.

A bootstrap would repeat images, which biases every measure that compares images with each other.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import stats

from causalgan_jax.labels.people import People, effective_size, folds_of, renumbered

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

    def at_least_zero(self) -> "Estimate":
        return self.transformed(lambda value: np.maximum(value, 0))

    def transformed(self, rising: Callable[[Any], Any]) -> "Estimate":
        return Estimate(rising(self.replicates), float(rising(self.low)), float(rising(self.high)))


def folds_for(people: People) -> Folds:
    return folds_of(renumbered(people), FOLDS)


def subsets_of(folds: Folds, count: int) -> Subsets:
    return folds != np.arange(-1, count)[:, None]


def subset_means(values: Float[np.ndarray, " rows"], subsets: Subsets) -> Replicates:
    """Rows that are NaN do not count. A subset with no other row gives NaN."""
    with np.errstate(invalid="ignore"):
        return subsets @ np.nan_to_num(values) / (subsets & ~np.isnan(values)).sum(1)


def share_estimate(hits: Float[np.ndarray, " rows"], subsets: Subsets, people: People) -> Estimate:
    """The share of ones among the rows that are not NaN.

    The interval is Wilson's at the effective sample size, which keeps a width when every row is a hit.
    """
    counted = people[~np.isnan(hits)]
    replicates = subset_means(hits, subsets)
    if not len(counted):
        return Estimate.of(replicates)
    share = replicates[0]
    variance = standard_error(replicates) ** 2
    # Without any variance, nothing shows that one person's rows differ, so each person counts as one.
    size = effective_size(np.bincount(counted))
    if variance > 1e-20:
        size = min(share * (1 - share) / variance, len(counted))
    added_rows = _critical_value(replicates) ** 2
    centre = (share * size + added_rows / 2) / (size + added_rows)
    margin = np.sqrt(added_rows * (share * (1 - share) * size + added_rows / 4)) / (size + added_rows)
    return Estimate(replicates, float(np.clip(centre - margin, 0, share)), float(np.clip(centre + margin, share, 1)))


def difference(first: Estimate, second: Estimate) -> Estimate:
    """For estimates from the same people. Their intervals combine by their correlation (Zou and Donner, 2008)."""
    correlation = 0.0
    if standard_error(first.replicates) > 0 and standard_error(second.replicates) > 0:
        correlation = float(np.corrcoef(first.replicates[1:], second.replicates[1:])[0, 1])

    def margin(one: float, other: float) -> float:
        return float(np.sqrt((one - other) ** 2 + 2 * (1 - correlation) * one * other))

    value = first.value - second.value
    low = value - margin(first.value - first.low, second.high - second.value)
    high = value + margin(first.high - first.value, second.value - second.low)
    return Estimate(first.replicates - second.replicates, low, high)


def standard_error(replicates: Replicates) -> float:
    folds = len(replicates) - 1
    return float(np.std(replicates[1:]) * (folds - 1) ** 0.5) if folds > 1 else np.nan


def _critical_value(replicates: Replicates) -> float:
    folds = len(replicates) - 1
    return float(stats.t.ppf(0.975, folds - 1))
