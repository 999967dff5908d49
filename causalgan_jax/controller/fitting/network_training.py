"""Training a label's network by Adam, on top of its linear model."""

import functools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float

from causalgan_jax.controller.fitting import regression
from causalgan_jax.controller.fitting.regression import Free, Inputs, Likelihood, Regression, Rows, Weights
from causalgan_jax.controller.model.location_scale import LOG_SCALE
from causalgan_jax.stage import Tree

STEPS_PER_CALL = 100
LEARNING_RATE = 1e-2
WARMUP = 30  # steps, over which the learning rate rises
EMA_DECAY = 0.98  # of the running average of the weights
NETWORK_PRIOR = 0.1  # the scale of the slopes' Cauchy prior beside a network, where it prunes them
# A group lasso on a network's inputs grows with the root of the rows, or the fourth root if the residuals point to one.
LASSO = 1.2
LASSO_WARMUP = 300  # steps; at full strength from the start, it would silence the network before that had learned
WEIGHT_DECAY = 0.5
SCREENED_ROWS = 20_000  # the most that the test for nonlinear inputs uses


class Budget(NamedTuple):
    """For each network."""

    width: int = 32
    steps: int = 3000
    batch_size: int = 512


class _Settings(NamedTuple):
    """The numbers that differ between labels and tables. They are arguments, so that all share one program."""

    rows: Any
    steps: Any
    prior: Any
    weight_decay: Any
    lasso: Any  # for each input
    lasso_warmup: Any  # for each input


class _State(NamedTuple):
    params: Weights  # the changes to the starting weights, in units of their gains
    opt_state: optax.ScaleByAdamState
    average: Weights  # the running average of `params`


