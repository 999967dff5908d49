"""Labels that choose where they act."""

import functools

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array

from causalgan_jax.arrays.shapes import Features
from causalgan_jax.gan import convolutions
from causalgan_jax.gan.layers import Architecture, Maps

# Adam moves every weight at one pace, so these say how quickly places and effects are learnt.
PLACE_GAIN, EFFECT_GAIN = 10, 3


class GatedModulation(nn.Module):
    """A scale and shift in which each label has a gate at every pixel.

        gate = 2 sigmoid(place + W x)
        result = x (1 + A (gate labels)) + B (gate labels)

    `place` is a learned map, which suits aligned images; `W x` lets a label follow the content. All start at zero.
    """

    architecture: Architecture

    @nn.compact
    def __call__(self, x: Maps, features: Features) -> Maps:
        def weight(name: str, *shape: int) -> Array:
            return self.param(name, nn.initializers.zeros, shape).astype(x.dtype)

        mix = functools.partial(convolutions.pointwise, native=self.architecture.native)
        (_, height, width, channels), count = x.shape, features.shape[1]
        logits = PLACE_GAIN * weight("place", 1, height, width, count) + mix(x, weight("content", channels, count))
        gated = 2 * nn.sigmoid(logits) * features[:, None, None].astype(x.dtype)
        gated = jnp.concatenate([gated, jnp.ones_like(gated[..., :1])], axis=-1)
        scale, shift = (mix(gated, EFFECT_GAIN * weight(name, count + 1, channels)) for name in ("scale", "shift"))
        return x * (1 + scale) + shift
