"""The functions of the treatment and the covariates on which an outcome is regressed."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from causalgan_jax.errors import QueryError
from causalgan_jax.labels.kinds import Label

Matrix = Float[np.ndarray, "rows features"]
Vector = Float[np.ndarray, " rows"]
Mixture = Sequence[tuple[float, Any]]  # weights, each with the treatment's code for all rows or for each

KNOTS, ALL_KNOTS = 12, 150  # for one numeric label, and for all together
MAX_PRODUCTS = 300
WAVES = 96  # random Fourier features, which stand for interactions of any order
MAX_FEATURES = 3500  # memory grows with their square
CHUNK = 4096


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
        knots = int(np.clip(ALL_KNOTS // max(numeric, 1), 3, KNOTS))
        self._columns = [_Column(labels[0], self.treatment, knots, levels)]
        self._columns += [_Column(label, column, knots) for label, column in zip(labels[1:], codes.T[1:], strict=True)]
        width, random = sum(column.width for column in self._columns[1:]), np.random.default_rng(0)
        owners = np.repeat(np.arange(1, len(labels)), [column.width for column in self._columns[1:]])
        pairs = np.nonzero(owners[:, None] < owners[None])
        self._pairs = pairs if len(pairs[0]) <= MAX_PRODUCTS else (pairs[0][:0], pairs[1][:0])
        count = WAVES if len(labels) > 2 else 0
        self._frequencies = 1.5 * random.normal(size=(width, count)) / max(len(labels) - 1, 1) ** 0.5
        self._phases = random.uniform(0, 2 * np.pi, count)
        sizes = {name: block.shape[1] for name, block in self._blocks(slice(0, 1), self.treatment[:1]).items()}
        self.names = np.repeat(list(sizes), list(sizes.values()))
        if len(self.names) > MAX_FEATURES:
            widest = labels[int(np.argmax([column.width for column in self._columns]))]
            raise QueryError(
                f"The adjustment needs {len(self.names):,} terms, and the limit is {MAX_FEATURES:,}: merge some "
                f"categories of {widest.name}, or ask about fewer people at a time."
            )

    def compared(self, treatment: Vector) -> Matrix:
        """The first features of the block `treatment`: those of its `levels`, or the dose."""
        return self._columns[0].linear(treatment)[:, : max(len(self.levels), 1)]

    def chunks(self, mixture: Mixture | None = None) -> Iterator[tuple[slice, Matrix]]:
        """The features at the observed treatment, or their weighted sum over other treatments."""
        settings = [(w, np.broadcast_to(codes, len(self.treatment))) for w, codes in mixture or [(1, self.treatment)]]
        for start in range(0, len(self.treatment), CHUNK):
            rows = slice(start, start + CHUNK)
            parts = (w * np.hstack(list(self._blocks(rows, codes[rows]).values())) for w, codes in settings)
            yield rows, sum(parts, np.zeros(1))

    def times(self, coefficients: np.ndarray, mixture: Mixture | None = None) -> np.ndarray:
        return np.concatenate([features @ coefficients for _, features in self.chunks(mixture)])

    def total(self, weights: Vector, mixture: Mixture | None = None) -> Float[np.ndarray, " features"]:
        return np.sum([weights[rows] @ features for rows, features in self.chunks(mixture)], axis=0)

    def _blocks(self, rows: slice, treatment: Vector) -> dict[str, Matrix]:
        (own, *others), codes = self._columns, self.codes[rows].T[1:]
        none = np.zeros((len(treatment), 0))
        linear = np.hstack([none, *(column.linear(values) for column, values in zip(others, codes, strict=True))])
        splines = {f"spline {i}": column.hinges(codes[i]) for i, column in enumerate(others)}
        bounded = linear.clip(-4, 4)
        waves = np.cos(bounded @ self._frequencies + self._phases)
        main = own.linear(treatment)
        by = (treatment[:, None] == np.array(self.levels)) - 0.5 if own.categories is not None else main.clip(-4, 4)

        def varying(block: Matrix) -> Matrix:
            return (by[:, :, None] * block[:, None]).reshape(len(block), -1)

        return {
            "constant": np.ones((len(treatment), 1)),
            "linear": linear,
            "powers": np.hstack([none, *(column.powers(codes[i]) for i, column in enumerate(others))]),
            **splines,
            "products": bounded[:, self._pairs[0]] * bounded[:, self._pairs[1]],
            "waves": waves,
            "treatment": main,
            "treatment powers": own.powers(treatment),
            "treatment spline": own.hinges(treatment),
            "treatment linear": varying(linear),
            "treatment splines": varying(np.hstack([none, *splines.values()])),
            "treatment waves": varying(waves),
        }


def linear_terms(label: Label, codes: Vector) -> Matrix:
    return _Column(label, codes, 1).linear(codes)


class _Column:
    """How one label enters."""

    def __init__(self, label: Label, codes: Vector, knots: int, levels: Sequence[float] = ()) -> None:
        """Each category but one has a column. A treatment's `levels` come first, and its absent ones have one too."""
        self.categories, self._knots = None, np.zeros(0)
        if label.discrete:
            counts = np.bincount(codes.astype(int), minlength=len(label.typical_codes()))
            others = [code for code in np.argsort(-counts, kind="stable") if code not in levels]
            self.categories = np.array([*levels, *(code for code in others[1:] if levels or counts[code])], int)
            self._mean = counts[self.categories] / len(codes)
            self._spread = 0.5
        else:
            self._mean, self._spread = codes.mean(keepdims=True), float(codes.std()) or 1.0
            found = np.unique(np.quantile(codes, (np.arange(knots) + 0.5) / knots, method="nearest"))
            self._knots = found[(codes.min() < found) & (found < codes.max())]
        self.width = len(self._mean)

    def linear(self, codes: Vector) -> Matrix:
        values = codes[:, None] if self.categories is None else codes[:, None] == self.categories
        return (values - self._mean) / self._spread

    def powers(self, codes: Vector) -> Matrix:
        """The second and third Hermite polynomials, which fit a gentle curve with less variance than a spline."""
        z = self.linear(codes).clip(-4, 4)[:, : min(len(self._knots), 1)]
        return np.hstack([z**2 - 1, (z**3 - 3 * z) / 3])

    def hinges(self, codes: Vector) -> Matrix:
        return np.abs(codes[:, None] - self._knots) / self._spread
