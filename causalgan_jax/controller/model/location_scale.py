"""The mechanism of a numeric or ordinal label whose causes shift and stretch it.

The functions that the fit also calls take the array library as `xp`. It passes NumPy, which compiles nothing.
"""

import dataclasses
from types import ModuleType
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax.scipy.special import log_ndtr, ndtr, ndtri
from jax.scipy.stats import norm
from jaxtyping import Array

from causalgan_jax.controller.model.mechanisms import (
    Mechanism,
    Noise,
    Outputs,
    Values,
    on_grid,
    shifted_within,
    steps_from,
)

KNOTS = np.array([-6, -4, -2.8, -2, -1.4, -0.9, -0.45, 0, 0.45, 0.9, 1.4, 2, 2.8, 4, 6], np.float32)
# Positions among the outputs.
LOCATION = 0
LOG_SCALE = 1
SHAPE = slice(2, None)  # a log-slope at each knot
OUTPUTS = 2 + len(KNOTS)
FAR = 1e4  # a normal score that stands for infinity
MAX_LEVELS = 1024  # a label with more steps between its bounds is not enumerated

_WIDTHS = np.diff(KNOTS)[None]


class _Spline(NamedTuple):
    """The map from a residual to its normal score. It is piecewise quadratic, and 0 at 0."""

    slopes: Any  # at each knot
    rises: Any  # over each segment
    heights: Any  # where each segment begins


