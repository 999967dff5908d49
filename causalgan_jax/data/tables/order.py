"""Whether whole numbers are amounts or only the names of classes. Classes are never given an order unasked."""

from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd
from jaxtyping import Float32

from causalgan_jax.errors import DataError
from causalgan_jax.labels.kinds import Count, Label

_MIN_MEASURED_VALUES = 5
_MIN_MEAN_STEP = 5
_MAX_CELLS = 2**22  # of the rows that are looked at
_MAX_INDICATORS = 12
_MIN_LEVELS = 12
_MIN_JUMP = 4  # the median chi-square between neighbouring numbers; chance gives 0.45
_MIN_JUMP_SHARE = 0.15  # of the mean chi-square between all numbers; shuffled numbers give about 0.45


def are_measured(numbers: Collection[float]) -> bool:
    """Whether a few whole numbers are unevenly spaced over a wide range, as angles and doses are.

    Codes are seldom negative, and large ones have a fixed number of digits.

    >>> are_measured([-40, -10, 0, 20, 90]), are_measured([0, 5, 10, 25, 100]), are_measured([101, 205, 310, 412, 977])
    (True, True, False)
    """
    steps = np.diff(sorted(numbers))
    if len(numbers) < _MIN_MEASURED_VALUES or np.ptp(steps) == 0:
        return False
    is_wide = steps.mean() >= _MIN_MEAN_STEP and np.median(steps) > 1
    digit_counts = {len(f"{number:.0f}") for number in numbers}
    return bool(is_wide and (min(numbers) < 0 or len(digit_counts) > 1))


def refuse_unordered_counts(
    labels: Sequence[Label], codes: Float32[np.ndarray, "rows labels"], inferred: Collection[str]
) -> None:
    """Stops at an `inferred` count whose neighbouring numbers are no more alike than any two, as with numbered sites.

    The rows must be independent.
    """
    candidates = [at for at, label in enumerate(labels) if isinstance(label, Count) and label.name in inferred]
    if not candidates:
        return
    max_rows = _MAX_CELLS // len(labels) // _MAX_INDICATORS
    codes = codes[np.random.default_rng(0).permutation(len(codes))[:max_rows]]
    blocks = [_features(label, column) for label, column in zip(labels, codes.T, strict=True)]
    features = pd.concat(blocks, axis=1, keys=range(len(labels)))
    for at in candidates:
        jumping = _jumping(codes[:, at], features.drop(columns=at))
        if len(jumping):
            other, _ = jumping[0]
            name = labels[at].name
            raise DataError(
                f"{name} holds whole numbers, and {labels[other].name} jumps from each to the next, as if they were "
                f"names. If they are, add '{name}=categorical' to data.types; if they are amounts, add '{name}=count'."
            )


def _features(label: Label, column: Float32[np.ndarray, " rows"]) -> pd.DataFrame:
    """A number's rank, or an indicator of each of the commonest values."""
    series = pd.Series(column)
    if not label.discrete:
        return series.rank(pct=True).to_frame()
    values = series.value_counts().index[:_MAX_INDICATORS]
    return pd.DataFrame({value: (series == value).astype(float).where(series.notna()) for value in values})


def _jumping(levels: Float32[np.ndarray, " rows"], features: pd.DataFrame) -> pd.Index:
    """The features whose means differ between neighbouring levels about as much as between any, and beyond chance."""
    by_level = ((features - features.mean()) / features.std()).groupby(levels)
    means = by_level.mean()
    sizes = by_level.count()
    if len(means) <= _MIN_LEVELS:
        return pd.Index([])
    jumps = (means.diff() ** 2 / (1 / sizes + 1 / sizes.shift())).median()
    between = (sizes * means**2).mean()
    return features.columns[(jumps > _MIN_JUMP) & (jumps > _MIN_JUMP_SHARE * between)]
