"""Which labels to adjust for, by the graph."""

from collections.abc import Collection

import networkx as nx

from causalgan_jax.graph.dag import Graph, ancestors, descendants


def adjustment_set(
    graph: Graph,
    treatment: int,
    outcomes: Collection[int],
    mediators: Collection[int] = (),
    given: Collection[int] = (),
) -> list[int] | None:
    """Labels that block every back-door path from the treatment and the mediators, or None if there are none.

    The outcome's other causes are preferred to the treatment's: they narrow the interval, while those widen it.
    """
    causes = {treatment, *mediators}
    below = causes | descendants(graph.parents, causes)
    if below.intersection(given) or causes.intersection(outcomes):
        return None
    above = ancestors(graph.parents, {*outcomes, *mediators})
    parents = {parent for index in (above & below) - {treatment} for parent in graph.parents[index]}
    for candidates in (parents, ancestors(graph.parents, {*above, treatment, *given})):
        chosen = {*candidates, *outcomes, *given} - below
        if _blocks(graph, causes, below.intersection(outcomes), chosen) and (
            not mediators or _blocks(graph, {treatment}, set(mediators), chosen)
        ):
            return sorted(chosen)
    return None


def _blocks(graph: Graph, causes: set[int], effects: set[int], chosen: set[int]) -> bool:
    digraph: nx.DiGraph = nx.DiGraph()
    digraph.add_nodes_from(range(len(graph.names)))
    digraph.add_edges_from((p, index) for index, own in enumerate(graph.parents) for p in own if p not in causes)
    digraph.add_edges_from((-1 - number, index) for number, shared in enumerate(graph.confounders) for index in shared)
    return not effects or nx.is_d_separator(digraph, causes, effects, chosen)
