"""An audit's estimates, with 95% intervals for the choice of individuals. The rows of one group are not independent."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int
from scipy import stats

Values = Float[np.ndarray, " n"]
Groups = Int[np.ndarray, " n"]  # numbered from 0
Design = Float[np.ndarray, "n terms"]


class Estimate(NamedTuple):
    """A number, with each row's part in its error."""

    value: float
    influences: Values
    freedom: float  # the degrees of freedom of its variance

    def interval(self, groups: Groups) -> tuple[float, float]:
        reach = stats.t.ppf(0.975, self.freedom) * np.linalg.norm(np.bincount(groups, self.influences))
        return self.value - reach, self.value + reach

    def minus(self, other: "Estimate") -> "Estimate":
        return Estimate(self.value - other.value, self.influences - other.influences, min(self.freedom, other.freedom))


def mean_estimate(values: Values, groups: Groups) -> Estimate:
    """With a single group, its interval is NaN."""
    ones = np.ones((len(values), 1))
    found = _least_squares(ones, values, np.ones(1), groups)
    return found or Estimate(values.mean(), np.zeros(len(values)), np.nan)


def regression_estimate(design: Design, scores: Values, changes: Design, groups: Groups) -> Estimate | None:
    """The mean change of the scores, were each row's terms to change so. None if the rows cannot tell."""
    found = _least_squares(design, scores, changes.mean(0), groups)
    if found is None:
        return None
    predicted = changes @ np.linalg.lstsq(design, scores, rcond=1e-6)[0]
    return found._replace(influences=found.influences + (predicted - predicted.mean()) / len(scores))


def flip_interval(flips: Bool[np.ndarray, " n"], groups: Groups) -> tuple[float, float]:
    """The Clopper-Pearson interval at the effective sample size (Korn and Graubard, 1998)."""
    rate = flips.mean()
    variance = np.square(np.bincount(groups, flips - rate)).sum() / len(flips) ** 2
    if variance > 1e-20:
        n = min(rate * (1 - rate) / variance, len(flips))
    else:
        # Nothing shows that a group's members differ, so it counts as one.
        n = len(flips) ** 2 / np.square(np.bincount(groups)).sum()
    low = stats.beta.ppf(0.025, n * rate, n * (1 - rate) + 1) if rate > 0 else 0
    high = stats.beta.ppf(0.975, n * rate + 1, n * (1 - rate)) if rate < 1 else 1
    return low, high


def _least_squares(
    design: Design, scores: Values, contrast: Float[np.ndarray, " terms"], groups: Groups
) -> Estimate | None:
    """`contrast @ coefficients`, with Bell and McCaffrey's correction for large groups and rare combinations.

    None if the terms do not determine it, or one group alone does.
    """
    weights = contrast @ np.linalg.pinv(design, rcond=1e-6)
    if not np.allclose(weights @ design, contrast, atol=0.02 * np.abs(contrast).max()):
        return None
    axes, sizes, _ = np.linalg.svd(design, full_matrices=False)
    axes = axes[:, sizes > 1e-6 * sizes[0]]
    residuals = scores - axes @ (axes.T @ scores)
    # The fit shrinks a group's residuals along each direction in which the group has leverage.
    corrected = weights.copy()
    for rows in pd.Series(groups).groupby(groups).indices.values():
        directions, roots, _ = np.linalg.svd(axes[rows], full_matrices=False)
        along = directions.T @ weights[rows]
        left = (1 - roots**2).clip(1e-6)
        if np.square(along[left < 1e-5]).sum() > 0.1 * weights @ weights:
            return None
        corrected[rows] += directions @ (along * (left**-0.5 - 1))
    return Estimate(weights @ scores, corrected * residuals, _freedom(weights, residuals, groups))


def _freedom(weights: Values, residuals: Values, groups: Groups) -> float:
    """Satterthwaite's degrees of freedom, which are few if a few groups make up most of the variance."""
    sizes = np.bincount(groups)
    squares = residuals @ residuals
    products = np.square(np.bincount(groups, residuals)).sum() - squares
    correlation = np.clip(products / max(squares * (sizes @ (sizes - 1)) / len(groups), 1e-300), 0, 1)
    apart = np.bincount(groups, weights**2)
    together = np.bincount(groups, weights) ** 2
    variances = (1 - correlation) * apart + correlation * together
    return max(variances.sum() ** 2 / max(variances @ variances, 1e-300) - 1, 1)
