"""Oversamples the rows that hold rare values, so that a discriminator learns what those look like."""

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
        own, known = np.ones(len(codes)), ~np.isnan(column)
        if label.discrete:
            _, value, counts = np.unique(column[known], return_inverse=True, return_counts=True)
            own[known] = known.sum() / (len(counts) * counts[value])
        weights += own
    return np.repeat(np.arange(len(codes)), np.round(weights / weights.min()).clip(1, MAX_REPEATS).astype(int))
