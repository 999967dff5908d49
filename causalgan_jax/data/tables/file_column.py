"""Which column of a table names the images, and which file each row means."""

import itertools
import re
import unicodedata
from collections.abc import Sequence

import numpy as np
import pandas as pd
from etils import epath

from causalgan_jax.data.images.decoding import IMAGE_SUFFIXES, has_image_suffix
from causalgan_jax.data.tables.splits import SPLIT_TITLES
from causalgan_jax.data.tables.table import Table, row_texts
from causalgan_jax.errors import DataError
from causalgan_jax.labels.names import canonical

# When several columns name files, the one whose title comes first here wins.
_TITLES = ("file", "file_name", "filename", "image", "image_id", "image_name", "image_path", "file_path", "path")
_INDEX_TITLES = ("", "unnamed:_0", "index")
_SAMPLE_ROWS = 1_000
_MAX_CLASSES = 12  # a column called `image` or `path` with no more values than this more likely holds classes


def may_name_files(title: str, cells: Sequence[str]) -> bool:
    """Whether a column's title or first cells suggest file names, so that the reader must keep it."""
    filled = [cell for cell in cells if cell.strip()]
    is_mostly_distinct = 2 * len(set(filled)) > len(filled)
    return canonical(title) in _TITLES or any(map(has_image_suffix, filled)) or is_mostly_distinct


def named_file_column(table: Table, names: Sequence[str]) -> pd.Series | None:
    """The column whose title or suffixes show that it names the images, for a run that does not read them."""
    columns = _candidates(table, names)
    with_suffixes = list(filter(_has_suffixes, columns))
    if len(with_suffixes) == 1:
        return with_suffixes[0]
    titled = [column for column in with_suffixes or columns if _has_file_title(column)]
    if not with_suffixes:
        titled = [column for column in titled if column.nunique() > _MAX_CLASSES]
    return min(titled, key=_title_rank, default=None)


def match_files(table: Table, names: Sequence[str], files: Sequence[str], location: epath.Path) -> list[str | None]:
    """For each row its file among `files`, or None. `names` are the labels, whose columns name no file."""
    index = _FileIndex(files)
    if (column := _file_column(table, names, index)) is None:
        # The start of a name is a last resort, since a row whose image is missing could match its mask.
        index = _FileIndex(files, by_start=True)
        column = _file_column(table, names, index)
    if column is None:
        raise _no_file_column(table, names, files[0], location)
    cells = row_texts(column)
    refuse_duplicate_files(table, cells)
    matched: list[str | None] = []
    for row, cell in enumerate(cells):
        candidates = index.find(cell)
        if len(candidates) > 1:
            raise DataError(
                f"{cell!r} in {table.place(row)} may be {candidates[0]} or {candidates[1]} in {location}: "
                "write its whole name, with its folder and extension, in a 'file' column."
            )
        matched.append(candidates[0] if candidates else None)
    matched = _from_this_folder(table, cells, matched, location)
    refuse_duplicate_files(table, matched)
    return matched


def _from_this_folder(
    table: Table, cells: Sequence[str], matched: list[str | None], location: epath.Path
) -> list[str | None]:
    """Keeps the matches whose cells mean `location`, and not a file of the same name in another folder."""
    local_names = {_key(location.name), _key(location.stem), _key(location.resolve().name), "", ".", ".."}
    above = list(map(_folder_above, cells, matched))
    is_local = [folder in local_names for folder in above]
    if all(is_local):
        return matched
    if any(folder and folder in local_names for folder in above):
        return [file if keep else None for file, keep in zip(matched, is_local, strict=True)]
    row = is_local.index(False)
    depth = str(matched[row]).count("/")
    folder = _slashed(cells[row]).split("/")[-2 - depth]
    reason = f"{table.place(row)} names {cells[row]!r}, but the images are in {location}, not in a folder {folder!r}"
    raise DataError(
        f"The file of that name may be another picture, since {reason}: set data.images to that folder. If they are "
        f"the same pictures, rename {location.name} to {folder}{location.suffix}, or take the folders out of the table."
    )


