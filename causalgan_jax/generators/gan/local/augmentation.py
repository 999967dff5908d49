"""Adaptive augmentation of all that the critics see (Karras et al., 2020).

Real and generated pictures are treated alike, and each transformation is skipped with some probability, so the
generator can match the augmented distribution only by matching the true one.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from causalgan_jax.arrays.shapes import Pictures
from causalgan_jax.stage import stream

# For the mean sign of the discriminator's logit on real pictures. Spectral normalisation keeps that below their 0.6.
TARGET = 0.5
RATE = 1 / 1000  # the change of the strength in a step
MAX_STRENGTH = 0.8  # above which, in their experiments, augmentations leak into the samples
SHIFT = 1 / 8  # of the side, at most
CUTOUT = 1 / 2  # of the side
MASKED_FRACTION = 0.6  # of the strength


def adapted(strength: Array, mean_sign: Array) -> Array:
    """Above the target the strength rises, and below it falls."""
    return jnp.clip(strength + RATE * (mean_sign - TARGET) / (1 - TARGET), 0, MAX_STRENGTH)


class Augment(NamedTuple):
    """One step's augmentation. Any example may be shifted; the `masked` ones also get colour jitter and a cutout."""

    strength: Array | None  # None for no augmentation
    masked: Bool[Array, " n"]
    label_weights: Float[Array, "n 1"]  # 1 on average, and 0 for a masked example, whose labels may be hidden

    @classmethod
    def draw(cls, keys: Array, strength: Array | None) -> "Augment":
        if strength is None:
            return cls(None, jnp.zeros(len(keys), bool), jnp.ones((len(keys), 1)))
        masked = jax.vmap(jax.random.uniform)(keys) < MASKED_FRACTION * strength
        return cls(strength, masked, ~masked[:, None] / (1 - MASKED_FRACTION * strength))

    def __call__(self, pictures: Pictures, keys: Array) -> Pictures:
        if self.strength is None:
            return pictures
        uniform = jax.vmap(lambda key: jax.random.uniform(key, (8,), minval=-1))(stream(keys, 0)).T
        is_shifted = jnp.abs(uniform[0]) < self.strength
        pictures = _shifted(pictures, is_shifted, down=uniform[1], across=uniform[2])
        distorted = _cut_out(_jittered(pictures, uniform[3:6]), centres=uniform[6:])
        return jnp.where(self.masked[:, None, None, None], distorted, pictures)


def _shifted(pictures: Pictures, is_shifted: Bool[Array, " n"], down: Array, across: Array) -> Pictures:
    """By whole pixels, with the picture reflected at its edges. The amounts run from -1 to 1."""
    side = pictures.shape[1]

    def selection(amount: Float[Array, " n"]) -> Float[Array, "n side side"]:
        source = jnp.arange(side)[None] + (jnp.round(amount * SHIFT * side) * is_shifted)[:, None]
        reflected = side - 1 - jnp.abs(side - 1 - jnp.abs(source)).astype(int)
        return jax.nn.one_hot(reflected, side)

    return jnp.einsum("nai,nbj,nijc->nabc", selection(down), selection(across), pictures)


def _jittered(pictures: Pictures, amounts: Float[Array, "3 n"]) -> Pictures:
    brightness, saturation, contrast = amounts[:, :, None, None, None]
    grey = pictures.mean(3, keepdims=True)
    mean = pictures.mean((1, 2, 3), keepdims=True)
    saturated = grey + (pictures - grey) * (1 + saturation)
    return (saturated - mean) * (1 + contrast / 2) + mean + brightness / 2


def _cut_out(pictures: Pictures, centres: Float[Array, "2 n"]) -> Pictures:
    """With a grey square around each centre, whose coordinates run from -1 to 1."""
    side = pictures.shape[1]

    def is_inside(centre: Float[Array, " n"]) -> Bool[Array, "n side"]:
        return jnp.abs(jnp.arange(side)[None] - (centre[:, None] + 1) * side / 2) < CUTOUT * side / 2

    rows, columns = map(is_inside, centres)
    return jnp.where(rows[:, :, None, None] & columns[:, None, :, None], 0, pictures)
