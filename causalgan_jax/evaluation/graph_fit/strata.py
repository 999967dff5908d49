"""Groups of rows with nearly equal parents, within which two labels can be tested for independence."""

import dataclasses
import itertools

import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from scipy.spatial import KDTree

from causalgan_jax.evaluation.graph_fit.cells import CodeTable, Column, Groups, group_numbers
from causalgan_jax.labels.kinds import Label

# Two effects of a continuous cause move together within a wide bin of it, as if they were linked.
MIN_BINS = 12
MIN_STRATUM = 24  # rows, where a parent is continuous
MAX_CATEGORIES = 10  # the rarer ones are merged
THIRDS = 3
# A label is a smooth function of its parents if its residual is under this share of its deviation within a stratum.
SMOOTH = 0.02
# It is a stepwise one if nearest neighbours differ in it under this share as often as any two rows of a stratum do.
STEPWISE = 0.7


@dataclasses.dataclass(frozen=True)
class Strata:
    """The rows that can be compared, and the stratum of each. The last three fields need a continuous parent."""

    rows: Int[np.ndarray, " rows"]
    numbers: Groups
    trends: tuple[Column, ...] = ()  # the continuous parents and their products, orthogonal within each stratum
    narrower: Groups | None = None  # each stratum split further along the continuous parents
    quantiles: Float[np.ndarray, "rows parents"] | None = None  # of the continuous parents

    def residual(self, column: Column) -> Column:
        """The residual of a column after a quadratic regression on the continuous parents within each stratum."""
        residual = column - self._mean(column)
        for trend in self.trends:
            residual -= trend * self._mean(residual * trend) / np.maximum(self._mean(trend**2), 1e-300)
        return residual

    def classes(self, label: Label, column: Column) -> Groups:
        """A label in few classes. Merging values can hide a dependence, but never makes one."""
        if not label.discrete:
            return _quantile_bins(self.residual(column[self.rows]), self.numbers, THIRDS)
        codes = column[self.rows].astype(np.int64)
        commonest_first = np.argsort(-np.bincount(codes), kind="stable")
        ranks = np.argsort(commonest_first)
        return np.minimum(ranks, MAX_CATEGORIES - 1)[codes]

    def determines(self, column: Column) -> bool:
        """Whether the column is, as far as these rows can tell, a smooth or stepwise function of the parents."""
        values = column[self.rows].astype(np.float64)
        return self._is_smooth(values) or self._is_stepwise(values)

    def _is_smooth(self, values: Column) -> bool:
        variance = self._mean((values - self._mean(values)) ** 2)
        unexplained = self._mean(self.residual(values) ** 2) / variance.clip(1e-300)
        varies = variance > 1e-12 * values.var()
        return bool(np.median(unexplained[varies]) < SMOOTH**2)

    def _is_stepwise(self, values: Column) -> bool:
        assert self.quantiles is not None
        # The last coordinate keeps each row's neighbours within its stratum.
        points = np.column_stack([self.quantiles, 10 * self.numbers])
        nearest, second_nearest = KDTree(points).query(points, k=2)[1].T
        neighbour = np.where(nearest == np.arange(len(values)), second_nearest, nearest)
        same_value = group_numbers([self.numbers, pd.factorize(values)[0]], len(values))
        others_agreeing = np.bincount(same_value)[same_value] - 1
        others = (np.bincount(self.numbers)[self.numbers] - 1).clip(1)
        return bool(np.mean(values != values[neighbour]) < STEPWISE * np.mean(1 - others_agreeing / others))

    def _mean(self, values: Column) -> Column:
        """For each row, the mean in its stratum."""
        return (np.bincount(self.numbers, values) / np.bincount(self.numbers))[self.numbers]


def stratify(labels: tuple[Label, ...], codes: CodeTable, parents: tuple[int, ...]) -> Strata:
    """Groups rows with nearly equal parents. Rows whose group would be too small are left out."""
    discrete = [codes[:, parent].astype(np.int64) for parent in parents if labels[parent].discrete]
    continuous = [codes[:, parent] for parent in parents if not labels[parent].discrete]
    numbers = group_numbers(discrete, len(codes))
    sizes = np.bincount(numbers)[numbers]
    if continuous:
        stratum_size = max(MIN_STRATUM, len(codes) ** 0.5 / 3)
        bins = (sizes / stratum_size) ** (1 / len(continuous))  # along each continuous parent
        rows = np.flatnonzero(bins >= MIN_BINS)
    else:
        rows = np.flatnonzero(sizes > 1)
    strata = Strata(rows, pd.factorize(numbers[rows])[0])
    if not continuous or not len(rows):
        return strata
    return _split_along(strata, [column[rows] for column in continuous], bins[rows].astype(int))


def _split_along(strata: Strata, columns: list[Column], bins: Int[np.ndarray, " rows"]) -> Strata:
    """Splits the strata of the discrete parents into so many bins of each continuous one."""
    n = len(strata.rows)
    numbers = strata.numbers
    for column in columns:
        numbers = group_numbers([numbers, _quantile_bins(column, numbers, bins)], n)
    parts = THIRDS if len(columns) == 1 else 2
    narrower = group_numbers([numbers, *(_quantile_bins(column, numbers, parts) for column in columns)], n)
    quantiles = pd.DataFrame(np.transpose(columns)).rank(pct=True).to_numpy()
    strata = Strata(strata.rows, numbers, narrower=narrower, quantiles=quantiles)
    linear = [strata.residual(column) for column in columns]
    quadratic = [first * second for first, second in itertools.combinations_with_replacement(linear, 2)]
    for trend in linear + quadratic:  # Gram-Schmidt
        strata = dataclasses.replace(strata, trends=(*strata.trends, strata.residual(trend)))
    return strata


def _quantile_bins(values: Column, within: Groups, bins: int | np.ndarray) -> Groups:
    ranks = pd.Series(values).groupby(within).rank().to_numpy()
    return ((ranks - 0.5) / np.bincount(within)[within] * bins).astype(np.int64)
