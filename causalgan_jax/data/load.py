"""From the `data` settings to a Dataset."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from etils import epath

from causalgan_jax.data.arrays import array_pixels, frame_table
from causalgan_jax.data.cache import cache_folder
from causalgan_jax.data.columns import read_labels, read_types
from causalgan_jax.data.dataset import Dataset, Images
from causalgan_jax.data.demo import demo_source
from causalgan_jax.data.file_column import refuse_duplicate_files
from causalgan_jax.data.folders import folder_source
from causalgan_jax.data.image_files import is_remote
from causalgan_jax.data.pixels import cached_pixels
from causalgan_jax.data.source import Rows, Source, files_source
from causalgan_jax.data.table_files import read_table
from causalgan_jax.data.tfds import tfds_source
from causalgan_jax.errors import DataError, warn


def load_dataset(
    settings: Any,
    names: Sequence[str],
    *,
    with_images: bool,
    labels: pd.DataFrame | None = None,
    images: np.ndarray | None = None,
) -> Dataset:
    """Reads the labels `names`, and if asked the images, from the source that `settings` gives.

    `settings` is `config.data`. `labels` and `images` replace its sources, row for row.
    """
    kinds = read_types(settings.types, names)
    if images is not None and labels is None:
        raise DataError("images was given without labels: give a DataFrame with one row for each image.")
    source = _source(settings, names, labels)
    found, codes, usable = read_labels(source.table, names, kinds)
    left_out = {"a label is missing": len(source.table) - len(usable)}
    if len(usable) < len(source.table):
        first = int(np.setdiff1d(np.arange(len(source.table)), usable)[0])
        warn(
            f"Left out {len(source.table) - len(usable):,} of {len(source.table):,} rows that lack a label's "
            f"value; the first is {source.table.place(first)}."
        )
    decoded = None
    if with_images:
        decoded, without_image = _images(settings, source, usable, images)
        left_out |= without_image
    else:
        refuse_duplicate_files(source.table, names)
    return Dataset(found, codes, decoded, _fingerprint(codes), {why: n for why, n in left_out.items() if n})


def _source(settings: Any, names: Sequence[str], labels: pd.DataFrame | None) -> Source:
    images = _path(settings.images) if settings.images else None
    if labels is not None:
        return files_source(frame_table(labels), names, images)
    if settings.labels:
        return files_source(read_table(_path(settings.labels), names), names, images)
    if images is not None:
        raise DataError("data.images is set but data.labels is not: set it to the table that names the images.")
    path = str(settings.path or "")
    if path == "builtin:demo":
        return demo_source(settings.size)
    if path.startswith("builtin:"):
        raise DataError(f"There is no data set {path!r}: the built-in one is 'builtin:demo'.")
    if path.startswith("tfds:"):
        return tfds_source(path.removeprefix("tfds:").strip(), names, cache_folder(str(settings.cache)))
    if not path:
        raise DataError("No data was given: set data.path, or data.labels and data.images.")
    try:
        return folder_source(_path(path), names)
    except OSError as error:
        raise DataError(f"{path} cannot be read ({error.strerror or error}): check data.path.") from None


def _path(setting: str) -> epath.Path:
    if str(setting).startswith(("http://", "https://")):
        raise DataError(f"{setting} is a web address: download it, and give the local path.")
    return epath.Path(setting).expanduser()


def _images(settings: Any, source: Source, usable: Rows, array: np.ndarray | None) -> tuple[Images, dict[str, int]]:
    """The images of the usable rows, and how many rows have none, by reason."""
    shape = {"size": settings.size, "crop": settings.crop, "channels": settings.channels}
    held_out = source.held_out(usable)
    if held_out.all():
        raise DataError(f"No usable row of {source.table.name} is in the training split: mark some as train.")
    if array is not None:
        pixels = array_pixels(array, source.table, usable, **shape)
        has_picture = np.ones(len(usable), bool)
    else:
        with source.pictures(usable) as (has_picture, pictures):
            if not has_picture[~held_out].any():
                raise DataError(
                    f"No training row of {source.table.name} has an image in {pictures.location}: "
                    "check data.images and the split."
                )
            pixels = cached_pixels(pictures, _cache_outside(settings, source.folder), **shape)
    rows = np.flatnonzero(has_picture)[pixels.readable]
    if held_out[rows].all():
        raise DataError(f"No training row of {source.table.name} has a readable image: replace the files.")
    lacking = np.flatnonzero(~has_picture & ~held_out)
    if len(lacking):
        warn(
            f"{len(lacking):,} of {(~held_out).sum():,} training rows have no image, and train the "
            f"controller only; the first is {source.table.place(usable[lacking[0]])}."
        )
    fingerprint = _fingerprint(np.frombuffer(pixels.digest.encode(), np.uint8), rows.astype("<i8"), held_out[rows])
    without_image = {
        "no image (the labels are used)": int((~has_picture).sum()),
        "an unreadable image (the labels are used)": int(has_picture.sum()) - len(rows),
    }
    return Images(pixels.array, rows, held_out[rows], fingerprint, pixels.source_side), without_image


def _cache_outside(settings: Any, data: epath.Path | None) -> Path:
    cache = cache_folder(str(settings.cache))
    if data is not None and not is_remote(data) and cache.resolve().is_relative_to(Path(data).resolve()):
        raise DataError(f"The cache {cache} lies inside the data folder {data}: set data.cache to one outside it.")
    return cache


def _fingerprint(*arrays: np.ndarray) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(str(array.shape).encode())
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()[:16]
