"""One name for each kind of array, and the conversion between the two kinds of image."""

from typing import Any, TypeAlias

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt8

Pixels: TypeAlias = UInt8[Array | np.ndarray, "n side side channels"]  # images as they are stored
Pictures: TypeAlias = Float[Array, "n side side channels"]  # images as networks see them, from -1 to 1
Codes: TypeAlias = Float[Array, "n labels"]  # a category's position, or a continuous value
Features: TypeAlias = Float[Array, "n features"]  # labels as networks see them
ImageNoise: TypeAlias = Float[Array, "n noise"]  # the GAN's latent
Latent: TypeAlias = Any  # an image model's latent: a pytree whose arrays have a row for each individual


def to_pictures(pixels: Pixels) -> Pictures:
    return jnp.asarray(pixels, jnp.float32) / 127.5 - 1


def to_pixels(pictures: Pictures) -> UInt8[Array, "n side side channels"]:
    return jnp.clip(jnp.round((pictures + 1) * 127.5), 0, 255).astype(jnp.uint8)
