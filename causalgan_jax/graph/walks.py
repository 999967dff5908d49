"""Ancestors and descendants, where each node lists the positions of its parents."""

from collections.abc import Collection, Iterable, Sequence

Parents = Sequence[Sequence[int]]


def ancestors(parents: Parents, nodes: Iterable[int], *, but: Collection[int] = ()) -> set[int]:
    """These nodes and all that lead to them, not by way of `but`."""
    found, waiting = set(), list(nodes)
    while waiting:
        if (node := waiting.pop()) not in found and node not in but:
            found.add(node)
            waiting += parents[node]
    return found


def descendants(parents: Parents, nodes: Iterable[int], *, but: Collection[int] = ()) -> set[int]:
    """All that these nodes lead to, not by way of `but`."""
    children: list[list[int]] = [[] for _ in parents]
    for node, own in enumerate(parents):
        for parent in own:
            children[parent].append(node)
    return ancestors(children, (child for node in nodes for child in children[node]), but=but)
