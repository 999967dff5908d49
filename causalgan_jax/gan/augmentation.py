"""Augmentation of all that the critics see, as often as their overfitting calls for (Karras et al., 2020).

Real and generated pictures are treated alike, and each change is left out with some chance, so the generator can match
the changed pictures only by matching the true ones.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from causalgan_jax.arrays.shapes import Pictures
from causalgan_jax.stage import stream

# For the mean sign of the discriminator's logit on real pictures. Spectral normalisation keeps that below their 0.6.
TARGET = 0.5
PACE = 1 / 1000  # the change of the strength in a step
STRONGEST = 0.8  # above which, in their experiments, changes leak into the samples
SHIFT, HOLE = 1 / 8, 1 / 2  # of the side
MASKED_SHARE = 0.6  # of the strength


def adapted(strength: Array, mean_sign: Array) -> Array:
    """Above the target the strength rises, and below it falls."""
    return jnp.clip(strength + PACE * (mean_sign - TARGET) / (1 - TARGET), 0, STRONGEST)


def choose_masked(keys: Array, strength: Array) -> Bool[Array, " n"]:
    """The examples that get a new colour and a hole. Those could hide a label, so no loss may read theirs."""
    return jax.vmap(jax.random.uniform)(keys) < MASKED_SHARE * strength


def augmented(pictures: Pictures, keys: Array, strength: Array, masked: Bool[Array, " n"]) -> Pictures:
    side = pictures.shape[1]
    lots = jax.vmap(lambda key: jax.random.uniform(key, (8,), minval=-1))(stream(keys, 0)).T
    places = jnp.arange(side)[None]

    def shift(lot: Float[Array, " n"]) -> Float[Array, "n side side"]:
        source = places + (jnp.round(lot * SHIFT * side) * (jnp.abs(lots[0]) < strength))[:, None]
        return jax.nn.one_hot(side - 1 - jnp.abs(side - 1 - jnp.abs(source)).astype(int), side)

    pictures = jnp.einsum("nai,nbj,nijc->nabc", shift(lots[1]), shift(lots[2]), pictures)
    brightness, saturation, contrast = lots[3:6, :, None, None, None]
    grey, mean = pictures.mean(3, keepdims=True), pictures.mean((1, 2, 3), keepdims=True)
    coloured = (grey + (pictures - grey) * (1 + saturation) - mean) * (1 + contrast / 2) + mean + brightness / 2
    down, across = (jnp.abs(places - (lot[:, None] + 1) * side / 2) < HOLE * side / 2 for lot in lots[6:])
    holed = jnp.where(down[:, :, None, None] & across[:, None, :, None], 0, coloured)
    return jnp.where(masked[:, None, None, None], holed, pictures)
