"""From rows of text to a DataFrame: finding the header below any title, and dropping unused columns."""

import itertools
import re
from collections.abc import Iterable, Sequence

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
    filled = [cells for _, cells in filter(_is_filled, rows)]
    # A row of data may hold a label's name too, as an item of a list.
    items = {
        canonical(item)
        for cells in filled
        for cell in cells
        if len(found := items_of(cell)) > 1 and "|" in cell
        for item in found
    }
    wanted = set(map(canonical, names))
    wanted -= items if max(map(len, filled), default=0) > 1 or len(wanted) == 1 else set()
    counts = [
        (
            len(cells),
            sum(map(bool, cells)),
            0 if any(map(has_image_suffix, cells)) else len(wanted.intersection(map(canonical, _titles(cells)))),
        )
        for cells in filled
    ]
    return pd.DataFrame(counts, columns=["width", "filled", "names"])


def header_position(head: pd.DataFrame) -> int:
    """The first row of a `survey` with the most label names. In a tie, a full row beats a title with few cells."""
    is_full = head.filled >= (head.filled.shift(-1).fillna(head.filled) - 1).clip(lower=2)
    return int((2 * head.names + is_full).idxmax())


def _is_filled(row: Row) -> bool:
    return any(map(str.strip, row[1]))


def table_frame(rows: Iterable[Row], source: str, names: Sequence[str], *, delimiter: str = "") -> pd.DataFrame:
    """The columns that may hold a label, the split, groups, weights or file names. Dropping others saves memory."""
    rows = filter(_is_filled, rows)
    head = list(itertools.islice(rows, HEAD_ROWS))
    if not head:
        raise DataError(f"{source} is empty: give a header and one row for each example.")
    is_short = len(head) < HEAD_ROWS
    at = header_position(survey(head, names))
    header, head = _titles(head[at][1]), head[at + 1 :]
    check_size(source, 0, len(header))
    header = _aligned(header, [cells for _, cells in head], delimiter)
    wanted = set(map(canonical, names))
    has_all = wanted <= set(map(canonical, header))
    sample = [_evened(row, len(header), source, delimiter) for row in head]
    kept = [
        at
        for at, title in enumerate(header)
        # A closing row is labelled "Total" in the first column.
        if at == 0
        or is_short
        or canonical(title) in wanted
        or (at < _SEARCHED_COLUMNS and may_be_identifiers([cells[at] for cells in sample]))
        or _may_matter(title, [cells[at] for cells in sample], has_all)
    ]
    rows, chunks, count, widest = itertools.chain(head, rows), [], 0, 0
    while True:
        numbers, records = [], []
        for row in itertools.islice(rows, _CHUNK_ROWS):
            cells = _evened(row, len(header), source, delimiter)
            widest = max(widest, len(row[1]))
            numbers.append(row[0])
            records.append([cells[at] for at in kept])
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
    frame = pd.concat(chunks).set_axis([header[at] for at in kept], axis=1)
    frame.attrs["titles"] = header
    return frame


def _may_matter(title: str, cells: Sequence[str], has_all_labels: bool) -> bool:
    if (
        may_name_files(title, cells)
        or may_hold_split(title, cells)
        or may_hold_groups(title)
        or may_hold_weights(title)
    ):
        return True
    # A label without a column may be an item of a list, or a one-hot code.
    return not has_all_labels and (
        any(re.search(r"[^\W\d]", cell) for cell in cells)
        or all(re.fullmatch(r"\s*(-?[01]([.,]0+)?)?\s*", cell) for cell in cells)
    )


def _titles(cells: Sequence[str]) -> list[str]:
    """The header's cells, without the `#` that NumPy and others write before it."""
    return [
        re.sub(r"^#\s+(?!of\b)", "", cell_text(cell)) if at == 0 else cell_text(cell) for at, cell in enumerate(cells)
    ]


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
