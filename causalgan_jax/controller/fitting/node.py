"""Fitting one node to its parents, and scoring that fit on held-out rows."""

import dataclasses
import math
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float, Int
from scipy import special

from causalgan_jax.controller.fitting import bands, counts, regression, selection
from causalgan_jax.controller.fitting.counts import Counting
from causalgan_jax.controller.fitting.links import Links
from causalgan_jax.controller.fitting.network_training import Budget
from causalgan_jax.controller.fitting.regression import Free, Inputs, RowWeights, Scores, Weights
from causalgan_jax.controller.fitting.selection import Candidate, Folds
from causalgan_jax.controller.model import location_scale
from causalgan_jax.controller.model.location_scale import LocationScale
from causalgan_jax.controller.model.network import Controller, HeldOut, Node
from causalgan_jax.controller.model.ranked import Ranked
from causalgan_jax.controller.model.wiring import CODE_ITSELF, Wiring, strides
from causalgan_jax.labels.kinds import Continuous, Label, Ordinal

# A table with more rows than this, or more inputs or outputs in all, gives its regressions a random part of its rows.
MAX_ROWS = 250_000
MAX_VALUES = 2**25
ENOUGH_COMPLETE = 30  # rows; with fewer, a first fit takes a missing parent to be average
CENTRAL_RANGE = 0.05, 0.95  # the quantiles between which `HeldOut.coverage` is counted

NodeTable = Float[np.ndarray, "rows nodes"]


class FittedNode(NamedTuple):
    """A node has `weights` or a `table`, or neither if it is a numeric root."""

    weights: Weights | None = None
    table: Float[np.ndarray, "cells outputs"] | None = None
    link: LocationScale | None = None
    free: Free | None = None
    prior_rows: float = counts.PRIOR_ROWS[0]
    held_out: HeldOut | None = None


def fit_node(
    controller: Controller,
    index: int,
    table: NodeTable,
    groups: Int[np.ndarray, " rows"],
    row_weights: RowWeights,
    budget: Budget,
    seed: int,
    counting: Counting,
) -> FittedNode:
    """The best regression, or else a table of counts that is shrunk towards it."""
    node = controller.fitted[index]
    rows = np.flatnonzero(~np.isnan(table[:, index]))
    if not node.parents and node.label.discrete:
        return _counted_root(node, table[rows, index].astype(int), row_weights[rows])
    if not node.parents and counting is not Counting.WHERE_BETTER:
        return FittedNode()  # its scale is its distribution

    complete_rows = rows[~np.isnan(table[:, node.parents]).any(1)[rows]]
    if len(complete_rows) >= ENOUGH_COMPLETE:
        rows = complete_rows
    can_count = len(complete_rows) == len(rows) and _fits_in_table(controller, index)
    if not node.parents or (can_count and _counts_suffice(controller, index, len(rows))):
        budget = budget._replace(steps=0)  # a network could add nothing

    regression_rows = _subsample(controller, index, rows)
    column = table[regression_rows, index]
    wiring = _wiring_of(controller, index)
    inputs = _inputs(wiring, table[regression_rows].T)
    # The indicator of a number's commonest value is left to the network.
    has_discrete_parent = np.array([controller.fitted[parent].label.discrete for parent in wiring.parent])
    is_linear = (wiring.scale > 0) & (has_discrete_parent | (wiring.category == CODE_ITSELF))
    folds = Folds(groups[regression_rows], row_weights[regression_rows])
    banded_weights = folds.row_weights * _band_weights(controller, index, table[regression_rows])
    best = selection.select(node.label, column, inputs, is_linear, banded_weights, folds, budget, seed)

    if can_count:
        if len(regression_rows) < len(rows):  # counting is cheap, and uses every row
            folds = Folds(groups[rows], row_weights[rows])
        if tabled := _counted(controller, index, best, table[rows], folds, counting):
            return tabled
    return FittedNode(best.final(), None, best.link, best.free, held_out=_held_out(node.label, column, best))


def _counted_root(node: Node, classes: Int[np.ndarray, " rows"], row_weights: RowWeights) -> FittedNode:
    banded_weights = row_weights * bands.band_weights(np.zeros_like(classes), classes)
    totals = np.bincount(classes, banded_weights, len(node.label.typical_codes()))
    return FittedNode(table=counts.outputs_for(node.mechanism, counts.shares(totals)[None]))


def _fits_in_table(controller: Controller, index: int) -> bool:
    """Whether the node has parents, all discrete, with few enough settings."""
    node = controller.fitted[index]
    if not node.parents or not all(controller.fitted[parent].label.discrete for parent in node.parents):
        return False
    cells = math.prod(controller.cell_sizes(index))
    return cells <= counts.MAX_CELLS and cells * node.mechanism.outputs <= counts.MAX_ENTRIES


