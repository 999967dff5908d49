"""How many people each row stands for. A column that may say so is either used or refused, and never ignored."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float

from causalgan_jax.data.conventions import Conventions
from causalgan_jax.data.tables.cells import read_columns
from causalgan_jax.data.tables.table import MAX_ROWS, Table, words_in
from causalgan_jax.errors import DataError, did_you_mean
from causalgan_jax.labels.kinds import Label
from causalgan_jax.labels.names import canonical

COUNT = "count"  # a row stands for so many people, who were all observed
SAMPLING = "sampling"  # a row is one person, drawn from so many

_WEIGHT = "(?:weights?|wts?|wgh?ts?)"
_COUNT_TITLE = re.compile(
    rf"n|counts?|tally|(?:f|freq|frequency){_WEIGHT}|freqs?|frequenc(?:y|ies)"
    r"|(?:n|num|number|count)(?:of)?(?:obs|observations|people|persons|patients|subjects|respondents|cases|rows)"
)
_SAMPLING_TITLE = re.compile(
    r".*(?:samp|sample|sampling|survey|svy|design|final|fnl|probability|propensity|strat|stratification|rake|raking"
    rf"|population|person|household|respondent|analysis|ip|ipt){_WEIGHT}|{_WEIGHT}(?:final|sample|sampling|survey)"
    rf"|(?:p|d|an|psp|per|hh|llcp|asec){_WEIGHT}|weights|ipt?w|wt(?:mec|int|saf|fa|ss|finl)[a-z]*"
)
_PLAIN_TITLE = re.compile(rf"w|{_WEIGHT}")
_MAX_STRATA = 12


class Weighting(NamedTuple):
    """The setting `data.weight`."""

    column: str = ""  # "" to refuse a column that looks like weights, or "none"
    kind: str = ""  # COUNT, SAMPLING, or "" to tell it from the column

    @classmethod
    def of(cls, setting: str) -> "Weighting":
        column, _, kind = (part.strip() for part in setting.partition("="))
        if kind not in ("", COUNT, SAMPLING):
            raise DataError(f"data.weight has the unknown kind {kind!r}: {did_you_mean(kind, (COUNT, SAMPLING))}")
        return cls(column, kind)

    @property
    def setting(self) -> str:
        return f"{self.column}={self.kind}" if self.kind else self.column

    @property
    def columns(self) -> list[str]:
        """What a reader must keep."""
        return [] if canonical(self.column) in ("", "none") else [self.column]


def may_hold_weights(title: str) -> bool:
    return any(pattern.fullmatch(_name(title)) for pattern in (_COUNT_TITLE, _SAMPLING_TITLE, _PLAIN_TITLE))


def read_weights(
    table: Table, names: Sequence[str], weighting: Weighting
) -> tuple[Float[np.ndarray, " rows"] | None, Weighting]:
    """Each row's weight, and the setting with its kind decided."""
    if not weighting.columns:
        return None, weighting
    title = weighting.column
    if table.find(title) is None:
        raise DataError(f"data.weight: {table.name} has no column {title!r}: {did_you_mean(title, table.all_titles)}")
    if canonical(title) in map(canonical, names):
        raise DataError(f"{title} is both data.weight and a label: take it out of the graph.")
    weights = _numbers(table, title)
    kind = weighting.kind or _kind(title, weights)
    is_valid = np.isfinite(weights) & (weights >= 0)
    if kind == COUNT:
        is_valid &= weights == weights.round()
    if not is_valid.all():
        row = int(is_valid.argmin())
        wanted = "a count is a whole number" if kind == COUNT else "a weight is a number"
        cell = table.column(title).astype("string").fillna("").iloc[row]
        raise DataError(
            f"{title} is {cell[:60]!r} in {table.place(row)}, but {wanted} from 0: correct it, or write 0 to leave "
            "the row out."
        )
    if not kind:
        raise DataError(
            f"{title} holds whole numbers, which can be read in two ways. If a row stands for that many people who "
            f"were all observed, set data.weight='{title}={COUNT}'; if it is one person, drawn from so many, set "
            f"data.weight='{title}={SAMPLING}'."
        )
    if kind == COUNT and weights.sum() > MAX_ROWS:
        raise DataError(
            f"{title} counts {weights.sum():,.0f} people, and the limit is {MAX_ROWS:,}: divide the counts by "
            f"{math.ceil(weights.sum() / MAX_ROWS)} or more, and round them."
        )
    return weights, Weighting(title, kind)


