"""Each label's distribution on the two sides, estimated from many samples, and where the sides differ."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from causalgan_jax.labels.kinds import Binary, Categorical, Continuous, Count, Label, Ordinal

ESTIMATE_SAMPLES = 16_384  # on each side
# In standard deviations: far above the error of the estimates, so that sampling noise is never marked.
NOTABLE_GAP = 0.1
BINS = 24  # of a number's histogram
USUAL_CATEGORIES = 12  # so many of the commonest get a row each


class Marginal(NamedTuple):
    shares: Float[np.ndarray, " bins"]  # of the categories, or of a number's histogram
    mean: float
    std: float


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
        counts = _histogram(label, codes)
    else:
        counts = np.bincount(codes.astype(int), minlength=len(label.categories))
    return Marginal(counts / len(codes), codes.mean(), codes.std())


def _histogram(label: Continuous, codes: Float[np.ndarray, " n"]) -> Int[np.ndarray, " bins"]:
    """The bins depend on the label alone, so both sides have the same."""
    low, high = usual_range(label)
    # A count's bins are a whole number wide. Others are stretched a little, so that the last one includes `high`.
    width = np.ceil((high - low + 1) / BINS) if isinstance(label, Count) else (high - low) / (BINS - 1e-6)
    bins = (codes.clip(low, high) - low) // width
    return np.bincount(bins.astype(int), minlength=int((high - low) // width) + 1)


def compare(labels: Sequence[Label], sides: Sequence[dict[str, Marginal]]) -> list[Comparison]:
    """The labels that differ most come first, and the others follow in the graph's order."""
    if not any(sides):
        return []
    comparisons = []
    for label in labels:
        pair = [side.get(label.name) for side in sides]
        rows = [_numeric_row(label, pair)] if isinstance(label, Continuous) else _category_rows(label, pair)
        comparisons.append(Comparison(label, rows))
    return sorted(comparisons, key=lambda comparison: -comparison.gap)


def usual_range(label: Continuous) -> tuple[float, float]:
    """The label's range, without a heavy tail that would push all other values into one bin."""
    if label.scale:
        percentile_99 = float(label.scale.quantiles([0.99])[0])
        midpoint = (label.low + label.high) / 2
        if label.low < percentile_99 < midpoint:
            return label.low, percentile_99
    return label.low, label.high


def slider_range(label: Continuous) -> tuple[float, float, float]:
    """A slider's ends, and its step: the power of ten that cuts the usual range into 50 to 500 parts."""
    low, high = usual_range(label)
    length = high - low or label.spread
    decimals = -math.floor(math.log10(length / 50))
    if isinstance(label, Count):
        decimals = min(decimals, 0)
    step = 10**-decimals
    # An end that is a float32 may miss a multiple of the step by a little.
    first = math.ceil(low / step - 0.1) * step
    last = math.floor(high / step + 0.1) * step
    return round(first, decimals), round(last, decimals), step


def _numeric_row(label: Continuous, pair: list[Marginal | None]) -> Row:
    histograms = [side.shares if side else None for side in pair]
    texts = [_mean_and_std(label, side) if side else None for side in pair]
    left, right = pair
    return Row("", histograms, texts, _numeric_gap(left, right) if left and right else 0.0)


def _numeric_gap(left: Marginal, right: Marginal) -> float:
    """Compares the means, and also the share below each bin's edge, which shows a difference in shape."""
    std = max(left.std, right.std, 1e-6 * abs(left.mean))
    of_means = _notable_gap(left.mean, right.mean, std)
    of_shapes = _share_gap(left.shares.cumsum(), right.shares.cumsum()).max()
    return float(max(of_means, of_shapes))


def _mean_and_std(label: Continuous, side: Marginal) -> str:
    std = float(f"{side.std:.3g}")
    # `Count.text` does not round, and a count's mean is no whole number.
    return f"{Continuous.text(label, side.mean)} ± {Continuous.text(label, std)}"


def _category_rows(label: Categorical, pair: list[Marginal | None]) -> list[Row]:
    """The commonest categories that occur, and any other in which the sides differ. One more row sums the rest."""
    # A side without samples takes the other's shares here, so that nothing differs.
    available = [side.shares for side in pair if side]
    left, right = available[0], available[-1]

    def row(value: str, codes: list[int]) -> Row:
        shares = [side.shares[codes].sum() if side else None for side in pair]
        texts = [None if share is None else f"{share:.1%}" for share in shares]
        gap = float(_share_gap(left[codes].sum(), right[codes].sum()))
        return Row(f"= {value}", shares, texts, gap)

    if isinstance(label, Binary):
        return [row(label.text(1), [1])]

    larger_share = np.maximum(left, right)
    by_share = np.argsort(-larger_share, kind="stable")
    is_shown = _share_gap(left, right) > 0
    is_shown[by_share[:USUAL_CATEGORIES]] = True
    is_shown &= larger_share > 0

    order = list(range(len(left))) if isinstance(label, Ordinal) else by_share.tolist()
    rows = [row(label.text(code), [code]) for code in order if is_shown[code]]
    others = [code for code in order if not is_shown[code]]
    members = [row(label.text(code), [code]) for code in others]
    if len(members) < 2:
        return rows + members
    return [*rows, row(f"any of {len(others)} more", others)._replace(members=members)]


def _share_gap(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    variance = np.maximum(left * (1 - left), right * (1 - right))
    return _notable_gap(left, right, np.sqrt(variance.clip(1e-4)))


def _notable_gap(left: np.ndarray | float, right: np.ndarray | float, std: np.ndarray | float) -> np.ndarray:
    """The difference in standard deviations, or 0 where it is small."""
    gap = np.abs(left - right) / np.maximum(std, 1e-30)
    return np.where(gap > NOTABLE_GAP, gap, 0)
