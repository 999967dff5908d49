"""A ridge regression whose predictions are corrected by weights that balance its features.

The error of a corrected prediction is the product of two errors: that of the regression, and the imbalance that the
weights leave. So it is small if either is: this is the estimator's double robustness.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import linalg

from causalgan_jax.analysis.effect.adjustment.basis import Basis, Matrix, Mixture
from causalgan_jax.analysis.effect.question import Vector
from causalgan_jax.labels.people import People, folds_of

FOLDS = 10
ITERATIONS = 15  # of MacKay's updates
FREE = 1e-4  # the penalty of the features that are not shrunk, in rows
PRUNED = 1e3  # times the rows: a block whose penalty reaches this is left out
UNDERSMOOTHING = 10  # the weights are penalised this much less than the regression, to leave less bias
MAX_FREE = 0.25  # linear terms for each person, up to which the regression does not shrink them
MAX_BALANCED = 0.8  # linear terms for each person, up to which the weights balance them exactly

PerFeature = Float[np.ndarray, " features"]
Gram = Float[np.ndarray, "features features"]


class Estimate(NamedTuple):
    """A number, with what its interval needs."""

    value: float
    influence: Vector  # each row's part in its error
    weights: Vector  # on each row's outcome
    imbalance_variance: float  # of the bias that the remaining imbalance may cause
    unmatched: float = 0  # the fraction of the change in the treatment that the weights do not bring about

    def minus(self, other: "Estimate") -> "Estimate":
        return Estimate(
            self.value - other.value,
            self.influence - other.influence,
            self.weights - other.weights,
            self.imbalance_variance + other.imbalance_variance,
        )


class Regression:
    """The outcome on a basis. `predicted_treatment` is `basis.compared`, as each row's covariates predict it."""

    def __init__(self, basis: Basis, outcome: Vector, weights: Vector, groups: People) -> None:
        """`groups` are numbered from 0. The rows of one group count as one in choosing how far to shrink."""
        self._basis = basis
        # Unequal weights leave the information of fewer people (Kish, 1965).
        self._people = float((groups.max() + 1) * weights.mean() ** 2 / np.mean(weights**2))
        self._weights = weights * self._people / weights.sum()
        self._is_free = np.isin(basis.names, ["constant", "treatment"])
        if np.sum(basis.names == "linear") < MAX_FREE * self._people:
            self._is_free |= basis.names == "linear"

        mean = np.average(outcome, weights=weights)
        centred = outcome - mean
        folds = folds_of(groups, FOLDS)
        grams, moments = self._sums_by_fold(centred, folds)
        self._gram = grams.sum(0)
        moment = moments.sum(0)
        sum_of_squares = self._weights @ centred**2
        self._penalties, self._noise_variance = _best_penalties(
            self._gram, moment, sum_of_squares, basis.names, self._is_free, self._people
        )
        self.coefficients = _ridge(self._gram, self._penalties, moment)
        self.coefficients[0] += mean
        self._residuals = outcome - basis.predict(self.coefficients)

        compared = np.flatnonzero(basis.names == "treatment")[: max(len(basis.levels), 1)]
        treatment_penalties = {column: self._treatment_penalties(column) for column in compared}
        self._balancing_penalties = self._penalties_for_balance(treatment_penalties)
        # A row's own residual is too small, since the fit has seen it. So each fold is predicted from the others.
        predicted_outcome, self.predicted_treatment = self._cross_fitted(grams, moments, folds, treatment_penalties)
        self._held_out_residuals = centred - predicted_outcome

    def mean(self, shares: Vector, mixture: Mixture) -> Estimate:
        """The mean outcome under a mixture of treatments, whose weights may be negative to give a difference."""
        predictions = self._basis.predict(self.coefficients, mixture)
        plug_in = float(shares @ predictions)
        correction = self.correction(shares, mixture)
        influence = correction.influence + shares * (predictions - plug_in)
        return correction._replace(value=plug_in + correction.value, influence=influence)

    def correction(self, shares: Vector, mixture: Mixture) -> Estimate:
        """What must be added to the sum of the predictions under the mixture, weighted by the shares."""
        target = self._basis.weighted_sum(shares, mixture)
        dual = _ridge(self._gram, self._balancing_penalties, target)
        weights = self._weights * self._basis.predict(dual)
        imbalance = target - self._gram @ dual
        is_treatment = self._basis.names == "treatment"
        return Estimate(
            value=float(weights @ self._residuals),
            influence=weights * self._held_out_residuals,
            weights=weights,
            imbalance_variance=float(self._noise_variance * imbalance @ _ridge(self._gram, self._penalties, imbalance)),
            unmatched=float(np.abs(imbalance[is_treatment]).max() / max(np.abs(target[is_treatment]).max(), 1e-9)),
        )

    def _sums_by_fold(
        self, outcome: Vector, folds: Int[np.ndarray, " rows"]
    ) -> tuple[Float[np.ndarray, "folds features features"], Float[np.ndarray, "folds features"]]:
        """X'WX and X'Wy over each fold's rows, for features X, weights W and the outcome y."""
        width = len(self._basis.names)
        grams = np.zeros((FOLDS, width, width))
        moments = np.zeros((FOLDS, width))
        for rows, features in self._basis.chunks():
            root_weights = np.sqrt(self._weights[rows])
            for fold in range(FOLDS):
                in_fold = folds[rows] == fold
                weighted = features[in_fold] * root_weights[in_fold, None]
                grams[fold] += weighted.T @ weighted
                moments[fold] += outcome[rows][in_fold] * root_weights[in_fold] @ weighted
        return grams, moments

    def _treatment_penalties(self, column: int) -> PerFeature:
        """For a regression of one of the treatment's features on those of the covariates."""
        names = self._basis.names
        is_covariate = ~np.char.startswith(names, "treatment")
        penalties = np.full(len(names), np.inf)
        penalties[is_covariate], _ = _best_penalties(
            self._gram[np.ix_(is_covariate, is_covariate)],
            self._gram[is_covariate, column],
            self._gram[column, column],
            names[is_covariate],
            self._is_free[is_covariate],
            self._people,
        )
        return penalties

    def _penalties_for_balance(self, treatment_penalties: dict[int, PerFeature]) -> PerFeature:
        """The lower a feature's penalty, the more closely the weights balance it."""
        # What predicts the treatment is balanced too, even where its effect on the outcome is too small to see.
        penalties = np.min([self._penalties / UNDERSMOOTHING, *treatment_penalties.values()], axis=0)
        is_linear = self._basis.names == "linear"
        if is_linear.sum() < MAX_BALANCED * self._people:
            # Shrinking many small categories, such as sites, would leave part of their confounding.
            penalties[is_linear] = FREE / UNDERSMOOTHING
        # A dose's curve is always balanced a little. If only the outcome decided that, the interval would be too short.
        is_dose_curve = self._basis.names == "treatment spline"
        penalties[is_dose_curve] = np.minimum(penalties[is_dose_curve], self._people / 2)
        return penalties

    def _cross_fitted(
        self,
        grams: Float[np.ndarray, "folds features features"],
        moments: Float[np.ndarray, "folds features"],
        folds: Int[np.ndarray, " rows"],
        treatment_penalties: dict[int, PerFeature],
    ) -> tuple[Vector, Matrix]:
        """Each row's centred outcome and compared treatment features, as the other folds predict them."""
        width = len(self._basis.names)
        moment = moments.sum(0)
        # The last axis has the outcome first, and then the treatment's features.
        coefficients = np.zeros((width, FOLDS, 1 + len(treatment_penalties)))
        for fold in range(FOLDS):
            gram = self._gram - grams[fold]
            coefficients[:, fold, 0] = _ridge(gram, self._penalties, moment - moments[fold])
            for place, (column, penalties) in enumerate(treatment_penalties.items(), start=1):
                coefficients[:, fold, place] = _ridge(gram, penalties, gram[column])
        predictions = self._basis.predict(coefficients.reshape(width, -1)).reshape(len(folds), FOLDS, -1)
        held_out = predictions[np.arange(len(folds)), folds]
        return held_out[:, 0], held_out[:, 1:]


