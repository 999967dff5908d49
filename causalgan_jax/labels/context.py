"""Logit adjustment: each label's log-odds given the other labels alone.

A classifier whose logits are offset by these during training gains nothing from reading "male" as evidence
of a mustache. Used without the offset, it then recognises a mustache on anyone.
"""

import dataclasses
import functools

import jax
import numpy as np
from jaxtyping import Array, Float

from causalgan_jax.arrays.shapes import Codes, Features
from causalgan_jax.labels.encoding import Encoding, thinned
from causalgan_jax.labels.logistic import Coefficients, fit_logistic

RIDGE = 2e-5  # keeps the log-odds of a combination that never occurs finite


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Offsets:
    """A logistic regression of each discrete label on all other labels."""

    encoding: Encoding = dataclasses.field(metadata={"static": True})
    centre: Float[Array, "1 features"]
    weights: Float[Array, "features features"]
    bias: Float[Array, "1 features"]

    def __call__(self, codes: Codes) -> Features:
        owner = self.encoding.owner
        discrete = self.encoding.discrete[None]
        others = (owner[:, None] != owner[None]) & discrete
        return (self.encoding.features(codes) - self.centre) @ (self.weights * others) + self.bias * discrete


def fit_offsets(encoding: Encoding, codes: Float[np.ndarray, "rows labels"]) -> Offsets:
    """Each discrete label's log-odds given all other labels."""
    return _fit(encoding, thinned(codes))


@functools.partial(jax.jit, static_argnums=0)
def _fit(encoding: Encoding, rows: Codes) -> Offsets:
    centre = encoding.features(rows).mean(0, keepdims=True)

    def nll(coefficients: Coefficients) -> Array:
        offsets = Offsets(encoding, centre, **coefficients)
        # Without the barrier, XLA spends seconds constant-folding the sum's gradient for every row.
        return jax.lax.optimization_barrier(encoding.nll(offsets(rows), rows)).sum(1).mean()

    coefficients = fit_logistic(nll, encoding.width, encoding.width, ridge=RIDGE, learning_rate=0.2, b2=0.9)
    return Offsets(encoding, centre, **coefficients)
