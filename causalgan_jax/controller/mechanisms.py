"""How a label follows from its network's outputs and its own noise: one mechanism for each kind of label."""

import dataclasses
from typing import Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtr, ndtri
from jax.scipy.stats import norm
from jaxtyping import Array, Float
from scipy.special import ndtri as exact_ndtri

from causalgan_jax.labels.kinds import Binary, Continuous, Label

Outputs = Float[Array, "n outputs"]
Noise = Float[Array, "n noise"]
Values = Float[Array, " n"]
Statistics = Float[Array, "n outputs"]


class Mechanism(Protocol):
    """Evidence is always a pair of bounds: equal for a known value, and infinite for none."""

    @property
    def outputs(self) -> int: ...

    @property
    def noise_size(self) -> int: ...

    def value(self, outputs: Outputs, noise: Noise) -> Values:
        """The structural equation."""

    def noise_within(self, outputs: Outputs, low: Values, high: Values, uniform: Noise) -> Noise:
        """Turns uniform numbers into noise from its exact posterior, given that the value is within bounds."""

    def log_mass(self, outputs: Outputs, low: Values, high: Values) -> Values:
        """The log-probability of the bounds; the log-density, for one value of a continuous label."""

    def contrast(self, outputs: Outputs, real: Values) -> tuple[Statistics, Statistics, Statistics]:
        """What the critic works with: `(handles, gap, spread)`.

        The critic is linear in a few statistics of the value. `gap` is each statistic of the real value less
        its mean under the model, `spread` its standard deviation there, and raising a handle closes its gap.
        """


@dataclasses.dataclass(frozen=True)
class Threshold:
    """A binary label: 1[logit + logistic noise > 0]."""

    outputs = 1
    noise_size = 1

    def value(self, outputs: Outputs, noise: Noise) -> Values:
        return (outputs + noise > 0)[:, 0].astype(jnp.float32)

    def noise_within(self, outputs: Outputs, low: Values, high: Values, uniform: Noise) -> Noise:
        log_tail = jnp.log(uniform[:, 0]) + self.log_mass(outputs, low, high)
        return (jnp.where(low > 0, 1, -1) * (jnp.log(-jnp.expm1(log_tail)) - log_tail))[:, None]

    def log_mass(self, outputs: Outputs, low: Values, high: Values) -> Values:
        return jnp.where(low == high, jax.nn.log_sigmoid(jnp.where(low > 0, 1, -1) * outputs[:, 0]), 0)

    def contrast(self, outputs: Outputs, real: Values) -> tuple[Statistics, Statistics, Statistics]:
        chance = jax.nn.sigmoid(outputs)
        return outputs, real[:, None] - chance, jnp.sqrt(chance * (1 - chance))


@dataclasses.dataclass(frozen=True)
class GumbelMax:
    """A categorical label: the largest of the logits, each plus Gumbel noise."""

    outputs: int

    @property
    def noise_size(self) -> int:
        return self.outputs

    def value(self, outputs: Outputs, noise: Noise) -> Values:
        return jnp.argmax(outputs + noise, axis=1).astype(jnp.float32)

    def noise_within(self, outputs: Outputs, low: Values, high: Values, uniform: Noise) -> Noise:
        # The maximum is a standard Gumbel whichever category wins; the others are Gumbels cut off at it.
        prior, log_chances = -jnp.log(-jnp.log(uniform)), jax.nn.log_softmax(outputs)
        winner = self._one_hot(low)
        top = jnp.where(winner, prior, 0).sum(1, keepdims=True)
        scores = jnp.where(winner, top, -jnp.logaddexp(-top, -(log_chances + prior)))
        return jnp.where((low == high)[:, None], scores - log_chances, prior)

    def log_mass(self, outputs: Outputs, low: Values, high: Values) -> Values:
        return jnp.where(self._one_hot(low), jax.nn.log_softmax(outputs), 0).sum(1)

    def contrast(self, outputs: Outputs, real: Values) -> tuple[Statistics, Statistics, Statistics]:
        chances = jax.nn.softmax(outputs)
        return outputs, self._one_hot(real) - chances, jnp.sqrt(chances * (1 - chances))

    def _one_hot(self, codes: Values) -> Array:
        return codes[:, None] == jnp.arange(self.outputs)[None]


