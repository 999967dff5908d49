"""Reading a table from delimited text, Excel, Parquet, Stata or JSON lines, compressed or not."""

import bz2
import contextlib
import gzip
import io
import itertools
import json
import lzma
import os
import struct
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import IO, Any

import numpy as np
import pandas as pd
from etils import epath

from causalgan_jax.data.tables.delimited import not_utf8, read_delimited, text_lines
from causalgan_jax.data.tables.header import HEAD_ROWS, Row, survey, table_frame
from causalgan_jax.data.tables.table import MAX_ROWS, Table, check_size, without_repeated_headers
from causalgan_jax.errors import DataError
from causalgan_jax.files.paths import as_path

_UNREAD = {".ods", ".numbers", ".json", ".tar", ".zst", ".feather", ".arrow", ".pkl", ".h5", ".mat"}
_UNREAD |= {".sav", ".sas7bdat", ".xpt", ".rds", ".rdata", ".rda"}
_DECOMPRESSORS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_ZIP_ENCRYPTED = 1  # a bit of an entry's flags


def as_table(labels: Any, names: Sequence[str]) -> Table:
    """`labels` is a path, or a DataFrame, whose rows messages count from 0."""
    if isinstance(labels, str | os.PathLike):
        return read_table(as_path(labels), names)
    if not isinstance(labels, pd.DataFrame):
        raise DataError(f"labels is a {type(labels).__name__}: give a pandas DataFrame, or the path of a table.")
    if not pd.api.types.is_numeric_dtype(labels.index) or labels.index.name is not None:
        # Such an index may hold the file names.
        labels = labels.reset_index(allow_duplicates=True)
    return Table.from_frame(labels.reset_index(drop=True), "the DataFrame")


