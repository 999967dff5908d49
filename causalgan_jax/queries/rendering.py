"""Images for individuals whose labels and noise are known."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from causalgan_jax.arrays.chunks import in_chunks
from causalgan_jax.arrays.shapes import Codes, ImageNoise, Pictures, Pixels
from causalgan_jax.gan.layers import to_pictures, to_pixels
from causalgan_jax.gan.residual import carry_over, without_spill
from causalgan_jax.model.definition import Model
from causalgan_jax.queries.samples import Origin, Samples
from causalgan_jax.stage import keys_for

CHUNK = 32


def generate(model: Model, noise: ImageNoise, codes: Codes) -> Pictures:
    assert model.generator is not None
    return model.generator.draw(model.generator_params, noise, codes[:, model.generator_columns])


def with_images(model: Model, samples: Samples, key: Array) -> Samples:
    noise = draw_image_noise(model, key, np.arange(len(samples)))
    return samples.replace(image_noise=noise, images=render(model, noise, samples.codes))


def draw_image_noise(model: Model, key: Array, numbers: Int[np.ndarray, " n"]) -> ImageNoise:
    return in_chunks(functools.partial(_draw_noise, drawing_part(model), key), numbers, size=CHUNK)


def render(
    model: Model, noise: ImageNoise, codes: Float[ArrayLike, "n labels"], origin: Origin | None = None
) -> Pixels:
    return in_chunks(functools.partial(_render, drawing_part(model)), noise, codes, origin, size=CHUNK)


def redrawn(model: Model, samples: Samples, codes: Codes) -> Samples:
    """The same individuals with other labels."""
    if samples.images is None or samples.image_noise is None:
        return samples.replace(codes=codes)
    # Copied rather than drawn again, since another device or an enclosing jit may round differently.
    same = (codes == samples.codes).all(1)[:, None, None, None]
    images = jnp.where(same, samples.images, render(model, samples.image_noise, codes, samples.origin))
    return samples.replace(codes=codes, images=images)


def drawing_part(model: Model) -> Model:
    """The model without its table of counts, which need not be sent to the device with every chunk."""
    return model.replace(support=None)


@jax.jit
def _draw_noise(model: Model, key: Array, numbers: Array) -> ImageNoise:
    assert model.generator is not None
    return model.generator.draw_noise(keys_for(key, numbers))


@jax.jit
def _render(model: Model, noise: ImageNoise, codes: Codes, origin: Origin | None) -> Pixels:
    pictures = generate(model, noise, codes)
    if origin is not None:
        likeness = generate(model, noise, origin.codes)
        if model.generator and model.generator.conditioning == "gated":
            pictures = without_spill(likeness, pictures)
        pictures = carry_over(to_pictures(origin.photos), likeness, pictures)
    return to_pixels(pictures)
