"""Two common rows of the table that between them hold a combination of labels that is off its support.

For a bald woman they are a woman with hair and a bald man, both otherwise as like her as the table allows.
"""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from causalgan_jax.labels.encoding import Encoding, thinned
from causalgan_jax.labels.support import distinct_rows

Neighbours = Callable[[Float[Array, "n labels"]], Float[Array, "2 n labels"]]

MAX_CANDIDATES = 2048
RARE_PAIR = 0.05  # of the rows that two independent values would share
COVER_WEIGHT = 10  # of a label that the first neighbour misses, in the choice of the second


def fit_neighbours(encoding: Encoding, codes: Float[np.ndarray, "rows labels"]) -> Neighbours:
    """The first neighbour is the nearest common row, and so the labels themselves when they are one."""
    rows = _common(encoding, thinned(codes))
    candidates = distinct_rows(rows[:: -(-len(rows) // MAX_CANDIDATES)])[0]

    def neighbours(codes: Float[Array, "n labels"]) -> Float[Array, "2 n labels"]:
        apart = jnp.abs(encoding.features(codes)[:, None] - encoding.features(candidates)[None])
        first = apart.sum(2).argmin(1)
        missed = jnp.take_along_axis(apart, first[:, None, None], axis=1)
        second = (apart * (1 + COVER_WEIGHT * missed)).sum(2).argmin(1)
        return jnp.asarray(candidates)[jnp.stack([first, second])]

    return neighbours


def _common(encoding: Encoding, rows: Float[np.ndarray, "rows labels"]) -> Float[np.ndarray, "fewer labels"]:
    """The rows with no rare pair of values or, where most rows have some, the half with the fewest."""
    present = np.asarray(encoding.features(rows))[:, encoding.discrete]
    holds = np.concatenate([present, 1 - present], axis=1)
    together = holds.T @ holds
    rare = together < RARE_PAIR * np.outer(together.diagonal(), together.diagonal()) / len(rows)
    rare_pairs = (holds @ rare * holds).sum(1)
    return rows[rare_pairs <= np.median(rare_pairs)]
