"""Reads a TIFF file with tifffile, and tells its channels from its frames."""

import io
import math
from typing import Any

import numpy as np
from jaxtyping import Num

from causalgan_jax.data.images.channels import Plane, chosen_channels, from_planes
from causalgan_jax.data.images.scans import MAX_FILE_BYTES, Unsupported, frame_index, require_size
from causalgan_jax.data.images.windows import Decoded, Window
from causalgan_jax.errors import DataError

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
MAX_UNPACKED_BYTES = 4 * MAX_FILE_BYTES
MAX_TRAILING_CHANNELS = 16  # a last axis of up to this length, in a saved array, is no image's width

# Values of the tags PhotometricInterpretation and ExtraSamples.
_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB, _PALETTE = range(4)
_ALPHAS = {1: "premultiplied", 2: "straight"}
_SEPARATE_PLANES = 2  # of the tag PlanarConfiguration
_OLD_JPEG = 6  # of the tag Compression


def decode_tiff(content: bytes, window: Window) -> Decoded | None:
    """None if the samples are a code for colours, such as a palette, inks or a fax's bits, which Pillow converts."""
    import tifffile

    # The metadata of OME, Micro-Manager and NDTiff may name other files, which must not be opened.
    with tifffile.TiffFile(io.BytesIO(content), _multifile=False, is_mmstack=False, is_ndtiff=False) as tiff:
        _require_whole(tiff, content)
        if not _holds_intensities(tiff.series[0]):
            return None
        stack, frame = _locate_frame(tiff.series, window)
        if not _holds_intensities(stack):
            return None
        page = stack.keyframe
        planes = list(_frames(stack, window)[frame])
        alpha = ""
        if not chosen_channels(window):
            planes, alpha = _without_extra_samples(planes, page)
        return from_planes(
            planes,
            window,
            alpha=alpha,
            orientation=int(page.tags.valueof("Orientation", 1)),
            white_is_zero=page.tags.valueof("PhotometricInterpretation") == _WHITE_IS_ZERO,
        )


def _locate_frame(series: Any, window: Window) -> tuple[Any, int]:
    """The stack that holds the frame which `data.slice` picks, and the frame's index in it."""
    size = _size(series[0])
    require_size(math.prod(size))
    # Pages of other sizes are previews.
    stacks = [stack for stack in series if _size(stack) == size]
    counts = [_count_frames(stack, window) for stack in stacks]
    frame = _chosen_frame(sum(counts), window)
    at = int(np.searchsorted(np.cumsum(counts), frame, "right"))
    return stacks[at], frame - sum(counts[:at])


def _size(stack: Any) -> tuple[int, int]:
    return stack.keyframe.imagewidth, stack.keyframe.imagelength


def _without_extra_samples(planes: list[Plane], page: Any) -> tuple[list[Plane], str]:
    """The colours and any transparency, and the kind of that. Further samples of a grey page are kept as channels."""
    is_rgb = page.photometric == _RGB
    colours = 3 if is_rgb else 1
    if len(planes) != page.samplesperpixel or len(planes) <= colours:
        return planes, ""
    untagged = "straight" if is_rgb else ""  # a fourth sample without a tag is transparency by custom
    alpha = _ALPHAS.get(page.extrasamples[0], "") if page.extrasamples else untagged
    if alpha:
        return planes[: colours + 1], alpha
    return planes[:colours] if is_rgb else planes, ""


def _require_whole(tiff: Any, content: bytes) -> None:
    """tifffile reads what is left of a stack that was cut short, which would be taken for fewer channels."""
    next_page = 0
    if offset := tiff.pages.next_page_offset:
        pointer = content[offset : offset + tiff.tiff.offsetsize]
        next_page = int.from_bytes(pointer, "little" if tiff.byteorder == "<" else "big")
    if not tiff.pages or next_page >= len(content):
        raise DataError("it is damaged: it is cut short")


def _holds_intensities(stack: Any) -> bool:
    page = stack.keyframe
    if np.min(page.bitspersample) < 8 or page.compression == _OLD_JPEG:
        return False
    if page.photometric == _PALETTE:  # a microscope's palette only tints a channel
        return "C" in stack.axes or page.bitspersample > 8
    if page.photometric in (_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB):
        return True
    if page.planarconfig == _SEPARATE_PLANES and np.max(page.bitspersample) > 8:  # Pillow would scramble it
        raise Unsupported("it holds deep colour that is not RGB, plane by plane: save it as RGB")
    return False


def _axes(stack: Any, window: Window) -> str:
    """tifffile's letter for each axis, with C for channels. Y and X are the image's, and any other counts frames."""
    axes = stack.axes.replace("S", "C")
    if "C" in axes or len(axes) != 3:
        return axes
    # An array that was saved without names for its axes.
    shape = stack.shape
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