KNOTS = 48
# Chebyshev spacing: fine enough in the middle for a gap between two peaks, and reaching far into the tails.
_LEVELS = (1 - np.cos(np.pi * (np.arange(KNOTS) + 0.5) / KNOTS)) / 2
_KNOT_NOISE = exact_ndtri(_LEVELS).astype(np.float32)[None]


@dataclasses.dataclass(frozen=True)
class Quantiles:
    """A continuous label: an increasing, piecewise linear function of standard normal noise."""

    mean: float
    spread: float
    outputs = KNOTS + 1
    noise_size = 1

    def value(self, outputs: Outputs, noise: Noise) -> Values:
        return self.mean + self.spread * _interpolate(noise[:, 0], _KNOT_NOISE, self._knots(outputs))[0]

    def noise_within(self, outputs: Outputs, low: Values, high: Values, uniform: Noise) -> Noise:
        sign, start, end = self._lower_tail(outputs, low, high)
        drawn = ndtri(ndtr(start) + uniform[:, 0] * (ndtr(end) - ndtr(start)))
        return (sign * jnp.clip(drawn, start, end))[:, None]

    def log_mass(self, outputs: Outputs, low: Values, high: Values) -> Values:
        _, start, end = self._lower_tail(outputs, low, high)
        noise, slope = self._noise_of(outputs, low)
        log_density = norm.logpdf(noise) + jnp.log(slope / self.spread)
        return jnp.where(low == high, log_density, jnp.log(ndtr(end) - ndtr(start)))

    def contrast(self, outputs: Outputs, real: Values) -> tuple[Statistics, Statistics, Statistics]:
        # The statistics are "above this knot". Tail knots are crossed rarely, so their gaps are scaled up.
        knots = self._knots(outputs)
        above = ((real - self.mean) / self.spread)[:, None] > knots
        gap = (above - (1 - _LEVELS)[None]) / np.sqrt(_LEVELS * (1 - _LEVELS) * KNOTS)[None]
        return knots, gap, jnp.full_like(gap, KNOTS**-0.5)

    def _knots(self, outputs: Outputs) -> Float[Array, "n knots"]:
        centre, scale, shape = outputs[:, :1], outputs[:, 1:2], outputs[:, 2:]
        # An exponential opens the gap between two peaks quickly; the limits keep extrapolation finite.
        rises = (jnp.exp(jnp.minimum(scale + shape, 5)) + 1e-4) * np.diff(_KNOT_NOISE)
        # A product with a triangular matrix: a running sum outward from the middle knot.
        segment, knot = np.ogrid[: KNOTS - 1, :KNOTS]
        outward = (segment < knot).astype(np.float32) - (segment < KNOTS // 2)
        return centre + jnp.dot(rises, outward, precision="highest")

    def _noise_of(self, outputs: Outputs, codes: Values) -> tuple[Values, Values]:
        return _interpolate((codes - self.mean) / self.spread, self._knots(outputs), _KNOT_NOISE)

    def _lower_tail(self, outputs: Outputs, low: Values, high: Values) -> tuple[Values, Values, Values]:
        """The bounds as noise, mirrored if need be: float32 resolves a normal's lower tail, not its upper."""
        start, end = self._noise_of(outputs, low)[0], self._noise_of(outputs, high)[0]
        mirror = start > 0
        return jnp.where(mirror, -1, 1), jnp.where(mirror, -end, start), jnp.where(mirror, -start, end)


def _interpolate(x: Values, xs: Array | np.ndarray, ys: Array | np.ndarray) -> tuple[Values, Values]:
    """The value and slope of a broken line through the knots, whose end pieces go on for ever."""
    xs, ys = jnp.broadcast_arrays(xs, ys)
    piece = jnp.clip((x[:, None] >= xs).sum(1, keepdims=True) - 1, 0, KNOTS - 2)
    x0, x1, y0, y1 = (jnp.take_along_axis(a, piece + i, axis=1)[:, 0] for a in (xs, ys) for i in (0, 1))
    slope = (y1 - y0) / (x1 - x0)
    return y0 + slope * (x - x0), slope


def mechanism_for(label: Label) -> Mechanism:
    if isinstance(label, Continuous):
        return Quantiles(label.mean, label.spread)
    return Threshold() if isinstance(label, Binary) else GumbelMax(len(label.categories))
