"""Layers whose weights are stored at unit scale, and scaled by their fan-in in use, so that one rate suits all."""

import flax.linen as nn
import jax
from jaxtyping import Array, Float

from causalgan_jax.generators.shared.layers import Architecture, Maps

BIAS_GAIN = 0.1  # a multiplier of the stored bias, which under Adam acts as a multiplier of its learning rate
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


class Conv(Layer):
    """A 3x3 convolution."""

    @nn.compact
    def __call__(self, x: Maps) -> Maps:
        kernel = self.weight((3, 3, x.shape[-1], self.channels), 9 * x.shape[-1])
        return self.biased(self.architecture.conv.same(x, kernel.astype(x.dtype)))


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


def leaky_relu(x: Array) -> Array:
    return jax.nn.leaky_relu(x, 0.2)


def halved(maps: Maps) -> Maps:
    """The mean of each 2x2 block."""
    return (maps[:, ::2, ::2] + maps[:, 1::2, ::2] + maps[:, ::2, 1::2] + maps[:, 1::2, 1::2]) / 4
