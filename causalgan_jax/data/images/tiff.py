"""Reads a TIFF file with tifffile, and tells its channels from its frames."""

import io
import math
from typing import Any

import numpy as np
from jaxtyping import Num

from causalgan_jax.data.images.channels import chosen_channels, from_planes
from causalgan_jax.data.images.scans import MAX_FILE_BYTES, Unsupported, frame_index, require_size
from causalgan_jax.data.images.windows import Decoded, Window
from causalgan_jax.errors import DataError

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
MAX_UNPACKED_BYTES = 4 * MAX_FILE_BYTES
MAX_TRAILING_CHANNELS = 16  # a last axis of up to this length, in a saved array, is no image's width

# Values of the tags PhotometricInterpretation and ExtraSamples.
_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB, _PALETTE = range(4)
_ALPHAS = {1: "premultiplied", 2: "straight"}
_OLD_JPEG = 6  # of the tag Compression


def decode_tiff(content: bytes, window: Window) -> Decoded | None:
    """None if the samples are a code for colours, such as a palette, inks or a fax's bits, which Pillow converts."""
    import tifffile

    # The metadata of OME, Micro-Manager and NDTiff may name other files, which must not be opened.
    with tifffile.TiffFile(io.BytesIO(content), _multifile=False, is_mmstack=False, is_ndtiff=False) as tiff:
        _require_whole(tiff, content)
        page: Any = tiff.series[0].keyframe
        if not _holds_intensities(page, tiff.series[0].axes):
            return None
        require_size(page.imagewidth * page.imagelength)
        # Pages of other sizes are previews.
        size = page.imagewidth, page.imagelength
        stacks: Any = [each for each in tiff.series if (each.keyframe.imagewidth, each.keyframe.imagelength) == size]
        counts = [_count_frames(stack, window) for stack in stacks]
        frame = _chosen_frame(sum(counts), window)
        at = int(np.searchsorted(np.cumsum(counts), frame, "right"))
        stack, page = stacks[at], stacks[at].keyframe
        if not _holds_intensities(page, stack.axes):
            return None
        planes = list(_frames(stack, window)[frame - sum(counts[:at])])
        colours = 3 if page.photometric == _RGB else 1
        alpha = ""
        if len(planes) == page.samplesperpixel > colours and not chosen_channels(window):
            # A fourth sample without a tag is transparency by custom.
            alpha = _ALPHAS.get(page.extrasamples[0] if page.extrasamples else 2 if colours == 3 else 0, "")
            if alpha or colours == 3:
                planes = planes[: colours + bool(alpha)]
        return from_planes(
            planes,
            window,
            alpha=alpha,
            orientation=int(page.tags.valueof("Orientation", 1)),
            white_is_zero=page.tags.valueof("PhotometricInterpretation") == _WHITE_IS_ZERO,
        )


def _require_whole(tiff: Any, content: bytes) -> None:
    """tifffile reads what is left of a stack that was cut short, which would be taken for fewer channels."""
    end, width = tiff.pages.next_page_offset, tiff.tiff.offsetsize
    next_page = int.from_bytes(content[end : end + width], "little" if tiff.byteorder == "<" else "big") if end else 0
    if not tiff.pages or next_page >= len(content):
        raise DataError("it is damaged: it is cut short")


def _holds_intensities(page: Any, axes: str) -> bool:
    if np.min(page.bitspersample) < 8 or page.compression == _OLD_JPEG:
        return False
    if page.photometric == _PALETTE:  # a microscope's palette only tints a channel
        return "C" in axes or page.bitspersample > 8
    if page.photometric in (_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB):
        return True
    if page.planarconfig == 2 and np.max(page.bitspersample) > 8:  # Pillow would scramble it
        raise Unsupported("it holds deep colour that is not RGB, plane by plane: save it as RGB")
    return False


def _axes(stack: Any, window: Window) -> str:
    """tifffile's letter for each axis, with C for channels. Y and X are the image's, and any other counts frames."""
    axes, shape = stack.axes.replace("S", "C"), stack.shape
    if "C" in axes or len(axes) != 3:
        return axes
    # An array that was saved without names for its axes.
    if axes == "QYX" and shape[2] <= MAX_TRAILING_CHANNELS and shape[2] < min(shape[:2]):
        return "YXC"
    return "CYX" if chosen_channels(window) and not window.slice else axes


def _count_frames(stack: Any, window: Window) -> int:
    lengths = [n for axis, n in zip(_axes(stack, window), stack.shape, strict=True) if axis not in "CYX" and n > 1]
    if len(lengths) > 1:
        sizes = " x ".join(map(str, stack.shape))
        raise Unsupported(f"it is a series of volumes, {sizes} ({stack.axes}): save one of them as a file of its own")
    return math.prod(lengths)


def _chosen_frame(count: int, window: Window) -> int:
    try:
        return frame_index(count, window.slice)
    except Unsupported as error:
        if window.slice or chosen_channels(window):
            raise
        raise Unsupported(f"{error}; or, if they are channels, set data.use_channels to up to three of them") from None


def _frames(stack: Any, window: Window) -> Num[np.ndarray, "frames channels height width"]:
    if math.prod(stack.shape) * stack.dtype.itemsize > MAX_UNPACKED_BYTES:
        raise DataError(f"it unpacks to more than {MAX_UNPACKED_BYTES >> 20:,} MiB")
    axes = _axes(stack, window)
    order = sorted(range(len(axes)), key=lambda at: "CYX".find(axes[at]))
    values = stack.asarray(maxworkers=1).reshape(stack.shape).transpose(order)
    require_size(math.prod(values.shape[-2:]))
    return values.reshape(_count_frames(stack, window), -1, *values.shape[-2:])
