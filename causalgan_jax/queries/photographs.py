"""Real photographs as individuals of the model."""

import functools
from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, UInt8
from PIL import Image

from causalgan_jax.arrays.chunks import in_chunks
from causalgan_jax.arrays.shapes import Codes, Features, ImageNoise, LabelNoise, Pixels
from causalgan_jax.controller import sampling
from causalgan_jax.controller.evidence import Assignment
from causalgan_jax.errors import QueryError
from causalgan_jax.files.paths import PathLike
from causalgan_jax.gan import encoder
from causalgan_jax.gan.layers import to_pictures
from causalgan_jax.model.definition import Model
from causalgan_jax.queries import rendering
from causalgan_jax.queries.framing import framed_all
from causalgan_jax.queries.keys import split_key
from causalgan_jax.queries.questions import assigned_codes
from causalgan_jax.queries.samples import Origin, Samples
from causalgan_jax.stage import keys_for

# Small, because a single photograph pays for a whole chunk at every step of refinement.
CHUNK = 4


def encode(
    params: Model,
    photos: UInt8[ArrayLike, "n height width channels"] | Iterable[ArrayLike | Image.Image | PathLike],
    labels: Any = None,
    *,
    refine: int = 0,
    key: Array | None = None,
) -> Samples:
    """Photographs as `Samples` that `counterfactual` accepts.

    The encoder finds the noise z whose picture G(z, l) is most like each photograph x. What that misses is kept:

        edit = G(z, l') + (1 - fade) (x - G(z, l)), where fade rises to 1 with |G(z, l') - G(z, l)|

    Args:
        params: a model with an encoder.
        photos: uint8 `[n, height, width, channels]`, or a list of arrays, PIL images or paths of any sizes.
            They are cropped and scaled like the training images.
        labels: a DataFrame, or label -> one value for all or one for each. Those left out are predicted.
        refine: steps of gradient descent on each z, after the encoder.
        key: a JAX key, which draws the labels' noise from its posterior.

    Returns:
        `Samples` whose `images` are the photographs at the model's size.
    """
    pixels = framed_all(params, photos)
    if not isinstance(refine, int) or refine < 0:
        raise QueryError(f"refine={refine!r} cannot work: give a number of steps, 0 or more.")
    given, is_given = assigned_codes(params.labels, _as_assignment(labels), len(pixels))
    abduct = functools.partial(_abduct, rendering.drawing_part(params), split_key(key).labels, refine)
    codes, label_noise, image_noise = in_chunks(abduct, np.arange(len(pixels)), pixels, given, is_given, size=CHUNK)
    images = jax.device_put(pixels)
    untouched = jnp.zeros(codes.shape, bool)
    return Samples(params.labels, codes, untouched, label_noise, image_noise, images, Origin(images, codes))


def _as_assignment(labels: Any) -> Assignment | None:
    return labels.to_dict("list") if hasattr(labels, "columns") else labels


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
