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
from causalgan_jax.gan.layers import Architecture, Maps, flatten
from causalgan_jax.gan.network import Generator
from causalgan_jax.gan.networks.vae.layers import (
    RELU_SPREAD,
    Dense,
    Down,
    GatedShift,
    Up,
    gaussian,
    halved,
    rectified,
)
from causalgan_jax.stage import Pmean

GATED_LEVELS = 3  # the coarsest ones, where labels and detail enter
DETAIL_CHANNELS = {1: 8, 2: 4}  # by level
MIN_CHANNELS = 16
PICTURE_GAIN, BRIGHTNESS_GAIN = 0.3, 1.0
PRIOR_RATE = 0.01

Latents = Float[Array, "n latent"]
Rows = Float[Array, " n"]


class Inference(NamedTuple):
    """What the encoder finds in pictures."""

    labeler: Features
    latent: Latents  # a draw from the posterior
    mean: Latents
    log_spread: Latents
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
        return Prior(self.mean + PRIOR_RATE * shift, self.root + PRIOR_RATE * (covariance - self.root @ self.root))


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
        arch, hidden, maps = self.architecture, 16 * self.architecture.width, list[Maps]()
        pictures = jnp.pad(pictures, ((0, 0), arch.margin, arch.margin, (0, 0))).astype(arch.dtype)
        for level, channels in reversed(list(enumerate(level_widths(arch)))):
            x = Down(arch, channels, 0.5 if maps else RELU_SPREAD, name=f"from_picture{level}")(pictures)
            if maps:
                x += Down(arch, channels, RELU_SPREAD, name=f"down{level}")(maps[0])
            maps, pictures = [rectified(x), *maps], halved(pictures)
        summary = flatten(maps[0])
        outputs = Dense(arch, width, 0, name="labeler")(summary)
        features = features_for(outputs)
        x = Dense(arch, 2 * self.noise_size, 0.5, name="summary")(summary)
        x += Dense(arch, 2 * self.noise_size, 0.1, name="labels")(features)
        x += Dense(arch, 2 * self.noise_size, 0.3, name="contract")(nn.silu(Dense(arch, hidden, name="expand")(x)))
        return maps, outputs, features, gaussian(x, 1.5)


class DetailEncoder(nn.Module):
    """The posterior of one level's detail, from what the decoder has drawn so far and what the encoder saw."""

    architecture: Architecture
    channels: int

    @nn.compact
    def __call__(self, drawn: Maps, seen: Maps) -> tuple[Maps, Maps]:
        arch = self.architecture
        x = rectified(Dense(arch, drawn.shape[-1], RELU_SPREAD)(jnp.concatenate([drawn, seen], axis=-1)))
        return gaussian(Dense(arch, 2 * self.channels, 0.3)(x), 0.7)


class Decoder(nn.Module):
    architecture: Architecture
    numeric: tuple[int, ...]  # the features of continuous labels

    @nn.compact
    def __call__(
        self, vector: ImageNoise, features: Features, detail: Callable[[int, Maps], Maps], detailed: Rows
    ) -> Pictures:
        """`detail(level, maps so far)` gives a detail map, which only `detailed` rows use. Nothing is clipped."""
        arch, widths = self.architecture, level_widths(self.architecture)
        x = nn.silu(Dense(arch, 16 * arch.width, name="expand")(vector))
        x = vector + Dense(arch, vector.shape[1], 0.5, name="contract")(x)
        x = Dense(arch, arch.grid**2 * widths[0], 0.5, name="seed")(x)
        x, pictures = x.reshape(len(x), arch.grid, arch.grid, -1).astype(arch.dtype), None
        for level, channels in enumerate(widths):
            if level:
                x = Up(arch, channels, RELU_SPREAD, name=f"up{level}")(x)
            if level < GATED_LEVELS:
                x = GatedShift(arch, name=f"gates{level}")(x, features)
                if level in DETAIL_CHANNELS:
                    added = Dense(arch, channels, 0.1, name=f"detail{level}")(detail(level, x).astype(x.dtype))
                    x += detailed[:, None, None, None].astype(x.dtype) * added
                inner = rectified(Dense(arch, 2 * channels, RELU_SPREAD, name=f"expand{level}")(x))
                x += Dense(arch, channels, 0.5, name=f"contract{level}")(inner)
            x = rectified(x)
            own = PICTURE_GAIN * Up(arch, arch.channels, 0.3, name=f"to_picture{level}")(x).astype(jnp.float32)
            pictures = own if pictures is None else upsample(pictures) + own
        assert pictures is not None
        if self.numeric:
            # A number may scale the whole picture's brightness, which stays true far from the values that were seen.
            gains = self.param("gains", nn.initializers.zeros, (len(self.numeric), arch.channels))
            pictures += (pictures + 1) * (BRIGHTNESS_GAIN * features[:, self.numeric] @ gains)[:, None, None]
        start = arch.margin[0]
        return pictures[:, start : start + arch.size, start : start + arch.size]


