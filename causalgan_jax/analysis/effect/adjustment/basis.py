"""The functions of the treatment and the covariates on which an outcome is regressed."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from causalgan_jax.analysis.effect.question import Vector
from causalgan_jax.errors import QueryError
from causalgan_jax.labels.kinds import Label

Matrix = Float[np.ndarray, "rows features"]
Mixture = Sequence[tuple[float, Any]]  # weights, each with the treatment's code for all rows or for each

MIN_KNOTS = 3  # for one numeric label
MAX_KNOTS = 12
TOTAL_KNOTS = 150  # shared among all numeric labels
MAX_PRODUCTS = 300  # with more pairs of linear terms, no products are taken
WAVES = 96  # random Fourier features, which stand for interactions of any order
MAX_FEATURES = 3500  # memory grows with their square
CHUNK = 4096  # rows
BOUND = 4  # standardised values are clipped to this before they are multiplied, which limits an outlier's leverage


class Basis:
    """Named blocks of features: linear terms, powers, linear splines, products, waves, and the treatment times those.

    Features are made for a chunk of rows at a time, so memory does not grow with their product with the rows.
    """

    def __init__(
        self, labels: Sequence[Label], codes: Float[np.ndarray, "rows labels"], levels: Sequence[float]
    ) -> None:
        """The treatment comes first. If it is discrete, the covariates may act differently at each of its `levels`."""
        self.labels = labels
        self.codes = codes
        self.levels = levels
        self.treatment = codes[:, 0]

        numeric = sum(not label.discrete for label in labels)
        knots = int(np.clip(TOTAL_KNOTS // max(numeric, 1), MIN_KNOTS, MAX_KNOTS))
        self._treatment_terms = _Terms(labels[0], self.treatment, knots, levels)
        self._covariate_terms = [_Terms(labels[index], codes[:, index], knots) for index in range(1, len(labels))]

        widths = [terms.width for terms in self._covariate_terms]
        self._pairs = _pairs_across_labels(widths)
        waves = WAVES if len(widths) > 1 else 0
        random = np.random.default_rng(0)
        self._frequencies = 1.5 * random.normal(size=(sum(widths), waves)) / max(len(widths), 1) ** 0.5
        self._phases = random.uniform(0, 2 * np.pi, waves)

        blocks = self._blocks(slice(0, 1), self.treatment[:1])
        self.names = np.repeat(list(blocks), [block.shape[1] for block in blocks.values()])  # each feature's block
        if len(self.names) > MAX_FEATURES:
            widest = labels[int(np.argmax([self._treatment_terms.width, *widths]))]
            raise QueryError(
                f"The adjustment needs {len(self.names):,} terms, and the limit is {MAX_FEATURES:,}: merge some "
                f"categories of {widest.name}, or ask about fewer people at a time."
            )

    def compared(self, treatment: Vector) -> Matrix:
        """The first features of the block `treatment`: those of its `levels`, or the dose."""
        return self._treatment_terms.linear(treatment)[:, : max(len(self.levels), 1)]

    def chunks(self, mixture: Mixture | None = None) -> Iterator[tuple[slice, Matrix]]:
        """The features at the observed treatment, or their weighted sum over other treatments."""
        if mixture is None:
            mixture = [(1, self.treatment)]
        n = len(self.treatment)
        for start in range(0, n, CHUNK):
            rows = slice(start, start + CHUNK)
            parts = (weight * self._features(rows, np.broadcast_to(codes, n)[rows]) for weight, codes in mixture)
            yield rows, sum(parts, np.zeros(1))

    def predict(self, coefficients: np.ndarray, mixture: Mixture | None = None) -> np.ndarray:
        """`features @ coefficients`."""
        return np.concatenate([features @ coefficients for _, features in self.chunks(mixture)])

    def weighted_sum(self, weights: Vector, mixture: Mixture | None = None) -> Float[np.ndarray, " features"]:
        """`weights @ features`."""
        return np.sum([weights[rows] @ features for rows, features in self.chunks(mixture)], axis=0)

    def _features(self, rows: slice, treatment: Vector) -> Matrix:
        return np.hstack(list(self._blocks(rows, treatment).values()))

    def _blocks(self, rows: slice, treatment: Vector) -> dict[str, Matrix]:
        def side_by_side(blocks: Iterable[Matrix]) -> Matrix:
            """As `np.hstack`, though there may be no blocks."""
            return np.hstack([np.zeros((len(treatment), 0)), *blocks])

        covariates = list(zip(self._covariate_terms, self.codes[rows].T[1:], strict=True))
        linear = side_by_side(terms.linear(column) for terms, column in covariates)
        splines = {f"spline {index}": terms.hinges(column) for index, (terms, column) in enumerate(covariates)}
        bounded = linear.clip(-BOUND, BOUND)
        waves = np.cos(bounded @ self._frequencies + self._phases)
        main_effect = self._treatment_terms.linear(treatment)
        if self.labels[0].discrete:
            contrasts = (treatment[:, None] == np.array(self.levels)) - 0.5
        else:
            contrasts = main_effect.clip(-BOUND, BOUND)

        def times_treatment(block: Matrix) -> Matrix:
            return (contrasts[:, :, None] * block[:, None]).reshape(len(block), -1)

        return {
            "constant": np.ones((len(treatment), 1)),
            "linear": linear,
            "powers": side_by_side(terms.powers(column) for terms, column in covariates),
            **splines,
            "products": bounded[:, self._pairs[0]] * bounded[:, self._pairs[1]],
            "waves": waves,
            "treatment": main_effect,
            "treatment powers": self._treatment_terms.powers(treatment),
            "treatment spline": self._treatment_terms.hinges(treatment),
            "treatment linear": times_treatment(linear),
            "treatment splines": times_treatment(side_by_side(splines.values())),
            "treatment waves": times_treatment(waves),
        }


def linear_terms(label: Label, codes: Vector) -> Matrix:
    return _Terms(label, codes, knots=1).linear(codes)


def _pairs_across_labels(widths: Sequence[int]) -> Int[np.ndarray, "2 pairs"]:
    """The pairs of linear terms that belong to different labels, where each label has so many terms."""
    owners = np.repeat(np.arange(len(widths)), widths)
    pairs = np.argwhere(owners[:, None] < owners[None]).T
    return pairs if pairs.shape[1] <= MAX_PRODUCTS else pairs[:, :0]


class _Terms:
    """The features that one label contributes by itself."""

    def __init__(self, label: Label, codes: Vector, knots: int, levels: Sequence[float] = ()) -> None:
        """Each category but one has a column. A treatment's `levels` come first, and its absent ones have one too."""
        self._categories = None
        self._knots = np.zeros(0)
        if label.discrete:
            counts = np.bincount(codes.astype(int), minlength=len(label.typical_codes()))
            commonest_first = [code for code in np.argsort(-counts, kind="stable") if code not in levels]
            # The commonest is the reference category.
            others = [code for code in commonest_first[1:] if levels or counts[code]]
            self._categories = np.array([*levels, *others], int)
            self._mean = counts[self._categories] / len(codes)
            self._scale = 0.5
        else:
            self._mean = codes.mean(keepdims=True)
            self._scale = float(codes.std()) or 1.0
            quantiles = np.unique(np.quantile(codes, (np.arange(knots) + 0.5) / knots, method="nearest"))
            self._knots = quantiles[(codes.min() < quantiles) & (quantiles < codes.max())]
        self.width = len(self._mean)  # the number of linear terms

    def linear(self, codes: Vector) -> Matrix:
        values = codes[:, None] if self._categories is None else codes[:, None] == self._categories
        return (values - self._mean) / self._scale

    def powers(self, codes: Vector) -> Matrix:
        """The second and third Hermite polynomials, which fit a gentle curve with less variance than a spline."""
        if not len(self._knots):
            return np.zeros((len(codes), 0))
        z = self.linear(codes).clip(-BOUND, BOUND)
        return np.hstack([z**2 - 1, (z**3 - 3 * z) / 3])

    def hinges(self, codes: Vector) -> Matrix:
        """The terms of a linear spline, one for each knot."""
        return np.abs(codes[:, None] - self._knots) / self._scale
