"""Fitting a linear model of the labels by gradient descent, inside `jit`."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

from causalgan_jax.stage import Tree, apply_gradients, train_state

STEPS = 300

Coefficients = dict[str, Array]  # `weights` of shape [inputs, outputs], and `bias` of shape [1, outputs]


def fit_logistic(
    nll: Callable[[Coefficients], Float[Array, ""]],
    inputs: int,
    outputs: int,
    *,
    ridge: float,
    learning_rate: float,
    b2: float = 0.999,
) -> Coefficients:
    """Minimises `nll` plus a ridge penalty on the weights, with Adam on all rows at once, starting from zero."""
    optimizer = optax.adam(optax.cosine_decay_schedule(learning_rate, STEPS), b2=b2)

    def loss(params: Coefficients) -> Array:
        return nll(params) + ridge * jnp.square(params["weights"]).sum()

    def step(_: int, state: Tree) -> Tree:
        return apply_gradients(state, jax.grad(loss)(state["params"]), optimizer)

    start = {"weights": jnp.zeros((inputs, outputs)), "bias": jnp.zeros((1, outputs))}
    return jax.lax.fori_loop(0, STEPS, step, train_state(start, optimizer))["params"]
