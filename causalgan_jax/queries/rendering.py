"""Drawing images through the `ImageModel` boundary, for individuals whose labels are known."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from causalgan_jax.arrays.chunks import across_devices, in_chunks, is_traced, numpy_unless_traced
from causalgan_jax.arrays.fields import Fields
from causalgan_jax.arrays.shapes import Codes, Latent, Pictures, Pixels, to_pictures, to_pixels
from causalgan_jax.controller.inference.evidence import by_position
from causalgan_jax.errors import QueryError
from causalgan_jax.image_model import ImageModel
from causalgan_jax.labels.kinds import Binary, Label
from causalgan_jax.labels.names import canonical
from causalgan_jax.model.definition import Model
from causalgan_jax.queries.regions import restored
from causalgan_jax.queries.samples import Origin, Samples
from causalgan_jax.queries.values import column_of_codes
from causalgan_jax.stage import Tree, keys_for

CHUNK = 32  # on a CPU, for an image model that states no batch size
# A flow or a diffusion model may overshoot -1 to 1, which is clipped. Values beyond this are on another scale.
MAX_PIXEL = 4


def render(params: Model, labels: Any, noise: Latent) -> Pictures:
    """G(noise, labels), with no controller in between.

    Args:
        params: a model with a generator.
        labels: label -> one value for all or one for each, such as `samples.labels`; a DataFrame; or `samples.codes`.
            A 0/1 label may take values in between, and has a gradient, as a numeric one has.
        noise: the image model's latent, such as `samples.image_noise`. The GAN's is standard normal, and may be
            followed by a photograph's detail, as `encode` gives it.

    Returns:
        Float pictures `[n, side, side, channels]`, from -1 to 1.
    """
    image_model = require_image_model(params)
    given_shapes = _row_shapes(noise)
    expected_shapes = _row_shapes(latent_shapes(params))
    if given_shapes != expected_shapes and not image_model.accepts_latent(noise):
        raise QueryError(
            f"Each row of the noise has the shape {given_shapes}: give n rows of the shape {expected_shapes}."
        )
    n = len(jax.tree.leaves(noise)[0])
    if hasattr(labels, "columns"):
        names = set(map(canonical, params.graph.names))
        labels = {title: labels[title].to_numpy() for title in labels if canonical(title) in names}
    if isinstance(labels, Mapping):
        values = by_position(params.labels, labels)
        if missing := set(params.image_columns.tolist()) - set(values):
            raise QueryError(f"{params.labels[min(missing)].name} has no value: the generator needs every label.")
        labels = jnp.stack([_soft_codes(label, values.get(i), n) for i, label in enumerate(params.labels)], axis=1)
    if np.shape(labels) != (n, len(params.labels)):
        raise QueryError(
            f"The labels have the shape {np.shape(labels)}: give a dict, or codes [{n}, {len(params.labels)}]."
        )
    codes = jnp.asarray(labels, jnp.float32)[:, params.image_columns]
    return apply(_decode, image_model, params.image_weights, noise, codes)


def require_image_model(model: Model) -> ImageModel:
    if model.image_model is None:
        raise QueryError("This model has no generator: train it on with gan.steps above 0, or use with_generator.")
    return model.image_model


def with_images(model: Model, samples: Samples, key: Array) -> Samples:
    latent = draw_latents(model, key, np.arange(len(samples)))
    return samples.replace(image_noise=latent, images=draw_images(model, latent, samples.codes))


def draw_latents(model: Model, key: Array, numbers: Int[np.ndarray, " n"]) -> Latent:
    """The latents of the numbered individuals. Each depends on the key and its own number alone."""
    return for_each_row(functools.partial(apply, _sample_latent), model, numbers, shared=(key,))


def draw_images(
    model: Model, latent: Latent, codes: Float[ArrayLike, "n labels"], origin: Origin | None = None
) -> Pixels:
    """`codes` are in the graph's order. With an `origin`, the images are edits of its photographs."""
    return _images_and_fields(model, latent, codes, origin)[0]


