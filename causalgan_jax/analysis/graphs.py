"""Doubting the graph: another one under the same generator, and which of several fits the data best."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Array, Float

from causalgan_jax.controller.fitting.counts import Counting
from causalgan_jax.controller.fitting.fit import fit, held_out_log_likelihood
from causalgan_jax.data.conventions import Conventions
from causalgan_jax.data.dataset import FittedRows
from causalgan_jax.data.load import read_dataset
from causalgan_jax.errors import DataError, GraphError
from causalgan_jax.graph import read_graph
from causalgan_jax.graph.dag import Graph
from causalgan_jax.labels.kinds import Label, with_scales
from causalgan_jax.labels.names import canonical, position
from causalgan_jax.labels.people import People, folds_of, people_of
from causalgan_jax.labels.support import Support
from causalgan_jax.model.definition import Model
from causalgan_jax.queries.keys import split_key

FOLDS = 2
MIN_PEOPLE = 10 * FOLDS
# Two fits of one graph differ by about this much, in nats for each row and numeric label.
FITTING_NOISE = 0.002


def with_graph(params: Model, graph: Any, labels: Any, *, key: Array | None = None) -> Model:
    """The same generator and encoder under another graph. Only the controller is fitted, in seconds.

    Args:
        params: a trained model.
        graph: in any form that `config.graph` takes. It must hold the generator's labels, and may add others.
        labels: the table to fit, as a DataFrame, a path, or the run's `data.path`. Its split, groups and weights are
            read as they were in training.
        key: a JAX key.

    Returns:
        A new model, which `save` can write.
    """
    graph = read_graph(graph)
    # A label that the model already has keeps the model's spelling.
    spellings = {canonical(label.name): label.name for label in params.labels}
    graph = dataclasses.replace(graph, names=tuple(spellings.get(canonical(name), name) for name in graph.names))
    needed = params.image_model.labels if params.image_model else ()
    for name in needed:
        if name not in graph.names:
            raise GraphError(f"The generator needs {name}, which the graph lacks: add it, if need be without an edge.")
    dataset = read_dataset(labels, graph.names, params.conventions, params.labels, params.weight)
    rows = dataset.fitted
    is_empty = np.isnan(rows.codes).all(0)
    if is_empty.any():
        raise DataError(f"No training row of the table has a value for {graph.names[is_empty.argmax()]}: fill it in.")
    model = refitted(params, graph, with_scales(dataset.labels, rows.codes, rows.weights), rows, key)
    return model.replace(support=Support.of_table(graph.screens, model.labels, rows.codes, rows.groups))


def refitted(
    model: Model,
    graph: Graph,
    labels: Sequence[Label],
    rows: FittedRows,
    key: Array | None,
    counting: Counting = Counting.LARGE_TABLES,
) -> Model:
    """The model with a controller that is fitted to these rows, and with no `support` yet."""
    controller, controller_params = fit(
        graph,
        labels,
        rows.codes,
        split_key(key).labels,
        rows.groups,
        rows.weights,
        width=model.controller.width,
        counting=counting,
    )
    return model.replace(controller=controller, controller_params=controller_params, support=None)


def compare_graphs(
    table: Any, graphs: Mapping[str, Any], *, group: str = "", weight: str = "", key: Array | None = None
) -> pd.DataFrame:
    """Ranks graphs by how likely they find rows that they were not fitted to.

    Each is fitted to either half of the table and scored on the other. Graphs that claim the same independences cannot
    be told apart by any data, whatever their scores.

    Args:
        table: a DataFrame or a path.
        graphs: name -> graph. A label that only some of them have has no edge in the others.
        group: the column that says which rows belong to one patient or person, as `data.group`.
        weight: the column of counts or sampling weights, as `data.weight`.
        key: a JAX key.

    Returns:
        A row for each graph, best first: `log_likelihood` for each row, its `difference` from the best with that
        difference's `standard_error`, whether it is `distinguishable` from the best, and a `verdict` in words.
    """
    if not isinstance(graphs, Mapping) or not graphs:
        raise GraphError('There are no graphs to compare: give a dict such as {"mine": "A -> B", "yours": "A, B"}.')
    dags, names = _over_the_same_labels(graphs)
    dataset = read_dataset(table, names, Conventions(group=group), weight=weight)
    rows = dataset.fitted
    people = people_of(rows.groups, len(rows.codes))
    if len(np.unique(people)) < MIN_PEOPLE:
        raise DataError(f"The table has too few independent rows to compare graphs: give at least {MIN_PEOPLE}.")
    folds = folds_of(people, FOLDS)
    fit_key = split_key(key).labels
    scores = pd.DataFrame({title: _held_out(dag, dataset.labels, rows, folds, fit_key) for title, dag in dags.items()})
    result = _differences(scores.dropna(), people, rows.weights)

    best = result.log_likelihood.idxmax()
    is_equivalent = pd.Series({title: _claims(dag) == _claims(dags[best]) for title, dag in dags.items()})
    numeric_labels = sum(not label.discrete for label in dataset.labels)
    noise = FITTING_NOISE * (0.1 + numeric_labels)
    result["distinguishable"] = ~is_equivalent & (-result.difference > 2 * result.standard_error + noise)
    result["verdict"] = np.select(
        [result.index == best, is_equivalent, result.distinguishable],
        [
            "fits best",
            f"claims the same independences as {best}: no data can tell them apart",
            f"fits worse than {best}",
        ],
        f"this table cannot tell it from {best}",
    )
    return result.sort_values("log_likelihood", ascending=False, kind="stable").rename_axis("graph")


def _over_the_same_labels(graphs: Mapping[str, Any]) -> tuple[dict[str, Graph], list[str]]:
    """The graphs, each with every label that any of them has, and the names of those labels."""
    dags = {title: read_graph(graph) for title, graph in graphs.items()}
    spellings = {canonical(name): name for dag in dags.values() for name in dag.names}
    names = list(spellings.values())
    no_edges: dict[str, Any] = {name: [] for name in names}
    return {title: read_graph(no_edges | dag.to_setting()) for title, dag in dags.items()}, names


def _held_out(
    graph: Graph, labels: Sequence[Label], rows: FittedRows, folds: np.ndarray, key: Array
) -> Float[np.ndarray, " rows"]:
    """Each row's log-likelihood under a fit to the other folds. NaN for those of a large table that are not scored."""
    names = [label.name for label in labels]
    order = [position(name, names) for name in graph.names]
    ordered = [labels[index] for index in order]
    return held_out_log_likelihood(graph, ordered, rows.codes[:, order], folds, key, rows.weights)