class Vae(Generator):
    """Its noise is standard normal, and the `prior` turns that into vectors like those of real images."""

    network = "vae"

    def setup(self) -> None:
        arch, numeric = self.architecture, tuple(np.flatnonzero(~self.encoding.discrete).tolist())
        self.encoder, self.decoder = Encoder(arch, self.noise_size), Decoder(arch, numeric)
        self.detail_encoder = {str(level): DetailEncoder(arch, DETAIL_CHANNELS[level]) for level in self.detail_spans}
        self.prior = self.variable("state", "prior", lambda: Prior.standard(self.noise_size)._asdict())

    @property
    def detail_spans(self) -> dict[int, slice]:
        """Where each level's detail lies in a latent."""
        spans, start = {}, self.noise_size
        for level, channels in DETAIL_CHANNELS.items():
            if level < self.architecture.levels:
                spans[level] = slice(start, start := start + channels * (self.architecture.grid << level) ** 2)
        return spans

    @property
    def latent_size(self) -> int:
        return max(span.stop for span in self.detail_spans.values())

    def __call__(self, noise: Float[Array, "n _"], features: Features) -> Pictures:
        """`noise` is a sample's, or a whole latent as `abduct` gives it."""
        n, arch = len(noise), self.architecture
        if self.is_initializing():
            blank = jnp.zeros((n, arch.size, arch.size, arch.channels))
            return self.infer(blank, jnp.zeros_like, jnp.zeros((n, self.latent_size)), jnp.ones(n)).reconstruction
        latent = jnp.pad(noise, ((0, 0), (0, self.latent_size - noise.shape[1])))
        latent = latent.at[:, : self.noise_size].set(Prior(**self.prior.value).vectors(noise[:, : self.noise_size]))
        return self.decode(latent, features, jnp.full(n, noise.shape[1] > self.noise_size)).clip(-1, 1)

    def decode(self, latent: Latents, features: Features, detailed: Rows) -> Pictures:
        def detail(level: int, x: Maps) -> Maps:
            return latent[:, self.detail_spans[level]].reshape(*x.shape[:3], -1)

        return self.decoder(latent[:, : self.noise_size], features, detail, detailed)

    def infer(
        self, pictures: Pictures, features_for: Callable[[Features], Features], noise: Latents, detailed: Rows
    ) -> Inference:
        """Encodes and redraws pictures. `noise` draws from the posterior, so zeros give its mean."""
        maps, outputs, features, (mean, log_spread) = self.encoder(pictures, self.encoding.width, features_for)
        vector = mean + jnp.exp(log_spread) * noise[:, : self.noise_size]
        parts = [(vector, mean, log_spread)]

        def detail(level: int, x: Maps) -> Maps:
            mean, log_spread = self.detail_encoder[str(level)](x, maps[level])
            drawn = mean + jnp.exp(log_spread) * noise[:, self.detail_spans[level]].reshape(mean.shape)
            parts.append((drawn, mean, log_spread))
            return drawn

        reconstruction = self.decoder(vector, features, detail, detailed)
        latent, mean, log_spread = (jnp.concatenate([*map(flatten, each)], 1) for each in zip(*parts, strict=True))
        return Inference(outputs, latent, mean, log_spread, reconstruction)

    def abduct(self, pictures: Pictures, features: Features) -> Latents:
        """The latent from which `__call__` redraws the pictures. Its vector is in the units of a sample's noise."""
        n, size = len(pictures), self.noise_size
        latent = self.infer(pictures, lambda _: features, jnp.zeros((n, self.latent_size)), jnp.ones(n)).latent
        return latent.at[:, :size].set(Prior(**self.prior.value).noise(latent[:, :size]))

    def read(self, pictures: Pictures) -> Features:
        return self.encoder(pictures, self.encoding.width, jnp.zeros_like)[1]

    @property
    def noise_sizes(self) -> tuple[int, ...]:
        return self.noise_size, self.latent_size
