"""Real photographs and rows as individuals of the model."""

import functools
import os
from collections.abc import Iterable, Mapping
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, ArrayLike, UInt8
from PIL import Image

from causalgan_jax.arrays.chunks import is_traced, namespace
from causalgan_jax.arrays.shapes import Codes, Latent, Pixels
from causalgan_jax.controller.inference.completion import abduct
from causalgan_jax.controller.inference.evidence import by_position
from causalgan_jax.errors import QueryError
from causalgan_jax.files.paths import PathLike
from causalgan_jax.image_model import ImageModel
from causalgan_jax.model.definition import Model
from causalgan_jax.queries import rendering
from causalgan_jax.queries.keys import fresh_key, split_key
from causalgan_jax.queries.label_reader import with_labels_read
from causalgan_jax.queries.samples import Origin, Samples
from causalgan_jax.queries.sources import read_photos
from causalgan_jax.queries.values import column_of_codes
from causalgan_jax.stage import Tree, keys_for

# On a CPU. It is small because a single photograph pays for a whole chunk at every step of refinement.
CHUNK = 4


def encode(
    params: Model,
    photos: UInt8[ArrayLike, "n height width channels"] | Iterable[ArrayLike | Image.Image | PathLike] | None = None,
    labels: Any = None,
    *,
    refine: int = 0,
    key: Array | None = None,
) -> Samples:
    """Photographs, or just the rows of a table, as `Samples` that `counterfactual` accepts.

    The editor keeps each photograph x itself, and a counterfactual warps, shades and paints it. A VAE or a GAN finds
    the latent z whose picture G(z, l) is most like x, and keeps the residual:

        edit = G(z, l') + (1 - fade) (x - G(z, l)), where fade rises to 1 with |G(z, l') - G(z, l)|

    An `ImageModel` of your own finds z with its `abduct`, and its edit is G(z, l').

    Args:
        params: a model, which for photographs needs an encoder or an `abduct`.
        photos: uint8 `[n, height, width, channels]`, grey `[n, height, width]`, or a list of arrays, PIL images or
            paths of any sizes. They are framed and scaled like the training images.
        labels: a DataFrame, or label -> one value for all or one for each. What is left out or empty is read from
            the photograph, or without one drawn given the rest of the row. Other columns are kept for `audit`.
        refine: steps of gradient descent on each z, after the encoder. The editor needs none.
        key: a JAX key, which draws the labels' noise from its posterior. Without one, each call draws anew.

    Returns:
        `Samples` whose `images` are the photographs at the model's size.
    """
    key = fresh_key(key)
    if photos is None:
        return _individuals(params, _known(params, labels, None)[0], key)
    pixels, sources = read_photos(params, photos)
    codes, from_table = _known(params, labels, len(pixels))
    if sources is not None:
        sources = sources.replace(is_given=~namespace(codes).isnan(codes), **from_table)
    return encode_pixels(params, pixels, codes, refine, key).replace(sources=sources)


def encode_pixels(model: Model, pixels: Pixels, codes: Any, refine: int, key: Array) -> Samples:
    """`encode` for images at the model's size, with codes that are NaN where they must be read from the image."""
    if not isinstance(refine, int) or refine < 0:
        raise QueryError(f"refine={refine!r} cannot work: give a number of steps, 0 or more.")
    codes, latent = _abduct_images(model, pixels, codes, refine, key)
    people = _individuals(model, codes, key)
    images = jax.device_put(pixels)
    fields = rendering.unedited_fields(model, latent, codes)
    return people.replace(image_noise=latent, images=images, origin=Origin(images, people.codes), fields=fields)


def _individuals(model: Model, codes: Codes, key: Array) -> Samples:
    drawn = abduct(model.controller, model.controller_params, codes, split_key(key).labels)
    return Samples.of_draw(model, model.controller, drawn)


def _known(model: Model, labels: Any, n: int | None) -> tuple[Any, dict[str, np.ndarray]]:
    """The labels' codes, with NaN for all that is not given; and what a table adds to `n` photographs' `Sources`."""
    if n is not None and not (hasattr(labels, "columns") or isinstance(labels, str | os.PathLike)):
        columns = [np.full(n, np.nan, np.float32)] * len(model.labels)
        for index, value in by_position(model.labels, labels).items():
            columns[index] = column_of_codes(model.labels[index], value, n)
        return namespace(columns).stack(columns, axis=1), {}
    # pandas is slow to import, and photographs alone do not need it.
    import pandas as pd

    from causalgan_jax.queries.tables import codes_of_table, groups_of_table, records_of_table, table_for, whole_table

    if labels is None:
        raise QueryError("There is nothing to encode: give photos, labels or both.")
    if isinstance(labels, Mapping):
        by_position(model.labels, labels)  # refuses an unknown label, which a table would ignore
        cells = np.broadcast_arrays(*(np.atleast_1d(np.asarray(value, object)) for value in labels.values()))
        labels = pd.DataFrame(dict(zip(labels, cells, strict=True)))
    table = table_for(model, labels)
    codes = codes_of_table(model, table, partial=True)
    if n is None:
        return codes, {}
    if n != len(codes):
        raise QueryError(f"The table has {len(codes):,} rows for {n:,} photos: give one row for each.")
    records = records_of_table(whole_table(table, labels))
    return codes, {"groups": groups_of_table(model, table, codes), "records": records}


def _abduct_images(model: Model, pixels: Pixels, codes: Codes, steps: int, key: Array) -> tuple[Codes, Latent]:
    """The codes with the image model's labels filled in from the images, and the images' latents."""
    image_model = rendering.require_image_model(model)
    name = type(image_model).__name__
    if steps and not image_model.can_refine:
        raise QueryError(f"refine={steps} cannot work, since {name} has no refine_latent: define it, or leave it at 0.")
    codes = with_labels_read(model, pixels, codes)
    columns = model.image_columns
    if not image_model.can_read_labels and not is_traced(codes):
        missing = columns[np.isnan(codes[:, columns]).any(0)]
        if len(missing):
            label = model.graph.names[missing[0]]
            raise QueryError(f"{name} has no read_labels: give {label} for every photo in labels.")

    image_labels, latent = rendering.for_each_row(
        functools.partial(rendering.apply, _read),
        model,
        pixels,
        codes[:, columns],
        np.arange(len(pixels)),
        shared=(split_key(key).images, steps),
        size=CHUNK,
    )
    xp = namespace(codes, image_labels)
    filled = list(xp.asarray(codes).T)
    for index, column in zip(columns, xp.asarray(image_labels).T, strict=True):
        filled[index] = column
    return xp.stack(filled, axis=1), latent


def _read(
    image_model: ImageModel, weights: Tree, key: Array, steps: Array, pixels: Pixels, labels: Codes, numbers: Array
) -> tuple[Codes, Latent]:
    pictures = rendering.pictures_for(image_model, pixels)
    if image_model.can_read_labels:
        read = image_model.read_labels(weights, pictures)
        if np.shape(read) != labels.shape:
            raise QueryError(
                f"{type(image_model).__name__}.read_labels gave the shape {np.shape(read)}: return {labels.shape}."
            )
        xp = namespace(labels)
        labels = xp.where(xp.isnan(labels), xp.asarray(read, np.float32), labels)
    latent = image_model.abduct(weights, pictures, labels, keys_for(key, numbers))
    if image_model.can_refine:
        latent = image_model.refine_latent(weights, pictures, latent, labels, steps)
    return labels, rendering.checked_latent(image_model, "abduct", latent, len(pixels))