def _differences(scores: pd.DataFrame, people: People, weights: Float[np.ndarray, " rows"] | None) -> pd.DataFrame:
    """Each graph's mean score, and its difference from the best with a standard error that is clustered by person.

    `scores` has a column for each graph, and its index says which rows were scored.
    """
    shares = np.ones(len(scores)) if weights is None else weights[scores.index]
    shares /= shares.sum()
    means = shares @ scores
    best = means.idxmax()
    differences = means - means[best]
    influence = (scores.sub(scores[best], axis=0) - differences).mul(shares, axis=0)
    errors = np.sqrt(np.square(influence.groupby(people[scores.index]).sum()).sum())
    return pd.DataFrame({"log_likelihood": means, "difference": differences, "standard_error": errors})


def _claims(graph: Graph) -> Any:
    """Equal for graphs that claim the same independences: their adjacencies and colliders (Verma and Pearl, 1990).

    Graphs with hidden causes are equal only if all their edges are.
    """
    names = list(map(canonical, graph.names))
    edges = {(names[cause], names[effect]) for effect, causes in enumerate(graph.parents) for cause in causes}
    if graph.confounders:
        return edges, {frozenset(names[index] for index in confounded) for confounded in graph.confounders}
    adjacent = set(map(frozenset, edges))
    colliders = set()
    for effect, causes in enumerate(graph.parents):
        for first, second in itertools.combinations(causes, 2):
            pair = frozenset({names[first], names[second]})
            if pair not in adjacent:
                colliders.add((pair, names[effect]))
    return adjacent, colliders
