"""A ridge regression whose predictions are corrected by weights that balance its features.

The error of a corrected prediction is the product of two errors: that of the regression, and the imbalance that the
weights leave. So it is small if either is: this is the estimator's double robustness.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy import linalg

from causalgan_jax.analysis.effect.adjustment.basis import Basis, Mixture, Vector

FOLDS = 10
ITERATIONS = 15
FREE = 1e-4  # the penalty of the features that are not shrunk, in rows
PRUNED = 1e3  # times the rows: a block whose penalty reaches this is left out
UNDERSMOOTHING = 10  # the weights are penalised this much less than the regression, to leave less bias
MAX_BALANCED = 0.8  # linear terms for each person, up to which the weights balance them exactly


class Estimate(NamedTuple):
    """A number, with what its interval needs."""

    value: float
    influence: Vector  # each row's part in its error
    weights: Vector  # on each row's outcome
    imbalance_variance: float  # of the bias that the remaining imbalance may cause
    unmatched: float = 0  # the fraction of the change in the treatment that the weights do not bring about


class Regression:
    def __init__(self, basis: Basis, outcome: Vector, weights: Vector, groups: Int[np.ndarray, " rows"]) -> None:
        """`groups` are numbered from 0. The rows of one group count as one in choosing how far to shrink."""
        names = basis.names
        # Unequal weights leave the information of fewer people (Kish, 1965).
        people = float((groups.max() + 1) * weights.mean() ** 2 / np.mean(weights**2))
        self._basis, self._outcome, self._weights = basis, outcome, weights * people / weights.sum()
        folds = (np.random.default_rng(0).permutation(groups.max() + 1) % FOLDS)[groups]
        grams, moments = np.zeros((FOLDS, len(names), len(names))), np.zeros((FOLDS, len(names)))
        centre = np.average(outcome, weights=weights)
        for rows, features in basis.chunks():
            roots = np.sqrt(self._weights[rows])
            for fold in range(FOLDS):
                mask = folds[rows] == fold
                own = features[mask] * roots[mask, None]
                grams[fold] += own.T @ own
                moments[fold] += (outcome[rows][mask] - centre) * roots[mask] @ own
        self._gram, moment = grams.sum(0), moments.sum(0)
        is_free = np.isin(names, ["constant", "treatment"] + ["linear"] * int(np.sum(names == "linear") < people / 4))
        square = self._weights @ (outcome - centre) ** 2
        self._penalties, self._noise = _best_penalties(self._gram, moment, square, names, is_free, people)
        columns = np.flatnonzero(names == "treatment")[: max(len(basis.levels), 1)]
        treatment_penalties = [self._treatment_penalties(column, is_free, people) for column in columns]
        # What predicts the treatment is balanced too, even where its effect on the outcome is too small to see.
        self._balancing = np.min([self._penalties / UNDERSMOOTHING, *treatment_penalties], axis=0)
        if np.sum(names == "linear") < MAX_BALANCED * people:
            # Shrinking many small categories, such as sites, would leave part of their confounding.
            self._balancing[names == "linear"] = FREE / UNDERSMOOTHING
        # A dose's curve is always balanced a little. If only the outcome decided that, the interval would be too short.
        self._balancing = np.minimum(self._balancing, np.where(names == "treatment spline", people / 2, np.inf))
        self.coefficients = _solve(self._gram, self._penalties, moment)
        self.coefficients[0] += centre
        self._residuals = outcome - basis.times(self.coefficients)

        # A row's own residual is too small, since the fit has seen it. So each fold is predicted from the others.
        fits = np.zeros((len(names), FOLDS, 1 + len(columns)))
        for fold in range(FOLDS):
            gram = self._gram - grams[fold]
            fits[:, fold, 0] = _solve(gram, self._penalties, moment - moments[fold])
            for place, (column, penalties) in enumerate(zip(columns, treatment_penalties, strict=True), start=1):
                fits[:, fold, place] = _solve(gram, penalties, gram[column])
        predictions = basis.times(fits.reshape(len(names), -1)).reshape(len(outcome), FOLDS, -1)
        held_out = predictions[np.arange(len(outcome)), folds]
        self._held_out_residuals = outcome - centre - held_out[:, 0]
        self.predicted_treatment = held_out[:, 1:]  # `basis.compared`, from the covariates

    def mean(self, shares: Vector, mixture: Mixture) -> Estimate:
        """The mean outcome under a mixture of treatments, whose weights may be negative to give a difference."""
        predictions, correction = self._basis.times(self.coefficients, mixture), self.correction(shares, mixture)
        value = float(shares @ predictions)
        influence = correction.influence + shares * (predictions - value)
        return correction._replace(value=value + correction.value, influence=influence)

    def correction(self, shares: Vector, mixture: Mixture) -> Estimate:
        """What must be added to the sum of the predictions under the mixture, weighted by the shares."""
        target = self._basis.total(shares, mixture)
        dual = _solve(self._gram, self._balancing, target)
        weights, imbalance = self._weights * self._basis.times(dual), target - self._gram @ dual
        is_treatment = self._basis.names == "treatment"
        unmatched = np.abs(imbalance[is_treatment]).max() / max(np.abs(target[is_treatment]).max(), 1e-9)
        variance = self._noise * imbalance @ _solve(self._gram, self._penalties, imbalance)
        influence = weights * self._held_out_residuals
        return Estimate(float(weights @ self._residuals), influence, weights, float(variance), float(unmatched))

    def _treatment_penalties(self, column: int, is_free: np.ndarray, people: float) -> Float[np.ndarray, " features"]:
        """For a regression of one of the treatment's features on those of the covariates."""
        names = self._basis.names
        others = ~np.char.startswith(names, "treatment")
        sums = self._gram[np.ix_(others, others)], self._gram[others, column], self._gram[column, column]
        penalties = np.full(len(names), np.inf)
        penalties[others] = _best_penalties(*sums, names[others], is_free[others], people)[0]
        return penalties


def _best_penalties(
    gram: np.ndarray, moment: np.ndarray, square: float, names: np.ndarray, is_free: np.ndarray, people: float
) -> tuple[Float[np.ndarray, " features"], float]:
    """The penalty of each block that maximises the marginal likelihood, by MacKay's updates; and the noise variance."""
    blocks = np.unique(names, return_inverse=True)[1]
    penalties, noise = np.where(is_free, FREE, people**0.5), 0.0
    for _ in range(ITERATIONS):
        kept = np.flatnonzero(np.isfinite(penalties))
        inverse = linalg.inv(gram[np.ix_(kept, kept)] + np.diag(penalties[kept]), check_finite=False)
        coefficients, used = inverse @ moment[kept], 1 - penalties[kept] * inverse.diagonal()
        squares = square - coefficients @ moment[kept] - penalties[kept] @ coefficients**2
        noise = max(squares, 1e-10 * square, 1e-30) / max(people - used.sum(), 1)
        freedom, size = (np.bincount(blocks[kept], each)[blocks[kept]] for each in (used, coefficients**2))
        best = np.maximum(noise * np.maximum(freedom, 1e-9) / np.maximum(size, 1e-100), 10 * FREE)
        penalties[kept] = np.where(is_free[kept], FREE, np.where(best < PRUNED * people, best, np.inf))
    return penalties, noise


def _solve(gram: np.ndarray, penalties: np.ndarray, vector: np.ndarray) -> Float[np.ndarray, " features"]:
    kept, result = np.flatnonzero(np.isfinite(penalties)), np.zeros(len(vector))
    result[kept] = np.linalg.solve(gram[np.ix_(kept, kept)] + np.diag(penalties[kept]), vector[kept])
    return result
