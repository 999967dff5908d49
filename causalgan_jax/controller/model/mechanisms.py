"""How a label follows from its network's outputs and its own noise: one mechanism for each kind of label."""

import dataclasses
from types import ModuleType
from typing import Any, Protocol

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

Outputs = Float[Array, "n outputs"]
Noise = Float[Array, "n noise"]
Values = Float[Array, " n"]


class Mechanism(Protocol):
    """A structural equation. Evidence is a pair of bounds: equal for a known value, and infinite for no evidence."""

    @property
    def outputs(self) -> int: ...

    @property
    def noise_size(self) -> int: ...

    @property
    def levels(self) -> tuple[float, ...] | None:
        """Every code that it can give, or None if they are too many to list."""

    def value(self, outputs: Outputs, noise: Noise) -> Values:
        """The structural equation."""

    def noise_within(self, outputs: Outputs, low: Values, high: Values, uniform: Noise) -> Noise:
        """Abduction: turns uniform numbers into an exact posterior draw of the noise, given the bounds."""

    def log_mass(self, outputs: Outputs, low: Values, high: Values) -> Values:
        """The log-probability of the bounds; the log-density, for one value of a continuous label."""

    def draw_within(self, outputs: Outputs, low: Values, high: Values, uniform: Noise) -> tuple[Values, Noise]:
        """A value within the bounds, and noise that explains it."""
        noise = self.noise_within(outputs, low, high, uniform)
        return self.value(outputs, noise), noise

    def draw(self, outputs: Outputs, uniform: Noise) -> Values:
        """A value from uniform numbers, with no evidence."""
        unbounded = jnp.full(len(outputs), jnp.inf)
        values, _ = self.draw_within(outputs, -unbounded, unbounded, uniform)
        return values

    def counterfactual(self, factual: Outputs, outputs: Outputs, noise: Noise, before: Values) -> Values:
        """The value under new outputs, for an individual whose value was `before` under the `factual` ones."""
        return self.value(outputs, noise)


@dataclasses.dataclass(frozen=True)
class Threshold(Mechanism):
    """A binary label: 1[logit + logistic noise > 0]."""

    outputs = 1
    noise_size = 1
    levels = (0.0, 1.0)

    def value(self, outputs: Outputs, noise: Noise) -> Values:
        return (outputs + noise > 0)[:, 0].astype(jnp.float32)

    def noise_within(self, outputs: Outputs, low: Values, high: Values, uniform: Noise) -> Noise:
        # The logistic quantile of a uniform draw from the tail that gives the observed value.
        log_tail = jnp.log(uniform[:, 0]) + self.log_mass(outputs, low, high)
        quantile = jnp.log(-jnp.expm1(log_tail)) - log_tail
        sign = jnp.where(low > 0, 1, -1)
        return (sign * quantile)[:, None]

    def log_mass(self, outputs: Outputs, low: Values, high: Values) -> Values:
        sign = jnp.where(low > 0, 1, -1)
        return jnp.where(low == high, jax.nn.log_sigmoid(sign * outputs[:, 0]), 0)


@dataclasses.dataclass(frozen=True)
class GumbelMax(Mechanism):
    """A categorical label: the largest of the logits, each plus Gumbel noise."""

    categories: int

    @property
    def outputs(self) -> int:
        return self.categories

    @property
    def noise_size(self) -> int:
        return self.categories

    @property
    def levels(self) -> tuple[float, ...]:
        return tuple(map(float, range(self.categories)))

    def value(self, outputs: Outputs, noise: Noise) -> Values:
        return jnp.argmax(outputs + noise, axis=1).astype(jnp.float32)

    def noise_within(self, outputs: Outputs, low: Values, high: Values, uniform: Noise) -> Noise:
        # The maximum is a standard Gumbel whichever category wins; the others are Gumbels truncated at it.
        prior = -jnp.log(-jnp.log(uniform))
        log_probabilities = jax.nn.log_softmax(outputs)
        is_winner = self._one_hot(low)
        maximum = jnp.where(is_winner, prior, 0).sum(1, keepdims=True)
        truncated = -jnp.logaddexp(-maximum, -(log_probabilities + prior))
        scores = jnp.where(is_winner, maximum, truncated)
        return jnp.where((low == high)[:, None], scores - log_probabilities, prior)

    def log_mass(self, outputs: Outputs, low: Values, high: Values) -> Values:
        return jnp.where(self._one_hot(low), jax.nn.log_softmax(outputs), 0).sum(1)

    def _one_hot(self, codes: Values) -> Array:
        return codes[:, None] == jnp.arange(self.outputs)[None]


def steps_from(values: Any, origin: Any, step: float, decimals: int, xp: ModuleType = jnp) -> Any:
    """How many steps each value lies above the origin. A decimal's rounding error is forgiven."""
    steps = (values - origin) / step
    if not decimals:
        return steps
    whole_steps = xp.round(steps)
    return xp.where(xp.abs(steps - whole_steps) < 0.01, whole_steps, steps)


def on_grid(values: Values, origin: Any, step: float, decimals: int) -> Values:
    """The nearest values on a grid, as the float32 of their decimals. Gradients pass as if nothing was rounded."""
    fixed = jax.lax.stop_gradient(values)
    rounded = origin + jnp.round((fixed - origin) / step) * step
    if decimals:
        # Without the barrier XLA multiplies by the reciprocal, which rounds differently.
        divisor = jax.lax.optimization_barrier(jnp.full_like(fixed, 10**decimals))
        rounded = jnp.round(rounded * 10**decimals) / divisor
    return rounded + (values - fixed)


def shifted_within(before: Values, old: Values, new: Values, floor: float, ceiling: float) -> Values:
    """`before + (new - old)`, but no further out of bounds than `before` was."""
    return (before + (new - old)).clip(jnp.minimum(before, floor), jnp.maximum(before, ceiling))
