"""The individuals of an audit, in the worlds that it compares."""

import dataclasses
import functools
import itertools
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

Rows = Int[np.ndarray, " n"]


@dataclasses.dataclass(frozen=True)
class Worlds:
    """The individuals, and their labels in each world. Images are drawn when they are asked for.

    The worlds lead from `before` to `after`. In `direct`, only the audited label has changed. In `through CHILD`,
    that child and those before it in the graph's order have responded too, and so has all that they cause.
    """

    model: Model
    people: Samples
    index: int  # of the audited label
    codes: dict[str, Float[np.ndarray, "n labels"]]  # by world
    paths: dict[str, tuple[str, str]]  # each row of the audit, and the two worlds that it compares
    key: Array

    @classmethod
    def of(
        cls, model: Model, people: Samples, index: int, values: Sequence[Any], key: Array, *, by_child: bool
    ) -> "Worlds":
        """`values` are the audited label's, before and after."""
        name = model.graph.names[index]
        labels_only = people.replace(images=None)
        before, after = (counterfactual(model, labels_only, {name: value}) for value in values)

        def with_value_after(samples: Samples) -> Float[np.ndarray, "n labels"]:
            codes = np.array(samples.codes)
            codes[:, index] = np.asarray(after.codes)[:, index]
            return codes

        codes = {"before": np.asarray(before.codes), "direct": with_value_after(before)}
        children = [effect for cause, effect in model.graph.edges() if cause == name and by_child]
        do = {name: values[0]}
        for child in children[:-1]:  # once the last has responded, the world is `after`
            # No later child is a cause of this one, so it already has the value that it has `after`.
            column = model.graph.names.index(child)
            do[child] = model.labels[column].values(np.asarray(after.codes)[:, column])
            codes[f"through {child}"] = with_value_after(counterfactual(model, labels_only, do))
        codes["after"] = np.asarray(after.codes)

        paths = {"total": ("before", "after"), "direct": ("before", "direct"), "indirect": ("direct", "after")}
        steps = itertools.pairwise(list(codes)[1:])
        paths |= {f"through {child}": step for child, step in zip(children, steps, strict=False)}
        return cls(model, people, index, codes, paths, key)

    def draw(self, rows: Rows) -> dict[str, Samples]:
        """These individuals in each world, with their images."""
        people = self.people[rows]
        if people.image_noise is None:
            people = people.replace(image_noise=rendering.draw_latents(self.model, split_key(self.key).images, rows))
        # All go through the model, even with unchanged labels, so that a pair differs by the labels alone.
        return {world: rendering.redrawn(self.model, people, codes[rows]) for world, codes in self.codes.items()}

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
