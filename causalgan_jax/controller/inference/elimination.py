"""Exact inference by variable elimination, in logarithms so that rare evidence cannot underflow.

One compiled program computes every factor, and takes the query as an argument. The small tables are then summed with
the array library `xp`. With NumPy, a new query compiles nothing.
"""

import functools
import math
from types import ModuleType
from typing import NamedTuple

import jax
import jax.numpy as jnp
import jax.scipy.special
import numpy as np
import scipy.special
from jaxtyping import Array, Bool, Float, Int

from causalgan_jax.arrays.chunks import in_chunks
from causalgan_jax.controller.inference.evidence import Evidence
from causalgan_jax.controller.model.imposed import FEW_CODES, padded
from causalgan_jax.controller.model.network import Controller
from causalgan_jax.controller.model.wiring import strides
from causalgan_jax.stage import Tree

MAX_CELLS = 2**20
CELLS_PER_CALL = 1024

Scope = tuple[int, ...]  # the unknown nodes on which a table depends, in the order of its axes


class Plan(NamedTuple):
    """The shape of an exact computation. It depends on which labels a question names, not on their values."""

    sizes: tuple[tuple[int, int], ...]  # each unknown label and its number of values
    factors: tuple[tuple[int, Scope], ...]  # each label that matters, and the unknowns in its probability
    order: tuple[tuple[int, Scope], ...]  # each unknown as it is summed out, and the scope of that table


class _Question(NamedTuple):
    """The evidence and one factor's scope, as arrays over the nodes."""

    low: Float[Array, " nodes"]
    high: Float[Array, " nodes"]
    is_known: Bool[np.ndarray, " nodes"]
    in_scope: Bool[np.ndarray, " nodes"]


class _Grid(NamedTuple):
    """How the number of a factor's cell gives each node's code. A node outside the scope has a size of 1."""

    sizes: Int[np.ndarray, " nodes"]
    strides: Int[np.ndarray, " nodes"]
    levels: Float[np.ndarray, "nodes levels"]


def plan(controller: Controller, evidence: Evidence) -> Plan | None:
    """None if a continuous label would have to be integrated out, or a table would exceed MAX_CELLS."""
    parents = controller.parents
    relevant = sorted(evidence.ancestry(controller))
    unknown = set(relevant) - evidence.known
    # An unknown with no relevant child is an observed range, whose probability its mechanism gives directly.
    causes = unknown.intersection(parent for index in relevant for parent in parents[index])
    sizes = {}
    for index in causes:
        levels = controller.nodes[index].mechanism.levels
        if not levels:
            return None
        sizes[index] = len(levels)
    # Sorted, so that all tables have their axes in one order: a hidden node comes after its effects.
    factors = tuple((index, tuple(sorted(sizes.keys() & {*parents[index], index}))) for index in relevant)
    order = _elimination_order(sizes, [scope for _, scope in factors])
    return None if order is None else Plan(tuple(sorted(sizes.items())), factors, order)


def _elimination_order(sizes: dict[int, int], scopes: list[Scope]) -> tuple[tuple[int, Scope], ...] | None:
    """Greedy: the unknown whose table is smallest goes first. None if a table would exceed MAX_CELLS."""
    neighbours: dict[int, set[int]] = {index: set() for index in sizes}
    for scope in scopes:
        for index in scope:
            neighbours[index].update(scope)

    def cells(index: int) -> int:
        return math.prod(sizes[other] for other in neighbours[index])

    order = []
    while neighbours:
        cheapest = min(sorted(neighbours), key=cells)
        if cells(cheapest) > MAX_CELLS:
            return None
        together = neighbours.pop(cheapest)
        order.append((cheapest, tuple(sorted(together))))
        for other in together - {cheapest}:
            neighbours[other] = (neighbours[other] | together) - {cheapest}
    return tuple(order)


