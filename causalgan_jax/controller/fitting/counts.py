"""Tables of counts, for a label whose parents are all discrete. Each cell is shrunk towards the label's regression."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from causalgan_jax.controller.fitting.bands import band_weights
from causalgan_jax.controller.fitting.selection import Folds
from causalgan_jax.controller.model.mechanisms import Mechanism, Threshold
from causalgan_jax.controller.model.ranked import Ranked
from causalgan_jax.labels.scale import MIN_ROWS

MAX_CELLS, MAX_ENTRIES = 4096, 2**17
PRIOR_ROWS = 0.5, 2, 8, 32, 128, 512  # the weights that are tried for the regression, as rows in each cell
# A table with so many rows for each cell is counted whatever the held-out rows say, in each of its full cells.
LARGE_TABLE, FULL_CELL = 1000, 100

Probabilities = Float[np.ndarray, "cells classes"]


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
    *,
    outright: bool,
) -> Counted | None:
    """None if the regression's probabilities, `base`, do as well. With `outright`, a large table is counted anyway."""
    row_weights = folds.row_weights * band_weights(cells, classes)

    def tally(rows: np.ndarray) -> np.ndarray:
        """The weights decide the shares within a cell, which keeps its number of rows."""
        totals = np.bincount(cells[rows] * base.shape[1] + classes[rows], row_weights[rows], base.size)
        totals = totals.reshape(base.shape)
        sizes = np.bincount(cells[rows], minlength=len(base))[:, None]
        return sizes * totals / np.maximum(totals.sum(1, keepdims=True), 1e-30)

    counts, fold_counts = tally(folds.everything), list(map(tally, folds.fitted))
    sizes = np.bincount(cells)
    common = sizes[sizes >= MIN_ROWS]
    outright &= common.sum() >= max(LARGE_TABLE * len(common), len(cells) / 2)

    def shrunk(counts: np.ndarray, base: Probabilities, prior_rows: float, outright: bool = False) -> Probabilities:
        rows = counts.sum(1, keepdims=True).round()
        smoothed = base + (rows >= MIN_ROWS) * (counts - rows * base) / (rows + prior_rows)
        counted = (counts + PRIOR_ROWS[0] * shares(counts.sum(0))) / (rows + PRIOR_ROWS[0])
        return np.where(outright & (rows >= FULL_CELL), counted, smoothed)

    def held_out(prior_rows: float, outright: bool = False) -> list[tuple[Probabilities, np.ndarray]]:
        parts = zip(fold_counts, fold_bases, folds.held_out, strict=True)
        return [(shrunk(counts, base, prior_rows, outright), rows) for counts, base, rows in parts]

    def scores(prior_rows: float) -> np.ndarray:
        return folds.row_weights[folds.scored] * np.log(
            np.concatenate([table[cells[rows], classes[rows]] for table, rows in held_out(prior_rows)]) + 1e-30
        )

    best = max(PRIOR_ROWS, key=lambda prior_rows: scores(prior_rows).sum())
    if not folds.clearly_better(scores(best), scores(np.inf)):
        if not outright:
            return None
        best = np.inf
    predicted = np.concatenate([table[cells[rows]] for table, rows in held_out(best, outright)])
    return Counted(shrunk(counts, base, best, outright), predicted, PRIOR_ROWS[0] if outright else best)


def shares(counts: Float[np.ndarray, " classes"]) -> Float[np.ndarray, " classes"]:
    """With half a row spread over all classes, so that none is impossible."""
    return (counts + PRIOR_ROWS[0] / len(counts)) / (counts.sum() + PRIOR_ROWS[0])


def outputs_for(mechanism: Mechanism, probabilities: Probabilities) -> Float[np.ndarray, "cells outputs"]:
    """The outputs under which the mechanism has these probabilities."""
    logs = np.log(np.maximum(probabilities, 1e-30))
    if isinstance(mechanism, Ranked):
        return mechanism.outputs_for(logs)
    return np.diff(logs) if isinstance(mechanism, Threshold) else logs
