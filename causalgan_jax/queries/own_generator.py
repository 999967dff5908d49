"""Putting a user's own image model under a trained controller."""

import functools
import numbers
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Int

from causalgan_jax.arrays.shapes import Codes, Latent, Pixels
from causalgan_jax.errors import QueryError
from causalgan_jax.image_model import ImageModel
from causalgan_jax.labels.names import position
from causalgan_jax.model.definition import Model
from causalgan_jax.queries import rendering
from causalgan_jax.queries.label_reader import with_reader_of
from causalgan_jax.queries.questions import sample
from causalgan_jax.queries.samples import Samples
from causalgan_jax.stage import Tree, keys_for

TRIAL_IMAGES = 16
MAX_ROUNDING = 0.25  # grey levels, on average over an image: an accelerator may not round alike twice

Rows = Int[np.ndarray, " n"]


def with_generator(params: Model, image_model: ImageModel, weights: Tree) -> Model:
    """The same controller above another image model.

    A few images are drawn at once, to check their shape and range, that they repeat, and that none depends on another.
    If the image model has `abduct` but no `read_labels`, the built-in model of `params` is kept to read photographs'
    labels, and `save` writes it too.

    Args:
        params: a trained model, with or without images.
        image_model: an instance of your subclass of `ImageModel`.
        weights: any pytree of arrays or PyTorch tensors, which is passed to its methods and which `save` writes.

    Returns:
        A new model, for every function that takes one.
    """
    if not isinstance(image_model, ImageModel):
        raise QueryError(f"{image_model!r} is no instance of an ImageModel: subclass it, and pass Mine(), not Mine.")
    name = type(image_model).__name__
    try:
        hash(image_model)
    except TypeError:
        raise QueryError(f"{name} is not hashable: make it a frozen dataclass, with tuples for lists.") from None
    labels = getattr(image_model, "labels", None)
    if not isinstance(labels, tuple | list) or _has_repeats([position(label, params.graph.names) for label in labels]):
        raise QueryError(f"{name}.labels is {labels!r}: give a tuple that names each label that it reads once.")
    shape = tuple(getattr(image_model, "shape", ()))
    if len(shape) != 3 or shape[0] != shape[1] or shape[2] not in (1, 3):
        raise QueryError(f"{name}.shape is {shape}: give (side, side, channels), for squares with 1 or 3 channels.")
    batch_size = image_model.batch_size
    if batch_size is not None and (not isinstance(batch_size, numbers.Integral) or batch_size < 1):
        raise QueryError(f"{name}.batch_size is {batch_size!r}: give a whole number of images, at least 1.")
    model = with_reader_of(params, params.replace(image_model=image_model, image_weights=weights))
    people = jax.device_get(sample(model, n=TRIAL_IMAGES, key=jax.random.key(0)))
    if people.images.min() >= 127 and np.ptp(people.images) > 64:
        raise QueryError(f"{name}.decode gave no value below 0, as if its range were 0 to 1: return 2 * images - 1.")
    _try_contract(model, people[:batch_size])  # rows can affect each other only within one batch
    return model


def _has_repeats(positions: list[int]) -> bool:
    return len(set(positions)) < len(positions)


def _try_contract(model: Model, people: Samples) -> None:
    """If a method breaks it, a counterfactual differs from its original by more than the labels."""
    image_model = rendering.require_image_model(model)
    name = type(image_model).__name__
    key = jax.random.key(0)
    everyone = np.arange(len(people))

    def decoded(rows: Rows) -> Pixels:
        return rendering.draw_images(model, people[rows].image_noise, people[rows].codes)

    def sampled(rows: Rows) -> Pixels:
        return rendering.draw_images(model, rendering.draw_latents(model, key, everyone), people[rows].codes)

    def reconstructed(rows: Rows) -> Pixels:
        arrays = people[rows].images, people[rows].codes[:, model.image_columns], everyone
        latent = rendering.for_each_row(functools.partial(rendering.apply, _abduct), model, *arrays, shared=(key,))
        return rendering.draw_images(model, latent, people[rows].codes)

    # Every trial has a batch of one size, which rounds alike.
    _require_pure(decoded, everyone, f"{name}.decode", "the latent")
    if _differ(np.asarray(decoded(everyone[::-1]))[::-1], people.images):
        raise QueryError(f"{name}.decode gave a result that depends on its place in the batch: {_cure('the latent')}.")
    _require_pure(sampled, everyone, f"{name}.sample_latent", "the keys")
    if image_model.can_abduct:
        _require_pure(reconstructed, everyone, f"{name}.abduct", "the keys")


def _require_pure(draw: Callable[[Rows], Pixels], rows: Rows, method: str, source: str) -> None:
    pixels = np.asarray(draw(rows))
    if _differ(pixels, draw(rows)):
        raise QueryError(f"{method} gave two results for the same input: {_cure(source)}.")
    kept = rows < len(rows) / 4
    if _differ(pixels[kept], np.asarray(draw(np.where(kept, rows, 0)))[kept]):
        raise QueryError(f"{method} gave a result that depends on the other rows: {_cure(source)}.")


def _differ(first: Any, second: Any) -> bool:
    differences = np.abs(np.asarray(first, np.float32) - np.asarray(second)).mean((1, 2, 3))
    return bool(differences.max() > MAX_ROUNDING)


def _cure(source: str) -> str:
    return f"take all noise from {source}, and turn off dropout and batch statistics"


def _abduct(image_model: ImageModel, weights: Tree, key: Array, pixels: Pixels, labels: Codes, rows: Any) -> Latent:
    pictures = rendering.pictures_for(image_model, pixels)
    latent = image_model.abduct(weights, pictures, labels, keys_for(key, rows))
    return rendering.checked_latent(image_model, "abduct", latent, len(rows))
