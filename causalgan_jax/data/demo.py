"""The demo's data: cartoon faces whose labels follow a known causal model, at about CelebA's rates."""

import contextlib
import inspect
import sys
from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd
import PIL
from jaxtyping import Float, Int, Shaped, UInt8
from PIL import Image, ImageDraw

from causalgan_jax.data.images.preparing import ImageReader
from causalgan_jax.data.sources.source import RowImages, Source
from causalgan_jax.data.tables.table import Table

ROWS = 8_000
HELD_OUT_ROWS = 1_000
SEED = 0

# Label -> (its parent or None, P(label = 1) when the parent is 0 and when it is 1). Causes come first.
CAUSAL_MODEL: dict[str, tuple[str | None, tuple[float, float]]] = {
    "Male": (None, (0.42, 0.42)),
    "Young": (None, (0.77, 0.77)),
    "Eyeglasses": ("Young", (0.17, 0.035)),
    "Mustache": ("Male", (0.0, 0.10)),
    "Smiling": ("Male", (0.54, 0.40)),
    "Wearing_Lipstick": ("Male", (0.80, 0.006)),
}

# What varies apart from the labels: skin, hair, two for the background, shirt, x, y, width and height.
LOOKS = 9

_SKINS = np.array([(255, 226, 198), (236, 188, 144), (204, 150, 104), (172, 120, 84)])
_YOUNG_HAIR = np.array([(28, 22, 20), (88, 50, 24), (150, 66, 24), (206, 150, 40)])
_GREY_HAIR = np.array([(196, 196, 200), (240, 240, 240)])
_BACKGROUNDS = np.array([(70, 165, 110), (60, 160, 185), (85, 125, 215), (145, 115, 205)])
_SHIRTS = np.array([(30, 50, 110), (30, 100, 80), (200, 170, 60), (120, 50, 120)])
_INK = 22, 14, 12
_FRAME = 16, 20, 60
_LENS = 190, 232, 255
_LIPSTICK = 235, 10, 70
_LIPS = 104, 58, 44
_SUPERSAMPLING = 4

Colour = tuple[int, ...]


def demo_people(n: int, seed: int) -> tuple[dict[str, Int[np.ndarray, " n"]], Float[np.ndarray, "n looks"]]:
    """Labels drawn from `CAUSAL_MODEL`, and looks that are independent of them."""
    generator = np.random.default_rng(seed)
    labels: dict[str, np.ndarray] = {}
    for name, (parent, rates) in CAUSAL_MODEL.items():
        rate = np.take(rates, labels[parent] if parent else 0)
        labels[name] = (generator.random(n) < rate).astype(np.int32)
    return labels, generator.random((n, LOOKS))


def draw_faces(
    labels: Mapping[str, Shaped[np.ndarray, " n"]], looks: Float[np.ndarray, "n looks"], size: int
) -> UInt8[np.ndarray, "n size size 3"]:
    """The same looks under other labels give the true counterfactual picture."""
    columns = {name: np.asarray(labels[name]) > 0 for name in CAUSAL_MODEL}
    faces = np.empty((len(looks), size, size, 3), np.uint8)
    for at, look in enumerate(np.asarray(looks)):
        has = {name for name, column in columns.items() if column[at]}
        faces[at] = np.asarray(_draw_face(has, look, size))
    return faces


def demo_source(size: int) -> Source:
    labels, looks = demo_people(ROWS, SEED)

    @contextlib.contextmanager
    def pictures() -> Iterator[RowImages]:
        def draw(row: int) -> Image.Image:
            return _draw_face({name for name in labels if labels[name][row]}, looks[row], size)

        # This file draws the images, so its text is their cache key.
        key = inspect.getsource(sys.modules[__name__]) + PIL.__version__ + np.__version__
        yield RowImages(np.ones(ROWS, bool), ImageReader("the demo", list(map(str, range(ROWS))), key, draw))

    table = Table.from_frame(pd.DataFrame(labels), "the demo")
    return Source(table, pictures, lambda: np.arange(ROWS) >= ROWS - HELD_OUT_ROWS)


