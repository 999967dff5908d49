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
from causalgan_jax.labels.kinds import Continuous, Label
from causalgan_jax.labels.pairs import lacking_pairs
from causalgan_jax.stage import stream

BINS = 5  # of equal counts, which stand for a continuous label's values
MAX_PREFERENCE = 4  # for editing a label whose value is rare

Pairs = Bool[np.ndarray, "values values"]


class LabelChange(NamedTuple):
    changed: Float[Array, "n labels"]  # one-hot
    codes: Codes  # the new labels
    unseen: Bool[Array, " n"]  # whether the new value is in a pair that the table lacks
    # Whether both values of that pair are common categories, such as Male and lipstick. Such an edit has no loss.
    opposed: Bool[Array, " n"]
    tied: Bool[Array, " n"]  # whether the two labels of that pair are perfectly correlated, as in a shortcut

    def only_for(self, edited: Bool[Array, " n"], other_codes: Codes) -> "LabelChange":
        """The other rows change nothing, and have the `other_codes`."""
        return LabelChange(
            changed=self.changed * edited[:, None],
            codes=jnp.where(edited[:, None], self.codes, other_codes),
            unseen=self.unseen & edited,
            opposed=self.opposed & edited,
            tied=self.tied & edited,
        )


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class EditSampler:
    """What a table says of its values, alone and in pairs. Values are numbered through all labels."""

    encoding: Encoding = dataclasses.field(metadata={"static": True})
    edges: Float[np.ndarray, "labels edges"]  # between each label's values, padded with infinity
    first: Int[np.ndarray, " labels"]  # the number of each label's first value
    is_unseen: Pairs
    is_opposed: Pairs
    is_tied: Pairs
    log_preference: Float[np.ndarray, " values"]

    @classmethod
    def of_table(cls, encoding: Encoding, codes: Float[np.ndarray, "rows labels"]) -> "EditSampler":
        rows = thinned(codes)
        label_edges = [_edges(label, column) for label, column in zip(encoding.labels, rows.T, strict=True)]
        sizes = np.array([len(edges) + 1 for edges in label_edges], np.int32)
        padded = [np.pad(edges, (0, int(sizes.max()) - len(edges)), constant_values=np.inf) for edges in label_edges]
        edges = np.array(padded, np.float32)
        first = np.cumsum(sizes, dtype=np.int32) - sizes
        owner = np.repeat(np.arange(len(sizes)), sizes)

        indicators = np.zeros((len(rows), sizes.sum()), np.float32)
        np.put_along_axis(indicators, _value_numbers(rows, edges, first), 1, axis=1)
        is_unseen = lacking_pairs(indicators) & (owner[:, None] != owner)

        shares = indicators.mean(0)
        is_common = (shares >= RARE_VALUE) & encoding.discrete[encoding.first][owner]
        is_opposed = is_unseen & np.outer(is_common, is_common)

        # Two labels are tied if every value of each is opposed to some value of the other.
        value_opposes_label = np.logical_or.reduceat(is_opposed, first, axis=1)
        label_opposes_label = np.logical_and.reduceat(value_opposes_label, first, axis=0)
        is_tied = is_opposed & (label_opposes_label & label_opposes_label.T)[np.ix_(owner, owner)]

        # Few images have a rare value to take away, so that edit is preferred where it is possible.
        log_preference = -np.log((shares * sizes[owner]).clip(1 / MAX_PREFERENCE), dtype=np.float32)
        return cls(encoding, edges, first, is_unseen, is_opposed & ~is_tied, is_tied, log_preference)

    def draw(self, keys: Array, codes: Codes) -> LabelChange:
        log_preference = jnp.asarray(self.log_preference)[_value_numbers(codes, self.edges, self.first)]
        label = jax.vmap(jax.random.categorical)(stream(keys, 0), log_preference)
        changed = jax.nn.one_hot(label, codes.shape[1])
        other_codes = jax.vmap(self.encoding.other_codes)(stream(keys, 1), codes)
        new_codes = jnp.where(changed, other_codes, codes)

        values = _value_numbers(new_codes, self.edges, self.first)
        new_value = jnp.take_along_axis(values, label[:, None], axis=1)

        def makes_one_of(pairs: Pairs) -> Bool[Array, " n"]:
            return jnp.asarray(pairs)[new_value, values].any(1)

        return LabelChange(
            changed,
            new_codes,
            unseen=makes_one_of(self.is_unseen),
            opposed=makes_one_of(self.is_opposed),
            tied=makes_one_of(self.is_tied),
        )


def _edges(label: Label, column: Float[np.ndarray, " rows"]) -> Float[np.ndarray, " edges"]:
    if isinstance(label, Continuous):
        return np.quantile(column, np.arange(1, BINS) / BINS)
    return np.arange(1, len(label.categories)) - 0.5


def _value_numbers(codes: Any, edges: Float[np.ndarray, "labels edges"], first: Int[np.ndarray, " labels"]) -> Any:
    """The number of each code's value, in a NumPy or JAX array like `codes`."""
    return (codes[:, :, None] > edges[None]).sum(2) + first[None]
