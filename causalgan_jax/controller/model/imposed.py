"""Mechanisms that a query imposes in place of a learned one. They have no network: the output is the parent's code.

Their numbers are arrays of a few fixed sizes, which programs take as arguments. So a new query compiles nothing.
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from causalgan_jax.arrays.chunks import is_traced
from causalgan_jax.controller.model.mechanisms import Mechanism, Noise, Outputs, Values

FEW_CODES = 64  # distributions and sets up to this size share one program

Entries = Float[Any, " entries"]


class Imposed(Mechanism):
    """By default, a function of the parent that uses no noise."""

    outputs = 1
    noise_size = 1

    def noise_within(self, outputs: Outputs, low: Values, high: Values, uniform: Noise) -> Noise:
        return uniform

    def log_mass(self, outputs: Outputs, low: Values, high: Values) -> Values:
        values = self.value(outputs, jnp.zeros_like(outputs))
        return jnp.where((low <= values) & (values <= high), 0, -jnp.inf)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Distribution(Imposed):
    """A stochastic intervention: one of these sorted codes, with these probabilities."""

    codes: Entries
    probabilities: Entries

    @classmethod
    def of(cls, codes: Entries, probabilities: Entries) -> "Distribution":
        padded_codes = padded(codes, FEW_CODES)
        is_entry = np.arange(len(padded_codes)) < len(codes)
        return cls(padded_codes, padded(probabilities, FEW_CODES) * is_entry)

    @property
    def levels(self) -> tuple[float, ...] | None:
        return _distinct(self.codes)

    def value(self, outputs: Outputs, noise: Noise) -> Values:
        cumulative = jnp.cumsum(self.probabilities)[None, :-1]
        return jnp.asarray(self.codes)[(noise > cumulative).sum(1)]

    def noise_within(self, outputs: Outputs, low: Values, high: Values, uniform: Noise) -> Noise:
        below = 1 - self._mass(low, jnp.full_like(low, jnp.inf))
        return (below + uniform[:, 0] * self._mass(low, high))[:, None]

    def log_mass(self, outputs: Outputs, low: Values, high: Values) -> Values:
        mass = self._mass(low, high)
        return jnp.where(mass > 0, jnp.log(jnp.where(mass > 0, mass, 1)), -jnp.inf)

    def _mass(self, low: Values, high: Values) -> Values:
        codes = self.codes[None]
        is_within = (low[:, None] <= codes) & (codes <= high[:, None])
        return jnp.where(is_within, self.probabilities[None], 0).sum(1)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Lookup(Imposed):
    """A function of the parent, by linear interpolation in a table."""

    inputs: Entries
    results: Entries
    complete: bool = dataclasses.field(metadata={"static": True})  # the parent takes no value between the entries

    @property
    def levels(self) -> tuple[float, ...] | None:
        return _distinct(self.results) if self.complete else None

    def value(self, outputs: Outputs, noise: Noise) -> Values:
        if self.complete:
            return jnp.asarray(self.results)[jnp.searchsorted(self.inputs[:-1], outputs[:, 0])]
        return jnp.interp(outputs[:, 0], self.inputs, self.results)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Member(Imposed):
    """1 if the parent has one of these codes. Evidence that a label lies in a set is an observation of this node."""

    codes: Entries
    levels = (0.0, 1.0)

    def value(self, outputs: Outputs, noise: Noise) -> Values:
        return (outputs == self.codes[None]).any(1).astype(jnp.float32)


def padded(entries: Entries, at_least: int) -> Entries:
    """As float32, with the last entry repeated until the length is a power of two."""
    length = 1 << (max(len(entries), at_least) - 1).bit_length()
    return entries[np.minimum(np.arange(length), len(entries) - 1)].astype(np.float32)


def _distinct(codes: Entries) -> tuple[float, ...] | None:
    """None for traced codes, which cannot be listed."""
    return None if is_traced(codes) else tuple(np.unique(codes).tolist())
