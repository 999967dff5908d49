"""Exact inference by variable elimination, in logarithms so that rare evidence cannot underflow."""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from causalgan_jax.controller.evidence import Evidence
from causalgan_jax.controller.mechanisms import Mechanism
from causalgan_jax.controller.network import Controller
from causalgan_jax.labels.kinds import Categorical
from causalgan_jax.stage import Tree

MAX_CELLS = 2**20

Scope = tuple[int, ...]


class Plan(NamedTuple):
    """The shape of an exact computation. It depends on which labels a question names, not on their values."""

    sizes: tuple[tuple[int, int], ...]  # each unknown label and its number of values
    factors: tuple[tuple[int, Scope], ...]  # each label that matters, and the unknowns in its probability
    order: tuple[tuple[int, Scope], ...]  # each unknown as it is summed out, and the scope of that table


def plan(controller: Controller, evidence: Evidence) -> Plan | None:
    """None if a continuous label would have to be integrated out, or a table would exceed MAX_CELLS."""
    parents = controller.graph.parents
    relevant = sorted(evidence.ancestry(controller.graph))
    unknown = set(relevant) - evidence.known
    sizes = {i: len(label.categories) for i in unknown if isinstance(label := controller.labels[i], Categorical)}
    if any(parent in unknown and parent not in sizes for index in relevant for parent in parents[index]):
        return None
    factors = tuple((index, tuple(i for i in (*parents[index], index) if i in sizes)) for index in relevant)
    neighbours: dict[int, set[int]] = {index: set() for index in sizes}
    for _, scope in factors:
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
    return Plan(tuple(sorted(sizes.items())), factors, tuple(order))


def eliminate(controller: Controller, plan: Plan, params: Tree, evidence: Evidence) -> tuple[Array, list[Array]]:
    """The log-probability of the evidence, and the table from which each unknown was summed out."""
    sizes, known = dict(plan.sizes), evidence.mask(evidence.known)
    factors = [
        _factor(
            controller,
            controller.mechanisms[index],
            tuple(sizes[i] for i in scope),
            params,
            (evidence.low, evidence.high),
            known,
            np.array(scope, np.int32),
            index,
        )
        for index, scope in plan.factors
    ]
    return _sum_out(plan, factors)


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _factor(
    controller: Controller,
    mechanism: Mechanism,
    shape: tuple[int, ...],
    params: Tree,
    bounds: tuple[Float[Array, " labels"], Float[Array, " labels"]],
    known: Bool[Array, " labels"],
    scope: Int[Array, " unknowns"],
    index: Int[Array, ""],
) -> Array:
    """log P(label | parents), for every setting of the unknowns in its scope.

    The label and its scope are data, so that all factors of one shape, in all questions, share a program.
    """
    cells = math.prod(shape)
    settings = jnp.indices(shape, jnp.float32).reshape(len(shape), cells)
    codes = jnp.broadcast_to(jnp.where(known, bounds[0], 0)[:, None], (len(known), cells)).at[scope].set(settings)
    low, high = (jnp.where((scope == index).any(), codes[index], end[index]) for end in bounds)
    outputs = controller.node_outputs(params, index, codes)[:, : mechanism.outputs]
    return mechanism.log_mass(outputs, low, high).reshape(shape)


@functools.partial(jax.jit, static_argnums=0)
def _sum_out(plan: Plan, log_chances: list[Array]) -> tuple[Array, list[Array]]:
    sizes = dict(plan.sizes)
    factors = [(scope, table) for (_, scope), table in zip(plan.factors, log_chances, strict=True)]
    tables = []
    for index, joint in plan.order:
        used = [
            table.reshape([sizes[i] if i in scope else 1 for i in joint]) for scope, table in factors if index in scope
        ]
        tables.append(functools.reduce(jnp.add, used))
        factors = [factor for factor in factors if index not in factor[0]]
        factors.append((tuple(i for i in joint if i != index), jax.nn.logsumexp(tables[-1], axis=joint.index(index))))
    return sum((table for _, table in factors), jnp.zeros(())), tables


def draw_unknowns(plan: Plan, tables: list[Array], keys: Array) -> dict[int, Float[Array, " n"]]:
    """Exact draws from the posterior: the eliminated labels, in reverse, each given those already drawn."""
    uniform = jax.vmap(lambda key: jax.random.uniform(key, (len(plan.order),)), out_axes=1)(keys)
    drawn: dict[int, Array] = {}
    for (index, joint), table, luck in reversed(list(zip(plan.order, tables, uniform, strict=True))):
        logits = jnp.moveaxis(table, joint.index(index), -1)[tuple(drawn[i] for i in joint if i != index)]
        below = jnp.cumsum(jax.nn.softmax(jnp.atleast_2d(logits)), axis=1)[:, :-1]
        drawn[index] = (luck[:, None] >= below).sum(1)
    return {index: codes.astype(jnp.float32) for index, codes in drawn.items()}