def train(problem: Regression, start: Weights, free: Free, rows: Rows, budget: Budget, seed: int) -> Iterator[Weights]:
    """The running average of the weights after each STEPS_PER_CALL steps. The network acts on the free slopes."""
    random = np.random.default_rng(seed)
    some_rows = rows[:: len(rows) // 4096 + 1]
    input_rms = np.sqrt(np.square(problem.inputs.linear[some_rows]).mean(0))
    gains = _gains(problem, start, free, len(rows), input_rms)
    is_nonlinear = _nonlinear_inputs(problem, start, free, rows[:SCREENED_ROWS])
    input_stds = (input_rms > 0) * np.where(is_nonlinear, 1, 0.3)
    network = _initial_network(random, input_stds, budget.width, len(start.bias))
    params = Weights(np.zeros_like(start.bias), np.zeros_like(start.trend), network)
    zeros = jax.tree.map(np.zeros_like, params)
    state = _State(params, optax.ScaleByAdamState(np.int32(0), zeros, zeros), params)
    settings = _Settings(
        rows=len(rows),
        steps=budget.steps,
        prior=min(free.prior, NETWORK_PRIOR),
        weight_decay=WEIGHT_DECAY,
        lasso=LASSO * len(rows) ** np.where(is_nonlinear, 0.25, 0.5),
        lasso_warmup=np.where(is_nonlinear, LASSO_WARMUP, min(LASSO_WARMUP, len(rows) / 6)),
    )
    settings = jax.tree.map(np.float32, settings)
    rows_per_call = STEPS_PER_CALL * budget.batch_size
    for _ in range(budget.steps // STEPS_PER_CALL):
        epochs = random.permuted(np.tile(rows, (math.ceil(rows_per_call / len(rows)), 1)), axis=1)
        order = epochs.ravel()[:rows_per_call].reshape(STEPS_PER_CALL, -1)
        batches = problem.inputs.take(order), problem.targets[order], np.float32(problem.row_weights[order])
        state = _advance(problem.likelihood, state, start._replace(network=None), gains, settings, batches)
        yield _weights_of(jax.device_get(state.average), start, gains)


def _gains(problem: Regression, start: Weights, free: Free, row_count: int, input_rms: np.ndarray) -> Weights:
    """The units in which Adam moves the biases, the slopes and the network's outputs. They are 0 for what is fixed."""
    # The network works in units of the residual's scale, which may be tiny beside the label's own.
    units = np.minimum(problem.units(start, row_count), 1).astype(np.float32)
    if problem.is_numeric:
        units[LOG_SCALE:] = 0.3
    slope_units = units * free.slopes
    trend = problem.linear_inputs[:, None] * slope_units / np.maximum(input_rms, 1)[:, None]
    return Weights(bias=units * free.biases, trend=trend.astype(np.float32), network=slope_units)


def _weights_of(params: Weights, start: Weights, gains: Weights) -> Weights:
    """The weights that `params` stand for. The network's last bias stays 0, since the linear model has one."""
    layers = params.network
    network = layers | {
        "last": {"kernel": layers["last"]["kernel"] * gains.network[None], "bias": layers["last"]["bias"] * 0},
        "linear": {"kernel": layers["linear"]["kernel"] * gains.network[None]},
    }
    return Weights(start.bias + gains.bias * params.bias, start.trend + gains.trend * params.trend, network)


def _nonlinear_inputs(problem: Regression, weights: Weights, free: Free, rows: Rows) -> Bool[np.ndarray, " inputs"]:
    """The inputs in which a score test finds a bend, an S-shape or a product with another input."""
    inputs = problem.inputs.take(rows)
    _, gradients = problem.scores_and_gradients(weights.outputs(inputs), problem.targets[rows])
    tested_outputs = 2 if problem.is_numeric else 8
    all_residuals = _standardised(gradients[:, free.slopes][:, :tested_outputs]).clip(-4, 4)
    z = _standardised(inputs.squashed)
    # Each curve is tested without the part that a straight line explains.
    curves = [_standardised(curve - z * (curve * z).mean(0)) for curve in (np.abs(z), np.tanh(2 * z), np.sin(2 * z))]
    product_variances = np.square(z).T @ np.square(z) + 1
    statistics = np.zeros(z.shape[1])
    for residuals in all_residuals.T:
        of_products = np.square((z.T * residuals) @ z) / product_variances
        of_curves = [np.square(residuals @ curve) / len(z) for curve in (z, *curves)]
        statistics = np.max([statistics, of_products.max(1), *of_curves], axis=0)
    varying_inputs = int(z.any(0).sum())
    return statistics > 2 + 3 * np.log(max(varying_inputs, 2))


def _standardised(columns: np.ndarray) -> np.ndarray:
    """A constant column becomes zeros."""
    stds = columns.std(0, dtype=float)
    return ((columns - columns.mean(0, dtype=float)) / np.where(stds > 1e-4, stds, np.inf)).astype(np.float32)


def _initial_network(
    random: np.random.Generator, input_stds: Float[np.ndarray, " inputs"], width: int, outputs: int
) -> Tree:
    """The weights of a `NodeNetwork` whose outputs are 0. `input_stds` are the relative sizes of its first weights."""

    def layer(fan_in: int, fan_out: int, kernel_std: Any, bias_std: float) -> Tree:
        return {
            "kernel": np.float32(kernel_std * random.normal(size=(fan_in, fan_out))),
            "bias": np.float32(bias_std * random.normal(size=fan_out)),
        }

    inputs = len(input_stds)
    return {
        "first": layer(inputs, width, input_stds[:, None] / max(np.linalg.norm(input_stds), 1), 0.5),
        "second": layer(width, width, width**-0.5, 0),
        "last": layer(width, outputs, 0, 0),
        "linear": {"kernel": np.zeros((inputs, outputs), np.float32)},
    }


@functools.partial(jax.jit, static_argnums=0)
def _advance(
    likelihood: Likelihood, state: _State, start: Weights, gains: Weights, settings: _Settings, batches: Tree
) -> _State:
    """One step of Adam for each batch."""
    adam = optax.scale_by_adam(b2=0.99)
    precision = np.float32(regression.bias_precision(len(start.bias), regression.is_numeric(likelihood)))

    def loss(params: Weights, lasso: Array, inputs: Inputs, targets: Array, row_weights: Array) -> Array:
        weights = _weights_of(params, start, gains)
        # Accelerators round float32 products by default, and the fitted weights are used at full precision.
        trend = jnp.dot(inputs.linear, weights.trend, precision="highest")
        outputs = weights.bias[None] + trend + regression.run_network(weights.network, inputs.squashed)
        kernels = {name: layer["kernel"] for name, layer in params.network.items()}
        # A group lasso, which lets the network drop the parents that act linearly or not at all.
        input_norms = sum(jnp.sqrt(jnp.square(kernels[name]).sum(1) + 1e-4) for name in ("first", "linear"))
        squares = sum(jnp.square(kernels[name]).sum() for name in ("second", "last"))
        roughness = jnp.einsum("i,ij,j", weights.bias, precision, weights.bias, precision="highest")
        linear_penalty = roughness / 2 + jnp.log1p(jnp.square(weights.trend / settings.prior)).sum()
        penalty = (lasso * input_norms).sum() + settings.weight_decay * squares / 2 + linear_penalty
        return penalty / settings.rows - (row_weights * likelihood(outputs, targets)).mean()

    def step(state: _State, batch: Tree) -> tuple[_State, None]:
        lasso = settings.lasso * jnp.minimum(state.opt_state.count / settings.lasso_warmup, 1) ** 2
        gradients = jax.grad(loss)(state.params, lasso, *batch)
        updates, opt_state = adam.update(gradients, state.opt_state)
        warmup = opt_state.count / WARMUP
        cosine_decay = (1 + jnp.cos(jnp.pi * opt_state.count / settings.steps)) / 2
        rate = LEARNING_RATE * jnp.minimum(warmup, cosine_decay)
        params = jax.tree.map(lambda old, update: old - rate * update, state.params, updates)
        return _State(params, opt_state, optax.incremental_update(params, state.average, 1 - EMA_DECAY)), None

    state, _ = jax.lax.scan(step, state, batches)
    return state
