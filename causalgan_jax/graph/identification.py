"""Whether data can answer a question in spite of hidden causes: the ID and IDC algorithms (Shpitser and Pearl, 2006).

Only the verdict is needed. An identified answer is the same in every model that fits the data, and so in ours.
"""

import itertools
from collections.abc import Iterable

import networkx as nx

from causalgan_jax.graph.dag import Graph, ancestors


def confounded_pair(
    graph: Graph, event: Iterable[int], do: Iterable[int], given: Iterable[int]
) -> tuple[int, int] | None:
    """Two labels whose hidden cause makes P(event | do, given) unidentifiable, or None if it is identified."""
    do = set(do)
    given = set(given) - do
    event = set(event) - do - given
    if not (graph.confounders and do and event):
        return None
    while movable := [seen for seen in sorted(given) if _acts_as_if_set(graph, seen, event, do, given)]:
        do.add(movable[0])
        given.remove(movable[0])
    relevant = ancestors(graph.parents, event | given, but=do)
    for index in sorted(relevant):
        district = graph.district(index, relevant)
        if index == min(district) and (hedge := _hedge(graph, district)):
            pairs = [pair for shared in graph.confounders for pair in itertools.permutations(shared, 2)]
            in_hedge = [pair for pair in pairs if set(pair) <= hedge]
            # The clearest pair to report joins a label that is set to one in the district.
            return max(in_hedge, key=lambda pair: (pair[0] in do, pair[1] in district))
    return None


def _hedge(graph: Graph, district: set[int]) -> set[int] | None:
    """The nodes of a hedge for this district, which makes its c-factor unidentifiable, or None if there is none."""
    within = set(range(len(graph.names)))
    while True:
        within = graph.district(min(district), within)
        causes = ancestors(graph.parents, district, but=set(range(len(graph.names))) - within)
        if causes == district:
            return None
        if causes == within:
            return within
        within = causes


def _acts_as_if_set(graph: Graph, seen: int, event: set[int], do: set[int], given: set[int]) -> bool:
    """Whether observing `seen` equals intervening on it, by the second rule of the do-calculus."""
    digraph: nx.DiGraph = nx.DiGraph()
    digraph.add_nodes_from(range(len(graph.names)))
    edges = [(parent, index) for index, parents in enumerate(graph.parents) for parent in parents]
    # Hidden causes become nodes with negative numbers.
    edges += [(-1 - number, index) for number, shared in enumerate(graph.confounders) for index in shared]
    digraph.add_edges_from((cause, effect) for cause, effect in edges if effect not in do and cause != seen)
    return nx.is_d_separator(digraph, event, {seen}, do | (given - {seen}))
