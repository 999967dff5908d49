"""What was understood of the user's data and graph, in words."""

import textwrap

from causalgan_jax.data.dataset import Dataset
from causalgan_jax.evaluation.gaps import find_gaps
from causalgan_jax.graph.dag import Graph

MAX_GAPS = 8


def summarise(graph: Graph, dataset: Dataset) -> str:
    lines = [f"Rows used: {len(dataset.codes):,}"]
    lines += [f"Rows left out: {rows:,}, {reason}" for reason, rows in dataset.left_out.items()]
    if (images := dataset.images) is not None:
        _, side, _, channels = images.pixels.shape
        held_out = int(images.held_out.sum())
        colour = "grey" if channels == 1 else "colour"
        lines.append(
            f"Images: {len(images.rows) - held_out:,} to train on, {held_out:,} held out; {side}x{side}, {colour}"
        )
    lines.append("Labels, with their causes:")
    width = max(map(len, graph.names))
    for label, column, causes in zip(dataset.labels, dataset.codes.T, graph.to_dict().values(), strict=True):
        arrow = f"  <- {_short(', '.join(causes))}" if causes else ""
        lines.append(f"  {label.name:{width}}  {label.kind:11}  {_short(label.summary(column))}{arrow}")
    if gaps := find_gaps(dataset.labels, dataset.codes):
        lines.append("Combinations that the data lacks:")
        lines += [
            f"  {gap.text(dataset.labels)}: {gap.rows:,} rows, against {gap.expected:,.0f} if independent"
            for gap in gaps[:MAX_GAPS]
        ]
        lines += [f"  and {len(gaps) - MAX_GAPS} more"] if len(gaps) > MAX_GAPS else []
    return "\n".join(lines)


def _short(text: str) -> str:
    return textwrap.shorten(text, 100, placeholder=" ...")