def _best_penalties(
    gram: Gram,
    moment: PerFeature,
    sum_of_squares: float,
    names: np.ndarray,
    is_free: Bool[np.ndarray, " features"],
    people: float,
) -> tuple[PerFeature, float]:
    """The penalty of each block that maximises the marginal likelihood, by MacKay's updates; and the noise variance."""
    all_blocks = np.unique(names, return_inverse=True)[1]
    penalties = np.where(is_free, FREE, people**0.5)
    noise_variance = 0.0
    for _ in range(ITERATIONS):
        kept = np.flatnonzero(np.isfinite(penalties))
        inverse = linalg.inv(gram[np.ix_(kept, kept)] + np.diag(penalties[kept]), check_finite=False)
        coefficients = inverse @ moment[kept]
        freedom = 1 - penalties[kept] * inverse.diagonal()  # the degrees of freedom that each coefficient uses
        residual_squares = sum_of_squares - coefficients @ moment[kept] - penalties[kept] @ coefficients**2
        noise_variance = max(residual_squares, 1e-10 * sum_of_squares, 1e-30) / max(people - freedom.sum(), 1)

        blocks = all_blocks[kept]
        block_freedom = np.maximum(np.bincount(blocks, freedom)[blocks], 1e-9)
        block_squares = np.maximum(np.bincount(blocks, coefficients**2)[blocks], 1e-100)
        best = np.maximum(noise_variance * block_freedom / block_squares, 10 * FREE)
        best = np.where(best < PRUNED * people, best, np.inf)
        penalties[kept] = np.where(is_free[kept], FREE, best)
    return penalties, noise_variance


def _ridge(gram: Gram, penalties: PerFeature, moment: PerFeature) -> PerFeature:
    """The coefficients of a ridge regression. Those with an infinite penalty are 0."""
    kept = np.flatnonzero(np.isfinite(penalties))
    coefficients = np.zeros(len(moment))
    coefficients[kept] = np.linalg.solve(gram[np.ix_(kept, kept)] + np.diag(penalties[kept]), moment[kept])
    return coefficients
