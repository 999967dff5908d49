"""A table as a study of one treatment and one outcome: its estimates and their 95% intervals."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy import special, stats

from causalgan_jax.analysis.effect.adjustment import overlap
from causalgan_jax.analysis.effect.adjustment.basis import Basis, Matrix, Mixture, linear_terms
from causalgan_jax.analysis.effect.adjustment.regression import Estimate, Regression
from causalgan_jax.analysis.effect.question import Vector
from causalgan_jax.data.dataset import FittedRows
from causalgan_jax.labels.kinds import Continuous, Label
from causalgan_jax.labels.people import effective_size, people_of, renumbered

MAX_WEIGHT = 20  # of a complete row, in standing for incomplete ones
NEWTON_STEPS = 12


class Population(NamedTuple):
    """Whom a question is about."""

    subgroup: Bool[np.ndarray, " rows"]  # the rows that may be compared
    target: Bool[np.ndarray, " rows"]  # those of them over whom the effect is averaged, such as the treated


class Study:
    """The `used` rows are those of the subgroup in which all that the estimate needs is known.

    A row's weight is its sampling weight, divided by its probability of being complete given the labels without gaps.
    """

    def __init__(
        self, labels: Sequence[Label], table: FittedRows, outcome: Vector, needed: Sequence[int], asked: Population
    ) -> None:
        self._labels = labels
        self._table = table
        self._asked = asked
        self._complete = ~np.isnan(outcome) & ~np.isnan(table.codes[:, list(needed)]).any(1)
        self.used = self._complete & asked.subgroup
        self._codes = table.codes[self.used].astype(float)
        self._outcome = outcome[self.used]
        self._all_groups = people_of(table.groups, len(outcome))
        self._groups = renumbered(self._all_groups[self.used])
        self._propensities, self._gradients = _completeness(labels, table.codes, self._complete)
        self._weights = np.minimum(1 / self._propensities[self.used], MAX_WEIGHT)
        if table.weights is not None:
            self._weights *= table.weights[self.used]

    @property
    def people(self) -> int:
        return int(self._groups.max(initial=-1)) + 1

    @property
    def people_in_target(self) -> int:
        return len(np.unique(self._all_groups[self.used & self._asked.target]))

    @property
    def _shares(self) -> Vector:
        """Each used row's part in the target population."""
        weights = self._weights * self._asked.target[self.used]
        return weights / weights.sum()

    def total_effect(self, treatment: int, covariates: Sequence[int], before: Mixture, after: Mixture) -> Estimate:
        """The mixtures' codes are for the used rows."""
        change = _difference(before, after)
        basis, regression = self._regression(self._outcome, treatment, covariates, change)
        estimate = regression.mean(self._shares, change)
        self._check(basis, regression, change, self._shares, estimate)
        target = self._asked.target
        overlap.check_recorded(
            self._labels,
            self._table.codes[target],
            self._propensities[target],
            self._complete[target],
            self._all_groups[target],
        )
        return estimate

    def direct_effect(
        self, treatment: int, covariates: Sequence[int], mediators: Sequence[int], before: Mixture, after: Mixture
    ) -> Estimate:
        """The natural direct effect: the change at fixed mediators, averaged over their values under `before`."""
        change = _difference(before, after)
        basis, inner = self._regression(self._outcome, treatment, [*covariates, *mediators], change)
        changes = basis.predict(inner.coefficients, change)
        _, regression_of_changes = self._regression(changes, treatment, covariates, change)
        outer = regression_of_changes.mean(self._shares, before)
        correction = inner.correction(outer.weights, change)
        self._check(basis, inner, change, outer.weights.clip(0), correction)
        return Estimate(
            outer.value + correction.value,
            outer.influence + correction.influence,
            correction.weights,
            outer.imbalance_variance + correction.imbalance_variance,
        )

    def interval(self, estimate: Estimate) -> tuple[float, float]:
        influence = np.zeros(len(self.used))
        influence[self.used] = estimate.influence
        # Weights that were fitted to these rows leave less variance than the true ones would.
        influence -= self._gradients @ np.linalg.lstsq(self._gradients, influence)[0]
        errors = np.bincount(self._all_groups, influence)
        variance = errors @ errors * self.people / (self.people - 1) + estimate.imbalance_variance
        # Where a few people carry most of the weight, the variance itself is uncertain.
        variance_shares = np.bincount(self._groups, np.abs(estimate.weights)) ** 2
        critical_value = stats.t.ppf(0.975, max(effective_size(variance_shares) - 1, 1))
        if np.isin(self._outcome, (0, 1)).all():
            shift, added_variance = self._added_events(estimate.weights)
            centre = estimate.value + shift
            margin = critical_value * (variance + added_variance) ** 0.5
            low, high = np.clip([centre - margin, centre + margin], -1, 1)
            return float(low), float(high)
        margin = critical_value * variance**0.5
        # A long tail extends its own side, by the first term of the Cornish-Fisher expansion.
        skew = (2 * 1.96**2 + 1) / 6 * float(np.sum(errors**3)) / max(float(variance), 1e-300)
        return float(estimate.value - margin + min(skew, 0)), float(estimate.value + margin + max(skew, 0))

    def _check(self, basis: Basis, regression: Regression, change: Mixture, shares: Vector, estimate: Estimate) -> None:
        overlap.check_overlap(basis, regression.predicted_treatment, change, shares, self._groups)
        overlap.check_weights(basis.labels[0], estimate.weights, estimate.unmatched, self._groups)

    def _regression(
        self, outcome: Vector, treatment: int, covariates: Sequence[int], change: Mixture
    ) -> tuple[Basis, Regression]:
        columns = [treatment, *covariates]
        labels = [self._labels[index] for index in columns]
        basis = Basis(labels, self._codes[:, columns], _compared_levels(self._labels[treatment], change))
        return basis, Regression(basis, outcome, self._weights, self._groups)

    def _added_events(self, weights: Vector) -> tuple[float, float]:
        """The shift and the variance from adding one event and one non-event to each arm, as Agresti and Caffo do.

        Without them, an arm with no events would seem to have no uncertainty.
        """
        shift = 0.0
        variance = 0.0
        for sign in (1, -1):
            arm_weights = np.maximum(sign * weights, 0)
            mass = arm_weights.sum()
            if mass > 0:
                people = effective_size(np.bincount(self._groups, arm_weights))
                rate = arm_weights @ self._outcome / mass
                smoothed_rate = (rate * people + 1) / (people + 2)
                shift += sign * mass * (smoothed_rate - rate)
                variance += (mass / (people + 2)) ** 2 * (smoothed_rate**2 + (1 - smoothed_rate) ** 2)
        return shift, variance


