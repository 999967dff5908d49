"""Labels that share hidden causes: their conditional tables, by exact EM on the counts.

All tables that reach the maximum likelihood agree on every identified answer, which is then as good as its formula.
"""

import math
from collections.abc import Collection

import numpy as np
from jaxtyping import Float, Int

from causalgan_jax.controller.fitting.bands import band_weights
from causalgan_jax.controller.fitting.counts import MAX_ENTRIES, Probabilities
from causalgan_jax.controller.fitting.regression import RowWeights
from causalgan_jax.controller.model.network import MAX_HIDDEN_STATES, Controller
from causalgan_jax.controller.model.wiring import strides
from causalgan_jax.errors import GraphError
from causalgan_jax.graph.dag import Graph
from causalgan_jax.labels.kinds import Label
from causalgan_jax.labels.support import cell_keys

MOST_STATES = 256
MAX_PAIRS = 2**19  # of a distinct row and a joint state of the hidden causes
WORK = 3e8  # table entries that one fit may read
MAX_ITERATIONS, STARTS = 3000, 3
ROWS_PER_CELL = 10
PRIOR_ROWS = 0.5  # in each cell of the observed parents


def require_discrete_confounding(graph: Graph, labels: tuple[Label, ...]) -> None:
    for shared in graph.confounders:
        for index in (i for member in shared for i in (member, *graph.parents[member])):
            if not labels[index].discrete:
                raise GraphError(
                    f"The hidden cause of {' and '.join(graph.names[i] for i in shared)} needs them and their "
                    f"causes to be discrete, and {graph.names[index]} is {labels[index].kind}: put it in classes, "
                    "or drop the hidden cause."
                )


def hidden_states(graph: Graph, labels: tuple[Label, ...]) -> tuple[int, ...]:
    """For each hidden cause, enough states to give its labels any joint distribution, up to a limit."""

    def states(shared: tuple[int, ...]) -> int:
        sizes = sorted(len(labels[index].typical_codes()) for index in shared)
        return max(
            min(2 * math.prod(sizes), MAX_HIDDEN_STATES), min(math.prod(sizes[:-1]) + 8, MOST_STATES, 2 * sizes[-1])
        )

    return tuple(map(states, graph.confounders))


def districts(graph: Graph) -> list[list[int]]:
    """Each set of labels that hidden causes tie together, followed by the nodes of those causes."""
    found = {frozenset(graph.district(shared[0], range(len(graph.names)))) for shared in graph.confounders}
    hidden = list(enumerate(graph.confounders, start=len(graph.names)))
    return sorted([*sorted(own), *(node for node, shared in hidden if shared[0] in own)] for own in found)


def guess(
    controller: Controller, node: int, codes: np.ndarray, counts: np.ndarray, random: np.random.Generator
) -> Float[np.ndarray, "rows states"]:
    """A first posterior of a hidden cause: each state leans towards one common combination of its labels."""
    own = np.nan_to_num(codes[:, list(controller.graph.confounders[node - len(controller.labels)])], nan=-1)
    combinations, places = np.unique(own, axis=0, return_inverse=True)
    states = controller.fitted[node].mechanism.outputs
    common = np.resize(np.argsort(-np.bincount(places, counts)), states)
    weights = np.exp(2 * (own[:, None] == combinations[common][None]).sum(2)) * random.exponential(
        size=(len(own), states)
    )
    return weights / weights.sum(1, keepdims=True)


