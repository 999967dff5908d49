"""What was understood of the user's data and graph, in words."""

import textwrap

import numpy as np

from causalgan_jax.data.dataset import Dataset, observed_rows
from causalgan_jax.data.images.windows import describe_window
from causalgan_jax.data.tables.weights import COUNT
from causalgan_jax.evaluation.graph_fit.cells import Column
from causalgan_jax.evaluation.graph_fit.label_fit import Weights
from causalgan_jax.evaluation.graph_fit.marginals import Weighted, marginal
from causalgan_jax.evaluation.images.unseen import MAX_PAIRS, find_unseen_pairs
from causalgan_jax.graph.dag import Graph
from causalgan_jax.labels.kinds import Categorical, Label, Ordinal


def summarise(graph: Graph, dataset: Dataset) -> str:
    lines = [f"Rows used: {len(dataset.codes):,}"]
    lines += [f"Rows left out: {rows:,}, {reason}" for reason, rows in dataset.left_out.items()]
    if dataset.split and dataset.held_out is not None:
        lines.append(f"Held out by {dataset.split}: {dataset.held_out.sum():,} rows")
    elif dataset.held_out is None or not dataset.held_out.any():
        lines.append("No split was found: every row trains")
    if (images := dataset.images) is not None:
        _, side, _, channels = images.pixels.shape
        held_out = int(images.held_out.sum())
        colour = "grey" if channels == 1 else "colour"
        lines.append(
            f"Images: {len(images.rows) - held_out:,} to train on, {held_out:,} held out; {side}x{side}, {colour}"
        )
        lines += describe_window(images.window)
    if dataset.groups is not None:
        lines.append(f"Groups by {dataset.conventions.group}: {len(set(dataset.groups.tolist())):,}")
    rows = observed_rows(np.ones(len(dataset.codes), bool), dataset.weights, dataset.weighting)
    codes = dataset.codes[rows]
    weights = dataset.sampling_weights(rows)
    if dataset.weighting.kind == COUNT:
        lines.append(f"Counts in {dataset.weighting.column}: the rows stand for {len(rows):,}")
    elif weights is not None:
        lines.append(f"Sampling weights in {dataset.weighting.column}: the figures below are weighted")
    lines.append("Labels, with their causes:")
    width = max(map(len, graph.names))
    for label, column, causes in zip(dataset.labels, codes.T, graph.to_dict().values(), strict=True):
        arrow = f"  <- {_short(', '.join(causes))}" if causes else ""
        gaps = np.isnan(column)
        unknown = f"; not known in {gaps.sum():,} rows" if gaps.any() else ""
        values = _values(label, column[~gaps], None if weights is None else weights[~gaps])
        lines.append(f"  {label.name:{width}}  {label.kind:11}  {_short(values)}{unknown}{arrow}")
    lines += [f"  a hidden cause of {' and '.join(names)}" for names in graph.confounded()]
    if pairs := find_unseen_pairs(dataset.labels, codes):
        lines.append("Combinations that the data lacks:")
        lines += [
            f"  {pair.text(dataset.labels)}: {pair.rows:,} rows, against {pair.expected:,.0f} if independent"
            for pair in pairs[:MAX_PAIRS]
        ]
        lines += [f"  and {len(pairs) - MAX_PAIRS} more"] if len(pairs) > MAX_PAIRS else []
    return "\n".join(lines)


def _values(label: Label, codes: Column, weights: Weights | None) -> str:
    """Categories without an order come largest first, so that the end of a long list loses only rare ones."""
    if weights is None and not label.discrete:
        return label.summary(codes)
    figures = marginal(label, Weighted.evenly(codes) if weights is None else Weighted(codes, weights, len(codes)))
    if not isinstance(label, Categorical):
        return f"mean {figures['mean']:.4g}, spread {figures['spread']:.4g}, {codes.min():.4g} to {codes.max():.4g}"
    names = list(figures)
    if len(names) > 2 and not isinstance(label, Ordinal):
        names.sort(key=lambda name: -figures[name])
    return ", ".join(f"{name}: {figures[name]:.1%}" for name in names)


def _short(text: str) -> str:
    return textwrap.shorten(text, 100, placeholder=" ...")
