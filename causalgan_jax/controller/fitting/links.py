"""The two links between a numeric label and its latent number: a straight line, and one estimated from its ranks."""

import dataclasses
import math

import numpy as np
from jaxtyping import Float
from scipy.special import ndtri

from causalgan_jax.controller.model.location_scale import LOCATION, OUTPUTS, LocationScale, latent_of
from causalgan_jax.labels.kinds import Continuous, Label
from causalgan_jax.labels.scale import MIN_ROWS, Column, Scale

DRAWS = 2**15
SHARP = 3  # an edge is a bound if the outermost rows lie within this many times their spacing in the middle


class Links:
    """For one label's column."""

    def __init__(self, label: Label, column: Column, row_weights: Column) -> None:
        self.row_weights = row_weights
        if isinstance(label, Continuous):
            pieces = int(len(column) ** 0.5 / 1.5) + 2
            self.scale = Scale.of_column(column, pieces=pieces, weights=row_weights if np.ptp(row_weights) else None)
            self._bounds = _bound(self.scale, column, 0), _bound(self.scale, column, -1)
        else:
            counts = np.bincount(column.astype(int), row_weights, len(label.categories)) + 0.25
            self.scale = dataclasses.replace(Scale.of_levels(len(counts)), counts=tuple(counts), step=1)
            self._bounds = 0, len(counts) - 1.0
        self._label = label

    def straight(self) -> LocationScale | None:
        """None if it cannot give the column's values: an ordinal's, or point masses other than at the ends."""
        label, scale = self._label, self.scale
        points = np.equal(scale.lows, scale.highs)
        if not isinstance(label, Continuous) or (not scale.step and (points[1:-1].any() or points.all())):
            return None
        return self._link((label.mean - label.spread,), (label.mean + label.spread,), (-1, 1))

    def ranked(self, outputs: Float[np.ndarray, "rows outputs"] | None = None) -> LocationScale:
        """The link under which rows with these outputs have the column's own distribution."""
        scale = self.scale
        outputs = np.zeros((len(self.row_weights), OUTPUTS), np.float32) if outputs is None else outputs
        # A lattice over the rows and the noise, which is far more even than random draws.
        order = np.argsort(outputs[:, LOCATION])
        reached = np.cumsum(self.row_weights[order])
        rows = order[np.searchsorted(reached, np.arange(DRAWS) * 0.6180339887 % 1 * reached[-1], side="right")]
        latent = np.sort(latent_of(outputs[rows], np.float32(ndtri((np.arange(DRAWS) + 0.5) / DRAWS))))
        shares = np.cumsum([0, *scale.counts]) / sum(scale.counts)
        cuts = np.quantile(latent, shares)
        lows, highs = np.array(scale.lows) - scale.step / 2, np.array(scale.highs) + scale.step / 2
        # An outer piece is centred on the mean of its values, and its cuts on the mean of its latent numbers.
        if len(lows) == 1:
            cuts = latent.mean() + latent.std() * np.array([-1, 1])
        else:
            cuts[0] = 2 * latent[latent <= cuts[1]].mean() - cuts[1]
            cuts[-1] = 2 * latent[latent >= cuts[-2]].mean() - cuts[-2]
            if scale.tails:
                lows[0], highs[-1] = 2 * scale.tails[0] - highs[0], 2 * scale.tails[1] - lows[-1]
        return self._link(lows, highs, np.maximum.accumulate(cuts) + 1e-5 * np.arange(len(cuts)))

    def _link(self, *columns: np.ndarray | tuple[float, ...]) -> LocationScale:
        lows, highs, cuts = (tuple(np.array(column, np.float32).tolist()) for column in columns)
        scale = self.scale
        return LocationScale(lows, highs, cuts, *self._bounds, scale.step, scale.decimals, scale.lows[0])


def _bound(scale: Scale, column: Column, piece: int) -> float | None:
    """The column's bound on the side of this piece: a point mass, a sharp edge, or zero if it keeps to one sign."""
    sign, end = (-1, scale.highs[-1]) if piece else (1, scale.lows[0])
    values = np.sort(sign * column.astype(float))
    spacing = 2 * np.ptp(np.quantile(values, [0.25, 0.75])) / len(values)
    outermost = values[:MIN_ROWS]
    is_sharp = len(values) >= 10 * MIN_ROWS and np.ptp(outermost) < SHARP * MIN_ROWS * spacing
    if is_sharp or np.sum(column == end) >= MIN_ROWS:
        return end
    if values[0] < 0:
        return None
    if values[0] < values.std() / 4 and sign * end - values[0] < values.std() / 20:  # so it stays positive
        return end
    return round(end - scale.step * math.trunc(end / scale.step), scale.decimals) + 0.0 if scale.step else 0.0
