"""The boundary between the causal model and whatever draws its images."""

import dataclasses
from typing import Any, Self

import numpy as np
from jaxtyping import Array, ArrayLike, Float

from causalgan_jax.arrays.fields import Fields
from causalgan_jax.arrays.shapes import Codes, Latent, Pictures
from causalgan_jax.stage import Tree


class ImageModel:
    """A conditional image model, which `with_generator` puts under a controller.

    Write a subclass as a frozen dataclass, so that it is hashable and its fields are its JSON config. The weights are
    passed to each method and are not kept in the object. An image or latent must not depend on the other rows'
    images or labels, and all noise must come from the latent or the keys.

    Attributes:
        labels: the names of the labels that it reads. The methods' `labels` are float32 `[n, len(labels)]` in this
            order: a numeric label in its own units, and a category as its position in `Model.labels[i].categories`.
        shape: `(side, side, channels)` of an image, with 1 or 3 channels.
        jittable: whether JAX can trace the methods. If not, they get NumPy arrays and run outside `jit`.
        batch_size: the most rows that a method gets at once. A jittable model always gets that many, so that it is
            compiled once. By default the size suits a small network.
    """

    labels: tuple[str, ...]
    shape: tuple[int, int, int]
    jittable: bool = True
    batch_size: int | None = None

    def sample_latent(self, weights: Tree, keys: Array) -> Latent:
        """A draw from the prior for each of the `n` JAX keys: any pytree whose arrays have `n` rows."""
        raise NotImplementedError(f"{type(self).__name__} must define sample_latent.")

    def decode(self, weights: Tree, latent: Latent, labels: Codes) -> Pictures:
        """Float images `[n, *shape]` from -1 to 1. A counterfactual is the same latent under other labels."""
        raise NotImplementedError(f"{type(self).__name__} must define decode.")

    def abduct(self, weights: Tree, images: Pictures, labels: Codes, keys: Array) -> Latent:
        """Optional, for `encode`: the latent that explains real images, given their labels."""
        raise NotImplementedError

    def read_labels(self, weights: Tree, images: Pictures) -> Codes:
        """Optional: the labels that real images show. Without it, the run's own model reads them, if it can."""
        raise NotImplementedError

    def label_confidence(self, weights: Tree, images: Pictures) -> Float[ArrayLike, "n labels"]:
        """Optional, for `causalgan label`: the probability of each value that `read_labels` gives.

        It is NaN for a numeric label, and by default for all.
        """
        return np.full((len(images), len(self.labels)), np.nan, np.float32)

    def refine_latent(self, weights: Tree, images: Pictures, latent: Latent, labels: Codes, steps: Array) -> Latent:
        """Optional, for `encode(refine=steps)`: the latent from `abduct`, after so many steps of optimisation."""
        raise NotImplementedError

    def paste(self, photos: Pictures, before: Pictures, after: Pictures) -> Pictures:
        """Optional: the edited photographs, given the model's images under their factual and their new labels.

        All three have the model's size. By default the edit is `after` itself.
        """
        return after

    def edit_fields(self, weights: Tree, latent: Latent, labels: Codes) -> Fields | None:
        """Only for the built-in editor: the fields with which it edits a photograph at its own size."""
        return None

    def accepts_latent(self, latent: Latent) -> bool:
        """Optional, for `render`: whether `decode` takes this latent, if its shapes are not `sample_latent`'s."""
        return False

    def config(self) -> dict[str, Any]:
        """What `save` records, as JSON values. By default, the fields of the dataclass."""
        return dataclasses.asdict(self) if dataclasses.is_dataclass(self) else {}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        """The inverse of `config`. By default the fields are passed by name, with lists as tuples."""
        return cls(**{name: _as_tuples(value) for name, value in config.items()})

    def weights_like(self) -> Tree:
        """Optional: a pytree with the weights' structure, which `load` needs if they hold classes of your own."""
        return None

    @property
    def can_abduct(self) -> bool:
        return type(self).abduct is not ImageModel.abduct

    @property
    def can_read_labels(self) -> bool:
        return type(self).read_labels is not ImageModel.read_labels

    @property
    def can_refine(self) -> bool:
        return type(self).refine_latent is not ImageModel.refine_latent

    @property
    def can_paste(self) -> bool:
        return type(self).paste is not ImageModel.paste


def _as_tuples(value: Any) -> Any:
    return tuple(map(_as_tuples, value)) if isinstance(value, list) else value
