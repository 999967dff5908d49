"""The photographs that a command's `--image`, `--table` and `--held_out` name."""

import contextlib
import functools
import io
from collections.abc import Callable, Iterator, Sequence
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
from etils import epath
from jaxtyping import Float, Int, UInt8
from PIL import Image

from causalgan_jax import sheets
from causalgan_jax.arrays.shapes import Pixels
from causalgan_jax.data.images.decoding import open_photograph, require_read_format
from causalgan_jax.data.images.listing import may_be_image, open_image_files
from causalgan_jax.data.images.preparing import ImageReader
from causalgan_jax.errors import ConfigError, DataError, warn
from causalgan_jax.files.paths import as_path
from causalgan_jax.model import framing
from causalgan_jax.model.definition import Model

BLOCK = 32


class Photos(NamedTuple):
    """Photographs that are read one at a time."""

    names: Sequence[str]  # relative to their folder
    codes: Float[np.ndarray, "n labels"]  # NaN where a label must be read from the photograph
    open: Callable[[int], Image.Image]
    is_framed: bool = False  # whether they are at the model's size already
    groups: Int[np.ndarray, " n"] | None = None  # each one's patient or person, or -1
    rows: Int[np.ndarray, " n"] | None = None  # each one's row in its table

    def framed(self, model: Model, row: int) -> UInt8[np.ndarray, "side side channels"]:
        """One photograph as the model sees it."""
        photo = self.open(row)
        return np.atleast_3d(np.asarray(photo)) if self.is_framed else framing.framed(model, photo)

    def blocks(self, model: Model, *, skip: bool) -> Iterator[tuple[list[int], Pixels]]:
        """The readable photographs' numbers and their pixels at the model's size. Only one is held at its own size."""
        for start in range(0, len(self.names), BLOCK):
            pixels_by_row = {}
            for row in range(start, min(start + BLOCK, len(self.names))):
                try:
                    pixels_by_row[row] = self.framed(model, row)
                except DataError as error:
                    if not skip:
                        raise
                    warn(f"Skipped: {error}")
            if pixels_by_row:
                yield list(pixels_by_row), np.stack(list(pixels_by_row.values()))


@contextlib.contextmanager
def named_photos(model: Model, flags: SimpleNamespace) -> Iterator[Photos]:
    if bool(flags.image) == flags.held_out or (flags.table and flags.held_out):
        raise ConfigError("Give either --image, with --table if you have its labels, or --held_out.")
    if flags.held_out:
        yield _held_out(flags.workdir)
        return
    source = as_path(flags.image)
    if not source.exists():
        raise DataError(f"There is no file or folder {source}: check --image.")
    if flags.table:
        with _with_table(model, flags) as photos:
            yield photos
        return
    paths = [source]
    if source.is_dir():
        paths = sorted(path for path in source.iterdir() if may_be_image(path.name) and not path.is_dir())
    unknown = np.full((len(paths), len(model.labels)), np.nan, np.float32)
    yield Photos([path.name for path in paths], unknown, lambda at: open_photograph(paths[at], model.window))


@contextlib.contextmanager
def _with_table(model: Model, flags: SimpleNamespace) -> Iterator[Photos]:
    from causalgan_jax.data.tables.file_column import match_files
    from causalgan_jax.queries.tables import codes_of_table, groups_of_table, table_for

    table = table_for(model, flags.table)
    source = as_path(flags.image)
    codes = codes_of_table(model, table, partial=True)
    with open_image_files(source, "--image") as files:
        matched = match_files(table, model.graph.names, files.names, source)
        rows = [row for row, name in enumerate(matched) if name is not None]
        if len(rows) < len(table):
            warn(f"Skipped {len(table) - len(rows):,} rows with no image, first {table.place(matched.index(None))}.")
        reader = files.reader([name for name in matched if name is not None])
        opened = functools.partial(_opened, model, reader)
        groups = groups_of_table(model, table, codes)
        yield Photos(reader.names, codes[rows], opened, groups=groups[rows], rows=np.array(rows, int))


@contextlib.contextmanager
def all_photos(model: Model, source: epath.Path) -> Iterator[Photos]:
    """Every image in a folder or zip, at any depth."""
    with open_image_files(source, "--image") as files:

        def opened(at: int) -> Image.Image:
            name = files.names[at]
            require_read_format(name, name)
            return _opened(model, files.reader([name]), 0)

        yield Photos(files.names, np.full((len(files.names), len(model.labels)), np.nan, np.float32), opened)


def _opened(model: Model, reader: ImageReader, at: int) -> Image.Image:
    try:
        content = reader.read(at)
        return open_photograph(io.BytesIO(content), model.window) if isinstance(content, bytes) else content
    except (DataError, FileNotFoundError, PermissionError) as error:
        raise DataError(f"{reader.names[at]}: {error}") from None


def _held_out(workdir: str) -> Photos:
    from causalgan_jax.pipeline import run_dataset

    dataset = run_dataset(workdir)
    images = dataset.images
    if images is None or not images.held_out.any():
        raise DataError(f"The data of {workdir} has no held-out images: give --image and --table.")
    chosen = np.flatnonzero(images.held_out).tolist()
    names = [images.names[at] if len(images.names) else f"row {images.rows[at]}" for at in chosen]
    rows = images.rows[chosen]
    groups = rows if dataset.groups is None else dataset.groups[rows]

    def opened(at: int) -> Image.Image:
        return sheets.picture(images.pixels[chosen[at]])

    return Photos(names, dataset.codes[rows], opened, is_framed=True, groups=groups, rows=rows)
