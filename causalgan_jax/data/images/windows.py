"""Windowing: which stored values of an image become black and white."""

import collections
import contextlib
import dataclasses
import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from jaxtyping import Float, UInt8
from PIL import Image

from causalgan_jax.errors import DataError
from causalgan_jax.labels.names import canonical

Limits = tuple[float, float]  # black, white

CLIPPED = 0.001  # the share of pixels at each end that may be outliers
DIM = 16  # an 8-bit image with all values below this looks black, as a mask of 0 and 1 does
FLAT = 32  # of 255 levels: a window that leaves an image no more contrast than this does not suit it
COLOURS = "red", "green", "blue"
AIR = -1100, -900  # in Hounsfield units

# Values of `Window.units`, which model files store. The first three are for files that state no units.
LOW_DEPTH = "8-bit images"
HIGH_DEPTH = "images of more than 8 bits"
NIFTI = "NIfTI files"
HOUNSFIELD = "CT scans"


class Window(NamedTuple):
    """How a file becomes an 8-bit image. A model stores it, so that new files are read as its training data was."""

    # "stored" is each file's own window, and None the full range of its data type. `choose_window` replaces "auto".
    limits: Limits | Literal["auto", "stored"] | None = None
    units: str | None = None  # if given, the limits apply only to images in these units
    slice: str = ""  # `data.slice`
    channels: tuple[int, ...] | str = ()  # `data.use_channels`
    channel_limits: tuple[Limits, ...] = ()  # for red, green and blue, if they do not all share `limits`


class Scan(NamedTuple):
    """What a scan's header says about its display. It travels in `Image.info["scan"]`."""

    units: str | None = None  # None if they are arbitrary, as in radiographs and MRI
    limits: Limits | None = None  # of the stored window
    shown: Float[np.ndarray, "height width"] | None = None  # from 0 to 255, after the stored VOI LUT or window
    inverted: bool = False


@dataclasses.dataclass(frozen=True)
class DeepColour:
    """An image of several channels and more than 8 bits, for which Pillow has no mode."""

    values: Float[np.ndarray, "height width channels"]  # grey, red and green, or RGB
    white: int  # the top of its data type's range
    opacity: Float[np.ndarray, "height width"] | None  # from 0 to 1
    info: dict[str, Any]  # as Pillow's

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.values, dtype, copy=copy)


Decoded = Image.Image | DeepColour


class Statistics(NamedTuple):
    """Of one image, without its padding."""

    units: str | None
    limits: Limits | None  # of the stored window
    low: float
    high: float
    values: Float[np.ndarray, " sampled"]
    by_channel: Sequence[Float[np.ndarray, " sampled"]] = ()  # of deep colour


def read_window(text: str) -> Limits | Literal["auto", "stored"]:
    if canonical(text) == "auto":
        return "auto"
    if canonical(text) == "stored":
        return "stored"
    with contextlib.suppress(ValueError):
        low, high = map(float, text.split(".."))
        if -math.inf < low < high < math.inf:
            return low, high
    raise DataError(f"data.window={text!r} cannot be read: give auto, stored, or LOW..HIGH such as -1000..400.")


def window_from_json(record: dict[str, Any]) -> Window:
    def frozen(value: Any) -> Any:
        return tuple(map(frozen, value)) if isinstance(value, list) else value

    return Window(**{key: frozen(value) for key, value in record.items()})


def describe_window(window: Window) -> list[str]:
    """The lines that `check` prints, if there is a window or a choice of channels."""
    lines = []
    if isinstance(window.channels, tuple) and window.channels:
        colours = ("grey",) if len(window.channels) == 1 else COLOURS
        shown = (f"{at} as {colour}" for at, colour in zip(window.channels, colours, strict=False))
        lines.append(f"Channels: {', '.join(shown)}")
    if isinstance(window.limits, tuple):
        scope = window.units or f"grey scans and {HIGH_DEPTH}"
        lines.append(f"Window: {limits_text(window)}, from black to white, for all {scope}")
    elif window.limits:
        lines.append("Window: each scan's own")
    return lines


def limits_text(window: Window) -> str:
    if not isinstance(window.limits, tuple):
        return str(window.limits)
    shared = "{:g}..{:g}".format(*window.limits)
    if not window.channel_limits:
        return shared
    parts = [
        f"{low:g}..{high:g} in {colour}" for (low, high), colour in zip(window.channel_limits, COLOURS, strict=False)
    ]
    if window.limits not in window.channel_limits:
        parts.insert(0, f"{shared} in grey")
    return ", ".join(parts)


