"""A DAG over label names, and ancestors and descendants in it."""

import dataclasses
import functools
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import networkx as nx

HIDDEN = "<->"  # the key under which a dict of parents, or a networkx graph, lists the labels that share a hidden cause

Parents = Sequence[Sequence[int]]  # for each node, the positions of its parents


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
        setting: dict[str, Any] = dict(self.to_dict())
        if self.confounders:
            setting[HIDDEN] = [list(shared) for shared in self.confounded()]
        return setting

    def district(self, index: int, among: Collection[int]) -> set[int]:
        """The label's c-component: the labels that bidirected paths within `among` connect to it."""
        members = {index}
        while True:
            touching = [shared for shared in self.confounders if members.intersection(shared)]
            neighbours = {label for shared in touching for label in shared if label in among}
            if neighbours <= members:
                return members
            members |= neighbours

    @functools.cached_property
    def screens(self) -> tuple[tuple[int, ...], ...]:
        """For each label, the earlier labels given which it is independent of all other earlier ones.

        These are its parents or, with hidden causes, its district so far and that district's parents
        (Tian and Pearl, 2002).
        """
        screens = []
        for index in range(len(self.names)):
            district = self.district(index, range(index + 1))
            parents = {parent for member in district for parent in self.parents[member]}
            screens.append(tuple(sorted((district | parents) - {index})))
        return tuple(screens)

    def to_networkx(self) -> nx.DiGraph:
        """Hidden causes are in its attribute `<->`."""
        digraph: nx.DiGraph = nx.DiGraph()
        if self.confounders:
            digraph.graph[HIDDEN] = self.confounded()
        digraph.add_nodes_from(self.names)
        digraph.add_edges_from(self.edges())
        return digraph


def ancestors(parents: Parents, nodes: Iterable[int], *, but: Collection[int] = ()) -> set[int]:
    """These nodes and their ancestors, along paths that avoid `but`."""
    visited = set()
    waiting = list(nodes)
    while waiting:
        node = waiting.pop()
        if node not in visited and node not in but:
            visited.add(node)
            waiting += parents[node]
    return visited


def descendants(parents: Parents, nodes: Iterable[int], *, but: Collection[int] = ()) -> set[int]:
    """The descendants of these nodes, along paths that avoid `but`."""
    children: list[list[int]] = [[] for _ in parents]
    for node, node_parents in enumerate(parents):
        for parent in node_parents:
            children[parent].append(node)
    return ancestors(children, (child for node in nodes for child in children[node]), but=but)
