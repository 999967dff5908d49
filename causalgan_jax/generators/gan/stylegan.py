"""StyleGAN2's skip generator and residual discriminator (Karras et al., 2020), with labels that enter through gates.

As in R3GAN (Huang et al., 2024), the noise makes the first grid, there is no noise at each level, style mixing,
path-length penalty or batch statistic, and the critics are regularised by R1 and R2.
"""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from causalgan_jax.arrays.resizing import upsample
from causalgan_jax.arrays.shapes import Features, ImageNoise, Pictures
from causalgan_jax.generators.shared.layers import Architecture, GatedModulation, Maps, flatten
from causalgan_jax.generators.shared.network import Generator, Logits, Network, Sizes
from causalgan_jax.stage import Pmean

# Multiplies Adam's rate, in units of a weight's initial standard deviation: 2e-4 gives StyleGAN2's 0.0025.
LR_MULTIPLIER = 12.5
MAPPING_MULTIPLIER = 0.01 * LR_MULTIPLIER
RGB_SCALE = 0.25  # the scale of each level's picture, which keeps their sum from saturating tanh
GAMMA = 0.012  # of R1 and R2 at 32 pixels; more is more local, and less realistic
STYLE_SCALE = 0.3  # the initial standard deviation of a style's scales about 1
# The skip's fraction of a residual block's variance. With half, the labeler is slow to see small features.
SKIP_VARIANCE = 1 / 8

Style = Float[Array, "n style"]


class Equalised(nn.Module):
    """A kernel that is scaled by its fan-in when it is used, so that all layers learn at the same rate."""

    shape: tuple[int, ...]
    lr_multiplier: float = LR_MULTIPLIER
    init_scale: float = 1

    @nn.compact
    def __call__(self) -> Array:
        kernel = self.param("kernel", nn.initializers.normal(self.init_scale / self.lr_multiplier), self.shape)
        return kernel * (self.lr_multiplier / math.prod(self.shape[:-1]) ** 0.5)


class Bias(nn.Module):
    lr_multiplier: float = LR_MULTIPLIER

    @nn.compact
    def __call__(self, x: Array) -> Array:
        bias = self.param("bias", nn.initializers.zeros, (1,) * (x.ndim - 1) + x.shape[-1:])
        return x + (self.lr_multiplier * bias).astype(x.dtype)


class Modulated(nn.Module):
    """A convolution whose inputs the style scales, and whose outputs are demodulated to unit variance."""

    architecture: Architecture
    channels: int
    upward: bool = False

    @nn.compact
    def __call__(self, x: Maps, style: Style) -> Maps:
        arch = self.architecture
        side = arch.kernel if self.upward else 3
        kernel = Equalised((side, side, x.shape[-1], self.channels), name="weight")()
        to_scale = Equalised((style.shape[1], x.shape[-1]), name="style")()
        scale = 1 + Bias(name="rest")(STYLE_SCALE * style @ to_scale)
        # In float32: a sum of squares loses too much precision in bfloat16.
        demodulation = jax.lax.rsqrt(jnp.square(scale) @ jnp.square(kernel).sum((0, 1)) + 1e-8)
        x = x * scale[:, None, None].astype(x.dtype)
        kernel = kernel.astype(x.dtype)
        x = 2 * _blur(arch.conv.up(x, kernel.swapaxes(2, 3))) if self.upward else arch.conv.same(x, kernel)
        return Bias(name="shift")(x * demodulation[:, None, None].astype(x.dtype))


