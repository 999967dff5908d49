"""Cutting a numeric column into the pieces of a `Scale`, so that no piece tells of one person's value."""

import dataclasses
import itertools
import math
from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.special import ndtr

MIN_ROWS = 10  # in a piece
EVEN_BINS = 72  # bins that share the rows equally, before any is split

Values = Float[np.ndarray, " distinct"]  # a column's distinct values, in rising order
Counts = Int[np.ndarray, " distinct"]  # how many rows have each


@dataclasses.dataclass
class Run:
    """Neighbouring values that will form one piece."""

    low: float
    high: float
    rows: int
    mean: float
    is_point: bool

    @property
    def width(self) -> float:
        return self.high - self.low

    def merge(self, other: "Run") -> None:
        self.low = min(self.low, other.low)
        self.high = max(self.high, other.high)
        self.mean += (other.mean - self.mean) * other.rows / (self.rows + other.rows)
        self.rows += other.rows
        self.is_point = False


def mostly_repeated(counts: Counts) -> bool:
    """Whether nearly every row shares its value with another."""
    return bool(np.sum(counts == 1) <= 0.02 * counts.sum())


def grid_of(values: Values, counts: Counts) -> tuple[float, int]:
    """The step between the values, and their decimals. Fractions are on a grid only if they often repeat."""
    repeats = np.sum(counts >= MIN_ROWS) >= 3 or mostly_repeated(counts)
    max_decimals = 3 if repeats else 0
    for decimals in range(max_decimals + 1):
        whole = np.round(values.astype(float) * 10**decimals)
        largest = 2**14 if decimals else 2**24  # beyond this, float32 is too coarse to show a grid
        if np.abs(whole).max() <= largest and (np.float32(whole / 10**decimals) == values).all():
            step = max(int(np.gcd.reduce(np.diff(whole).astype(np.int64))), 1)
            return (step / 10**decimals if decimals else step), decimals
    return 0, 0


