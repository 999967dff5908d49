"""A numeric label's marginal distribution, as a histogram that keeps its bounds, steps, point masses and tails.

It is saved with the model, so it describes no group of under MIN_ROWS rows, and its edges are round numbers.
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.special import ndtr, softmax

MIN_ROWS = 10
MAX_POINTS = 1024  # distinct values that are kept one by one
MAX_PIECES = 400  # otherwise
EVEN_BINS, MAX_BINS = 72, 112
SMALLEST_GROUP = 500  # a smaller group's errors are weighed as if it had this many rows
TAIL_PIECES = 32
PARTS = 5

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
        step, decimals = _grid(values, counts)
        repeats = (step or np.sum(counts == 1) <= 0.02 * len(column)) and len(values) <= MAX_POINTS
        point_rows = MIN_ROWS if repeats and not pieces else max(MIN_ROWS, len(column) / (pieces or MAX_PIECES))
        runs = _runs(values.astype(float), counts, point_rows, pieces or min(2 * len(column) ** 0.5, MAX_PIECES), step)
        lows, highs = (_as_float32(ends, decimals if step else None) for ends in _ends(runs, step))
        sizes = np.array([run.rows for run in runs])
        piece_of_row = np.searchsorted(highs[:-1], column)
        starts = _bin_starts(sizes, piece_of_row, groups)
        if weights is not None:
            sizes = _weighted(sizes, piece_of_row, weights)
        tails = tuple(
            float(np.clip(_rounded(runs[i].mean, inner), lows[i], highs[i]))
            for i, inner in ((0, highs[0] if len(runs) > 1 else lows[0]), (-1, lows[-1]))
        )
        return cls(lows, highs, tuple(sizes.tolist()), tuple(starts.tolist()), step, decimals, tails)

    @functools.cached_property
    def detailed(self) -> "Scale":
        """The same bins in finer pieces: each tail falls off exponentially, and a short grid has a point a value."""
        if not self.tails:
            return self
        is_short = self.step and self.highs[-1] - self.lows[0] < MAX_POINTS * self.step
        means = {0: self.tails[0], len(self.lows) - 1: self.tails[1]}
        parts = [
            self._split(index, MAX_POINTS if is_short else TAIL_PIECES if index in means else 1, means.get(index))
            for index in range(len(self.lows))
        ]
        *bounds, counts = map(np.concatenate, zip(*parts, strict=True))
        lows, highs = (_as_float32(ends, self.decimals if self.step else None) for ends in bounds)
        starts = np.cumsum([0, *(len(part[0]) for part in parts)])[list(self.starts)]
        return Scale(lows, highs, tuple(counts.tolist()), tuple(starts.tolist()), self.step, self.decimals)

    @functools.cached_property
    def below(self) -> Float[np.ndarray, " pieces+1"]:
        """The rows below each piece, and then all of them."""
        return np.cumsum([0, *self.counts]).astype(np.float32)

    @property
    def levels(self) -> tuple[float, ...] | None:
        """All values, if each is a point."""
        return self.detailed.lows if self.detailed.lows == self.detailed.highs else None

    def has_mass(self, value: float) -> bool:
        value = float(np.float32(value))
        if self.step and self.tails:  # the grid goes on beyond the table's range
            return abs(math.remainder((value - self.lows[0]) / self.step, 1)) < 0.01
        piece = min(int(np.searchsorted(self.highs, value)), len(self.highs) - 1)
        low, high = self.lows[piece], self.highs[piece]
        return low <= value <= high and (low == high or (self.step > 0 and (value - low) % self.step == 0))

    def quantiles(self, shares: Sequence[float] | np.ndarray) -> Float[np.ndarray, " n"]:
        """The piece's highest value, for the piece in which each share of the rows is reached."""
        return np.asarray(self.highs)[np.searchsorted(self.below[1:], np.asarray(shares) * self.below[-1])]

    def part(self, values: Sequence[float] | np.ndarray) -> Int[np.ndarray, "*n"]:
        """The quintile of each value."""
        return np.searchsorted(self.quantiles(np.arange(1, PARTS) / PARTS), np.asarray(values))

    def limits(self, column: Column) -> tuple[float, float]:
        """Round numbers that enclose the column of which this is the scale."""

        def beyond(piece: int, extreme: float) -> float:
            """Above the extreme, after mirroring."""
            sign, width = 1 if piece else -1, self.highs[piece] - self.lows[piece]
            if np.sum(column == extreme) >= MIN_ROWS:
                return extreme
            unit = _unit(max(width, abs(extreme - self.lows[piece]), abs(extreme) * 1e-3), self.step)
            limit = sign * (math.floor(sign * extreme / unit + 1e-6) + 1) * unit
            return float(f"{limit if sign * extreme > 0 else sign * min(sign * limit, 0):.12g}") + 0.0

        return beyond(0, float(column.min())), beyond(-1, float(column.max()))

    def _split(self, piece: int, parts: int, mean: float | None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        low, high = self.lows[piece], self.highs[piece]
        if self.step:
            values = round((high - low) / self.step) + 1
            edges = low + self.step * np.linspace(0, values, min(parts, values) + 1).round()
        else:
            edges = np.linspace(low, high, parts + 1 if high - low > 1e-4 * max(abs(low), abs(high)) else 2)
        lows, highs = edges[:-1], edges[1:] - self.step
        middles, logits = (lows + highs) / 2, np.log(np.diff(edges) + 1e-300)
        if mean is not None and len(lows) > 1:
            rates = np.sinh(np.linspace(-7, 7, 561))[:, None] / (high - low)
            tilted = logits + rates * (middles - low)
            logits = tilted[np.abs(softmax(tilted, axis=1) @ middles - mean).argmin()]
        return lows, highs, self.counts[piece] * np.maximum(softmax(logits), 1e-6)


@dataclasses.dataclass
class _Run:
    """Neighbouring values that will form one piece."""

    low: float
    high: float
    rows: int
    mean: float
    is_point: bool

    def merge(self, other: "_Run") -> None:
        self.low, self.high = min(self.low, other.low), max(self.high, other.high)
        self.mean += (other.mean - self.mean) * other.rows / (self.rows + other.rows)
        self.rows, self.is_point = self.rows + other.rows, False


def _weighted(sizes: np.ndarray, piece_of_row: np.ndarray, weights: Column) -> Float[np.ndarray, " pieces"]:
    """Each piece's rows times their mean weight, to three digits, since an exact sum could identify them."""
    rows = np.bincount(piece_of_row, minlength=len(sizes))
    totals = np.bincount(piece_of_row, weights / weights.mean(), len(sizes))
    means = np.where(rows > 0, totals / np.maximum(rows, 1), 1)
    return np.array([float(f"{size:.3g}") for size in sizes * means])


def _grid(values: np.ndarray, counts: np.ndarray) -> tuple[float, int]:
    """The step between the values, and their decimals. Fractions are on a grid only if they often repeat."""
    repeats = np.sum(counts >= MIN_ROWS) >= 3 or np.sum(counts == 1) <= 0.02 * counts.sum()
    for decimals in range(4 if repeats else 1):
        whole = np.round(values.astype(float) * 10**decimals)
        if np.abs(whole).max() <= (2**14 if decimals else 2**24) and (np.float32(whole / 10**decimals) == values).all():
            step = max(int(np.gcd.reduce(np.diff(whole).astype(np.int64))), 1)
            return (step / 10**decimals if decimals else step), decimals
    return 0, 0


def _runs(values: np.ndarray, counts: np.ndarray, point_rows: float, pieces: float, step: float) -> list[_Run]:
    is_point, gaps = counts >= point_rows, np.diff(values)
    opens = _opens(counts, _shares(int(min(pieces, counts.sum() / MIN_ROWS)), counts.sum()), is_point)
    # A wide gap, as between two peaks, must not be filled.
    opens[1 + np.argsort(gaps)[-min(16, len(gaps) // 32 + 1) :]] = True
    runs: list[_Run] = []
    for first, end in itertools.pairwise([*np.flatnonzero(opens), len(values)]):
        rows, mean = int(counts[first:end].sum()), np.average(values[first:end], weights=counts[first:end])
        runs.append(_Run(values[first], values[end - 1], rows, mean, bool(is_point[first])))
    # From both ends inward, so that each tail is as short as it may be.
    for _ in range(2):
        place = 0
        while place < len(runs) - 1:
            run, after = runs[place : place + 2]
            if run.rows < MIN_ROWS and (not after.is_point or (step and after.rows < 3 * MIN_ROWS)):
                run.merge(runs.pop(place + 1))
            else:
                place += 1
        runs.reverse()
    for place, run in enumerate(runs):
        if run.rows < MIN_ROWS and len(runs) > 1:
            beside = [runs[i] for i in (place - 1, place + 1) if 0 <= i < len(runs)]
            _round_rows(run, min(beside, key=lambda point: abs(point.mean - run.mean)), step, len(beside), len(runs))
    for run in runs:
        run.is_point |= run.low == run.high and run.rows >= MIN_ROWS and run.mean == run.low
    return [run for run in runs if run.rows]


def _round_rows(run: _Run, point: _Run, step: float, neighbours: int, runs: int) -> None:
    """A few rows beside a point mass are given to it, or else made up to MIN_ROWS."""
    is_kept = (neighbours == 1 or run.rows >= MIN_ROWS / 2) if step else runs == 2
    rows, side = MIN_ROWS * is_kept, np.sign(run.mean - point.mean)
    if neighbours == 1:  # the tail begins beside the point, and the column keeps its mean
        nearest = point.mean + side * (step or 1e-3 * abs(run.mean - point.mean))
        run.low, run.high = min(run.low, nearest), max(run.high, nearest)
        run.mean = point.mean + (run.mean - point.mean) * run.rows / MIN_ROWS
    point.rows, run.rows = max(point.rows + run.rows - rows, MIN_ROWS), rows


def _ends(runs: Sequence[_Run], step: float) -> tuple[list[float], list[float]]:
    """Neighbours meet at a round number. Where a run faces a gap or the column's end, it is rounded inward."""
    origin = runs[0].low

    def on_grid(value: float, rounding: np.ufunc) -> float:
        return origin + step * rounding(np.round((value - origin) / step, 2)) if step else value

    lows, highs = [run.low for run in runs], [run.high for run in runs]
    for place, run in enumerate(runs):
        if (width := run.high - run.low) > 2.5 * step:
            unit = _unit(width, step)
            highs[place] = on_grid((math.ceil(run.high / unit - 1e-6) - 1) * unit, np.floor)
            if run.low:  # a least value of 0 is a natural bound, and nobody's secret
                lows[place] = min(on_grid((math.floor(run.low / unit + 1e-6) + 1) * unit, np.ceil), highs[place] - step)
    for place, (run, after) in enumerate(itertools.pairwise(runs)):
        if after.low - run.high > max(run.high - run.low, after.high - after.low) + 1.5 * step:
            continue
        if run.is_point:
            lows[place + 1] = after.low if after.is_point else run.high + step
        elif after.is_point:
            highs[place] = after.low - step if step else float(np.nextafter(np.float32(after.low), np.float32(-np.inf)))
        else:
            lows[place + 1] = on_grid(_roundest(run.high, after.low), np.ceil)
            lows[place + 1] = max(lows[place + 1], run.high + step)
            highs[place] = lows[place + 1] - step
    return lows, np.maximum(lows, highs).tolist()


def _unit(width: float, step: float) -> float:
    """A round number near a quarter of the width, and at least two steps."""
    power = 10.0 ** math.floor(math.log10(width / 4 or 1))
    return max(next(times * power for times in (5, 2, 1) if times * power <= width / 3.99 or times == 1), 2 * step)


def _roundest(low: float, high: float) -> float:
    """A number strictly between the two, with as few digits as possible."""
    digits = -math.ceil(math.log10(high - low)) - 1
    return next(value for more in range(9) if low < (value := round((low + high) / 2, digits + more)) < high)


def _rounded(value: float, origin: float) -> float:
    """With its distance from the origin to two digits."""
    return origin + float(f"{value - origin:.2g}")


def _as_float32(values: Sequence[float] | np.ndarray, decimals: int | None) -> tuple[float, ...]:
    return tuple(np.asarray(values if decimals is None else np.round(values, decimals), np.float32).tolist())


def _shares(parts: int, total: int) -> Float[np.ndarray, " cuts"]:
    """Equal shares of the rows, and ever smaller ones towards both ends."""
    parts = max(parts, 2)
    tail = ndtr(-np.arange(1.6, 5, 0.2 if parts <= EVEN_BINS else 0.1))
    tail = tail[(tail < 1 / parts) & (tail * total >= MIN_ROWS)]
    return np.sort([*tail, *(1 - tail), *np.arange(1, parts) / parts])


def _opens(counts: np.ndarray, shares: np.ndarray, alone: np.ndarray) -> Bool[np.ndarray, " n"]:
    """Which entries begin a run, if runs end at these shares of the rows and some entries stand alone."""
    run = np.searchsorted(shares * counts.sum(), np.cumsum(counts) - counts / 2)
    return np.concatenate([[True], (np.diff(run) > 0) | alone[1:] | alone[:-1]])


def _bin_starts(counts: np.ndarray, piece_of_row: np.ndarray, groups: Sequence[np.ndarray]) -> Int[np.ndarray, " bins"]:
    if len(counts) <= MAX_BINS:
        return np.arange(len(counts))
    opens = _opens(counts, _shares(EVEN_BINS, counts.sum()), counts >= 2 * counts.sum() / EVEN_BINS)
    below = np.cumsum([0, *counts])
    curves = [curve for group in groups for curve in _curves(group, piece_of_row, len(counts))]
    # A bin is split where some group's count strays furthest from the even spread that the bin would give it.
    while curves and opens.sum() < MAX_BINS:
        edges = np.append(np.flatnonzero(opens), len(counts))
        error = np.max([np.abs(own - np.interp(below, below[edges], own[edges])) for own in curves], axis=0)
        if error.max() < 0.002:
            break
        opens[error.argmax()] = True
    return np.flatnonzero(opens)


def _curves(group: np.ndarray, piece_of_row: np.ndarray, pieces: int) -> list[Float[np.ndarray, " pieces+1"]]:
    """For a label's commonest values, the share of their rows below each piece."""
    sizes = np.bincount(group[group >= 0].astype(int))
    return [
        np.cumsum([0, *np.bincount(piece_of_row[group == value], minlength=pieces)]) / max(sizes[value], SMALLEST_GROUP)
        for value in np.argsort(-sizes)[:12]
    ]
