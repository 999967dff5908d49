"""The pieces that all image networks are built from."""

import dataclasses
import math

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from causalgan_jax.arrays.shapes import Features, Pictures
from causalgan_jax.generators.shared.convolutions import CPU, CPU_AUTODIFF, NATIVE, NATIVE_AUTODIFF, Convolutions
from causalgan_jax.stage import Pmean

Maps = Float[Array, "n h w c"]

# Multipliers of the gates' weights, which under Adam act as multipliers of their learning rates.
PLACE_GAIN = 10
EFFECT_GAIN = 3


@dataclasses.dataclass(frozen=True)
class Architecture:
    """The shape of an image network, and how it computes."""

    size: int
    channels: int
    width: int
    kernel: int = 4
    dtype: str = "float32"
    convolutions: str = "auto"

    @property
    def image_shape(self) -> tuple[int, int, int]:
        return self.size, self.size, self.channels

    @property
    def levels(self) -> int:
        """How often the image is halved on the way to a grid of about 4x4."""
        return round(math.log2(self.size / 4))

    @property
    def grid(self) -> int:
        return math.ceil(self.size / 2**self.levels)

    @property
    def margin(self) -> tuple[int, int]:
        """The pixels by which the networks' canvas exceeds the image, before and after it."""
        spare = self.grid * 2**self.levels - self.size
        return spare // 2, spare - spare // 2

    def to_canvas(self, pictures: Pictures) -> Maps:
        return jnp.pad(pictures, ((0, 0), self.margin, self.margin, (0, 0)))

    def from_canvas(self, canvas: Maps) -> Pictures:
        inside = slice(self.margin[0], self.margin[0] + self.size)
        return canvas[:, inside, inside]

    @property
    def widths(self) -> list[int]:
        """Channels at each level, from the finest."""
        return [self.width * min(2**level, 8) for level in range(self.levels)]

    @property
    def conv(self) -> Convolutions:
        """As `gan.convolutions` chooses. `autodiff` is like `auto`, and also allows forward-mode differentiation."""
        on_cpu = jax.default_backend() == "cpu"
        return {
            "native": NATIVE,
            "cpu": CPU,
            "auto": CPU if on_cpu else NATIVE,
            "autodiff": CPU_AUTODIFF if on_cpu else NATIVE_AUTODIFF,
        }[self.convolutions]


def flip_some(pictures: Pictures, keys: Array) -> Pictures:
    is_mirrored = jax.vmap(jax.random.bernoulli)(keys)
    return jnp.where(is_mirrored[:, None, None, None], pictures[:, :, ::-1], pictures)


class Weight(nn.Module):
    """A kernel, optionally divided by its largest singular value (Miyato et al., 2018)."""

    shape: tuple[int, ...]
    spectral: bool = False

    @nn.compact
    def __call__(self) -> Array:
        kernel = self.param("kernel", nn.initializers.normal(0.02), self.shape)
        if not self.spectral:
            return kernel
        # One step of the power iteration.
        matrix = kernel.reshape(-1, self.shape[-1])
        estimate = self.variable("state", "singular_vector", jnp.ones, self.shape[-1:])
        left = _unit(jax.lax.stop_gradient(matrix) @ estimate.value)
        right = left @ matrix
        if self.is_mutable_collection("state"):
            estimate.value = _unit(jax.lax.stop_gradient(right))
        return kernel / jnp.linalg.norm(right)


def _unit(vector: Float[Array, " n"]) -> Float[Array, " n"]:
    return vector / (jnp.linalg.norm(vector) + 1e-12)


