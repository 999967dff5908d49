"""From the `data` settings to a Dataset."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from etils import epath

from causalgan_jax.data.cache import cache_folder
from causalgan_jax.data.conventions import Conventions
from causalgan_jax.data.dataset import Dataset, Images, Unlabelled, fingerprint
from causalgan_jax.data.demo import demo_source
from causalgan_jax.data.images.preparing import ImageReader, Preparation, cached_pixels, prepared_array
from causalgan_jax.data.sources.folders import folder_source
from causalgan_jax.data.sources.in_memory import checked_images
from causalgan_jax.data.sources.parquet import parquet_source
from causalgan_jax.data.sources.source import RowImages, Source, files_source
from causalgan_jax.data.sources.tfds import tfds_source
from causalgan_jax.data.tables.columns import CodeTable, infer_labels, read_codes
from causalgan_jax.data.tables.file_column import named_file_column, refuse_duplicate_files
from causalgan_jax.data.tables.groups import find_group, read_groups, refuse_copied_rows, refuse_shared_groups
from causalgan_jax.data.tables.order import refuse_unordered_counts
from causalgan_jax.data.tables.reading import as_table, read_table
from causalgan_jax.data.tables.splits import Split, held_out_by_path, read_split
from causalgan_jax.data.tables.table import Table, refuse_summary_rows, row_texts
from causalgan_jax.data.tables.weights import Weighting, read_weights, refuse_unused_weights
from causalgan_jax.data.unlabelled import choose_unlabelled
from causalgan_jax.errors import DataError, QueryError, warn
from causalgan_jax.files.paths import StrictPath, as_path, is_remote
from causalgan_jax.labels.kinds import Continuous, Label
from causalgan_jax.labels.names import canonical


def load_dataset(
    settings: Any,
    names: Sequence[str],
    *,
    with_images: bool,
    labels: pd.DataFrame | None = None,
    images: np.ndarray | None = None,
    known: Sequence[Label] = (),
    fit_rows: str = "all",
) -> Dataset:
    """Reads the labels `names`, and if asked the images, from the source that `settings` gives.

    `settings` is `config.data`. `labels` and `images` replace its sources, row for row. A resumed run gives the labels
    that it stored as `known`, and those are not inferred again.
    """
    conventions = Conventions.of(settings, names, fit_rows)
    if images is not None and labels is None:
        raise DataError("images was given without labels: give a DataFrame with one row for each image.")
    weighting = Weighting.of(settings.weight)
    source = _source(settings, [*conventions.columns(names), *weighting.columns], labels)
    dataset = _labelled(source, names, conventions, weighting, known, with_images=with_images)
    _warn_of_gaps(names, dataset.codes)
    return _with_images(dataset, settings, source, images) if with_images else dataset


def read_dataset(
    labels: Any, names: Sequence[str], conventions: Conventions, known: Sequence[Label] = (), weight: str = ""
) -> Dataset:
    """Reads a DataFrame or a table's file, with its split, groups and weights but no images.

    `weight` is as `data.weight`. A model has the last three arguments as `conventions`, `labels` and `weight`.
    """
    weighting = Weighting.of(weight)
    source = files_source(as_table(labels, [*conventions.columns(names), *weighting.columns]), names, None)
    return _labelled(source, names, conventions, weighting, known, with_images=False)


def source_table(settings: Any, names: Sequence[str]) -> Table:
    """The table that `config.data` gives, with the columns `names`. Its rows are those of `load_dataset`."""
    return _source(settings, names, None).table


def _labelled(
    source: Source,
    names: Sequence[str],
    conventions: Conventions,
    weighting: Weighting,
    known: Sequence[Label],
    *,
    with_images: bool,
) -> Dataset:
    """The table's split, weights, labels and groups, in that order, since each needs those before it."""
    table = source.table
    if not known:
        refuse_summary_rows(table)
    uses_split = with_images or conventions.fit_rows != "all"
    dataset = _unlabelled(source, names, conventions, weighting, uses_split=uses_split)

    labels, codes = _encoded(table, names, known, dataset)
    dataset = dataclasses.replace(dataset, labels=labels, codes=codes, fingerprint=fingerprint(codes))
    if not weighting.column:
        refuse_unused_weights(table, labels, codes, with_images=with_images)

    dataset = _with_groups(dataset, table, names, uses_split=uses_split)
    if not (with_images or known):
        _refuse_repeated_images(dataset, table, names, conventions)
    if inferred := set(names) - {label.name for label in known} - dict(conventions.kinds).keys():
        refuse_unordered_counts(labels, codes[dataset.independent_rows()], inferred)
    return dataset


