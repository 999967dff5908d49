"""Makes a grey or colour image of a file's channels: those that `data.use_channels` names, or all of up to three."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Num, UInt8
from PIL import ExifTags, Image, ImageOps

from causalgan_jax.data.images.scans import Unsupported
from causalgan_jax.data.images.windows import HIGH_DEPTH, Decoded, DeepColour, Scan, Window, type_range
from causalgan_jax.errors import DataError

Plane = Num[np.ndarray, "height width"]

RGBA = "rgba"  # the value of `data.use_channels` which says that an alpha channel is transparency, however it looks
SOLID_SHARE = 0.05  # of the visible pixels, at least this share is solid under real transparency


def read_channels(text: str) -> tuple[int, ...] | str:
    """`data.use_channels`, as RGBA or as the channels' numbers."""
    if text.strip().lower() == RGBA:
        return RGBA
    if not re.fullmatch(r"\s*([0-9]{1,4}(\s*,\s*[0-9]{1,4}){0,2})?\s*", text):
        raise DataError(
            f"data.use_channels={text!r} cannot be read: give one to three channels, counted from 0, such as 0,2,3."
        )
    return tuple(map(int, re.findall("[0-9]+", text)))


def chosen_channels(window: Window) -> tuple[int, ...]:
    return () if isinstance(window.channels, str) else window.channels


def picked(planes: Sequence[Plane], window: Window) -> list[Plane]:
    """The one to three channels that are to be shown."""
    chosen = chosen_channels(window)
    if not chosen and len(planes) > 3:
        raise Unsupported(
            f"it has {len(planes)} channels: set data.use_channels to up to three of 0 to {len(planes) - 1}, "
            "such as 0,1,2"
        )
    if max(chosen, default=0) >= len(planes):
        count = "one channel" if len(planes) == 1 else f"{len(planes)} channels, counted from 0"
        raise Unsupported(f"it has only {count}, and data.use_channels asks for channel {max(chosen)}")
    return [planes[at] for at in chosen] if chosen else list(planes)


def picked_pixels(pixels: UInt8[np.ndarray, "*n channels"], window: Window) -> UInt8[np.ndarray, "*n shown"]:
    """The chosen channels of 8-bit images, as grey or as RGB."""
    planes = picked(list(np.moveaxis(pixels, -1, 0)), window)
    if len(planes) == 2:
        planes.append(np.zeros_like(planes[0]))
    return np.stack(planes, -1)


def picked_image(image: Image.Image, window: Window) -> Decoded:
    """The chosen channels of an image that Pillow has decoded."""
    if image.mode in ("P", "PA"):
        image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    return from_planes([np.asarray(band) for band in image.split()], window)


def from_planes(
    planes: Sequence[Plane],
    window: Window,
    *,
    alpha: str = "",
    orientation: int = 1,
    white_is_zero: bool = False,
) -> Decoded:
    """The upright image. One channel is grey, and two or three are red, green and blue.

    `alpha` is "straight" or "premultiplied" if the file calls the last plane its transparency.
    """
    has_alpha = bool(alpha) and not chosen_channels(window)
    planes = list(planes) if has_alpha else picked(planes, window)
    bands = [_upright(_band(plane), orientation) for plane in planes]
    if bands[0].mode == "L":
        return _merged_8_bit_bands(bands, alpha if has_alpha else "", white_is_zero)
    info: dict[Any, Any] = {"scan": Scan(HIGH_DEPTH, inverted=True)} if white_is_zero else {}
    if len(bands) == 1:
        bands[0].info |= info
        return bands[0]
    values = np.stack([np.asarray(band, np.float32) for band in bands], -1)
    white = type_range(bands[0])
    if not has_alpha:
        return DeepColour(values, white, None, info)
    opacity = values[..., -1] / white
    values = values[..., :-1]
    require_transparency(opacity * 255, values, window)
    if alpha == "premultiplied":
        values = np.minimum(values / np.where(opacity > 0, opacity, 1)[..., None], white)
    return DeepColour(values, white, opacity, info)


def require_transparency(
    opacity: Num[np.ndarray, "height width"], colours: Num[np.ndarray, "height width channels"], window: Window
) -> None:
    """Refuses a stain or an infrared band that was saved as an alpha channel, as most writers do with a fourth channel.

    `opacity` runs from 0 to 255. What is drawn with real transparency has a solid part, or else a single colour.
    """
    if window.channels == RGBA:
        return
    top = float(opacity.max())
    is_visible = opacity > 0
    is_solid = opacity >= 0.98 * top
    if 127 < top <= 255 and is_solid.sum() >= SOLID_SHARE * is_visible.sum():
        return
    drawn = colours[is_visible] if top else colours.reshape(-1, colours.shape[-1])
    has_several_colours = (drawn != drawn[:1]).any()
    if has_several_colours:
        count = colours.shape[-1] + 1
        raise Unsupported(
            f"the last of its {count} channels is saved as transparency, but looks like a stain or another "
            f"measurement: set data.use_channels to up to three of 0 to {count - 1}, such as "
            f"{'0,1,2' if count > 2 else '0,1'}, or to {RGBA} if it is transparency"
        )


def _band(plane: Plane) -> Image.Image:
    """In the one of Pillow's modes that holds the values: 8 bits, 16 bits, 32-bit integers or floats."""
    if plane.dtype == bool:
        return Image.fromarray(plane).convert("L")
    if plane.dtype.kind not in "uif":
        raise DataError(f"it holds values of the type {plane.dtype}")
    if plane.dtype in (np.uint8, np.uint16):
        return Image.fromarray(np.ascontiguousarray(plane))
    is_whole = plane.dtype.kind != "f" and plane.min() >= -(2**31) and plane.max() < 2**31
    with np.errstate(over="ignore"):  # infinite values are left out of windows
        return Image.fromarray(np.ascontiguousarray(plane, np.int32 if is_whole else np.float32))


def _upright(band: Image.Image, orientation: int) -> Image.Image:
    band.getexif()[ExifTags.Base.Orientation] = orientation
    ImageOps.exif_transpose(band, in_place=True)
    return band


def _merged_8_bit_bands(bands: list[Image.Image], alpha: str, white_is_zero: bool) -> Image.Image:
    colours = bands[:-1] if alpha else bands
    opacity = bands[-1:] if alpha else []
    if white_is_zero:
        colours = [ImageOps.invert(band) for band in colours]
    if len(colours) == 2:
        colours = [*colours, Image.new("L", colours[0].size)]
    mode = "L" if len(colours) == 1 else "RGB"
    if alpha == "premultiplied":
        return Image.merge(f"{mode}a", colours + opacity).convert(f"{mode}A")
    return Image.merge(f"{mode}A" if alpha else mode, colours + opacity)
