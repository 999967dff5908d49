"""A user's generator, prepared to be measured against a run's data and judge."""

import dataclasses
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from causalgan_jax.arrays.resizing import converted
from causalgan_jax.arrays.shapes import Codes, Latent, Pictures
from causalgan_jax.data.dataset import Dataset
from causalgan_jax.errors import RunError
from causalgan_jax.generators.catalogue import BuiltIn
from causalgan_jax.image_model import ImageModel
from causalgan_jax.model.definition import Model
from causalgan_jax.queries import rendering
from causalgan_jax.stage import Tree

CORRECTIONS = 8  # rounds of back-projection, for a photograph that is resized


def require_own_generator(params: Any, of_run: Model) -> None:
    if not isinstance(params, Model) or params.image_model is None or isinstance(params.image_model, BuiltIn):
        raise RunError("params has no generator of your own: give the result of with_generator, or leave it out.")
    if params.labels != of_run.labels:
        raise RunError("params has other labels than this run: make it with with_generator(load(workdir), ...).")


def at_size_of(dataset: Dataset, model: Model) -> Model:
    """The model with images of the data's shape, which is the one that the judge reads."""
    assert dataset.images is not None
    _, side, _, channels = dataset.images.pixels.shape
    inner = rendering.require_image_model(model)
    shape = (side, side, channels)
    if tuple(inner.shape) == shape:
        return model
    resized = Resized(inner, tuple(inner.labels), shape, inner.jittable, inner.batch_size)
    return model.replace(image_model=resized)


@dataclasses.dataclass(frozen=True)
class Resized(ImageModel):
    """An image model whose images are converted to another shape, and whose photographs are converted from it."""

    inner: ImageModel
    labels: tuple[str, ...]
    shape: tuple[int, int, int]
    jittable: bool
    batch_size: int | None

    @property
    def can_abduct(self) -> bool:
        return self.inner.can_abduct

    @property
    def can_paste(self) -> bool:
        return self.inner.can_paste

    def sample_latent(self, weights: Tree, keys: Array) -> Latent:
        return self.inner.sample_latent(weights, keys)

    def decode(self, weights: Tree, latent: Latent, labels: Codes) -> Pictures:
        return converted(jnp.asarray(self.inner.decode(weights, latent, labels)), self.shape)

    def abduct(self, weights: Tree, images: Pictures, labels: Codes, keys: Array) -> Latent:
        return self.inner.abduct(weights, self._for_inner(images), labels, keys)

    def paste(self, photos: Pictures, before: Pictures, after: Pictures) -> Pictures:
        pasted = self.inner.paste(*map(self._for_inner, (photos, before, after)))
        return converted(jnp.asarray(pasted), self.shape)

    def _for_inner(self, pictures: Pictures) -> Any:
        """Resizing there and back blurs, which would count against the model. So what it loses is added again."""
        shape = tuple(self.inner.shape)
        resized = converted(pictures, shape)
        for _ in range(CORRECTIONS):
            lost = pictures - converted(resized, self.shape)
            resized = (resized + converted(lost, shape)).clip(-1, 1)
        return resized if self.jittable else np.array(resized)