class StyleGenerator(Generator):
    network = "stylegan"

    @nn.compact
    def __call__(
        self, noise: ImageNoise, features: Features, pmean: Pmean | None = None, batch_rows: int | None = None
    ) -> Pictures:
        arch = self.architecture
        widths = _widths(arch)[::-1]
        style = noise * jax.lax.rsqrt(jnp.square(noise).mean(1, keepdims=True) + 1e-8)
        for layer in range(2):
            weight = Equalised((self.noise_size,) * 2, MAPPING_MULTIPLIER, name=f"mapping{layer}")()
            style = _activation(Bias(MAPPING_MULTIPLIER, name=f"offset{layer}")(style @ weight))
        # From a learned constant, short runs collapse to one face for each set of labels.
        start = noise @ Equalised((self.noise_size, arch.grid**2 * widths[0]), name="start")()
        x = start.reshape(-1, arch.grid, arch.grid, widths[0]).astype(arch.dtype)
        picture = jnp.zeros((len(noise), arch.grid, arch.grid, arch.channels))
        for level, channels in enumerate(widths):
            if level:
                x = _activation(Modulated(arch, channels, upward=True, name=f"up{level}")(x, style))
                picture = upsample(picture)
            x = Modulated(arch, channels, name=f"same{level}")(x, style)
            if level < arch.levels:
                x = GatedModulation(arch, name=f"affine{level}")(x, features)
            x = _activation(x)
            # Faint at first, since random colours take long to unlearn.
            to_rgb = RGB_SCALE * Equalised((channels, arch.channels), init_scale=0.1, name=f"skip{level}")()
            picture += arch.conv.pointwise(x, to_rgb.astype(x.dtype))
        return jnp.tanh(arch.from_canvas(picture))


class ResidualCritics(nn.Module):
    """Heads on one residual trunk."""

    architecture: Architecture

    @nn.compact
    def __call__(self, pictures: Pictures, centred: Features) -> Logits:
        arch = self.architecture
        widths = _widths(arch)

        def weight(name: str, *shape: int) -> Array:
            return Equalised(shape, name=name)().astype(arch.dtype)

        def activated(x: Maps, name: str) -> Maps:
            return _activation(Bias(name=f"{name}_shift")(x))

        x = arch.to_canvas(pictures).astype(arch.dtype)
        x = activated(arch.conv.pointwise(x, weight("read", arch.channels, widths[0])), "read")
        for level, channels in enumerate(widths[1:]):
            patch_maps = x
            inputs = x.shape[-1]
            skip = arch.conv.pointwise(_downsample(x), weight(f"skip{level}", inputs, channels))
            x = arch.conv.same(x, weight(f"same{level}", 3, 3, inputs, inputs))
            kernel = weight(f"down{level}", arch.kernel, arch.kernel, inputs, channels)
            x = arch.conv.down(activated(x, f"same{level}"), kernel)
            x = SKIP_VARIANCE**0.5 * skip + (1 - SKIP_VARIANCE) ** 0.5 * activated(x, f"down{level}")
        summary = flatten(x)

        def head(name: str, outputs: int) -> Array:
            # From zero, as R3GAN starts its last layers.
            layer = nn.Dense(outputs, kernel_init=nn.initializers.zeros, name=name)
            return layer(summary * LR_MULTIPLIER / x[0].size ** 0.5)

        patches = flatten(patch_maps.astype(jnp.float32) @ Equalised((patch_maps.shape[-1], 1), name="patches")())
        projection = (head("projection", centred.shape[1]) * centred).sum(1)
        return Logits(head("realism", 1)[:, 0], projection, patches, head("labeler", centred.shape[1]))


def _widths(arch: Architecture) -> list[int]:
    """Channels at each level, from the picture's own size down."""
    return [-(-arch.width // 2), *arch.widths]


def _activation(x: Array) -> Array:
    return nn.leaky_relu(x, 0.2) * 2**0.5


def _blur(x: Maps) -> Maps:
    """By the binomial filter 1 2 1, against the aliasing that a stride brings."""
    x = jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)))
    x = x[:, :-2] + 2 * x[:, 1:-1] + x[:, 2:]
    return (x[:, :, :-2] + 2 * x[:, :, 1:-1] + x[:, :, 2:]) / 16


def _downsample(x: Maps) -> Maps:
    count, height, width, channels = x.shape
    return x.reshape(count, height // 2, 2, width // 2, 2, channels).mean((2, 4))


NETWORK = Network(StyleGenerator, {"gated": Sizes(kernel=4, noise=128)}, ResidualCritics, gradient_penalty=GAMMA)
