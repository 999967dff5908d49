"""Writes a PNG file to a path that the user chose, without overwriting the user's own files."""

import contextlib
import io

from etils import epath
from PIL import Image, PngImagePlugin

from causalgan_jax.errors import RunError
from causalgan_jax.files.whole import write_whole

_MAKER = "causalgan-jax"


def write_picture(path: epath.Path, image: Image.Image) -> None:
    """Replaces only a file that this function wrote, which it marks in the PNG's metadata."""
    if path.exists() and not _is_ours(path):
        raise RunError(f"{path} exists, and was not written by causalgan: choose another --out, or remove it.")
    notes = PngImagePlugin.PngInfo()
    notes.add_text("Software", _MAKER)
    buffer = io.BytesIO()
    image.save(buffer, "PNG", pnginfo=notes)
    write_whole(path, buffer.getvalue())


def _is_ours(path: epath.Path) -> bool:
    with contextlib.suppress(OSError, Image.DecompressionBombError), path.open("rb") as file:
        return Image.open(file, formats=["PNG"]).info.get("Software") == _MAKER
    return False
