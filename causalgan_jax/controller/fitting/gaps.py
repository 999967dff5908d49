"""Correcting a fit for gaps in the causes, by the likelihood of all that was observed.

The complete rows give a first fit, which is biased if a cause goes missing by its effect. The gradient of the right
likelihood is the complete one's, averaged over the gaps' posterior (Fisher's identity). So each row of a batch is
completed by a draw from it: networks propose a few completions, one is chosen by its importance weight, and both the
model and the proposals learn from it (Bornschein and Bengio, 2015). That is much cheaper than the particle filter of
`completion`, which has no learned proposals.
"""

import dataclasses
import functools
import itertools
import math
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
from causalgan_jax.controller.model.network import Controller, apply_network, row
from causalgan_jax.controller.model.sampling import noise_at, uniforms
from causalgan_jax.controller.model.wiring import Columns, Wiring, wires
from causalgan_jax.errors import DataError
from causalgan_jax.graph.dag import Graph
from causalgan_jax.labels.balance import weighted_rows
from causalgan_jax.labels.support import FEW_ROWS
from causalgan_jax.stage import Tree

LEARNING_RATE = 1e-2
PROPOSALS = 4  # completions of each row, from which one is chosen
BLANKET = 24  # the most nodes that a proposal reads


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
        first_rows = known[:, first].sum()
        second_rows = known[:, second].sum()
        if together < min(FEW_ROWS, first_rows / 2, second_rows / 2):
            raise DataError(
                f"{graph.names[first]} is known in {first_rows:,} training rows and {graph.names[second]} in "
                f"{second_rows:,}, but {together} have both, so nothing can be learned of how they are related. If a "
                "person's values are spread over several rows, copy them into each; otherwise take out that edge."
            )


def missing_causes(controller: Controller, codes: Float[np.ndarray, "rows labels"]) -> set[int]:
    """The labels that are missing in a row where one of their descendants is known."""
    is_missing = np.isnan(codes[np.isnan(codes).any(1)]).T
    is_known = controller.padded(~is_missing.T, False).T
    is_gap = is_missing & controller.has_known_descendant(is_known)[: len(is_missing)]
    return set(np.flatnonzero(is_gap.any(1)).tolist())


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
    reduced = dataclasses.replace(controller, rewired=tuple(nodes))
    # Rows are repeated by their weights, and dealt out to epochs that are each shuffled.
    epoch_count = math.ceil(steps * batch_size / len(codes))
    epochs = np.int32(weighted_rows(row_weights, epoch_count * len(codes))).reshape(-1, epoch_count).T
    shuffled = np.random.default_rng(0).permuted(epochs, axis=1).ravel()
    batches = shuffled[: steps * batch_size].reshape(steps, -1)
    return jax.device_get(_train(reduced, params, precisions, controller.padded(codes, np.nan), batches, key))


