"""Fitting one label to its parents: a generalised linear model by L-BFGS, and a network on top of it by Adam.

The programs take the rows as arguments and pad their shapes, so labels and tables of one kind share them.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import scipy.linalg
import scipy.optimize
from jaxtyping import Array, Bool, Float, Int

from causalgan_jax.controller.model import location_scale
from causalgan_jax.controller.model.network import apply_network
from causalgan_jax.stage import Tree

CHUNK = 2048
STEPS_PER_CALL = 100
LEARNING_RATE, EMA_DECAY = 1e-2, 0.98
WEAK_PRIOR = 1.25  # the scale of a Cauchy prior on each slope, for a standard deviation of its input
ROUGHNESS = 4.0  # the prior precision of the step in a residual's shape from one knot to the next
NETWORK_PRIOR = 0.1  # the same beside a network, where it prunes the slopes
# A group lasso on a network's inputs grows with the root of the rows, or the fourth root if the residuals point to one.
LASSO = 1.2
LASSO_WARMUP = 300  # steps; at full strength from the start, it would silence the network before that had learned
WEIGHT_DECAY = 0.5
SCREENED_ROWS = 20_000

Rows = Int[np.ndarray, " rows"]
Scores = Float[np.ndarray, " rows"]
RowWeights = Float[np.ndarray, " rows"]  # what each row's log-likelihood is multiplied by; 1 on average
Likelihood = Callable[[Array, Array], Array]  # outputs [n, outputs] and targets [n, 2] -> log-likelihoods [n]


def binary(outputs: Array, targets: Array) -> Array:
    return jax.nn.log_sigmoid((2 * targets[:, 0] - 1) * outputs[:, 0])


def categorical(outputs: Array, targets: Array) -> Array:
    return jnp.take_along_axis(jax.nn.log_softmax(outputs), targets[:, :1].astype(int), axis=1)[:, 0]


def density(outputs: Array, targets: Array) -> Array:
    return location_scale.log_density(outputs, targets[:, 0])


def interval(outputs: Array, targets: Array) -> Array:
    return location_scale.interval_log_mass(outputs, targets[:, 0], targets[:, 1])


class Inputs(NamedTuple):
    """A label's parents, padded with zeros to a multiple of eight."""

    linear: Float[np.ndarray, "rows inputs"]
    squashed: Float[np.ndarray, "rows inputs"]

    def take(self, rows: Any) -> "Inputs":
        return Inputs(self.linear[rows], self.squashed[rows])


class Weights(NamedTuple):
    """One label's outputs are `bias + linear inputs @ trend + network(squashed inputs)`."""

    bias: Float[np.ndarray, " outputs"]
    trend: Float[np.ndarray, "inputs outputs"]
    network: Tree = None

    def outputs(self, inputs: Inputs) -> Float[np.ndarray, "rows outputs"]:
        return self.bias + inputs.linear @ self.trend + self.network_outputs(inputs)

    def network_outputs(self, inputs: Inputs) -> Any:
        return 0 if self.network is None else chunked(functools.partial(_network, self.network), inputs.squashed)


class Free(NamedTuple):
    """Which weights a fit may change."""

    biases: Bool[np.ndarray, " outputs"]
    slopes: Bool[np.ndarray, " outputs"]
    prior: float = WEAK_PRIOR


