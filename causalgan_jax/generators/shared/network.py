"""What a recipe may ask of an architecture."""

import dataclasses
from collections.abc import Callable
from typing import ClassVar, Literal, NamedTuple, Self

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from causalgan_jax.arrays.shapes import Codes, Features, ImageNoise, Pictures
from causalgan_jax.generators.shared.layers import Architecture
from causalgan_jax.labels.encoding import Encoding
from causalgan_jax.labels.kinds import Label
from causalgan_jax.stage import Tree

# How labels enter a generator:
#   input      beside the noise, as in the paper
#   modulated  also as a scale and shift at every level; only models that began in format 1 have this
#   gated      only through gates, which let each label act in its own region
Conditioning = Literal["input", "modulated", "gated"]


class Generator(nn.Module):
    """Noise and labels to pictures. It reads `labels` in this order, whatever graph lies above it.

    A subclass defines `__call__(noise, features, pmean=None, batch_rows=None)`. In training it is given `pmean`, and
    takes any batch statistics from the first `batch_rows` rows. Without it, a picture depends on its own row alone.
    """

    network: ClassVar[str]
    architecture: Architecture
    labels: tuple[Label, ...]
    noise_size: int
    conditioning: Conditioning

    @property
    def encoding(self) -> Encoding:
        return Encoding(self.labels)

    @property
    def noise_sizes(self) -> tuple[int, ...]:
        """The widths of the noise that it can draw from."""
        return (self.noise_size,)

    @nn.nowrap
    def computing(self, **changes: str) -> Self:
        """The same network with another `dtype` or `convolutions`. It takes the same weights."""
        return self.clone(architecture=dataclasses.replace(self.architecture, **changes))  # type: ignore[arg-type]

    @nn.nowrap
    def draw(self, variables: Tree, noise: ImageNoise, codes: Codes) -> Pictures:
        """Pictures as a trained generator draws them."""
        chex.assert_shape(noise, (None, set(self.noise_sizes)))
        chex.assert_shape(codes, (len(noise), len(self.labels)))
        return jnp.asarray(self.apply(variables, noise, self.encoding.features(codes)))

    @nn.nowrap
    def draw_noise(self, keys: Array) -> ImageNoise:
        return jax.vmap(lambda key: jax.random.normal(key, (self.noise_size,)))(keys)


class Logits(NamedTuple):
    """The outputs of critics that share a trunk."""

    realism: Float[Array, " n"]
    projection: Float[Array, " n"]  # adds to realism: whether the picture is like real ones with these labels
    patches: Float[Array, "n patches"]  # the realism of small parts
    labeler: Features


class Sizes(NamedTuple):
    kernel: int  # the side of a convolution's kernel
    noise: int


class Network(NamedTuple):
    """An architecture, as `gan.network` names it."""

    generator: type[Generator]
    sizes: dict[Conditioning, Sizes]  # under each conditioning that it offers
    # (pictures, centred features) -> Logits
    shared_critics: Callable[[Architecture], nn.Module]
    # (pictures, number of features, pmean) -> the logits of a discriminator, a labeler and an anti-labeler
    separate_critics: Callable[[Architecture], nn.Module] | None = None
    gradient_penalty: float = 0  # the weight of R1 and R2 at 32 pixels, for critics that need them

    def build(
        self, size: int, channels: int, width: int, labels: tuple[Label, ...], conditioning: Conditioning
    ) -> Generator:
        """The generator as it is saved: in float32, and picking its convolutions where it runs."""
        sizes = self.sizes[conditioning]
        return self.generator(Architecture(size, channels, width, sizes.kernel), labels, sizes.noise, conditioning)