def _difference(before: Mixture, after: Mixture) -> Mixture:
    return [*after, *((-weight, codes) for weight, codes in before)]


def _compared_levels(treatment: Label, change: Mixture) -> list[float]:
    """The categories that the change moves most people to and from. A binary label needs only the first."""
    if isinstance(treatment, Continuous):
        return []
    count = len(treatment.categories)
    gains = [sum(weight * np.mean(codes == level) for weight, codes in change) for level in range(count)]
    order = np.argsort(gains, kind="stable")
    return [float(order[-1]), float(order[0])][: count - 1]


def _completeness(
    labels: Sequence[Label], codes: Float[np.ndarray, "rows labels"], complete: Bool[np.ndarray, " rows"]
) -> tuple[Vector, Matrix]:
    """Each row's probability of being complete, and the gradient of its log-likelihood in the coefficients.

    This logistic regression has a ridge of 1. It is solved by Newton's method in float64, and not by `fit_logistic`,
    because the interval's correction for fitted weights assumes that the fit has converged.
    """
    if complete.all():
        return np.ones(len(codes)), np.zeros((len(codes), 1))
    without_gaps = np.flatnonzero(~np.isnan(codes).any(0)).tolist()
    terms = [linear_terms(labels[index], codes[:, index]) for index in without_gaps]
    features = np.hstack([np.ones((len(codes), 1)), *terms])
    coefficients = np.zeros(features.shape[1])
    for _ in range(NEWTON_STEPS):
        propensities = special.expit(features @ coefficients)
        gradient = features.T @ (complete - propensities) - coefficients
        hessian = features.T * (propensities * (1 - propensities)) @ features + np.eye(len(coefficients))
        coefficients += np.linalg.solve(hessian, gradient)
    return propensities, features * (complete - propensities)[:, None]
