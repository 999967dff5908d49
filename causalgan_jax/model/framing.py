"""Scales photographs to the model's input, and enlarges edits back onto them."""

import os
from collections.abc import Iterable
from typing import Any

import jax
import numpy as np
from jaxtyping import ArrayLike, Float, Int, UInt8
from PIL import Image, ImageChops, ImageOps

from causalgan_jax import sheets
from causalgan_jax.arrays.fields import Fields
from causalgan_jax.arrays.shapes import Pixels
from causalgan_jax.data.images.decoding import Box, crop_box, fit_image, open_photograph, reduced_strip, to_8_bits
from causalgan_jax.data.images.windows import brightened
from causalgan_jax.errors import QueryError
from causalgan_jax.generators.shared import residual
from causalgan_jax.model.definition import Model

FEATHER = 1 / 16  # an edit fades out over this share of the crop's side, at edges that lie inside the photograph

Levels = Float[np.ndarray, "side side channels"]  # on the scale of 0 to 255


def photo_format(model: Model, photo: Image.Image | None = None) -> dict[str, Any]:
    """The arguments of `fit_image` with which the model reads a photograph.

    The crop is that of training, enlarged for a photograph that is larger than the training images were.
    """
    if model.image_model is None or not model.can_edit:
        raise QueryError(
            "This model has no encoder, which is trained after the generator: let the training finish, with gan.steps "
            "and encoder.steps above 0. An ImageModel of your own needs an abduct method."
        )
    size, _, channels = model.image_model.shape
    crop = model.crop
    if photo and crop and model.source_side:
        crop = max(crop, round(crop * min(photo.size) / model.source_side))
    return {"size": size, "crop": crop, "channels": channels, "window": model.window, "fit": model.fit}


def square_of(model: Model, photo: Image.Image) -> Box:
    """The square that the model sees. Where it pads, the square reaches beyond the photograph."""
    return crop_box(photo, photo_format(model, photo)["crop"], model.fit)


def as_shown(model: Model, photo: Image.Image) -> Image.Image:
    """A caller's own image as `open_photograph` gives a file: upright, and in 8 bits by the model's window."""
    return to_8_bits(ImageOps.exif_transpose(photo), model.window)


def framed(model: Model, photo: Image.Image) -> UInt8[np.ndarray, "side side channels"]:
    return fit_image(photo, **photo_format(model, photo))


def framed_all(model: Model, photos: Any) -> Pixels:
    """One array of photographs, or a list of arrays, PIL images or paths of any sizes, as the model sees them."""
    form = photo_format(model)
    if isinstance(photos, np.ndarray | jax.Array) and photos.dtype.kind not in "OU":
        if photos.dtype != np.uint8 or photos.ndim != 4 or photos.shape[3] not in (1, 3, 4) or not photos.size:
            raise QueryError(
                f"The photos are {photos.dtype} of shape {photos.shape}: give uint8 [n, height, width, channels], "
                "and photo[None] for a single one."
            )
        if photos.shape[1:] == (form["size"], form["size"], form["channels"]):
            return brightened(photos, form["window"])
    elif isinstance(photos, str) or not isinstance(photos, Iterable):
        raise QueryError(f"The photos are one {type(photos).__name__}: give a list, such as [photo].")
    squares = [_framed_entry(model, photo, number) for number, photo in enumerate(photos)]
    if not squares:
        raise QueryError("There are no photos: give at least one.")
    return np.stack(squares)