def _blend(palette: Int[np.ndarray, "colours 3"], share: float, brightness: float = 1.0) -> Colour:
    """The colour that lies `share` of the way along the palette."""
    place = share * (len(palette) - 1)
    below = min(int(place), len(palette) - 2)
    colour = palette[below] + (place - below) * (palette[below + 1] - palette[below])
    return tuple((colour * brightness).astype(int).tolist())


def _draw_face(has: set[str], look: Float[np.ndarray, " looks"], size: int) -> Image.Image:
    """Lengths are in pixels of a 32x32 picture, from the middle of the face."""
    tone, dye, hue, light, cloth, across, down, wide, tall = look.tolist()
    skin = _blend(_SKINS, tone)
    hair = _blend(_YOUNG_HAIR if "Young" in has else _GREY_HAIR, dye)
    image = Image.new("RGB", (size * _SUPERSAMPLING,) * 2, _blend(_BACKGROUNDS, hue, 0.8 + 0.35 * light))
    pen = ImageDraw.Draw(image)
    unit = size * _SUPERSAMPLING / 32
    middle_x = 14.5 + 3 * across
    middle_y = 15.5 + 2 * down
    width = 8.6 + 1.8 * wide
    height = 11.2 + 1.4 * tall

    def box(x: float, y: float, half_width: float, half_height: float) -> tuple[float, float, float, float]:
        x, y = middle_x + x, middle_y + y
        return (
            (x - half_width) * unit,
            (y - half_height) * unit,
            (x + half_width) * unit,
            (y + half_height) * unit,
        )

    def thickness(pixels: float) -> int:
        return max(1, round(pixels * unit))

    pen.ellipse(box(0, 18, 13, 6), _blend(_SHIRTS, cloth))
    if "Male" not in has:
        pen.ellipse(box(0, -3, width + 3.6, height - 0.5), hair)
        for side in (-1, 1):
            pen.ellipse(box(side * (width - 0.2), 5, 4.2, 12), hair)
    pen.ellipse(box(0, -4.5, width + 0.6, height - 2.5), hair)
    pen.rectangle(box(0, 11, 3.5, 3), skin)
    pen.ellipse(box(0, 1, width, height - 0.5), skin)
    pen.chord(box(0, -4.5, width + 0.6, height - 2.5), 198, 342, hair)

    for side in (-1, 1):
        if "Eyeglasses" in has:
            pen.ellipse(box(side * 4.3, -2.8, 4, 3.5), _LENS, _FRAME, thickness(1.3))
        pen.ellipse(box(side * 4.3, -2.8, 1.2, 1.3), _INK)
    if "Eyeglasses" in has:
        pen.rectangle(box(0, -3.2, 1, 0.6), _FRAME)

    lips = _LIPSTICK if "Wearing_Lipstick" in has else _LIPS
    lip_width = 1.6 if "Wearing_Lipstick" in has else 0.7
    if "Smiling" in has:
        grown = lip_width - 0.7
        pen.chord(box(0, 5.4 - grown / 2, 5.3 + grown, 4.7 + 1.5 * grown), 0, 180, lips)
        pen.chord(box(0, 6.2, 4.2, 3.1), 0, 180, "white")
    else:
        pen.ellipse(box(0, 7.6, 3.2 + lip_width, 1.3 * lip_width), lips)
        pen.rectangle(box(0, 7.6, 3, 0.2), _LIPS)

    if "Mustache" in has:
        for side in (-1, 1):
            pen.ellipse(box(side * 3.2, 3.1, 4, 1.9), _INK)
            pen.ellipse(box(side * 6.4, 4, 1.2, 1.7), _INK)
    return image.reduce(_SUPERSAMPLING)
