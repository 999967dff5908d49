"""Repeating rows: by their weights, or so that a discriminator learns what rare values look like."""

import numpy as np
from jaxtyping import Float, Int

from causalgan_jax.labels.kinds import Label

RARE_VALUE = 0.25  # the share of an oversampled epoch below which a value still counts as rare
MAX_REPEATS = 8  # more, and the few images of a very rare value would be memorised


def balanced_rows(labels: tuple[Label, ...], codes: Float[np.ndarray, "rows labels"]) -> Int[np.ndarray, " more"]:
    """Every row at least once. Repeats depend on the labels alone, which leaves P(image | labels) as it is.

    A row's weight is the mean, over the labels, of the weight that would make that label's values equally common.
    """
    weights = np.zeros(len(codes))
    for label, column in zip(labels, codes.T, strict=True):
        label_weights = np.ones(len(codes))
        if label.discrete:
            known = ~np.isnan(column)
            _, value, counts = np.unique(column[known], return_inverse=True, return_counts=True)
            label_weights[known] = known.sum() / (len(counts) * counts[value])
        weights += label_weights
    repeats = np.round(weights / weights.min()).clip(1, MAX_REPEATS).astype(int)
    return np.repeat(np.arange(len(codes)), repeats)


def weighted_rows(weights: Float[np.ndarray, " rows"], size: int) -> Int[np.ndarray, " size"]:
    """Rows in rising order, each in proportion to its weight, to within one repeat.

    >>> weighted_rows(np.array([0.5, 0.0, 1.5]), 4).tolist()
    [0, 2, 2, 2]
    """
    cumulative = np.cumsum(weights, dtype=float)
    return np.searchsorted(cumulative, (np.arange(size) + 0.5) / size * cumulative[-1])
