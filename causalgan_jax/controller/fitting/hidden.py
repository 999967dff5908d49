"""Labels that share hidden causes: their conditional tables, by exact EM on the counts.

All tables that reach the maximum likelihood agree on every identified answer, which is then as good as its formula.
"""

import itertools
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

MOST_STATES = 256  # of a hidden cause whose labels have many categories
MAX_PAIRS = 2**19  # of a distinct row and a joint state of the hidden causes
WORK = 3e8  # table entries that one fit may read
MAX_ITERATIONS = 3000  # of one run of EM
STARTS = 3  # the most runs, of which the best is kept
ROWS_PER_CELL = 10  # the fewest on average, for each setting of a label's observed parents
PRIOR_ROWS = 0.5  # in each cell of the observed parents


def require_discrete_confounding(graph: Graph, labels: tuple[Label, ...]) -> None:
    for shared in graph.confounders:
        families = [(member, *graph.parents[member]) for member in shared]
        for index in itertools.chain(*families):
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
        usual = min(2 * math.prod(sizes), MAX_HIDDEN_STATES)
        # A state for each combination of all labels but the largest, and some to spare.
        for_many_categories = min(math.prod(sizes[:-1]) + 8, MOST_STATES, 2 * sizes[-1])
        return max(usual, for_many_categories)

    return tuple(map(states, graph.confounders))


def districts(graph: Graph) -> list[list[int]]:
    """Each set of labels that hidden causes tie together, followed by the nodes of those causes."""
    label_count = len(graph.names)
    tied = {frozenset(graph.district(shared[0], range(label_count))) for shared in graph.confounders}
    result = []
    for labels in tied:
        causes = [label_count + number for number, shared in enumerate(graph.confounders) if shared[0] in labels]
        result.append([*sorted(labels), *causes])
    return sorted(result)


def guess_states(
    controller: Controller, node: int, codes: np.ndarray, row_weights: RowWeights, random: np.random.Generator
) -> Int[np.ndarray, " rows"]:
    """A state of the hidden cause for each row, drawn from a first guess at its posterior."""
    cumulative = _guess_posterior(controller, node, codes, row_weights, random).cumsum(1)
    return (cumulative[:, :-1] < random.random((len(codes), 1))).sum(1)


def _guess_posterior(
    controller: Controller, node: int, codes: np.ndarray, counts: np.ndarray, random: np.random.Generator
) -> Float[np.ndarray, "rows states"]:
    """Each state of the hidden cause leans towards one common combination of its labels."""
    shared = controller.graph.confounders[node - len(controller.labels)]
    effects = np.nan_to_num(codes[:, list(shared)], nan=-1)
    combinations, combination_of_row = np.unique(effects, axis=0, return_inverse=True)
    states = controller.fitted[node].mechanism.outputs
    commonest = np.resize(np.argsort(-np.bincount(combination_of_row, counts)), states)
    agreements = (effects[:, None] == combinations[commonest][None]).sum(2)
    weights = np.exp(2 * agreements) * random.exponential(size=(len(effects), states))
    return _normalised(weights)