def fit_district(
    controller: Controller,
    nodes: Collection[int],
    codes: Float[np.ndarray, "rows labels"],
    row_weights: RowWeights,
    random: np.random.Generator,
) -> dict[int, Probabilities] | None:
    """Each node's table, from the complete rows. None if the tables are too large, or the rows too few for them."""
    count = len(controller.labels)
    hidden = [node for node in nodes if node >= count]
    seen = sorted({other for node in nodes for other in (node, *controller.parents[node]) if other < count})
    sizes = [len(node.label.typical_codes()) for node in controller.fitted]
    is_complete = ~np.isnan(codes[:, seen]).any(1)
    codes = np.where(np.isin(np.arange(count), seen)[None], codes, 0)[is_complete]
    shapes = {node: (math.prod(controller.cell_sizes(node)), sizes[node]) for node in nodes}
    cells = {node: math.prod(sizes[i] for i in controller.parents[node] if i < count) for node in nodes}
    if len(codes) < ROWS_PER_CELL * max(cells.values()) or max(map(math.prod, shapes.values())) > MAX_ENTRIES:
        return None
    _, first, combination = np.unique(cell_keys(codes), return_index=True, return_inverse=True)
    rows = codes[first]
    counts = np.bincount(combination, row_weights[is_complete] * band_weights(np.zeros_like(combination), combination))
    if len(rows) * math.prod(sizes[node] for node in hidden) > MAX_PAIRS:
        return None
    states = dict(zip(hidden, np.indices([sizes[node] for node in hidden]).reshape(len(hidden), 1, -1), strict=True))
    values = {index: rows[:, index, None].astype(int) for index in seen} | states
    places, priors = [], []
    for node in nodes:
        family = [*controller.parents[node], node]
        place = sum(step * values[i] for i, step in zip(family, strides([sizes[i] for i in family]), strict=True))
        places.append(np.broadcast_to(place, (len(rows), states[hidden[0]].size)))
        shares = np.ones(sizes[node]) if node in hidden else np.bincount(values[node][:, 0], counts, sizes[node]) + 0.5
        priors.append(np.broadcast_to(PRIOR_ROWS * cells[node] / shapes[node][0] * shares / shares.sum(), shapes[node]))
    iterations = int(WORK / (len(places) * places[0].size))
    fits = []
    for _ in range(min(STARTS, 1 + iterations // MAX_ITERATIONS)):
        start = np.prod([guess(controller, node, rows, counts, random)[:, states[node][0]] for node in hidden], axis=0)
        fits.append(_em(places, priors, counts, start, min(iterations, MAX_ITERATIONS)))
    return dict(zip(nodes, max(fits, key=lambda fit: fit[0])[1], strict=True))


def _em(
    places: list[Int[np.ndarray, "rows states"]],
    priors: list[np.ndarray],
    counts: np.ndarray,
    start: np.ndarray,
    iterations: int,
) -> tuple[float, list[Probabilities]]:
    """The log-posterior and the tables. Steps are stretched while that helps (Salakhutdinov and Roweis, 2003)."""

    def normalised(table: np.ndarray) -> Probabilities:
        return table / table.sum(1, keepdims=True)

    def maximise(posterior: np.ndarray) -> list[Probabilities]:
        expected = (posterior * counts[:, None]).ravel()
        return [
            normalised(np.bincount(place.ravel(), expected, prior.size).reshape(prior.shape) + prior)
            for place, prior in zip(places, priors, strict=True)
        ]

    def expect(tables: list[Probabilities]) -> tuple[float, np.ndarray]:
        joint = np.prod([table.ravel()[place] for table, place in zip(tables, places, strict=True)], axis=0)
        log_prior = sum((prior * np.log(table)).sum() for prior, table in zip(priors, tables, strict=True))
        return counts @ np.log(joint.sum(1)) + log_prior, normalised(joint)

    tables, stretch = maximise(start), 1.0
    value, posterior = expect(tables)
    for _ in range(iterations):
        pairs = zip(tables, maximise(posterior), strict=True)
        tried = [normalised(old * np.exp((stretch * np.log(new / old)).clip(-20, 20)) + 1e-20) for old, new in pairs]
        reached, its_posterior = expect(tried)
        if stretch == 1 and reached - value < 1e-6:
            break
        if reached > value:
            tables, value, posterior, stretch = tried, reached, its_posterior, stretch * 1.5
        else:
            stretch = 1.0
    return value, tables