def log_factors(controller: Controller, plan: Plan, params: Tree, evidence: Evidence) -> list[Float[Array, " cells"]]:
    """Each factor of the plan: log P(label | parents) at every setting of its scope, the last changing fastest."""
    sizes = dict(plan.sizes)
    levels = level_table(controller)
    factors = []
    for index, scope in plan.factors:
        grid = _Grid(np.ones(len(controller.nodes), np.int32), np.ones(len(controller.nodes), np.int32), levels)
        scope_sizes = [sizes[unknown] for unknown in scope]
        grid.sizes[list(scope)] = scope_sizes
        grid.strides[list(scope)] = strides(scope_sizes)
        question = _Question(
            evidence.low, evidence.high, evidence.mask(evidence.known), evidence.mask(frozenset(scope))
        )
        of_cells = functools.partial(_log_probabilities, controller, params, question, grid, index)
        factors.append(in_chunks(of_cells, np.arange(math.prod(scope_sizes)), size=CELLS_PER_CALL))
    return factors


def eliminate(plan: Plan, factors: list[Array], xp: ModuleType) -> tuple[Array, list[Array]]:
    """The log-probability of the evidence, and the table from which each unknown was summed out."""
    sizes = dict(plan.sizes)
    remaining = [(scope, xp.asarray(factor)) for (_, scope), factor in zip(plan.factors, factors, strict=True)]
    tables = []
    for unknown, joint_scope in plan.order:
        aligned = [
            factor.reshape([sizes[index] if index in scope else 1 for index in joint_scope])
            for scope, factor in remaining
            if unknown in scope
        ]
        joint = functools.reduce(xp.add, aligned)
        tables.append(joint)
        marginal = _special(xp).logsumexp(joint, axis=joint_scope.index(unknown))
        remaining = [(scope, factor) for scope, factor in remaining if unknown not in scope]
        remaining.append((tuple(index for index in joint_scope if index != unknown), marginal))
    log_evidence = sum((factor.reshape(()) for _, factor in remaining), xp.float32(0))
    return log_evidence, tables


def draw_unknowns(
    controller: Controller, plan: Plan, tables: list[Array], uniform: Float[Array, "n nodes"], xp: ModuleType
) -> dict[int, Float[Array, " n"]]:
    """Exact posterior draws of the eliminated nodes' codes: in reverse order, each given those already drawn."""
    uniform = xp.asarray(uniform)
    drawn: dict[int, Array] = {}  # as columns of `level_table`
    for turn, (unknown, scope) in reversed(list(enumerate(plan.order))):
        others = tuple(drawn[index] for index in scope if index != unknown)
        logits = xp.moveaxis(tables[turn], scope.index(unknown), -1)[others]
        cumulative = xp.cumsum(_special(xp).softmax(xp.atleast_2d(logits), axis=1), axis=1)
        drawn[unknown] = (uniform[:, turn, None] >= cumulative[:, :-1]).sum(1)
    levels = xp.asarray(level_table(controller))
    return {index: levels[index][columns] for index, columns in drawn.items()}


def level_table(controller: Controller) -> Float[np.ndarray, "nodes levels"]:
    """The code of each value that an eliminated node can take."""
    levels = [np.array(node.mechanism.levels or [0.0]) for node in controller.nodes]
    size = max(FEW_CODES, *map(len, levels))
    return np.stack([padded(node_levels, size) for node_levels in levels])


def _special(xp: ModuleType) -> ModuleType:
    return scipy.special if xp is np else jax.scipy.special


@jax.jit
def _log_probabilities(
    controller: Controller,
    params: Tree,
    question: _Question,
    grid: _Grid,
    index: Int[Array, ""],
    cells: Int[Array, " n"],
) -> Float[Array, " n"]:
    """These cells of one node's factor."""
    columns = cells[None] // grid.strides[:, None] % grid.sizes[:, None]
    enumerated = jnp.take_along_axis(grid.levels, columns, axis=1)
    codes = jnp.where(question.is_known[:, None], question.low[:, None], enumerated)
    # A node in the scope has one value in each cell. Any other has the bounds of the evidence.
    in_scope = question.in_scope[index]
    low = jnp.where(in_scope, codes[index], question.low[index])
    high = jnp.where(in_scope, codes[index], question.high[index])
    log_mass = controller.switch(
        params, index, codes, lambda mechanism, outputs: mechanism.log_mass(outputs, low, high)
    )
    is_excluded = (codes[index] < question.low[index]) | (codes[index] > question.high[index])
    return jnp.where(in_scope & is_excluded, -jnp.inf, log_mass)
