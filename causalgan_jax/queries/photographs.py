"""Real photographs as individuals of the model."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, UInt8

from causalgan_jax import sheets
from causalgan_jax.arrays.chunks import in_chunks
from causalgan_jax.arrays.shapes import Codes, Features, ImageNoise, LabelNoise, Pixels
from causalgan_jax.controller import sampling
from causalgan_jax.controller.evidence import Assignment
from causalgan_jax.data.images import fit_image
from causalgan_jax.errors import QueryError
from causalgan_jax.gan import encoder
from causalgan_jax.gan.layers import to_pictures
from causalgan_jax.model.definition import Model
from causalgan_jax.queries import rendering
from causalgan_jax.queries.keys import split_key
from causalgan_jax.queries.questions import assigned_codes
from causalgan_jax.queries.samples import Origin, Samples
from causalgan_jax.stage import keys_for

# Small, because a single photograph pays for a whole chunk at every step of refinement.
CHUNK = 4


def encode(
    params: Model,
    photos: UInt8[ArrayLike, "n height width channels"],
    labels: Any = None,
    *,
    refine: int = 0,
    key: Array | None = None,
) -> Samples:
    """Photographs as `Samples` that `counterfactual` accepts.

    `labels` maps names to values, one for all or one each, or is a DataFrame; labels that it leaves out are
    predicted. `refine` adds steps of gradient descent on the image noise. Photographs that are not of the
    model's size are cropped and scaled as in training. The key draws the labels' noise from its posterior.
    """
    pixels = _fitted(params, photos)
    if not isinstance(refine, int) or refine < 0:
        raise QueryError(f"refine={refine!r} cannot work: give a number of steps, 0 or more.")
    given, is_given = assigned_codes(params.labels, _as_assignment(labels), len(pixels))
    abduct = functools.partial(_abduct, rendering.drawing_part(params), split_key(key).labels, refine)
    codes, label_noise, image_noise = in_chunks(abduct, np.arange(len(pixels)), pixels, given, is_given, size=CHUNK)
    images = jax.device_put(pixels)
    untouched = jnp.zeros(codes.shape, bool)
    return Samples(params.labels, codes, untouched, label_noise, image_noise, images, Origin(images, codes))


def photo_format(model: Model) -> dict[str, Any]:
    """The `size`, `crop` and `channels` with which the training images were read."""
    if model.encoder is None:
        raise QueryError("This model has no encoder: train it on with gan.steps and encoder.steps above 0.")
    form = model.encoder.architecture
    return {"size": form.size, "crop": model.crop, "channels": form.channels}


def _as_assignment(labels: Any) -> Assignment | None:
    return labels.to_dict("list") if hasattr(labels, "columns") else labels


def _fitted(model: Model, photos: Any) -> Any:
    form = photo_format(model)
    photos = photos if isinstance(photos, jax.Array) else np.asarray(photos)
    if photos.dtype != np.uint8 or photos.ndim != 4 or photos.shape[3] not in (1, 3, 4) or not photos.size:
        raise QueryError(
            f"The photos are {photos.dtype} of shape {photos.shape}: give uint8 [n, height, width, channels], "
            "and photo[None] for a single one."
        )
    if photos.shape[1:] == (form["size"], form["size"], form["channels"]):
        return photos
    return np.stack([fit_image(sheets.picture(photo), **form) for photo in photos])


@jax.jit
def _abduct(
    model: Model,
    key: Array,
    steps: Array,
    numbers: Array,
    pixels: Pixels,
    given: Codes,
    is_given: Bool[Array, "n labels"],
) -> tuple[Codes, LabelNoise, ImageNoise]:
    assert model.encoder is not None and model.generator is not None
    encoding, columns = model.generator.encoding, model.generator_columns

    def codes_for(outputs: Features) -> Codes:
        return jnp.where(is_given, given, given.at[:, columns].set(encoding.predict(outputs)))

    photos = to_pictures(pixels)
    outputs, noise = model.encoder.read(
        model.encoder_params, photos, lambda outputs: encoding.features(codes_for(outputs)[:, columns])
    )
    codes = codes_for(outputs)
    noise = encoder.refine(functools.partial(rendering.generate, model), photos, noise, codes, steps)
    drawn = sampling.draw(model.controller, model.controller_params, keys_for(key, numbers), codes, codes, False)
    return codes, drawn.noise, noise
