"""A source of data: a table of labels, and a way to read its rows' images on demand."""

import contextlib
import dataclasses
import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from etils import epath
from jaxtyping import Bool

from causalgan_jax.data.images.listing import open_image_files
from causalgan_jax.data.images.preparing import ImageReader
from causalgan_jax.data.tables.file_column import match_files
from causalgan_jax.data.tables.table import Table
from causalgan_jax.errors import DataError


class RowImages(NamedTuple):
    has_picture: Bool[np.ndarray, " rows"]
    reader: ImageReader  # of the rows that have one
    without_row: Sequence[str] = ()  # the other files in a folder or zip
    reader_of: Callable[[Sequence[str]], ImageReader] | None = None  # of any files in it

    def reader_with(self, others: Sequence[str]) -> ImageReader:
        """Reads the rows' images, and then these files."""
        return self.reader_of([*self.reader.names, *others]) if self.reader_of and others else self.reader


@dataclasses.dataclass(frozen=True)
class Source:
    table: Table
    pictures: Callable[[], contextlib.AbstractContextManager[RowImages]]
    held_out: Callable[[], Bool[np.ndarray, " rows"]] | None = None  # None if the table has the split
    folder: epath.Path | None = None  # the user's images, among which nothing may be written


def files_source(table: Table, names: Sequence[str], images: epath.Path | None) -> Source:
    """A table with the folder or zip of the images that it names."""

    @contextlib.contextmanager
    def pictures() -> Iterator[RowImages]:
        if images is None:
            raise DataError(
                f"No images were found for {table.name}: set data.images to their folder or zip, "
                "or gan.steps=0 to train on labels alone."
            )
        with open_image_files(images) as files:
            stored = {_as_chexpert_names_it(file): file for file in files.names}
            matched = match_files(table, names, list(stored), images)
            has_picture = np.array([file is not None for file in matched])
            labelled = [stored[file] for file in matched if file is not None]
            without_row = sorted(set(files.names) - set(labelled))
            yield RowImages(has_picture, files.reader(labelled), without_row, files.reader)

    return Source(table, pictures, folder=images)


def _as_chexpert_names_it(file: str) -> str:
    """CheXpert is shipped in folders such as `CheXpert-v1.0 batch 2 (train 1)`, which its tables do not mention."""
    if match := re.fullmatch(r"(?:.*/)?(CheXpert-v[\d.]+) batch \d \((train)?[^/]*\)/(.*)", file):
        return "/".join(filter(None, match.groups()))
    return file
