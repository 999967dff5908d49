"""Contact sheets: rows of images with captions."""

import functools
import io
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import ArrayLike, Float, UInt8
from PIL import Image, ImageDraw, ImageFont

GAP = 2
CAPTION_HEIGHT = 20
FONT_SIZE = 14
BASELINE = 15
SMALLEST_TILE = 64
LARGEST_TILE = 512
BAR_SIZE = 128, 12
# Blue, grey and red. The grey is light, but still shows on the sheet's white.
DIVERGING = np.array([(5, 70, 170), (236, 236, 236), (180, 10, 30)])

Strip = UInt8[ArrayLike, "n side side channels"]


def picture(pixels: UInt8[ArrayLike, "side side channels"]) -> Image.Image:
    array = np.asarray(pixels)
    return Image.fromarray(array[..., 0] if array.shape[-1] == 1 else array)


def is_one_image(images: Any) -> bool:
    """Tells one image, or a path, from a list or a stack. A last axis of up to four values holds channels."""
    if isinstance(images, list | tuple):
        return False
    shape: tuple[int, ...] = getattr(images, "shape", ())
    return len(shape) in (0, 2) or (len(shape) == 3 and shape[-1] <= 4)


def sheet(rows: Sequence[Strip | Sequence[np.ndarray]], captions: Sequence[str] = ()) -> Image.Image:
    """The rows one above the other, each under its caption if it has one. All images are scaled to one longer side."""
    arrays = [row if isinstance(row, Sequence) else list(np.asarray(row)) for row in rows]
    side = max((max(pixels.shape[:2]) for row in arrays for pixels in row), default=SMALLEST_TILE)
    tile = min(side * math.ceil(SMALLEST_TILE / side), LARGEST_TILE)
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
            canvas.paste(_scaled(picture(pixels), tile), (GAP + column * (tile + GAP), top))
        top += tile + GAP
    return canvas


def _scaled(image: Image.Image, longer_side: int) -> Image.Image:
    factor = longer_side / max(image.size)
    width, height = (max(1, round(length * factor)) for length in image.size)
    return image.resize((width, height), Image.Resampling.NEAREST if factor >= 1 else Image.Resampling.LANCZOS)


def diverging(values: Float[np.ndarray, "height width"]) -> UInt8[np.ndarray, "height width 3"]:
    """Blue for -1, grey for 0 and red for 1."""
    channels = [np.interp(values, (-1, 0, 1), levels).round().astype(np.uint8) for levels in DIVERGING.T]
    return np.stack(channels, axis=-1)


def with_colour_bar(image: Image.Image, scale: str) -> Image.Image:
    """The sheet above a bar of the `diverging` colours, beside which their scale is written."""
    font = ImageFont.load_default(FONT_SIZE)
    bar = picture(diverging(np.linspace(-1, 1, BAR_SIZE[0])[None])).resize(BAR_SIZE)
    text_left = bar.width + 4 * GAP
    width = max(image.width, text_left + int(font.getlength(scale)) + GAP)
    canvas = Image.new("RGB", (width, image.height + CAPTION_HEIGHT), "white")
    canvas.paste(image)
    canvas.paste(bar, (GAP, image.height + BASELINE - bar.height))
    ImageDraw.Draw(canvas).text((text_left, image.height + BASELINE), scale, "black", font, anchor="ls")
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
