"""The arguments of `effect` and `mediation`, and what they mean for a table's rows."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from causalgan_jax.controller.inference.evidence import Assignment, by_position
from causalgan_jax.errors import QueryError
from causalgan_jax.graph.dag import descendants
from causalgan_jax.labels.kinds import Continuous, Label
from causalgan_jax.labels.names import position
from causalgan_jax.model.definition import Model
from causalgan_jax.queries.interventions import Intervention, Names

Vector = Float[np.ndarray, " rows"]


class Effect(NamedTuple):
    """A difference, with its 95% interval if a table was given."""

    value: float
    low: float | None = None
    high: float | None = None


class Question(NamedTuple):
    """The arguments of `effect` or `mediation`, by the labels' positions."""

    treatment: int
    sides: Sequence[Intervention]  # before and after
    outcome: int | dict[int, Any]  # a label whose mean is wanted, or an event
    given: dict[int, Any]
    mediators: Sequence[int] = ()

    @property
    def outcomes(self) -> set[int]:
        return {self.outcome} if isinstance(self.outcome, int) else set(self.outcome)

    @property
    def on_treated(self) -> bool:
        """Whether it is about those whose treatment, left alone, has the given value."""
        return self.treatment in self.given


def _read_change(change: Assignment) -> tuple[str, Sequence[Any]]:
    if isinstance(change, Mapping) and len(change) == 1:
        ((name, sides),) = change.items()
        if isinstance(sides, tuple | list) and len(sides) == 2:
            return name, sides
    raise QueryError(f"{change!r} is no change: give one label with two values, as {{'smoke': (0, 1)}}.")


def read_question(
    model: Model, outcome: Assignment | str, change: Assignment, given: Assignment | None, cut: Names, hold: Names
) -> Question:
    name, values = _read_change(change)
    sides = [Intervention.read(model, {name: value}, cut, hold) for value in values]
    treatment = position(name, model.graph.names)
    evidence = by_position(model.labels, given)
    if treatment in evidence:
        given_effects = descendants(model.graph.parents, [treatment]).intersection(evidence)
        if given_effects:
            raise QueryError(
                f"{model.graph.names[min(given_effects)]} is an effect of {name}, so with both given the answer is "
                "defined only for an individual: give one of them, or use counterfactual on samples."
            )
    return Question(treatment, sides, _read_outcome(model, outcome), evidence)


def _read_outcome(model: Model, outcome: Assignment | str) -> int | dict[int, Any]:
    if not isinstance(outcome, str):
        return by_position(model.labels, outcome)
    index = position(outcome, model.graph.names)
    label = model.labels[index]
    if not isinstance(label, Continuous) and isinstance(label.categories[0], str):
        example = {label.name: label.categories[-1]}
        raise QueryError(f"{label.name} takes words, which have no mean: give an event, as {example}.")
    return index


def outcomes_of(labels: Sequence[Label], question: Question, codes: Any) -> Vector:
    """Each row's outcome as a number, and NaN where it is not known."""
    codes = np.asarray(codes)
    if not isinstance(question.outcome, int):
        return agrees_with(labels, question.outcome, codes)
    column = codes[:, question.outcome]
    values = labels[question.outcome].values(np.nan_to_num(column)).astype(float)
    return np.where(np.isnan(column), np.nan, values)


def agrees_with(labels: Sequence[Label], event: Mapping[int, Any], codes: Float[np.ndarray, "rows labels"]) -> Vector:
    """1 for the rows in which the event holds, 0 for the others, and NaN where one of its labels is not known."""
    agrees = np.ones(len(codes), bool)
    for index, value in event.items():
        column = codes[:, index]
        members = labels[index].members(value)
        if members is not None:
            agrees &= np.isin(column, np.array(members, np.float32))
        else:
            low, high = np.array(labels[index].bounds(value), np.float32)
            agrees &= (low <= column) & (column <= high)
    is_unknown = np.isnan(codes[:, list(event)]).any(1)
    return np.where(is_unknown, np.nan, agrees)