def redrawn(model: Model, samples: Samples, codes: Float[ArrayLike, "n labels"]) -> Samples:
    """The individuals with these labels. All go through the image model, also where no label changes."""
    images, fields = _images_and_fields(model, samples.image_noise, codes, samples.origin)
    return samples.replace(codes=codes, images=images, fields=fields)


def unedited_fields(model: Model, latent: Latent, codes: Codes) -> Fields | None:
    """Zeros, so that photographs are a pytree of the same structure before and after an edit."""
    image_model = require_image_model(model)
    if not image_model.jittable:
        return None
    shapes = _jitted(_edit_fields).eval_shape(image_model, model.image_weights, latent, codes[:, model.image_columns])
    return jax.tree.map(lambda like: jax.device_put(np.zeros(like.shape, like.dtype)), shapes)


def _images_and_fields(
    model: Model, latent: Latent, codes: Float[ArrayLike, "n labels"], origin: Origin | None
) -> tuple[Pixels, Fields | None]:
    def image_labels(codes: Any) -> Any:
        return numpy_unless_traced(codes)[:, model.image_columns]

    if origin is not None:
        origin = Origin(origin.photos, image_labels(origin.codes))
    pixels, fields, peaks = for_each_row(functools.partial(apply, _draw), model, latent, image_labels(codes), origin)
    if not is_traced(peaks):
        _require_in_range(model, peak=np.max(np.asarray(peaks)))
    return pixels, fields


def with_labels(model: Model, samples: Samples, codes: Codes) -> Samples:
    """The same individuals with other labels, and the images that follow."""
    if samples.images is None or samples.image_noise is None:
        return samples.replace(codes=codes)
    # Unchanged rows are copied, since another device or an enclosing jit may round differently.
    same = (codes == samples.codes)[:, model.image_columns].all(1)[:, None, None, None]
    drawn = redrawn(model, samples, codes)
    assert drawn.images is not None
    return drawn.replace(images=jnp.where(same, samples.images, restored(drawn.images, samples.kept)))


def latent_shapes(model: Model) -> Latent:
    """The shapes and dtypes of one individual's latent."""
    image_model = require_image_model(model)
    draw = functools.partial(apply, _sample_latent, image_model)
    arguments = (model.image_weights, jax.random.key(0), np.arange(1))
    return jax.eval_shape(draw, *arguments) if image_model.jittable else draw(*arguments)


def apply(function: Callable[..., Any], image_model: ImageModel, weights: Tree, *arguments: Any) -> Any:
    """Calls `function(image_model, weights, *arguments)`, compiled if the image model can be traced."""
    if image_model.jittable:
        return _jitted(function)(image_model, weights, *arguments)
    if is_traced((weights, arguments)):
        raise QueryError(f"{type(image_model).__name__} is not jittable: draw its images outside jit, vmap and grad.")
    return function(image_model, weights, *jax.device_get(arguments))


def for_each_row(
    function: Callable[..., Any], model: Model, *rows: Any, shared: tuple[Any, ...] = (), size: int = CHUNK
) -> Any:
    """Calls `function(image_model, weights, *shared, *rows)` on a chunk of rows at a time.

    A chunk has the image model's `batch_size`, or else `size`.
    """
    image_model = require_image_model(model)
    size = image_model.batch_size or size

    def chunk(constants: tuple[Any, ...], *rows: Any) -> Any:
        return function(image_model, *constants, *rows)

    constants = model.image_weights, *shared
    if image_model.jittable:
        grow = image_model.batch_size is None
        return across_devices(chunk, constants, *rows, size=size, side=image_model.shape[0], grow=grow)
    # Any other model chooses its own device, and needs no chunk filled up to one size.
    return in_chunks(functools.partial(chunk, constants), *rows, size=size, fill=False)