def _folder_above(cell: str, file: str | None) -> str:
    """The folder that a cell names just before its file's path, or "" if it names none."""
    if not file or not _key(cell).endswith(f"/{_key(file)}"):
        return ""
    return _key(cell).removesuffix(_key(file)).rstrip("/").rpartition("/")[2]


class _FileIndex:
    """Finds files by any tail of their path, with or without the extension, in any case; or else by a short name.

    With `by_start`, the first words of any file's name are a short name.
    """

    def __init__(self, files: Sequence[str], *, by_start: bool = False) -> None:
        self._by_start = by_start
        # Tails have one file nearly always, and a list for each would double the memory.
        self._first: dict[str, str] = {}
        self._others: dict[str, list[str]] = {}
        self._by_short_name: dict[str, list[str]] = {}
        for file in files:
            tails = _tails(_key(file))
            for name in _short_names(tails[-1], by_start):
                self._by_short_name.setdefault(name, []).append(file)
            for tail in tails:
                if self._first.setdefault(tail, file) is not file:
                    self._others.setdefault(tail, []).append(file)

    def find(self, cell: str, *, shortened: bool = True) -> list[str]:
        """The files that fit a cell best; more than one if it is ambiguous."""
        for dropped, tail in enumerate(_tails(_key(cell))):
            if tail not in self._first:
                continue
            files = [self._first[tail], *self._others.get(tail, ())]
            if dropped:
                # The cell has folders above ours. It must hold the whole path: test/1.png is not train/1.png.
                files = [file for file in files if _key(file) == tail]
            if len(files) > 1:
                files = _closest(files, _slashed(cell), tail)
            if files:
                return files
        # A cell with a suffix is a whole name, and not the start of one.
        if not shortened or (self._by_start and has_image_suffix(cell)):
            return []
        return self._by_short_name.get(re.sub(r"^(\d+)\.0$", r"\1", _key(cell)), [])


def _closest(files: Sequence[str], path: str, tail: str) -> list[str]:
    """Of several files that end in `tail`, those that agree best with a cell's `path`."""

    def agreement(file: str) -> tuple[bool, bool, bool]:
        has_same_suffix = file.lower().endswith(path[-4:].lower())
        is_whole_path = _key(file) == tail
        has_same_spelling = file.endswith(path)
        return has_same_suffix, is_whole_path, has_same_spelling

    best = max(map(agreement, files))
    return [file for file in files if agreement(file) == best]


def _short_names(name: str, by_start: bool) -> list[str]:
    """A spreadsheet turns `007` into 7, and BIDS's tables say `sub-01` for `sub-01_ses-2_T1w`."""
    if name.isdecimal():
        return [name.lstrip("0") or "0"]
    if by_start:
        return [name[: mark.start()] for mark in re.finditer("(?<=.)[-_. ]", name)]
    return [name[: mark.start()] for mark in re.finditer("_", name)] if name.startswith("sub-") else []


def _slashed(text: str) -> str:
    return text.replace("\\", "/").removeprefix("./")


def _key(text: str) -> str:
    # macOS stores accented letters decomposed, and a spreadsheet composed.
    path = unicodedata.normalize("NFC", _slashed(text)).casefold()
    return path.removesuffix(".gz").rpartition(".")[0] if path.endswith(IMAGE_SUFFIXES) else path


def _tails(path: str) -> list[str]:
    tails = [path]
    while "/" in tails[-1]:
        tails.append(tails[-1].partition("/")[2])
    return tails


def _sample(column: pd.Series) -> list[str]:
    rows = np.unique(np.linspace(0, len(column) - 1, _SAMPLE_ROWS).astype(int))
    return [str(cell).strip() for cell in column.iloc[rows].dropna()]


def _has_suffixes(column: pd.Series) -> bool:
    return any(map(has_image_suffix, _sample(column)))


