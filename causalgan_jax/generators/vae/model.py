"""The VAE as an image model."""

import dataclasses

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from causalgan_jax.arrays.shapes import Codes, Features, ImageNoise, Pictures
from causalgan_jax.generators.shared import residual
from causalgan_jax.generators.shared.model import GeneratorModel
from causalgan_jax.generators.shared.network import Network, Sizes
from causalgan_jax.generators.vae.autoencoder import Autoencoder
from causalgan_jax.generators.vae.critics import Critics
from causalgan_jax.stage import Tree

NETWORK = Network(Autoencoder, {"gated": Sizes(kernel=4, noise=128)}, Critics)


@dataclasses.dataclass(frozen=True)
class Vae(GeneratorModel):
    """Its generator holds its own encoder. A photograph's latent is longer than a sample's, by its detail."""

    generator: Autoencoder

    def abduct(self, weights: Tree, images: Pictures, labels: Codes, keys: Array) -> ImageNoise:
        features = self.generator.encoding.features(labels)
        return jnp.asarray(self.generator.apply(weights["generator"], images, features, method="abduct"))

    def read_labels(self, weights: Tree, images: Pictures) -> Codes:
        return self.generator.encoding.predict(self._label_outputs(weights, images))

    def label_confidence(self, weights: Tree, images: Pictures) -> Float[ArrayLike, "n labels"]:
        return self.generator.encoding.confidence(self._label_outputs(weights, images))

    def _label_outputs(self, weights: Tree, images: Pictures) -> Features:
        return jnp.asarray(self.generator.apply(weights["generator"], images, method="read"))

    def paste(self, photos: Pictures, before: Pictures, after: Pictures) -> Pictures:
        after = residual.without_spill(before, after, keep_faint=True)
        return residual.carry_over(photos, before, after)
