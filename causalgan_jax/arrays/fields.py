"""An edit as smooth fields, which warp, shade and paint a picture of any size."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import ArrayLike, Float

from causalgan_jax.arrays.chunks import namespace
from causalgan_jax.arrays.resizing import resize
from causalgan_jax.arrays.shapes import Pictures

TAPS = -1, 0, 1, 2


class Fields(NamedTuple):
    """Zero in all of them changes nothing."""

    displacement: Float[Any, "n side side 2"]  # down and right to the pixel's source, as shares of the side
    log_gain: Float[Any, "n side side channels"]
    opacity: Float[Any, "n side side 1"]  # of the paint
    paint: Float[Any, "n side side channels"]  # its colour, from 0 to 1, times its opacity

    def row(self, number: int) -> "Fields":
        """The fields of one picture, with its axis kept."""
        return Fields(*(field[number : number + 1] for field in self))

    def resized(self, side: int) -> "Fields":
        return Fields(*(resize(field, side, "bicubic") for field in self))

    def applied_to(self, pictures: Pictures) -> Pictures:
        """The pictures must have the fields' size. In NumPy, unless something is traced."""
        xp = namespace(self, pictures)
        levels = (_warped(xp.asarray(pictures), self.displacement) / 2 + 0.5).clip(0, 1)
        gain = xp.exp(self.log_gain)
        # Brightening levels off towards white, where a clip would leave flat patches.
        shaded = gain * levels / (1 + xp.maximum(gain - 1, 0) * levels)
        return 2 * ((1 - self.opacity) * shaded + self.paint) - 1


def _warped(pictures: Pictures, displacement: Float[ArrayLike, "n side side 2"]) -> Pictures:
    """A source beyond the edge is the edge.

    The interpolation is bicubic. A bilinear one blurs as soon as a pixel moves, so training would leave it in place.
    """
    xp = namespace(pictures, displacement)
    n, side, _, channels = pictures.shape
    source = np.indices((side, side), np.float32)[:, None] + side * xp.moveaxis(xp.asarray(displacement), -1, 0)
    corner = xp.floor(source)
    row, column = corner.astype(np.int32)
    row_weights, column_weights = (_cubic_weights(fraction[..., None]) for fraction in source - corner)
    pixels = pictures.reshape(-1, channels)
    first_pixel = np.arange(n, dtype=np.int32)[:, None, None] * side * side

    def along_row(down: int) -> Any:
        start = first_pixel + (row + down).clip(0, side - 1) * side
        neighbours = (xp.take(pixels, start + (column + right).clip(0, side - 1), 0, mode="clip") for right in TAPS)
        return sum(weight * neighbour for weight, neighbour in zip(column_weights, neighbours, strict=True))

    return xp.asarray(sum(weight * along_row(down) for weight, down in zip(row_weights, TAPS, strict=True)))


def _cubic_weights(t: Any) -> list[Any]:
    """Catmull-Rom's, for the four pixels around a point that lies this fraction beyond the second."""
    return [
        ((2 - t) * t - 1) * t / 2,
        ((3 * t - 5) * t * t + 2) / 2,
        ((4 - 3 * t) * t + 1) * t / 2,
        (t - 1) * t * t / 2,
    ]
