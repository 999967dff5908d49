"""The editor as an image model."""

import dataclasses
from typing import Any, NamedTuple, Self, cast

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from causalgan_jax.arrays.fields import Fields
from causalgan_jax.arrays.shapes import Codes, Features, Latent, Pictures
from causalgan_jax.generators.editor.features import SIDE, Stages, frozen_features
from causalgan_jax.generators.editor.networks import FieldNetwork, LabelReader
from causalgan_jax.generators.editor.terms import Terms
from causalgan_jax.generators.shared.layers import Architecture
from causalgan_jax.image_model import ImageModel
from causalgan_jax.labels import kinds
from causalgan_jax.labels.encoding import Encoding
from causalgan_jax.stage import Tree


class Photographs(NamedTuple):
    """The editor's latent."""

    pictures: Pictures
    codes: Codes  # their factual labels


@dataclasses.dataclass(frozen=True)
class Editor(ImageModel):
    """It draws no samples.

    Its weights are a dict: the features' `space`, the real `effects`, and the networks for `fields` and the `reader`.
    """

    network = "editor"
    schema: tuple[kinds.Label, ...]
    size: int
    channels: int
    width: int
    convolutions: str = "autodiff"  # as in `Architecture`; it is not saved

    @property
    def labels(self) -> tuple[str, ...]:  # type: ignore[override]
        return tuple(label.name for label in self.schema)

    @property
    def shape(self) -> tuple[int, int, int]:  # type: ignore[override]
        return self.size, self.size, self.channels

    @property
    def architecture(self) -> Architecture:
        return Architecture(SIDE, self.channels, self.width, convolutions=self.convolutions)

    @property
    def encoding(self) -> Encoding:
        return Encoding(self.schema)

    @property
    def terms(self) -> Terms:
        return Terms(self.encoding)

    @property
    def reader(self) -> LabelReader:
        return LabelReader(self.architecture, self.encoding.width)

    def accepts_latent(self, latent: Latent) -> bool:
        return isinstance(latent, Photographs) and np.shape(latent.pictures)[1:] == self.shape

    def abduct(self, weights: Tree, images: Pictures, labels: Codes, keys: Array) -> Photographs:
        return Photographs(images, labels)

    def read_labels(self, weights: Tree, images: Pictures) -> Codes:
        return self.encoding.predict(self._label_outputs(weights, images))

    def label_confidence(self, weights: Tree, images: Pictures) -> Float[Array, "n labels"]:
        return self.encoding.confidence(self._label_outputs(weights, images))

    def refine_latent(self, weights: Tree, images: Pictures, latent: Latent, labels: Codes, steps: Array) -> Latent:
        """The latent is exact already."""
        return latent

    def decode(self, weights: Tree, latent: Photographs, labels: Codes) -> Pictures:
        return self.edit_fields(weights, latent, labels).resized(self.size).applied_to(latent.pictures)

    def edit_fields(self, weights: Tree, latent: Photographs, labels: Codes) -> Fields:
        stages = frozen_features(weights["space"], self.architecture, latent.pictures)
        effects = self.real_effects(weights["effects"], latent.codes, labels)
        return self.fields_for(weights["fields"], stages, effects, latent.codes, labels)

    def real_effects(self, coefficients: list[Array], old: Codes, new: Codes) -> Stages:
        """The difference between the mean features of real images with the new labels and with the old."""
        change = self.terms(new) - self.terms(old)
        return [jnp.tensordot(change, stage, 1) for stage in coefficients]

    def fields_for(self, variables: Tree, stages: Stages, effects: Stages, old: Codes, new: Codes) -> Fields:
        """A small change is a share of a whole one in its direction. So no change gives fields of exactly zero."""
        share = jnp.minimum(self.encoding.apart(old, new).sum(1), 1)
        to_whole = 1 / jnp.maximum(share, 1e-3)
        whole_effects = [to_whole[:, None, None, None] * effect for effect in effects]
        change = self.described_change(old, new, to_whole)
        fields = cast(Fields, FieldNetwork(self.architecture).apply(variables, stages, whole_effects, change))
        return Fields(*(share[:, None, None, None] * field for field in fields))

    def described_change(self, old: Codes, new: Codes, scale: Float[Array, " n"]) -> Float[Array, "n inputs"]:
        """How far each feature rises, how far it falls, and where it starts."""
        start = self.encoding.features(old)
        step = scale[:, None] * (self.encoding.features(new) - start)
        return jnp.concatenate([2 * jnp.maximum(step, 0), 2 * jnp.maximum(-step, 0), start / 2], axis=1)

    def config(self) -> dict[str, Any]:
        sizes = {"size": self.size, "channels": self.channels, "width": self.width}
        return {"network": self.network, "labels": [kinds.to_json(label) for label in self.schema]} | sizes

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(tuple(map(kinds.from_json, config["labels"])), config["size"], config["channels"], config["width"])

    def _label_outputs(self, weights: Tree, images: Pictures) -> Features:
        stages = frozen_features(weights["space"], self.architecture, images)
        return jnp.asarray(self.reader.apply(weights["reader"], stages))
