"""Fitting a controller to a table of codes, one label at a time."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Sequence

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from causalgan_jax.controller.fitting import counts, gaps, hidden, regression
from causalgan_jax.controller.fitting.counts import Counting
from causalgan_jax.controller.fitting.network_training import Budget
from causalgan_jax.controller.fitting.node import FittedNode, fit_node
from causalgan_jax.controller.fitting.regression import Free
from causalgan_jax.controller.inference.completion import abduct
from causalgan_jax.controller.model.network import Controller
from causalgan_jax.controller.model.ranked import SMOOTH, Ranked
from causalgan_jax.graph.dag import Graph
from causalgan_jax.labels.kinds import Label, with_scales
from causalgan_jax.labels.people import people_of
from causalgan_jax.stage import Tree

MAX_SCORED_ROWS = 20_000  # of each fold, in `held_out_log_likelihood`
WEAK_PRECISION = 0.01  # of the prior on a correction to a weight that the data alone should decide

CodeTable = Float[np.ndarray, "rows labels"]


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
    counting: Counting = Counting.LARGE_TABLES,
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
        counting: which labels are counted, even where a smooth model predicts new rows better.
        progress: wraps the loop over the nodes.
    """
    labels = tuple(labels)
    hidden.require_discrete_confounding(graph, labels)
    controller = Controller(graph, labels, width, hidden_states=hidden.hidden_states(graph, labels))
    codes = np.asarray(codes, np.float32)
    table = controller.padded(codes, np.nan)
    row_weights = np.ones(len(codes)) if weights is None else weights / weights.mean()
    groups = people_of(groups, len(codes))
    keyed_random = np.random.default_rng(np.asarray(jax.random.key_data(key)).tolist())
    fixed_random = np.random.default_rng(0)  # for all that can change the structure

    # The first fit uses complete rows, so it needs a correction for the causes that have gaps, and for their effects.
    missing = gaps.missing_causes(controller, codes)
    to_correct = missing | {index for index, parents in enumerate(controller.parents) if missing.intersection(parents)}

    fits: dict[int, FittedNode] = {}
    for district in hidden.districts(graph):
        tables = hidden.fit_district(controller, district, codes, row_weights, keyed_random)
        if tables is None:
            # The first fit takes guesses for the hidden causes, and the correction treats those as gaps.
            for node in district:
                if node >= len(labels):
                    table[:, node] = hidden.guess_states(controller, node, codes, row_weights, fixed_random)
        else:
            for node, probabilities in tables.items():
                fits[node] = FittedNode(table=counts.outputs_for(controller.fitted[node].mechanism, probabilities))
        if tables is None or to_correct.intersection(district):
            to_correct.update(district)

    budget = Budget(width, steps, batch_size)
    for index in progress(range(len(controller.fitted))):
        if index not in fits:
            seed = int(fixed_random.integers(2**31))
            fits[index] = fit_node(controller, index, table, groups, row_weights, budget, seed, counting)

    controller = _with_structure(controller, fits)
    params = _stacked(controller, fits)
    if to_correct:
        precisions = _precisions(controller, params, {index: fits[index] for index in to_correct})
        params = gaps.corrected(
            controller, params, precisions, to_correct, codes, row_weights, math.ceil(steps / 2), batch_size, key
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
        train_codes = codes[folds != fold]
        train_weights = None if weights is None else weights[folds != fold]
        train_labels = with_scales(labels, train_codes, train_weights)
        controller, params = fit(
            graph, train_labels, train_codes, key, weights=train_weights, counting=Counting.WHERE_BETTER
        )
        rows = np.random.default_rng(0).permutation(np.flatnonzero(folds == fold))[:MAX_SCORED_ROWS]
        scores[rows] = abduct(controller, params, codes[rows], key).log_weight
    return scores


def _with_structure(controller: Controller, fits: dict[int, FittedNode]) -> Controller:
    """The controller with the links and tables that were chosen. A root's table is one row, which is its bias."""
    nodes = sorted(fits.items())
    return dataclasses.replace(
        controller,
        links=tuple((index, node.link) for index, node in nodes if node.link),
        tabled=tuple(index for index, node in nodes if node.table is not None and controller.parents[index]),
        held_out=tuple(fits[index].held_out for index in range(len(controller.labels))),
    )


def _stacked(controller: Controller, fits: dict[int, FittedNode]) -> Tree:
    """The nodes' weights, padded to one shape."""
    nodes, inputs = controller.wiring.parent.shape
    outputs = controller.network.outputs
    width = controller.width

    def zeros(*shape: int) -> np.ndarray:
        return np.zeros((nodes, *shape), np.float32)

    def put(stack: np.ndarray, index: int, array: np.ndarray) -> None:
        """Copies the part that both have: each is padded in its own way."""
        region = tuple(slice(min(sizes)) for sizes in zip(stack.shape[1:], array.shape, strict=True))
        stack[index][region] = array[region]

    layers = {
        "first": {"kernel": zeros(inputs, width), "bias": zeros(width)},
        "second": {"kernel": zeros(width, width), "bias": zeros(width)},
        "last": {"kernel": zeros(width, outputs), "bias": zeros(outputs)},
        "linear": {"kernel": zeros(inputs, outputs)},
    }
    trend = zeros(inputs, outputs)
    for index, node in fits.items():
        if node.weights is not None:
            for name, layer in (node.weights.network or {}).items():
                for part, array in layer.items():
                    put(layers[name][part], index, array)
            put(trend, index, node.weights.trend)
            put(layers["last"]["bias"], index, node.weights.bias)
        elif node.table is not None and index not in controller.tabled:
            put(layers["last"]["bias"], index, node.table[0])
    tables = [np.asarray(fits[index].table).ravel() for index in controller.tabled]
    return {"params": layers, "trend": trend, "table": np.concatenate([np.zeros(outputs), *tables]).astype(np.float32)}


def _precisions(controller: Controller, params: Tree, fits: dict[int, FittedNode]) -> gaps.Corrections:
    """How firmly a correction for gaps must keep each weight. It changes only what the first fit was allowed to."""
    bias = np.zeros_like(params["params"]["last"]["bias"])
    trend = np.zeros_like(params["trend"])
    table = np.zeros_like(params["table"])
    for index, node in fits.items():
        mechanism = controller.fitted[index].mechanism
        size = mechanism.outputs
        outputs = np.arange(size)
        is_ranked = isinstance(mechanism, Ranked)
        # A node that was counted may change every bias. Of a ranked one's slopes, only those of the centre are free.
        free = node.free or Free(biases=np.ones(size, bool), slopes=outputs < (1 if is_ranked else size))
        # The first two outputs of an ordered label are its location and scale, and the others are its shape.
        bias_precisions = np.full(size, WEAK_PRECISION)
        if is_ranked:
            bias_precisions[2:SMOOTH] = 1
            bias_precisions[SMOOTH:] = 10
        elif node.link:
            bias_precisions[2:] = regression.ROUGHNESS
        bias[index, :size] = free.biases * bias_precisions
        trend[index, :, :size] = free.slopes / free.prior**2
        if index in controller.tabled and node.table is not None:
            start = controller.table_starts[index]
            table[start : start + node.table.size] = max(node.prior_rows / 4, 1 if is_ranked else 0)
    return gaps.Corrections(bias, trend, table)
