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
    affected = causes | descendants(graph.parents, causes)
    if affected.intersection(given) or causes.intersection(outcomes):
        return None
    upstream = ancestors(graph.parents, {*outcomes, *mediators})
    on_causal_paths = (upstream & affected) - {treatment}
    other_causes = {parent for index in on_causal_paths for parent in graph.parents[index]}
    all_ancestors = ancestors(graph.parents, {*upstream, treatment, *given})
    for candidates in (other_causes, all_ancestors):
        covariates = {*candidates, *outcomes, *given} - affected
        serves_outcomes = _blocks_back_doors(graph, causes, affected.intersection(outcomes), covariates)
        if serves_outcomes and _blocks_back_doors(graph, {treatment}, set(mediators), covariates):
            return sorted(covariates)
    return None


def _blocks_back_doors(graph: Graph, causes: set[int], effects: set[int], covariates: set[int]) -> bool:
    """Whether the covariates d-separate the causes from the effects, once the edges out of the causes are removed."""
    if not effects:
        return True
    digraph: nx.DiGraph = nx.DiGraph()
    digraph.add_nodes_from(range(len(graph.names)))
    for child, parents in enumerate(graph.parents):
        digraph.add_edges_from((parent, child) for parent in parents if parent not in causes)
    for hidden_cause, children in enumerate(graph.confounders, start=len(graph.names)):
        digraph.add_edges_from((hidden_cause, child) for child in children)
    return nx.is_d_separator(digraph, causes, effects, covariates)
