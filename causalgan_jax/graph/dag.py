"""A DAG over label names."""

import dataclasses

import networkx as nx


@dataclasses.dataclass(frozen=True)
class Graph:
    """Labels in topological order, and for each the positions of its parents.

    Ties in the order are broken by name, so one graph is one value however it was written down.
    """

    names: tuple[str, ...]
    parents: tuple[tuple[int, ...], ...]

    def edges(self) -> list[tuple[str, str]]:
        """Every (cause, effect) pair."""
        return [(cause, effect) for effect, causes in self.to_dict().items() for cause in causes]

    def to_dict(self) -> dict[str, list[str]]:
        """Each label's parents by name, which `read_graph` reads back."""
        return {
            name: [self.names[parent] for parent in parents]
            for name, parents in zip(self.names, self.parents, strict=True)
        }

    def to_networkx(self) -> nx.DiGraph:
        digraph: nx.DiGraph = nx.DiGraph()
        digraph.add_nodes_from(self.names)
        digraph.add_edges_from(self.edges())
        return digraph
