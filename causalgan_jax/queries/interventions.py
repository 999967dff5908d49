"""Reading a question's `do`, `cut`, `hold` and evidence. Every kind of question starts here."""

import dataclasses
import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from causalgan_jax.controller.inference.evidence import Assignment, Evidence, by_position
from causalgan_jax.controller.model.network import Controller
from causalgan_jax.controller.model.rewiring import Edge, Rewiring
from causalgan_jax.errors import QueryError
from causalgan_jax.graph.dag import Graph, ancestors, descendants
from causalgan_jax.graph.reading import read_graph
from causalgan_jax.graph.written import ARROW
from causalgan_jax.labels.names import position
from causalgan_jax.model.definition import Model
from causalgan_jax.queries.functions import CodeFunction
from causalgan_jax.queries.values import (
    codes_of_set,
    column_of_codes,
    distribution_mechanism,
    evidence_of,
    read_distribution,
)

Names = str | Iterable[str]


@dataclasses.dataclass(frozen=True)
class Intervention:
    """All that a question imposes, by the labels' positions."""

    values: dict[int, Any] = dataclasses.field(default_factory=dict)  # one for all rows, or an array with one for each
    distributions: dict[int, dict[float, Any]] = dataclasses.field(default_factory=dict)  # code -> probability
    functions: dict[int, CodeFunction] = dataclasses.field(default_factory=dict)  # of the label's natural code
    held: frozenset[int] = frozenset()
    cut: tuple[Edge, ...] = ()

    @classmethod
    def read(cls, model: Model, do: Assignment | None, cut: Names = (), hold: Names = ()) -> "Intervention":
        actions = by_position(model.labels, do)
        held = frozenset(position(name, model.graph.names) for name in listed(hold))
        if set_and_held := held.intersection(actions):
            name = model.graph.names[min(set_and_held)]
            raise QueryError(f"{name} is both set and held: keep it in only one of do and hold.")
        result = cls(held=held, cut=_read_edges(model.graph, cut))
        for index, value in actions.items():
            if isinstance(value, Mapping):
                result.distributions[index] = read_distribution(model.labels[index], value)
            elif callable(value):
                result.functions[index] = CodeFunction(model.labels[index], (value,))
            else:
                result.values[index] = value
        return result

    @property
    def imposed(self) -> frozenset[int]:
        """The labels that no longer follow their own mechanisms."""
        return self.held.union(self.values, self.distributions, self.functions)

    def moved(self, graph: Graph) -> set[int]:
        """The labels that follow their own mechanisms, from parents whose values the intervention may have changed."""
        cut_effects = {effect for _, effect in self.cut}
        changed = (self.imposed - self.held) | cut_effects
        return (descendants(graph.parents, changed, but=self.imposed) | cut_effects) - self.imposed

    def rewire(self, controller: Controller) -> Rewiring:
        """The graph under this intervention. Plain values need no change to it, since they are bounds on nodes."""
        rewiring = Rewiring(controller, self.cut)
        rewiring.hold(self.held, self.imposed - self.held)
        for index, probabilities in self.distributions.items():
            rewiring.draw_from(index, distribution_mechanism(probabilities))
        for index, function in self.functions.items():
            rewiring.pass_through(index, function.tabulated(controller.fitted[index].mechanism))
        return rewiring


class World(NamedTuple):
    """An intervention and evidence, as a rewired controller with bounds on its nodes."""

    intervention: Intervention
    controller: Controller
    given: Evidence
    both: Evidence  # the event as well as what is given
    per_row: dict[int, Any]  # the codes of the labels that are set row by row
    twins: dict[int, int]  # under `hold`: a label -> the node of its value without the intervention

    def bearing(self, asked: Iterable[int]) -> set[int]:
        """The nodes whose mechanisms bear on the evidence, the event and these labels."""
        return ancestors(self.controller.parents, {*asked, *self.both.observed}, but=self.both.intervened)


def world_of(
    model: Model, do: Intervention, given: Assignment | None, event: Assignment | None = None, *, n: int | None = None
) -> World:
    """With `n`, a value in `do` may be an array with one entry for each of so many rows."""
    rewiring = do.rewire(model.controller)
    values = dict(do.values)
    per_row = {}
    for index, value in do.values.items():
        if n is not None and np.ndim(value) > 0:
            label = model.labels[index]
            per_row[index] = column_of_codes(label, value, n)
            # The evidence only has to mark the label as set, so any valid value will do.
            values[index] = label.values(np.array(label.typical_codes()[0])).item()
    observed = _observations(model, rewiring, given)
    in_event = _observations(model, rewiring, event)
    controller = rewiring.controller
    evidence = evidence_of(controller, values, observed)
    both = evidence_of(controller, values, observed, in_event) if in_event else evidence
    return World(do, controller, evidence, both, per_row, rewiring.twins)


def listed(names: Names | None) -> Iterable[Any]:
    """One name, several or none, as something to loop over."""
    if isinstance(names, str):
        return [names]
    return names or ()


def _read_edges(graph: Graph, cut: Names) -> tuple[Edge, ...]:
    edges = {_edge(graph, cause, effect) for entry in listed(cut) for cause, effect in _pairs_of_names(entry)}
    return tuple(sorted(edges))


def _pairs_of_names(entry: Any) -> list[Any]:
    """The causes and effects in one entry of `cut`, which is a pair or a text with arrows."""
    if isinstance(entry, tuple | list) and len(entry) == 2:
        return [entry]
    if isinstance(entry, str) and re.search(ARROW, entry) and (pairs := read_graph(entry).edges()):
        return pairs
    raise QueryError(f"{entry!r} is no edge to cut: write it as 'Cause -> Effect'.")


def _edge(graph: Graph, cause_name: str, effect_name: str) -> Edge:
    cause = position(cause_name, graph.names)
    effect = position(effect_name, graph.names)
    if cause not in graph.parents[effect]:
        causes = ", ".join(graph.names[parent] for parent in graph.parents[effect]) or "none"
        raise QueryError(
            f"The graph has no edge {cause_name} -> {effect_name} to cut: the causes of {effect_name} are {causes}."
        )
    return cause, effect


def _observations(model: Model, rewiring: Rewiring, assignment: Assignment | None) -> dict[int, Any]:
    """Node -> what is observed. A set of values is observed on a new node, which says whether the label is in it."""
    observations = {}
    for index, value in by_position(model.labels, assignment).items():
        codes = codes_of_set(model.labels[index], value)
        if codes is None:
            observations[index] = value
        else:
            observations[rewiring.membership(index, codes)] = 1
    return observations