@dataclasses.dataclass(frozen=True)
class LocationScale(Mechanism):
    """value = link(location + scale * residual), where the residual is an increasing spline of normal noise.

    The link takes the latent numbers between two `cuts` linearly onto one interval of values, or onto a point. It goes
    on beyond the outer cuts as far as `floor` and `ceiling`, and then rounds to the label's step. With one interval
    and a shape of zeros, this is linear regression; with a floor, a Tobit model; with steps, an ordered probit.
    """

    lows: tuple[float, ...]
    highs: tuple[float, ...]
    cuts: tuple[float, ...]
    floor: float | None = None
    ceiling: float | None = None
    step: float = 0
    decimals: int = 0
    origin: float = 0  # one value on the grid of steps
    outputs = OUTPUTS
    noise_size = 1

    @property
    def levels(self) -> tuple[float, ...] | None:
        if self.lows == self.highs:
            return self.lows
        if not self.step or self.floor is None or self.ceiling is None:
            return None
        if self.ceiling - self.floor > MAX_LEVELS * self.step:
            return None
        values = np.arange(self.floor, self.ceiling + self.step / 2, self.step).round(self.decimals)
        return tuple(values.astype(np.float32).tolist())

    def value(self, outputs: Outputs, noise: Noise) -> Values:
        latent = latent_of(outputs, noise[:, 0])
        piece = jnp.searchsorted(np.array(self.cuts[1:-1], np.float32), latent, side="right")
        low, high, start, end = self._piece(piece, jnp)
        values = low + (latent - start) / (end - start) * (high - low)
        if self.step:
            values = on_grid(values, self.origin, self.step, self.decimals)
        return jnp.clip(values, *self.bounds)

    def noise_within(self, outputs: Outputs, low: Values, high: Values, uniform: Noise) -> Noise:
        start, end, _ = self.latent_interval(low, high)
        sign, start, end = lower_tail(normal_score(outputs, start)[0], normal_score(outputs, end)[0])
        rank = ndtr(start) + uniform[:, 0] * (ndtr(end) - ndtr(start))
        # So far out that the rank underflows, nearly all the mass lies at the interval's inner end.
        near_end = end - jnp.minimum(end - start, 0.1) / 2
        drawn = jnp.where(rank > 1e-30, ndtri(rank.clip(1e-30, 1 - 2**-24)), near_end)
        return (sign * jnp.where(end > start, drawn.clip(start, end), end))[:, None]

    def log_mass(self, outputs: Outputs, low: Values, high: Values) -> Values:
        start, end, log_slope = self.latent_interval(low, high)
        is_possible = (end > start) | (low == high)
        return jnp.where(is_possible, interval_log_mass(outputs, start, end) + log_slope, -jnp.inf)

    def counterfactual(self, factual: Outputs, outputs: Outputs, noise: Noise, before: Values) -> Values:
        """A value that the link cannot give keeps its distance from the nearest that it can."""
        old = self.value(factual, noise)
        new = self.value(outputs, noise)
        is_explained = jnp.abs(before - old) <= 1e-5 * (jnp.abs(before) + self.highs[-1] - self.lows[0])
        return jnp.where(is_explained, new, shifted_within(before, old, new, *self.bounds))

    @property
    def bounds(self) -> tuple[float, float]:
        floor = -np.inf if self.floor is None else self.floor
        ceiling = np.inf if self.ceiling is None else self.ceiling
        return floor, ceiling

    def latent_interval(self, low: Any, high: Any, xp: ModuleType = jnp) -> tuple[Any, Any, Any]:
        """The latent numbers that give values within the bounds, and the link's log-slope if that is a single one.

        A single value that the link cannot give counts as the nearest that it can.
        """
        floor, ceiling = np.array(self.bounds, np.float32)
        is_single = low == high

        def finite(bound: Any) -> Any:
            bound = xp.where(xp.isinf(bound), self.lows[0], bound)
            return xp.where(is_single, bound.clip(floor, ceiling), bound)

        first, last = finite(low), finite(high)
        is_open_below = (low == -np.inf) | (first <= floor)
        is_open_above = (high == np.inf) | (last >= ceiling)
        is_empty = ~is_single & ((low > ceiling) | (high < floor))
        if self.step:
            first, last = self._before_rounding(first, last, is_single, xp)
        first_piece = xp.searchsorted(np.array(self.highs[:-1], np.float32), first, side="left")
        last_piece = xp.searchsorted(np.array(self.lows[1:], np.float32), last, side="right")
        start, slope = self._inverse_link(first, first_piece, 0, xp)
        end, _ = self._inverse_link(last, last_piece, 1, xp)
        start = xp.where(is_open_below & ~is_empty, -np.inf, start)
        end = xp.where(is_open_above & ~is_empty, np.inf, end)
        # Rounding must not turn a density into the probability of a sliver.
        sliver = 0 if self.step else 1e-6 * (1 + xp.abs(start).clip(0, FAR))
        end = xp.where(is_empty | (end - start < sliver), start, end)
        return start, end, xp.where(end > start, 0, xp.log(slope))

    def _before_rounding(self, low: Any, high: Any, is_single: Any, xp: ModuleType) -> tuple[Any, Any]:
        """The interval of numbers that round to a step within the bounds."""
        first = steps_from(low, self.origin, self.step, self.decimals, xp)
        last = steps_from(high, self.origin, self.step, self.decimals, xp)
        first = xp.where(is_single, xp.round(first), xp.ceil(first))
        last = xp.where(is_single, xp.round(last), xp.floor(last))
        return self.origin + (first - 0.5) * self.step, self.origin + (last + 0.5) * self.step

    def _inverse_link(self, values: Any, piece: Any, side: int, xp: ModuleType) -> tuple[Any, Any]:
        """The latent numbers, and the slope. For a point, `side` chooses its lowest (0) or highest (1) number."""
        low, high, start, end = self._piece(piece, xp)
        width = xp.where(high > low, high - low, 1)
        share_of_point = xp.where(values == low, side, values > low)
        share = xp.where(high > low, (values - low) / width, share_of_point)
        # The two outer pieces go on beyond their cuts.
        least = xp.where(piece == 0, -np.inf, 0)
        most = xp.where(piece == len(self.lows) - 1, np.inf, 1)
        return start + share.clip(least, most) * (end - start), (end - start) / width

    def _piece(self, index: Any, xp: ModuleType) -> tuple[Any, ...]:
        """A piece's lowest and highest value, and the cuts at which it starts and ends."""
        columns = self.lows, self.highs, self.cuts[:-1], self.cuts[1:]
        return tuple(xp.asarray(np.array(column, np.float32))[index] for column in columns)


