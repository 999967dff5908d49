"""From rows of text to a DataFrame: finding the header below any title, and dropping unused columns."""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence

import pandas as pd

from causalgan_jax.data.images.decoding import has_image_suffix
from causalgan_jax.data.tables.derived import items_of
from causalgan_jax.data.tables.file_column import may_name_files
from causalgan_jax.data.tables.groups import may_be_identifiers, may_hold_groups
from causalgan_jax.data.tables.splits import may_hold_split
from causalgan_jax.data.tables.table import cell_text, check_size
from causalgan_jax.data.tables.weights import may_hold_weights
from causalgan_jax.errors import DataError
from causalgan_jax.labels.names import canonical

# The header is looked for, and unused columns are judged, within this many rows.
HEAD_ROWS = 100
_CHUNK_ROWS = 10_000
_SEARCHED_COLUMNS = 100  # from the left, for a person's identifier under an unknown title

Row = tuple[int, Sequence[str]]  # the number that an editor shows, and the cells


def survey(rows: Iterable[Row], names: Sequence[str]) -> pd.DataFrame:
    """For each row that is not blank: its `width`, its `filled` cells, and how many of the `names` it holds."""
    filled_rows = [cells for _, cells in filter(_is_filled, rows)]
    wanted = set(map(canonical, names))
    # A row of data may hold a label's name too, as an item of a list.
    if len(wanted) == 1 or any(len(cells) > 1 for cells in filled_rows):
        wanted -= _listed_items(itertools.chain.from_iterable(filled_rows))

    def count_names(cells: Sequence[str]) -> int:
        if any(map(has_image_suffix, cells)):
            return 0
        return len(wanted.intersection(map(canonical, _titles(cells))))

    counts = [(len(cells), sum(map(bool, cells)), count_names(cells)) for cells in filled_rows]
    return pd.DataFrame(counts, columns=["width", "filled", "names"])


def _listed_items(cells: Iterable[str]) -> set[str]:
    """The items in cells such as `Effusion|Mass`."""
    lists = [items_of(cell) for cell in cells if "|" in cell]
    return {canonical(item) for items in lists if len(items) > 1 for item in items}


def header_position(head: pd.DataFrame) -> int:
    """The first row of a `survey` with the most label names. In a tie, a full row beats a title with few cells."""
    filled_below = head.filled.shift(-1).fillna(head.filled)
    is_full = head.filled >= (filled_below - 1).clip(lower=2)
    return int((2 * head.names + is_full).idxmax())


def _is_filled(row: Row) -> bool:
    return any(map(str.strip, row[1]))


def table_frame(rows: Iterable[Row], source: str, names: Sequence[str], *, delimiter: str = "") -> pd.DataFrame:
    """The columns that may hold a label, the split, groups, weights or file names. Dropping others saves memory."""
    rows = filter(_is_filled, rows)
    head = list(itertools.islice(rows, HEAD_ROWS))
    if not head:
        raise DataError(f"{source} is empty: give a header and one row for each example.")
    position = header_position(survey(head, names))
    header = _titles(head[position][1])
    check_size(source, 0, len(header))
    first_rows = head[position + 1 :]
    header = _aligned(header, [cells for _, cells in first_rows], delimiter)
    if len(head) < HEAD_ROWS:
        kept = list(range(len(header)))
    else:
        sample = [_evened(row, len(header), source, delimiter) for row in first_rows]
        kept = _useful_columns(header, sample, names)
    frame = _read_rows(itertools.chain(first_rows, rows), header, kept, source, delimiter)
    frame.attrs["titles"] = header
    return frame


def _useful_columns(header: Sequence[str], sample: Sequence[Sequence[str]], names: Sequence[str]) -> list[int]:
    wanted = set(map(canonical, names))
    has_all_labels = wanted <= set(map(canonical, header))
    kept = [0]  # a closing row is labelled "Total" in the first column
    for at, title in enumerate(header[1:], start=1):
        cells = [row[at] for row in sample]
        may_identify = at < _SEARCHED_COLUMNS and may_be_identifiers(cells)
        if canonical(title) in wanted or may_identify or _may_matter(title, cells, has_all_labels):
            kept.append(at)
    return kept


def _read_rows(
    rows: Iterator[Row], header: Sequence[str], kept: list[int], source: str, delimiter: str
) -> pd.DataFrame:
    """The `kept` columns. Rows are converted in chunks, so that few are held as Python strings."""
    chunks = []
    count = 0
    widest = 0
    while True:
        numbers = []
        records = []
        for number, cells in itertools.islice(rows, _CHUNK_ROWS):
            widest = max(widest, len(cells))
            evened = _evened((number, cells), len(header), source, delimiter)
            numbers.append(number)
            records.append([evened[at] for at in kept])
        chunks.append(pd.DataFrame(records, index=pd.Index(numbers, dtype=int), columns=kept, dtype="string"))
        count += len(numbers)
        check_size(source, count, len(header))
        if len(numbers) < _CHUNK_ROWS:
            break
    if delimiter and count and any(header[widest:]):
        raise DataError(
            f"The header of {source} has {len(header)} cells but no row has more than {widest}, so it is unclear "
            "which title belongs to which column: remove the title that has no column."
        )
    return pd.concat(chunks).set_axis([header[at] for at in kept], axis=1)


def _may_matter(title: str, cells: Sequence[str], has_all_labels: bool) -> bool:
    if (
        may_name_files(title, cells)
        or may_hold_split(title, cells)
        or may_hold_groups(title)
        or may_hold_weights(title)
    ):
        return True
    if has_all_labels:
        return False
    # A label without a column may be an item of a list, or a one-hot code.
    has_letters = any(re.search(r"[^\W\d]", cell) for cell in cells)
    return has_letters or all(re.fullmatch(r"\s*(-?[01]([.,]0+)?)?\s*", cell) for cell in cells)


def _titles(cells: Sequence[str]) -> list[str]:
    """The header's cells, without the `#` that NumPy and others write before it."""
    first, *others = map(cell_text, cells)
    return [re.sub(r"^#\s+(?!of\b)", "", first), *others]


def _aligned(header: list[str], rows: Sequence[Sequence[str]], delimiter: str) -> list[str]:
    """Drops a comment mark that has a cell of its own, or adds an empty title above a column of row names."""
    if not (rows and delimiter):
        return header
    if header[0] in ("#", "%", "//") and max(map(len, rows)) == len(header) - 1:
        return header[1:]
    # CelebA and R write no title above the rows' names. With commas, that would hide a decimal comma.
    if delimiter in (" ", "\t") and all(len(cells) == len(header) + 1 and cells[-1] for cells in rows[:5]):
        firsts = [cells[0] for cells in rows]
        are_measured = any(re.fullmatch(r"[-+]?\d*[.,]\d+|-\d+", first) for first in firsts)
        are_counted = not all(map(str.isdecimal, firsts)) or firsts == sorted(firsts, key=int)
        if len(set(firsts)) == len(firsts) and are_counted and not are_measured:
            return ["", *header]
    return header


def _evened(row: Row, width: int, source: str, delimiter: str) -> Sequence[str]:
    """Pads or trims a row to the header's width, unless that could shift a value into another column."""
    number, cells = row
    if len(cells) == width:
        return cells
    is_unclear = delimiter == " " or (delimiter and any(map(str.strip, cells[width:])))
    if is_unclear:
        raise DataError(
            f"Row {number} of {source} has {len(cells)} cells but the header has {width}: name every column, "
            f"write NA for a missing value, and put quotes around a value that holds {delimiter!r}."
        )
    return [*cells[:width], *[""] * (width - len(cells))]
