"""Correcting a fit for gaps in the causes, by the likelihood of all that was observed.

The complete rows give a first fit, which is biased if a cause goes missing by its effect. The gradient of the right
likelihood is the complete one's, averaged over the gaps' posterior (Fisher's identity). So each row of a batch is
completed by a draw from it: networks propose a few completions, one is chosen by its importance weight, and both the
model and the proposals learn from it (Bornschein and Bengio, 2015). That is much cheaper than `completion`, which has
no time to learn proposals.
"""

import dataclasses
import functools
import itertools
from collections.abc import Collection
from typing import NamedTuple

import jax
import jax.numpy as jnp
import networkx as nx
import numpy as np
import optax
from jaxtyping import Array, Float

from causalgan_jax.controller.fitting.regression import RowWeights
from causalgan_jax.controller.model.imposed import Imposed
from causalgan_jax.controller.model.mechanisms import Mechanism, Outputs, Values
from causalgan_jax.controller.model.network import Controller, apply_network
from causalgan_jax.controller.model.sampling import noise_at, uniforms
from causalgan_jax.controller.model.wiring import Columns, Wiring, wires
from causalgan_jax.errors import DataError
from causalgan_jax.graph.dag import Graph
from causalgan_jax.labels.balance import weighted_rows
from causalgan_jax.labels.support import FEW_ROWS
from causalgan_jax.stage import Tree

LEARNING_RATE = 1e-2
PROPOSALS = 4


class Corrections(NamedTuple):
    """An array like each of the weights that may change. The networks stay as the complete rows made them."""

    bias: Float[np.ndarray, "nodes outputs"]
    trend: Float[np.ndarray, "nodes inputs outputs"]
    table: Float[np.ndarray, " entries"]


@dataclasses.dataclass(frozen=True)
class _Observed(Imposed):
    """Stands in for a node that no gap concerns, which then costs nothing."""

    levels = None

    def value(self, outputs: Outputs, noise: Outputs) -> Values:
        return jnp.zeros(len(outputs))

    def log_mass(self, outputs: Outputs, low: Values, high: Values) -> Values:
        return jnp.zeros(len(outputs))


jax.tree_util.register_static(_Observed)


def require_joint_rows(graph: Graph, codes: Float[np.ndarray, "rows labels"]) -> None:
    """Refuses a table that all but never records a label with its cause. The fit would find no effect there."""
    known = ~np.isnan(codes)
    edges = [(cause, effect) for effect, causes in enumerate(graph.parents) for cause in causes]
    pairs = [pair for shared in graph.confounders for pair in itertools.combinations(shared, 2)]
    for first, second in edges + pairs:
        together = int(np.sum(known[:, first] & known[:, second]))
        alone = known[:, first].sum(), known[:, second].sum()
        if together < min(FEW_ROWS, min(alone) / 2):
            raise DataError(
                f"{graph.names[first]} is known in {alone[0]:,} training rows and {graph.names[second]} in "
                f"{alone[1]:,}, but {together} have both, so nothing can be learned of how they are related. If a "
                "person's values are spread over several rows, copy them into each; otherwise take out that edge."
            )


def missing_causes(controller: Controller, codes: Float[np.ndarray, "rows labels"]) -> set[int]:
    """The labels that are missing in a row where one of their descendants is known."""
    gaps = np.isnan(codes[np.isnan(codes).any(1)])
    below = controller.ancestry[: codes.shape[1], : codes.shape[1]]
    return set(np.flatnonzero((gaps & (~gaps @ below.T > 0)).any(0)).tolist())


