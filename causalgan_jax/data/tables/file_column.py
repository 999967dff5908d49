"""Which column of a table names the images, and which file each row means."""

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


def may_name_files(title: str, cells: Sequence[str]) -> bool:
    """Whether a column's title or first cells suggest file names, so that the reader must keep it."""
    filled = [cell for cell in cells if cell.strip()]
    return canonical(title) in _TITLES or any(map(has_image_suffix, filled)) or 2 * len(set(filled)) > len(filled)


def named_file_column(table: Table, names: Sequence[str]) -> pd.Series | None:
    """The column whose title or suffixes show that it names the images, for a run that does not read them."""
    columns = _candidates(table, names)
    with_suffixes = list(filter(_has_suffixes, columns))
    # A few values under a title such as `image` or `path` are more likely classes.
    titled = [c for c in with_suffixes or columns if _title_rank(c) < len(_TITLES)]
    titled = [c for c in titled if with_suffixes or c.nunique() > 12]
    return min(titled, key=_title_rank, default=with_suffixes[0] if len(with_suffixes) == 1 else None)


def match_files(table: Table, names: Sequence[str], files: Sequence[str], location: epath.Path) -> list[str | None]:
    """For each row its file among `files`, or None. `names` are the labels, whose columns name no file."""
    index = _FileIndex(files)
    if (column := _file_column(table, names, index)) is None:
        # Only now, or a row whose image is missing would be given a file such as its mask.
        index = _FileIndex(files, by_start=True)
        column = _file_column(table, names, index)
    if column is None:
        raise _no_file_column(table, names, files[0], location)
    cells = row_texts(column)
    refuse_duplicate_files(table, cells)
    matched: list[str | None] = []
    for row, cell in enumerate(cells):
        found = index.find(cell)
        if len(found) > 1:
            raise DataError(
                f"{cell!r} in {table.place(row)} may be {found[0]} or {found[1]} in {location}: "
                "write its whole name, with its folder and extension, in a 'file' column."
            )
        matched.append(found[0] if found else None)
    matched = _from_this_folder(table, cells, matched, location)
    refuse_duplicate_files(table, matched)
    return matched


def _from_this_folder(
    table: Table, cells: Sequence[str], matched: list[str | None], location: epath.Path
) -> list[str | None]:
    """A cell may name folders above ours. The last of them should be ours, or the file is another of the same name."""
    own = {_key(location.name), _key(location.stem), _key(location.resolve().name), "", ".", ".."}
    above = [
        _key(cell).removesuffix(_key(file)).rstrip("/").rpartition("/")[2]
        if file and _key(cell).endswith(f"/{_key(file)}")
        else ""
        for cell, file in zip(cells, matched, strict=True)
    ]
    foreign = [row for row, folder in enumerate(above) if folder not in own]
    if not foreign:
        return matched
    if any(folder and folder in own for folder in above):
        return [file if folder in own else None for file, folder in zip(matched, above, strict=True)]
    row = foreign[0]
    folder = _slashed(cells[row]).split("/")[-2 - str(matched[row]).count("/")]
    found = f"{table.place(row)} names {cells[row]!r}, but the images are in {location}, not in a folder {folder!r}"
    raise DataError(
        f"The file of that name may be another picture, since {found}: set data.images to that folder. If they are the "
        f"same pictures, rename {location.name} to {folder}{location.suffix}, or take the folders out of the table."
    )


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
            found = [self._first[tail], *self._others.get(tail, ())]
            if dropped:
                # The cell has folders above ours. It must hold the whole path: test/1.png is not train/1.png.
                found = [file for file in found if _key(file) == tail]
            if len(found) > 1:
                path = _slashed(cell)
                fits = [
                    (file.lower().endswith(path[-4:].lower()), _key(file) == tail, file.endswith(path))
                    for file in found
                ]
                best = max(fits)
                found = [file for file, fit in zip(found, fits, strict=True) if fit == best]
            if found:
                return found
        # A cell with a suffix is a whole name, and not the start of one.
        if not shortened or (self._by_start and has_image_suffix(cell)):
            return []
        return self._by_short_name.get(re.sub(r"^(\d+)\.0$", r"\1", _key(cell)), [])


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


def _candidates(table: Table, names: Sequence[str]) -> list[pd.Series]:
    columns = table.other_columns([*names, *SPLIT_TITLES])
    return [column for column in columns if may_name_files(str(column.name), _sample(column))]


def _file_column(table: Table, names: Sequence[str], index: _FileIndex) -> pd.Series | None:
    """The column with the most matches. A counter can match by chance, so it ranks below real names."""
    columns = _candidates(table, names)
    if any(map(_has_suffixes, columns)):
        # Beside real file names, the index that pandas saves must not be a fallback for the wrong images.
        columns = [c for c in columns if canonical(c.name) not in _INDEX_TITLES or _has_suffixes(c)]
    else:
        # Nor may it match padded numbers, which often begin at 1 where it begins at 0.
        columns = [c for c in columns if canonical(c.name) not in _INDEX_TITLES or _is_written_out(c, index)]
    ranks = [(_has_suffixes(column), -_title_rank(column)) for column in columns]
    for rank in sorted(set(ranks), reverse=True):
        rivals = [column for column, own in zip(columns, ranks, strict=True) if own == rank]
        if len(rivals) == 1 and any(index.find(cell) for cell in row_texts(rivals[0])):
            return rivals[0]
        matches = [sum(bool(index.find(cell, shortened=False)) for cell in row_texts(column)) for column in rivals]
        if not any(matches):
            matches = [sum(bool(index.find(cell)) for cell in row_texts(column)) for column in rivals]
        matching = [column for column, count in zip(rivals, matches, strict=True) if 2 * count > max(matches)]
        if len(matching) > 1 and any(row_texts(other) != row_texts(matching[0]) for other in matching[1:]):
            raise DataError(
                f"Both {matching[0].name!r} and {matching[1].name!r} in {table.name} name images: "
                "call the right column, and only that one, 'file'."
            )
        if matching:
            return matching[0]
        if rank[0] and rank[1] > -len(_TITLES):
            # This column plainly holds the names, so the images are the wrong ones.
            break
    return None


def _no_file_column(table: Table, names: Sequence[str], file: str, location: epath.Path) -> DataError:
    columns = [c for c in _candidates(table, names) if canonical(c.name) not in _INDEX_TITLES or _has_suffixes(c)]
    example = _sample(max(columns, key=lambda c: (_has_suffixes(c), -_title_rank(c))))[:1] if columns else []
    seen = f"; the table has {example[0][:80]!r}" if example else ""
    return DataError(
        f"No column of {table.name} names the images in {location} (such as {file!r}{seen}): "
        "check data.images, or add a 'file' column."
    )


def _is_written_out(column: pd.Series, index: _FileIndex) -> bool:
    return all(index.find(cell) == index.find(cell, shortened=False) for cell in _sample(column))


def refuse_duplicate_files(table: Table, files: Sequence[str | None]) -> None:
    first: dict[str, int] = {}
    for row, file in enumerate(files):
        if file and file.upper() not in ("NA", "N/A") and first.setdefault(file, row) != row:
            raise DataError(
                f"{file!r} is named in {table.place(first[file])} and again in {table.place(row)}: "
                "keep one row for each image, also where it has several boxes or readers."
            )
