"""One image model for samples, and another for real images."""

import dataclasses
from typing import Any

from jaxtyping import Array, ArrayLike, Float

from causalgan_jax.arrays.fields import Fields
from causalgan_jax.arrays.shapes import Codes, Latent, Pictures
from causalgan_jax.generators.editor.model import Editor
from causalgan_jax.generators.shared.model import GeneratorModel
from causalgan_jax.image_model import ImageModel
from causalgan_jax.stage import Tree


@dataclasses.dataclass(frozen=True)
class Pair(ImageModel):
    """Its weights are the sampler's, with the editor's added under the name of the editor's network."""

    sampler: GeneratorModel
    editor: GeneratorModel | Editor

    @property
    def labels(self) -> tuple[str, ...]:  # type: ignore[override]
        return self.sampler.labels

    @property
    def shape(self) -> tuple[int, int, int]:  # type: ignore[override]
        return self.sampler.shape

    def joined_weights(self, sampler_weights: Tree, editor_weights: Tree) -> Tree:
        return sampler_weights | {self.editor.network: editor_weights}

    def editor_weights(self, weights: Tree) -> Tree:
        return weights[self.editor.network]

    def sample_latent(self, weights: Tree, keys: Array) -> Latent:
        return self.sampler.sample_latent(weights, keys)

    def accepts_latent(self, latent: Latent) -> bool:
        return self.sampler.accepts_latent(latent) or self.editor.accepts_latent(latent)

    def decode(self, weights: Tree, latent: Latent, labels: Codes) -> Pictures:
        if self.sampler.accepts_latent(latent):
            return self.sampler.decode(weights, latent, labels)
        return self.editor.decode(self.editor_weights(weights), latent, labels)

    def abduct(self, weights: Tree, images: Pictures, labels: Codes, keys: Array) -> Latent:
        return self.editor.abduct(self.editor_weights(weights), images, labels, keys)

    def read_labels(self, weights: Tree, images: Pictures) -> Codes:
        return self.editor.read_labels(self.editor_weights(weights), images)

    def label_confidence(self, weights: Tree, images: Pictures) -> Float[ArrayLike, "n labels"]:
        return self.editor.label_confidence(self.editor_weights(weights), images)

    def refine_latent(self, weights: Tree, images: Pictures, latent: Latent, labels: Codes, steps: Array) -> Latent:
        return self.editor.refine_latent(self.editor_weights(weights), images, latent, labels, steps)

    def paste(self, photos: Pictures, before: Pictures, after: Pictures) -> Pictures:
        return self.editor.paste(photos, before, after)

    def edit_fields(self, weights: Tree, latent: Latent, labels: Codes) -> Fields | None:
        return self.editor.edit_fields(self.editor_weights(weights), latent, labels)

    def config(self) -> dict[str, Any]:
        return self.sampler.config() | {"editor": self.editor.config()}
