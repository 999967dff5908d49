"""Labelled images as arrays: all that the rest of the package knows of data."""

import dataclasses

import chex
import numpy as np
from jaxtyping import Bool, Float32, Int, UInt8

from causalgan_jax.labels.kinds import Label


@dataclasses.dataclass(frozen=True)
class Images:
    """Decoded images, and the table row that each belongs to."""

    pixels: UInt8[np.ndarray, "images side side channels"]  # memory-mapped when it comes from files
    rows: Int[np.ndarray, " images"]
    held_out: Bool[np.ndarray, " images"]  # outside the training split
    fingerprint: str  # of the content alone, so that data may move
    source_side: int | None = None  # the median of the shorter sides, before cropping

    def __post_init__(self) -> None:
        chex.assert_equal_shape_prefix([self.pixels, self.rows, self.held_out], 1)


@dataclasses.dataclass(frozen=True)
class Dataset:
    """Every usable row of the table, with its labels in the order that was asked for."""

    labels: tuple[Label, ...]
    codes: Float32[np.ndarray, "rows labels"]
    images: Images | None
    fingerprint: str  # of `codes`
    left_out: dict[str, int]  # reason -> rows, for `check`

    def __post_init__(self) -> None:
        chex.assert_shape(self.codes, (None, len(self.labels)))
