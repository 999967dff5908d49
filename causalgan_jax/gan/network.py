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
from causalgan_jax.gan.layers import Architecture
from causalgan_jax.labels.encoding import Encoding
from causalgan_jax.labels.kinds import Label
from causalgan_jax.stage import Tree

# How labels enter a generator: beside the noise; also as a scale and shift at every level, which only models of
# format 1 and their descendants have; or only through gates.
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
    def computing(self, **how: str) -> Self:
        """The same network with another `dtype` or `convolutions`. It takes the same weights."""
        return self.clone(architecture=dataclasses.replace(self.architecture, **how))  # type: ignore[arg-type]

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


class Network(NamedTuple):
    """An architecture, as `gan.network` names it."""

    generator: type[Generator]
    # The generator's kernel side and noise size under each conditioning that it offers.
    sizes: dict[Conditioning, tuple[int, int]]
    # (pictures, centred features) -> Logits
    shared_critics: Callable[[Architecture], nn.Module]
    # (pictures, number of features, pmean) -> the logits of a discriminator, a labeler and an anti-labeler
    separate_critics: Callable[[Architecture], nn.Module] | None = None
    gradient_penalty: float = 0  # the weight of R1 and R2 at 32 pixels, for critics that need them

    def build(self, size: int, channels: int, width: int, labels: tuple[Label, ...], how: Conditioning) -> Generator:
        """The generator as it is saved: in float32, and picking its convolutions where it runs."""
        kernel, noise_size = self.sizes[how]
        return self.generator(Architecture(size, channels, width, kernel), labels, noise_size, how)
