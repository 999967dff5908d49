"""The encoder and the decoder.

An image's latent is a vector, followed by detail maps. A sample has only the vector. Levels are numbered from the
coarsest, and each has its own link to the picture, so a larger network is a smaller one with levels added.
"""

from collections.abc import Callable
from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from causalgan_jax.arrays.resizing import upsample
from causalgan_jax.arrays.shapes import Features, ImageNoise, Pictures
from causalgan_jax.generators.shared.layers import Architecture, Maps, flatten
from causalgan_jax.generators.shared.network import Generator
from causalgan_jax.generators.shared.scaled_layers import RELU_STD, Dense, Down, Up, halved, leaky_relu
from causalgan_jax.generators.vae.layers import GatedShift, gaussian
from causalgan_jax.stage import Pmean

GATED_LEVELS = 3  # the coarsest ones, where labels and detail enter
DETAIL_CHANNELS = {1: 8, 2: 4}  # by level
MIN_CHANNELS = 16
PICTURE_GAIN = 0.3  # of each level's part of the picture
PRIOR_RATE = 0.01  # of the EMA that the prior is

Latents = Float[Array, "n latent"]
Rows = Float[Array, " n"]


class Inference(NamedTuple):
    """What the encoder finds in pictures."""

    labeler: Features
    latent: Latents  # a draw from the posterior
    mean: Latents
    log_std: Latents
    reconstruction: Pictures


class Prior(NamedTuple):
    """A Gaussian that follows the vectors of real images. They are correlated, so white noise would draw garishly."""

    mean: Float[Array, "1 noise"]
    root: Float[Array, "noise noise"]  # the symmetric square root of the covariance

    @classmethod
    def standard(cls, size: int) -> "Prior":
        return cls(jnp.zeros((1, size)), jnp.eye(size))

    def vectors(self, noise: ImageNoise) -> ImageNoise:
        return self.mean + noise @ self.root

    def noise(self, vectors: ImageNoise) -> ImageNoise:
        return (vectors - self.mean) @ jnp.linalg.inv(self.root)

    def updated(self, vectors: ImageNoise, pmean: Pmean) -> "Prior":
        """A step towards this batch's moments. The root is at rest when its square is the covariance."""
        centred = vectors - self.mean
        shift, covariance = pmean((centred.mean(0, keepdims=True), centred.T @ centred / len(centred)))
        return Prior(
            mean=self.mean + PRIOR_RATE * shift,
            root=self.root + PRIOR_RATE * (covariance - self.root @ self.root),
        )


def level_widths(arch: Architecture) -> list[int]:
    return [max(8 * arch.width >> level, min(MIN_CHANNELS, arch.width)) for level in range(arch.levels)]


class Encoder(nn.Module):
    architecture: Architecture
    noise_size: int

    @nn.compact
    def __call__(
        self, pictures: Pictures, width: int, features_for: Callable[[Features], Features]
    ) -> tuple[list[Maps], Features, Features, tuple[Array, Array]]:
        """Each level's maps, the label outputs, the labels that `features_for` makes of them, and the posterior."""
        arch = self.architecture
        pictures = arch.to_canvas(pictures).astype(arch.dtype)
        maps: list[Maps] = []
        for level, channels in reversed(list(enumerate(level_widths(arch)))):
            x = Down(arch, channels, 0.5 if maps else RELU_STD, name=f"from_picture{level}")(pictures)
            if maps:
                x += Down(arch, channels, RELU_STD, name=f"down{level}")(maps[0])
            maps.insert(0, leaky_relu(x))
            pictures = halved(pictures)

        summary = flatten(maps[0])
        outputs = Dense(arch, width, 0, name="labeler")(summary)
        features = features_for(outputs)
        x = Dense(arch, 2 * self.noise_size, 0.5, name="summary")(summary)
        x += Dense(arch, 2 * self.noise_size, 0.1, name="labels")(features)
        hidden = nn.silu(Dense(arch, 16 * arch.width, name="expand")(x))
        x += Dense(arch, 2 * self.noise_size, 0.3, name="contract")(hidden)
        return maps, outputs, features, gaussian(x, 1.5)


class DetailEncoder(nn.Module):
    """The posterior of one level's detail, from what the decoder has drawn so far and what the encoder saw."""

    architecture: Architecture
    channels: int

    @nn.compact
    def __call__(self, drawn: Maps, seen: Maps) -> tuple[Maps, Maps]:
        arch = self.architecture
        x = leaky_relu(Dense(arch, drawn.shape[-1], RELU_STD)(jnp.concatenate([drawn, seen], axis=-1)))
        return gaussian(Dense(arch, 2 * self.channels, 0.3)(x), 0.7)