class Resample(nn.Module):
    """A stride-2 convolution, which halves its input or doubles it."""

    architecture: Architecture
    channels: int
    upward: bool = False
    spectral: bool = False
    # Before a batch norm, a bias's gradient is only rounding error, which Adam would turn into full steps.
    use_bias: bool = True

    @nn.compact
    def __call__(self, x: Maps) -> Maps:
        arch = self.architecture
        channel_axes = (self.channels, x.shape[-1]) if self.upward else (x.shape[-1], self.channels)
        kernel = Weight((arch.kernel, arch.kernel, *channel_axes), self.spectral, name="weight")()
        convolve = arch.conv.up if self.upward else arch.conv.down
        x = convolve(x.astype(arch.dtype), kernel.astype(arch.dtype))
        if self.use_bias:
            x = x + self.param("bias", nn.initializers.zeros, (1, 1, 1, self.channels)).astype(arch.dtype)
        return x


class BatchNorm(nn.Module):
    """Standardises by the global batch while training, and by running statistics when `pmean` is None.

    Only the first `batch_rows` rows go into the statistics, and any further rows are normalised by the same.
    """

    @nn.compact
    def __call__(self, x: Maps, pmean: Pmean | None, batch_rows: int | None = None) -> Maps:
        shape = (1, 1, 1, x.shape[-1])
        running = self.variable("state", "moments", lambda: jnp.stack([jnp.zeros(shape), jnp.ones(shape)]))
        if pmean is None:
            mean, square = running.value
        else:
            batch = x[:batch_rows].astype(jnp.float32)
            moments = pmean(jnp.stack([power.mean((0, 1, 2), keepdims=True) for power in (batch, batch * batch)]))
            running.value = 0.9 * running.value + 0.1 * moments
            mean, square = moments
        centred = x - mean
        variance = jnp.maximum(square - mean * mean, 0)
        return (centred * jax.lax.rsqrt(variance + 1e-5)).astype(x.dtype)


class GatedModulation(nn.Module):
    """A scale and shift by the labels, each of which has a gate at every pixel.

        gate = 2 sigmoid(place + W x)
        result = x (1 + A (gate labels)) + B (gate labels)

    `place` is a learned map, which suits aligned images; `W x` lets a label follow the content. All start at zero.
    """

    architecture: Architecture

    @nn.compact
    def __call__(self, x: Maps, features: Features) -> Maps:
        def weight(name: str, *shape: int) -> Array:
            return self.param(name, nn.initializers.zeros, shape).astype(x.dtype)

        _, height, width, channels = x.shape
        count = features.shape[1]
        pointwise = self.architecture.conv.pointwise
        logits = PLACE_GAIN * weight("place", 1, height, width, count)
        logits += pointwise(x, weight("content", channels, count))
        gated = 2 * nn.sigmoid(logits) * features[:, None, None].astype(x.dtype)
        with_constant = jnp.concatenate([gated, jnp.ones_like(gated[..., :1])], axis=-1)
        scale = pointwise(with_constant, EFFECT_GAIN * weight("scale", count + 1, channels))
        shift = pointwise(with_constant, EFFECT_GAIN * weight("shift", count + 1, channels))
        return x * (1 + scale) + shift


class Trunk(nn.Module):
    """Pictures to feature maps, one for each level. It is batch-normalised when given a `pmean`."""

    architecture: Architecture
    spectral: bool = False

    @nn.compact
    def __call__(self, pictures: Pictures, pmean: Pmean | None = None, added: Maps | None = None) -> list[Maps]:
        """`added` joins the first level's maps."""
        arch = self.architecture
        x = arch.to_canvas(pictures)
        maps = []
        for level, channels in enumerate(arch.widths):
            normalised = pmean is not None and level > 0
            x = Resample(arch, channels, spectral=self.spectral, use_bias=not normalised, name=f"down{level}")(x)
            if normalised:
                shape = (1, 1, 1, channels)
                x = BatchNorm(name=f"norm{level}")(x, pmean)
                x = x * self.param(f"scale{level}", nn.initializers.ones, shape)
                x = x + self.param(f"shift{level}", nn.initializers.zeros, shape)
            if level == 0 and added is not None:
                x = x + added
            x = nn.leaky_relu(x, 0.2)
            maps.append(x)
        return maps


def flatten(maps: Maps) -> Float[Array, "n features"]:
    return maps.reshape(len(maps), -1).astype(jnp.float32)