def corrected(
    controller: Controller,
    params: Tree,
    precisions: Corrections,
    affected: Collection[int],
    codes: Float[np.ndarray, "rows labels"],
    row_weights: RowWeights,
    steps: int,
    batch_size: int,
    key: Array,
) -> Tree:
    """The weights after changes to the `affected` nodes, under a normal prior. A precision of 0 allows no change."""
    nodes = (
        node if index in affected else node._replace(parents=(), mechanism=_Observed())
        for index, node in enumerate(controller.fitted)
    )
    count = -(-steps * batch_size // len(codes))
    epochs = np.int32(weighted_rows(row_weights, count * len(codes))).reshape(-1, count).T
    batches = np.random.default_rng(0).permuted(epochs, axis=1).ravel()[: steps * batch_size].reshape(steps, -1)
    reduced = dataclasses.replace(controller, rewired=tuple(nodes))
    return jax.device_get(_train(reduced, params, precisions, controller.padded(codes, np.nan), batches, key))


@functools.partial(jax.jit, static_argnums=0)
def _train(
    controller: Controller, start: Tree, precisions: Corrections, codes: Array, batches: Array, key: Array
) -> Tree:
    steps, blankets = len(batches), _blankets(controller)
    optimizer = optax.adam(optax.warmup_cosine_decay_schedule(0, LEARNING_RATE, steps // 50, steps), b2=0.99)
    turns = np.argsort(controller.order)
    is_earlier = turns[blankets.parent] < turns[:, None]

    def weights_of(changes: Corrections) -> Tree:
        bias, trend, table = jax.tree.map(lambda change, precision: change * (precision > 0), changes, precisions)
        last = start["params"]["last"] | {"bias": start["params"]["last"]["bias"] + bias}
        return {
            "params": start["params"] | {"last": last},
            "trend": start["trend"] + trend,
            "table": start["table"] + table,
        }

    def loss(params: Tree, seen: Columns, full: Columns) -> Array:
        (changes, proposals), known = params, ~jnp.isnan(seen)
        weights, total = weights_of(changes), jnp.zeros(())
        # A missing value with no observed descendant sums out of the likelihood.
        counted = controller.ancestry @ known > 0

        def log_masses(mechanism: Mechanism, index: Array, proposal: Tree, blanket: Wiring, is_earlier: Array) -> Array:
            outputs, code = controller.node_outputs(weights, mechanism, index, full), full[index]
            # What the proposal saw: only the nodes before it had been completed.
            inputs = jnp.where(is_earlier[None], blanket.read(full), blanket.read(seen))
            proposed = jax.lax.stop_gradient(outputs) + apply_network(proposal, inputs, mechanism.outputs)
            both = mechanism.log_mass(outputs, code, code) + ~known[index] * mechanism.log_mass(proposed, code, code)
            return (counted[index] * both).mean()

        for mechanism, members in controller.groups.items():
            if not isinstance(mechanism, Imposed):
                own = np.array(members)
                parts = jax.tree.map(lambda stack, own=own: stack[own], (proposals, blankets, is_earlier))
                total -= jax.vmap(functools.partial(log_masses, mechanism))(jnp.asarray(own), *parts).sum()
        log_prior = sum((precision * change**2).sum() for precision, change in zip(precisions, changes, strict=True))
        return total + log_prior / (2 * len(codes))

    def step(state: Tree, inputs: tuple[Array, Array]) -> tuple[Tree, None]:
        (params, opt_state), seen = state, codes[inputs[0]].T
        full = _completed(controller, weights_of(params[0]), params[1], blankets, seen, inputs[1])
        updates, opt_state = optimizer.update(jax.grad(loss)(params, seen, full), opt_state)
        return (optax.apply_updates(params, updates), opt_state), None

    first, second = jax.random.split(key)
    params = jax.tree.map(jnp.zeros_like, precisions), controller.init(first, blankets)["params"]
    state = jax.lax.scan(step, (params, optimizer.init(params)), (batches, jax.random.split(second, steps)))[0]
    return weights_of(state[0][0])


def _completed(
    controller: Controller, weights: Tree, proposals: Tree, blankets: Wiring, seen: Columns, key: Array
) -> Columns:
    n, (first, second) = seen.shape[1], jax.random.split(key)
    uniform, starts = uniforms(controller, jax.random.split(first, PROPOSALS * n))
    seen = jnp.tile(seen, (1, PROPOSALS))

    def visit(mechanism: Mechanism, outputs: Array, codes: Columns, _: Array, own: Tree) -> tuple[Array, Array]:
        layers, blanket, value, start, matters = own
        if isinstance(mechanism, Imposed):
            return jnp.nan_to_num(value), jnp.zeros(len(value))
        proposal = outputs + matters[:, None] * apply_network(layers, blanket.read(codes), mechanism.outputs)
        free = jnp.full(len(value), jnp.inf)
        drawn = mechanism.draw_within(proposal, -free, free, noise_at(uniform, start, mechanism))[0]
        code = jnp.where(jnp.isnan(value), drawn, value)
        proposed = jnp.where(jnp.isnan(value), mechanism.log_mass(proposal, code, code), 0)
        return code, mechanism.log_mass(outputs, code, code) - proposed

    per_node = proposals, blankets, seen, starts, controller.ancestry @ ~jnp.isnan(seen) > 0
    codes, log_weights = controller.walk(weights, seen, visit, per_node)
    chosen = jax.random.categorical(second, log_weights.sum(0).reshape(PROPOSALS, n).T)
    return codes[:, chosen * n + jnp.arange(n)]


def _blankets(controller: Controller, limit: int = 24) -> Wiring:
    """What a proposal reads: the nodes nearest to its own, from its parents, children and their parents outward."""
    moral = nx.Graph()
    for index, parents in enumerate(controller.parents):
        moral.add_edges_from(itertools.combinations_with_replacement((index, *parents[-limit:]), 2))
    nearest = (itertools.islice(nx.bfs_edges(moral, index), limit) for index in range(len(controller.nodes)))
    return Wiring.of(
        [[wire for _, other in near for wire in wires(other, controller.nodes[other].label)] for near in nearest]
    )
