"""Tables of counts, for a label whose parents are all discrete. Each cell is shrunk towards the label's regression."""

import enum
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from causalgan_jax.controller.fitting.bands import band_weights
from causalgan_jax.controller.fitting.selection import Folds
from causalgan_jax.controller.model.mechanisms import Mechanism, Threshold
from causalgan_jax.controller.model.ranked import Ranked
from causalgan_jax.labels.scale import MIN_ROWS

MAX_CELLS = 4096  # settings of a label's parents
MAX_ENTRIES = 2**17  # cells times outputs
PRIOR_ROWS = 0.5, 2, 8, 32, 128, 512  # the weights that are tried for the regression, as rows in each cell
LARGE_TABLE = 1000  # rows for each cell; such a table is counted, whatever the held-out rows say
FULL_CELL = 100  # rows; only such cells of a large table are counted without the regression

Probabilities = Float[np.ndarray, "cells classes"]


class Counting(enum.Enum):
    """When a label's cells are counted in place of its regression."""

    WHERE_BETTER = enum.auto()  # only if that predicts new rows better, so that graphs' scores can be compared
    LARGE_TABLES = enum.auto()  # also in large tables, and for roots
    ALWAYS = enum.auto()  # for an estimate with an interval, which would not cover the bias of a smooth model


class Counted(NamedTuple):
    probabilities: Probabilities
    held_out: Float[np.ndarray, "scored classes"]  # each scored row's probabilities, from the other folds
    prior_rows: float


def count(
    cells: Int[np.ndarray, " rows"],
    classes: Int[np.ndarray, " rows"],
    folds: Folds,
    base: Probabilities,
    fold_bases: list[Probabilities],
    counting: Counting,
) -> Counted | None:
    """None if the regression's probabilities, `base`, do as well, and `counting` does not overrule that."""
    row_weights = folds.row_weights * band_weights(cells, classes)

    def counts_of(rows: np.ndarray) -> np.ndarray:
        """The weights decide the shares within a cell, which keeps its number of rows."""
        totals = np.bincount(cells[rows] * base.shape[1] + classes[rows], row_weights[rows], base.size)
        totals = totals.reshape(base.shape)
        sizes = np.bincount(cells[rows], minlength=len(base))[:, None]
        return sizes * totals / np.maximum(totals.sum(1, keepdims=True), 1e-30)

    fold_counts = [counts_of(rows) for rows in folds.fitted]

    def held_out(prior_rows: float, outright: bool) -> Float[np.ndarray, "scored classes"]:
        """Each scored row's probabilities, from the table without its fold."""
        parts = zip(fold_counts, fold_bases, folds.held_out, strict=True)
        return np.concatenate(
            [_shrunk(counts, base, prior_rows, outright)[cells[rows]] for counts, base, rows in parts]
        )

    def scores(prior_rows: float) -> np.ndarray:
        observed = held_out(prior_rows, outright=False)[np.arange(len(folds.scored)), classes[folds.scored]]
        return folds.row_weights[folds.scored] * np.log(observed + 1e-30)

    if counting is Counting.ALWAYS:
        weakest = PRIOR_ROWS[0]
        return Counted(_shrunk(counts_of(folds.all_rows), base, weakest, False), held_out(weakest, False), weakest)

    outright = counting is Counting.LARGE_TABLES and _is_large(cells)
    best = max(PRIOR_ROWS, key=lambda prior_rows: scores(prior_rows).sum())
    # An infinite prior leaves the regression's probabilities as they are.
    if not folds.clearly_better(scores(best), scores(np.inf)):
        if not outright:
            return None
        best = np.inf
    probabilities = _shrunk(counts_of(folds.all_rows), base, best, outright)
    return Counted(probabilities, held_out(best, outright), PRIOR_ROWS[0] if outright else best)


def _is_large(cells: Int[np.ndarray, " rows"]) -> bool:
    """Whether the cells that are not rare hold most of the rows, and LARGE_TABLE rows on average."""
    sizes = np.bincount(cells)
    common = sizes[sizes >= MIN_ROWS]
    return bool(common.sum() >= max(LARGE_TABLE * len(common), len(cells) / 2))


def _shrunk(
    counts: Float[np.ndarray, "cells classes"], base: Probabilities, prior_rows: float, outright: bool
) -> Probabilities:
    """The counts with `prior_rows` more from `base` in each cell. A rare cell takes `base` alone."""
    rows = counts.sum(1, keepdims=True).round()
    smoothed = base + (rows >= MIN_ROWS) * (counts - rows * base) / (rows + prior_rows)
    counted = (counts + PRIOR_ROWS[0] * shares(counts.sum(0))) / (rows + PRIOR_ROWS[0])
    return np.where(outright & (rows >= FULL_CELL), counted, smoothed)


def shares(counts: Float[np.ndarray, " classes"]) -> Float[np.ndarray, " classes"]:
    """With half a row spread over all classes, so that none is impossible."""
    return (counts + PRIOR_ROWS[0] / len(counts)) / (counts.sum() + PRIOR_ROWS[0])


def outputs_for(mechanism: Mechanism, probabilities: Probabilities) -> Float[np.ndarray, "cells outputs"]:
    """The outputs under which the mechanism has these probabilities."""
    logs = np.log(np.maximum(probabilities, 1e-30))
    if isinstance(mechanism, Ranked):
        return mechanism.outputs_for(logs)
    return np.diff(logs) if isinstance(mechanism, Threshold) else logs
