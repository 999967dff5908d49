"""Fitting one label to its parents: a generalised linear model, by L-BFGS.

The programs take the rows as arguments and pad their shapes, so labels and tables of one kind share them.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg
import scipy.optimize
from jaxtyping import Array, Bool, Float, Int

from causalgan_jax.controller.model import location_scale
from causalgan_jax.controller.model.network import apply_network
from causalgan_jax.stage import Tree

CHUNK = 2048
WEAK_PRIOR = 1.25  # the scale of a Cauchy prior on each slope, for a standard deviation of its input
ROUGHNESS = 4.0  # the prior precision of the step in a residual's shape from one knot to the next

Rows = Int[np.ndarray, " rows"]
Scores = Float[np.ndarray, " rows"]
RowWeights = Float[np.ndarray, " rows"]  # what each row's log-likelihood is multiplied by; 1 on average
# outputs [n, outputs] and targets [n, 2] -> log-likelihoods [n]. A target is a latent interval, or one code twice.
Likelihood = Callable[[Array, Array], Array]


def binary(outputs: Array, targets: Array) -> Array:
    return jax.nn.log_sigmoid((2 * targets[:, 0] - 1) * outputs[:, 0])


def categorical(outputs: Array, targets: Array) -> Array:
    return jnp.take_along_axis(jax.nn.log_softmax(outputs), targets[:, :1].astype(int), axis=1)[:, 0]


def density(outputs: Array, targets: Array) -> Array:
    return location_scale.log_density(outputs, targets[:, 0])


def interval(outputs: Array, targets: Array) -> Array:
    return location_scale.interval_log_mass(outputs, targets[:, 0], targets[:, 1])


def is_numeric(likelihood: Likelihood) -> bool:
    """Whether its outputs are those of `LocationScale`, and no logits."""
    return likelihood in (density, interval)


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
        if self.network is None:
            return 0
        return chunked(functools.partial(run_network, self.network), inputs.squashed)


class Free(NamedTuple):
    """Which outputs' weights a fit may change, and the scale of the slopes' prior."""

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
        return is_numeric(self.likelihood)

    def scores(self, outputs: Float[np.ndarray, "rows outputs"], rows: Any) -> Scores:
        """The log-likelihood of each of these rows."""
        scores, _ = self.scores_and_gradients(outputs, self.targets[rows])
        return scores.astype(float)

    def scores_and_gradients(self, outputs: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's log-likelihood, and its gradient in the row's outputs."""
        return chunked(functools.partial(_scores_and_gradients, self.likelihood), outputs, targets)

    def fit_linear(self, start: Weights, free: Free, rows: Rows) -> Weights:
        """The posterior mode of the free biases and slopes, with the network held fixed."""
        n = len(rows)
        inputs = self.inputs.take(rows)
        targets = self.targets[rows]
        row_weights = self.row_weights[rows]
        start_outputs = start.outputs(inputs)
        used = np.flatnonzero(self.linear_inputs)
        design = np.column_stack([np.ones(n, np.float32), inputs.linear[:, used]])
        is_free = np.vstack([free.biases, *[free.slopes] * len(used)])
        # The search is in whitened coordinates, where the objective is nearly round and a few iterations suffice.
        gram = (design.T * row_weights) @ design + np.eye(len(used) + 1) * min(free.prior**-2, 50)
        whitening = scipy.linalg.solve_triangular(np.linalg.cholesky(gram / n), np.eye(len(gram)), lower=True).T
        units = self.units(start, n)

        def change_at(point: np.ndarray) -> np.ndarray:
            """The change to the biases, in the first row, and to the slopes."""
            whitened = np.zeros(is_free.shape)
            whitened[is_free] = point
            return whitening @ whitened * units

        def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
            change = change_at(point)
            scores, gradients = self.scores_and_gradients(start_outputs + design @ change.astype(np.float32), targets)
            score_gradient = design.T @ (np.float32(row_weights[:, None]) * gradients)
            bias = start.bias + change[0]
            slopes = start.trend[used] + change[1:]
            penalty, penalty_gradient = self._penalty(bias, slopes, free.prior)
            gradient = whitening.T @ (penalty_gradient - score_gradient) * units
            return (penalty - row_weights @ scores) / n, gradient[is_free] / n

        options = {"maxiter": 60, "gtol": 0.02 / n**0.5, "ftol": 0.002 / n}
        origin = np.zeros(is_free.sum())
        optimum = scipy.optimize.minimize(objective, origin, jac=True, method="L-BFGS-B", options=options)
        change = change_at(optimum.x).astype(np.float32)
        trend = start.trend.copy()
        trend[used] += change[1:]
        return start._replace(bias=start.bias + change[0], trend=trend)

    def units(self, weights: Weights, row_count: int) -> Float[np.ndarray, " outputs"]:
        """For each output, about the inverse root of a row's Fisher information."""
        if not self.is_numeric:
            return np.full(len(weights.bias), 1 + max(len(weights.bias), 2) ** 0.5)
        residual_scale = np.exp(max(weights.bias[location_scale.LOG_SCALE], -10))
        # The share of normal residuals that lie near each knot.
        shares = np.exp(-(location_scale.KNOTS**2) / 2) * np.gradient(location_scale.KNOTS) / 2.5
        shape_information = 2 * shares + 0.01 + 2 * ROUGHNESS / row_count
        return np.array([residual_scale, 0.7, *shape_information**-0.5])

    def _penalty(self, bias: np.ndarray, slopes: np.ndarray, prior: float) -> tuple[float, np.ndarray]:
        """The negative log-prior, and its gradient in the biases and then the slopes."""
        bias_gradient = bias_precision(len(bias), self.is_numeric) @ bias
        slope_gradient = 2 * slopes / (prior**2 + slopes**2)
        value = bias @ bias_gradient / 2 + np.log1p(np.square(slopes / prior)).sum()
        return value, np.vstack([bias_gradient, slope_gradient])


def chunked(function: Callable[..., Any], *arrays: np.ndarray) -> Any:
    """Like `in_chunks`, but with NumPy results, and in a smaller size for few rows."""
    n = len(arrays[0])
    size = CHUNK if n > CHUNK // 2 else CHUNK // 8
    padded = [np.concatenate([array, np.zeros((-n % size, *array.shape[1:]))], dtype=np.float32) for array in arrays]
    results = [function(*(array[start : start + size] for array in padded)) for start in range(0, n, size)]
    return jax.tree.map(lambda *parts: np.concatenate([np.asarray(part) for part in parts])[:n], *results)


@functools.cache
def bias_precision(outputs: int, is_numeric: bool) -> Float[np.ndarray, "outputs outputs"]:
    """The precision of the biases' normal prior. A residual's shape is a random walk from 0 at the middle knot."""
    if not is_numeric:
        return np.eye(outputs) / 100  # so that a value which no row has keeps a finite logit
    knots = np.eye(outputs)[location_scale.SHAPE]
    differences = np.vstack([np.diff(knots, axis=0), knots[len(knots) // 2]])
    return ROUGHNESS * differences.T @ differences


@jax.jit
def run_network(network: Tree, inputs: Array) -> Array:
    return apply_network(network, inputs, len(network["last"]["bias"]))


@functools.partial(jax.jit, static_argnums=0)
def _scores_and_gradients(likelihood: Likelihood, outputs: Array, targets: Array) -> tuple[Array, Array]:
    scores, vjp = jax.vjp(lambda outputs: likelihood(outputs, targets), outputs)
    (gradients,) = vjp(jnp.ones_like(scores))
    return scores, gradients