def latent_of(outputs: Any, noise: Any, xp: ModuleType = jnp) -> Any:
    """location + scale * residual, where the residual has this normal score."""
    slopes, rises, heights = _spline(outputs, xp)
    left, right = slopes[:, :-1], slopes[:, 1:]
    # How far into each segment the residual lies is the root of a quadratic.
    rise = (noise[:, None] - heights).clip(0, rises)
    discriminant = left**2 + 2 * (right - left) * rise / _WIDTHS
    lengths = 2 * rise / (left + xp.sqrt(xp.maximum(discriminant, 1e-12)))
    beyond_knots = xp.minimum(noise - heights[:, 0], 0) / slopes[:, 0]
    beyond_knots += xp.maximum(noise - heights[:, -1] - rises[:, -1], 0) / slopes[:, -1]
    residual = KNOTS[0] + lengths.sum(1) + beyond_knots
    return outputs[:, LOCATION] + xp.exp(_log_scale(outputs)) * residual


def log_density(outputs: Outputs, latent: Values) -> Values:
    score, log_slope = normal_score(outputs, latent)
    return norm.logpdf(score) + log_slope


def interval_log_mass(outputs: Outputs, start: Values, end: Values) -> Values:
    """The log-probability of a latent interval, or the log-density where it is one number."""
    first, log_slope = normal_score(outputs, start)
    last, _ = normal_score(outputs, end)
    is_narrow = last - first < 0.01  # where a difference of probabilities would be lost to rounding
    length = jnp.where(is_narrow & (end > start), end - start, 1)
    narrow = norm.logpdf((first + last) / 2) + log_slope + jnp.log(length)
    # The unused branch gets a harmless interval, which keeps its gradient finite.
    _, first, last = lower_tail(jnp.where(is_narrow, -1, first), jnp.where(is_narrow, 1, last))
    wide = log_ndtr(last) + jnp.log(-jnp.expm1(jnp.minimum(log_ndtr(first) - log_ndtr(last), -1e-6)))
    return jnp.where(is_narrow, narrow, wide)


def normal_score(outputs: Outputs, latent: Values) -> tuple[Values, Values]:
    """The inverse of `latent_of`, and its log-slope."""
    slopes, _, heights = _spline(outputs, jnp)
    is_far = jnp.isinf(latent)
    residual = (jnp.where(is_far, 0, latent) - outputs[:, LOCATION]) * jnp.exp(-_log_scale(outputs))
    lengths = (residual[:, None] - KNOTS[None, :-1]).clip(0, _WIDTHS)
    curvatures = jnp.diff(slopes) / _WIDTHS
    score = heights[:, 0] + (lengths * (slopes[:, :-1] + curvatures * lengths / 2)).sum(1)
    score += jnp.minimum(residual - KNOTS[0], 0) * slopes[:, 0] + jnp.maximum(residual - KNOTS[-1], 0) * slopes[:, -1]
    slope = jnp.maximum(slopes[:, 0] + (curvatures * lengths).sum(1), 1e-4)
    return jnp.where(is_far, jnp.sign(latent) * FAR, score), jnp.log(slope) - _log_scale(outputs)


def _spline(outputs: Any, xp: ModuleType) -> _Spline:
    slopes = xp.exp(outputs[:, SHAPE].clip(-7, 4))
    rises = (slopes[:, :-1] + slopes[:, 1:]) * _WIDTHS / 2
    rise_to_zero = rises[:, : len(KNOTS) // 2].sum(1, keepdims=True)
    return _Spline(slopes, rises, xp.cumsum(rises, axis=1) - rises - rise_to_zero)


def _log_scale(outputs: Any) -> Any:
    return outputs[:, LOG_SCALE].clip(-10, 5)


def lower_tail(start: Array, end: Array) -> tuple[Array, Array, Array]:
    """A sign, and the interval times that sign: float32 resolves a normal's lower tail, but not its upper."""
    mirror = start > 0
    return jnp.where(mirror, -1, 1), jnp.where(mirror, -end, start), jnp.where(mirror, -start, end)
