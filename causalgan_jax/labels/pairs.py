"""The one definition of a pair of values that a table lacks, such as a woman with a mustache."""

import numpy as np
from jaxtyping import Bool, Float

LACKING_SHARE = 0.1  # of the rows that would have both values if the two labels were independent


def is_lacking(rows: Float[np.ndarray, "*pairs"], expected: Float[np.ndarray, "*pairs"]) -> Bool[np.ndarray, "*pairs"]:
    return rows < LACKING_SHARE * expected


def lacking_pairs(indicators: Float[np.ndarray, "rows values"]) -> Bool[np.ndarray, "values values"]:
    """For a complete table, given as a 1 for each value that a row has."""
    counts = indicators.sum(0)
    return is_lacking(indicators.T @ indicators, np.outer(counts, counts) / len(indicators))
