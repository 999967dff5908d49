"""Parquet files with the images inside, as data sets on the Hugging Face hub have them."""

import collections
import contextlib
import threading
from collections.abc import Generator, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from etils import epath

from causalgan_jax.data.images.preparing import ImageReader
from causalgan_jax.data.sources.source import RowImages, Source
from causalgan_jax.data.tables.reading import opened, read_table
from causalgan_jax.data.tables.splits import is_held_out
from causalgan_jax.data.tables.table import Table
from causalgan_jax.errors import DataError
from causalgan_jax.labels.names import canonical

ROWS_PER_BATCH = 64
KEPT_BATCHES = 24  # enough for all the threads that decode


def parquet_source(paths: Sequence[epath.Path], names: Sequence[str], location: epath.Path) -> Source:
    """Several files are shards. Each belongs to the split that begins its name, or that names its folder."""
    tables = [read_table(path, names) for path in paths]
    table = tables[0]
    if paths != [location]:
        frames = [_with_split(table.frame, path) for table, path in zip(tables, paths, strict=True)]
        # Joining shards with different classes would turn them into plain words or numbers.
        classes = [title for title, kind in frames[0].dtypes.items() if kind == "category" and not kind.ordered]
        table = Table(str(location), pd.concat(frames).astype(dict.fromkeys(classes, "category")))

    @contextlib.contextmanager
    def pictures() -> Iterator[RowImages]:
        if (column := _image_column(paths[0])) is None:
            raise DataError(
                f"No images were found for {location}, which has no column of them: set data.images to their "
                "folder or zip, or gan.steps=0 to train on labels alone."
            )
        with contextlib.closing(_Cursor(paths, column)) as cursor:
            titles = [table.place(row) for row in range(len(table))]
            yield RowImages(np.ones(len(table), bool), ImageReader(str(location), titles, "", cursor.read, paths))

    return Source(table, pictures)


def _schema(path: epath.Path) -> Any:
    import pyarrow.parquet

    with opened(path) as file:
        return pyarrow.parquet.read_schema(file)


def _image_column(path: epath.Path) -> str | None:
    columns = [field.name for field in _schema(path) if "binary" in str(field.type)]
    named = [column for column in columns if canonical(column) in ("image", "img")]
    if len(columns) > 1 and not named:
        raise DataError(
            f"Both {columns[0]!r} and {columns[1]!r} in {path} may hold the images: call the right column 'image'."
        )
    return next(iter(named or columns), None)


def _with_split(frame: pd.DataFrame, path: epath.Path) -> pd.DataFrame:
    words = path.stem.partition("-")[0], path.parent.name
    is_held = next((side for side in map(is_held_out, words) if side is not None), False)
    return frame if "split" in frame else frame.assign(split="test" if is_held else "train")


class _Batch(NamedTuple):
    first_row: int
    cells: Any  # a pyarrow array


class _Cursor:
    """Reads forward through the files, holding a few batches. Going further back starts again."""

    def __init__(self, paths: Sequence[epath.Path], column: str) -> None:
        self._paths = paths
        self._column = column
        self._lock = threading.Lock()
        self._batches = self._all_batches()
        self._kept: collections.deque[_Batch] = collections.deque(maxlen=KEPT_BATCHES)

    def read(self, row: int) -> bytes:
        with self._lock:
            if self._kept and row < self._kept[0].first_row:
                self.close()
                self._batches = self._all_batches()
            while not self._kept or row >= self._kept[-1].first_row + len(self._kept[-1].cells):
                if (batch := next(self._batches, None)) is None:
                    raise DataError("the parquet file is damaged")
                self._kept.append(batch)
            first, cells = next(batch for batch in reversed(self._kept) if batch.first_row <= row)
        cell = cells[row - first].as_py()
        content = cell.get("bytes") if isinstance(cell, dict) else cell
        if not content:
            raise DataError("its cell holds no image")
        return content

    def close(self) -> None:
        self._batches.close()
        self._kept.clear()

    def _all_batches(self) -> Generator[_Batch]:
        """Ends at the first damage, after which the rows could not be counted."""
        import pyarrow.parquet

        first_row = 0
        for path in self._paths:
            with opened(path) as file:
                try:
                    parquet = pyarrow.parquet.ParquetFile(file, buffer_size=2**20, pre_buffer=False)
                    for batch in parquet.iter_batches(ROWS_PER_BATCH, columns=[self._column], use_threads=False):
                        yield _Batch(first_row, batch.column(0))
                        first_row += len(batch)
                except pyarrow.ArrowException:
                    return
