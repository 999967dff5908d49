"""Data sets that are one folder: CelebA in its published layouts, image folders with a table, and class folders."""

import dataclasses
import json
import zipfile
from collections.abc import Sequence

import numpy as np
import pandas as pd
from etils import epath
from jaxtyping import Bool

from causalgan_jax.data.images.decoding import unread_format
from causalgan_jax.data.images.listing import images_among, visible_files
from causalgan_jax.data.sources.parquet import parquet_source
from causalgan_jax.data.sources.source import Source, files_source
from causalgan_jax.data.tables.reading import opened, read_table
from causalgan_jax.data.tables.splits import HELD_OUT_SPLITS, TRAINING_SPLITS, is_held_out
from causalgan_jax.data.tables.table import Table
from causalgan_jax.errors import DataError
from causalgan_jax.labels.names import canonical

# Where the official download, torchvision and CelebAMask-HQ keep things, below the folder given.
_CELEBA_ROOTS = (".", "celeba", "CelebA", "CelebAMask-HQ")
_CELEBA_FOLDERS = (".", "Anno", "Eval", "Img", "img")
_CELEBA_TABLES = ("list_attr_celeba.txt", "list_attr_celeba.csv", "CelebAMask-HQ-attribute-anno.txt")
_CELEBA_PARTITIONS = ("list_eval_partition.txt", "list_eval_partition.csv")
# The zip comes first, as it is quicker to list and cannot be half unpacked.
_CELEBA_IMAGES = ("img_align_celeba.zip", "img_align_celeba", "img_align_celeba_png", "CelebA-HQ-img")
# Hugging Face's names, and the one that the `sample` command writes.
_FOLDER_TABLES = ("metadata.csv", "metadata.jsonl", "metadata.parquet", "labels.csv")
# In class folders each file is a row, so these would be counted as examples.
_NOTES = ("README", "LICENSE", "LICENCE", "DICOMDIR")


def folder_source(folder: epath.Path, names: Sequence[str]) -> Source:
    if not folder.exists():
        raise DataError(f"There is no folder {folder}: check data.path.")
    if folder.suffix == ".parquet" and not folder.is_dir():
        return parquet_source([folder], names, folder)
    if (listed := _stylegan_table(folder)) is not None:
        return files_source(listed, names, folder)
    if not folder.is_dir():
        raise DataError(
            f"data.path is the file {folder}: give a folder (unpack an archive), "
            "or give a table as data.labels and its images as data.images."
        )
    for root in (folder / name for name in _CELEBA_ROOTS):
        if table := _first(root, _CELEBA_FOLDERS, _CELEBA_TABLES):
            return _celeba(root, table, names)
    if table := _first(folder, ["."], _FOLDER_TABLES):
        return files_source(read_table(table, names), names, _first(folder, ["."], ["images.zip"]) or folder)
    for root in (folder, folder / "data"):
        if tables := _tables_by_split(root):
            return files_source(_joined_splits(tables, names, str(root)), names, root)
    if shards := _parquet_shards(folder):
        return parquet_source(shards, names, folder)
    if "label" in map(canonical, names):
        return files_source(_class_folders(folder), names, folder)
    raise DataError(
        f"{folder} holds neither CelebA's list_attr_celeba.txt nor a metadata.csv, labels.csv, dataset.json or "
        "parquet file: check data.path, or give a table as data.labels and its images as data.images. "
        "If it has a folder for each class, call that label `label` in the graph."
    )


def _tables_by_split(root: epath.Path) -> dict[str, epath.Path]:
    """The tables in train/, test/ and so on."""
    tables = {split: _first(root, [split], _FOLDER_TABLES) for split in sorted(TRAINING_SPLITS | HELD_OUT_SPLITS)}
    return {split: table for split, table in tables.items() if table}


def _parquet_shards(folder: epath.Path) -> list[epath.Path]:
    """The parquet files at the shallowest depth that has any."""
    for pattern in ("*.parquet", "data/*.parquet", "*/*.parquet", "*/*/*.parquet"):
        shards = sorted(path for path in folder.glob(pattern) if not path.name.startswith("."))
        versions = {path.parent.name for path in shards if is_held_out(path.parent.name) is None}
        if len(versions) > 1:
            raise DataError(
                f"{folder} holds several data sets ({', '.join(sorted(versions))}): give one of them as data.path."
            )
        if shards:
            return shards
    return []


