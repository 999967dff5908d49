"""Is the graph wrong? The model's fit to the labels, and the graph's claims that the data contradicts."""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from causalgan_jax.controller.inference import completion
from causalgan_jax.data.dataset import Dataset
from causalgan_jax.errors import warn
from causalgan_jax.evaluation.findings import Numbers
from causalgan_jax.evaluation.graph_fit import label_fit
from causalgan_jax.evaluation.graph_fit.cells import CodeTable, binned
from causalgan_jax.evaluation.graph_fit.independences import check_independences
from causalgan_jax.evaluation.graph_fit.marginals import Weighted, distance, histogram, largest_gap, marginal
from causalgan_jax.evaluation.withholding import withheld_codes
from causalgan_jax.labels.people import People, effective_size, people_of, renumbered
from causalgan_jax.model.definition import Model

MAX_VALUES = 2**21  # a larger table is checked on a random part of its rows
MAX_LISTED = 20  # contradicted claims
SPARSE_NOISE = 0.1  # a table is sparse if sampling alone gives a larger total variation distance
PREDICTED_ROWS = 4096  # for the model's distribution of a label among the rows that record it

Rows = Int[np.ndarray, " some"]


class _Table(NamedTuple):
    codes: CodeTable  # NaN where a value is not known
    people: People  # numbered from 0
    weights: label_fit.Weights

    def one_row_each(self, rows: Rows) -> Rows:
        """One of these rows, at random, for each person among them."""
        if self.people.max() + 1 == len(self.people):
            return rows
        shuffled = np.random.default_rng(0).permutation(rows)
        return np.sort(shuffled[np.unique(self.people[shuffled], return_index=True)[1]])

    def column(self, index: int, rows: Rows) -> Weighted:
        """A label's distribution in these rows. For its effective size, each person's rows are taken together."""
        person_weights = np.bincount(self.people[rows], self.weights[rows])
        return Weighted(self.codes[rows, index], self.weights[rows], effective_size(person_weights))


def check_fit(model: Model, dataset: Dataset) -> Numbers:
    """Checks the graph and the controller against the rows that it was fitted to, and warns of a poor shape."""
    codes, groups, weights = dataset.fitted
    check = check_graph(model, codes, filled=dataset.filled[dataset.fitted_rows], groups=groups, weights=weights)
    differing = [name for name, entry in check["marginals"].items() if entry["differs"] and "histogram" in entry]
    if differing:
        warn(
            f"The model's distribution of {', '.join(differing[:8])} differs from the data's by more than "
            f"sampling explains: see the report."
        )
    return check


def check_graph(
    model: Model,
    codes: CodeTable,
    *,
    filled: CodeTable | None = None,
    groups: People | None = None,
    weights: label_fit.Weights | None = None,
) -> Numbers:
    """Each label is judged on the rows in which it is known.

    The checks of several labels together use `filled`, which is the table with its gaps drawn from the model.
    `weights` are sampling weights.
    """
    people = renumbered(people_of(groups, len(codes)))
    table = _Table(codes, people, np.ones(len(codes)) if weights is None else weights)
    people_count = int(people.max()) + 1
    checked = (codes if filled is None else filled)[_random_sample(table)]
    cells = binned(model.labels, checked, like=checked)
    noise = label_fit.sampling_noise(cells)
    verdict = check_independences(model.graph, model.labels, checked)
    return {
        "rows": len(codes),
        "rows_checked": len(checked),
        "groups": people_count if people_count < len(codes) else None,
        "weighted": weights is not None,
        "filled_share": float(np.isnan(codes).mean()),
        "total_variation": label_fit.total_variation(model, checked),
        "counted_total_variation": (
            label_fit.counted_total_variation(model.graph, cells) if _survives_binning(model) else None
        ),
        "sampling_noise": noise,
        "sparse": noise > SPARSE_NOISE,
        "binned": not all(label.discrete for label in model.labels),
        "marginals_exact": label_fit.is_enumerable(model),
        "marginals": _marginals(model, table),
        "held_out": _held_out(model),
        "hidden_causes": list(map(list, model.graph.confounded())),
        "claims": verdict.claims,
        "claims_tested": verdict.tested,
        "claims_untestable": verdict.untestable,
        "claims_contradicted": len(verdict.contradicted),
        "contradicted": [dependence._asdict() for dependence in verdict.contradicted[:MAX_LISTED]],
    }


def _random_sample(table: _Table) -> Rows:
    """Rows that are independent draws from the population: one for each person, kept in proportion to its weight."""
    rows = table.one_row_each(np.arange(len(table.codes)))
    random = np.random.default_rng(1)
    weights = table.weights[rows]
    rows = rows[random.random(len(rows)) < weights / weights.max()]
    max_rows = MAX_VALUES // table.codes.shape[1]
    return random.choice(rows, max_rows, replace=False) if len(rows) > max_rows else rows


def _marginals(model: Model, table: _Table) -> Numbers:
    drawn, probabilities = label_fit.model_table(model)
    size = math.inf if label_fit.is_enumerable(model) else len(drawn)
    entries = {}
    for index, label in enumerate(model.labels):
        known = np.flatnonzero(~np.isnan(table.codes[:, index]))
        data = table.column(index, known)
        fitted = Weighted(drawn[:, index], probabilities, size)
        entry = {"kind": label.kind, "data": marginal(label, data), "model": marginal(label, fitted)}
        # If other labels decide where this one is missing, its known rows are expected to differ from the whole.
        if len(known) < len(table.codes) and largest_gap(label, data, fitted).differs:
            fitted = _predicted(model, table, index, known)
            entry["model_where_known"] = marginal(label, fitted)
        one_code_each = table.codes[table.one_row_each(known), index]
        entries[label.name] = entry | {
            "known_rows": len(known),
            "known_people": len(one_code_each),
            "distance": distance(label, data, fitted),
            "withheld": withheld_codes(label, table.codes[:, index], table.people),
            **largest_gap(label, data, fitted)._asdict(),
            **histogram(label, data, fitted, one_code_each),
        }
    return entries


def _predicted(model: Model, table: _Table, index: int, rows: Rows) -> Weighted:
    """The model's distribution of a label in these rows, given their other labels."""
    chances = table.weights[rows] / table.weights[rows].sum()
    codes = table.codes[np.random.default_rng(0).choice(rows, PREDICTED_ROWS, p=chances)]
    codes[:, index] = np.nan
    return Weighted.evenly(completion.filled(model.controller, model.controller_params, codes)[:, index])


def _held_out(model: Model) -> Numbers:
    """For each label with causes, the cross-validation of its mechanism, or None if its fit had none."""
    scores = {}
    for name, parents, score in zip(model.graph.names, model.graph.parents, model.controller.held_out, strict=False):
        if parents:
            scores[name] = None if score is None else score._asdict()
    return scores


def _survives_binning(model: Model) -> bool:
    """Whether the graph still holds for binned labels. A binned cause no longer d-separates its neighbours."""
    digraph = model.graph.to_networkx()
    return all(
        label.discrete or digraph.out_degree(name) == 0 or digraph.degree(name) == 1
        for name, label in zip(model.graph.names, model.labels, strict=True)
    )