def runs_of(values: Values, counts: Counts, point_rows: float, pieces: float, step: float) -> list[Run]:
    """About so many `pieces`, each of MIN_ROWS rows or more. A value that `point_rows` rows have is a point mass."""
    is_point = counts >= point_rows
    is_start = run_starts(counts, int(min(pieces, counts.sum() / MIN_ROWS)), is_point)
    # A wide gap, as between two peaks, must not be filled.
    gaps = np.diff(values)
    widest_gaps = np.argsort(gaps)[-min(16, len(gaps) // 32 + 1) :]
    is_start[widest_gaps + 1] = True

    runs = []
    for first, end in itertools.pairwise([*np.flatnonzero(is_start), len(values)]):
        rows = int(counts[first:end].sum())
        mean = np.average(values[first:end], weights=counts[first:end])
        runs.append(Run(values[first], values[end - 1], rows, mean, bool(is_point[first])))
    # From both ends inward, so that each tail is as short as it may be.
    for _ in range(2):
        _merge_small_runs(runs, step)
        runs.reverse()
    for place, run in enumerate(runs):
        if run.rows < MIN_ROWS and len(runs) > 1:
            _settle_beside_point(runs, place, step)
    for run in runs:
        run.is_point |= run.low == run.high and run.rows >= MIN_ROWS and run.mean == run.low
    return [run for run in runs if run.rows]


def run_starts(
    counts: Counts, parts: int, stands_alone: Bool[np.ndarray, " distinct"]
) -> Bool[np.ndarray, " distinct"]:
    """Which entries begin a run, if the rows are cut into equal `parts`, and finer ones towards both ends."""
    total = counts.sum()
    parts = max(parts, 2)
    tail = ndtr(-np.arange(1.6, 5, 0.2 if parts <= EVEN_BINS else 0.1))
    tail = tail[(tail < 1 / parts) & (tail * total >= MIN_ROWS)]
    cuts = np.sort([*tail, *(1 - tail), *np.arange(1, parts) / parts])
    part = np.searchsorted(cuts * total, np.cumsum(counts) - counts / 2)
    return np.concatenate([[True], (np.diff(part) > 0) | stands_alone[1:] | stands_alone[:-1]])


def rounded_ends(runs: Sequence[Run], step: float) -> tuple[list[float], list[float]]:
    """Neighbours meet at a round number. Where a run faces a gap or the column's end, it is rounded inward."""
    origin = runs[0].low

    def on_grid(value: float, rounding: np.ufunc) -> float:
        return origin + step * rounding(np.round((value - origin) / step, 2)) if step else value

    lows = [run.low for run in runs]
    highs = [run.high for run in runs]
    for place, run in enumerate(runs):
        if run.width > 2.5 * step:
            unit = round_unit(run.width, step)
            highs[place] = on_grid((math.ceil(run.high / unit - 1e-6) - 1) * unit, np.floor)
            if run.low != 0:  # a least value of 0 is a natural bound, and nobody's secret
                lows[place] = min(on_grid(next_multiple(run.low, unit), np.ceil), highs[place] - step)
    for place, (run, after) in enumerate(itertools.pairwise(runs)):
        faces_gap = after.low - run.high > max(run.width, after.width) + 1.5 * step
        if faces_gap:
            continue
        if run.is_point:
            lows[place + 1] = after.low if after.is_point else run.high + step
        elif after.is_point:
            highs[place] = after.low - step if step else float(np.nextafter(np.float32(after.low), np.float32(-np.inf)))
        else:
            meeting = on_grid(_roundest(run.high, after.low), np.ceil)
            lows[place + 1] = max(meeting, run.high + step)
            highs[place] = lows[place + 1] - step
    return lows, np.maximum(lows, highs).tolist()


def round_unit(width: float, step: float) -> float:
    """A round number near a quarter of the width, and at least two steps."""
    power = 10.0 ** math.floor(math.log10(width / 4 or 1))
    fitting = [times * power for times in (2, 5) if times * power <= width / 3.99]
    return max(power, *fitting, 2 * step)


def next_multiple(value: float, unit: float) -> float:
    """The least multiple of the unit that is strictly above the value."""
    return (math.floor(value / unit + 1e-6) + 1) * unit


def _merge_small_runs(runs: list[Run], step: float) -> None:
    """Each run with too few rows takes in the next. A point mass is spared, unless it is a small one on a grid."""
    place = 0
    while place < len(runs) - 1:
        run, after = runs[place : place + 2]
        may_merge = not after.is_point or (step and after.rows < 3 * MIN_ROWS)
        if run.rows < MIN_ROWS and may_merge:
            run.merge(runs.pop(place + 1))
        else:
            place += 1


def _settle_beside_point(runs: Sequence[Run], place: int, step: float) -> None:
    """A few rows beside a point mass are given to it, or else made up to MIN_ROWS from it."""
    run = runs[place]
    neighbours = [runs[other] for other in (place - 1, place + 1) if 0 <= other < len(runs)]
    point = min(neighbours, key=lambda neighbour: abs(neighbour.mean - run.mean))
    is_tail = len(neighbours) == 1
    if is_tail:  # it begins beside the point, and the column keeps its mean
        offset = run.mean - point.mean
        nearest = point.mean + np.sign(offset) * (step or 1e-3 * abs(offset))
        run.low = min(run.low, nearest)
        run.high = max(run.high, nearest)
        run.mean = point.mean + offset * run.rows / MIN_ROWS
    is_kept = (is_tail or run.rows >= MIN_ROWS / 2) if step else len(runs) == 2
    rows = MIN_ROWS if is_kept else 0
    point.rows = max(point.rows + run.rows - rows, MIN_ROWS)
    run.rows = rows


def _roundest(low: float, high: float) -> float:
    """A number strictly between the two, with as few digits as possible."""
    fewest = -math.ceil(math.log10(high - low)) - 1
    candidates = (round((low + high) / 2, digits) for digits in range(fewest, fewest + 9))
    return next(value for value in candidates if low < value < high)