def fit_district(
    controller: Controller,
    nodes: Collection[int],
    codes: Float[np.ndarray, "rows labels"],
    row_weights: RowWeights,
    random: np.random.Generator,
) -> dict[int, Probabilities] | None:
    """Each node's table, from the complete rows. None if the tables are too large, or the rows too few for them."""
    label_count = len(controller.labels)
    hidden = [node for node in nodes if node >= label_count]
    families = {node: [*controller.parents[node], node] for node in nodes}
    observed = sorted({member for family in families.values() for member in family if member < label_count})
    sizes = [len(node.label.typical_codes()) for node in controller.fitted]
    shapes = {node: (math.prod(controller.cell_sizes(node)), sizes[node]) for node in nodes}
    observed_cells = {
        node: math.prod(sizes[parent] for parent in controller.parents[node] if parent < label_count) for node in nodes
    }
    is_complete = ~np.isnan(codes[:, observed]).any(1)
    if is_complete.sum() < ROWS_PER_CELL * max(observed_cells.values()):
        return None
    if max(map(math.prod, shapes.values())) > MAX_ENTRIES:
        return None

    rows, counts = _distinct_rows(codes[is_complete], observed, row_weights[is_complete])
    joint_states = math.prod(sizes[node] for node in hidden)
    if len(rows) * joint_states > MAX_PAIRS:
        return None
    # Each node's value, in a shape that broadcasts to [distinct rows, joint states].
    states = np.indices([sizes[node] for node in hidden]).reshape(len(hidden), 1, joint_states)
    values = {index: rows[:, index, None].astype(int) for index in observed} | dict(zip(hidden, states, strict=True))

    entries = []
    priors = []
    for node, family in families.items():
        family_strides = strides([sizes[member] for member in family])
        entry = sum(stride * values[member] for member, stride in zip(family, family_strides, strict=True))
        entries.append(np.broadcast_to(entry, (len(rows), joint_states)))
        shares = np.ones(sizes[node]) if node in hidden else np.bincount(values[node][:, 0], counts, sizes[node]) + 0.5
        rows_per_cell = PRIOR_ROWS * observed_cells[node] / shapes[node][0]
        priors.append(np.broadcast_to(rows_per_cell * shares / shares.sum(), shapes[node]))

    affordable_iterations = int(WORK / (len(entries) * entries[0].size))
    runs = []
    for _ in range(min(STARTS, 1 + affordable_iterations // MAX_ITERATIONS)):
        guesses = [_guess_posterior(controller, node, rows, counts, random)[:, values[node][0]] for node in hidden]
        runs.append(_em(entries, priors, counts, np.prod(guesses, axis=0), min(affordable_iterations, MAX_ITERATIONS)))
    _, tables = max(runs, key=lambda run: run[0])
    return dict(zip(nodes, tables, strict=True))


def _distinct_rows(codes: np.ndarray, columns: list[int], row_weights: RowWeights) -> tuple[np.ndarray, np.ndarray]:
    """The distinct rows of these columns, with zeros in the others, and their banded counts."""
    codes = np.where(np.isin(np.arange(codes.shape[1]), columns)[None], codes, 0)
    _, first_rows, combinations = np.unique(cell_keys(codes), return_index=True, return_inverse=True)
    counts = np.bincount(combinations, row_weights * band_weights(np.zeros_like(combinations), combinations))
    return codes[first_rows], counts


def _em(
    entries: list[Int[np.ndarray, "rows states"]],
    priors: list[Float[np.ndarray, "cells classes"]],
    counts: Float[np.ndarray, " rows"],
    start: Float[np.ndarray, "rows states"],
    iterations: int,
) -> tuple[float, list[Probabilities]]:
    """The log-posterior and the tables. Steps are stretched while that helps (Salakhutdinov and Roweis, 2003).

    `entries` says, for each table, which of its flattened entries a row reads in each joint state of the hidden causes.
    """

    def maximise(posterior: np.ndarray) -> list[Probabilities]:
        expected = (posterior * counts[:, None]).ravel()
        return [
            _normalised(np.bincount(entry.ravel(), expected, prior.size).reshape(prior.shape) + prior)
            for entry, prior in zip(entries, priors, strict=True)
        ]

    def expect(tables: list[Probabilities]) -> tuple[float, np.ndarray]:
        joint = np.prod([table.ravel()[entry] for table, entry in zip(tables, entries, strict=True)], axis=0)
        log_prior = sum((prior * np.log(table)).sum() for prior, table in zip(priors, tables, strict=True))
        return counts @ np.log(joint.sum(1)) + log_prior, _normalised(joint)

    tables = maximise(start)
    objective, posterior = expect(tables)
    stretch = 1.0
    for _ in range(iterations):
        new_tables = [_stretched(old, new, stretch) for old, new in zip(tables, maximise(posterior), strict=True)]
        new_objective, new_posterior = expect(new_tables)
        if stretch == 1 and new_objective - objective < 1e-6:
            break
        if new_objective > objective:
            tables, objective, posterior = new_tables, new_objective, new_posterior
            stretch *= 1.5
        else:
            stretch = 1.0
    return objective, tables


def _stretched(old: Probabilities, new: Probabilities, stretch: float) -> Probabilities:
    """The step from `old` to `new`, made so many times as long in the logarithms."""
    log_step = (stretch * np.log(new / old)).clip(-20, 20)
    return _normalised(old * np.exp(log_step) + 1e-20)


def _normalised(table: np.ndarray) -> Probabilities:
    return table / table.sum(1, keepdims=True)
