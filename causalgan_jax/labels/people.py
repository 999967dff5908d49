"""Statistics of tables in which one person or patient may have several rows, which are not independent."""

import numpy as np
from jaxtyping import Float, Int

People = Int[np.ndarray, " rows"]  # whose each row is


def people_of(groups: People | None, rows: int) -> People:
    """The table's groups. Without any, each row is a person of its own."""
    return np.arange(rows) if groups is None else groups


def renumbered(people: People) -> People:
    """The same people, numbered from 0 with no number left out."""
    return np.unique(people, return_inverse=True)[1]


def folds_of(people: People, count: int) -> Int[np.ndarray, " rows"]:
    """A random fold for each row, such that one person's rows share a fold. It is the same at every call."""
    fold_of_person = np.random.default_rng(0).permutation(people.max() + 1) % count
    return fold_of_person[people]


def effective_size(weights: Float[np.ndarray, " people"]) -> float:
    """How many people of equal weight would give as precise a mean (Kish, 1965).

    >>> effective_size(np.array([3.0, 3.0, 0.0]))
    2.0
    """
    return float(weights.sum() ** 2 / max(np.sum(weights**2), 1e-300))
