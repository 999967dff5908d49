"""The VAE's layers. Weights are stored at unit scale and scaled by their fan-in in use, so one rate suits all."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from causalgan_jax.arrays.shapes import Features
from causalgan_jax.generators.shared.layers import Architecture, Maps

# Multipliers of stored weights, which under Adam act as multipliers of their learning rates.
BIAS_GAIN = 0.1
CONTENT_GAIN = 0.1
SHIFT_GAIN = 0.3

RELU_STD = 1.4  # of the initial weights that keep the variance through a rectifier


class Layer(nn.Module):
    architecture: Architecture
    channels: int
    init_std: float = 1.0

    def weight(self, shape: tuple[int, ...], fan_in: int) -> Array:
        return self.param("kernel", nn.initializers.normal(self.init_std), shape) / fan_in**0.5

    def biased(self, x: Array) -> Array:
        bias = self.param("bias", nn.initializers.zeros, (*[1] * (x.ndim - 1), self.channels))
        return x + (BIAS_GAIN * bias).astype(x.dtype)


class Dense(Layer):
    """Of vectors, or at each pixel of maps."""

    @nn.compact
    def __call__(self, x: Float[Array, "*n inputs"]) -> Float[Array, "*n channels"]:
        kernel = self.weight((x.shape[-1], self.channels), x.shape[-1])
        return self.biased(self.architecture.conv.pointwise(x, kernel.astype(x.dtype)))


class Down(Layer):
    """A convolution of stride 2."""

    @nn.compact
    def __call__(self, x: Maps) -> Maps:
        side = self.architecture.kernel
        kernel = self.weight((side, side, x.shape[-1], self.channels), side**2 * x.shape[-1])
        return self.biased(self.architecture.conv.down(x, kernel.astype(x.dtype)))


class Up(Layer):
    """Its transpose, in which an output pixel sees a quarter of the kernel."""

    @nn.compact
    def __call__(self, x: Maps) -> Maps:
        side = self.architecture.kernel
        kernel = self.weight((side, side, self.channels, x.shape[-1]), side**2 // 4 * x.shape[-1])
        return self.biased(self.architecture.conv.up(x, kernel.astype(x.dtype)))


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


def leaky_relu(x: Array) -> Array:
    return jax.nn.leaky_relu(x, 0.2)


def halved(maps: Maps) -> Maps:
    """The mean of each 2x2 block."""
    return (maps[:, ::2, ::2] + maps[:, 1::2, ::2] + maps[:, ::2, 1::2] + maps[:, 1::2, 1::2]) / 4


def gaussian(outputs: Array, offset: float) -> tuple[Array, Array]:
    """A mean and a log standard deviation, which starts near exp(-offset), and stays below the prior's."""
    mean, raw = jnp.split(outputs.astype(jnp.float32), 2, axis=-1)
    return mean, -nn.softplus(offset - raw)
