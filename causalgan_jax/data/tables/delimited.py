"""Text whose cells are separated by commas, semicolons, tabs, bars or spaces.

`csv` splits the lines. `pandas.read_csv` refuses rows with spare empty cells, and cannot tell a row that is too short.
"""

import contextlib
import csv
import io
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import IO

from causalgan_jax.data.tables.header import HEAD_ROWS, Row, header_position, survey, table_frame
from causalgan_jax.data.tables.table import Table, check_size
from causalgan_jax.errors import DataError

_MAX_LINE_CHARACTERS = 2**20
_DELIMITERS = (",", ";", "\t", "|", " ")


def read_delimited(file: IO[bytes], source: str, names: Sequence[str]) -> Table:
    lines = text_lines(file, source)
    head = list(itertools.islice(lines, HEAD_ROWS))
    delimiter = max(_DELIMITERS, key=lambda delimiter: _fit(head, delimiter, names))
    rows = _split(itertools.chain(head, lines), delimiter, source)
    frame = table_frame(rows, source, names, delimiter=delimiter)
    # Semicolons separate cells where the comma is taken by decimals.
    return Table.from_frame(frame, source, decimal_comma=delimiter == ";")


def not_utf8(source: str) -> DataError:
    return DataError(f"{source} is not UTF-8 text: save it as 'CSV UTF-8' or xlsx.")


def _refuse_long_file(file: IO[bytes], source: str) -> None:
    """Counting the line ends is far quicker than parsing up to the limit."""
    lines = 0
    while block := file.read(4 * _MAX_LINE_CHARACTERS):
        ends = block.count(b"\n") or block.count(b"\r")
        if not ends:
            break
        lines += ends
        check_size(source, lines - HEAD_ROWS, 0)
    file.seek(0)


def text_lines(file: IO[bytes], source: str) -> Iterator[str]:
    if file.seekable():
        _refuse_long_file(file, source)
    text = io.TextIOWrapper(file, encoding="utf-8-sig")
    # Closing is left to the file's owner; a wrapper that is dropped while open would warn.
    with contextlib.closing(text):
        while line := text.readline(_MAX_LINE_CHARACTERS):
            if "\0" in line:
                raise not_utf8(source)
            if len(line) == _MAX_LINE_CHARACTERS:
                raise DataError(f"{source} has a line of over a million characters: check that it is a table.")
            yield line


def _split(lines: Iterable[str], delimiter: str, source: str) -> Iterator[Row]:
    if delimiter == " ":
        lines = (line.replace("\t", " ").strip() for line in lines)
    ended = False
    taken: list[str] = []  # the lines of the current row

    def watched() -> Iterator[str]:
        nonlocal ended
        for line in lines:
            taken.append(line)
            yield line
        ended = True

    reader = csv.reader(watched(), delimiter=delimiter, skipinitialspace=True)
    number = 1
    with contextlib.suppress(csv.Error):
        for cells in reader:
            # Only a quote that is never closed makes the reader run out of lines within a row.
            if ended:
                break
            if source and len(taken) > 1 and _are_rows(taken, delimiter, len(cells)):
                raise DataError(
                    f"A quote opens in row {number} of {source} and closes in row {reader.line_num}, which would make "
                    "them one row: remove those two quotes, or save the table as xlsx if they do hold one cell."
                )
            taken.clear()
            yield number, cells
            number = reader.line_num + 1
        else:
            return
    raise DataError(f"Row {number} of {source} has an unclosed quote or a huge cell: correct that row.")


def _are_rows(lines: Sequence[str], delimiter: str, width: int) -> bool:
    """Whether lines that a pair of quotes has joined would do as rows by themselves."""
    separator = " +" if delimiter == " " else re.escape(delimiter)
    is_full = [len(re.split(separator, line)) >= width for line in lines if line.strip()]
    return len(is_full) > 1 and sum(is_full) > 0.8 * len(is_full)


def _fit(lines: Sequence[str], delimiter: str, names: Sequence[str]) -> tuple[int, bool, bool, int]:
    """A sort key for how well a delimiter fits the first lines. Spaces lose a tie, as they split titles too."""
    rows: list[Row] = []
    with contextlib.suppress(DataError):
        rows.extend(_split(lines, delimiter, ""))
    if (head := survey(rows, names)).empty:
        return 0, False, False, 0
    table = head.iloc[header_position(head) :]
    header = table.iloc[0]
    splits_without_spaces = delimiter != " " and header.width > 1
    is_widest = table.width.max() == header.width
    return header.names, splits_without_spaces, is_widest, header.width