def _title_rank(column: pd.Series) -> int:
    title = canonical(column.name)
    return _TITLES.index(title) if title in _TITLES else len(_TITLES)


def _has_file_title(column: pd.Series) -> bool:
    return canonical(column.name) in _TITLES


def _is_index(column: pd.Series) -> bool:
    """Whether it has the title of the row numbers that pandas saves."""
    return canonical(column.name) in _INDEX_TITLES


def _rank(column: pd.Series) -> tuple[bool, int]:
    """Higher for a column that is more likely to name the images."""
    return _has_suffixes(column), -_title_rank(column)


def _candidates(table: Table, names: Sequence[str]) -> list[pd.Series]:
    columns = table.other_columns([*names, *SPLIT_TITLES])
    return [column for column in columns if may_name_files(str(column.name), _sample(column))]


def _file_column(table: Table, names: Sequence[str], index: _FileIndex) -> pd.Series | None:
    """The column with the most matches. A counter can match by chance, so it ranks below real names."""
    columns = _candidates(table, names)
    if any(map(_has_suffixes, columns)):
        # Beside real file names, the index that pandas saves must not be a fallback for the wrong images.
        columns = [column for column in columns if not _is_index(column) or _has_suffixes(column)]
    else:
        # Nor may it match padded numbers, which often begin at 1 where it begins at 0.
        columns = [column for column in columns if not _is_index(column) or _is_written_out(column, index)]
    for _, group in itertools.groupby(sorted(columns, key=_rank, reverse=True), key=_rank):
        rivals = list(group)
        if (column := _best_match(table, rivals, index)) is not None:
            return column
        if _has_suffixes(rivals[0]) and _has_file_title(rivals[0]):
            # This column plainly holds the names, so the images are the wrong ones.
            break
    return None


def _best_match(table: Table, rivals: Sequence[pd.Series], index: _FileIndex) -> pd.Series | None:
    """The one of these equally ranked columns that names images, if any does."""
    if len(rivals) == 1:
        return rivals[0] if any(map(index.find, row_texts(rivals[0]))) else None

    def count_matches(column: pd.Series, *, shortened: bool) -> int:
        return sum(bool(index.find(cell, shortened=shortened)) for cell in row_texts(column))

    counts = [count_matches(column, shortened=False) for column in rivals]
    if not any(counts):
        counts = [count_matches(column, shortened=True) for column in rivals]
    matching = [column for column, count in zip(rivals, counts, strict=True) if 2 * count > max(counts)]
    if any(row_texts(other) != row_texts(matching[0]) for other in matching[1:]):
        raise DataError(
            f"Both {matching[0].name!r} and {matching[1].name!r} in {table.name} name images: "
            "call the right column, and only that one, 'file'."
        )
    return matching[0] if matching else None


def _no_file_column(table: Table, names: Sequence[str], file: str, location: epath.Path) -> DataError:
    columns = [column for column in _candidates(table, names) if not _is_index(column) or _has_suffixes(column)]
    cells = _sample(max(columns, key=_rank)) if columns else []
    seen = f"; the table has {cells[0][:80]!r}" if cells else ""
    return DataError(
        f"No column of {table.name} names the images in {location} (such as {file!r}{seen}): "
        "check data.images, or add a 'file' column."
    )


def _is_written_out(column: pd.Series, index: _FileIndex) -> bool:
    """Whether the cells match their files without the help of short names."""
    return all(index.find(cell) == index.find(cell, shortened=False) for cell in _sample(column))


def refuse_duplicate_files(table: Table, files: Sequence[str | None]) -> None:
    first: dict[str, int] = {}
    for row, file in enumerate(files):
        if file and file.upper() not in ("NA", "N/A") and first.setdefault(file, row) != row:
            raise DataError(
                f"{file!r} is named in {table.place(first[file])} and again in {table.place(row)}: "
                "keep one row for each image, also where it has several boxes or readers."
            )
