"""Turns a data set's images into one uint8 array. Files are decoded once, into a memory-mapped cache entry."""

import contextlib
import dataclasses
import functools
import hashlib
import json
import math
import os
import shutil
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
from jaxtyping import Int, UInt8
from PIL import Image
from tqdm import tqdm

from causalgan_jax import sheets
from causalgan_jax.arrays.memory import require_memory
from causalgan_jax.data.cache import building, cache_entry, content_key, make_room, mark_used, written_atomically
from causalgan_jax.data.images import windows
from causalgan_jax.data.images.channels import chosen_channels, picked_pixels, read_channels
from causalgan_jax.data.images.decoding import crop_box, decode_image, fit_image, is_grey, resized_square, to_8_bits
from causalgan_jax.data.images.scans import Unsupported, read_slice, without_header_warnings
from causalgan_jax.data.images.windows import Decoded, Window
from causalgan_jax.errors import DataError, warn
from causalgan_jax.files.paths import PathLike, retried

SAMPLED_IMAGES = 200  # from which the automatic window is chosen
_FORMAT = 6  # raise it when an entry's files, or the pixels that `fit_image` gives, change
_BLOCK = 256
_MAX_THREADS = 16
_FLAT_SHARE = 0.02  # the share of images that an automatic window may leave almost flat
_FLAT_SHARE_IF_GIVEN = 0.9  # the same for a window that the user gave

T = TypeVar("T")


@dataclasses.dataclass(frozen=True)
class ImageReader:
    """Images that have not been decoded yet."""

    location: str  # for messages
    names: Sequence[str]
    key: str  # with the content of `files`, it identifies the images in the cache
    read: Callable[[int], bytes | Image.Image]  # called from many threads; raises DataError or OSError
    files: Sequence[PathLike] = ()


class Enlarged(NamedTuple):
    """The images whose square was smaller than `data.size`."""

    images: int
    side: int  # the median of those squares


@dataclasses.dataclass(frozen=True)
class DecodedImages:
    array: UInt8[np.ndarray, "images side side channels"]
    readable: Int[np.ndarray, " images"]  # positions in the reader
    digest: str  # SHA-256 of the array's bytes
    source_side: int  # the median of the shorter sides, before cropping
    window: Window
    enlarged: Enlarged | None


class Preparation(NamedTuple):
    """How files become arrays. With `channels=None` the result is grey if every image is."""

    size: int
    crop: int | None
    channels: int | None
    window: Window = Window()
    fit: str = "pad"

    @classmethod
    def of(cls, settings: Any) -> "Preparation":
        """From `config.data`. A run that has begun puts its model's window there, in place of the text."""
        window = settings.window
        if not isinstance(window, Window):
            window = Window(
                windows.read_window(window),
                slice="" if settings.slice is None else str(settings.slice).strip(),
                channels=read_channels(settings.get("use_channels", "")),
            )
        if window.slice:
            read_slice(window.slice)  # refuses a bad setting before any file is read
        fit = settings.fit or ("crop" if settings.crop else "pad")
        return cls(settings.size, settings.crop, settings.channels, window, fit)


def prepared_array(images: UInt8[np.ndarray, "n height width channels"], form: Preparation) -> DecodedImages:
    """The images, prepared as files are. An array that already fits is used without a copy."""
    try:
        if chosen_channels(form.window):
            images = picked_pixels(images, form.window)
        return _fitted(images, form)
    except Unsupported as error:
        raise DataError(f"An image of the array cannot be used, since {error}.") from None


def _fitted(images: UInt8[np.ndarray, "n height width channels"], form: Preparation) -> DecodedImages:
    count = len(images)
    window = _resolved(form.window, count, lambda at: _statistics(sheets.picture(images[at]), form.window))
    size = form.size
    channels = form.channels or (1 if images.shape[3] == 1 else 3)
    is_cropped = (form.crop or size) < size
    if images.shape[1:] == (size, size, channels) and not is_cropped and not window.units:
        fitted = np.ascontiguousarray(images)
    else:
        require_memory(count * size * size * channels, f"data.size={size}, for {count:,} images,", DataError)
        fitted = np.empty((count, size, size, channels), np.uint8)
        for at, pixels in enumerate(images):
            image = sheets.picture(pixels)
            fitted[at] = fit_image(image, size=size, crop=form.crop, channels=channels, window=window, fit=form.fit)
    digest = hashlib.sha256(fitted.data).hexdigest()
    enlarged = _enlarged([_square_side(sheets.picture(images[0]), form)] * count, size)
    return DecodedImages(fitted, np.arange(count), digest, min(images.shape[1:3]), window, enlarged)


