"""Resizing feature maps and pictures, in forms that every compiler takes.

On JAX 0.10 the GPU compiler fails on `jax.image.resize` at some sizes, where it fuses a transposition into a product.
"""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

Maps = Float[Array, "n height width channels"]

LUMA = (0.299, 0.587, 0.114)  # of red, green and blue, as in Pillow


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


@functools.partial(jax.jit, static_argnums=1)
def converted(pictures: Maps, shape: tuple[int, int, int]) -> Maps:
    """Pictures from -1 to 1 with another side, or grey in place of colour, or the reverse."""
    side, _, channels = shape
    pictures = jnp.asarray(pictures, jnp.float32)
    if channels < pictures.shape[3]:
        pictures = jnp.matmul(pictures, jnp.array(LUMA)[:, None], precision="highest")
    pictures = resize(pictures.clip(-1, 1), side, "lanczos3").clip(-1, 1)
    return jnp.broadcast_to(pictures, (len(pictures), *shape))


def upsample(maps: Maps) -> Maps:
    """Squares of twice the side, bilinearly."""
    return resize(maps, 2 * maps.shape[1], "linear")