@dataclasses.dataclass(frozen=True)
class Regression:
    """One label's rows, and its likelihood."""

    likelihood: Likelihood
    inputs: Inputs
    targets: Float[np.ndarray, "rows 2"]
    linear_inputs: Bool[np.ndarray, " inputs"]  # those that the linear model uses
    row_weights: RowWeights

    @property
    def is_numeric(self) -> bool:
        return self.likelihood in (density, interval)

    def scores(self, outputs: Float[np.ndarray, "rows outputs"], rows: Any) -> Scores:
        """The log-likelihood of each of these rows."""
        return chunked(functools.partial(_scores, self.likelihood), outputs, self.targets[rows])[0].astype(float)

    def fit_linear(self, start: Weights, free: Free, rows: Rows) -> Weights:
        """The posterior mode of the free biases and slopes, with the network held fixed."""
        inputs, targets, n = self.inputs.take(rows), self.targets[rows], len(rows)
        used, fixed = np.flatnonzero(self.linear_inputs), start.outputs(inputs)
        design, units = np.column_stack([np.ones(n, np.float32), inputs.linear[:, used]]), self._units(start, n)
        # In these coordinates the objective is nearly round, so a few iterations suffice.
        row_weights = self.row_weights[rows]
        gram = (design.T * row_weights) @ design + np.eye(len(used) + 1) * min(free.prior**-2, 50)
        whiten = scipy.linalg.solve_triangular(np.linalg.cholesky(gram / n), np.eye(len(gram)), lower=True).T
        mask = np.vstack([free.biases, *[free.slopes] * len(used)])

        def change(vector: np.ndarray) -> np.ndarray:
            rounded = np.zeros(mask.shape)
            rounded[mask] = vector
            return whiten @ rounded * units

        def objective(vector: np.ndarray) -> tuple[float, np.ndarray]:
            step = change(vector)
            outputs = fixed + design @ step.astype(np.float32)
            scores, gradients = chunked(functools.partial(_scores, self.likelihood), outputs, targets)
            penalty, pull = self._penalty(start.bias + step[0], start.trend[used] + step[1:], free.prior)
            gradient = whiten.T @ (pull - design.T @ (np.float32(row_weights[:, None]) * gradients)) * units
            return (penalty - row_weights @ scores) / n, gradient[mask] / n

        options = {"maxiter": 60, "gtol": 0.02 / n**0.5, "ftol": 0.002 / n}
        found = scipy.optimize.minimize(objective, np.zeros(mask.sum()), jac=True, method="L-BFGS-B", options=options)
        step, trend = change(found.x).astype(np.float32), start.trend.copy()
        trend[used] += step[1:]
        return start._replace(bias=start.bias + step[0], trend=trend)

    def train_network(
        self, start: Weights, free: Free, rows: Rows, width: int, steps: int, batch_size: int, seed: int
    ) -> Iterator[Weights]:
        """The running average of the weights after each STEPS_PER_CALL steps. The network acts on the free slopes."""
        random, (inputs, outputs) = np.random.default_rng(seed), start.trend.shape
        # The network works in units of the residual's spread, which may be tiny beside the label's own.
        units = np.minimum(self._units(start, len(rows)), 1).astype(np.float32)
        if self.is_numeric:
            units[location_scale.LOG_SCALE :] = 0.3
        sizes = np.sqrt(np.square(self.inputs.linear[rows[:: len(rows) // 4096 + 1]]).mean(0))
        rates = self.linear_inputs[:, None] * (units * free.slopes) / np.maximum(sizes, 1)[:, None]
        gains = Weights(units * free.biases, rates.astype(np.float32), units * free.slopes)
        is_likely = self._screen(start, free, rows[:SCREENED_ROWS])
        spreads = (sizes > 0) * np.where(is_likely, 1, 0.3)
        network = {
            "first": _layer(random, inputs, width, spreads[:, None] / max(np.linalg.norm(spreads), 1), 0.5),
            "second": _layer(random, width, width, width**-0.5, 0),
            "last": _layer(random, width, outputs, 0, 0),
            "linear": {"kernel": np.zeros((inputs, outputs), np.float32)},
        }
        params = Weights(np.zeros_like(start.bias), np.zeros_like(start.trend), network)
        zeros = jax.tree.map(np.zeros_like, params)
        state = params, optax.ScaleByAdamState(np.int32(0), zeros, zeros), params
        lasso = LASSO * len(rows) ** np.where(is_likely, 0.25, 0.5)
        warmup = np.where(is_likely, LASSO_WARMUP, min(LASSO_WARMUP, len(rows) / 6))
        settings = tuple(
            map(np.float32, (len(rows), steps, min(free.prior, NETWORK_PRIOR), WEIGHT_DECAY, lasso, warmup))
        )
        for _ in range(steps // STEPS_PER_CALL):
            epochs = -(-STEPS_PER_CALL * batch_size // len(rows))
            order = random.permuted(np.tile(rows, (epochs, 1)), axis=1).ravel()[: STEPS_PER_CALL * batch_size]
            order = order.reshape(STEPS_PER_CALL, -1)
            batches = self.inputs.take(order), self.targets[order], np.float32(self.row_weights[order])
            state = _advance(self.likelihood, state, start._replace(network=None), gains, settings, batches)
            yield _actual(start, gains, jax.device_get(state[2]))

    def _screen(self, weights: Weights, free: Free, rows: Rows) -> Bool[np.ndarray, " inputs"]:
        """The inputs in which a score test finds a bend, an S-shape or a product with another input."""
        inputs = self.inputs.take(rows)
        gradients = chunked(functools.partial(_scores, self.likelihood), weights.outputs(inputs), self.targets[rows])[1]
        z = _standardised(inputs.squashed)
        curves = [_standardised(own - z * (own * z).mean(0)) for own in (np.abs(z), np.tanh(2 * z), np.sin(2 * z))]
        variances, statistics = np.square(z).T @ np.square(z) + 1, np.zeros(z.shape[1])
        for residuals in _standardised(gradients[:, free.slopes][:, : 2 if self.is_numeric else 8]).clip(-4, 4).T:
            products = np.square((z.T * residuals) @ z) / variances
            singles = [np.square(residuals @ own) / len(z) for own in (z, *curves)]
            statistics = np.max([statistics, products.max(1), *singles], axis=0)
        return statistics > 2 + 3 * np.log(max(int(z.any(0).sum()), 2))

    def _units(self, weights: Weights, rows: int) -> Float[np.ndarray, " outputs"]:
        """For each output, about the inverse root of a row's Fisher information."""
        if not self.is_numeric:
            return np.full(len(weights.bias), 1 + max(len(weights.bias), 2) ** 0.5)
        shares = np.exp(-(location_scale.KNOTS**2) / 2) * np.gradient(location_scale.KNOTS) / 2.5
        spread = np.exp(max(weights.bias[location_scale.LOG_SCALE], -10))
        return np.array([spread, 0.7, *(2 * shares + 0.01 + 2 * ROUGHNESS / rows) ** -0.5])

    def _penalty(self, bias: np.ndarray, slopes: np.ndarray, prior: float) -> tuple[float, np.ndarray]:
        """The negative log-prior, and its gradient in the biases and then the slopes."""
        pull = _bias_precision(len(bias), self.is_numeric) @ bias
        value = bias @ pull / 2 + np.log1p(np.square(slopes / prior)).sum()
        return value, np.vstack([pull, 2 * slopes / (prior**2 + slopes**2)])


def chunked(function: Callable[..., Any], *arrays: np.ndarray) -> Any:
    """Like `in_chunks`, but with NumPy results, and in a smaller size for few rows."""
    n = len(arrays[0])
    size = CHUNK if n > CHUNK // 2 else CHUNK // 8
    padded = [np.concatenate([array, np.zeros((-n % size, *array.shape[1:]))], dtype=np.float32) for array in arrays]
    parts = [function(*(array[at : at + size] for array in padded)) for at in range(0, n, size)]
    return jax.tree.map(lambda *own: np.concatenate([np.asarray(part) for part in own])[:n], *parts)


@functools.cache
def _bias_precision(outputs: int, is_numeric: bool) -> Float[np.ndarray, "outputs outputs"]:
    if not is_numeric:
        return np.eye(outputs) / 100  # so that a value which no row has keeps a finite logit
    knots = np.eye(outputs)[location_scale.SHAPE]
    differences = np.vstack([np.diff(knots, axis=0), knots[len(knots) // 2]])
    return ROUGHNESS * differences.T @ differences


def _standardised(columns: np.ndarray) -> np.ndarray:
    """A constant column becomes zeros."""
    spreads = columns.std(0, dtype=float)
    return ((columns - columns.mean(0, dtype=float)) / np.where(spreads > 1e-4, spreads, np.inf)).astype(np.float32)


def _layer(random: np.random.Generator, inputs: int, outputs: int, kernel: Any, bias: float) -> Tree:
    return {
        "kernel": np.float32(kernel * random.normal(size=(inputs, outputs))),
        "bias": np.float32(bias * random.normal(size=outputs)),
    }


def _actual(start: Weights, gains: Weights, params: Weights) -> Weights:
    """The weights that `params` stand for: Adam moves them in units of `gains`, which are zero where they are fixed."""
    network, gain = params.network, gains.network
    last = {"kernel": network["last"]["kernel"] * gain[None], "bias": network["last"]["bias"] * 0}
    network = network | {"last": last, "linear": {"kernel": network["linear"]["kernel"] * gain[None]}}
    return Weights(start.bias + gains.bias * params.bias, start.trend + gains.trend * params.trend, network)


@functools.partial(jax.jit, static_argnums=0)
def _scores(likelihood: Likelihood, outputs: Array, targets: Array) -> tuple[Array, Array]:
    """Each row's log-likelihood, and its gradient in the row's outputs."""
    scores, pull_back = jax.vjp(lambda outputs: likelihood(outputs, targets), outputs)
    return scores, pull_back(jnp.ones_like(scores))[0]


@jax.jit
def _network(network: Tree, inputs: Array) -> Array:
    return apply_network(network, inputs, len(network["last"]["bias"]))


@functools.partial(jax.jit, static_argnums=0)
def _advance(
    likelihood: Likelihood, state: Tree, start: Weights, gains: Weights, settings: Tree, batches: Tree
) -> Tree:
    rows, steps, prior, weight_decay, lasso, warmup = settings
    adam = optax.scale_by_adam(b2=0.99)
    precision = np.float32(_bias_precision(len(start.bias), likelihood in (density, interval)))

    def loss(params: Weights, strength: Array, inputs: Inputs, targets: Array, row_weights: Array) -> Array:
        weights, kernels = _actual(start, gains, params), {name: own["kernel"] for name, own in params.network.items()}
        # Accelerators round float32 products by default, and the fitted weights are used at full precision.
        trend = jnp.dot(inputs.linear, weights.trend, precision="highest")
        outputs = weights.bias[None] + trend + _network(weights.network, inputs.squashed)
        # A group lasso, which lets the network drop the parents that act linearly or not at all.
        norms = sum(jnp.sqrt(jnp.square(kernels[name]).sum(1) + 1e-4) for name in ("first", "linear"))
        squares = sum(jnp.square(kernels[name]).sum() for name in ("second", "last"))
        roughness = jnp.einsum("i,ij,j", weights.bias, precision, weights.bias, precision="highest")
        log_prior = roughness / 2 + jnp.log1p(jnp.square(weights.trend / prior)).sum()
        penalty = (strength * norms).sum() + weight_decay * squares / 2 + log_prior
        return penalty / rows - (row_weights * likelihood(outputs, targets)).mean()

    def step(state: Tree, batch: Tree) -> tuple[Tree, None]:
        params, opt_state, average = state
        updates, opt_state = adam.update(
            jax.grad(loss)(params, lasso * jnp.minimum(opt_state.count / warmup, 1) ** 2, *batch), opt_state
        )
        rate = LEARNING_RATE * jnp.minimum(opt_state.count / 30, (1 + jnp.cos(jnp.pi * opt_state.count / steps)) / 2)
        params = jax.tree.map(lambda old, update: old - rate * update, params, updates)
        return (params, opt_state, optax.incremental_update(params, average, 1 - EMA_DECAY)), None

    return jax.lax.scan(step, state, batches)[0]
