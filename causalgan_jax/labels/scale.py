"""A numeric label's marginal distribution, as a histogram that keeps its bounds, steps, point masses and tails.

It is saved with the model, so it describes no group of under MIN_ROWS rows, and its edges are round numbers.
"""

import dataclasses
import functools
import math
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int
from scipy.special import softmax

from causalgan_jax.labels.pieces import (
    EVEN_BINS,
    MIN_ROWS,
    grid_of,
    mostly_repeated,
    next_multiple,
    round_unit,
    rounded_ends,
    run_starts,
    runs_of,
)

MAX_POINTS = 1024  # distinct values that are kept one by one
MAX_PIECES = 400  # of a column whose values are not kept so
MAX_BINS = 112
MAX_BIN_ERROR = 0.002  # in a group's cumulative distribution; a bin with more is split
GROUP_VALUES = 12  # of a discrete label, only the commonest values decide where bins are split
SMALLEST_GROUP = 500  # a smaller group's errors are weighed as if it had this many rows
TAIL_PIECES = 32  # of each tail, in the detailed scale
PARTS = 5  # quintiles

Column = Float[np.ndarray, " rows"]


@dataclasses.dataclass(frozen=True)
class Scale:
    """Sorted intervals, called pieces. Within a piece all values are equally likely; a point mass has low = high.

    Runs of pieces form bins. A label's causes decide each bin's probability, and its pieces keep their shares.
    """

    lows: tuple[float, ...]
    highs: tuple[float, ...]
    counts: tuple[float, ...]
    starts: tuple[int, ...]  # each bin's first piece
    step: float = 0  # between the values of a piece, or 0 if they are on no grid
    decimals: int = 0  # of the values on that grid
    tails: tuple[float, ...] = ()  # the means of the first and last piece; formats 1 and 2 have none

    @classmethod
    def of_levels(cls, count: int) -> "Scale":
        levels = tuple(map(float, range(count)))
        return cls(levels, levels, (1,) * count, tuple(range(count)))

    @classmethod
    def of_column(
        cls,
        column: Column,
        groups: Sequence[np.ndarray] = (),
        *,
        pieces: int | None = None,
        weights: Column | None = None,
    ) -> "Scale":
        """`groups` are the rows' discrete labels, negative where unknown. Bins are finest where those differ most.

        Without a number of `pieces`, a column that repeats its values keeps each common one as a point.
        Sampling `weights` decide each piece's share, but not where the pieces end.
        """
        values, counts = np.unique(np.asarray(column, np.float32), return_counts=True)
        step, decimals = grid_of(values, counts)
        keeps_points = not pieces and len(values) <= MAX_POINTS and (step or mostly_repeated(counts))
        point_rows = MIN_ROWS if keeps_points else max(MIN_ROWS, len(column) / (pieces or MAX_PIECES))
        default_pieces = min(2 * len(column) ** 0.5, MAX_PIECES)
        runs = runs_of(values.astype(float), counts, point_rows, pieces or default_pieces, step)
        lows, highs = (_as_float32(ends, decimals if step else None) for ends in rounded_ends(runs, step))

        sizes = np.array([run.rows for run in runs])
        piece_of_row = np.searchsorted(highs[:-1], column)
        starts = _bin_starts(sizes, piece_of_row, groups)
        if weights is not None:
            sizes = _weighted(sizes, piece_of_row, weights)

        low_tail = _tail_mean(runs[0].mean, lows[0], highs[0], inner=highs[0] if len(runs) > 1 else lows[0])
        high_tail = _tail_mean(runs[-1].mean, lows[-1], highs[-1], inner=lows[-1])
        return cls(lows, highs, tuple(sizes.tolist()), tuple(starts.tolist()), step, decimals, (low_tail, high_tail))

    @functools.cached_property
    def detailed(self) -> "Scale":
        """The same bins in finer pieces: each tail falls off exponentially, and a short grid has all its points."""
        if not self.tails:
            return self
        is_short_grid = self.step and self.highs[-1] - self.lows[0] < MAX_POINTS * self.step
        tail_means = {0: self.tails[0], len(self.lows) - 1: self.tails[1]}
        splits = []
        for piece in range(len(self.lows)):
            if is_short_grid:
                parts = MAX_POINTS
            elif piece in tail_means:
                parts = TAIL_PIECES
            else:
                parts = 1
            splits.append(self._split(piece, parts, tail_means.get(piece)))
        lows, highs, counts = zip(*splits, strict=True)
        first_parts = np.cumsum([0, *map(len, lows)])
        decimals = self.decimals if self.step else None
        return Scale(
            lows=_as_float32(np.concatenate(lows), decimals),
            highs=_as_float32(np.concatenate(highs), decimals),
            counts=tuple(np.concatenate(counts).tolist()),
            starts=tuple(first_parts[list(self.starts)].tolist()),
            step=self.step,
            decimals=self.decimals,
        )

    @functools.cached_property
    def below(self) -> Float[np.ndarray, " pieces+1"]:
        """The rows below each piece, and then all of them."""
        return np.cumsum([0, *self.counts]).astype(np.float32)

    @property
    def levels(self) -> tuple[float, ...] | None:
        """All values, if each is a point."""
        return self.detailed.lows if self.detailed.lows == self.detailed.highs else None

    def has_mass(self, value: float) -> bool:
        """Whether this one value has a probability above 0."""
        value = float(np.float32(value))
        if self.step and self.tails:  # the grid goes on beyond the table's range
            return abs(math.remainder((value - self.lows[0]) / self.step, 1)) < 0.01
        piece = min(int(np.searchsorted(self.highs, value)), len(self.highs) - 1)
        low = self.lows[piece]
        high = self.highs[piece]
        is_on_grid = self.step > 0 and (value - low) % self.step == 0
        return low <= value <= high and (low == high or is_on_grid)

    def quantiles(self, shares: Sequence[float] | np.ndarray) -> Float[np.ndarray, " n"]:
        """For each share of the rows, the highest value of the piece in which it is reached."""
        return np.asarray(self.highs)[np.searchsorted(self.below[1:], np.asarray(shares) * self.below[-1])]

    def part(self, values: Sequence[float] | np.ndarray) -> Int[np.ndarray, "*n"]:
        """The quintile of each value."""
        return np.searchsorted(self.quantiles(np.arange(1, PARTS) / PARTS), np.asarray(values))

    def limits(self, column: Column) -> tuple[float, float]:
        """Round numbers that enclose the column of which this is the scale."""
        return self._limit(column, float(column.min()), -1), self._limit(column, float(column.max()), 1)

    def _limit(self, column: Column, extreme: float, sign: int) -> float:
        """A round number beyond the column's minimum if `sign` is -1, or beyond its maximum if it is 1."""
        if np.sum(column == extreme) >= MIN_ROWS:
            return extreme
        piece = -1 if sign > 0 else 0
        width = max(self.highs[piece] - self.lows[piece], abs(extreme - self.lows[piece]), abs(extreme) * 1e-3)
        # The minimum is mirrored, so that both are rounded upward.
        limit = next_multiple(sign * extreme, round_unit(width, self.step))
        if sign * extreme <= 0:  # the limit does not cross zero
            limit = min(limit, 0)
        return float(f"{sign * limit:.12g}") + 0.0  # the sum turns -0.0 into 0.0

    def _split(self, piece: int, parts: int, mean: float | None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The lows, highs and counts of up to so many parts of a piece. They are even, unless a `mean` is given."""
        low = self.lows[piece]
        high = self.highs[piece]
        if self.step:
            values = round((high - low) / self.step) + 1
            edges = low + self.step * np.linspace(0, values, min(parts, values) + 1).round()
        else:
            is_wide_enough = high - low > 1e-4 * max(abs(low), abs(high))  # for float32 to tell the parts apart
            edges = np.linspace(low, high, parts + 1 if is_wide_enough else 2)
        lows = edges[:-1]
        highs = edges[1:] - self.step
        logits = np.log(np.diff(edges) + 1e-300)
        if mean is not None and len(lows) > 1:
            # Of many exponential rates, take the one whose mean is nearest.
            middles = (lows + highs) / 2
            rates = np.sinh(np.linspace(-7, 7, 561))[:, None] / (high - low)
            tilted = logits + rates * (middles - low)
            logits = tilted[np.abs(softmax(tilted, axis=1) @ middles - mean).argmin()]
        return lows, highs, self.counts[piece] * np.maximum(softmax(logits), 1e-6)


def _weighted(sizes: np.ndarray, piece_of_row: np.ndarray, weights: Column) -> Float[np.ndarray, " pieces"]:
    """Each piece's rows times their mean weight, to three digits, since an exact sum could identify them."""
    rows = np.bincount(piece_of_row, minlength=len(sizes))
    totals = np.bincount(piece_of_row, weights / weights.mean(), len(sizes))
    means = np.where(rows > 0, totals / np.maximum(rows, 1), 1)
    return np.array([float(f"{size:.3g}") for size in sizes * means])


def _tail_mean(mean: float, low: float, high: float, *, inner: float) -> float:
    """The mean of an outer piece, with its distance from the piece's `inner` end rounded to two digits."""
    rounded = inner + float(f"{mean - inner:.2g}")
    return float(np.clip(rounded, low, high))


def _as_float32(values: Sequence[float] | np.ndarray, decimals: int | None) -> tuple[float, ...]:
    return tuple(np.asarray(values if decimals is None else np.round(values, decimals), np.float32).tolist())


def _bin_starts(counts: np.ndarray, piece_of_row: np.ndarray, groups: Sequence[np.ndarray]) -> Int[np.ndarray, " bins"]:
    """The first piece of each bin, given the rows in each piece."""
    if len(counts) <= MAX_BINS:
        return np.arange(len(counts))
    is_large = counts >= 2 * counts.sum() / EVEN_BINS
    is_start = run_starts(counts, EVEN_BINS, stands_alone=is_large)
    below = np.cumsum([0, *counts])
    cdfs = [cdf for group in groups for cdf in _cdfs(group, piece_of_row, len(counts))]
    # A bin is split where some group's count strays furthest from the even spread that the bin would give it.
    while cdfs and is_start.sum() < MAX_BINS:
        edges = np.append(np.flatnonzero(is_start), len(counts))
        error = np.max([np.abs(cdf - np.interp(below, below[edges], cdf[edges])) for cdf in cdfs], axis=0)
        if error.max() < MAX_BIN_ERROR:
            break
        is_start[error.argmax()] = True
    return np.flatnonzero(is_start)


def _cdfs(group: np.ndarray, piece_of_row: np.ndarray, pieces: int) -> list[Float[np.ndarray, " pieces+1"]]:
    """For a label's commonest values, the share of their rows below each piece."""
    sizes = np.bincount(group[group >= 0].astype(int))
    cdfs = []
    for value in np.argsort(-sizes)[:GROUP_VALUES]:
        counts = np.bincount(piece_of_row[group == value], minlength=pieces)
        cdfs.append(np.cumsum([0, *counts]) / max(sizes[value], SMALLEST_GROUP))
    return cdfs