def _unlabelled(
    source: Source, names: Sequence[str], conventions: Conventions, weighting: Weighting, *, uses_split: bool
) -> Dataset:
    """A data set with its split and weights alone. These decide the rows from which the labels are estimated."""
    table = source.table
    split = _split(source, names, conventions.split, is_used=uses_split)
    weights, weighting = read_weights(table, names, weighting)
    dataset = Dataset(
        labels=(),
        codes=np.empty((len(table), 0), np.float32),
        images=None,
        fingerprint="",
        left_out={},
        held_out=split.held_out,
        conventions=conventions,
        split=split.origin,
        weights=weights,
        weighting=weighting,
    )
    if not len(dataset.fitted_rows):
        raise DataError(f"{weighting.column} is 0 in every training row of {table.name}: check data.weight.")
    return dataset


def _with_groups(dataset: Dataset, table: Table, names: Sequence[str], *, uses_split: bool) -> Dataset:
    group = dataset.conventions.group or find_group(table, [*names, *dataset.weighting.columns], dataset.codes)
    groups = None if canonical(group) in ("", "none") else read_groups(table, group)
    if groups is not None and uses_split:
        assert dataset.held_out is not None
        refuse_shared_groups(table, group, groups, dataset.held_out)
    conventions = dataclasses.replace(dataset.conventions, group=group)
    return dataclasses.replace(dataset, groups=groups, conventions=conventions)


def _refuse_repeated_images(dataset: Dataset, table: Table, names: Sequence[str], stated: Conventions) -> None:
    """In a run without images, nothing else notices an image that has several rows and would count several times."""
    group = dataset.conventions.group
    if (files := named_file_column(table, stated.columns(names))) is not None:
        refuse_duplicate_files(table, row_texts(files))
    elif dataset.groups is not None and not stated.group and table.find(group) is not None:
        refuse_copied_rows(table, group, dataset.groups, dataset.codes)


def _split(source: Source, names: Sequence[str], setting: str, *, is_used: bool) -> Split:
    """An unclear split is an error only if it is used, or was named in `data.split`."""
    table = source.table
    try:
        if source.held_out and not setting:
            split = Split(source.held_out(), "the data set's own partition")
        else:
            split = read_split(table, names, setting)
    except DataError:
        if is_used or setting:
            raise
        return read_split(table, names, "none")
    if is_used and split.held_out.all():
        raise DataError(
            f"No row of {table.name} is in the training split, by {split.origin}: mark some as train, "
            "or set data.split=none to train on all."
        )
    return split


def _encoded(
    table: Table, names: Sequence[str], known: Sequence[Label], unlabelled: Dataset
) -> tuple[tuple[Label, ...], CodeTable]:
    """The labels `names` and their codes. Those that are not `known` are inferred from the table."""
    conventions = unlabelled.conventions
    labels = {label.name: label for label in known if label.name in names}
    # Held-out rows may lie beyond the fitted range, which is no cause for a warning.
    unbounded = [
        dataclasses.replace(label, low=-np.inf, high=np.inf) if isinstance(label, Continuous) else label
        for label in labels.values()
    ]
    try:
        codes = read_codes(table, unbounded, conventions)
    except QueryError as error:
        raise DataError(f"{table.name} does not fit the labels that the model was trained with. {error}") from None
    if new := [name for name in names if name not in labels]:
        rows = unlabelled.fitted_rows
        added, added_codes = infer_labels(table, new, conventions, rows, unlabelled.sampling_weights(rows))
        labels |= dict(zip(new, added, strict=True))
        codes = np.hstack([codes, added_codes])
    order = [list(labels).index(name) for name in names]
    return tuple(labels[name] for name in names), np.ascontiguousarray(codes[:, order])


def _warn_of_gaps(names: Sequence[str], codes: np.ndarray) -> None:
    if (gaps := np.isnan(codes)).any():
        worst = int(gaps.sum(0).argmax())
        warn(
            f"{gaps.any(1).sum():,} of {len(codes):,} rows lack a value, most often of {names[worst]} "
            f"({gaps[:, worst].sum():,}). They are used, with those values taken as missing at random. "
            "If a blank means something, say so in data.blank."
        )


