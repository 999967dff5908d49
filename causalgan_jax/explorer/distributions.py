"""Each label's distribution on the two sides, estimated from many samples, and where the sides differ."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from causalgan_jax.labels.kinds import Binary, Categorical, Continuous, Count, Label, Ordinal

ESTIMATE_SAMPLES = 16_384
# In standard deviations: far above the error of the estimates, so that sampling noise is never marked.
NOTABLE_GAP = 0.1
BINS, USUAL_CATEGORIES = 24, 12


class Marginal(NamedTuple):
    shares: Float[np.ndarray, " bins"]  # of the categories, or of a number's histogram
    mean: float
    spread: float


class Row(NamedTuple):
    """A category or a numeric label. The lists have an entry for each side, which is None if it has no samples."""

    value: str  # empty for a numeric label
    shares: list[Float[np.ndarray, "..."] | None]  # a probability, or a histogram
    texts: list[str | None]
    gap: float  # between the sides in standard deviations, or 0 if it is not notable
    members: Sequence["Row"] = ()  # of a row that sums several categories


class Comparison(NamedTuple):
    label: Label
    rows: list[Row]

    @property
    def gap(self) -> float:
        return max(row.gap for row in self.rows)


def estimate(label: Label, codes: Float[np.ndarray, " n"]) -> Marginal:
    if isinstance(label, Continuous):
        # The bins depend on the label alone, so both sides have the same.
        low, high = usual_range(label)
        width = np.ceil((high - low + 1) / BINS) if isinstance(label, Count) else (high - low) / (BINS - 1e-6)
        bins, count = (codes.clip(low, high) - low) // width, int((high - low) // width) + 1
    else:
        bins, count = codes, len(label.categories)
    return Marginal(np.bincount(bins.astype(int), minlength=count) / len(codes), codes.mean(), codes.std())


def compare(labels: Sequence[Label], sides: Sequence[dict[str, Marginal]]) -> list[Comparison]:
    """The labels that differ most come first, and the others follow in the graph's order."""
    comparisons = []
    for label in labels if any(sides) else ():
        pair = [side.get(label.name) for side in sides]
        rows = [_numeric_row(label, pair)] if isinstance(label, Continuous) else _category_rows(label, pair)
        comparisons.append(Comparison(label, rows))
    return sorted(comparisons, key=lambda comparison: -comparison.gap)


def usual_range(label: Continuous) -> tuple[float, float]:
    """The label's range, without a heavy tail that would push all other values into one bin."""
    high = float(label.scale.quantiles([0.99])[0]) if label.scale else label.high
    return label.low, high if label.low < high < (label.low + label.high) / 2 else label.high


def slider_range(label: Continuous) -> tuple[float, float, float]:
    """A slider's ends, and its step: the power of ten that cuts the usual range into 50 to 500 parts."""
    low, high = usual_range(label)
    decimals = -math.floor(math.log10((high - low or label.spread) / 50))
    decimals = min(decimals, 0) if isinstance(label, Count) else decimals
    step = 10**-decimals
    # An end that is a float32 may miss a multiple of the step by a little.
    first, last = math.ceil(low / step - 0.1), math.floor(high / step + 0.1)
    return round(first * step, decimals), round(last * step, decimals), step


def _numeric_row(label: Continuous, pair: list[Marginal | None]) -> Row:
    """Compares the means, and also the share below each bin's edge, which shows a difference in shape."""
    (left, right), gap = pair, 0.0
    if left and right:
        below = _share_gap(left.shares.cumsum(), right.shares.cumsum())
        spread = max(left.spread, right.spread, 1e-6 * abs(left.mean))
        gap = float(max(_gap(left.mean, right.mean, spread), below.max()))
    texts = [side and _mean_and_spread(label, side) for side in pair]
    return Row("", [side and side.shares for side in pair], texts, gap)


def _mean_and_spread(label: Continuous, side: Marginal) -> str:
    # A count's mean is no whole number, and needs rounding as a measurement does.
    spread = float(f"{side.spread:.3g}")
    return f"{Continuous.text(label, side.mean)} ± {Continuous.text(label, spread)}"


def _category_rows(label: Categorical, pair: list[Marginal | None]) -> list[Row]:
    """The commonest categories that occur, and any other in which the sides differ. One more row sums the rest."""
    shares = np.array([side.shares for side in pair if side])

    def row(value: str, codes: list[int]) -> Row:
        sums = [side and side.shares[codes].sum() for side in pair]
        gap = float(_share_gap(*shares[[0, -1]][:, codes].sum(1)))
        return Row(value, sums, [None if share is None else f"{share:.1%}" for share in sums], gap)

    if isinstance(label, Binary):
        return [row(f"= {label.text(1)}", [1])]
    largest = shares.max(0)
    by_share = np.argsort(-largest, kind="stable")
    is_shown = _share_gap(shares[0], shares[-1]) > 0
    is_shown[by_share[:USUAL_CATEGORIES]] = True
    is_shown &= largest > 0
    order = np.arange(len(largest)) if isinstance(label, Ordinal) else by_share
    shown, others = order[is_shown[order]].tolist(), order[~is_shown[order]].tolist()
    rows = [row(f"= {label.text(code)}", [code]) for code in shown]
    members = [row(f"= {label.text(code)}", [code]) for code in others]
    if len(members) < 2:
        return rows + members
    return [*rows, row(f"= any of {len(others)} more", others)._replace(members=members)]


def _share_gap(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return _gap(left, right, np.sqrt(np.maximum(left * (1 - left), right * (1 - right)).clip(1e-4)))


def _gap(left: np.ndarray | float, right: np.ndarray | float, spread: np.ndarray | float) -> np.ndarray:
    gap = np.abs(left - right) / np.maximum(spread, 1e-30)
    return np.where(gap > NOTABLE_GAP, gap, 0)
