"""The G-test of conditional independence between two columns of categories, calibrated by permutations."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.special import chdtrc, xlogy

from causalgan_jax.evaluation.graph_fit.cells import Groups

SHUFFLED_TABLES = 2000  # for one test, shared among its strata

Tables = Int[np.ndarray, "*strata first second"]  # a contingency table for each stratum


class GTest(NamedTuple):
    excess: float  # of the statistic over its mean under independence
    p_value: float


def g_test(first: Groups, second: Groups, strata: Groups, random: np.random.Generator) -> GTest:
    """The chi-squared approximation fails for sparse tables, so the mean and variance come from permutations."""
    tables = _contingency_tables(first, second, strata)
    rows = np.count_nonzero(tables.sum(2), axis=1)
    columns = np.count_nonzero(tables.sum(1), axis=1)
    freedom_of_each = (rows - 1) * (columns - 1)
    freedom = int(freedom_of_each.sum())
    if not freedom:
        return GTest(excess=0.0, p_value=1.0)
    tables = tables[freedom_of_each > 0]
    copies = int(np.clip(SHUFFLED_TABLES // len(tables), 4, 200))
    under_independence = _statistic(_shuffled(np.broadcast_to(tables, (copies, *tables.shape)), random))
    excess = float(_statistic(tables).sum() - under_independence.mean(0).sum())
    variance = under_independence.var(0, ddof=1).sum() * (1 + 1 / copies)
    # The statistic is shifted and scaled to a chi-squared one, whose variance is twice its degrees of freedom.
    overdispersion = max(1, variance / (2 * freedom))
    chi_squared = max(freedom + excess / overdispersion**0.5, 0)
    return GTest(excess, float(chdtrc(freedom, chi_squared)))


def _contingency_tables(first: Groups, second: Groups, strata: Groups) -> Tables:
    shape = strata.max() + 1, first.max() + 1, second.max() + 1
    cells = (strata * shape[1] + first) * shape[2] + second
    return np.bincount(cells, minlength=np.prod(shape)).reshape(shape)


def _statistic(tables: Tables) -> Float[np.ndarray, "*strata"]:
    """G: twice a table's total times its mutual information."""

    def n_log_n(counts: np.ndarray) -> np.ndarray:
        return xlogy(counts, counts).sum((-2, -1))

    row_sums = tables.sum(-1, keepdims=True)
    column_sums = tables.sum(-2, keepdims=True)
    total = row_sums.sum(-2, keepdims=True)
    return 2 * (n_log_n(tables) + n_log_n(total) - n_log_n(row_sums) - n_log_n(column_sums))


def _shuffled(tables: Tables, random: np.random.Generator) -> Tables:
    """Tables with the same margins, as a shuffle of one label would give, at a cost that ignores the row count."""
    drawn = np.zeros(tables.shape, np.int64)
    urn = tables.sum(-2)  # what is left of each column's sum
    for row in range(tables.shape[-2] - 1):
        wanted = tables[..., row, :].sum(-1)
        for column in range(tables.shape[-1] - 1):
            drawn[..., row, column] = random.hypergeometric(urn[..., column], urn[..., column + 1 :].sum(-1), wanted)
            wanted -= drawn[..., row, column]
        drawn[..., row, -1] = wanted
        urn -= drawn[..., row, :]
    drawn[..., -1, :] = urn
    return drawn
