"""Rows of text cells as a table: finding the header below any title, and the columns that can matter."""

import itertools
from collections.abc import Iterable, Sequence

import pandas as pd

from causalgan_jax.data.file_column import may_name_files
from causalgan_jax.data.spreadsheet import cell_text
from causalgan_jax.data.table import check_size, missing_column
from causalgan_jax.errors import DataError
from causalgan_jax.labels.names import canonical

# The header is looked for, and unused columns are judged, within this many rows.
HEAD_ROWS = 100
_CHUNK_ROWS = 10_000

Row = tuple[int, Sequence[str]]  # the number that an editor shows, and the cells


def survey(rows: Iterable[Row], names: Sequence[str]) -> pd.DataFrame:
    """For each row that is not blank: its `width`, its `filled` cells, and how many of the `names` it holds."""
    wanted = set(map(canonical, names))
    counts = [
        (len(cells), sum(map(bool, cells)), len(wanted.intersection(canonical(cell_text(cell)) for cell in cells)))
        for _, cells in filter(_is_filled, rows)
    ]
    return pd.DataFrame(counts, columns=["width", "filled", "names"])


def header_position(head: pd.DataFrame) -> int:
    """The first row of a `survey` with the most label names. Among equals a title is told by its few cells."""
    is_full = head.filled >= (head.filled.shift(-1).fillna(head.filled) - 1).clip(lower=2)
    return int((2 * head.names + is_full).idxmax())


def _is_filled(row: Row) -> bool:
    return any(map(str.strip, row[1]))


def table_frame(rows: Iterable[Row], source: str, names: Sequence[str], *, delimiter: str = "") -> pd.DataFrame:
    """Finds the header, and gathers in chunks the columns that can matter, so that memory stays small."""
    rows = filter(_is_filled, rows)
    head = list(itertools.islice(rows, HEAD_ROWS))
    if not head:
        raise DataError(f"{source} is empty: give a header and one row for each example.")
    at = header_position(survey(head, names))
    header, head = [cell_text(cell) for cell in head[at][1]], head[at + 1 :]
    check_size(source, 0, len(header))
    present = set(map(canonical, header))
    for name in names:
        if canonical(name) not in present:
            raise missing_column(source, name, header)
    # CelebA and R write no name above the first column. With commas, that would hide a decimal comma.
    if delimiter in (" ", "\t") and head and all(len(c) == len(header) + 1 and c[-1] for _, c in head[:5]):
        header = ["", *header]
    wanted = {*map(canonical, names), "split"}
    sample = [_evened(row, len(header), source, delimiter) for row in head]
    kept = [
        at
        for at, title in enumerate(header)
        if canonical(title) in wanted or may_name_files(title, [cells[at] for cells in sample])
    ]
    rows, chunks, count = itertools.chain(head, rows), [], 0
    while True:
        numbers, records = [], []
        for row in itertools.islice(rows, _CHUNK_ROWS):
            cells = _evened(row, len(header), source, delimiter)
            numbers.append(row[0])
            records.append([cells[at] for at in kept])
        chunks.append(pd.DataFrame(records, index=pd.Index(numbers, dtype=int), columns=kept, dtype="string"))
        count += len(numbers)
        check_size(source, count, len(header))
        if len(numbers) < _CHUNK_ROWS:
            return pd.concat(chunks).set_axis([header[at] for at in kept], axis=1)


def _evened(row: Row, width: int, source: str, delimiter: str) -> Sequence[str]:
    """The row with as many cells as the header, where it is clear which cell belongs to which column."""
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
