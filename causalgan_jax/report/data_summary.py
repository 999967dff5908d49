"""What was understood of the user's data and graph, in words."""

import textwrap
from collections.abc import Sequence

import numpy as np

from causalgan_jax.config import SETTINGS
from causalgan_jax.data.dataset import Dataset, Images, observed_rows
from causalgan_jax.data.images.windows import describe_window
from causalgan_jax.data.tables.weights import COUNT
from causalgan_jax.evaluation.graph_fit.cells import CodeTable, Column
from causalgan_jax.evaluation.graph_fit.label_fit import Weights
from causalgan_jax.evaluation.graph_fit.marginals import Weighted, marginal
from causalgan_jax.evaluation.images.unseen import MAX_PAIRS, find_unseen_pairs
from causalgan_jax.graph.dag import Graph
from causalgan_jax.labels.kinds import Categorical, Continuous, Label
from causalgan_jax.report.descriptions import count_wide_characters, in_reading_order

MAX_LIST_LENGTH = 100  # in characters, of a label's categories or causes


def describe_data(graph: Graph, dataset: Dataset) -> str:
    lines = _describe_rows(dataset)
    if dataset.images is not None:
        lines += _describe_images(dataset.images)
        lines += _describe_unlabelled(dataset, dataset.images)
    if dataset.groups is not None:
        lines.append(f"Groups by {dataset.conventions.group}: {len(np.unique(dataset.groups[dataset.table_rows])):,}")

    rows = observed_rows(np.ones(len(dataset.codes), bool)[dataset.table_rows], dataset.weights, dataset.weighting)
    weights = dataset.sampling_weights(rows)
    if dataset.weighting.kind == COUNT:
        lines.append(f"Counts in {dataset.weighting.column}: the rows stand for {len(rows):,}")
    elif weights is not None:
        lines.append(f"Sampling weights in {dataset.weighting.column}: the figures below are weighted")

    codes = dataset.codes[rows]
    lines += _describe_labels(graph, dataset.labels, codes, weights)
    lines += _describe_unseen_pairs(dataset.labels, codes)
    return "\n".join(lines)


def _describe_rows(dataset: Dataset) -> list[str]:
    lines = [f"Rows used: {len(dataset.codes[dataset.table_rows]):,}"]
    lines += [f"Rows left out: {rows:,}, {reason}" for reason, rows in dataset.left_out.items()]
    if dataset.split and dataset.held_out is not None:
        lines.append(f"Held out by {dataset.split}: {_rows(dataset.held_out.sum())}")
    elif dataset.held_out is None or not dataset.held_out.any():
        lines.append("No split was found: every row trains")
    return lines


def _describe_images(images: Images) -> list[str]:
    _, side, _, channels = images.pixels.shape
    colour = "grey" if channels == 1 else "colour"
    held_out = int(images.held_out.sum())
    training = len(images.rows) - held_out
    counts = f"Images: {training:,} to train on, {held_out:,} held out; {side}x{side}, {colour}"
    return [counts, *_describe_enlarged(images), *describe_window(images.window)]


def _describe_enlarged(images: Images) -> list[str]:
    if images.enlarged is None:
        return []
    count, side = images.enlarged
    total, size, _, _ = images.pixels.shape
    line = f"Enlarged: {count:,} of {total:,} images, typically from {side} pixels to {size}, which adds no detail"
    enough = max(side, SETTINGS["data.size"].low)
    if 2 * count > total and enough < size:
        line += f" (data.size={enough} trains faster)"
    return [line]


def _describe_unlabelled(dataset: Dataset, images: Images) -> list[str]:
    lines = []
    labelled = int(np.count_nonzero(images.rows < dataset.table_rows.stop))
    if used := images.names[labelled:]:
        lines.append(f"{_without_row(used)} used with every label missing (data.unlabelled=none leaves them out)")
    for reason, files in dataset.unlabelled.left_out.items():
        lines.append(f"{_without_row(files)} left out since {reason}")
    return lines


def _without_row(files: Sequence[str]) -> str:
    return f"Images with no row: {len(files):,}, such as {files[0]!r},"


def _describe_labels(graph: Graph, labels: tuple[Label, ...], codes: CodeTable, weights: Weights | None) -> list[str]:
    lines = ["Labels, with their causes:"]
    name_width = max(len(name) + count_wide_characters(name) for name in graph.names)
    for label, column, causes in zip(labels, codes.T, graph.to_dict().values(), strict=True):
        is_gap = np.isnan(column)
        values = _describe_values(label, column[~is_gap], None if weights is None else weights[~is_gap])
        name = label.name.ljust(name_width - count_wide_characters(label.name))
        line = f"  {name}  {label.kind:11}  {values}"
        if is_gap.any():
            line += f"; not known in {_rows(is_gap.sum())}"
        if causes:
            line += "  <- " + textwrap.shorten(", ".join(causes), MAX_LIST_LENGTH, placeholder=" ...")
        lines.append(line)
    return lines + [f"  a hidden cause of {' and '.join(names)}" for names in graph.confounded()]


def _describe_values(label: Label, codes: Column, weights: Weights | None) -> str:
    column = Weighted.evenly(codes) if weights is None else Weighted(codes, weights, len(codes))
    if isinstance(label, Categorical):
        return _describe_categories(label, column)
    return _describe_number(label, column)


def _describe_categories(label: Categorical, column: Weighted) -> str:
    """As many categories as fit on a line, and the number of the others."""
    shares = marginal(label, column)
    names = in_reading_order(label.kind, shares) if len(shares) > 2 else list(shares)
    entries = [f"{name}: {shares[name]:.1%}" for name in names]
    line_lengths = np.cumsum([len(entry) + len(", ") for entry in entries])
    fitting = int(np.count_nonzero(line_lengths <= MAX_LIST_LENGTH))
    entries = entries[: max(fitting, 2)]
    if left_out := len(names) - len(entries):
        entries.append(f"and {left_out:,} more")
    return ", ".join(entries)


def _describe_number(label: Continuous, column: Weighted) -> str:
    moments = marginal(label, column)
    # `Count.text` does not round, and a count's mean is no whole number.
    mean = Continuous.text(label, moments["mean"])
    std = Continuous.text(label, moments["spread"])
    text = (
        f"mean {mean}, standard deviation {std}, {label.text(column.codes.min())} to {label.text(column.codes.max())}"
    )

    values, counts = np.unique(column.codes, return_counts=True)
    mode = counts.argmax()
    if counts[mode] >= max(0.1 * len(column.codes), 5):
        text += f"; {column.shares(values)[mode]:.1%} are {label.text(values[mode])}"
    if label.scale and label.scale.levels:
        text += f"; {len(values)} values"
    return text


def _describe_unseen_pairs(labels: tuple[Label, ...], codes: CodeTable) -> list[str]:
    pairs = find_unseen_pairs(labels, codes)
    if not pairs:
        return []
    lines = ["Combinations that the data lacks:"]
    for pair in pairs[:MAX_PAIRS]:
        lines.append(f"  {pair.text(labels)}: {_rows(pair.rows)}, against {pair.expected:,.0f} if independent")
    if len(pairs) > MAX_PAIRS:
        lines.append(f"  and {len(pairs) - MAX_PAIRS} more")
    return lines


def _rows(count: int) -> str:
    return "1 row" if count == 1 else f"{count:,} rows"