@functools.partial(jax.jit, static_argnums=0)
def _train(
    controller: Controller, start: Tree, precisions: Corrections, codes: Array, batches: Array, key: Array
) -> Tree:
    steps = len(batches)
    optimizer = optax.adam(optax.warmup_cosine_decay_schedule(0, LEARNING_RATE, steps // 50, steps), b2=0.99)
    blankets = _blankets(controller)

    def weights_of(changes: Corrections) -> Tree:
        bias, trend, table = jax.tree.map(lambda change, precision: change * (precision > 0), changes, precisions)
        last = start["params"]["last"] | {"bias": start["params"]["last"]["bias"] + bias}
        return {
            "params": start["params"] | {"last": last},
            "trend": start["trend"] + trend,
            "table": start["table"] + table,
        }

    def loss(params: Tree, observed: Columns, completed: Columns) -> Array:
        changes, proposals = params
        log_likelihood = _log_likelihood(controller, weights_of(changes), proposals, blankets, observed, completed)
        penalty = sum((precision * change**2).sum() for precision, change in zip(precisions, changes, strict=True))
        return penalty / (2 * len(codes)) - log_likelihood

    def step(state: Tree, inputs: tuple[Array, Array]) -> tuple[Tree, None]:
        params, opt_state = state
        changes, proposals = params
        rows, step_key = inputs
        observed = codes[rows].T
        completed = _completed(controller, weights_of(changes), proposals, blankets, observed, step_key)
        updates, opt_state = optimizer.update(jax.grad(loss)(params, observed, completed), opt_state)
        return (optax.apply_updates(params, updates), opt_state), None

    init_key, steps_key = jax.random.split(key)
    no_changes = jax.tree.map(jnp.zeros_like, precisions)
    params = no_changes, controller.init(init_key, blankets)["params"]
    (params, _), _ = jax.lax.scan(step, (params, optimizer.init(params)), (batches, jax.random.split(steps_key, steps)))
    changes, _ = params
    return weights_of(changes)


def _log_likelihood(
    controller: Controller, weights: Tree, proposals: Tree, blankets: Wiring, observed: Columns, completed: Columns
) -> Array:
    """The mean log-likelihood of the completed rows under the model, plus that of their gaps under the proposals."""
    is_known = ~jnp.isnan(observed)
    is_relevant = controller.has_known_descendant(is_known)
    turns = np.argsort(controller.order)
    is_earlier = turns[blankets.parent] < turns[:, None]

    def of_node(mechanism: Mechanism, index: Array, proposal: Tree, blanket: Wiring, is_earlier: Array) -> Array:
        outputs = controller.node_outputs(weights, mechanism, index, completed)
        code = completed[index]
        # What the proposal saw: only the nodes before it had been completed.
        inputs = jnp.where(is_earlier[None], blanket.read(completed), blanket.read(observed))
        proposal_outputs = jax.lax.stop_gradient(outputs) + apply_network(proposal, inputs, mechanism.outputs)
        under_model = mechanism.log_mass(outputs, code, code)
        under_proposal = ~is_known[index] * mechanism.log_mass(proposal_outputs, code, code)
        return (is_relevant[index] * (under_model + under_proposal)).mean()

    total = jnp.zeros(())
    for mechanism, members in controller.groups.items():
        if not isinstance(mechanism, Imposed):
            of_members = row((proposals, blankets, is_earlier), np.array(members))
            total += jax.vmap(functools.partial(of_node, mechanism))(jnp.array(members), *of_members).sum()
    return total


def _completed(
    controller: Controller, weights: Tree, proposals: Tree, blankets: Wiring, observed: Columns, key: Array
) -> Columns:
    """The rows with their gaps filled: one of PROPOSALS completions, chosen by its importance weight."""
    n = observed.shape[1]
    proposal_key, choice_key = jax.random.split(key)
    uniform, starts = uniforms(controller, jax.random.split(proposal_key, PROPOSALS * n))
    observed = jnp.tile(observed, (1, PROPOSALS))

    def visit(mechanism: Mechanism, outputs: Array, codes: Columns, _index: Array, node: Tree) -> tuple[Array, Array]:
        proposal, blanket, value, start, is_relevant = node
        if isinstance(mechanism, Imposed):
            return jnp.nan_to_num(value), jnp.zeros(len(value))
        adjustment = apply_network(proposal, blanket.read(codes), mechanism.outputs)
        proposal_outputs = outputs + is_relevant[:, None] * adjustment
        drawn = mechanism.draw(proposal_outputs, noise_at(uniform, start, mechanism))
        code = jnp.where(jnp.isnan(value), drawn, value)
        log_proposal = jnp.where(jnp.isnan(value), mechanism.log_mass(proposal_outputs, code, code), 0)
        return code, mechanism.log_mass(outputs, code, code) - log_proposal

    per_node = proposals, blankets, observed, starts, controller.has_known_descendant(~jnp.isnan(observed))
    codes, log_weights = controller.walk(weights, observed, visit, per_node)
    chosen = jax.random.categorical(choice_key, log_weights.sum(0).reshape(PROPOSALS, n).T)
    return codes[:, chosen * n + jnp.arange(n)]


def _blankets(controller: Controller) -> Wiring:
    """What a proposal reads: the nodes nearest to its own, from its parents, children and their parents outward."""
    moral_graph = nx.Graph()
    for index, parents in enumerate(controller.parents):
        family = index, *parents[-BLANKET:]
        moral_graph.add_edges_from(itertools.combinations_with_replacement(family, 2))
    inputs = []
    for index in range(len(controller.nodes)):
        nearest = [other for _, other in itertools.islice(nx.bfs_edges(moral_graph, index), BLANKET)]
        inputs.append([wire for other in nearest for wire in wires(other, controller.nodes[other].label)])
    return Wiring.of(inputs)