def _source(settings: Any, names: Sequence[str], labels: pd.DataFrame | None) -> Source:
    images = _path(settings.images) if settings.images else None
    if labels is not None:
        return files_source(as_table(labels, names), names, images)
    if str(settings.labels).lower().endswith(".parquet") and images is None:
        return parquet_source([_path(settings.labels)], names, _path(settings.labels))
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
    return as_path(setting) if is_remote(setting) else StrictPath(setting).expanduser()


def _with_images(dataset: Dataset, settings: Any, source: Source, array: np.ndarray | None) -> Dataset:
    table = source.table
    form = Preparation.of(settings)
    if array is not None:
        pixels = prepared_array(checked_images(array, len(table)), form)
        has_picture = np.ones(len(table), bool)
        files: list[str] = []
    else:
        cache = _cache_outside(settings, source.folder)
        with source.pictures() as found:
            _require_training_images(dataset, table, found)
            unlabelled = choose_unlabelled(settings.unlabelled, source, dataset, found)
            reader = found.reader_with(unlabelled.used)
            pixels = cached_pixels(reader, cache, form)
        dataset = _with_unlabelled_rows(dataset, unlabelled)
        has_picture = np.append(found.has_picture, np.ones(len(unlabelled.used), bool))
        files = [reader.names[at] for at in pixels.readable]
    rows = np.flatnonzero(has_picture)[pixels.readable]
    held_out = dataset.held_out
    assert held_out is not None
    labelled = rows[rows < len(table)]
    if held_out[labelled].all():
        raise DataError(f"No training row of {table.name} has a readable image: replace the files.")
    lacking = np.flatnonzero(~has_picture & ~held_out)
    if len(lacking):
        warn(
            f"{len(lacking):,} of {(~held_out[dataset.table_rows]).sum():,} training rows have no image, and train the "
            f"controller only; the first is {table.place(lacking[0])}."
        )
    digest = fingerprint(np.frombuffer(pixels.digest.encode(), np.uint8), rows.astype("<i8"), held_out[rows])
    images = Images(
        pixels.array, rows, held_out[rows], digest, pixels.source_side, pixels.window, files, pixels.enlarged
    )
    left_out = {
        "no image (the labels are used)": int((~has_picture).sum()),
        "an unreadable image (the labels are used)": int(has_picture[dataset.table_rows].sum()) - len(labelled),
    }
    return dataclasses.replace(dataset, images=images, left_out={why: n for why, n in left_out.items() if n})


def _with_unlabelled_rows(dataset: Dataset, unlabelled: Unlabelled) -> Dataset:
    """Each image that is used gets a training row with no labels, which is a group of its own."""
    assert dataset.held_out is not None
    count = len(unlabelled.used)
    codes = np.pad(dataset.codes, ((0, count), (0, 0)), constant_values=np.nan)
    held_out = np.append(dataset.held_out, np.zeros(count, bool))
    groups = dataset.groups
    if groups is not None:
        groups = np.append(groups, groups.max() + 1 + np.arange(count))
    return dataclasses.replace(dataset, codes=codes, held_out=held_out, groups=groups, unlabelled=unlabelled)


def _require_training_images(dataset: Dataset, table: Table, found: RowImages) -> None:
    assert dataset.held_out is not None
    if not found.has_picture[~dataset.held_out].any():
        raise DataError(
            f"No training row of {table.name} has an image in {found.reader.location}: check data.images and the split."
        )
    if not (dataset.split or dataset.conventions.split):
        _refuse_split_folders(table, found.reader)


def _refuse_split_folders(table: Table, pictures: ImageReader) -> None:
    sides = held_out_by_path(pictures.names)
    if True in sides and not all(sides):
        raise DataError(
            f"{pictures.names[sides.index(True)]} in {pictures.location} looks held out, but {table.name} has no "
            "split: add a 'split' column, write the folders in its file names, or set data.split=none to train on all."
        )


def _cache_outside(settings: Any, data: epath.Path | None) -> Path:
    cache = cache_folder(str(settings.cache))
    if data is not None and not is_remote(data) and cache.resolve().is_relative_to(Path(data).resolve()):
        raise DataError(f"The cache {cache} lies inside the data folder {data}: set data.cache to one outside it.")
    return cache
