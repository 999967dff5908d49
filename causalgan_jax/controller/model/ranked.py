"""The mechanism of an ordered label whose distribution is counted: a root, or one with a few discrete causes."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int
from scipy.special import ndtri

from causalgan_jax.controller.model.mechanisms import (
    Mechanism,
    Noise,
    Outputs,
    Values,
    on_grid,
    shifted_within,
    steps_from,
)
from causalgan_jax.labels.scale import Scale

BUMPS = 12
SMOOTH = 2 + BUMPS  # the outputs that act on many bins at once
RESOLVED = 1e-5  # nearer to 0 or 1, float32 loses the noise


@dataclasses.dataclass(frozen=True)
class Ranked(Mechanism):
    """The quantile, at uniform noise, of the label's distribution given its parents.

    That distribution is the table's own, with each bin's share multiplied by

        exp(z^2 / 2 - ((z - centre) / width)^2 / 2 + a few smooth bumps + the bin's own output)

    where z is the bin's normal score. Positions on the scale are counted in rows of the table.
    """

    scale: Scale
    noise_size = 1

    @property
    def outputs(self) -> int:
        return SMOOTH + len(self.scale.starts)

    @property
    def levels(self) -> tuple[float, ...] | None:
        return self.scale.levels

    def value(self, outputs: Outputs, noise: Noise) -> Values:
        return self._value_at(self._quantile_position(outputs, noise))

    def draw_within(self, outputs: Outputs, low: Values, high: Values, uniform: Noise) -> tuple[Values, Noise]:
        starts, ends, log_shares = self._overlaps(low, high)
        log_probabilities = self._log_probabilities(outputs)
        position = self._position(jax.nn.softmax(log_probabilities + log_shares), starts, ends, uniform)
        # The noise is the probability below that position, when there are no bounds.
        shares_below = ((position[:, None] - self.edges[None, :-1]) / np.diff(self.edges)[None]).clip(0, 1)
        noise = (jnp.exp(log_probabilities) * shares_below).sum(1, keepdims=True)
        return self._value_at(position), noise

    def noise_within(self, outputs: Outputs, low: Values, high: Values, uniform: Noise) -> Noise:
        return self.draw_within(outputs, low, high, uniform)[1]

    def log_mass(self, outputs: Outputs, low: Values, high: Values) -> Values:
        """A single value with no mass of its own gets the density of the nearest piece."""
        _, _, log_shares = self._overlaps(low, high)
        log_mass = jax.nn.logsumexp(self._log_probabilities(outputs) + log_shares, axis=1)
        start, end, _, count = self._piece(self._piece_of(low))
        has_density = (low == high) & (end > start) & (not self.scale.step)
        return log_mass + jnp.log(jnp.where(has_density, count / (end - start), 1))

    def counterfactual(self, factual: Outputs, outputs: Outputs, noise: Noise, before: Values) -> Values:
        """An outlier, whose noise is too extreme to give its value back, moves as the nearest plausible value does."""
        plausible_noise = noise.clip(RESOLVED, 1 - RESOLVED)
        is_plausible = (plausible_noise == noise)[:, 0]
        old = self._quantile_position(factual, plausible_noise)
        new = self._quantile_position(outputs, plausible_noise)
        position = (self._rows_below(before, inclusive=False) + self._rows_below(before, inclusive=True)) / 2
        shifted_position = (position + (new - old)).clip(0, self.edges[-1])
        moved = self._value_at(jnp.where(is_plausible, new, shifted_position))
        # A value that the scale does not hold keeps its distance from the nearest that it does. On a scale of points
        # or steps, only a value beyond the ends does so.
        lowest, highest = self.scale.lows[0], self.scale.highs[-1]
        is_inside = (lowest <= before) & (before <= highest)
        is_on_scale = is_inside & (is_plausible | bool(self.levels or self.scale.step))
        at_distance = shifted_within(before, self._value_at(position), moved, lowest, highest)
        after = jnp.where(is_on_scale, moved, at_distance)
        return jnp.where(self._value_at(old) == self._value_at(new), before, after)

    def bin_of(self, values: Float[np.ndarray, " n"]) -> Int[np.ndarray, " n"]:
        return np.searchsorted(self._bin_highs[:-1], values)

    def bin_bounds(self) -> tuple[Float[np.ndarray, " bins"], Float[np.ndarray, " bins"]]:
        """The lowest and highest value of each bin, where the outer bins are open."""
        lows = np.array(self.scale.lows, np.float32)[list(self.scale.starts)]
        return np.array([-np.inf, *lows[1:]], np.float32), np.array([*self._bin_highs[:-1], np.inf], np.float32)

    def outputs_for(self, log_probabilities: Float[np.ndarray, "n bins"]) -> Float[np.ndarray, "n outputs"]:
        """The outputs that give the bins these probabilities."""
        log_shares = np.log(np.diff(self.edges) / self.edges[-1])
        return np.pad(log_probabilities - log_shares, ((0, 0), (SMOOTH, 0)))

    @functools.cached_property
    def edges(self) -> Float[np.ndarray, " bins+1"]:
        """The positions at which the bins meet."""
        return self.scale.below[[*self.scale.starts, -1]]

    @functools.cached_property
    def _bin_highs(self) -> Float[np.ndarray, " bins"]:
        last_pieces = np.array([*self.scale.starts[1:], len(self.scale.highs)]) - 1
        return np.array(self.scale.highs, np.float32)[last_pieces]

    @functools.cached_property
    def _basis(self) -> Float[np.ndarray, "smooth bins"]:
        """What the smooth outputs multiply: each bin's normal score, its square, and the bumps."""
        ranks = (self.edges[:-1] + self.edges[1:]) / (2 * self.edges[-1])
        bumps = np.maximum(1 - np.abs((BUMPS - 1) * ranks - np.arange(BUMPS)[:, None]), 0)
        return np.array([ndtri(ranks), ndtri(ranks) ** 2, *bumps], np.float32)

    def _log_probabilities(self, outputs: Outputs) -> Float[Array, "n bins"]:
        centre, log_inverse_width, bumps, bin_outputs = jnp.split(outputs, [1, 2, SMOOTH], axis=1)
        precision = jnp.exp(2 * log_inverse_width.clip(-4.5, 4.5))
        coefficients = jnp.concatenate([centre * precision, (1 - precision) / 2, bumps], axis=1)
        tilt = jnp.dot(coefficients, self._basis, precision="highest")
        log_rows = np.log(np.diff(self.edges)).astype(np.float32)
        return jax.nn.log_softmax(log_rows[None] + tilt + bin_outputs)

    def _overlaps(self, low: Values, high: Values) -> tuple[Float[Array, "n bins"], ...]:
        """The part of each bin that lies within the bounds: where it starts and ends, and the log of its share."""
        low, high = jax.lax.stop_gradient((low, high))
        start = self._rows_below(low, inclusive=False)
        end = self._rows_below(high, inclusive=True)
        starts = start[:, None].clip(self.edges[None, :-1], self.edges[None, 1:])
        ends = end[:, None].clip(self.edges[None, :-1], self.edges[None, 1:])
        # A single value with no mass of its own counts as one row of its bin.
        is_massless = (low == high) & (end <= start)
        is_its_bin = self._bin(start)[:, None] == np.arange(starts.shape[1])[None]
        rows = jnp.maximum(ends - starts, 0) + (is_massless[:, None] & is_its_bin)
        return starts, ends, jnp.log(rows / np.diff(self.edges)[None])

    def _bin(self, position: Values) -> Int[Array, " n"]:
        return jnp.searchsorted(self.edges[1:-1], position, side="right")

    def _quantile_position(self, outputs: Outputs, noise: Noise) -> Values:
        probabilities = jnp.exp(self._log_probabilities(outputs))
        return self._position(probabilities, self.edges[None, :-1], self.edges[None, 1:], noise)

    def _position(self, probabilities: Array, starts: ArrayLike, ends: ArrayLike, uniform: Noise) -> Values:
        """Where the cumulative sum of the bins' probabilities reaches `uniform`."""
        bins = probabilities.shape[1]
        cumulative = jnp.dot(probabilities, np.triu(np.ones((bins, bins), np.float32)), precision="highest")
        target = uniform * cumulative[:, -1:]
        is_reached = (cumulative - probabilities <= target) & (probabilities > 0)
        last_reached = jnp.where(is_reached, np.arange(bins)[None], 0).max(1, keepdims=True)

        def in_that_bin(array: ArrayLike) -> Float[Array, "n 1"]:
            return jnp.take_along_axis(jnp.broadcast_to(array, probabilities.shape), last_reached, axis=1)

        start, end = in_that_bin(starts), in_that_bin(ends)
        share = 1 - (in_that_bin(cumulative) - target) / in_that_bin(probabilities)
        position = start + share.clip(0, 1) * (end - start)
        # The end itself belongs to the next value.
        position = jnp.minimum(position, jnp.nextafter(jax.lax.stop_gradient(end), 0))
        return jnp.where(end > start, position, start)[:, 0]

    def _value_at(self, position: Values) -> Values:
        low, high, below, count = self._piece(jnp.searchsorted(self.scale.below[1:-1], position, side="right"))
        share = (position - below) / count
        step, decimals = self.scale.step, self.scale.decimals
        if step:
            value_count = steps_from(high, low, step, decimals) + 1
            value = low + jnp.floor(share * value_count) * step
        else:
            value = low + share * (high - low)
        if decimals:
            value = on_grid(value, low, step, decimals)
        return jnp.minimum(value, high)

    def _rows_below(self, values: Values, *, inclusive: bool) -> Values:
        low, high, below, count = self._piece(self._piece_of(values))
        step, decimals = self.scale.step, self.scale.decimals
        if step:
            steps = steps_from(values, low, step, decimals)
            values_below = jnp.floor(steps) + 1 if inclusive else jnp.ceil(steps)
            share = values_below / (steps_from(high, low, step, decimals) + 1)
        else:
            share_of_point = values >= low if inclusive else values > low
            share = jnp.where(high > low, (values - low) / (high - low), share_of_point)
        return below + share.clip(0, 1) * count

    def _piece_of(self, values: Values) -> Int[Array, " n"]:
        return jnp.searchsorted(np.array(self.scale.highs[:-1], np.float32), values, side="left")

    def _piece(self, index: Int[Array, " n"]) -> tuple[Values, ...]:
        """A piece's lowest and highest value, the rows below it, and the rows in it."""
        columns = self.scale.lows, self.scale.highs, self.scale.below, self.scale.counts
        return tuple(jnp.asarray(np.asarray(column, np.float32))[index] for column in columns)
