"""Writes a GIF file to a path that the user chose, without overwriting the user's own files."""

import contextlib
import io
from collections.abc import Sequence

import numpy as np
from etils import epath
from PIL import Image

from causalgan_jax.errors import QueryError, RunError
from causalgan_jax.files.whole import write_whole

LOOP_MILLISECONDS = 2000
FASTEST_FRAME_MILLISECONDS = 40
SWATCH = 128, 128  # the size at which a frame's colours are counted

_MAKER = b"causalgan-jax"


def write_animation(path: epath.Path, frames: Sequence[Image.Image]) -> None:
    """Replaces only a file that this function wrote, which it marks in the GIF's comment."""
    if path.exists() and not _is_ours(path):
        raise RunError(f"{path} exists, and was not written by causalgan: choose another name, or remove it.")
    if len({frame.size for frame in frames}) > 1:
        raise QueryError("These images differ in size, and an animation's frames cannot: save them to a folder.")
    if any(frame.mode != "L" for frame in frames):
        frames = _with_one_palette([frame.convert("RGB") for frame in frames])
    duration = max(LOOP_MILLISECONDS // len(frames), FASTEST_FRAME_MILLISECONDS)
    buffer = io.BytesIO()
    frames[0].save(buffer, "GIF", save_all=True, append_images=frames[1:], duration=duration, loop=0, comment=_MAKER)
    write_whole(path, buffer.getvalue())


def _with_one_palette(frames: Sequence[Image.Image]) -> list[Image.Image]:
    """A palette for each frame, or dithering, would make the unchanged pixels flicker."""
    swatches = [np.asarray(frame.resize(SWATCH, Image.Resampling.NEAREST)) for frame in frames]
    palette = Image.fromarray(np.concatenate(swatches)).quantize()
    return [frame.quantize(palette=palette, dither=Image.Dither.NONE) for frame in frames]


def _is_ours(path: epath.Path) -> bool:
    with contextlib.suppress(OSError, Image.DecompressionBombError), path.open("rb") as file:
        return bool(Image.open(file, formats=["GIF"]).info.get("comment") == _MAKER)
    return False
