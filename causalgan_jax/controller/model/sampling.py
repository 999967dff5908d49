"""Drawing labels, and replaying their noise under an intervention."""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from causalgan_jax.arrays.shapes import Codes
from causalgan_jax.controller.model.imposed import Distribution, Lookup
from causalgan_jax.controller.model.mechanisms import Mechanism, Noise
from causalgan_jax.controller.model.network import Controller
from causalgan_jax.controller.model.wiring import Columns
from causalgan_jax.stage import Tree


class Draw(NamedTuple):
    """Drawn individuals."""

    codes: Codes  # with a column for every node, hidden ones included
    noise: Noise  # of the labels' own mechanisms, one after the other
    log_weight: Float[Array, " n"]  # the likelihood of the bounds that were observed rather than set


def draw(
    controller: Controller,
    params: Tree,
    keys: Array,
    low: Float[ArrayLike, "#n labels"],
    high: Float[ArrayLike, "#n labels"],
    is_set: Bool[ArrayLike, "#n labels"],
) -> Draw:
    """Draws each label within its bounds, given its parents, with noise that explains the result.

    Without bounds this is plain sampling; with every label known it is abduction; in between, it is
    likelihood weighting. A label that is set takes its value, and its noise is drawn from the prior.
    """

    def as_columns(array: ArrayLike, for_hidden_nodes: float) -> Columns:
        if np.ndim(array):
            array = controller.padded(array, for_hidden_nodes, jnp)
        return jnp.broadcast_to(array, (len(keys), len(controller.nodes))).T

    uniform, starts = uniforms(controller, keys)
    bounds = as_columns(low, -np.inf), as_columns(high, np.inf)
    is_set = as_columns(is_set, False)
    evidence = jnp.where(is_set, -jnp.inf, bounds[0]), jnp.where(is_set, jnp.inf, bounds[1])

    def visit(mechanism: Mechanism, outputs: Array, _codes: Columns, _index: Array, node: Tree) -> tuple[Array, Tree]:
        node_bounds, (observed_low, observed_high), start = node
        codes, noise = mechanism.draw_within(outputs, observed_low, observed_high, noise_at(uniform, start, mechanism))
        log_mass = mechanism.log_mass(outputs, observed_low, observed_high)
        return jnp.clip(codes, *node_bounds), (noise[:, 0], log_mass)

    blank = jnp.zeros((len(controller.nodes), len(keys)))
    codes, (first_noise, log_masses) = controller.walk(params, blank, visit, (bounds, evidence, starts))

    # The walk returns one number of noise for each node. Wider noise is worked out again, so that none is padded.
    blocks = [first_noise]
    noise_rows = {index: [index] for index in range(len(controller.nodes))}  # in the concatenated blocks
    for mechanism, members in controller.groups.items():
        size = mechanism.noise_size
        if size > 1:
            group_uniform = uniform[starts[members, None] + np.arange(size)[None]].swapaxes(1, 2)
            group_low, group_high = (bound[np.array(members)] for bound in evidence)
            outputs = controller.group_outputs(params, mechanism, codes)
            noise = jax.vmap(mechanism.noise_within)(outputs, group_low, group_high, group_uniform)
            rows = sum(map(len, blocks)) + np.arange(len(members) * size).reshape(-1, size)
            blocks.append(noise.swapaxes(1, 2).reshape(-1, len(keys)))
            noise_rows |= dict(zip(members, rows.tolist(), strict=True))
    label_noise = jnp.concatenate(blocks)[_rows_of_labels(controller, noise_rows)]
    return Draw(codes.T, label_noise.T, log_masses.sum(0))


def _rows_of_labels(controller: Controller, noise_rows: dict[int, list[int]]) -> Int[np.ndarray, " noise"]:
    """Picks the labels' noise from that of all nodes, in the layout that it has when nothing is imposed."""
    rows = []
    for index, node in enumerate(controller.nodes[: len(controller.labels)]):
        if isinstance(node.mechanism, Lookup):  # a function keeps the noise of the natural value
            rows += noise_rows[node.parents[0]]
        elif isinstance(node.mechanism, Distribution):  # its one number is repeated to fill the label's place
            rows += noise_rows[index] * controller.fitted[index].mechanism.noise_size
        else:
            rows += noise_rows[index]
    return np.array(rows)


def uniforms(controller: Controller, keys: Array) -> tuple[Float[Array, "numbers n"], Int[np.ndarray, " nodes"]]:
    """Each individual's random numbers, and where each node's begin."""
    sizes = np.ones(len(controller.nodes), np.int32)
    for node in (*controller.fitted, *controller.nodes):
        sizes[node.noise] = max(sizes[node.noise], node.mechanism.noise_size)
    if controller.padded_noise:
        sizes[:] = sizes.max()
    starts = np.cumsum([0, *sizes])
    uniform = jax.vmap(lambda key: jax.random.uniform(key, (starts[-1],), minval=2**-24), out_axes=1)(keys)
    return uniform, starts[[node.noise for node in controller.nodes]]


def noise_at(numbers: Float[Array, "numbers n"], start: Array, mechanism: Mechanism) -> Noise:
    return jax.lax.dynamic_slice_in_dim(numbers, start, mechanism.noise_size).T


def draw_under(
    controller: Controller, params: Tree, keys: Array, values: Codes, is_set: Bool[Array, "n labels"]
) -> Codes:
    """Draws labels, with a different intervention for each example."""
    low = jnp.where(is_set, values, -jnp.inf)
    high = jnp.where(is_set, values, jnp.inf)
    return draw(controller, params, keys, low, high, is_set).codes[:, : len(controller.labels)]


def replay(
    controller: Controller, params: Tree, factual: Codes, noise: Noise, values: Codes, is_set: Bool[Array, "n labels"]
) -> Codes:
    """The labels that the same noise gives when some are set to `values`. Nodes beyond the labels must be set."""
    chex.assert_shape([factual, values, is_set], (len(factual), len(controller.nodes)))
    chex.assert_shape(noise, (len(factual), controller.noise_size))
    # Every mechanism's branch is traced, so there must be enough numbers for the widest, even a hidden cause's.
    widest = max(node.mechanism.noise_size for node in controller.nodes)
    numbers = jnp.pad(noise.T, ((0, max(widest - controller.noise_size, 0)), (0, 0)))

    def visit(mechanism: Mechanism, outputs: Array, codes: Columns, index: Array, node: Tree) -> tuple[Array, None]:
        before, start, wiring, value, is_set = node
        factual_outputs = controller.node_outputs(params, mechanism, index, factual.T)
        natural = mechanism.counterfactual(factual_outputs, outputs, noise_at(numbers, start, mechanism), before)
        # A label whose parents are as they were is copied, so rounding can never move it.
        parents_changed = (wiring.linear(codes) != wiring.linear(factual.T)).any(1)
        natural = jnp.where(parents_changed, natural, before)
        return jnp.where(is_set, value, natural), None

    starts = controller.padded(controller.noise_starts[:-1], 0)
    per_node = factual.T, starts, controller.wiring, values.T, is_set.T
    codes, _ = controller.walk(params, jnp.zeros_like(factual.T, jnp.float32), visit, per_node)
    return codes.T
