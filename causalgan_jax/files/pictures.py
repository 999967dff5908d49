"""Pictures at a path that the user chose, where something else may already lie."""

import contextlib
import io

from etils import epath
from PIL import Image, PngImagePlugin

from causalgan_jax.errors import RunError
from causalgan_jax.files.whole import write_whole

_MAKER = "causalgan-jax"


def write_picture(path: epath.Path, image: Image.Image) -> None:
    """Replaces only a picture that was written here."""
    if path.exists() and not _is_ours(path):
        raise RunError(f"{path} exists, and is not marked as a picture of ours: choose another --out, or remove it.")
    notes = PngImagePlugin.PngInfo()
    notes.add_text("Software", _MAKER)
    image.save(buffer := io.BytesIO(), "PNG", pnginfo=notes)
    write_whole(path, buffer.getvalue())


def _is_ours(path: epath.Path) -> bool:
    with contextlib.suppress(OSError, Image.DecompressionBombError), path.open("rb") as file:
        return Image.open(file, formats=["PNG"]).info.get("Software") == _MAKER
    return False