class Decoder(nn.Module):
    architecture: Architecture
    numeric: tuple[int, ...]  # the features of continuous labels

    @nn.compact
    def __call__(
        self, vector: ImageNoise, features: Features, detail: Callable[[int, Maps], Maps], detailed: Rows
    ) -> Pictures:
        """`detail(level, maps so far)` gives a detail map, which only `detailed` rows use. Nothing is clipped."""
        arch = self.architecture
        widths = level_widths(arch)
        x = nn.silu(Dense(arch, 16 * arch.width, name="expand")(vector))
        x = vector + Dense(arch, vector.shape[1], 0.5, name="contract")(x)
        x = Dense(arch, arch.grid**2 * widths[0], 0.5, name="seed")(x)
        x = x.reshape(len(x), arch.grid, arch.grid, -1).astype(arch.dtype)

        pictures = None
        for level, channels in enumerate(widths):
            if level:
                x = Up(arch, channels, RELU_STD, name=f"up{level}")(x)
            if level < GATED_LEVELS:
                x = GatedShift(arch, name=f"gates{level}")(x, features)
                if level in DETAIL_CHANNELS:
                    added = Dense(arch, channels, 0.1, name=f"detail{level}")(detail(level, x).astype(x.dtype))
                    x += detailed[:, None, None, None].astype(x.dtype) * added
                inner = leaky_relu(Dense(arch, 2 * channels, RELU_STD, name=f"expand{level}")(x))
                x += Dense(arch, channels, 0.5, name=f"contract{level}")(inner)
            x = leaky_relu(x)
            to_picture = Up(arch, arch.channels, 0.3, name=f"to_picture{level}")
            level_picture = PICTURE_GAIN * to_picture(x).astype(jnp.float32)
            pictures = level_picture if pictures is None else upsample(pictures) + level_picture
        assert pictures is not None
        if self.numeric:
            # A number may scale the whole picture's brightness, which stays true far from the values that were seen.
            gains = self.param("gains", nn.initializers.zeros, (len(self.numeric), arch.channels))
            pictures += (pictures + 1) * (features[:, self.numeric] @ gains)[:, None, None]
        return arch.from_canvas(pictures)


class Autoencoder(Generator):
    """Its noise is standard normal, and the `prior` turns that into vectors like those of real images."""

    network = "vae"

    def setup(self) -> None:
        arch = self.architecture
        self.encoder = Encoder(arch, self.noise_size)
        self.decoder = Decoder(arch, numeric=tuple(np.flatnonzero(~self.encoding.discrete).tolist()))
        self.detail_encoder = {str(level): DetailEncoder(arch, DETAIL_CHANNELS[level]) for level in self.detail_spans}
        self.prior = self.variable("state", "prior", lambda: Prior.standard(self.noise_size)._asdict())

    @property
    def detail_spans(self) -> dict[int, slice]:
        """Where each level's detail lies in a latent."""
        spans = {}
        start = self.noise_size
        for level, channels in DETAIL_CHANNELS.items():
            if level < self.architecture.levels:
                side = self.architecture.grid * 2**level
                spans[level] = slice(start, start + channels * side**2)
                start = spans[level].stop
        return spans

    @property
    def latent_size(self) -> int:
        return max(span.stop for span in self.detail_spans.values())

    def __call__(self, noise: Float[Array, "n _"], features: Features) -> Pictures:
        """`noise` is a sample's, or a whole latent as `abduct` gives it."""
        n = len(noise)
        if self.is_initializing():  # the encoder needs weights too
            blank = jnp.zeros((n, *self.architecture.image_shape))
            return self.infer(blank, jnp.zeros_like, jnp.zeros((n, self.latent_size)), jnp.ones(n)).reconstruction
        size = self.noise_size
        latent = jnp.pad(noise, ((0, 0), (0, self.latent_size - noise.shape[1])))
        latent = latent.at[:, :size].set(Prior(**self.prior.value).vectors(noise[:, :size]))
        has_detail = jnp.full(n, noise.shape[1] > size)
        return self.decode(latent, features, has_detail).clip(-1, 1)

    def decode(self, latent: Latents, features: Features, detailed: Rows) -> Pictures:
        def detail(level: int, x: Maps) -> Maps:
            return latent[:, self.detail_spans[level]].reshape(*x.shape[:3], -1)

        return self.decoder(latent[:, : self.noise_size], features, detail, detailed)

    def infer(
        self, pictures: Pictures, features_for: Callable[[Features], Features], noise: Latents, detailed: Rows
    ) -> Inference:
        """Encodes and redraws pictures. `noise` draws from the posterior, so zeros give its mean."""
        maps, outputs, features, (mean, log_std) = self.encoder(pictures, self.encoding.width, features_for)
        vector = mean + jnp.exp(log_std) * noise[:, : self.noise_size]
        parts = [(vector, mean, log_std)]

        def detail(level: int, x: Maps) -> Maps:
            mean, log_std = self.detail_encoder[str(level)](x, maps[level])
            drawn = mean + jnp.exp(log_std) * noise[:, self.detail_spans[level]].reshape(mean.shape)
            parts.append((drawn, mean, log_std))
            return drawn

        reconstruction = self.decoder(vector, features, detail, detailed)
        latent, mean, log_std = (jnp.concatenate([*map(flatten, each)], 1) for each in zip(*parts, strict=True))
        return Inference(outputs, latent, mean, log_std, reconstruction)

    def abduct(self, pictures: Pictures, features: Features) -> Latents:
        """The latent from which `__call__` redraws the pictures. Its vector is in the units of a sample's noise."""
        n = len(pictures)
        size = self.noise_size
        latent = self.infer(pictures, lambda _: features, jnp.zeros((n, self.latent_size)), jnp.ones(n)).latent
        return latent.at[:, :size].set(Prior(**self.prior.value).noise(latent[:, :size]))

    def read(self, pictures: Pictures) -> Features:
        return self.encoder(pictures, self.encoding.width, jnp.zeros_like)[1]

    @property
    def noise_sizes(self) -> tuple[int, ...]:
        return self.noise_size, self.latent_size
