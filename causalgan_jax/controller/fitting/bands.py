"""Blurring counts of under ten rows, so that no weight of the controller reveals one exactly.

A count falls in a band: 1 to 3, 4 to 6, or 7 to 9. Its rows are weighted so that they add up to the band's value, and
whatever is fitted to the weighted rows then knows the band alone.
"""

import math
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int

from causalgan_jax.controller.fitting.regression import RowWeights
from causalgan_jax.controller.model.wiring import strides
from causalgan_jax.labels.scale import MIN_ROWS

BAND_WIDTH = 3
BANDED_CELL = 50  # rows; in a smaller cell, one row more or less would move a probability by over 0.02
ALWAYS_BANDED = 100  # rows; a smaller cell is banded only if large counts hold most of it
CROWDED_BAND = 5  # counts, from which a band's value is their mean, so that many small errors do not add up
FEW_CELLS = 32  # up to so many settings of the parents, a regression can reveal each one's counts

Counts = Float[np.ndarray, "cells classes"]


def banded(counts: Counts) -> Counts:
    """Small counts become their band's value, and the large ones of their cell keep its total.

    >>> banded(np.array([[99, 1], [94, 6], [19, 1]])).round(6).tolist()
    [[98.0, 2.0], [95.0, 5.0], [19.0, 1.0]]
    """
    rows = counts.sum(1, keepdims=True)
    large = np.where(counts >= MIN_ROWS, counts, 0)
    large_total = large.sum(1, keepdims=True)
    is_banded = (rows >= ALWAYS_BANDED) | ((rows >= BANDED_CELL) & (2 * large_total > rows))
    small = np.zeros(counts.shape)
    axis = 0 if len(counts) > 1 else 1  # a class's counts in all cells, or those of the only cell
    for lowest in range(1, MIN_ROWS, BAND_WIDTH):
        in_band = is_banded & (counts >= lowest) & (counts < lowest + BAND_WIDTH)
        members = in_band.sum(axis, keepdims=True)
        mean = (in_band * counts).sum(axis, keepdims=True) / np.maximum(members, 1)
        small += in_band * np.where(members >= CROWDED_BAND, mean, lowest + BAND_WIDTH // 2)
    remaining = np.maximum(rows - small.sum(1, keepdims=True), 1)
    result = small + large * remaining / np.maximum(large_total, 1)
    return np.where(is_banded, result * rows / np.maximum(result.sum(1, keepdims=True), 1), counts)


def band_weights(cells: Int[np.ndarray, " rows"], classes: Int[np.ndarray, " rows"]) -> RowWeights:
    """The weights under which these rows have banded counts."""
    width = classes.max() + 1
    counts = np.bincount(cells * width + classes, minlength=(cells.max() + 1) * width).reshape(-1, width)
    return banded(counts)[cells, classes] / counts[cells, classes]


def regression_band_weights(
    parents: Int[np.ndarray, "rows parents"], sizes: Sequence[int], classes: Int[np.ndarray, " rows"]
) -> RowWeights:
    """Bands the counts that a regression on these discrete parents would reveal.

    With few settings those are the cells' own. With more, each slope reveals only how often a class meets one parent's
    value, and banding every cell would weaken the slopes.
    """
    if math.prod(sizes) <= FEW_CELLS:
        return band_weights(parents @ np.array(strides(sizes), int), classes)
    weights = np.array([band_weights(column, classes) for column in parents.T])
    # A row may lie in a small count of several parents, and follows the one that moves it most.
    return weights[np.abs(np.log(weights)).argmax(0), np.arange(len(classes))]