def _counts_suffice(controller: Controller, index: int, row_count: int) -> bool:
    """With one parent, up to eight cells or full cells, the cells have nothing to learn from each other."""
    sizes = controller.cell_sizes(index)
    return len(sizes) == 1 or math.prod(sizes) <= max(8, row_count // counts.FULL_CELL)


def _subsample(controller: Controller, index: int, rows: Int[np.ndarray, " rows"]) -> Int[np.ndarray, " fewer"]:
    node = controller.fitted[index]
    outputs = node.mechanism.outputs if node.label.discrete else 1
    limit = min(MAX_ROWS, MAX_VALUES // max(len(controller.inputs[index]), outputs))
    if len(rows) <= limit:
        return rows
    return np.sort(np.random.default_rng(0).choice(rows, limit, replace=False))


def _wiring_of(controller: Controller, index: int) -> Wiring:
    """Padded to a multiple of eight inputs, so that more labels share a program."""
    wires = controller.inputs[index]
    width = 8 * math.ceil(max(len(wires), 1) / 8)
    return jax.tree.map(lambda field: field[0], Wiring.of([wires], width))


def _inputs(wiring: Wiring, columns: Float[np.ndarray, "nodes rows"]) -> Inputs:
    linear = np.ascontiguousarray(wiring.linear(columns, np), np.float32)
    return Inputs(linear, wiring.squash(linear, np))


def _band_weights(controller: Controller, index: int, table: NodeTable) -> RowWeights:
    """A parent that is not known counts as one more value of it. A regression of ordered values reveals no counts."""
    node = controller.fitted[index]
    if isinstance(node.label, Continuous | Ordinal):
        return np.ones(len(table))
    discrete = [parent for parent in node.parents if controller.fitted[parent].label.discrete]
    values = np.nan_to_num(table[:, discrete], nan=-1).astype(int)
    values -= values.min(0)
    return bands.regression_band_weights(values, (values.max(0) + 1).tolist(), table[:, index].astype(int))


def _counted(
    controller: Controller, index: int, best: Candidate, table: NodeTable, folds: Folds, counting: Counting
) -> FittedNode | None:
    """The node as a table of counts, or None if the `best` regression does as well."""
    node = controller.fitted[index]
    sizes = controller.cell_sizes(index)
    every_cell = np.zeros((table.shape[1], math.prod(sizes)), np.float32)
    every_cell[list(node.parents)] = np.indices(sizes).reshape(len(sizes), -1)
    cell_inputs = _inputs(_wiring_of(controller, index), every_cell)

    def probabilities_under(weights: Weights) -> counts.Probabilities:
        return _class_probabilities(node, best.link, weights.outputs(cell_inputs).astype(float))

    base = probabilities_under(best.final())
    if folds is best.folds:
        fold_bases = [probabilities_under(weights) for weights in best.members]
    else:
        fold_bases = [base] * len(folds.fitted)
    cells = table[:, node.parents].astype(int) @ strides(sizes)
    column = table[:, index]
    classes = node.mechanism.bin_of(column) if isinstance(node.mechanism, Ranked) else column.astype(int)
    # A plain linear regression gives exact individual effects, which counted quantiles would only blur.
    if counting is Counting.LARGE_TABLES and _is_plain_linear(best):
        counting = Counting.WHERE_BETTER
    result = counts.count(cells, classes, folds, base, fold_bases, counting)
    if result is None:
        return None
    return FittedNode(
        table=counts.outputs_for(node.mechanism, result.probabilities),
        prior_rows=result.prior_rows,
        held_out=_held_out_counts(result, cells, classes, folds, is_ordered=best.link is not None),
    )


def _is_plain_linear(candidate: Candidate) -> bool:
    """Whether it has a straight link, values that are not rounded, and normal residuals."""
    if candidate.link is None or len(candidate.link.lows) > 1:
        return False
    has_shape = candidate.free.biases[location_scale.SHAPE].any()
    return candidate.regression.likelihood is regression.density and not has_shape


def _class_probabilities(node: Node, link: LocationScale | None, outputs: np.ndarray) -> counts.Probabilities:
    """What a regression's outputs give each category, or each bin of an ordered label."""
    if not (isinstance(node.mechanism, Ranked) and link):
        logits = np.pad(outputs, ((0, 0), (1, 0))) if node.label.width == 1 else outputs
        return special.softmax(logits, axis=1)
    _, bin_ends, _ = link.latent_interval(*node.mechanism.bin_bounds(), np)
    edges = bin_ends[:-1]
    if not len(edges):
        return np.ones((len(outputs), 1))
    cumulative = regression.chunked(_cdf, np.repeat(outputs, len(edges), 0), np.tile(edges, len(outputs)))
    masses = np.diff(cumulative.reshape(len(outputs), -1).astype(float), prepend=0, append=1).clip(1e-12)
    return masses / masses.sum(1, keepdims=True)


@jax.jit
def _cdf(outputs: Array, latent: Array) -> Array:
    score, _ = location_scale.normal_score(outputs, latent)
    return jax.scipy.special.ndtr(score)


def _held_out_counts(
    result: counts.Counted, cells: np.ndarray, classes: np.ndarray, folds: Folds, *, is_ordered: bool
) -> HeldOut:
    marginal = _log_shares(classes, folds.row_weights)
    scored_weights = folds.row_weights[folds.scored]
    observed = np.arange(len(folds.scored)), classes[folds.scored]
    masses = result.held_out[observed] + 1e-30
    gain = _mean(np.log(masses) - marginal[folds.scored], scored_weights)
    fitted_gain = _mean(np.log(result.probabilities[cells, classes] + 1e-30) - marginal, folds.row_weights)
    coverage = None
    if is_ordered:
        cumulative = result.held_out.cumsum(1)[observed]
        shares_inside = (cumulative.clip(*CENTRAL_RANGE) - (cumulative - masses).clip(*CENTRAL_RANGE)) / masses
        coverage = _mean(shares_inside, scored_weights)
    return HeldOut("counts", len(masses), gain, fitted_gain, coverage)


def _held_out(label: Label, column: np.ndarray, best: Candidate) -> HeldOut:
    folds = best.folds
    weights = best.final()
    if best.link:
        marginal = _marginal_scores(label, column, best)
    else:
        marginal = _log_shares(column.astype(int), folds.row_weights)

    def mean_gain(scores: Scores, rows: np.ndarray) -> float:
        gains = scores / folds.row_weights[rows] - marginal[rows]
        # In a table of a few rows, one row's score can be infinite.
        return _mean(np.nan_to_num(gains).clip(-30, 30), folds.row_weights[rows])

    fitted_scores = best.score(weights.outputs(best.regression.inputs), folds.all_rows)
    return HeldOut(
        model="linear" if weights.network is None else "network",
        rows=len(folds.scored),
        gain=mean_gain(best.scores, folds.scored),
        fitted_gain=mean_gain(fitted_scores, folds.all_rows),
        coverage=_coverage(best) if best.link else None,
    )


def _log_shares(classes: Int[np.ndarray, " rows"], row_weights: RowWeights) -> Scores:
    """Each row's log-likelihood under a model of classes that ignores the parents."""
    return np.log(np.bincount(classes, row_weights)[classes] / len(classes))


def _marginal_scores(label: Label, column: np.ndarray, best: Candidate) -> Scores:
    """Each row's log-likelihood under a model of an ordered label that ignores the parents."""
    link = Links(label, column, best.folds.row_weights).ranked()
    start, end, log_slopes = link.latent_interval(column, column, np)
    problem = dataclasses.replace(best.regression, targets=np.array([start, end], np.float32).T)
    scores = problem.scores(np.zeros((len(column), location_scale.OUTPUTS)), slice(None)) + log_slopes
    return np.nan_to_num(scores).clip(-1e30) - selection.link_penalty(link, len(column))


def _coverage(best: Candidate) -> float:
    """The share of held-out rows in the central range. A row's interval counts by the share of its mass inside."""
    problem = best.regression
    scored = best.folds.scored
    low, high = (
        location_scale.latent_of(best.outputs, np.full(len(scored), score), np)
        for score in special.ndtri(CENTRAL_RANGE)
    )
    intervals = problem.targets[scored]
    inside = intervals.clip(low[:, None], high[:, None]).astype(np.float32)
    log_mass_inside = dataclasses.replace(problem, targets=inside).scores(best.outputs, slice(None))
    shares = np.exp(np.minimum(log_mass_inside - problem.scores(best.outputs, scored), 0))
    is_all_inside = (inside == intervals).all(1)
    overlaps = inside[:, 1] > inside[:, 0]
    return _mean(np.where(is_all_inside, 1, shares * overlaps), best.folds.row_weights[scored])


def _mean(values: np.ndarray, row_weights: RowWeights) -> float:
    """To three decimals, since it is saved with the model, and more could reveal an exact count."""
    return round(float(np.average(values, weights=row_weights)), 3)
