"""The layers that only the VAE has."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array

from causalgan_jax.arrays.shapes import Features
from causalgan_jax.generators.shared.layers import Architecture, Maps

# Multipliers of stored weights, which under Adam act as multipliers of their learning rates.
CONTENT_GAIN = 0.1
SHIFT_GAIN = 0.3


class GatedShift(nn.Module):
    """x + B (gate labels), where each label's gate at each pixel is 2 sigmoid(place + W x). All start at zero.

    Labels only add, so two that the data never shows together still combine.
    """

    architecture: Architecture

    @nn.compact
    def __call__(self, x: Maps, features: Features) -> Maps:
        def weight(name: str, gain: float, *shape: int) -> Array:
            return (gain * self.param(name, nn.initializers.zeros, shape)).astype(x.dtype)

        _, height, width, channels = x.shape
        count = features.shape[1]
        pointwise = self.architecture.conv.pointwise
        logits = weight("place", 1, 1, height, width, count)
        logits += pointwise(x, weight("content", CONTENT_GAIN, channels, count))
        gated = 2 * nn.sigmoid(logits) * features[:, None, None].astype(x.dtype)
        return x + pointwise(gated, weight("shift", SHIFT_GAIN, count, channels))


def gaussian(outputs: Array, offset: float) -> tuple[Array, Array]:
    """A mean and a log standard deviation, which starts near exp(-offset), and stays below the prior's."""
    mean, raw = jnp.split(outputs.astype(jnp.float32), 2, axis=-1)
    return mean, -nn.softplus(offset - raw)
