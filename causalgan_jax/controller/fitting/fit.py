"""Fitting a controller to a table of codes, one label at a time."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float, Int
from scipy import special

from causalgan_jax.controller.fitting import bands, counts, gaps, hidden, regression, selection
from causalgan_jax.controller.fitting.links import Links
from causalgan_jax.controller.fitting.regression import Free, Inputs, RowWeights, Weights
from causalgan_jax.controller.fitting.selection import Budget, Candidate, Folds
from causalgan_jax.controller.inference.completion import abduct
from causalgan_jax.controller.model import location_scale
from causalgan_jax.controller.model.location_scale import LocationScale
from causalgan_jax.controller.model.network import Controller, HeldOut
from causalgan_jax.controller.model.ranked import SMOOTH, Ranked
from causalgan_jax.controller.model.wiring import Wiring, strides
from causalgan_jax.graph.dag import Graph
from causalgan_jax.labels.kinds import Continuous, Label, Ordinal, with_scales
from causalgan_jax.stage import Tree

MAX_ROWS, MAX_VALUES = 250_000, 2**25  # a larger table's regressions take a random part of its rows
ENOUGH_COMPLETE = 30  # rows; with fewer, a first fit takes a missing parent to be average
MAX_SCORED_ROWS = 20_000

CodeTable = Float[np.ndarray, "rows labels"]


class _Fitted(NamedTuple):
    """One node. With a table, its weights are zero."""

    weights: Weights | None = None
    table: Float[np.ndarray, "cells outputs"] | None = None
    link: LocationScale | None = None
    free: Free | None = None
    prior_rows: float = counts.PRIOR_ROWS[0]
    held_out: HeldOut | None = None


def fit(
    graph: Graph,
    labels: Sequence[Label],
    codes: CodeTable,
    key: Array,
    groups: Int[np.ndarray, " rows"] | None = None,
    weights: Float[np.ndarray, " rows"] | None = None,
    *,
    width: int = 32,
    steps: int = 3000,
    batch_size: int = 512,
    counted: bool = True,
    progress: Callable[[range], Iterable[int]] = iter,
) -> tuple[Controller, Tree]:
    """A controller and its weights. Its structure depends on the rows, so the two belong together.

    Args:
        graph: the causal graph.
        labels: in its order, with the scales of these rows.
        codes: the table, with NaN where a value is not known.
        key: a JAX key, which only gaps and hidden causes use. The structure is the same for every key, so that
            another seed compiles nothing.
        groups: for each row, its patient or person. Cross-validation keeps a group's rows together.
        weights: the rows' sampling weights, all above 0.
        width: hidden units in a label's network.
        steps: the most that a network is trained for.
        batch_size: the rows in each such step.
        counted: whether roots and large tables are counted, even where a smooth model predicts new rows better.
        progress: wraps the loop over the nodes.
    """
    labels, budget = tuple(labels), Budget(width, steps, batch_size)
    hidden.require_discrete_confounding(graph, labels)
    controller = Controller(graph, labels, width, hidden_states=hidden.hidden_states(graph, labels))
    random = np.random.default_rng(np.asarray(jax.random.key_data(key)).tolist())
    codes, groups = np.asarray(codes, np.float32), np.arange(len(codes)) if groups is None else groups
    row_weights = np.ones(len(codes)) if weights is None else weights / weights.mean()
    unseeded = np.random.default_rng(0)
    fits: dict[int, _Fitted] = {}
    table, unknown = controller.padded(codes, np.nan), gaps.missing_causes(controller, codes)
    affected = unknown | {index for index, parents in enumerate(controller.parents) if unknown.intersection(parents)}
    for nodes in hidden.districts(graph):
        tables = hidden.fit_district(controller, nodes, codes, row_weights, random) or {}
        fits |= {i: _Fitted(table=counts.outputs_for(controller.fitted[i].mechanism, own)) for i, own in tables.items()}
        if not tables or affected.intersection(nodes):
            affected.update(nodes)
        for node in [node for node in nodes if node >= len(labels) and not tables]:
            shares = hidden.guess(controller, node, codes, row_weights, unseeded)
            table[:, node] = (shares.cumsum(1)[:, :-1] < unseeded.random((len(codes), 1))).sum(1)
    for index in progress(range(len(controller.fitted))):
        if index not in fits:
            seed = int(unseeded.integers(2**31))
            fits[index] = _fit_node(controller, index, table, groups, row_weights, budget, seed, counted)
    controller = dataclasses.replace(
        controller,
        links=tuple((index, own.link) for index, own in sorted(fits.items()) if own.link),
        tabled=tuple(i for i, own in sorted(fits.items()) if own.table is not None and controller.parents[i]),
        held_out=tuple(fits[index].held_out for index in range(len(labels))),
    )
    params = _stacked(controller, fits)
    if affected:
        precisions = _precisions(controller, params, {index: fits[index] for index in affected})
        params = gaps.corrected(
            controller, params, precisions, affected, codes, row_weights, -(-steps // 2), batch_size, key
        )
    return controller, jax.device_put(params)


def held_out_log_likelihood(
    graph: Graph,
    labels: Sequence[Label],
    codes: CodeTable,
    folds: Int[np.ndarray, " rows"],
    key: Array,
    weights: Float[np.ndarray, " rows"] | None = None,
) -> Float[np.ndarray, " rows"]:
    """Each row's log-likelihood under a fit to the other folds, or NaN for the rows of a large table that are skipped.

    Every label chooses among the same models, root or not, so the scores of different graphs can be compared.
    """
    scores = np.full(len(codes), np.nan)
    for fold in np.unique(folds):
        rows = np.random.default_rng(0).permutation(np.flatnonzero(folds == fold))
        others = codes[folds != fold]
        their_weights = None if weights is None else weights[folds != fold]
        fitted = fit(graph, with_scales(labels, others, their_weights), others, key, None, their_weights, counted=False)
        scores[rows[:MAX_SCORED_ROWS]] = abduct(*fitted, codes[rows[:MAX_SCORED_ROWS]], key).log_weight
    return scores


def _fit_node(
    controller: Controller,
    index: int,
    table: np.ndarray,
    groups: np.ndarray,
    row_weights: RowWeights,
    budget: Budget,
    seed: int,
    counted: bool,
) -> _Fitted:
    label, parents, mechanism = controller.fitted[index][:3]
    rows = np.flatnonzero(~np.isnan(table[:, index]))
    if not parents and (counted or label.discrete):
        if not label.discrete:
            return _Fitted()  # its scale is its distribution
        classes = table[rows, index].astype(int)
        banded = row_weights[rows] * bands.band_weights(np.zeros_like(classes), classes)
        tally = np.bincount(classes, banded, len(label.typical_codes()))
        return _Fitted(table=counts.outputs_for(mechanism, counts.shares(tally)[None]))
    complete = rows[~np.isnan(table[:, parents]).any(1)[rows]]
    rows = complete if len(complete) >= ENOUGH_COMPLETE else rows
    wiring = jax.tree.map(
        lambda stack: stack[0], Wiring.of([own := controller.inputs[index]], -(-max(len(own), 1) // 8) * 8)
    )
    limit = min(MAX_ROWS, MAX_VALUES // max(len(own), mechanism.outputs if label.discrete else 1))
    some = rows if len(rows) <= limit else np.sort(np.random.default_rng(0).choice(rows, limit, replace=False))
    # The indicator of a number's commonest value is left to the network.
    is_linear = (wiring.scale > 0) & (
        np.array([controller.fitted[i].label.discrete for i in wiring.parent]) | (wiring.category < 0)
    )
    is_discrete = len(complete) == len(rows) and all(controller.fitted[parent].label.discrete for parent in parents)
    cells = math.prod(controller.cell_sizes(index)) if is_discrete and parents else math.inf
    has_table = cells <= min(counts.MAX_CELLS, counts.MAX_ENTRIES / mechanism.outputs)
    if not parents or (has_table and (len(parents) == 1 or cells * counts.FULL_CELL <= max(len(rows), 800))):
        budget = budget._replace(steps=0)  # a network could add nothing to the counts
    column, inputs = table[some, index], _inputs(wiring, table[some].T)
    folds = Folds(groups[some], row_weights[some])
    banded = folds.row_weights * _band_weights(controller, index, table[some])
    found = selection.select(label, column, inputs, is_linear, banded, folds, budget, seed)
    if has_table:
        all_folds = folds if len(some) == len(rows) else Folds(groups[rows], row_weights[rows])
        if result := _counted(controller, index, found, wiring, table[rows], all_folds, counted):
            return result
    return _Fitted(found.final(), None, found.link, found.free, held_out=_judged(label, column, found))


def _band_weights(controller: Controller, index: int, table: np.ndarray) -> RowWeights:
    """A parent that is not known counts as one more value of it. A regression of ordered values tells no counts."""
    label, parents = controller.fitted[index][:2]
    if isinstance(label, Continuous | Ordinal):
        return np.ones(len(table))
    discrete = [parent for parent in parents if controller.fitted[parent].label.discrete]
    values = np.nan_to_num(table[:, discrete], nan=-1).astype(int)
    values -= values.min(0)
    return bands.regression_band_weights(values, (values.max(0) + 1).tolist(), table[:, index].astype(int))


def _inputs(wiring: Wiring, columns: np.ndarray) -> Inputs:
    linear = np.ascontiguousarray(wiring.linear(columns), np.float32)
    return Inputs(linear, wiring.squash(linear))


def _counted(
    controller: Controller,
    index: int,
    found: Candidate,
    wiring: Wiring,
    table: np.ndarray,
    folds: Folds,
    outright: bool,
) -> _Fitted | None:
    (label, parents, mechanism), sizes = controller.fitted[index][:3], controller.cell_sizes(index)
    settings = np.zeros((table.shape[1], math.prod(sizes)), np.float32)
    settings[list(parents)] = np.indices(sizes).reshape(len(sizes), -1)
    inputs = _inputs(wiring, settings)

    def base(weights: Weights) -> counts.Probabilities:
        outputs = weights.outputs(inputs).astype(float)
        if not (isinstance(mechanism, Ranked) and found.link):
            return special.softmax(np.pad(outputs, ((0, 0), (int(label.width == 1), 0))), axis=1)
        edges = found.link.latent_interval(*mechanism.bin_bounds())[1][:-1]
        below = (
            regression.chunked(_below, np.repeat(outputs, len(edges), 0), np.tile(edges, len(outputs)))
            if len(edges)
            else edges
        )
        masses = np.diff(below.reshape(len(outputs), -1).astype(float), prepend=0, append=1).clip(1e-12)
        return masses / masses.sum(1, keepdims=True)

    cells = table[:, parents].astype(int) @ strides(sizes)
    classes = mechanism.bin_of(table[:, index]) if isinstance(mechanism, Ranked) else table[:, index].astype(int)
    # A plain linear regression gives exact individual effects, which counted quantiles would only blur.
    is_plain = found.regression.likelihood is regression.density and len(found.link.lows) == 1 if found.link else False
    is_plain = is_plain and not found.free.biases[location_scale.SHAPE].any()
    final = base(found.final())
    bases = list(map(base, found.members)) if folds is found.folds else [final] * len(folds.fitted)
    result = counts.count(cells, classes, folds, final, bases, outright=outright and not is_plain)
    if result is None:
        return None
    own = np.arange(len(folds.scored)), classes[folds.scored]
    mass, top = result.held_out[own] + 1e-30, result.held_out.cumsum(1)[own]
    marginal = np.log(np.bincount(classes, folds.row_weights)[classes] / len(classes))
    scored_weights = folds.row_weights[folds.scored]
    inside = (top.clip(0.05, 0.95) - (top - mass).clip(0.05, 0.95)) / mass
    held_out = HeldOut(
        "counts",
        len(mass),
        _mean(np.log(mass) - marginal[folds.scored], scored_weights),
        _mean(np.log(result.probabilities[cells, classes] + 1e-30) - marginal, folds.row_weights),
        _mean(inside, scored_weights) if found.link else None,
    )
    return _Fitted(
        table=counts.outputs_for(mechanism, result.probabilities), prior_rows=result.prior_rows, held_out=held_out
    )


def _mean(values: np.ndarray, row_weights: RowWeights) -> float:
    """To three decimals, since it is saved with the model, and more could tell an exact count."""
    return round(float(np.average(values, weights=row_weights)), 3)


@jax.jit
def _below(outputs: Array, latent: Array) -> Array:
    return jax.scipy.special.ndtr(location_scale.normal_score(outputs, latent)[0])


def _judged(label: Label, column: np.ndarray, found: Candidate) -> HeldOut:
    scored, problem, weights = found.folds.scored, found.regression, found.final()
    row_weights = found.folds.row_weights
    coverage = None
    if found.link:
        unlinked = Links(label, column, row_weights).ranked()
        start, end, log_slopes = unlinked.latent_interval(column, column)
        alone = dataclasses.replace(problem, targets=np.array([start, end], np.float32).T)
        marginal = alone.scores(np.zeros((len(column), location_scale.OUTPUTS)), slice(None)) + log_slopes
        marginal = np.nan_to_num(marginal).clip(-1e30) - (len(unlinked.cuts) - 2) / len(column)
        ends = (location_scale.latent_of(found.outputs, np.full(len(scored), z)) for z in special.ndtri([0.05, 0.95]))
        own = problem.targets[scored]
        inside = own.clip(*(end[:, None] for end in ends)).astype(np.float32)
        shares = dataclasses.replace(problem, targets=inside).scores(found.outputs, slice(None))
        shares = np.exp(np.minimum(shares - problem.scores(found.outputs, scored), 0))
        shares = np.where((inside == own).all(1), 1, shares * (inside[:, 1] > inside[:, 0]))
        coverage = _mean(shares, row_weights[scored])
    else:
        marginal = np.log(np.bincount(column.astype(int), row_weights)[column.astype(int)] / len(column))
    everything = found.folds.everything
    fitted = found.score(weights.outputs(problem.inputs), everything)
    # In a table of a few rows, one row's score can be infinite.
    gain, fitted_gain = (
        _mean(np.nan_to_num(scores / row_weights[rows] - marginal[rows]).clip(-30, 30), row_weights[rows])
        for scores, rows in ((found.scores, scored), (fitted, everything))
    )
    return HeldOut("linear" if weights.network is None else "network", len(scored), gain, fitted_gain, coverage)


def _stacked(controller: Controller, fits: dict[int, _Fitted]) -> Tree:
    """The nodes' weights, padded to one shape."""
    (nodes, inputs), outputs, width = controller.wiring.parent.shape, controller.network.outputs, controller.width
    shapes = {"first": (inputs, width), "second": (width, width), "last": (width, outputs), "linear": (inputs, outputs)}
    layers = {name: {"kernel": np.zeros((nodes, *shape), np.float32)} for name, shape in shapes.items()}
    for name in ("first", "second", "last"):
        layers[name]["bias"] = np.zeros((nodes, shapes[name][1]), np.float32)
    trend = np.zeros((nodes, inputs, outputs), np.float32)

    def put(stack: np.ndarray, index: int, array: np.ndarray) -> None:
        region = tuple(slice(min(pair)) for pair in zip(stack.shape[1:], array.shape, strict=True))
        stack[index][region] = array[region]

    for index, own in fits.items():
        if own.weights is not None:
            for name, layer in (own.weights.network or {}).items():
                for part, array in layer.items():
                    put(layers[name][part], index, array)
            put(trend, index, own.weights.trend)
            put(layers["last"]["bias"], index, own.weights.bias)
        elif own.table is not None and index not in controller.tabled:
            put(layers["last"]["bias"], index, own.table[0])
    table = np.concatenate(
        [np.zeros(outputs), *(np.ravel(np.asarray(fits[index].table)) for index in controller.tabled)]
    )
    return {"params": layers, "trend": trend, "table": table.astype(np.float32)}


def _precisions(controller: Controller, params: Tree, fits: dict[int, _Fitted]) -> gaps.Corrections:
    """How firmly a correction for gaps must keep each weight. It changes only what the first fit was allowed to."""
    bias, trend, table = map(np.zeros_like, (params["params"]["last"]["bias"], params["trend"], params["table"]))
    for index, own in fits.items():
        mechanism = controller.fitted[index].mechanism
        size, is_ranked = mechanism.outputs, isinstance(mechanism, Ranked)
        outputs = np.arange(size)
        free = own.free or Free(outputs >= 0, outputs < (1 if is_ranked else size))
        firm = np.where(outputs < SMOOTH, 1, 10) if is_ranked else regression.ROUGHNESS if own.link else 0.01
        bias[index, :size] = free.biases * np.where(outputs < 2, 0.01, firm)
        trend[index, :, :size] = free.slopes / free.prior**2
        if index in controller.tabled and own.table is not None:
            start = controller.table_starts[index]
            table[start : start + own.table.size] = max(own.prior_rows / 4, is_ranked)
    return gaps.Corrections(bias, trend, table)
