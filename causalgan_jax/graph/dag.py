"""A DAG over label names."""

import dataclasses
import functools
from collections.abc import Collection
from typing import Any

import networkx as nx

HIDDEN = "<->"  # the key under which a dict of parents, or a networkx graph, lists the labels that share a hidden cause


@dataclasses.dataclass(frozen=True)
class Graph:
    """Labels in topological order, and for each the positions of its parents.

    Ties in the order are broken by name, so one graph is one value however it was written down.
    """

    names: tuple[str, ...]
    parents: tuple[tuple[int, ...], ...]
    confounders: tuple[tuple[int, ...], ...] = ()  # for each hidden common cause, the labels that it acts on

    def edges(self) -> list[tuple[str, str]]:
        """Every (cause, effect) pair."""
        return [(cause, effect) for effect, causes in self.to_dict().items() for cause in causes]

    def to_dict(self) -> dict[str, list[str]]:
        """Each label's parents by name, which `read_graph` reads back."""
        return {
            name: [self.names[parent] for parent in parents]
            for name, parents in zip(self.names, self.parents, strict=True)
        }

    def confounded(self) -> list[tuple[str, ...]]:
        """The labels that share each hidden cause."""
        return [tuple(self.names[index] for index in shared) for shared in self.confounders]

    def to_setting(self) -> dict[str, Any]:
        """`to_dict` with the hidden causes, for `config.graph`."""
        return self.to_dict() | ({HIDDEN: list(map(list, self.confounded()))} if self.confounders else {})

    def district(self, index: int, among: Collection[int]) -> set[int]:
        """The labels that chains of hidden causes tie to this one, by way of the labels `among` alone."""
        found = {index}
        for _ in self.confounders:
            found.update(
                *(set(shared).intersection(among) for shared in self.confounders if found.intersection(shared))
            )
        return found

    @functools.cached_property
    def screens(self) -> tuple[tuple[int, ...], ...]:
        """For each label, those that screen it from all others before it: its parents, if it has no hidden cause.

        Otherwise they are its district so far, and that district's parents (Tian and Pearl, 2002).
        """
        districts = [self.district(index, range(index + 1)) for index in range(len(self.names))]
        return tuple(
            tuple(sorted(district.union(*(self.parents[i] for i in district)) - {index}))
            for index, district in enumerate(districts)
        )

    def to_networkx(self) -> nx.DiGraph:
        """Hidden causes are in its attribute `<->`."""
        digraph: nx.DiGraph = nx.DiGraph()
        if self.confounders:
            digraph.graph[HIDDEN] = self.confounded()
        digraph.add_nodes_from(self.names)
        digraph.add_edges_from(self.edges())
        return digraph
