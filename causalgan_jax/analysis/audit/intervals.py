"""An audit's estimates, with 95% intervals for the choice of individuals. The rows of one group are not independent."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float
from scipy import stats

from causalgan_jax.labels.people import People, effective_size

RCOND = 1e-6  # a singular value below this fraction of the largest counts as zero

Values = Float[np.ndarray, " n"]
Design = Float[np.ndarray, "n terms"]


class Estimate(NamedTuple):
    """A number, with each row's part in its error."""

    value: float
    influence: Values
    freedom: float  # the degrees of freedom of its variance

    def interval(self, groups: People) -> tuple[float, float]:
        standard_error = np.linalg.norm(np.bincount(groups, self.influence))
        margin = stats.t.ppf(0.975, self.freedom) * standard_error
        return self.value - margin, self.value + margin

    def minus(self, other: "Estimate") -> "Estimate":
        return Estimate(self.value - other.value, self.influence - other.influence, min(self.freedom, other.freedom))


def mean_estimate(values: Values, groups: People) -> Estimate:
    """The mean of the values. With a single group, its interval is NaN."""
    intercept = np.ones((len(values), 1))
    estimate = _least_squares(intercept, values, np.ones(1), groups)
    if estimate is None:
        return Estimate(values.mean(), np.zeros(len(values)), np.nan)
    return estimate


def regression_estimate(design: Design, scores: Values, changes: Design, groups: People) -> Estimate | None:
    """The mean change of the scores if each row's terms moved by `changes`. None if the rows do not determine it."""
    estimate = _least_squares(design, scores, changes.mean(0), groups)
    if estimate is None:
        return None
    coefficients = np.linalg.lstsq(design, scores, rcond=RCOND)[0]
    predicted = changes @ coefficients
    # The changes are a sample too, which adds to the error of their mean.
    return estimate._replace(influence=estimate.influence + (predicted - predicted.mean()) / len(scores))


def rate_interval(events: Bool[np.ndarray, " n"], groups: People) -> tuple[float, float]:
    """The Clopper-Pearson interval at the effective sample size (Korn and Graubard, 1998)."""
    rate = events.mean()
    variance = np.square(np.bincount(groups, events - rate)).sum() / len(events) ** 2
    people = effective_size(np.bincount(groups))
    # Without any variance, nothing shows that a group's members differ, so each group counts as one.
    n = people
    if variance > 1e-20:
        n = min(rate * (1 - rate) / variance, len(events))
    if n > people:  # the variance is itself an estimate, from so many people
        n = max(people, n * (stats.t.ppf(0.975, max(n - 1, 1)) / stats.t.ppf(0.975, max(people - 1, 1))) ** 2)
    low = stats.beta.ppf(0.025, n * rate, n * (1 - rate) + 1) if rate > 0 else 0
    high = stats.beta.ppf(0.975, n * rate + 1, n * (1 - rate)) if rate < 1 else 1
    return low, high


def _least_squares(
    design: Design, scores: Values, contrast: Float[np.ndarray, " terms"], groups: People
) -> Estimate | None:
    """`contrast @ coefficients`, with Bell and McCaffrey's correction for large groups and rare combinations.

    None if the terms do not determine it, or one group alone does.
    """
    weights = contrast @ np.linalg.pinv(design, rcond=RCOND)  # the estimate is `weights @ scores`
    if not np.allclose(weights @ design, contrast, atol=0.02 * np.abs(contrast).max()):
        return None
    basis, singular_values, _ = np.linalg.svd(design, full_matrices=False)
    basis = basis[:, singular_values > RCOND * singular_values[0]]
    residuals = scores - basis @ (basis.T @ scores)
    # The fit shrinks a group's residuals along each direction in which the group has leverage. This undoes that.
    corrected = weights.copy()
    for rows in pd.Series(groups).groupby(groups).indices.values():
        directions, root_leverage, _ = np.linalg.svd(basis[rows], full_matrices=False)
        components = directions.T @ weights[rows]
        shrinkage = (1 - root_leverage**2).clip(1e-6)
        is_fitted_exactly = shrinkage < 1e-5
        if np.square(components[is_fitted_exactly]).sum() > 0.1 * weights @ weights:
            return None
        corrected[rows] += directions @ (components * (shrinkage**-0.5 - 1))
    return Estimate(weights @ scores, corrected * residuals, _degrees_of_freedom(weights, residuals, groups))


def _degrees_of_freedom(weights: Values, residuals: Values, groups: People) -> float:
    """Satterthwaite's, which are few if a few groups make up most of the variance."""
    sizes = np.bincount(groups)
    pairs_within_groups = sizes @ (sizes - 1)
    squares = residuals @ residuals
    cross_products = np.square(np.bincount(groups, residuals)).sum() - squares
    correlation = np.clip(cross_products / max(squares * pairs_within_groups / len(groups), 1e-300), 0, 1)
    # Each group's part of the variance lies between these two, by the correlation of its residuals.
    if_independent = np.bincount(groups, weights**2)
    if_identical = np.bincount(groups, weights) ** 2
    variances = (1 - correlation) * if_independent + correlation * if_identical
    return max(effective_size(variances) - 1, 1)
