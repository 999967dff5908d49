"""Which of the images that have no row are trained on: the setting `data.unlabelled`.

Such an image may be one that nobody has labelled yet, or one that must stay out. By default any sign of the second
leaves it out.
"""

import contextlib
import os
import re
from collections.abc import Callable, Sequence

from etils import epath

from causalgan_jax.data.dataset import Dataset, Unlabelled
from causalgan_jax.data.images.decoding import has_image_suffix
from causalgan_jax.data.sources.source import RowImages, Source
from causalgan_jax.data.tables.splits import held_out_by_path, is_held_out
from causalgan_jax.data.tables.table import row_texts
from causalgan_jax.files.paths import as_path, is_remote

MIN_LABELLED_SHARE = 0.25  # a table that names fewer of the images is taken for a selection from them
_TABLE = re.compile(r"[^.~].*\.(csv|tsv|xlsx?|parquet|jsonl|dta)(\.(gz|bz2|xz|zip))?", re.IGNORECASE)


def choose_unlabelled(setting: str, source: Source, dataset: Dataset, found: RowImages) -> Unlabelled:
    """An empty `setting` becomes `similar`, or `none` if the table may have left those images out on purpose."""
    if not found.without_row:
        return Unlabelled(setting or "none")
    assert dataset.held_out is not None
    labelled = found.reader.names
    is_held = dataset.held_out[found.has_picture]
    training = [file for file, held in zip(labelled, is_held, strict=True) if not held]
    patterns = set(map(_pattern, training))
    # A file without a suffix may be a scan, or only a README.
    files = [file for file in found.without_row if has_image_suffix(file) or _pattern(file) in patterns]
    left_out: dict[str, list[str]] = {}

    def leave_out(is_unwanted: Callable[[str], bool], reason: str) -> None:
        if unwanted := list(filter(is_unwanted, files)):
            left_out[reason] = unwanted
            files[:] = [file for file in files if not is_unwanted(file)]

    if setting == "none":
        leave_out(lambda _: True, "data.unlabelled is none")
    if dataset.weights is not None:
        leave_out(lambda _: True, "they have no weight")
    if setting != "all":
        reason = "they differ from the labelled ones in folder or form of name (data.unlabelled=all uses them)"
        leave_out(lambda file: _pattern(file) not in patterns, reason)
    if files and not setting and (doubt := _doubt(source, dataset, found, len(files))):
        leave_out(lambda _: True, f"{doubt} (data.unlabelled=similar uses them)")
    if files:
        held_out = _named_as_held_out(files, labelled, training)
        leave_out(held_out.__contains__, "their names put them with the held-out images")
    return Unlabelled(setting or ("similar" if files else "none"), files, left_out)


def _pattern(file: str) -> tuple[str, str]:
    """Equal for files in one folder whose names differ only in their numbers."""
    folder, _, name = file.rpartition("/")
    return folder, re.sub(r"\d+", "0", name.lower())


def _doubt(source: Source, dataset: Dataset, found: RowImages, count: int) -> str:
    """Why `count` images that are named like the labelled ones may still be unfit to train on, or ""."""
    assert dataset.held_out is not None and source.folder is not None
    labelled = len(found.reader.names)
    table = as_path(source.table.name)  # a table from a file has its path as its name
    if dataset.held_out.any() and not _names_show_groups(source, dataset, found):
        return "they may show the same people as held-out rows"
    if not dataset.held_out.any() and (dataset.split or is_held_out(table.stem) is not None):
        return "the table holds one part of a split, and they may be another"
    if labelled < MIN_LABELLED_SHARE * (labelled + count):
        return "the table names so few of the images that it looks like a selection"
    if not table.exists() or table.is_dir():
        return "a table that is not one file may be a selection"
    if other := _other_table(table, as_path(source.folder)):
        return f"they may be listed in {other}"
    return ""


def _names_show_groups(source: Source, dataset: Dataset, found: RowImages) -> bool:
    """Whether the first number in each row's file name is its patient's, as in `00000005_001.png`."""
    column = None if dataset.groups is None else source.table.find(dataset.conventions.group)
    if column is None:
        return False
    folder = _shared_folder(found.reader.names)
    numbers = [_first_number(file.removeprefix(folder)) for file in found.reader.names]
    return None not in numbers and numbers == list(map(_first_number, row_texts(column[found.has_picture])))


def _named_as_held_out(files: Sequence[str], labelled: Sequence[str], training: Sequence[str]) -> set[str]:
    """The `files` in a folder such as `test/`, and those whose first number only held-out images have."""
    names = [*files, *labelled]
    folder = _shared_folder(labelled)
    number_of = {name: _first_number(name.removeprefix(folder)) for name in names}
    numbers = set(map(number_of.get, labelled)) - set(map(number_of.get, training)) - {None}
    sides = held_out_by_path(names)
    return {file for file, is_held in zip(files, sides, strict=False) if is_held or number_of[file] in numbers}


def _shared_folder(files: Sequence[str]) -> str:
    start = os.path.commonprefix(list(files))  # noqa: RUF071
    return start[: start.rfind("/") + 1]


def _first_number(text: str) -> int | None:
    match = re.search(r"\d+", text)
    return int(match[0]) if match else None


def _other_table(table: epath.Path, images: epath.Path) -> epath.Path | None:
    """Another table, or a list such as `test_list.txt`, that lies beside this table or with the images."""
    folders = [table.parent]
    if images.is_dir():
        folders.append(images)
    if images != table.parent and not is_remote(images):
        folders.append(images.parent)
    paths: set[epath.Path] = set()
    for folder in set(folders):
        with contextlib.suppress(PermissionError):
            paths.update(folder.glob("*.*"))
    for path in sorted(paths):
        is_list = path.suffix in (".txt", ".json") and is_held_out(path.stem)
        if (is_list or _TABLE.fullmatch(path.name)) and path.resolve() != table.resolve():
            return path
    return None
