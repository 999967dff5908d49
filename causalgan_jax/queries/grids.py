"""The sheet on which a user compares rows of images."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from jaxtyping import Int, UInt8
from PIL import Image, ImageOps

from causalgan_jax import sheets
from causalgan_jax.data.images.decoding import to_8_bits
from causalgan_jax.data.images.windows import Window
from causalgan_jax.errors import QueryError
from causalgan_jax.queries.rendering import MAX_PIXEL
from causalgan_jax.queries.samples import SHOWN, Samples

Row = list[UInt8[np.ndarray, "height width channels"]]


def grid(rows: Mapping[str, Any], *, differences: bool = False) -> Image.Image:
    """A sheet that compares images, with a captioned row for each entry.

    Args:
        rows: caption -> `Samples`, an array `[n, height, width, channels]`, or a list of arrays or PIL images.
            An array is uint8, or floats from -1 to 1. A row shows up to 32; pass `samples[:8]` for fewer.
        differences: whether each later row is followed by maps of that row minus the first, which may have one image
            for all. Blue is darker and red is brighter, in the channel that changed most. The maps share one scale,
            which ends at their largest difference and is stated below them.

    Returns:
        A PIL image.
    """
    if not (isinstance(rows, Mapping) and rows):
        raise QueryError('A grid needs rows: give a dict such as {"as is": samples}.')
    captions = list(map(str, rows))
    images = [_row(caption, row) for caption, row in rows.items()]
    if not differences:
        return sheets.sheet(images, captions)
    if len(rows) == 1:
        raise QueryError('Differences need two rows: give a dict such as {"as is": samples, "edited": edits}.')

    changes = [_changes(images[0], row, caption) for caption, row in zip(captions[1:], images[1:], strict=True)]
    scale = max(1, *(int(np.abs(change).max()) for row in changes for change in row))
    all_rows = [images[0]]
    all_captions = [captions[0]]
    for caption, row, row_changes in zip(captions[1:], images[1:], changes, strict=True):
        all_rows += [row, [sheets.diverging(change / scale) for change in row_changes]]
        all_captions += [caption, f"minus {captions[0]}"]
    return sheets.with_colour_bar(sheets.sheet(all_rows, all_captions), f"-{scale} to +{scale} of 255")


def _row(caption: str, row: Any) -> Row:
    if isinstance(row, Samples):
        row = [] if row.images is None else np.asarray(row.images)
    elif sheets.is_one_image(row):
        row = [row]
    if not len(row):
        raise QueryError(f"The row {caption!r} has no images: give samples that were drawn with them.")
    return [_pixels(caption, image) for image in row[:SHOWN]]


def _pixels(caption: str, image: Any) -> UInt8[np.ndarray, "height width channels"]:
    """The image in 8-bit grey or RGB."""
    if not isinstance(image, Image.Image):
        array = np.asarray(image)
        is_image = array.size and array.ndim >= 2 and array.shape[2:] in ((), (1,), (3,), (4,))
        if is_image and array.dtype.kind == "f" and np.abs(array).max() <= MAX_PIXEL:
            array = ((array + 1) * 127.5).round().clip(0, 255).astype(np.uint8)
        if not is_image or array.dtype != np.uint8:
            raise QueryError(
                f"The row {caption!r} has an image that is {array.dtype} of shape {array.shape}: "
                "give PIL images, or arrays [height, width, channels] of uint8 or of floats from -1 to 1."
            )
        image = sheets.picture(np.atleast_3d(array))
    return np.atleast_3d(np.asarray(to_8_bits(ImageOps.exif_transpose(image), Window())))


def _changes(first: Row, row: Row, caption: str) -> list[Int[np.ndarray, "height width"]]:
    """At each pixel, the difference in the channel that changed most. A mean could hide a change of hue."""
    if len(first) == 1:
        first = first * len(row)
    if [image.shape[:2] for image in first] != [image.shape[:2] for image in row]:
        raise QueryError(
            f"The row {caption!r} cannot be compared with the first: give both as many images, of the same sizes."
        )
    changes = []
    for before, after in zip(first, row, strict=True):
        change = after.astype(np.int16) - before
        channel = np.abs(change).argmax(2, keepdims=True)
        changes.append(np.take_along_axis(change, channel, 2)[..., 0])
    return changes