def _square_side(image: Image.Image, form: Preparation) -> int:
    left, _, right, _ = crop_box(image, form.crop, form.fit)
    return right - left


def _enlarged(square_sides: Sequence[int], size: int) -> Enlarged | None:
    small = [side for side in square_sides if side < size]
    return Enlarged(len(small), int(np.median(small))) if small else None


def cached_pixels(reader: ImageReader, folder: Path, form: Preparation) -> DecodedImages:
    if form.crop == 148 and Path(reader.location).name == "CelebA-HQ-img":
        raise DataError("CelebA's crop of 148 would keep only the nose of a CelebAMask-HQ face: set data.crop=None.")
    key = _FORMAT, reader.key, content_key(reader.files, folder), len(reader.names)
    # A run that has begun asks for the window that was chosen for it, and must find the same entry.
    window = _cached_window(cache_entry(folder, *key, form.window), reader, form.window)
    form = form._replace(window=window)
    entry = cache_entry(folder, *key, *form)
    if pixels := _load(entry, reader):
        return pixels
    with building(entry), without_header_warnings():
        if pixels := _load(entry, reader):
            return pixels
        with contextlib.suppress(_FoundColour):
            return _build(entry, reader, form)
        return _build(entry, reader, form._replace(channels=3))


def _cached_window(entry: Path, reader: ImageReader, window: Window) -> Window:
    if window.limits != "auto":
        return window
    with contextlib.suppress(OSError, ValueError):
        return windows.window_from_json(json.loads(entry.with_suffix(".window").read_bytes()))
    statistics = functools.partial(_statistics, window=window)
    with building(entry), without_header_warnings():
        chosen = _resolved(window, len(reader.names), lambda at: _attempt(reader, at, window, statistics))
        with written_atomically(entry.with_suffix(".window")) as file:
            file.write(json.dumps(chosen._asdict()).encode())
    return chosen


def _resolved(window: Window, count: int, statistics: Callable[[int], object]) -> Window:
    if window.limits != "auto":
        return window
    sampled = np.unique(np.linspace(0, count - 1, SAMPLED_IMAGES).astype(int)).tolist()
    results = _in_threads(statistics, sampled)
    return windows.choose_window(window, [each for each in results if isinstance(each, windows.Statistics)])


def _statistics(image: Decoded, window: Window) -> windows.Statistics | None:
    return windows.statistics(image if windows.is_high_bit_depth(image) else to_8_bits(image, window))


def _attempt(reader: ImageReader, at: int, window: Window, use: Callable[[Decoded], T]) -> T | str:
    """`use` of one image, or why its file is unreadable. An outage, or a file that needs a setting, raises instead."""
    try:
        content = retried(lambda: reader.read(at), f"{reader.names[at]} in {reader.location}")
        return use(decode_image(content, window) if isinstance(content, bytes) else content)
    except (DataError, OSError) as error:
        if isinstance(error, Unsupported):
            raise DataError(f"{reader.names[at]!r} in {reader.location} cannot be read, since {error}.") from None
        return getattr(error, "strerror", None) or str(error)


class _FoundColour(Exception):
    """Abandons a grey build at the first colour image."""


def _load(entry: Path, reader: ImageReader) -> DecodedImages | None:
    """The entry, if it exists, is complete and is up to date."""
    try:
        record = json.loads(entry.with_suffix(".json").read_bytes())
        window = windows.window_from_json(record["window"])
        # A permission may have been granted since, which the key need not show.
        retries = (_attempt(reader, at, window, lambda it: to_8_bits(it, window)) for at, _ in record["unreadable"])
        return _mapped(entry, reader, record) if all(isinstance(result, str) for result in retries) else None
    except (OSError, ValueError):  # a file is missing or cut short
        return None


def _mapped(entry: Path, reader: ImageReader, record: dict[str, Any]) -> DecodedImages:
    array = np.memmap(entry.with_suffix(".pixels"), np.uint8, mode="r", shape=tuple(record["shape"]))
    mark_used(entry)
    if unreadable := dict(record["unreadable"]):
        warn(
            f"Skipped what cannot be read in {reader.location}, {len(unreadable):,} of "
            f"{len(reader.names):,} images: {_listed(reader, unreadable)}."
        )
    readable = np.delete(np.arange(len(reader.names)), list(unreadable))
    window = windows.window_from_json(record["window"])
    enlarged = Enlarged(*record["enlarged"]) if record["enlarged"] else None
    return DecodedImages(array, readable, record["digest"], record["source_side"], window, enlarged)


