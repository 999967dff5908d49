"""Numeric labels of formats 1 and 2, which held their column's exact extremes and rare values."""

import dataclasses
import math

import numpy as np
from jaxtyping import Float

from causalgan_jax.labels.kinds import Continuous, Label
from causalgan_jax.labels.scale import Scale


def coarsened(label: Label) -> Label:
    """A label of format 1 or 2 without its exact extremes and rare values. Any other is returned as it is."""
    if not isinstance(label, Continuous) or (label.scale and label.scale.tails):
        return label
    if label.scale is None:
        return _with_round_range(label)
    old = label.scale
    column = _column_like(old)
    scale = Scale.of_column(column)
    # The bins stay where they were, as far as the new pieces allow.
    old_starts = old.below[list(old.starts)]
    starts = np.abs(scale.below[:-1, None] - old_starts[None]).argmin(0)
    scale = dataclasses.replace(scale, starts=tuple(np.unique(starts).tolist()))
    return type(label)(label.name, label.mean, label.spread, *scale.limits(column), scale)


def _with_round_range(label: Continuous) -> Continuous:
    """The range widened to multiples of a power of ten, near the standard deviation."""
    unit = 10.0 ** math.floor(math.log10(label.spread))
    is_round = all(abs(math.remainder(end / unit, 1)) < 1e-9 for end in (label.low, label.high))
    if is_round:
        return label
    return dataclasses.replace(label, low=unit * (label.low // unit), high=-unit * (-label.high // unit))


def _column_like(scale: Scale) -> Float[np.ndarray, " rows"]:
    """Values that are spread evenly over each of the scale's pieces."""
    pieces = zip(scale.lows, scale.highs, scale.counts, strict=True)
    column = np.concatenate([np.linspace(low, high, int(count)) for low, high, count in pieces])
    if scale.step:
        origin = scale.lows[0]
        column = origin + np.round((column - origin) / scale.step) * scale.step
    return column.astype(np.float32)
