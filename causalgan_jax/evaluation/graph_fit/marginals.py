"""One label's own distribution: the model's against the data's."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.special import ndtri

from causalgan_jax.evaluation.findings import Numbers
from causalgan_jax.evaluation.graph_fit.cells import Column, binned_column
from causalgan_jax.evaluation.graph_fit.label_fit import Weights
from causalgan_jax.labels.kinds import Categorical, Count, Label, Ordinal
from causalgan_jax.labels.support import FEW_ROWS

BARS = 40
FALSE_ALARM = 0.001  # for each label
# The Kolmogorov-Smirnov statistic, times the square root of the rows, exceeds this with that probability.
CRITICAL = 1.95
NEGLIGIBLE = 0.01  # a smaller difference of shares is ignored,
NEGLIGIBLE_PART = 0.1  # unless it is more than this part of the share itself
LARGE = 0.05  # a larger difference of shares is wide,
LARGE_FACTOR = 2  # and so is a larger ratio


class Weighted(NamedTuple):
    """A label's distribution, as codes and their weights."""

    codes: Column
    weights: Weights
    size: float  # how many independent rows would tell as much; infinite for exact probabilities

    @classmethod
    def evenly(cls, codes: Column) -> "Weighted":
        return cls(codes, np.ones(len(codes)), len(codes))

    def shares(self, starts: Column) -> Weights:
        """The share in each interval from one start to the next. The outer intervals are open."""
        mass = np.bincount(np.searchsorted(starts[1:], self.codes, side="right"), self.weights, len(starts))
        return mass / mass.sum()


class Gap(NamedTuple):
    """The difference between the data's and the model's share of some event, such as one category."""

    gap: float
    gap_by_chance: float
    differs: bool
    differs_widely: bool


def marginal(label: Label, column: Weighted) -> Numbers:
    """Each category's rate, or the mean and standard deviation."""
    if isinstance(label, Categorical):
        rates = column.shares(np.arange(len(label.categories)))
        return {label.text(code): float(rate) for code, rate in enumerate(rates)}
    values = column.codes.astype(np.float64)
    mean = np.average(values, weights=column.weights)
    variance = np.average((values - mean) ** 2, weights=column.weights)
    return {"mean": float(mean), "spread": float(variance**0.5)}


def distance(label: Label, first: Weighted, second: Weighted) -> float:
    """The total variation distance. A number is cut into bins that share the first column about equally."""
    binned = [side._replace(codes=binned_column(label, side.codes, first.codes)) for side in (first, second)]
    cells = np.arange(max(side.codes.max() for side in binned) + 1)
    return float(np.abs(binned[0].shares(cells) - binned[1].shares(cells)).sum() / 2)


def largest_gap(label: Label, data: Weighted, model: Weighted) -> Gap:
    """The gap that chance explains least. Each category has its own bound, which is narrow for a rare one."""
    values = np.unique(np.concatenate([data.codes, model.codes]))
    observed = data.shares(values)
    expected = model.shares(values)
    inverse_size = 1 / data.size + 1 / model.size
    gaps = []
    if not label.discrete or isinstance(label, Ordinal):
        gap = float(np.abs(np.cumsum(observed - expected)).max())
        by_chance = CRITICAL * inverse_size**0.5
        differs = gap > max(by_chance, NEGLIGIBLE)
        gaps.append(Gap(gap, by_chance, differs, differs and gap > LARGE))
    # A number that is mostly one value, such as 0, is also tested like a category.
    tested = np.arange(len(values)) if label.discrete else np.flatnonzero(observed > 0.5)
    for place in tested:
        # With this floor, the normal approximation holds for a rare category, and the bound does not tell its count.
        variance = max(expected[place] * (1 - expected[place]), min(FEW_ROWS / data.size, 0.25))
        z = -ndtri(FALSE_ALARM / 2 / len(tested))  # with Bonferroni's correction
        by_chance = z * (variance * inverse_size) ** 0.5
        gaps.append(_gap_of_shares(float(observed[place]), float(expected[place]), float(by_chance)))
    return max(gaps, key=lambda gap: (gap.differs_widely, gap.differs, gap.gap / gap.gap_by_chance))


def _gap_of_shares(observed: float, expected: float, by_chance: float) -> Gap:
    gap = abs(observed - expected)
    smallest = min(observed, expected, 1 - observed, 1 - expected)
    differs = gap > max(by_chance, min(NEGLIGIBLE, NEGLIGIBLE_PART * smallest))
    is_wide = gap > min(LARGE, (LARGE_FACTOR - 1) * smallest)
    return Gap(gap, by_chance, differs, differs and is_wide)


def histogram(label: Label, data: Weighted, model: Weighted, people: Column) -> Numbers:
    """For an ordered label, bars that show no one person's value. `people` has one code for each person."""
    if (label.discrete and not isinstance(label, Ordinal)) or len(people) < 2 * FEW_ROWS:
        return {}
    starts = np.arange(label.width, dtype=np.float64) if label.discrete else _round_edges(label, people)
    edges = starts.astype(np.float32)
    counts = (Weighted.evenly(people).shares(edges) * len(people)).round()
    pools = _pools(counts)

    def heights(column: Weighted) -> list[float]:
        mean_of_pool = np.bincount(pools, column.shares(edges)) / np.bincount(pools)
        return mean_of_pool[pools].round(5).tolist()

    texts = [label.text(start) if label.discrete else f"{start:.10g}" for start in starts]
    bars = {"from": texts, "has_tail": not label.discrete, "data": heights(data), "model": heights(model)}
    return {"histogram": bars}


def _pools(counts: Float[np.ndarray, " bars"]) -> Int[np.ndarray, " bars"]:
    """Numbers the runs of neighbouring bars that together hold FEW_ROWS people. A run's bars share one height."""
    pools = []
    pool = 0
    people = 0
    for count in counts:
        pools.append(pool)
        people += count
        if people >= FEW_ROWS:
            pool += 1
            people = 0
    return np.minimum(pools, pool - 1)  # an unfinished last run joins the one before it


def _round_edges(label: Label, people: Column) -> Column:
    """Up to about `BARS` multiples of a round step, which leave out the extremes."""
    tail = FEW_ROWS / len(people)
    low, high = np.quantile(people.astype(np.float64), [max(0.002, tail), min(0.99, 1 - tail)])
    width = high - low or float(people.std()) or 1
    least_step = width / BARS
    if isinstance(label, Count):
        least_step = max(least_step, 1)
    round_steps = 10 ** np.floor(np.log10(least_step)) * np.array([1, 2, 5, 10])
    step = round_steps[round_steps >= least_step].min()
    return np.arange(np.floor(low / step), np.floor(high / step) + 1) * step
