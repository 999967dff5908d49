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
    question = Question(position(name, model.graph.names), sides, {}, by_position(model.labels, given))
    if question.on_treated:
        for index in descendants(model.graph.parents, [question.treatment]).intersection(question.given):
            raise QueryError(
                f"{model.graph.names[index]} is an effect of {name}, so with both given the answer is defined only for "
                "an individual: give one of them, or use counterfactual on samples."
            )
    if not isinstance(outcome, str):
        return question._replace(outcome=by_position(model.labels, outcome))
    label = model.labels[index := position(outcome, model.graph.names)]
    if not isinstance(label, Continuous) and isinstance(label.categories[0], str):
        example = {label.name: label.categories[-1]}
        raise QueryError(f"{label.name} takes words, which have no mean: give an event, as {example}.")
    return question._replace(outcome=index)


def outcomes_of(labels: Sequence[Label], question: Question, codes: Any) -> Vector:
    """Each row's outcome as a number, and NaN where it is not known."""
    codes = np.asarray(codes)
    if not isinstance(question.outcome, int):
        return agrees_with(labels, question.outcome, codes)
    column = codes[:, question.outcome]
    return np.where(np.isnan(column), np.nan, labels[question.outcome].values(np.nan_to_num(column)).astype(float))


def agrees_with(labels: Sequence[Label], event: Mapping[int, Any], codes: Float[np.ndarray, "rows labels"]) -> Vector:
    agrees = np.ones(len(codes), bool)
    for index, value in event.items():
        if (members := labels[index].members(value)) is not None:
            agrees &= np.isin(codes[:, index], np.array(members, np.float32))
        else:
            low, high = np.array(labels[index].bounds(value), np.float32)
            agrees &= (low <= codes[:, index]) & (codes[:, index] <= high)
    return np.where(np.isnan(codes[:, list(event)]).any(1), np.nan, agrees)