def refuse_unused_weights(table: Table, labels: Sequence[Label], codes: np.ndarray, *, with_images: bool) -> None:
    """Stops at a column that is no label, and whose title or place in the table suggests weights."""
    columns = table.other_columns([label.name for label in labels])
    is_tabulated = not with_images and _lists_combinations(labels, codes, columns)
    for column in columns:
        title = str(column.name)
        may_be_cell_count = is_tabulated and title and "id" not in words_in(title)
        if not (may_hold_weights(title) or may_be_cell_count):
            continue
        numbers = _numbers(table, title)
        numbers = numbers[np.isfinite(numbers)]
        if 2 * len(numbers) <= len(table) or numbers.min() < 0 or np.ptp(numbers) == 0:
            continue
        are_counts = (numbers == numbers.round()).all() and not _is_counter(numbers)
        if are_counts and (is_tabulated or _COUNT_TITLE.fullmatch(_name(title))):
            kind = COUNT
        elif _are_sampling_weights(title, numbers):
            kind = SAMPLING
        else:
            continue
        meaning = "how many people each row stands for" if kind == COUNT else "sampling weights"
        raise DataError(
            f"{title!r} in {table.name} looks like {meaning}, without which every answer would be wrong. To use it, "
            f"train with data.weight='{title}={kind}'; if it is something else, set data.weight=none, "
            "or remove the column."
        )


def _name(title: str) -> str:
    return "".join(words_in(title))


def _numbers(table: Table, title: str) -> Float[np.ndarray, " rows"]:
    """NaN for a cell that is no number."""
    (column,) = read_columns(table, [title], Conventions())
    return np.array([value if isinstance(value, float) else np.nan for value in column.values])[column.positions]


def _kind(title: str, weights: Float[np.ndarray, " rows"]) -> str:
    """Surveys round their weights too, so whole numbers are counts only if the title says so."""
    if (weights % 1 > 0).any() or _SAMPLING_TITLE.fullmatch(_name(title)):
        return SAMPLING
    return COUNT if _COUNT_TITLE.fullmatch(_name(title)) else ""


def _lists_combinations(labels: Sequence[Label], codes: np.ndarray, others: Sequence[pd.Series]) -> bool:
    """Whether the rows are the cells of a cross-tabulation: most combinations of the labels, each equally often."""
    if len(labels) < 2 or not all(label.discrete for label in labels):
        return False
    cells = math.prod(len(label.typical_codes()) for label in labels)
    if not cells / 2 < len(codes) <= _MAX_STRATA * cells:
        return False
    repeats = pd.DataFrame(codes).value_counts(dropna=False)
    if repeats.max() == 1:
        return True
    # A table that is also broken down by a column outside the graph lists a combination once for each of its values.
    strata = (
        pd.DataFrame(codes).assign(stratum=other.to_numpy()) for other in others if other.nunique() == repeats.min()
    )
    return len(repeats) == cells and any(not rows.duplicated().any() for rows in strata)


def _is_counter(numbers: np.ndarray) -> bool:
    """Whether these number the rows, or a few strata, from some start."""
    values, repeats = np.unique(numbers, return_counts=True)
    return bool(np.ptp(repeats) == 0 and (np.diff(values) == 1).all())


def _are_sampling_weights(title: str, numbers: np.ndarray) -> bool:
    """A plain `weight` is more often a body's, unless it is normalised, has a few strata, or varies too widely."""
    if _SAMPLING_TITLE.fullmatch(_name(title)):
        return True
    if not _PLAIN_TITLE.fullmatch(_name(title)):
        return False
    is_normalised = abs(numbers.mean() - 1) < 0.05 or abs(numbers.sum() - 1) < 0.05
    has_strata = len(np.unique(numbers)) <= min(_MAX_STRATA, len(numbers) / 10)
    low, high = np.quantile(numbers[numbers > 0], [0.1, 0.9])
    return bool(is_normalised or has_strata or high > 5 * low)
