"""Contact sheets: rows of images with captions."""

import io
from collections.abc import Sequence

import numpy as np
from jaxtyping import ArrayLike, UInt8
from PIL import Image, ImageDraw, ImageFont

GAP = 2
CAPTION_HEIGHT = 20
SMALLEST_TILE = 64

Strip = UInt8[ArrayLike, "n side side channels"]


def picture(pixels: UInt8[ArrayLike, "side side channels"]) -> Image.Image:
    array = np.asarray(pixels)
    return Image.fromarray(array[..., 0] if array.shape[-1] == 1 else array)


def sheet(rows: Sequence[Strip], captions: Sequence[str] = ()) -> Image.Image:
    """The rows one above the other, each under its caption if it has one. Small images are enlarged."""
    arrays = [np.asarray(row) for row in rows]
    side = arrays[0].shape[1]
    tile = side * -(-SMALLEST_TILE // side)
    texts = [*captions, *[""] * (len(arrays) - len(captions))]
    font = ImageFont.load_default(14)
    width = max(max(map(len, arrays)) * (tile + GAP), *(int(font.getlength(text)) + GAP for text in texts))
    height = len(arrays) * (tile + GAP) + CAPTION_HEIGHT * sum(map(bool, texts))
    canvas = Image.new("RGB", (width + GAP, height + GAP), "white")
    top = GAP
    for row, text in zip(arrays, texts, strict=True):
        if text:
            ImageDraw.Draw(canvas).text((GAP, top + 1), " ".join(text.split()), fill="black", font=font)
            top += CAPTION_HEIGHT
        for column, pixels in enumerate(row):
            canvas.paste(
                picture(pixels).resize((tile, tile), Image.Resampling.NEAREST),
                (GAP + column * (tile + GAP), top),
            )
        top += tile + GAP
    return canvas


def grid(images: Strip, caption: str = "", columns: int = 16) -> Image.Image:
    array = np.asarray(images)
    return sheet([array[start : start + columns] for start in range(0, len(array), columns)], [caption])


def png(image: Image.Image) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "PNG")
    return buffer.getvalue()
