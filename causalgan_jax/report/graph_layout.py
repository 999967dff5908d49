"""Where a graph's labels go on a page: in columns, with a free lane for every edge that skips one."""

import itertools
from collections import defaultdict
from typing import NamedTuple

import numpy as np
from scipy.optimize import isotonic_regression

from causalgan_jax.graph.dag import Graph

LANE = 0.3  # the height of an edge's lane, where a label's row is 1
SWEEPS = 6


class Layout(NamedTuple):
    """A slot is a label's position in the graph or, beyond those, a stretch of lane."""

    column: list[int]  # of each slot
    height: list[float]
    routes: list[list[int]]  # the slots that each edge passes, from cause to effect


def depths(graph: Graph) -> list[int]:
    """The longest path that ends in each label."""
    found: list[int] = []
    for parents in graph.parents:
        found.append(max((found[parent] + 1 for parent in parents), default=0))
    return found


def lay_out(graph: Graph) -> Layout:
    """Sugiyama's method: each slot moves toward the mean height of its neighbours, sweep after sweep."""
    column, routes = depths(graph), []
    for effect, parents in enumerate(graph.parents):
        for cause in parents:
            skipped = range(column[cause] + 1, column[effect])
            routes.append([cause, *range(len(column), len(column) + len(skipped)), effect])
            column += skipped
    before, after = defaultdict(list), defaultdict(list)
    for left, right in itertools.chain.from_iterable(map(itertools.pairwise, routes)):
        before[right].append(left)
        after[left].append(right)
    columns = [np.flatnonzero(np.equal(column, index)) for index in range(max(column) + 1)]
    height = np.zeros(len(column))
    for sweep in range(2 * SWEEPS + 1):
        neighbours, order = (after, columns[::-1]) if sweep % 2 else (before, columns)
        for slots in order:
            wanted = np.array([height[neighbours[slot] or [slot]].mean() for slot in slots])
            rank = np.argsort(wanted, kind="stable")
            sizes = np.where(slots[rank] < len(graph.names), 1, LANE)
            packed = sizes.cumsum() - sizes / 2
            # The nearest heights at which no two slots overlap.
            height[slots[rank]] = isotonic_regression(wanted[rank] - packed).x + packed
    return Layout(column, (height - height.min()).tolist(), routes)
