"""A table as a study of one treatment and one outcome: its estimates and their 95% intervals."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy import special, stats

from causalgan_jax.analysis.effect.adjustment import overlap
from causalgan_jax.analysis.effect.adjustment.basis import Basis, Mixture, Vector, linear_terms
from causalgan_jax.analysis.effect.adjustment.regression import Estimate, Regression
from causalgan_jax.data.dataset import FittedRows
from causalgan_jax.labels.kinds import Continuous, Label

MAX_WEIGHT = 20  # of a complete row, in standing for incomplete ones


class Population(NamedTuple):
    """Whom a question is about."""

    subgroup: Bool[np.ndarray, " rows"]  # the rows that may be compared
    target: Bool[np.ndarray, " rows"]  # those of them over whom the effect is averaged, such as the treated


class Study:
    """The `used` rows are those of the subgroup in which all that the estimate needs is known.

    Each has its sampling weight, over its chance of being complete given the labels that have no gaps.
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
        self._all_groups = np.arange(len(outcome)) if table.groups is None else table.groups
        self._groups = np.unique(self._all_groups[self.used], return_inverse=True)[1]
        self._chances, self._scores = _completeness(labels, table.codes, self._complete)
        self._weights = np.minimum(1 / self._chances[self.used], MAX_WEIGHT)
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
        weights = self._weights * self._asked.target[self.used]
        return weights / weights.sum()

    def total_effect(self, treatment: int, covariates: Sequence[int], before: Mixture, after: Mixture) -> Estimate:
        """The mixtures' codes are for the used rows."""
        change = _difference(before, after)
        basis, regression = self._regression(self._outcome, treatment, covariates, change)
        estimate = regression.mean(self._shares, change)
        self._check(basis, regression, change, self._shares, estimate)
        columns = self._table.codes, self._chances, self._complete, self._all_groups
        overlap.check_recorded(self._labels, *(column[self._asked.target] for column in columns))
        return estimate

    def direct_effect(
        self, treatment: int, covariates: Sequence[int], mediators: Sequence[int], before: Mixture, after: Mixture
    ) -> Estimate:
        """The natural direct effect: the change at fixed mediators, averaged over their values under `before`."""
        change = _difference(before, after)
        basis, inner = self._regression(self._outcome, treatment, [*covariates, *mediators], change)
        changes = basis.times(inner.coefficients, change)
        outer = self._regression(changes, treatment, covariates, change)[1].mean(self._shares, before)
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
        influence -= self._scores @ np.linalg.lstsq(self._scores, influence)[0]
        errors = np.bincount(self._all_groups, influence)
        variance = errors @ errors * self.people / (self.people - 1) + estimate.imbalance_variance
        # Where a few people carry most of the weight, the variance itself is uncertain.
        shares = np.bincount(self._groups, np.abs(estimate.weights)) ** 2
        reach = stats.t.ppf(0.975, max(float(shares.sum()) ** 2 / max(float(shares @ shares), 1e-300) - 1, 1))
        if np.isin(self._outcome, (0, 1)).all():
            shift, extra = self._added_events(estimate.weights)
            low, high = (estimate.value + shift + reach * (variance + extra) ** 0.5 * np.array([-1, 1])).clip(-1, 1)
        else:
            # A long tail extends its own side, by the first term of the Cornish-Fisher expansion.
            skew = (2 * 1.96**2 + 1) / 6 * float(np.sum(errors**3)) / max(float(variance), 1e-300)
            low, high = estimate.value + reach * variance**0.5 * np.array([-1, 1]) + np.sort([0, skew])
        return float(low), float(high)

    def _check(self, basis: Basis, regression: Regression, change: Mixture, shares: Vector, found: Estimate) -> None:
        overlap.check_overlap(basis, regression.predicted_treatment, change, shares, self._groups)
        overlap.check_weights(basis.labels[0], found.weights, found.unmatched, self._groups)

    def _regression(
        self, outcome: Vector, treatment: int, covariates: Sequence[int], change: Mixture
    ) -> tuple[Basis, Regression]:
        columns, label = [treatment, *covariates], self._labels[treatment]
        levels: list[float] = []
        if not isinstance(label, Continuous):
            # The levels that the change moves most people to and from.
            moved = [sum(w * np.mean(own == code) for w, own in change) for code in range(len(label.categories))]
            order = np.argsort(moved, kind="stable")
            levels = [float(order[-1]), float(order[0])][: len(moved) - 1]
        basis = Basis([self._labels[index] for index in columns], self._codes[:, columns], levels)
        return basis, Regression(basis, outcome, self._weights, self._groups)

    def _added_events(self, weights: Vector) -> tuple[float, float]:
        """The shift and the variance from adding one event and one non-event to each arm, as Agresti and Caffo do.

        Without them, an arm with no events would seem to have no uncertainty.
        """
        shift, variance = 0.0, 0.0
        for sign in (1, -1):
            own = np.maximum(sign * weights, 0)
            if (mass := own.sum()) > 0:
                people = mass**2 / np.sum(np.bincount(self._groups, own) ** 2)
                rate = own @ self._outcome / mass
                added = (rate * people + 1) / (people + 2)
                shift += sign * mass * (added - rate)
                variance += (mass / (people + 2)) ** 2 * (added**2 + (1 - added) ** 2)
        return shift, variance


def minus(first: Estimate, second: Estimate) -> Estimate:
    return Estimate(
        first.value - second.value,
        first.influence - second.influence,
        first.weights - second.weights,
        first.imbalance_variance + second.imbalance_variance,
    )


def _difference(before: Mixture, after: Mixture) -> Mixture:
    return [*after, *((-weight, codes) for weight, codes in before)]


def _completeness(
    labels: Sequence[Label], codes: Float[np.ndarray, "rows labels"], complete: Bool[np.ndarray, " rows"]
) -> tuple[Vector, Float[np.ndarray, "rows features"]]:
    """Each row's chance of being complete, by logistic regression, and that regression's scores."""
    if complete.all():
        return np.ones(len(codes)), np.zeros((len(codes), 1))
    known = np.flatnonzero(~np.isnan(codes).any(0)).tolist()
    features = np.hstack([np.ones((len(codes), 1)), *(linear_terms(labels[i], codes[:, i]) for i in known)])
    coefficients = np.zeros(features.shape[1])
    for _ in range(12):
        chances = special.expit(features @ coefficients)
        curvature = features.T * (chances * (1 - chances)) @ features + np.eye(len(coefficients))
        coefficients += np.linalg.solve(curvature, features.T @ (complete - chances) - coefficients)
    return chances, features * (complete - chances)[:, None]
