"""Which label of a real image is changed in training, and whether the table has seen the result."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from causalgan_jax.arrays.shapes import Codes
from causalgan_jax.labels.balance import RARE_VALUE
from causalgan_jax.labels.encoding import Encoding, thinned
from causalgan_jax.labels.kinds import Continuous
from causalgan_jax.stage import stream

BINS = 5  # of equal counts, which stand for a continuous label's values
RARE_PAIR = 0.1  # two values are unseen together below this fraction of their count under independence
MAX_PREFERENCE = 4


class Edit(NamedTuple):
    changed: Float[Array, "n labels"]  # one-hot
    codes: Codes  # the new labels
    unseen: Bool[Array, " n"]  # whether the new value is in a pair that the table lacks
    opposed: Bool[Array, " n"]  # and whether both of that pair are common categories, such as Male and lipstick
    tied: Bool[Array, " n"]  # or whether the two labels go together in every value, as in a shortcut


class Edits:
    """Counts of the values in a table, alone and in pairs."""

    def __init__(self, encoding: Encoding, codes: Float[np.ndarray, "rows labels"]) -> None:
        rows, self.encoding = thinned(codes), encoding
        edges = [
            np.quantile(column, np.arange(1, BINS) / BINS)
            if isinstance(label, Continuous)
            else np.arange(1, len(label.categories)) - 0.5
            for label, column in zip(encoding.labels, rows.T, strict=True)
        ]
        sizes = np.array([len(own) + 1 for own in edges])
        self.edges = np.array([np.pad(own, (0, sizes.max() - len(own)), constant_values=np.inf) for own in edges], "f")
        self.first = np.cumsum(sizes) - sizes
        present = np.zeros((len(rows), sizes.sum()), np.float32)
        np.put_along_axis(present, np.asarray(self._values(rows)), 1, axis=1)
        shares, owner = present.mean(0), np.repeat(np.arange(len(sizes)), sizes)
        self.is_rare = (present.T @ present < RARE_PAIR * len(rows) * np.outer(shares, shares)) & (
            owner[:, None] != owner
        )
        is_common = (shares >= RARE_VALUE) & encoding.discrete[encoding.first][owner]
        opposed = self.is_rare & np.outer(is_common, is_common)
        # If every value of a label is opposed to one of another, only such edits can teach the two apart.
        is_tied = np.logical_and.reduceat(np.logical_or.reduceat(opposed, self.first, 1), self.first, 0)
        self.is_tied = opposed & (is_tied & is_tied.T)[np.ix_(owner, owner)]
        self.is_opposed = opposed & ~self.is_tied
        # Few images have a rare value to take away, so that edit is preferred where it is possible.
        self.log_preference = -np.log((shares * sizes[owner]).clip(1 / MAX_PREFERENCE), dtype=np.float32)

    def draw(self, keys: Array, codes: Codes) -> Edit:
        preference = jnp.asarray(self.log_preference)[self._values(codes)]
        chosen = jax.vmap(jax.random.categorical)(stream(keys, 0), preference)
        changed = jax.nn.one_hot(chosen, codes.shape[1])
        codes = jnp.where(changed, jax.vmap(self.encoding.other_codes)(stream(keys, 1), codes), codes)
        values = self._values(codes)
        pairs = jnp.take_along_axis(values, chosen[:, None], 1), values
        tables = self.is_rare, self.is_opposed, self.is_tied
        return Edit(changed, codes, *(jnp.asarray(table)[pairs].any(1) for table in tables))

    def _values(self, codes: Float[ArrayLike, "n labels"]) -> Int[Array, "n labels"]:
        """Each label's value, numbered through all labels."""
        return (codes[:, :, None] > self.edges[None]).sum(2) + self.first[None]  # type: ignore[index]