def _listed(reader: ImageReader, unreadable: dict[int, str]) -> str:
    shown = [f"{reader.names[at]!r} ({reason})" for at, reason in list(unreadable.items())[:5]]
    return ", ".join(shown) + (" and more" if len(unreadable) > len(shown) else "")


class _Prepared(NamedTuple):
    pixels: UInt8[np.ndarray, "side side channels"]
    source_side: int  # the shorter one, before cropping
    square_side: int  # before resizing
    is_flattened: bool  # by the window


def _prepare(image: Decoded, form: Preparation) -> _Prepared:
    if not form.channels and not is_grey(image):
        raise _FoundColour
    shown = to_8_bits(image, form.window)
    pixels = resized_square(shown, form.size, form.crop, form.channels or 1, form.fit)
    return _Prepared(pixels, min(shown.size), _square_side(shown, form), windows.is_flattened(image, form.window))


def _build(entry: Path, reader: ImageReader, form: Preparation) -> DecodedImages:
    count = len(reader.names)
    image_shape = form.size, form.size, form.channels or 1
    _require_disk_space(entry, count * math.prod(image_shape), form.size)

    def attempt(at: int) -> _Prepared | str:
        return _attempt(reader, at, form.window, lambda image: _prepare(image, form))

    digest = hashlib.sha256()
    sides: list[int] = []
    square_sides: list[int] = []
    flattened: list[str] = []
    unreadable: dict[int, str] = {}
    entry.with_suffix(".json").unlink(missing_ok=True)
    # Plain writes, since a full disk under a writable memory map kills the process instead of raising.
    with (
        written_atomically(entry.with_suffix(".pixels")) as file,
        contextlib.closing(_in_threads(attempt, range(count))) as results,
        tqdm(total=count, desc="Preparing images", unit="image", delay=1, mininterval=1, leave=False) as bar,
    ):
        for at, result in enumerate(results):
            bar.update()
            if isinstance(result, str):
                unreadable[at] = result
                _refuse_many_unreadable(reader, unreadable, seen=at + 1)
                continue
            file.write(result.pixels.data)
            digest.update(result.pixels.data)
            sides.append(result.source_side)
            square_sides.append(result.square_side)
            if result.is_flattened:
                flattened.append(reader.names[at])
                _refuse_many_flattened(reader, flattened, form.window, seen=at + 1)
    record = {
        "shape": (len(sides), *image_shape),
        "window": form.window._asdict(),
        "digest": digest.hexdigest(),
        "unreadable": list(unreadable.items()),
        "source_side": int(np.median(sides)),
        "enlarged": _enlarged(square_sides, form.size),
    }
    # The record is written last, since it marks the entry as complete.
    with written_atomically(entry.with_suffix(".json")) as file:
        file.write(json.dumps(record).encode())
    return _mapped(entry, reader, record)


def _require_disk_space(entry: Path, needed: int, size: int) -> None:
    make_room(entry, needed)
    free = shutil.disk_usage(entry.parent).free
    if needed > free:
        raise DataError(
            f"At data.size={size} the decoded images need at least {needed >> 20:,} MiB, but the disk of the cache "
            f"{entry.parent} has {free >> 20:,} MiB free: free some, or set data.cache to another disk."
        )


def _refuse_many_unreadable(reader: ImageReader, unreadable: dict[int, str], *, seen: int) -> None:
    """Five images or 1% may be skipped, whichever is more, but never over 5%."""
    count = len(reader.names)
    if len(unreadable) > min(max(5, count // 100), count // 20):
        raise DataError(
            f"Too many images in {reader.location} cannot be read, {len(unreadable):,} of the "
            f"first {seen:,}: replace or remove {_listed(reader, unreadable)}."
        )


def _refuse_many_flattened(reader: ImageReader, flattened: Sequence[str], window: Window, *, seen: int) -> None:
    is_automatic = bool(window.units)
    if len(flattened) > len(reader.names) * (_FLAT_SHARE if is_automatic else _FLAT_SHARE_IF_GIVEN):
        raise DataError(
            f"The window {windows.limits_text(window)} leaves {len(flattened):,} of the first {seen:,} images in "
            f"{reader.location} almost flat, such as {flattened[0]!r}: set data.window to LOW..HIGH in their "
            "units, or to stored if each has a scale of its own."
        )


def _in_threads(function: Callable[[int], T], positions: Sequence[int]) -> Generator[T]:
    """Results in order. Work is submitted in blocks, which bounds the memory."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with ThreadPoolExecutor(min(cores, _MAX_THREADS)) as pool:
        for start in range(0, len(positions), _BLOCK):
            yield from pool.map(function, positions[start : start + _BLOCK])
