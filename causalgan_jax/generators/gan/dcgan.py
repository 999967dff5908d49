"""DCGAN (Radford, Metz and Chintala, 2016): one stride-2 convolution at each level."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from causalgan_jax.arrays.resizing import upsample
from causalgan_jax.arrays.shapes import Features, ImageNoise, Pictures
from causalgan_jax.generators.shared.critics import SharedCritics
from causalgan_jax.generators.shared.layers import (
    Architecture,
    BatchNorm,
    GatedModulation,
    Maps,
    Resample,
    Trunk,
    Weight,
    flatten,
)
from causalgan_jax.generators.shared.network import Generator, Network, Sizes
from causalgan_jax.stage import Pmean


class DcganGenerator(Generator):
    """With labels at the input alone, it is the paper's.

    Otherwise every level also adds its own coarse picture to the result (Karras et al., 2020).
    """

    network = "dcgan"

    @nn.compact
    def __call__(
        self, noise: ImageNoise, features: Features, pmean: Pmean | None = None, batch_rows: int | None = None
    ) -> Pictures:
        arch = self.architecture
        widths = arch.widths[::-1]
        inputs = noise if self.conditioning == "gated" else jnp.concatenate([noise, features], axis=1)
        x = nn.Dense(arch.grid**2 * widths[0], kernel_init=nn.initializers.normal(0.02), name="seed")(inputs)
        x = x.reshape(-1, arch.grid, arch.grid, widths[0]).astype(arch.dtype)

        has_skips = self.conditioning != "input"
        coarse = jnp.zeros((*x.shape[:-1], arch.channels))
        for level, channels in enumerate([*widths[1:], arch.channels]):
            x = BatchNorm(name=f"norm{level}")(x, pmean, batch_rows)
            x = nn.relu(self._conditioned(x, features, f"affine{level}"))
            if has_skips:
                to_rgb = Weight((x.shape[-1], arch.channels), name=f"skip{level}")()
                coarse = upsample(coarse + arch.conv.pointwise(x, to_rgb.astype(arch.dtype)))
            x = Resample(arch, channels, upward=True, use_bias=level == arch.levels - 1, name=f"up{level}")(x)
        if has_skips:
            x = x + coarse
        return jnp.tanh(arch.from_canvas(x).astype(jnp.float32))

    @nn.nowrap
    def _conditioned(self, x: Maps, features: Features, name: str) -> Maps:
        if self.conditioning == "gated":
            return GatedModulation(self.architecture, name=name)(x, features)
        if self.conditioning == "modulated":
            affine = nn.Dense(2 * x.shape[-1], kernel_init=nn.initializers.zeros, name=name)(features)
        else:
            affine = self.param(name, nn.initializers.zeros, (1, 2 * x.shape[-1]))
        scale, shift = jnp.split(affine[:, None, None].astype(x.dtype), 2, axis=-1)
        return x * (1 + scale) + shift


class SeparateCritics(nn.Module):
    """The paper's three batch-normalised networks. The discriminator sees no labels."""

    architecture: Architecture

    @nn.compact
    def __call__(self, pictures: Pictures, width: int, pmean: Pmean) -> tuple[Float[Array, " n"], Features, Features]:
        def network(name: str, outputs: int) -> Array:
            summary = flatten(Trunk(self.architecture, name=name)(pictures, pmean)[-1])
            return nn.Dense(outputs, kernel_init=nn.initializers.normal(0.02), name=f"{name}_head")(summary)

        return network("discriminator", 1)[:, 0], network("labeler", width), network("anti_labeler", width)


NETWORK = Network(
    DcganGenerator,
    {
        "input": Sizes(kernel=5, noise=100),
        "modulated": Sizes(kernel=4, noise=64),
        "gated": Sizes(kernel=4, noise=64),
    },
    SharedCritics,
    SeparateCritics,
)
