"""The individuals of an audit, in the three worlds that it compares."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Array, Float, Int

from causalgan_jax.arrays.shapes import Codes, Pixels
from causalgan_jax.image_model import ImageModel
from causalgan_jax.model.definition import Model
from causalgan_jax.queries import rendering
from causalgan_jax.queries.counterfactuals import counterfactual
from causalgan_jax.queries.keys import split_key
from causalgan_jax.queries.samples import Samples
from causalgan_jax.stage import Tree

# In the world `direct`, the audited label has its second value, and all other labels are as they were `before`.
WORLDS = ("before", "direct", "after")

Rows = Int[np.ndarray, " n"]


@dataclasses.dataclass(frozen=True)
class Worlds:
    """The individuals, and their labels in each of `WORLDS`. Images are drawn when they are asked for."""

    model: Model
    people: Samples
    index: int  # of the audited label
    codes: Float[np.ndarray, "worlds n labels"]
    key: Array

    @classmethod
    def of(cls, model: Model, people: Samples, index: int, values: Sequence[Any], key: Array) -> "Worlds":
        """`values` are the audited label's, before and after."""
        name = model.graph.names[index]
        labels_only = people.replace(images=None)
        before, after = (np.asarray(counterfactual(model, labels_only, {name: value}).codes) for value in values)
        direct = before.copy()
        direct[:, index] = after[:, index]
        return cls(model, people, index, np.stack([before, direct, after]), key)

    def draw(self, rows: Rows) -> dict[str, Samples]:
        """These individuals in each world, with their images."""
        people = self.people[rows]
        latent = people.image_noise
        if latent is None:
            latent = rendering.draw_latents(self.model, split_key(self.key).images, rows)
        drawn = {}
        for world, codes in zip(WORLDS, self.codes[:, rows], strict=True):
            # All go through the model, even with unchanged labels, so that a pair differs by the labels alone.
            images = rendering.draw_images(self.model, latent, codes, people.origin)
            drawn[world] = people.replace(codes=codes, image_noise=latent, images=images)
        return drawn

    def edits_seen(self, before: Samples, after: Samples) -> float | None:
        """The fraction of pairs in which the image model itself reads the label as changed, if it can read it."""
        model = self.model
        if not rendering.require_image_model(model).can_read_labels or self.index not in model.image_columns:
            return None
        read_before = self._read_label(before)
        read_after = self._read_label(after)
        set_before = before.codes[:, self.index]
        set_after = after.codes[:, self.index]
        if model.labels[self.index].discrete:
            return float(np.mean((read_before == set_before) & (read_after == set_after)))
        # A number counts as changed if its reading moves more than half of the way.
        change = set_after - set_before
        return float(np.mean((read_after - read_before) * change > np.square(change) / 2))

    def _read_label(self, samples: Samples) -> Float[np.ndarray, " n"]:
        read = functools.partial(rendering.apply, _read_labels)
        codes = np.asarray(rendering.for_each_row(read, self.model, samples.images))
        return codes[:, list(self.model.image_columns).index(self.index)]


def _read_labels(image_model: ImageModel, weights: Tree, pixels: Pixels) -> Codes:
    return image_model.read_labels(weights, rendering.pictures_for(image_model, pixels))
