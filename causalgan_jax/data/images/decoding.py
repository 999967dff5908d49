"""Decodes one image file, and crops or pads it to a square uint8 array."""

import io
import math
import os
from typing import IO

import numpy as np
from jaxtyping import UInt8
from PIL import ExifTags, Image, ImageOps, ImageSequence, UnidentifiedImageError

from causalgan_jax.data.images.channels import chosen_channels, from_planes, picked_image, require_transparency
from causalgan_jax.data.images.scans import (
    MAX_FILE_BYTES,
    MAX_PIXELS,
    SCAN_SUFFIXES,
    Unsupported,
    decode_scan,
    frame_index,
    require_size,
)
from causalgan_jax.data.images.tiff import SIGNATURES, decode_tiff
from causalgan_jax.data.images.windows import LOW_DEPTH, Decoded, DeepColour, Window, apply_window, brightened
from causalgan_jax.errors import DataError
from causalgan_jax.files.paths import as_path

READ_SUFFIXES = (".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".tif", ".tiff", ".btf", ".bmp", *SCAN_SUFFIXES)
# Images in these formats are refused by name, so that they are not taken for missing.
UNREAD_SUFFIXES = (
    *(".heic", ".heif", ".hif", ".avif", ".gif", ".jp2", ".j2k", ".jpf", ".jxl", ".psd", ".tga", ".exr", ".pcx"),
    *(".pbm", ".pgm", ".ppm", ".pnm", ".svg", ".ico"),
    *(".dng", ".cr2", ".cr3", ".nef", ".arw", ".raf", ".orf", ".rw2"),  # cameras' raw files
    *(".czi", ".lsm", ".nd2", ".lif", ".oib", ".oir", ".ims", ".vsi", ".svs", ".ndpi", ".scn", ".mrxs"),  # microscopes
    *(".mha", ".mhd", ".nrrd", ".mgz", ".mnc", ".fits"),
)
IMAGE_SUFFIXES = (*READ_SUFFIXES, *UNREAD_SUFFIXES)
MAX_PADDED_SIDE = 4096  # a long strip is reduced to this before it is padded, to bound the memory

_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP")
_PNG_DEPTH = 24  # the byte of a PNG file that holds the bits of each channel

Box = tuple[int, int, int, int]  # left, top, right, bottom


def has_image_suffix(text: str) -> bool:
    return text.strip().lower().endswith(IMAGE_SUFFIXES)


def unread_format(name: str) -> str | None:
    """The format of a file that is an image by its name, but not one that can be read."""
    return name.rpartition(".")[2].upper() if name.lower().endswith(UNREAD_SUFFIXES) else None


def require_read_format(name: str, subject: str) -> None:
    if kind := unread_format(name):
        raise DataError(f"{subject} is in the format {kind}, which is not read: convert it to PNG, JPEG or TIFF.")


def open_photograph(file: str | os.PathLike[str] | IO[bytes], window: Window | None = None) -> Image.Image:
    """The whole image in a file, as a viewer shows it: upright, and in 8-bit grey or RGB."""
    window = window or Window()
    name = "The image"
    if isinstance(file, str | os.PathLike):
        name = f"The image {file}"
        require_read_format(os.fspath(file), name)
    try:
        with as_path(file).open("rb") if isinstance(file, str | os.PathLike) else file as opened:
            content = opened.read(MAX_FILE_BYTES + 1)
        return to_8_bits(decode_image(content, window), window)
    except Unsupported as error:
        raise DataError(f"{name} cannot be read, since {error}.") from None
    except (OSError, DataError) as error:
        reason = getattr(error, "strerror", None) or error
        raise DataError(
            f"{name} cannot be read ({reason}): give a JPEG, PNG, WebP, TIFF, DICOM or NIfTI picture."
        ) from None


def decode_image(content: bytes, window: Window) -> Decoded:
    """The upright image in a file's bytes. A DataError holds only the reason, and the caller adds the file's name."""
    if len(content) > MAX_FILE_BYTES:
        raise DataError(f"it is larger than {MAX_FILE_BYTES >> 20} MiB")
    if (scan := decode_scan(content, window)) is not None:
        return scan
    try:
        if content.startswith(SIGNATURES) and (tiff := decode_tiff(content, window)):
            return tiff
        return _decode_picture(content, window)
    except DataError:
        raise
    except UnidentifiedImageError:
        raise DataError("it is not an image in a known format") from None
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise DataError(f"it has more than {MAX_PIXELS:,} pixels") from None
    # The decoders report damage with many unrelated exception types.
    except Exception as error:
        raise DataError(f"it is damaged: {error}") from None


def _decode_picture(content: bytes, window: Window) -> Decoded:
    image: Image.Image = Image.open(io.BytesIO(content), formats=_FORMATS)
    if image.format == "TIFF":
        # Pages of other sizes are previews.
        size = image.size
        pages = [at for at, page in enumerate(ImageSequence.Iterator(image)) if page.size == size]
        image.seek(pages[frame_index(len(pages), window.slice)])
    require_size(image.width * image.height)
    image.load()
    if image.format == "PNG" and content[_PNG_DEPTH] == 16 and len(image.getbands()) > 1:
        return _decode_deep_png(content, image, window)
    ImageOps.exif_transpose(image, in_place=True)
    # A PNG's text chunks land in `info` too, and must not pass for a scan's header.
    image.info = {key: value for key, value in image.info.items() if key not in ("scan", "aspect")}
    return picked_image(image, window) if chosen_channels(window) else image


def _decode_deep_png(content: bytes, opened: Image.Image, window: Window) -> Decoded:
    """Pillow keeps only 8 of a colour's 16 bits."""
    import imagecodecs

    planes = list(np.moveaxis(imagecodecs.png_decode(content), -1, 0))
    orientation = opened.getexif().get(ExifTags.Base.Orientation, 1)
    return from_planes(planes, window, alpha="" if len(planes) == 3 else "straight", orientation=orientation)


def is_grey(image: Decoded) -> bool:
    """Whether the file is stored without colour."""
    if isinstance(image, DeepColour):
        return image.values.shape[2] == 1
    return image.mode not in ("P", "PA") and Image.getmodebase(image.mode) == "L"


def fit_image(
    image: Image.Image, *, size: int, crop: int | None, channels: int, window: Window | None = None, fit: str = "crop"
) -> UInt8[np.ndarray, "size size channels"]:
    """Turns the image upright, brings it to 8 bits, takes the square that `crop_box` gives, and resizes it."""
    window = window or Window()
    if image.getexif():
        image = ImageOps.exif_transpose(image)
    return resized_square(to_8_bits(image, window), size, crop, channels, fit)


def resized_square(
    image: Image.Image, size: int, crop: int | None, channels: int, fit: str
) -> UInt8[np.ndarray, "size size channels"]:
    """Crops or pads an 8-bit image to a square, and resizes that. Padding is black."""
    if fit == "pad" and not crop:
        image = reduced_strip(image)
    left, top, right, bottom = crop_box(image, crop, fit)
    square = Image.new("L" if channels == 1 else "RGB", (right - left, bottom - top))
    square.paste(image, (-left, -top))
    return np.array(square.resize((size, size), Image.Resampling.LANCZOS, reducing_gap=3.0)).reshape(size, size, -1)


def reduced_strip(image: Image.Image) -> Image.Image:
    """A smaller copy of an image whose padded square would be huge and mostly empty; any other image itself."""
    short, long = sorted(image.size)
    return image.reduce(math.ceil(long / MAX_PADDED_SIDE)) if long > max(MAX_PADDED_SIDE, 2 * short) else image


def crop_box(image: Image.Image, crop: int | None, fit: str = "crop") -> Box:
    """A centred square, of side `crop` at most: the largest inside the image or, to pad, the smallest around it."""
    side = max(image.size) if fit == "pad" else min(image.size)
    if crop:
        side = min(side, crop)
    left, top = (image.width - side) // 2, (image.height - side) // 2
    return left, top, left + side, top + side


def to_8_bits(image: Decoded, window: Window) -> Image.Image:
    """The image in 8-bit grey or RGB, with square pixels, and on white where it was transparent."""
    aspect = image.info.get("aspect", 1)
    # A caller's image may still have all its channels. If it has no more than are shown, they were picked already.
    if isinstance(image, Image.Image) and (chosen := chosen_channels(window)):
        has_others = len(image.getbands()) > (1 if len(chosen) == 1 else 3)
        image = picked_image(image, window) if has_others else image
    image = apply_window(image, window)
    if image.mode in ("RGBA", "LA"):
        pixels = np.asarray(image)
        require_transparency(pixels[..., -1], pixels[..., :-1], window)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    if image.mode not in ("L", "RGB"):
        image = image.convert("L" if is_grey(image) else "RGB")
    if window.units == LOW_DEPTH:
        pixels = np.asarray(image)
        image = Image.fromarray(brightened(np.atleast_3d(pixels), window).reshape(pixels.shape))
    if isinstance(aspect, float) and aspect != 1:
        width = image.width * max(1 / aspect, 1)
        height = image.height * max(aspect, 1)
        require_size(width * height)
        image = image.resize((round(width), round(height)), Image.Resampling.BICUBIC)
        image.info.pop("aspect", None)
    return image
