"""A trained generator as an `ImageModel`, with one of three ways to encode real images, or none."""

import dataclasses
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Float

from causalgan_jax.arrays.shapes import Codes, ImageNoise, Pictures
from causalgan_jax.errors import RunError
from causalgan_jax.gan import residual
from causalgan_jax.gan.encoder import Encoder, encoder_for, refine
from causalgan_jax.gan.layers import Architecture
from causalgan_jax.gan.network import Generator
from causalgan_jax.gan.networks import NETWORKS
from causalgan_jax.gan.networks.vae.autoencoder import Vae
from causalgan_jax.image_model import ImageModel, resize
from causalgan_jax.labels import kinds
from causalgan_jax.stage import Tree


@dataclasses.dataclass(frozen=True)
class Gan(ImageModel):
    """Its weights are a dict of the variables of the `generator` and, if there is one, of the `encoder`."""

    generator: Generator
    encoder: Encoder | None = None

    @staticmethod
    def of(generator: Generator) -> "Gan":
        """The image model of a generator that has just been trained, with no encoder but its own."""
        return VaeGan(generator) if isinstance(generator, Vae) else Gan(generator)

    @property
    def labels(self) -> tuple[str, ...]:  # type: ignore[override]
        return tuple(label.name for label in self.generator.labels)

    @property
    def shape(self) -> tuple[int, int, int]:  # type: ignore[override]
        architecture = self.generator.architecture
        return architecture.size, architecture.size, architecture.channels

    @property
    def can_abduct(self) -> bool:
        return self.encoder is not None

    can_read_labels = can_abduct

    @property
    def latent_sizes(self) -> tuple[int, ...]:
        """The lengths of the latents that it can draw from."""
        return self.generator.noise_sizes

    def sample_latent(self, weights: Tree, keys: Array) -> ImageNoise:
        return self.generator.draw_noise(keys)

    def decode(self, weights: Tree, latent: ImageNoise, labels: Codes) -> Pictures:
        return self.generator.computing(convolutions="autodiff").draw(weights["generator"], latent, labels)

    def abduct(self, weights: Tree, images: Pictures, labels: Codes, keys: Array) -> ImageNoise:
        assert self.encoder is not None
        return self.encoder.read(weights["encoder"], images, lambda _: self.generator.encoding.features(labels))[1]

    def read_labels(self, weights: Tree, images: Pictures) -> Codes:
        assert self.encoder is not None
        return self.generator.encoding.predict(self.encoder.read(weights["encoder"], images, jnp.zeros_like)[0])

    def refine(self, weights: Tree, images: Pictures, latent: ImageNoise, labels: Codes, steps: Array) -> ImageNoise:
        """The latent after some steps of gradient descent on the reconstruction loss."""
        return refine(lambda noise: self.generator.draw(weights["generator"], noise, labels), images, latent, steps)

    def paste(self, photos: Float[Any, "n large large channels"], before: Pictures, after: Pictures) -> Pictures:
        """Keeps the residual, which is what the generator misses of a photograph, except where the edit acts."""
        side, small = photos.shape[1], after.shape[1]
        if side != small:
            detail = photos - resize(resize(photos, small), side) if side > small else 0
            replaced = resize(residual.replaced_fraction(after - before), side).clip(0, 1)
            return photos + resize(after - before, side) - replaced * detail
        if self.generator.conditioning == "gated":
            after = residual.without_spill(before, after, keep_faint=isinstance(self.generator, Vae))
        return residual.carry_over(photos, before, after)

    def config(self) -> dict[str, Any]:
        generator = self.generator
        return {
            "network": generator.network,
            "architecture": dataclasses.asdict(generator.architecture),
            "labels": [kinds.to_json(label) for label in generator.labels],
            "noise_size": generator.noise_size,
            "conditioning": generator.conditioning,
            "has_encoder": self.encoder is not None,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "Gan":
        if (name := config["network"]) not in NETWORKS:
            raise RunError(f"The model's network, {name!r}, is unknown to this release: upgrade causalgan-jax.")
        architecture, labels = Architecture(**config["architecture"]), tuple(map(kinds.from_json, config["labels"]))
        generator = NETWORKS[name].generator(architecture, labels, config["noise_size"], config["conditioning"])
        if config.get("has_vae"):
            return GanWithVae(generator)
        return Gan(generator, encoder_for(generator)) if config["has_encoder"] else Gan.of(generator)


@dataclasses.dataclass(frozen=True)
class VaeGan(Gan):
    """A generator that holds its own encoder. A photograph's latent is longer than a sample's, by its detail."""

    generator: Vae
    can_abduct = can_read_labels = True

    def abduct(self, weights: Tree, images: Pictures, labels: Codes, keys: Array) -> ImageNoise:
        features = self.generator.encoding.features(labels)
        return jnp.asarray(self.generator.apply(weights["generator"], images, features, method="abduct"))

    def read_labels(self, weights: Tree, images: Pictures) -> Codes:
        outputs = self.generator.apply(weights["generator"], images, method="read")
        return self.generator.encoding.predict(jnp.asarray(outputs))


@dataclasses.dataclass(frozen=True)
class GanWithVae(Gan):
    """The generator draws samples, and a VAE of the same width draws real images. A latent's length tells them apart.

    Its weights hold the variables of the `generator`, and the weights of the `vae`.
    """

    can_abduct = can_read_labels = True

    @property
    def vae(self) -> Gan:
        arch = self.generator.architecture
        return Gan.of(NETWORKS["vae"].build(arch.size, arch.channels, arch.width, self.generator.labels, "gated"))

    @property
    def latent_sizes(self) -> tuple[int, ...]:
        return self.generator.noise_size, self.vae.latent_sizes[-1]

    def decode(self, weights: Tree, latent: ImageNoise, labels: Codes) -> Pictures:
        if latent.shape[1] == self.generator.noise_size:
            return super().decode(weights, latent, labels)
        return self.vae.decode(weights["vae"], latent, labels)

    def abduct(self, weights: Tree, images: Pictures, labels: Codes, keys: Array) -> ImageNoise:
        return self.vae.abduct(weights["vae"], images, labels, keys)

    def read_labels(self, weights: Tree, images: Pictures) -> Codes:
        return self.vae.read_labels(weights["vae"], images)

    def refine(self, weights: Tree, images: Pictures, latent: ImageNoise, labels: Codes, steps: Array) -> ImageNoise:
        return self.vae.refine(weights["vae"], images, latent, labels, steps)

    def paste(self, photos: Float[Any, "n large large channels"], before: Pictures, after: Pictures) -> Pictures:
        return self.vae.paste(photos, before, after)

    def config(self) -> dict[str, Any]:
        return super().config() | {"has_vae": True}