def is_high_bit_depth(image: Decoded) -> bool:
    return isinstance(image, DeepColour) or image.mode.startswith(("I", "F"))


def type_range(image: Decoded) -> int:
    """The value of white in an image of more than 8 bits that has no window."""
    if isinstance(image, DeepColour):
        return image.white
    return 1 if image.mode == "F" else 65535


def units_of(image: Decoded) -> str | None:
    if "scan" in image.info:
        return image.info["scan"].units
    return HIGH_DEPTH if is_high_bit_depth(image) else LOW_DEPTH


def statistics(image: Decoded) -> Statistics | None:
    """None for an image that is all padding."""
    values = np.asarray(image)
    values = values[np.isfinite(values)]
    if not values.size:
        return None
    planes = np.moveaxis(image.values, -1, 0) if isinstance(image, DeepColour) else ()
    by_channel = [_sampled(plane[np.isfinite(plane)]) for plane in planes]
    limits = image.info.get("scan", Scan()).limits
    return Statistics(units_of(image), limits, float(values.min()), float(values.max()), _sampled(values), by_channel)


def _sampled(values: Float[np.ndarray, " n"]) -> Float[np.ndarray, " sampled"]:
    return np.random.default_rng(0).choice(values, 4096 if values.size else 0).astype(np.float32)


def choose_window(window: Window, sample: Sequence[Statistics]) -> Window:
    """Resolves "auto". Images on one scale share limits, since their brightness may be the effect under study.

    Radiographs and MRI have a scale for each scanner, which shared limits would turn into a confounder.
    """
    counts = collections.Counter(image.units for image in sample if image.units)
    for units in sorted(counts, key=lambda units: (units == LOW_DEPTH, -counts[units])):
        if limits := _shared_limits(units, [image for image in sample if image.units == units]):
            limits = float(limits[0]), float(limits[1])
            channel_limits = _channel_limits(limits, sample) if units == HIGH_DEPTH else ()
            return window._replace(limits=limits, units=units, channel_limits=channel_limits)
    return window._replace(limits=None if all(image.units == LOW_DEPTH for image in sample) else "stored")


def _shared_limits(units: str, images: Sequence[Statistics]) -> Limits | None:
    dim = [image for image in images if 0 <= image.low <= image.high < DIM]
    if units == LOW_DEPTH:
        # Masks of 0 and 1 may be mixed with masks of 0 and 255, but a dark frame among photographs is no mask.
        is_masks = all(image.high < DIM or np.isin(image.values, (0, 255)).all() for image in images)
        has_contrast = any(image.low < image.high for image in dim)
        return (0, max(image.high for image in dim)) if is_masks and has_contrast else None
    if units == NIFTI and len(dim) == len(images):
        return 0, max(image.high for image in dim) or 1
    # NIfTI does not record the modality, but only CT has air far below zero.
    if units == NIFTI and np.median([image.low for image in images]) > AIR[1]:
        return None
    if stored := [image.limits for image in images if image.limits]:
        return tuple(np.median(stored, axis=0))
    values = np.concatenate([image.values for image in images])
    if units in (NIFTI, HOUNSFIELD):
        # Values below air are padding that the header does not declare.
        darkest = np.min(values[values > AIR[0]], initial=values.max())
        values = values.clip(darkest)
    low, high = np.quantile(values, [CLIPPED, 1 - CLIPPED])
    if low < high:
        return low, high
    lowest = min(image.low for image in images)
    highest = max(image.high for image in images)
    return lowest, max(lowest + 1, highest)


def _channel_limits(shared: Limits, sample: Sequence[Statistics]) -> tuple[Limits, ...]:
    """Channels share limits, which keeps the colours, but a stain that those would leave almost flat gets its own."""
    colour = [image.by_channel for image in sample if len(image.by_channel) > 1]
    limits = []
    for at in range(max(map(len, colour), default=0)):
        values = np.concatenate([channels[at] for channels in colour if at < len(channels)])
        low, high = np.quantile(values, [CLIPPED, 1 - CLIPPED]).tolist() if values.size else shared
        is_faint = low < high and _contrast(values, shared) <= FLAT
        limits.append((low, high) if is_faint else shared)
    return tuple(limits) if set(limits) - {shared} else ()


def _contrast(values: np.ndarray, limits: Limits) -> float:
    """How many of the 255 levels lie between the darkest value and the brightest."""
    ends = np.array([np.fmin.reduce(values, None), np.fmax.reduce(values, None)], float)
    return float(np.ptp(_scaled(ends, *limits).clip(0, 255)))


