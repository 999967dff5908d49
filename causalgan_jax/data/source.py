"""What every source of data offers: a table, and pictures for its rows once they are asked for."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from etils import epath
from jaxtyping import Bool, Int

from causalgan_jax.data.file_column import match_files
from causalgan_jax.data.image_files import open_image_files
from causalgan_jax.data.images import decode_image
from causalgan_jax.data.pixels import ImageReader
from causalgan_jax.data.table import Table, distinct_texts
from causalgan_jax.errors import DataError
from causalgan_jax.labels.names import canonical

# The numbers are those of CelebA's partition file.
TRAINING_SPLITS = frozenset({"train", "training", "0"})
HELD_OUT_SPLITS = frozenset({"valid", "validation", "val", "dev", "test", "testing", "eval", "1", "2"})

Rows = Int[np.ndarray, " rows"]
# Given rows of the table: which of them have a picture, and those pictures.
PictureFinder = Callable[[Rows], contextlib.AbstractContextManager[tuple[Bool[np.ndarray, " rows"], ImageReader]]]


@dataclasses.dataclass(frozen=True)
class Source:
    table: Table
    pictures: PictureFinder
    held_out: Callable[[Rows], Bool[np.ndarray, " rows"]]
    folder: epath.Path | None = None  # the user's images, among which nothing may be written


def files_source(table: Table, names: Sequence[str], images: epath.Path | None) -> Source:
    """A table with the folder or zip of the images that it names."""

    @contextlib.contextmanager
    def pictures(rows: Rows) -> Iterator[tuple[np.ndarray, ImageReader]]:
        if images is None:
            raise DataError(
                f"No images were found for {table.name}: set data.images to their folder or zip, "
                "or gan.steps=0 to train on labels alone."
            )
        with open_image_files(images) as files:
            matched = match_files(table, names, files.names, str(images))
            chosen = [file for row in rows if (file := matched[row]) is not None]
            yield (
                np.array([matched[row] is not None for row in rows]),
                ImageReader(str(images), chosen, files.stamp(chosen), lambda at: decode_image(files.read(chosen[at]))),
            )

    return Source(table, pictures, lambda rows: held_out_by_column(table, names, rows), images)


def held_out_by_column(table: Table, names: Sequence[str], rows: Rows) -> Bool[np.ndarray, " rows"]:
    """Reads the `split` column. Without one, or if the graph has a label of that name, all rows train."""
    column = None if "split" in map(canonical, names) else table.find("split")
    if column is None:
        return np.zeros(len(rows), bool)
    positions, texts = distinct_texts(column.iloc[rows])
    words = [canonical(text).removesuffix(".0") for text in texts]
    for at, word in enumerate(words):
        if word not in TRAINING_SPLITS | HELD_OUT_SPLITS:
            place = table.place(rows[np.argmax(positions == at)])
            raise DataError(f"The split is {texts[at][:60]!r} in {place}: write train, valid or test.")
    return np.array([word in HELD_OUT_SPLITS for word in words])[positions]