def at_full_size(
    model: Model, photo: Image.Image, before: ArrayLike, after: ArrayLike, fields: Fields | None = None
) -> Image.Image:
    """The photograph with a change enlarged onto it. `before` and `after` are uint8 images of the model's size.

    The editor's `fields` for this one photograph act on its own pixels, which keeps it sharp. Only the part of the
    change that they do not make is then enlarged.
    """
    small, _, channels = np.shape(before)
    result = photo.convert("RGB" if channels == 3 else photo.mode)
    if model.fit == "pad" and not model.crop and (strip := reduced_strip(result)) is not result:
        # A long strip is edited at a smaller size, since the square around it would take too much memory.
        edited_strip = at_full_size(model, strip, before, after, fields)
        brighter = ImageChops.subtract(edited_strip, strip).resize(result.size)
        darker = ImageChops.subtract(strip, edited_strip).resize(result.size)
        return ImageChops.subtract(ImageChops.add(result, brighter), darker)

    box = square_of(model, photo)
    left, top, right, bottom = box
    side = right - left
    inside = max(left, 0), max(top, 0), min(right, photo.width), min(bottom, photo.height)
    row_margins = inside[1] - top, bottom - inside[3]
    column_margins = inside[0] - left, right - inside[2]

    # The padding is filled from the edges, in the square and in the change, so that its black cannot bleed in.
    seen = np.atleast_3d(np.asarray(result.crop(inside), np.float32))
    square = np.pad(seen, (row_margins, column_margins, (0, 0)), "edge")
    rows = _unpadded(np.divide(row_margins, side), small)
    columns = _unpadded(np.divide(column_margins, side), small)
    feather = _feather(box, photo.size, small)
    start = np.asarray(before, np.float32)
    if fields is not None:
        fields = jax.device_get(fields)
        start = _with_fields(start, fields).round()
        square = _with_fields(square, Fields(*(field * _resized(feather, field.shape[1])[None] for field in fields)))
    change = (np.asarray(after, np.float32) - start)[np.ix_(rows, columns)]

    edited = _with_change(square, change * feather)
    result.paste(sheets.picture(edited.round().clip(0, 255).astype(np.uint8)), box)
    return result


def _with_fields(square: Levels, fields: Fields) -> Levels:
    enlarged = Fields(*(_resized(field[0], len(square))[None] for field in fields))
    return ((np.asarray(enlarged.applied_to(square[None] / 127.5 - 1))[0] + 1) * 127.5).clip(0, 255)


def _with_change(square: Levels, change: Levels) -> Levels:
    """Where the change is strong, the detail that is finer than its pixels would show as a ghost, and fades out."""
    side = len(square)
    edited = square + _resized(change, side)
    if side <= len(change):
        return edited
    detail = square - _resized(_resized(square, len(change)), side)
    replaced = residual.replaced_fraction(change[None] / 127.5)[0]
    return edited - _resized(replaced, side).clip(0, 1) * detail


def _resized(image: Float[ArrayLike, "old old channels"], side: int) -> Levels:
    """Bicubic resizing on the host, where a photograph's own size costs no compilation."""
    planes = np.moveaxis(np.asarray(image, np.float32), -1, 0)
    resized = [Image.fromarray(plane).resize((side, side), Image.Resampling.BICUBIC) for plane in planes]
    return np.stack([np.asarray(plane) for plane in resized], axis=-1)


def _unpadded(margins: Float[np.ndarray, " 2"], small: int) -> Int[np.ndarray, " small"]:
    """For each of the model's rows, the nearest that holds no padding. The margins are shares of the side."""
    first, last = np.ceil(margins * small - 1e-9).astype(int)
    return np.arange(small).clip(min(first, small // 2), max(small - 1 - last, (small - 1) // 2))


def _framed_entry(model: Model, photo: Any, number: int) -> np.ndarray:
    if isinstance(photo, str | os.PathLike):
        return framed(model, open_photograph(photo, model.window))
    if isinstance(photo, Image.Image):
        return framed(model, photo)
    pixels = np.asarray(photo)
    if pixels.dtype != np.uint8 or not pixels.size or pixels.ndim < 2 or pixels.shape[2:] not in ((), (1,), (3,), (4,)):
        raise QueryError(
            f"Photo {number} is {pixels.dtype} of shape {pixels.shape}: "
            "give a uint8 array [height, width, channels], a PIL image or a path."
        )
    form = photo_format(model)
    if pixels.shape == (form["size"], form["size"], form["channels"]):
        return brightened(pixels, form["window"])
    return framed(model, sheets.picture(np.atleast_3d(pixels)))


def _feather(box: Box, size: tuple[int, int], small: int) -> Float[np.ndarray, "small small 1"]:
    """Weights that fall to 0 at each edge of the box that lies inside the photograph."""
    rise = ((np.arange(small, dtype=np.float32) + 0.5) / (FEATHER * small)).clip(0, 1)

    def along(start: int, end: int, length: int) -> Float[np.ndarray, " small"]:
        weights = np.ones_like(rise)
        if start > 0:
            weights *= rise
        if end < length:
            weights *= rise[::-1]
        return weights

    left, top, right, bottom = box
    width, height = size
    return np.outer(along(top, bottom, height), along(left, right, width))[..., None]