def _limits_by_channel(image: Decoded, shared: Limits, window: Window) -> list[tuple[np.ndarray, Limits]]:
    """Each channel's values, with its limits."""
    planes = np.moveaxis(np.atleast_3d(np.asarray(image)), -1, 0)
    separate = window.channel_limits if len(planes) > 1 else ()
    return [(plane, separate[at] if at < len(separate) else shared) for at, plane in enumerate(planes)]


def _shared_for(image: Decoded, window: Window) -> Limits | None:
    applies = is_high_bit_depth(image) and window.units in (None, units_of(image))
    return window.limits if applies and isinstance(window.limits, tuple) else None


def is_flattened(image: Decoded, window: Window) -> bool:
    """Whether the image has contrast, and the shared shared leave it almost none."""
    if (shared := _shared_for(image, window)) is None:
        return False
    channels = _limits_by_channel(image, shared, window)
    varied = [
        (plane, limits) for plane, limits in channels if np.fmin.reduce(plane, None) < np.fmax.reduce(plane, None)
    ]
    return bool(varied) and all(_contrast(plane, limits) <= FLAT for plane, limits in varied)


def apply_window(image: Decoded, window: Window) -> Image.Image:
    """Scales an image of more than 8 bits, which Pillow's own conversion would clip. NaN becomes black."""
    if isinstance(image, Image.Image) and not is_high_bit_depth(image):
        return image
    values = np.asarray(image)
    scan = image.info.get("scan", Scan())
    if shared := _shared_for(image, window):
        scaled = [_scaled(plane, *limits) for plane, limits in _limits_by_channel(image, shared, window)]
        levels = np.stack(scaled, -1).reshape(values.shape)
    elif units_of(image) == HIGH_DEPTH and window.limits != "stored":
        white = type_range(image)
        if not (values.min() >= 0 and values.max() <= white):
            raise DataError(f"its values lie outside 0 to {white}, and no window says which are black and white")
        levels = _scaled(values, 0, white)
    else:
        levels = _levels_without_shared_limits(values, scan)
    pixels = np.rint(np.nan_to_num(levels).clip(0, 255)).astype(np.uint8)
    if scan.inverted:
        pixels = np.where(np.isnan(values), pixels, 255 - pixels)
    return _in_colour(pixels, image.opacity) if isinstance(image, DeepColour) else Image.fromarray(pixels)


def _in_colour(
    pixels: UInt8[np.ndarray, "height width channels"], opacity: Float[np.ndarray, "height width"] | None
) -> Image.Image:
    """Two channels are red and green."""
    if pixels.shape[2] == 2:
        pixels = np.pad(pixels, ((0, 0), (0, 0), (0, 1)))
    if opacity is not None:
        # On white, as `to_8_bits` shows the transparency of other images.
        opacity = np.nan_to_num(opacity).clip(0, 1)[..., None]
        pixels = np.rint(pixels * opacity + 255 * (1 - opacity)).astype(np.uint8)
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def _levels_without_shared_limits(values: Float[np.ndarray, "*shape"], scan: Scan) -> Float[np.ndarray, "*shape"]:
    """Levels by the file's stored VOI LUT or window or, if that is absent or leaves it flat, by the image's range."""
    is_known = np.isfinite(values)
    if not is_known.any():
        return values
    if scan.shown is not None and np.ptp(scan.shown[is_known]) > FLAT:
        return np.where(is_known, scan.shown, 0)
    known = values[is_known]
    low, high = float(known.min()), float(known.max())
    sample = known[:: 1 + known.size // 2**18]
    bulk_low, bulk_high = np.quantile(sample, [CLIPPED, 1 - CLIPPED]).tolist()
    # A few hot pixels would leave all the others dark.
    if 0 < 4 * (bulk_high - bulk_low) < high - low:
        return _scaled(values, bulk_low, bulk_high)
    return _scaled(values, low, high)


def _scaled(values: np.ndarray, low: float, high: float) -> np.ndarray:
    return (values - float(low)) * (255 / ((high - low) or 1))


def brightened(pixels: UInt8[Any, "*n height width channels"], window: Window) -> Any:
    """If the model was trained on masks, scales those images that are dim as they were. Takes NumPy or JAX arrays."""
    if window.units != LOW_DEPTH or not isinstance(window.limits, tuple):
        return pixels
    is_dim = pixels.max((-3, -2, -1), keepdims=True) < DIM
    gain = 1 + is_dim * (255 / window.limits[1] - 1)
    return (pixels * gain).round().clip(0, 255).astype(np.uint8)
