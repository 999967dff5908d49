"""The answer to a question from the table alone, where the graph allows that."""

import numpy as np
from jaxtyping import Int

from causalgan_jax.analysis.effect.adjustment.basis import Mixture
from causalgan_jax.analysis.effect.adjustment.covariates import adjustment_set
from causalgan_jax.analysis.effect.adjustment.study import Population, Study
from causalgan_jax.analysis.effect.question import Effect, Question, Vector, agrees_with, outcomes_of
from causalgan_jax.data.dataset import Dataset
from causalgan_jax.errors import QueryError
from causalgan_jax.graph.dag import Graph, ancestors
from causalgan_jax.labels.kinds import Label
from causalgan_jax.labels.people import people_of
from causalgan_jax.labels.support import FEW_ROWS
from causalgan_jax.queries.interventions import Intervention

MIN_PEOPLE = 20  # with fewer, no interval is given


def covariates_for(graph: Graph, question: Question) -> list[int] | None:
    """The labels to adjust for, with those that are held. None if no adjustment identifies the effect."""
    held = sorted(question.sides[0].held)
    given = set(question.given) - {question.treatment}
    covariates = adjustment_set(graph, question.treatment, question.outcomes, [*held, *question.mediators], given)
    return None if covariates is None else [*covariates, *held]


def adjusted(graph: Graph, dataset: Dataset, question: Question) -> list[Effect] | None:
    """The total effect, and with mediators the direct and the indirect one. None if adjustment cannot give them."""
    labels = dataset.labels
    table = dataset.fitted
    target = agrees_with(labels, question.given, table.codes) == 1
    if question.given:
        _require_people(graph, question, people_of(table.groups, len(target))[target])
    treatment = question.treatment
    covariates = covariates_for(graph, question)
    if covariates is None or question.sides[0].cut:
        return None
    if treatment not in ancestors(graph.parents, question.outcomes):
        return [Effect(0.0, 0.0, 0.0)] * (3 if question.mediators else 1)
    besides_treatment = {index: value for index, value in question.given.items() if index != treatment}
    population = Population(subgroup=agrees_with(labels, besides_treatment, table.codes) == 1, target=target)
    needed = [treatment, *covariates, *question.mediators]
    study = Study(labels, table, outcomes_of(labels, question, table.codes), needed, population)
    if study.people < MIN_PEOPLE or study.people_in_target < FEW_ROWS:
        return None
    observed = table.codes[study.used, treatment]
    before, after = (_mixture(labels[treatment], do, treatment, observed) for do in question.sides)
    total = study.total_effect(treatment, covariates, before, after)
    estimates = [total]
    if question.mediators:
        direct = study.direct_effect(treatment, covariates, question.mediators, before, after)
        estimates += [direct, total.minus(direct)]
    return [Effect(estimate.value, *study.interval(estimate)) for estimate in estimates]


def _require_people(graph: Graph, question: Question, people: Int[np.ndarray, " rows"]) -> None:
    """An effect in a group that the table lacks would come from a model's smoothing, which no interval covers."""
    if len(np.unique(people)) < FEW_ROWS:
        names = " and ".join(graph.names[index] for index in question.given)
        raise QueryError(
            f"Fewer than {FEW_ROWS} people in the table have the given {names}: give a range (low, high) or a set "
            "of values, or leave the table out for the model's own answer."
        )


def _mixture(label: Label, do: Intervention, index: int, observed: Vector) -> Mixture:
    """The treatment that an intervention gives to rows whose own treatment is `observed`."""
    if index in do.functions:
        return [(1, np.asarray(do.functions[index](observed), float))]
    if index in do.distributions:
        return [(chance, code) for code, chance in do.distributions[index].items()]
    return [(1, label.code(do.values[index]))]
