"""Resizing feature maps and pictures, in forms that every compiler takes.

On JAX 0.10 the GPU compiler fails on `jax.image.resize` at some sizes, where it fuses a transposition into a product.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

Maps = Float[Array, "n height width channels"]


def resize(maps: Maps, side: int, method: str, *, antialias: bool = True) -> Maps:
    """Squares of this side, with the values that `jax.image.resize` gives."""
    for axis in (1, 2):
        length = maps.shape[axis]
        if length == side:
            continue
        weights = jax.image.resize(jnp.eye(length, dtype=maps.dtype), (length, side), method, antialias)
        lines = jnp.moveaxis(maps, axis, -1)
        rows = jax.lax.optimization_barrier(lines.reshape(-1, length))
        resized = jax.lax.optimization_barrier(jnp.matmul(rows, weights, precision="highest"))
        maps = jnp.moveaxis(resized.reshape(*lines.shape[:-1], side), -1, axis)
    return maps


def upsample(maps: Maps) -> Maps:
    """Squares of twice the side, bilinearly."""
    return resize(maps, 2 * maps.shape[1], "linear")
