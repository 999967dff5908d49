"""A source of data: a table of labels, and a way to read its rows' images on demand."""

import contextlib
import dataclasses
import re
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from etils import epath
from jaxtyping import Bool

from causalgan_jax.data.images.listing import open_image_files
from causalgan_jax.data.images.preparing import ImageReader
from causalgan_jax.data.tables.file_column import match_files
from causalgan_jax.data.tables.table import Table
from causalgan_jax.errors import DataError

# Whether each row of the table has an image, and a reader of those images.
RowImages = tuple[Bool[np.ndarray, " rows"], ImageReader]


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
            yield has_picture, files.reader([stored[file] for file in matched if file is not None])

    return Source(table, pictures, folder=images)


def _as_chexpert_names_it(file: str) -> str:
    """CheXpert is shipped in folders such as `CheXpert-v1.0 batch 2 (train 1)`, which its tables do not mention."""
    if match := re.fullmatch(r"(?:.*/)?(CheXpert-v[\d.]+) batch \d \((train)?[^/]*\)/(.*)", file):
        return "/".join(filter(None, match.groups()))
    return file
