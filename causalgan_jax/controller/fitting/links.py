"""The two links between a numeric label and its latent number: a straight line, and one estimated from its ranks."""

import dataclasses
import math

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike
from scipy.special import ndtri

from causalgan_jax.controller.model.location_scale import LOCATION, OUTPUTS, LocationScale, latent_of
from causalgan_jax.labels.kinds import Continuous, Label
from causalgan_jax.labels.scale import MIN_ROWS, Column, Scale

DRAWS = 2**15  # latent numbers, from whose quantiles a ranked link is made
GOLDEN = 0.6180339887  # its multiples, modulo 1, are spread evenly
SHARP = 3  # an edge is a bound if the outermost rows lie within this many times their spacing in the middle


class Links:
    """The links that one label's column can have."""

    def __init__(self, label: Label, column: Column, row_weights: Column) -> None:
        self.row_weights = row_weights
        if isinstance(label, Continuous):
            pieces = int(len(column) ** 0.5 / 1.5) + 2
            is_weighted = np.ptp(row_weights) > 0
            self.scale = Scale.of_column(column, pieces=pieces, weights=row_weights if is_weighted else None)
            self._bounds = _bound(self.scale, column, upper=False), _bound(self.scale, column, upper=True)
        else:
            counts = np.bincount(column.astype(int), row_weights, len(label.categories)) + 0.25
            self.scale = dataclasses.replace(Scale.of_levels(len(counts)), counts=tuple(counts), step=1)
            self._bounds = 0, len(counts) - 1.0
        self._label = label

    def straight(self) -> LocationScale | None:
        """None if it cannot give the column's values: an ordinal's, or point masses other than at the ends."""
        label = self._label
        if not isinstance(label, Continuous):
            return None
        is_point = np.equal(self.scale.lows, self.scale.highs)
        if not self.scale.step and (is_point[1:-1].any() or is_point.all()):
            return None
        return self._link((label.mean - label.spread,), (label.mean + label.spread,), (-1, 1))

    def ranked(self, outputs: Float[np.ndarray, "rows outputs"] | None = None) -> LocationScale:
        """The link under which rows with these outputs have the column's own distribution."""
        scale = self.scale
        if outputs is None:
            outputs = np.zeros((len(self.row_weights), OUTPUTS), np.float32)
        latent = self._sorted_latent_numbers(outputs)
        cumulative = np.cumsum([0, *scale.counts])
        cuts = np.quantile(latent, cumulative / cumulative[-1])
        lows = np.array(scale.lows) - scale.step / 2
        highs = np.array(scale.highs) + scale.step / 2
        # An outer piece is centred on the mean of its values, and its cuts on the mean of its latent numbers.
        if len(lows) == 1:
            cuts = latent.mean() + latent.std() * np.array([-1, 1])
        else:
            cuts[0] = 2 * latent[latent <= cuts[1]].mean() - cuts[1]
            cuts[-1] = 2 * latent[latent >= cuts[-2]].mean() - cuts[-2]
            if scale.tails:
                lows[0] = 2 * scale.tails[0] - highs[0]
                highs[-1] = 2 * scale.tails[1] - lows[-1]
        strictly_rising = np.maximum.accumulate(cuts) + 1e-5 * np.arange(len(cuts))
        return self._link(lows, highs, strictly_rising)

    def _sorted_latent_numbers(self, outputs: Float[np.ndarray, "rows outputs"]) -> Float[np.ndarray, " draws"]:
        """From a lattice over the rows and the noise, which is far more even than random draws."""
        order = np.argsort(outputs[:, LOCATION])
        cumulative = np.cumsum(self.row_weights[order])
        row_ranks = np.arange(DRAWS) * GOLDEN % 1
        rows = order[np.searchsorted(cumulative, row_ranks * cumulative[-1], side="right")]
        noise = np.float32(ndtri((np.arange(DRAWS) + 0.5) / DRAWS))
        return np.sort(latent_of(outputs[rows], noise, np))

    def _link(self, lows: ArrayLike, highs: ArrayLike, cuts: ArrayLike) -> LocationScale:
        def as_float32(numbers: ArrayLike) -> tuple[float, ...]:
            return tuple(np.array(numbers, np.float32).tolist())

        floor, ceiling = self._bounds
        return LocationScale(
            as_float32(lows),
            as_float32(highs),
            as_float32(cuts),
            floor,
            ceiling,
            step=self.scale.step,
            decimals=self.scale.decimals,
            origin=self.scale.lows[0],
        )


def _bound(scale: Scale, column: Column, *, upper: bool) -> float | None:
    """The column's bound on one side: a point mass, a sharp edge, or zero if it keeps to one sign."""
    end = scale.highs[-1] if upper else scale.lows[0]
    # Mirrored for the upper bound, so that the outermost values come first.
    sign = -1 if upper else 1
    values = np.sort(sign * column.astype(float))
    spacing = 2 * np.ptp(np.quantile(values, [0.25, 0.75])) / len(values)
    is_sharp = len(values) >= 10 * MIN_ROWS and np.ptp(values[:MIN_ROWS]) < SHARP * MIN_ROWS * spacing
    if is_sharp or np.sum(column == end) >= MIN_ROWS:
        return end
    if values[0] < 0:
        return None
    # A column that comes close to zero is bounded at its own end, so that it never reaches zero.
    if values[0] < values.std() / 4 and sign * end - values[0] < values.std() / 20:
        return end
    if not scale.step:
        return 0.0
    step_nearest_zero = round(end - scale.step * math.trunc(end / scale.step), scale.decimals)
    return step_nearest_zero + 0.0  # which turns -0.0 into 0.0
