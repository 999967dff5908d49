"""Where a graph's labels go on a page: in columns, with a free lane for every edge that skips one."""

import itertools
from collections import defaultdict
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.optimize import isotonic_regression

from causalgan_jax.graph.dag import Graph

LANE = 0.3  # the height of an edge's lane, where a label's row is 1
SWEEPS = 6  # over the columns, in each direction


class Layout(NamedTuple):
    """The first slots are the graph's labels. Each further one is the lane by which an edge crosses a column."""

    column: list[int]  # of each slot
    height: list[float]  # of each slot's middle, in rows
    routes: list[list[int]]  # the slots that each edge passes, from cause to effect


def depths(graph: Graph) -> list[int]:
    """The length of the longest path that ends in each label."""
    depth: list[int] = []
    for parents in graph.parents:
        depth.append(max((depth[parent] + 1 for parent in parents), default=0))
    return depth


def lay_out(graph: Graph) -> Layout:
    """Sugiyama's method: each slot moves toward the mean height of its neighbours, sweep after sweep."""
    column, routes = _route_edges(graph)
    left_neighbours = defaultdict(list)
    right_neighbours = defaultdict(list)
    for route in routes:
        for left, right in itertools.pairwise(route):
            left_neighbours[right].append(left)
            right_neighbours[left].append(right)

    slots_by_column = [np.flatnonzero(np.equal(column, index)) for index in range(max(column) + 1)]
    rightward = (slots_by_column, left_neighbours)
    leftward = (slots_by_column[::-1], right_neighbours)
    height = np.zeros(len(column))
    for columns, neighbours in [rightward, leftward] * SWEEPS + [rightward]:
        for slots in columns:
            # A slot without neighbours stays where it is.
            targets = np.array([height[neighbours[slot] or [slot]].mean() for slot in slots.tolist()])
            sizes = np.where(slots < len(graph.names), 1, LANE)
            height[slots] = _without_overlap(targets, sizes)
    return Layout(column, (height - height.min()).tolist(), routes)


def _route_edges(graph: Graph) -> tuple[list[int], list[list[int]]]:
    """Each slot's column, and each edge's slots."""
    column = depths(graph)
    routes = []
    for effect, parents in enumerate(graph.parents):
        for cause in parents:
            skipped_columns = range(column[cause] + 1, column[effect])
            lanes = range(len(column), len(column) + len(skipped_columns))
            routes.append([cause, *lanes, effect])
            column += skipped_columns
    return column, routes


def _without_overlap(
    targets: Float[np.ndarray, " slots"], sizes: Float[np.ndarray, " slots"]
) -> Float[np.ndarray, " slots"]:
    """The heights nearest to the targets at which no two slots overlap."""
    order = np.argsort(targets, kind="stable")
    packed = sizes[order].cumsum() - sizes[order] / 2
    heights = np.empty(len(targets))
    heights[order] = isotonic_regression(targets[order] - packed).x + packed
    return heights