def pictures_for(image_model: ImageModel, pixels: Pixels) -> Any:
    """Floats from -1 to 1, in the kind of array that the image model takes."""
    return to_pictures(pixels) if image_model.jittable else np.array(to_pictures(pixels))


def checked_latent(image_model: ImageModel, method: str, latent: Latent, n: int) -> Latent:
    shapes = [np.shape(leaf) for leaf in jax.tree.leaves(latent)]
    if not shapes or any(shape[:1] != (n,) for shape in shapes):
        raise QueryError(
            f"{type(image_model).__name__}.{method} gave the shapes {shapes} for {n} individuals: "
            "return arrays with a row for each."
        )
    return latent if image_model.jittable else jax.tree.map(np.asarray, latent)


def _row_shapes(latent: Latent) -> Any:
    return jax.tree.map(lambda array: np.shape(array)[1:], latent)


def _require_in_range(model: Model, peak: float) -> None:
    if np.isnan(peak) or peak > MAX_PIXEL:
        raise QueryError(f"{type(model.image_model).__name__}.decode gave a value of size {peak:.3g}: return -1 to 1.")


@functools.cache
def _jitted(function: Callable[..., Any]) -> Any:
    return jax.jit(function, static_argnums=0)


def _sample_latent(image_model: ImageModel, weights: Tree, key: Array, numbers: Array) -> Latent:
    latent = image_model.sample_latent(weights, keys_for(key, numbers))
    return checked_latent(image_model, "sample_latent", latent, len(numbers))


def _edit_fields(image_model: ImageModel, weights: Tree, latent: Latent, labels: Codes) -> Fields | None:
    return image_model.edit_fields(weights, latent, labels)


def _decode(image_model: ImageModel, weights: Tree, latent: Latent, labels: Codes) -> Pictures:
    pictures = jnp.asarray(image_model.decode(weights, latent, labels))
    expected = (len(labels), *image_model.shape)
    if pictures.shape != expected or not jnp.issubdtype(pictures.dtype, jnp.floating):
        raise QueryError(
            f"{type(image_model).__name__}.decode gave {pictures.dtype} of shape {pictures.shape}: "
            f"return floats from -1 to 1 of shape {expected}, with the channels last."
        )
    return pictures.astype(jnp.float32)


def _draw(
    image_model: ImageModel, weights: Tree, latent: Latent, labels: Codes, origin: Origin | None
) -> tuple[Pixels, Fields | None, Float[Array, " n"]]:
    """The images, the fields of their edits, and the largest absolute value in each image before clipping."""
    fields = None if origin is None else image_model.edit_fields(weights, latent, labels)
    if origin is not None and fields is not None:
        pictures = fields.resized(image_model.shape[0]).applied_to(to_pictures(origin.photos))
    else:
        pictures = _decode(image_model, weights, latent, labels)
    peaks = jnp.where(jnp.isnan(pictures).any((1, 2, 3)), jnp.nan, jnp.abs(pictures).max((1, 2, 3)))
    # The default `paste` needs no reconstruction, which would double the work of a model that is not compiled.
    if origin is not None and fields is None and image_model.can_paste:
        before = _decode(image_model, weights, latent, origin.codes)
        pictures = image_model.paste(to_pictures(origin.photos), before, pictures)
    return to_pixels(pictures), fields, peaks


def _soft_codes(label: Label, value: Any, n: int) -> Any:
    """Like `column_of_codes`, but a 0/1 label may lie in between, and one that is not given is zero."""
    if value is None:
        return jnp.zeros(n)
    is_soft = isinstance(label, Binary) and label.categories == (0, 1) and np.shape(value) in ((), (n,))
    if is_soft and (is_traced(value) or np.asarray(value).dtype.kind == "f"):
        return jnp.broadcast_to(jnp.asarray(value, jnp.float32), (n,))
    return column_of_codes(label, value, n)
