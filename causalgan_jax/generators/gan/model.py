"""The GAN as an image model."""

import dataclasses
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from causalgan_jax.arrays.shapes import Codes, Features, ImageNoise, Pictures
from causalgan_jax.generators.gan.encoder import Encoder
from causalgan_jax.generators.shared import residual
from causalgan_jax.generators.shared.model import GeneratorModel
from causalgan_jax.stage import Tree


@dataclasses.dataclass(frozen=True)
class Gan(GeneratorModel):
    """With an `encoder`, whose variables are then among its weights, it can also edit real images."""

    encoder: Encoder | None = None

    @property
    def can_abduct(self) -> bool:
        return self.encoder is not None

    @property
    def can_read_labels(self) -> bool:
        return self.encoder is not None

    def abduct(self, weights: Tree, images: Pictures, labels: Codes, keys: Array) -> ImageNoise:
        assert self.encoder is not None
        features = self.generator.encoding.features(labels)
        _, noise = self.encoder.read(weights["encoder"], images, lambda _: features)
        return noise

    def read_labels(self, weights: Tree, images: Pictures) -> Codes:
        return self.generator.encoding.predict(self._label_outputs(weights, images))

    def label_confidence(self, weights: Tree, images: Pictures) -> Float[ArrayLike, "n labels"]:
        return self.generator.encoding.confidence(self._label_outputs(weights, images))

    def _label_outputs(self, weights: Tree, images: Pictures) -> Features:
        assert self.encoder is not None
        label_outputs, _ = self.encoder.read(weights["encoder"], images, jnp.zeros_like)
        return label_outputs

    def paste(self, photos: Pictures, before: Pictures, after: Pictures) -> Pictures:
        # Only a gated generator is trained to act locally, so only its faint changes can be taken for spill.
        if self.generator.conditioning == "gated":
            after = residual.without_spill(before, after)
        return residual.carry_over(photos, before, after)

    def config(self) -> dict[str, Any]:
        return super().config() | {"has_encoder": self.encoder is not None}