def read_table(path: epath.Path, names: Sequence[str]) -> Table:
    """The columns `names`, and those that may hold the split, the groups or the file names.

    The names are also what finds the header below any title, and the delimiter.
    """
    try:
        with opened(path) as packed, _unpacked(packed, path) as (file, name):
            suffix = epath.Path(name).suffix.lower()
            if suffix in _UNREAD:
                raise DataError(
                    f"{path} is a {suffix} file: give the table as CSV, xlsx, Parquet, Stata or JSON lines."
                )
            read = _READERS.get(suffix, read_delimited)
            return without_repeated_headers(read(file, str(path), names))
    except (EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        raise DataError(f"{path} cannot be unpacked ({error}): download it again, or unpack it.") from None


@contextlib.contextmanager
def _unpacked(file: IO[bytes], path: epath.Path) -> Iterator[tuple[IO[bytes], str]]:
    """The file within any compression, and the name whose suffix gives its format."""
    suffix = path.suffix.lower()
    if suffix == ".zip":
        with _only_member(file) as member:
            yield member, member.name
    elif suffix in _DECOMPRESSORS:
        with _DECOMPRESSORS[suffix](file) as stream:
            yield stream, path.stem
    else:
        yield file, path.name


def _only_member(file: IO[bytes]) -> IO[bytes]:
    archive = zipfile.ZipFile(file)
    members = [name for name in archive.namelist() if not name.endswith("/") and "__MACOSX" not in name]
    if len(members) != 1 or archive.getinfo(members[0]).flag_bits & _ZIP_ENCRYPTED:
        raise zipfile.BadZipFile("it must hold one file, without a password")
    return archive.open(members[0])


@contextlib.contextmanager
def opened(path: epath.Path) -> Iterator[IO[bytes]]:
    """Opens a table, and explains what goes wrong while it is read."""
    try:
        with path.open("rb") as file:
            yield file
    except FileNotFoundError:
        raise DataError(f"There is no table {path}: check data.labels.") from None
    except IsADirectoryError:
        raise DataError(f"{path} is a folder: data.labels names the table's file.") from None
    except UnicodeDecodeError:
        raise not_utf8(str(path)) from None
    except OSError as error:
        raise DataError(f"{path} cannot be read ({error.strerror or error}): check the file.") from None


def _xlsx(file: IO[bytes], source: str, names: Sequence[str]) -> Table:
    import openpyxl

    def rows(sheet: Any) -> Iterator[Row]:
        # Some programs record a sheet's extent wrongly, and openpyxl would stop there.
        sheet.reset_dimensions()
        for number, cells in enumerate(sheet.iter_rows(values_only=True), start=1):
            yield number, ["" if cell is None else str(cell) for cell in cells]

    try:
        with contextlib.closing(openpyxl.load_workbook(file, read_only=True, data_only=True)) as book:
            sheet = max(
                book.worksheets, key=lambda sheet: (_names_found(rows(sheet), names), sheet.sheet_state == "visible")
            )
            return Table.from_frame(table_frame(rows(sheet), source, names), source)
    # XML parsers report damage as a SyntaxError.
    except (zipfile.BadZipFile, KeyError, SyntaxError):
        raise DataError(f"{source} is not a readable xlsx workbook: save it again, unprotected.") from None


def _xls(file: IO[bytes], source: str, names: Sequence[str]) -> Table:
    try:
        import xlrd
    except ImportError:
        cure = "save it as xlsx, or run `pip install 'causalgan-jax[xls]'`"
        raise DataError(f"{source} is an old Excel file: {cure}.") from None

    def text(cell: Any) -> str:
        """As `_xlsx` would give it. This format stores whole numbers, dates and errors as plain numbers."""
        if cell.ctype == xlrd.XL_CELL_DATE:
            return str(xlrd.xldate_as_datetime(cell.value, book.datemode))
        if cell.ctype == xlrd.XL_CELL_ERROR:
            return xlrd.error_text_from_code[cell.value]
        return str(cell.value).removesuffix(".0") if cell.ctype == xlrd.XL_CELL_NUMBER else str(cell.value)

    def rows(sheet: Any) -> Iterator[Row]:
        return ((number, list(map(text, cells))) for number, cells in enumerate(sheet.get_rows(), start=1))

    content = file.read()
    try:
        book = xlrd.open_workbook(file_contents=content, logfile=io.StringIO())
    # xlrd reports damage with many unrelated exception types.
    except Exception:
        raise DataError(f"{source} is not a readable xls workbook: save it again as xlsx, unprotected.") from None
    sheet = max(book.sheets(), key=lambda sheet: (_names_found(rows(sheet), names), sheet.visibility == 0))
    return Table.from_frame(table_frame(rows(sheet), source, names), source)


def _names_found(rows: Iterator[Row], names: Sequence[str]) -> int:
    """How many of the names a sheet's best header has."""
    return max(survey(itertools.islice(rows, HEAD_ROWS), names).names, default=0)


def _parquet(file: IO[bytes], source: str, names: Sequence[str]) -> Table:
    import pyarrow
    import pyarrow.parquet

    def may_hold_label(data_type: Any) -> bool:
        """Embedded images and other nested columns are large. Of these, only a list of words can hold a label."""
        is_flat = not (pyarrow.types.is_nested(data_type) or "binary" in str(data_type))
        return is_flat or str(getattr(data_type, "value_type", "")).endswith("string")

    try:
        parquet = pyarrow.parquet.ParquetFile(file)
        check_size(source, parquet.metadata.num_rows, parquet.metadata.num_columns)
        titles = [field.name for field in parquet.schema_arrow if may_hold_label(field.type)]
        # Without pandas' metadata a saved index, which often holds the file names, stays a column.
        frame = parquet.read(titles).to_pandas(ignore_metadata=True)
    except pyarrow.ArrowException:
        raise DataError(f"{source} is not a readable parquet file: write it again.") from None
    return Table.from_frame(_with_classes(frame, parquet.schema_arrow).set_axis(range(1, len(frame) + 1)), source)


def _with_classes(frame: pd.DataFrame, schema: Any) -> pd.DataFrame:
    """Parquet stores classes as plain numbers, and pandas and Hugging Face describe them in the file's metadata."""
    for column in (schema.pandas_metadata or {}).get("columns", ()):
        if column["pandas_type"] == "categorical" and (title := column["field_name"]) in frame:
            frame[title] = pd.Categorical(frame[title], ordered=column["metadata"]["ordered"])
    metadata = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    features = metadata.get("info", {}).get("features", {})
    for title, feature in features.items():
        if title in frame and isinstance(feature, dict) and feature.get("names"):
            # An unlabelled row has -1, which becomes a missing value.
            frame[title] = frame[title].map(dict(enumerate(feature["names"]))).astype("category")
    return frame


def _stata(file: IO[bytes], source: str, names: Sequence[str]) -> Table:
    try:
        with np.errstate(over="raise"), pd.read_stata(file, order_categoricals=False, iterator=True) as reader:
            frame = reader.read(MAX_ROWS + 1)
    except (ValueError, LookupError, ArithmeticError, struct.error, StopIteration) as error:
        reason = " ".join(str(error).split())[:120]
        raise DataError(f"{source} is not a readable Stata file ({reason}): export it as CSV.") from None
    # Stata also labels single values of a measurement, such as 99 for "refused", so labels do not imply classes.
    frame = frame.astype(dict.fromkeys(frame.select_dtypes("category"), object))
    return Table.from_frame(frame.set_axis(range(1, len(frame) + 1)), source)


def _jsonl(file: IO[bytes], source: str, names: Sequence[str]) -> Table:
    records: dict[int, dict[str, Any]] = {}
    for number, line in enumerate(text_lines(file, source), start=1):
        if not line.strip():
            continue
        try:
            record = json.loads(line)
        except (ValueError, RecursionError):
            record = None
        if not isinstance(record, dict):
            raise DataError(f"Row {number} of {source} is not a JSON object: write one object on each line.")
        records[number] = record
        check_size(source, len(records), len(record))
    return Table.from_frame(pd.DataFrame(list(records.values()), index=list(records), dtype=object), source)


_READERS = {
    ".xls": _xls,
    ".xlsx": _xlsx,
    ".xlsm": _xlsx,
    ".parquet": _parquet,
    ".dta": _stata,
    ".jsonl": _jsonl,
    ".ndjson": _jsonl,
}
