"""Contact sheets: rows of images with captions."""

import functools
import io
import math
from collections.abc import Sequence

import numpy as np
from jaxtyping import ArrayLike, UInt8
from PIL import Image, ImageDraw, ImageFont

GAP = 2
CAPTION_HEIGHT = 20
FONT_SIZE = 14
BASELINE = 15
SMALLEST_TILE = 64

Strip = UInt8[ArrayLike, "n side side channels"]


def picture(pixels: UInt8[ArrayLike, "side side channels"]) -> Image.Image:
    array = np.asarray(pixels)
    return Image.fromarray(array[..., 0] if array.shape[-1] == 1 else array)


def sheet(rows: Sequence[Strip], captions: Sequence[str] = ()) -> Image.Image:
    """The rows one above the other, each under its caption if it has one. Small images are enlarged."""
    arrays = [np.asarray(row) for row in rows]
    side = arrays[0].shape[1]
    tile = side * math.ceil(SMALLEST_TILE / side)
    texts = [*captions, *[""] * (len(arrays) - len(captions))]
    words = " ".join(texts)
    font = ImageFont.load_default(FONT_SIZE) if words.isascii() else ImageFont.truetype(font_file(words), FONT_SIZE)
    images_width = max(map(len, arrays)) * (tile + GAP)
    captions_width = max(int(font.getlength(text)) + GAP for text in texts)
    width = max(images_width, captions_width)
    height = len(arrays) * (tile + GAP) + CAPTION_HEIGHT * sum(map(bool, texts))
    canvas = Image.new("RGB", (width + GAP, height + GAP), "white")
    top = GAP
    for row, text in zip(arrays, texts, strict=True):
        if text:
            ImageDraw.Draw(canvas).text((GAP, top + BASELINE), " ".join(text.split()), "black", font, anchor="ls")
            top += CAPTION_HEIGHT
        for column, pixels in enumerate(row):
            enlarged = picture(pixels).resize((tile, tile), Image.Resampling.NEAREST)
            canvas.paste(enlarged, (GAP + column * (tile + GAP), top))
        top += tile + GAP
    return canvas


def grid(images: Strip, caption: str = "", columns: int = 16) -> Image.Image:
    array = np.asarray(images)
    return sheet([array[start : start + columns] for start in range(0, len(array), columns)], [caption])


def png(image: Image.Image) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "PNG")
    return buffer.getvalue()


@functools.lru_cache(1024)
def font_file(text: str) -> str:
    """An installed font that has every character of the text, or else Matplotlib's own."""
    from matplotlib import font_manager

    default = font_manager.findfont("DejaVu Sans")
    # The font called Last Resort has every character, as a box.
    upright = [
        font for font in font_manager.fontManager.ttflist if font.style == "normal" and "Last Resort" not in font.name
    ]
    upright.sort(key=lambda font: (font.weight != 400, "Sans" not in font.name, font.fname))
    characters = set("".join(text.split()))
    for path in (default, *(font.fname for font in upright)):
        font = font_manager.get_font(path)
        if all(font.get_char_index(ord(character)) for character in characters):
            return path
    return default
