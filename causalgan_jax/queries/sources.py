"""Where encoded photographs came from, so that their edits can be given at full size."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from flax import struct
from jaxtyping import Bool, Int, UInt8
from PIL import Image

from causalgan_jax import sheets
from causalgan_jax.arrays.chunks import is_traced
from causalgan_jax.arrays.fields import Fields
from causalgan_jax.arrays.memory import require_memory
from causalgan_jax.arrays.shapes import Pixels
from causalgan_jax.data.images.decoding import open_photograph
from causalgan_jax.errors import QueryError
from causalgan_jax.files.paths import as_path
from causalgan_jax.model import framing
from causalgan_jax.model.definition import Model
from causalgan_jax.queries.regions import Region, to_full_size

PATH_BYTES = 1024  # one width for all, so that samples can be concatenated
RECORD_BYTES = 2048  # likewise; a wider table takes a multiple of it

# Reads a photograph by its name in a data set, such as a zip. It gives None if only the model's size is kept.
Opener = Callable[[str], Image.Image | None]


class Sources(struct.PyTreeNode):
    """Arrays with a row for each photograph, like the rest of `Samples`. A file is read again when it is needed."""

    files: UInt8[Any, "n bytes"]  # its path, padded with zeros
    pixels: UInt8[Any, "n height width channels"]  # if it was given in memory and not at the model's size; padded
    sizes: Int[Any, "n 2"]  # the height and width that are its own in `pixels`
    groups: Int[Any, " n"]  # equal for the photographs of one patient or person; negative if that is not known
    records: UInt8[Any, "n bytes"]  # its row of the table, as `records_of_table` packs it; zeros without one
    opener: Opener | None = struct.field(pytree_node=False, default=None)  # if `files` are a data set's names
    is_given: Bool[Any, "n labels"] | None = None  # false where the model filled a label in
    model: Model | None = struct.field(pytree_node=False, default=None)  # the one that framed them, without its weights

    @classmethod
    def of_files(cls, paths: Sequence[str], opener: Opener | None = None) -> "Sources":
        """A photograph that has no file has the path ""."""
        n = len(paths)
        files = np.zeros((n, PATH_BYTES), np.uint8)
        for row, path in enumerate(map(os.fsencode, paths)):
            if len(path) > PATH_BYTES:
                raise QueryError(f"The path of photo {row} is longer than {PATH_BYTES:,} bytes: move the file.")
            files[row, : len(path)] = list(path)
        return cls(
            files=files,
            pixels=np.zeros((n, 0, 0, 1), np.uint8),
            sizes=np.zeros((n, 2), np.int32),
            groups=np.full(n, -1),
            records=np.zeros((n, RECORD_BYTES), np.uint8),
            opener=opener,
        )

    def paths(self) -> list[str]:
        return list(map(_as_text, np.asarray(self.files)))

    def photo(self, model: Model, row: int) -> Image.Image | None:
        """One photograph at its own size, or None if it is known only at the model's."""
        if path := _as_text(np.asarray(self.files)[row]):
            return self.opener(path) if self.opener else open_photograph(path, model.window)
        height, width = np.asarray(self.sizes)[row]
        return sheets.picture(np.asarray(self.pixels[row])[:height, :width]) if height else None

    def edited(
        self, model: Model, before: Pixels, after: Pixels, fields: Fields | None, kept: Sequence[Region] = ()
    ) -> Iterator[Image.Image]:
        """Each photograph with the change from `before` to `after` pasted into it, one at a time."""
        fields, kept = jax.device_get((fields, kept))
        for row in range(len(self.files)):
            photo = self.photo(model, row)
            if photo is None:
                yield sheets.picture(np.asarray(after[row]))
                continue
            result = framing.at_full_size(model, photo, before[row], after[row], fields and fields.row(row))
            # Enlarging spreads a change into the regions, so they are put back. Where they meet, the oldest counts.
            for region in reversed(kept):
                earlier = photo
                if not np.array_equal(region.images[row], before[row]):
                    earlier_fields = region.fields and region.fields.row(row)
                    earlier = framing.at_full_size(model, photo, before[row], region.images[row], earlier_fields)
                mask = to_full_size(model, photo, region.masks[row])
                result = Image.composite(earlier.convert(result.mode), result, Image.fromarray(mask))
            yield result


def _as_text(path: UInt8[np.ndarray, " bytes"]) -> str:
    return os.fsdecode(path.tobytes().rstrip(b"\0"))


def read_photos(model: Model, photos: Any) -> tuple[Pixels, Sources | None]:
    """The photographs as the model sees them, and their sources."""
    is_array = isinstance(photos, np.ndarray | jax.Array) and photos.dtype.kind not in "OU"
    # Three or four values in the last axis are one colour photograph, which `framed_all` refuses with advice.
    if is_array and photos.ndim == 3 and photos.shape[2] > 4:
        photos = photos[..., None]
    elif not is_array and isinstance(photos, Iterable) and not isinstance(photos, str):
        photos = list(photos)
    small = framing.framed_all(model, photos)
    if is_traced(photos):
        return small, None
    paths = [""] * len(small)
    kept = {}
    for row, photo in enumerate(np.asarray(photos) if is_array else photos):
        if isinstance(photo, str | os.PathLike):
            paths[row] = os.fspath(as_path(photo))
        elif isinstance(photo, Image.Image):
            kept[row] = framing.as_shown(model, photo)
        elif np.atleast_3d(photo).shape != small.shape[1:]:
            kept[row] = framing.as_shown(model, sheets.picture(np.atleast_3d(photo)))
    sizes = np.array([kept[row].size[::-1] if row in kept else (0, 0) for row in range(len(small))], np.int32)
    shape = (len(small), *map(int, sizes.max(0)), small.shape[3])
    require_memory(float(np.prod(shape, dtype=float)), "Keeping these photos, in place of their paths,", QueryError)
    pixels = np.zeros(shape, np.uint8)
    for row, photo in kept.items():
        converted = photo.convert("RGB" if shape[3] == 3 else "L")
        pixels[row, : photo.height, : photo.width] = np.atleast_3d(np.asarray(converted))
    weightless = model.replace(controller_params=None, image_weights=None, support=None)
    return small, Sources.of_files(paths).replace(pixels=pixels, sizes=sizes, model=weightless)
