"""Logit adjustment: each label's log-odds given the other labels alone.

A classifier whose logits are offset by these during training gains nothing from reading "male" as evidence
of a mustache. Used without the offset, it then recognises a mustache on anyone.
"""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float

from causalgan_jax.arrays.shapes import Codes, Features
from causalgan_jax.labels.encoding import Encoding, thinned
from causalgan_jax.stage import Tree, apply_gradients, train_state

STEPS = 300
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
    optimizer = optax.adam(optax.cosine_decay_schedule(0.2, STEPS), b2=0.9)

    def loss(params: dict[str, Array]) -> Array:
        # Without the barrier, XLA spends seconds constant-folding the sum's gradient for every row.
        nll = jax.lax.optimization_barrier(encoding.nll(Offsets(encoding, centre, **params)(rows), rows))
        return nll.sum(1).mean() + RIDGE * jnp.square(params["weights"]).sum()

    def step(_: int, state: Tree) -> Tree:
        return apply_gradients(state, jax.grad(loss)(state["params"]), optimizer)

    start = {"weights": jnp.zeros((encoding.width, encoding.width)), "bias": jnp.zeros((1, encoding.width))}
    fitted = jax.lax.fori_loop(0, STEPS, step, train_state(start, optimizer))
    return Offsets(encoding, centre, **fitted["params"])
