"""The JAX keys that a question uses."""

from typing import NamedTuple

import jax
from jaxtyping import Array
from numpy.random import SeedSequence

from causalgan_jax.arrays.chunks import is_traced
from causalgan_jax.errors import QueryError


class Keys(NamedTuple):
    """One key for each use."""

    weighting: Array  # the particles of likelihood weighting
    labels: Array  # the labels' noise
    images: Array  # the images' latents


def fresh_key(key: Array | None) -> Array:
    """For a function that returns individuals: the caller's key, or else one from the system's entropy."""
    if key is not None:
        return key
    entropy = jax.device_put(SeedSequence().generate_state(2))
    key = jax.random.wrap_key_data(entropy, impl="threefry2x32")
    if is_traced(key):
        raise QueryError("Under jit, every call would draw the same individuals: pass key=, as an argument.")
    return key


def split_key(key: Array | None) -> Keys:
    """A key for each use. An estimate that is given none takes a fixed one, and so is repeatable."""
    if key is None:
        key = jax.random.key(0)
    if not isinstance(key, jax.Array) or jax.random.key_data(key).ndim != 1:
        raise QueryError("The key is not one JAX key: write key=jax.random.key(1).")
    if not jax.dtypes.issubdtype(key.dtype, jax.dtypes.prng_key):  # as from jax.random.PRNGKey
        key = jax.random.wrap_key_data(key)
    return Keys(*jax.random.split(key, 3))
