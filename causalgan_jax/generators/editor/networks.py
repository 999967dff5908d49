"""The editor's three small networks. Each reads frozen features, so none has an encoder to train."""

from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from causalgan_jax.arrays.fields import Fields
from causalgan_jax.arrays.resizing import upsample
from causalgan_jax.arrays.shapes import Features
from causalgan_jax.generators.editor.features import Stages
from causalgan_jax.generators.shared.layers import Architecture, Maps, flatten
from causalgan_jax.generators.shared.scaled_layers import RELU_STD, Conv, Dense, Down, halved, leaky_relu

WIDTHS = 4, 4, 2, 1  # of the levels from coarse to fine, in multiples of `gan.width`
# Multipliers of inputs, weights and outputs.
EFFECT_GAIN = 5  # brings a real effect to about the size of the features
PLACE_GAIN = 0.3
DISPLACEMENT_GAIN = 0.02
LOG_GAIN_GAIN = 0.15
MAX_LOG_GAIN = 4
OPACITY_OFFSET = -3  # so that the paint starts nearly clear


class FieldNetwork(nn.Module):
    """From a picture's features and the change that they should make, to the fields that make it.

    Only the two coarse levels are told where the effect lies. The fine ones must find that in the picture, so an edit
    follows the pose.
    """

    architecture: Architecture

    @nn.compact
    def __call__(self, stages: Stages, effects: Stages, change: Float[Array, "n inputs"]) -> Fields:
        arch = self.architecture
        sparse_std = change.shape[1] ** 0.5 / 2  # since most of these inputs are zero
        embedding = leaky_relu(Dense(arch, 4 * arch.width, sparse_std)(change))
        coarse, middle, fine, pixels = (EFFECT_GAIN * effect for effect in effects)
        guides: list[list[Maps]] = [[coarse], [middle, halved(fine), halved(halved(pixels))], [], []]
        levels: list[Maps] = []
        for level, (features, guide, multiple) in enumerate(zip(stages, guides, WIDTHS, strict=True)):
            channels = multiple * arch.width
            x = Dense(arch, channels)(jnp.concatenate([features, *guide], axis=-1))
            if guide:
                x += PLACE_GAIN * self.param(f"place{level}", nn.initializers.zeros, (1, *x.shape[1:]))
            if levels:
                above, gate = jnp.split(upsample(Dense(arch, 2 * channels)(levels[-1])), 2, axis=-1)
                x = (2 * nn.sigmoid(gate) * x + above) / 2**0.5
            scale, shift = jnp.split(Dense(arch, 2 * channels, init_std=0.5)(embedding)[:, None, None], 2, axis=-1)
            hidden = leaky_relu(Conv(arch, channels, RELU_STD)(x) * (1 + scale) + shift)
            levels.append(x + Conv(arch, channels, init_std=0.7)(hidden))
        displacement = upsample(Dense(arch, 2, init_std=0)(levels[-2]))
        outputs = Dense(arch, 1 + 2 * arch.channels, init_std=0)(levels[-1])
        log_gain, opacity, colour = jnp.split(outputs, [arch.channels, 1 + arch.channels], axis=-1)
        opacity = nn.sigmoid(opacity + OPACITY_OFFSET)
        log_gain = MAX_LOG_GAIN * jnp.tanh(LOG_GAIN_GAIN * log_gain / MAX_LOG_GAIN)
        return Fields(DISPLACEMENT_GAIN * displacement, log_gain, opacity, opacity * nn.sigmoid(colour))


class LabelReader(nn.Module):
    """Predicts a picture's labels."""

    architecture: Architecture
    outputs: int

    @nn.compact
    def __call__(self, stages: Stages) -> Features:
        arch = self.architecture
        coarse, middle, _, pixels = stages
        x = Down(arch, arch.width)(leaky_relu(Down(arch, arch.width)(pixels)))
        x = leaky_relu(x + Dense(arch, arch.width)(middle))
        x = leaky_relu(Down(arch, 2 * arch.width)(x) + Dense(arch, 2 * arch.width)(coarse))
        return Dense(arch, self.outputs, init_std=0)(flatten(x))


class PatchLogits(NamedTuple):
    realism: Float[Array, "n 8 8"]
    conditional: Float[Array, "n 8 8"]  # whether the patch is like real ones with these values


class PatchDiscriminator(nn.Module):
    architecture: Architecture

    @nn.compact
    def __call__(self, stages: Stages, values: Float[Array, "n inputs"]) -> PatchLogits:
        """`values` are those of the labels that the edit changes."""
        arch = self.architecture
        _, middle, fine, pixels = stages
        x: Maps = leaky_relu(Down(arch, arch.width)(pixels) + Dense(arch, arch.width)(fine))
        x = leaky_relu(Down(arch, 2 * arch.width)(x) + Dense(arch, 2 * arch.width)(middle))
        x = leaky_relu(Conv(arch, 2 * arch.width, RELU_STD)(x))
        embedding = self.param("embedding", nn.initializers.zeros, (values.shape[1], x.shape[-1]))
        projection = (x * (values @ embedding)[:, None, None]).sum(-1) / x.shape[-1] ** 0.5
        realism = Dense(arch, 1)(x)[..., 0]
        return PatchLogits(realism, realism + projection)
