"""The mechanism that format 1 gave a continuous label. It only opens those weights: nothing is trained with it."""

import dataclasses

import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtr, ndtri
from jax.scipy.stats import norm
from jaxtyping import Array, Float
from scipy.special import ndtri as exact_ndtri

from causalgan_jax.controller.model.location_scale import lower_tail
from causalgan_jax.controller.model.mechanisms import Mechanism, Noise, Outputs, Values

KNOTS = 48
# Chebyshev spacing: fine enough in the middle for a gap between two peaks, and reaching far into the tails.
_LEVELS = (1 - np.cos(np.pi * (np.arange(KNOTS) + 0.5) / KNOTS)) / 2
_KNOT_NOISE = exact_ndtri(_LEVELS).astype(np.float32)[None]


@dataclasses.dataclass(frozen=True)
class Quantiles(Mechanism):
    """A continuous label: an increasing, piecewise linear function of standard normal noise."""

    mean: float
    std: float
    outputs = KNOTS + 1
    noise_size = 1
    levels = None

    def value(self, outputs: Outputs, noise: Noise) -> Values:
        standardised, _ = _interpolate(noise[:, 0], _KNOT_NOISE, self._knots(outputs))
        return self.mean + self.std * standardised

    def noise_within(self, outputs: Outputs, low: Values, high: Values, uniform: Noise) -> Noise:
        sign, start, end = self._noise_interval(outputs, low, high)
        drawn = ndtri(ndtr(start) + uniform[:, 0] * (ndtr(end) - ndtr(start)))
        return (sign * jnp.clip(drawn, start, end))[:, None]

    def log_mass(self, outputs: Outputs, low: Values, high: Values) -> Values:
        _, start, end = self._noise_interval(outputs, low, high)
        noise, slope = self._noise_of(outputs, low)
        log_density = norm.logpdf(noise) + jnp.log(slope / self.std)
        return jnp.where(low == high, log_density, jnp.log(ndtr(end) - ndtr(start)))

    def _knots(self, outputs: Outputs) -> Float[Array, "n knots"]:
        centre, log_scale, shape = jnp.split(outputs, [1, 2], axis=1)
        # An exponential opens the gap between two peaks quickly; the limits keep extrapolation finite.
        rises = (jnp.exp(jnp.minimum(log_scale + shape, 5)) + 1e-4) * np.diff(_KNOT_NOISE)
        # A product with a triangular matrix: a running sum outward from the middle knot.
        segment, knot = np.ogrid[: KNOTS - 1, :KNOTS]
        outward = (segment < knot).astype(np.float32) - (segment < KNOTS // 2)
        return centre + jnp.dot(rises, outward, precision="highest")

    def _noise_of(self, outputs: Outputs, codes: Values) -> tuple[Values, Values]:
        return _interpolate((codes - self.mean) / self.std, self._knots(outputs), _KNOT_NOISE)

    def _noise_interval(self, outputs: Outputs, low: Values, high: Values) -> tuple[Values, Values, Values]:
        """The bounds as noise, in the form that `lower_tail` gives."""
        start, _ = self._noise_of(outputs, low)
        end, _ = self._noise_of(outputs, high)
        return lower_tail(start, end)


def _interpolate(x: Values, xs: Array | np.ndarray, ys: Array | np.ndarray) -> tuple[Values, Values]:
    """The value and slope of the piecewise linear function through the knots, extended beyond both ends."""
    xs, ys = jnp.broadcast_arrays(xs, ys)
    piece = jnp.clip((x[:, None] >= xs).sum(1, keepdims=True) - 1, 0, KNOTS - 2)

    def ends_of_piece(knots: Array) -> tuple[Values, Values]:
        return jnp.take_along_axis(knots, piece, axis=1)[:, 0], jnp.take_along_axis(knots, piece + 1, axis=1)[:, 0]

    x0, x1 = ends_of_piece(xs)
    y0, y1 = ends_of_piece(ys)
    slope = (y1 - y0) / (x1 - x0)
    return y0 + slope * (x - x0), slope
