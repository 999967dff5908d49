"""A table of unparsed cells that knows where each row came from, and writing one as CSV."""

import dataclasses
import os
import re
from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd

from causalgan_jax.errors import DataError, did_you_mean
from causalgan_jax.files.paths import as_path
from causalgan_jax.files.whole import write_whole
from causalgan_jax.labels.names import canonical

MAX_ROWS = 10_000_000
MAX_COLUMNS = 20_000
_SUMMARY = re.compile(r"((grand|sub)\W?)?(totals?|sum|mean|average)\W*(\(.*\)|(n\W*)?\d+)?", re.IGNORECASE)
# Apostrophes already there get one more, so that removing one always restores the text.
_FORMULA = re.compile(r"'*\s*[=+\-@]")
_NEGATIVE_NUMBER = re.compile(r"-[0-9]+(\.[0-9]+)?")


@dataclasses.dataclass(frozen=True)
class Table:
    name: str  # how messages refer to it
    frame: pd.DataFrame  # indexed by (file, row as the user would count it)
    decimal_comma: bool = False  # whether the delimiter suggests that a comma is the decimal mark
    titles: tuple[str, ...] = ()  # of all columns, if the frame holds only some

    @classmethod
    def from_frame(cls, frame: pd.DataFrame, name: str, *, decimal_comma: bool = False) -> "Table":
        """The frame's index gives the row numbers for messages."""
        check_size(name, *frame.shape)
        if len(frame) == 0:
            raise DataError(f"{name} has no rows: give one row for each example.")
        titles = tuple(frame.attrs.get("titles", ()))
        index = pd.MultiIndex.from_product([[name], frame.index])
        frame = frame.set_axis(index).set_axis(list(map(str, frame.columns)), axis=1)
        return cls(name, frame, decimal_comma, titles)

    def __len__(self) -> int:
        return len(self.frame)

    @property
    def all_titles(self) -> Sequence[str]:
        return self.titles or list(self.frame.columns)

    def other_columns(self, names: Sequence[str]) -> list[pd.Series]:
        """The columns that are not among `names`, and that hold no lists, records or images."""
        taken = set(map(canonical, names))
        return [column for title, column in self.frame.items() if canonical(title) not in taken and _is_flat(column)]

    def place(self, position: int | np.integer) -> str:
        """Where a row is, for a message."""
        file, row = self.frame.index[position]
        return f"row {row} of {file}"

    def find(self, name: str) -> pd.Series | None:
        """The column of that name, however it is spelled."""
        places = [at for at, column in enumerate(self.frame.columns) if canonical(column) == canonical(name)]
        if len(places) > 1:
            first, second = self.frame.columns[places[:2]]
            raise DataError(f"{self.name} has two columns of one name, {first!r} and {second!r}: rename or remove one.")
        return self.frame.iloc[:, places[0]] if places else None

    def column(self, name: str) -> pd.Series:
        column = self.find(name)
        if column is None:
            raise missing_column(self.name, name, list(self.frame.columns))
        return column


def _is_flat(column: pd.Series) -> bool:
    types = set(map(type, column.to_numpy())) if column.dtype == object else ()
    return all(issubclass(each, Hashable) and each is not bytes for each in types)


def without_repeated_headers(table: Table) -> Table:
    """Drops the rows that repeat the header, as concatenated files have them."""
    repeats = np.arange(len(table))
    for title, column in table.frame.items():
        if title and len(repeats):
            cells = column.iloc[repeats].astype("string").fillna("").str.strip(" \ufeff").str.casefold()
            repeats = repeats[(cells == str(title).casefold()).to_numpy(bool)]
    if len(repeats) in (0, len(table)):
        return table
    return dataclasses.replace(table, frame=table.frame.iloc[np.delete(np.arange(len(table)), repeats)])


def refuse_summary_rows(table: Table) -> None:
    """A spreadsheet may close with its totals or means, which would pass for one more example."""
    for position in range(max(len(table) - 3, 3), len(table)):
        for at, cell in enumerate(table.frame.iloc[position]):
            if isinstance(cell, str) and _SUMMARY.fullmatch(cell.strip()):
                texts = table.frame.iloc[:, at].astype("string").str.strip().str.casefold()
                if (texts == cell.strip().casefold()).sum() == 1:
                    raise DataError(
                        f"{cell.strip()!r} in {table.place(position)} looks like a summary of the rows above it: "
                        "delete that row, or move it further up if it is an example."
                    )


def words_in(text: str) -> list[str]:
    """The runs of letters in lower case, also of a name such as `PatientID`."""
    return re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", text).lower())


def row_texts(column: pd.Series) -> list[str]:
    positions, texts = distinct_texts(column)
    return [texts[at] for at in positions.tolist()]


def distinct_texts(column: pd.Series) -> tuple[np.ndarray, list[str]]:
    """The different texts in a column, and each row's position among them. An empty cell is ""."""
    try:
        positions, values = pd.factorize(column)
    except (TypeError, NotImplementedError):
        raise DataError(f"The column {column.name!r} holds lists or records: give one value a cell.") from None
    texts = [cell_text(value) for value in values.to_numpy()]
    if (positions < 0).any():
        return np.where(positions < 0, len(texts), positions), [*texts, ""]
    return positions, texts


def check_size(name: str, rows: int, columns: int) -> None:
    if rows > MAX_ROWS:
        raise DataError(f"{name} has more than {MAX_ROWS:,} rows, which is the limit: use a sample of them.")
    if columns > MAX_COLUMNS:
        raise DataError(f"{name} has more than {MAX_COLUMNS:,} columns, which is the limit: remove some.")


def missing_column(table_name: str, name: str, columns: Sequence[str]) -> DataError:
    known = [" ".join(column.split())[:60] for column in columns if column]
    cure = did_you_mean(name, known) if known else "add one."
    return DataError(f"{table_name} has no column for the label {name!r}: {cure}")


def write_table(frame: pd.DataFrame, path: str | os.PathLike[str]) -> None:
    """Writes the columns, without the index. Text that would run as a formula gets a leading apostrophe."""
    guarded = frame.rename(columns=_guarded)
    for place, dtype in enumerate(frame.dtypes):
        if not pd.api.types.is_numeric_dtype(dtype):
            guarded.isetitem(place, frame.iloc[:, place].map(_guarded).array)
    # With this line ending, a cell that holds either of its characters is quoted.
    write_whole(as_path(path), guarded.to_csv(index=False, lineterminator="\r\n").encode())


def cell_text(cell: object) -> str:
    """A cell's text, without the space around it, or the apostrophe that `write_table` adds."""
    text = str(cell).strip()
    return text[1:].strip() if text.startswith("'") and _FORMULA.match(text) else text


def _guarded(cell: object) -> object:
    if isinstance(cell, str) and _FORMULA.match(cell) and not _NEGATIVE_NUMBER.fullmatch(cell):
        return f"'{cell}"
    return cell
