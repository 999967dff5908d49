"""Distributions, functions, cut edges and held labels, as changes to the graph on which plain inference then works."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from causalgan_jax.controller.model.imposed import FEW_CODES, Distribution, Lookup, Member, padded
from causalgan_jax.controller.model.network import Controller, Node
from causalgan_jax.graph.dag import ancestors, descendants
from causalgan_jax.labels.kinds import Binary

Edge = tuple[int, int]  # the positions of a cause and its effect


class Rewiring:
    """Builds the changed graph by appending nodes, so that every label keeps its position.

    The effect of each `cut` edge reads a stand-in: an independent copy of the cause. The stand-ins are the first new
    nodes, in the order of the edges.
    """

    def __init__(self, controller: Controller, cut: Sequence[Edge] = ()) -> None:
        self._base = controller
        self._nodes = list(controller.fitted)
        self.twins: dict[int, int] = {}  # a label that an intervention can move -> its copy in the natural world
        self.stand_ins = {edge: self._append(controller.fitted[edge[0]]) for edge in cut}
        for (cause, effect), stand_in in self.stand_ins.items():
            self._make_independent(stand_in, cause)
            self._nodes[effect] = _with_parents_replaced(self._nodes[effect], {cause: stand_in})

    @property
    def controller(self) -> Controller:
        nodes = tuple(self._nodes)
        return self._base if nodes == self._base.fitted else dataclasses.replace(self._base, rewired=nodes)

    def hold(self, held: Collection[int], changed: Collection[int]) -> None:
        """The `held` labels keep the values that they would have had, had the `changed` ones been left alone."""
        parents = [node.parents for node in self._nodes]
        movable = {*changed, *descendants(parents, changed, but=held)} & ancestors(parents, held)
        self.twins = {index: self._append(self._nodes[index]) for index in sorted(movable)}
        for index in (*held, *self.twins.values()):
            self._nodes[index] = _with_parents_replaced(self._nodes[index], self.twins)

    def draw_from(self, index: int, distribution: Distribution) -> None:
        """The label ignores its causes, and is drawn from this distribution."""
        self._nodes[index] = self._nodes[index]._replace(parents=(), mechanism=distribution, noise=len(self._nodes))
        # An unused root, so that the draw has noise of its own.
        self._append(self._nodes[index])

    def pass_through(self, index: int, function: Lookup) -> None:
        """The label becomes a function of the value that its causes give it."""
        natural = self._append(self._nodes[index])
        self._nodes[index] = self._nodes[index]._replace(parents=(natural,), mechanism=function)

    def membership(self, index: int, codes: Collection[float]) -> int:
        """A new node, which is 1 where the label has one of these codes."""
        label = Binary(self._nodes[index].label.name)
        # NaN equals no code, and gives an empty set an entry to pad with.
        mechanism = Member(padded(np.array([np.nan, *codes]), FEW_CODES))
        return self._append(Node(label, (index,), mechanism, weights=0, noise=0))

    def _make_independent(self, stand_in: int, cause: int) -> None:
        """Gives the stand-in copies of all the cause's ancestors, and each of them noise of its own."""
        copies = {cause: stand_in}
        for index in sorted(ancestors(self._base.parents, [cause]) - {cause}):
            copies[index] = self._append(self._base.fitted[index])
        for copy in copies.values():
            self._nodes[copy] = _with_parents_replaced(self._nodes[copy], copies)._replace(noise=copy)

    def _append(self, node: Node) -> int:
        self._nodes.append(node)
        return len(self._nodes) - 1


def _with_parents_replaced(node: Node, replacements: Mapping[int, int]) -> Node:
    return node._replace(parents=tuple(replacements.get(parent, parent) for parent in node.parents))
