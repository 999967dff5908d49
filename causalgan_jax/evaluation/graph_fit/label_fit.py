"""How far the model's distribution of labels lies from the data's."""

import functools
import math

import jax
import numpy as np
from jaxtyping import Array, Float

from causalgan_jax.arrays.chunks import in_chunks
from causalgan_jax.controller.model.network import Controller
from causalgan_jax.evaluation.graph_fit.cells import Cells, CodeTable, binned, group_numbers
from causalgan_jax.evaluation.questions import assignment, quietly
from causalgan_jax.graph.dag import Graph
from causalgan_jax.labels.support import distinct_rows
from causalgan_jax.model.definition import Model
from causalgan_jax.queries.questions import probability, sample
from causalgan_jax.stage import Tree

CHUNK = 256
MAX_COMBINATIONS = 2**14  # with more, the model's distribution is sampled
MAX_CONFOUNDED = 2**7  # the same with hidden causes, which are summed out for one combination at a time
MAX_SAMPLES = 2**16
MAX_SAMPLED_VALUES = 2**21  # samples times labels

Weights = Float[np.ndarray, " rows"]


def total_variation(model: Model, codes: CodeTable) -> float:
    """Half the sum of |P_model - P_data| over all combinations, those that the data lacks included.

    It is exact for discrete labels. Continuous ones are binned, and the model's share of a cell is then sampled.
    """
    all_discrete = all(label.discrete for label in model.labels)
    if is_enumerable(model) or (all_discrete and not model.graph.confounders):
        rows, counts = distinct_rows(codes)
        return _total_variation(counts, model_probabilities(model, rows))
    drawn, weights = model_table(model)
    both = binned(model.labels, np.concatenate([codes, drawn]), like=codes)
    cells = group_numbers(both.T, len(both))
    counts = np.bincount(cells[: len(codes)], minlength=cells.max() + 1)
    probabilities = np.bincount(cells[len(codes) :], weights, minlength=cells.max() + 1)
    return _total_variation(counts, probabilities)


def counted_total_variation(graph: Graph, cells: Cells) -> float:
    """The distance of the counted fit from the table that it was counted on."""
    rows, counts = distinct_rows(cells)
    return _total_variation(counts, counted_probabilities(graph, cells, rows))


def counted_probabilities(graph: Graph, table: Cells | CodeTable, rows: Cells | CodeTable) -> Weights:
    """The probability of each of `rows` under the counted fit: the graph's maximum-likelihood distribution.

    That is the product of each label's rate among the table's rows with the same parents, or, if there are
    none, among all.
    """
    columns = np.concatenate([table, rows]).T.astype(np.int64, order="C")

    def count(numbers: np.ndarray) -> np.ndarray:
        """For each of `rows`, how many of the table's rows have the same number."""
        counts = np.bincount(numbers[: len(table)], minlength=numbers.max() + 1)
        return counts[numbers[len(table) :]]

    probabilities = np.ones(len(rows))
    for column, parents in zip(columns, graph.screens, strict=True):
        setting = group_numbers((columns[parent] for parent in parents), len(column))
        with_parents = count(setting)
        with_parents_and_value = count(group_numbers([setting, column], len(column)))
        conditional = with_parents_and_value / np.maximum(with_parents, 1)
        marginal = count(column) / len(table)
        probabilities *= np.where(with_parents > 0, conditional, marginal)
    return probabilities


def model_probabilities(model: Model, rows: CodeTable) -> Weights:
    """The exact probability of each row of discrete labels."""
    if model.graph.confounders:
        return np.array([_summed_out(model, row) for row in np.asarray(rows, np.float32)])
    score = functools.partial(_log_probabilities, model.controller, model.controller_params)
    return np.exp(np.asarray(in_chunks(score, np.asarray(rows, np.float32), size=CHUNK), np.float64))


def model_table(model: Model) -> tuple[CodeTable, Weights]:
    """The model's distribution as weighted rows: every combination if there are few, and otherwise samples."""
    if is_enumerable(model):
        grids = np.meshgrid(*(label.typical_codes() for label in model.labels), indexing="ij")
        rows = np.stack(grids, axis=-1).reshape(-1, len(grids)).astype(np.float32)
        return rows, model_probabilities(model, rows)
    n = min(MAX_SAMPLES, MAX_SAMPLED_VALUES // len(model.labels))
    samples = sample(model, n=n, key=jax.random.key(0), images=False)
    return np.asarray(samples.codes), np.full(n, 1 / n)


def is_enumerable(model: Model) -> bool:
    combinations = math.prod(len(label.typical_codes()) if label.discrete else math.inf for label in model.labels)
    return combinations <= (MAX_CONFOUNDED if model.graph.confounders else MAX_COMBINATIONS)


def sampling_noise(cells: Cells) -> float:
    """The expected total variation distance between a table of this size and the distribution behind it."""
    counts = np.bincount(group_numbers(cells.T, len(cells)))
    return float(np.sqrt(counts * (1 - counts / len(cells)) / math.tau).sum() / len(cells))


def _total_variation(counts: np.ndarray, probabilities: Weights) -> float:
    """Both distributions sum to one, so the distance needs only the cells that the data has."""
    return float(np.maximum(counts / counts.sum() - probabilities, 0).sum())


def _summed_out(model: Model, row: Float[np.ndarray, " labels"]) -> float:
    with quietly():
        return float(probability(model, assignment(model, dict(enumerate(row)))))


@functools.partial(jax.jit, static_argnums=0)
def _log_probabilities(controller: Controller, params: Tree, rows: Float[Array, "n labels"]) -> Float[Array, " n"]:
    return controller.log_masses(controller.outputs(params, rows.T), rows.T).sum(0)
