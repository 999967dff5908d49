"""Reading the masks that `keep` is given."""

import os
from collections.abc import Iterable
from typing import Any

import numpy as np
from jaxtyping import Bool
from PIL import Image, ImageOps

from causalgan_jax import sheets
from causalgan_jax.arrays.chunks import is_traced
from causalgan_jax.data.images.decoding import decode_image
from causalgan_jax.data.images.windows import Window
from causalgan_jax.errors import DataError, QueryError
from causalgan_jax.files.paths import as_path
from causalgan_jax.model.definition import Model
from causalgan_jax.queries import regions
from causalgan_jax.queries.samples import Samples


def with_region(model: Model, samples: Samples, keep: Any) -> Samples:
    """The same individuals, whose pixels under the mask no counterfactual will change."""
    if samples.images is None:
        raise QueryError("These samples have no pixels to keep: give samples with images, or leave out keep.")
    if is_traced(keep):
        raise QueryError("The mask is traced: give keep as a constant, and not as an argument of the jitted function.")
    n = len(samples)
    masks: Iterable[Bool[np.ndarray, "height width"]]
    if sheets.is_one_image(keep):
        masks = [_read_mask(keep)] * n
    elif len(keep) == n:
        masks = map(_read_mask, keep)
    else:
        raise QueryError(f"keep has {len(keep):,} masks for {n:,} images: give one mask, or one for each image.")
    fitted = np.stack([_fitted(model, samples, row, mask) for row, mask in enumerate(masks)])
    region = regions.Region.of(fitted, samples.images, samples.fields, samples.kept)
    return samples.replace(kept=(*samples.kept, region))


def _fitted(
    model: Model, samples: Samples, row: int, mask: Bool[np.ndarray, "height width"]
) -> Bool[np.ndarray, "side side"]:
    """The mask at the model's size."""
    assert samples.images is not None
    side = samples.images.shape[1]
    if mask.shape == (side, side):
        return mask
    sources = None if is_traced(samples.sources) else samples.sources
    photo = None if sources is None else sources.photo(model, row)
    height, width = mask.shape
    if photo is not None and photo.size == (width, height):
        return regions.to_model_size(model, photo, mask)
    full_size = "" if photo is None else f", or the photograph's {photo.width} x {photo.height}"
    raise QueryError(
        f"The mask of image {row} is {width} wide and {height} high: give it the model's {side} x {side}{full_size}."
    )


def _read_mask(mask: Any) -> Bool[np.ndarray, "height width"]:
    """True where the mask is not black or, if it was painted on a transparent layer, where it is not transparent."""
    if isinstance(mask, str | os.PathLike):
        try:
            mask = decode_image(as_path(mask).read_bytes(), Window())
        except (OSError, DataError) as error:
            reason = getattr(error, "strerror", None) or error
            raise QueryError(f"The mask {mask} cannot be read ({reason}): give a PNG file.") from None
    if isinstance(mask, Image.Image):
        mask = ImageOps.exif_transpose(mask)
        if mask.mode in ("P", "CMYK") or mask.has_transparency_data:
            mask = mask.convert("RGBA")
    values = np.asarray(mask)
    if values.dtype.kind not in "biuf" or values.ndim not in (2, 3) or not values.size:
        raise QueryError(f"A mask is {values.dtype} of shape {values.shape}: give bool [height, width], or an image.")
    if values.dtype.kind == "f" and (values != values.round()).any():
        raise QueryError("A mask holds fractions: say which pixels to keep, as in keep=mask > 0.5.")
    values = np.atleast_3d(values)
    has_alpha = values.shape[2] in (2, 4)
    if has_alpha and not values[..., -1].all():
        return values[..., -1] != 0
    colours = values[..., :-1] if has_alpha else values
    return (colours != 0).any(2)
