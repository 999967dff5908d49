"""Which label of a real image is changed in training, and whether the table has seen the result."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from causalgan_jax.arrays.shapes import Codes
from causalgan_jax.labels.balance import RARE_VALUE
from causalgan_jax.labels.encoding import Encoding, thinned
from causalgan_jax.labels.kinds import Continuous
from causalgan_jax.stage import stream

BINS = 5  # of equal counts, which stand for a continuous label's values
RARE_PAIR = 0.1  # two values are unseen together below this fraction of their count under independence
MAX_PREFERENCE = 4

Pairs = Bool[np.ndarray, "values values"]


class Edit(NamedTuple):
    changed: Float[Array, "n labels"]  # one-hot
    codes: Codes  # the new labels
    unseen: Bool[Array, " n"]  # whether the new value is in a pair that the table lacks
    opposed: Bool[Array, " n"]  # and whether both of that pair are common categories, such as Male and lipstick
    tied: Bool[Array, " n"]  # or whether the two labels go together in every value, as in a shortcut


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Edits:
    """Counts of the values in a table, alone and in pairs. Values are numbered through all labels."""

    encoding: Encoding = dataclasses.field(metadata={"static": True})
    edges: Float[np.ndarray, "labels edges"]  # between each label's values, filled up with infinity
    first: Int[np.ndarray, " labels"]  # the number of each label's first value
    is_rare: Pairs
    is_opposed: Pairs
    is_tied: Pairs
    log_preference: Float[np.ndarray, " values"]

    @classmethod
    def of_table(cls, encoding: Encoding, codes: Float[np.ndarray, "rows labels"]) -> "Edits":
        rows = thinned(codes)
        each = [
            np.quantile(column, np.arange(1, BINS) / BINS)
            if isinstance(label, Continuous)
            else np.arange(1, len(label.categories)) - 0.5
            for label, column in zip(encoding.labels, rows.T, strict=True)
        ]
        sizes = np.array([len(edges) + 1 for edges in each], np.int32)
        edges = np.array([np.pad(edges, (0, sizes.max() - len(edges)), constant_values=np.inf) for edges in each], "f")
        first = np.cumsum(sizes, dtype=np.int32) - sizes
        owner = np.repeat(np.arange(len(sizes)), sizes)

        present = np.zeros((len(rows), sizes.sum()), np.float32)
        np.put_along_axis(present, _values(rows, edges, first), 1, axis=1)
        shares = present.mean(0)
        is_rare = present.T @ present < RARE_PAIR * len(rows) * np.outer(shares, shares)
        is_rare &= owner[:, None] != owner
        is_common = (shares >= RARE_VALUE) & encoding.discrete[encoding.first][owner]
        opposed = is_rare & np.outer(is_common, is_common)
        # If every value of a label is opposed to one of another, only such edits can teach the two apart.
        labels_tied = np.logical_and.reduceat(np.logical_or.reduceat(opposed, first, 1), first, 0)
        is_tied = opposed & (labels_tied & labels_tied.T)[np.ix_(owner, owner)]
        # Few images have a rare value to take away, so that edit is preferred where it is possible.
        log_preference = -np.log((shares * sizes[owner]).clip(1 / MAX_PREFERENCE), dtype=np.float32)
        return cls(encoding, edges, first, is_rare, opposed & ~is_tied, is_tied, log_preference)

    def draw(self, keys: Array, codes: Codes) -> Edit:
        preference = jnp.asarray(self.log_preference)[_values(codes, self.edges, self.first)]
        chosen = jax.vmap(jax.random.categorical)(stream(keys, 0), preference)
        changed = jax.nn.one_hot(chosen, codes.shape[1])
        codes = jnp.where(changed, jax.vmap(self.encoding.other_codes)(stream(keys, 1), codes), codes)
        values = _values(codes, self.edges, self.first)
        pairs = jnp.take_along_axis(values, chosen[:, None], 1), values
        tables = self.is_rare, self.is_opposed, self.is_tied
        return Edit(changed, codes, *(jnp.asarray(table)[pairs].any(1) for table in tables))


def _values(codes: Any, edges: Float[np.ndarray, "labels edges"], first: Int[np.ndarray, " labels"]) -> Any:
    """The number of each code's value, in a NumPy or JAX array like `codes`."""
    return (codes[:, :, None] > edges[None]).sum(2) + first[None]