def _class_folders(folder: epath.Path) -> Table:
    """torchvision's layout, CLASS/IMAGE or SPLIT/CLASS/IMAGE. The class is the column `label`."""
    # A picture in an unread format beside the class folders, such as a logo, is ignored.
    listed = [file for file in images_among(visible_files(folder)) if "/" in file or not unread_format(file)]
    files = [file for file in listed if file.rpartition("/")[2].upper() not in _NOTES]
    parts = [file.split("/") for file in files]
    tops = {path[0] for path in parts if len(path) > 1}
    has_splits = all(not top.isdecimal() and is_held_out(top) is not None for top in tops)
    columns = ["split", "label"] if has_splits else ["label"]
    stray = next((file for file, path in zip(files, parts, strict=True) if len(path) != len(columns) + 1), None)
    if stray or not files:
        cause = f"{stray} does not lie in CLASS/ or SPLIT/CLASS/" if stray else "no image"
        raise DataError(
            f"{folder} holds no table of labels, and {cause}: check data.path, or give a table as data.labels and its "
            "images as data.images."
        )
    frame = pd.DataFrame([path[:-1] for path in parts], range(1, len(files) + 1), columns).assign(file=files)
    return Table.from_frame(frame.astype({"label": "category"}), f"the list of {folder}")


def _stylegan_table(path: epath.Path) -> Table | None:
    """The dataset.json of a folder or zip. A class is the column `label`; a vector, `label_0`, `label_1` and on."""
    source = f"{path}/dataset.json"
    try:
        if path.is_dir():
            content = (path / "dataset.json").read_bytes()
        else:
            with path.open("rb") as file, zipfile.ZipFile(file) as archive:
                content = archive.read("dataset.json")
    except (FileNotFoundError, KeyError, zipfile.BadZipFile):
        return None
    if path.is_dir() and _first(path, ["."], _FOLDER_TABLES):
        return None
    try:
        files, labels = zip(*json.loads(content)["labels"], strict=True)
        values = np.array(labels, float)
    except json.JSONDecodeError as error:
        raise DataError(f"{source} is not valid JSON ({error}): correct it.") from None
    except (ValueError, TypeError, KeyError):
        raise DataError(
            f"{source} holds no labels in StyleGAN's form: give a list of [file, label] under 'labels'."
        ) from None
    if values.ndim == 1:
        frame = pd.DataFrame({"label": pd.Categorical(labels)})
    else:
        frame = pd.DataFrame(values).add_prefix("label_")
    return Table.from_frame(frame.assign(file=files).set_axis(range(1, len(files) + 1)), source)


def _first(root: epath.Path, folders: Sequence[str], files: Sequence[str]) -> epath.Path | None:
    """The first of `files` that exists in any of the `folders` below `root`."""
    paths = (root / folder / file for file in files for folder in folders if (root / folder).is_dir())
    return next((path for path in paths if path.exists()), None)


def _celeba(root: epath.Path, table_path: epath.Path, names: Sequence[str]) -> Source:
    table = read_table(table_path, names)
    source = files_source(table, names, _first(root, _CELEBA_FOLDERS, _CELEBA_IMAGES))
    partition = _first(root, _CELEBA_FOLDERS, _CELEBA_PARTITIONS)
    # CelebAMask-HQ numbers its images afresh, so CelebA's partition says nothing about them.
    if partition is None or "HQ" in table_path.name:
        return source
    return dataclasses.replace(source, held_out=lambda: _held_out_by_partition(partition, table))


def _held_out_by_partition(path: epath.Path, table: Table) -> Bool[np.ndarray, " rows"]:
    if path.suffix == ".csv":
        kaggle = read_table(path, ["image_id", "partition"])
        listed = pd.DataFrame({"file": kaggle.column("image_id"), "part": kaggle.column("partition")}).astype("string")
    else:
        with opened(path) as file:
            try:
                listed = pd.read_csv(file, sep=r"\s+", names=["file", "part"], dtype=str, encoding="utf-8-sig")
            except (pd.errors.ParserError, pd.errors.EmptyDataError):
                raise DataError(f"{path} is not CelebA's partition file: download it again.") from None
    files = table.frame.iloc[:, 0]
    parts = files.map(listed.drop_duplicates("file").set_index("file")["part"])
    unlisted = ~parts.isin(["0", "1", "2"]).to_numpy()
    if unlisted.any():
        raise DataError(f"{path} gives no partition for {files.iloc[unlisted.argmax()]}: download it again.")
    return (parts != "0").to_numpy(bool)


def _joined_splits(paths: dict[str, epath.Path], names: Sequence[str], location: str) -> Table:
    """One table from those of train/, test/ and so on, whose file names are relative to their own folder."""
    frames = []
    decimal_comma = True
    for split, path in paths.items():
        table = read_table(path, names)
        files = table.find("file_name")
        if files is None:
            raise DataError(f"{path} has no file_name column: add one that names each row's image.")
        columns = {"split": split, "file_name": f"{split}/" + files.astype("string").str.removeprefix("./")}
        frames.append(table.frame.rename(columns=canonical).assign(**columns))
        decimal_comma &= table.decimal_comma
    return Table(location, pd.concat(frames), decimal_comma)
