"""`effect` and `mediation`: from the controller, or with an interval from the table."""

import dataclasses
import warnings
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import numpy as np
import pandas as pd
from jaxtyping import Array
from scipy import stats

from causalgan_jax.analysis.effect.adjustment.estimation import MIN_PEOPLE, adjusted, covariates_for
from causalgan_jax.analysis.effect.question import Effect, Question, outcomes_of, read_question
from causalgan_jax.analysis.graphs import refitted
from causalgan_jax.controller.fitting.counts import Counting
from causalgan_jax.controller.inference.evidence import Assignment
from causalgan_jax.data.dataset import Dataset, FittedRows
from causalgan_jax.data.load import read_dataset
from causalgan_jax.errors import CausalGanWarning, DataError, EstimateWarning, QueryError, warn
from causalgan_jax.graph.dag import Graph, ancestors, descendants
from causalgan_jax.labels.kinds import Continuous, with_scales
from causalgan_jax.labels.names import position
from causalgan_jax.labels.people import people_of, renumbered
from causalgan_jax.model.definition import Model
from causalgan_jax.queries.counterfactuals import check_counterfactual, replayed
from causalgan_jax.queries.interventions import Intervention, Names, listed
from causalgan_jax.queries.keys import split_key
from causalgan_jax.queries.questions import probability, sample_for_estimate
from causalgan_jax.queries.samples import Samples

REFITS = 20  # of the controller, for a bootstrap interval

T = TypeVar("T")


def effect(
    params: Model,
    outcome: Assignment | str,
    change: Assignment,
    given: Assignment | None = None,
    labels: Any = None,
    *,
    cut: Names = (),
    hold: Names = (),
    key: Array | None = None,
) -> Effect:
    """The average causal effect of changing one label.

        P(event | do(after), given) - P(event | do(before), given), or the same for a numeric label's mean

    Without `labels` this is the controller's answer. With them it is a doubly robust estimate from the table, adjusted
    for the labels that the graph calls for. If no adjustment identifies the effect, the interval comes from fitting
    the controller to resampled tables. Either way it takes the graph for granted.

    Args:
        params: a trained model.
        outcome: an event, as for `probability`, or the name of a numeric label.
        change: `{label: (before, after)}`, each a value, a distribution or a function.
        given: what is observed, as for `probability`. The changed label itself is observed before the change, so
            `given={"drug": 1}` asks for the effect on the treated.
        labels: the table that the model was fitted to, as a DataFrame, a path, or the run's `data.path`.
        cut: as for `sample`.
        hold: labels that keep, on both sides, the values that they have with no intervention. For the natural direct
            effect between two values, use `mediation`.
        key: a JAX key. Without one, the result is the same at each call.

    Returns:
        `value`, `low` and `high`. Without `labels`, the last two are `None`.
    """
    question = read_question(params, outcome, change, given, cut, hold)
    ((name, sides),) = change.items()
    if question.on_treated and covariates_for(params.graph, question) is None:
        raise QueryError(
            f"The effect on those with a given {name} needs labels that block its back-door paths, and the graph has "
            f"none: leave {name} out of given."
        )

    def chance(model: Model, event: Assignment, side: Any) -> float:
        return float(probability(model, event, {name: side}, given, key=key, cut=cut, hold=hold))

    def mean_outcome(model: Model, side: Any, do: Intervention) -> float:
        """`side` and `do` are one intervention: as the user gave it, and as it was read."""
        if not isinstance(outcome, str):
            return chance(model, outcome, side)
        (index,) = question.outcomes
        label = model.labels[index]
        if not isinstance(label, Continuous):
            return sum(float(value) * chance(model, {outcome: value}, side) for value in label.categories if value != 0)
        people = sample_for_estimate(model, do, given, question.outcomes, key)
        return float(outcomes_of(model.labels, question, people.codes).mean())

    def measure(model: Model) -> float:
        if question.on_treated:
            treated = sample_for_estimate(model, Intervention.read(model, None), given, question.outcomes, key)
            before, after = (_counterfactual_mean(model, question, treated, do, key) for do in question.sides)
            return after - before
        with warnings.catch_warnings():
            # Both sides share their samples, so most of the sampling error cancels.
            warnings.simplefilter("ignore", EstimateWarning)
            before, after = (mean_outcome(model, side, do) for side, do in zip(sides, question.sides, strict=True))
        return after - before

    if labels is None:
        return Effect(measure(params))
    modelled = _unchecked(measure, params)
    dataset = _read_table(params, labels)
    estimates = adjusted(params.graph, dataset, question)
    result = _bootstrapped(params, dataset, measure, key) if estimates is None else estimates[0]
    _warn_if_far_apart(result, modelled)
    return result


def mediation(
    params: Model,
    outcome: Assignment | str,
    change: Assignment,
    mediators: Names,
    labels: Any = None,
    *,
    key: Array | None = None,
) -> pd.DataFrame:
    """Splits an effect into Pearl's natural effects. With Y(x, M(x')) the outcome at x, had the mediators met x':

        direct = E Y(after, M(before)) - E Y(before, M(before))
        indirect = E Y(after, M(after)) - E Y(after, M(before))

    The two add up to the total. They are refused unless the graph identifies them by adjustment.

    Args:
        params: a trained model.
        outcome: an event, as for `probability`, or the name of a numeric label.
        change: `{label: (before, after)}`, with two values.
        mediators: the labels through which the indirect effect passes.
        labels: the table that the model was fitted to. With it the estimates are doubly robust, as those of `effect`.
        key: a JAX key. Without one, the result is the same at each call.

    Returns:
        The rows `total`, `direct` and `indirect`, with the columns `value`, and `low` and `high` of a 95% interval.
        Without `labels`, those two are NaN.
    """
    held = frozenset(position(name, params.graph.names) for name in listed(mediators))
    question = read_question(params, outcome, change, given=None, cut=(), hold=())._replace(mediators=sorted(held))
    _require_mediated(params.graph, question)

    def measure(model: Model) -> Sequence[float]:
        do_before, do_after = question.sides
        people = sample_for_estimate(model, do_before, None, question.outcomes, key)
        before = outcomes_of(model.labels, question, people.codes).mean()
        after = _counterfactual_mean(model, question, people, do_after, key)
        mediators_held = _counterfactual_mean(model, question, people, dataclasses.replace(do_after, held=held), key)
        return after - before, mediators_held - before, after - mediators_held

    paths = ["total", "direct", "indirect"]
    if labels is None:
        return pd.DataFrame([Effect(value) for value in measure(params)], index=paths, dtype=float)
    modelled = _unchecked(measure, params)
    estimates = adjusted(params.graph, _read_table(params, labels), question)
    if estimates is None:
        raise DataError(f"Fewer than {MIN_PEOPLE} independent rows have all the labels that are needed: add rows.")
    _warn_if_far_apart(estimates[0], modelled[0])
    return pd.DataFrame(estimates, index=paths, dtype=float)


def _read_table(model: Model, labels: Any) -> Dataset:
    return read_dataset(labels, model.graph.names, model.conventions, model.labels, model.weight)


def _unchecked(measure: Callable[[Model], T], model: Model) -> T:
    """The controller's answer with no checks for thin data, for when it is not the answer that is reported."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", CausalGanWarning)
        return measure(model.replace(support=None))


def _counterfactual_mean(
    model: Model, question: Question, people: Samples, do: Intervention, key: Array | None
) -> float:
    """These people's mean outcome, had `do` been imposed on them."""
    changed = replayed(model, people, do, jax.random.fold_in(split_key(key).labels, 1))
    moved = do.moved(model.graph) & ancestors(model.graph.parents, question.outcomes)
    check_counterfactual(model, people, changed, do, moved, refuse=True)
    return float(outcomes_of(model.labels, question, changed.codes).mean())


def _require_mediated(graph: Graph, question: Question) -> None:
    name = graph.names[question.treatment]
    if not all(side.values for side in question.sides):
        raise QueryError(f"Natural effects lie between two values of {name}: give no distribution or function.")
    if not question.mediators:
        raise QueryError("There are no mediators: name at least one, or use effect.")
    effects = descendants(graph.parents, [question.treatment])
    for index in question.mediators:
        if index not in effects or index in question.outcomes:
            raise QueryError(f"{graph.names[index]} is no mediator: name effects of {name} other than the outcome.")
    if covariates_for(graph, question) is None:
        raise QueryError(
            f"The natural effects are not identified, since a hidden cause or another effect of {name} confounds "
            f"{name}, the mediators and the outcome: list such an effect among the mediators too."
        )


def _bootstrapped(model: Model, dataset: Dataset, measure: Callable[[Model], float], key: Array | None) -> Effect:
    """The answer of a controller fitted to this table, with an interval from people who are drawn with replacement."""
    codes, groups, weights = dataset.fitted
    labels = with_scales(dataset.labels, codes, weights)
    people = renumbered(people_of(groups, len(codes)))
    count = len(np.unique(people))
    if count < MIN_PEOPLE:
        raise DataError(f"The table has {count} independent rows, and an interval needs {MIN_PEOPLE}: add rows.")

    def fitted_to(rows: FittedRows) -> Model:
        return refitted(model, model.graph, labels, rows, key, Counting.ALWAYS)

    value = measure(fitted_to(dataset.fitted).replace(support=model.support))
    random = np.random.default_rng(jax.random.bits(split_key(key).weighting).item())
    replicates = []
    for _ in range(REFITS):
        copies = random.multinomial(count, np.ones(count) / count)
        rows = np.repeat(np.arange(len(codes)), copies[people])
        resampled = FittedRows(codes[rows], people[rows], None if weights is None else weights[rows])
        replicates.append(_unchecked(measure, fitted_to(resampled)))
    margin = float(stats.t.ppf(0.975, REFITS - 1) * np.std(replicates, ddof=1))
    return Effect(value, value - margin, value + margin)


def _warn_if_far_apart(from_table: Effect, modelled: float) -> None:
    assert from_table.low is not None and from_table.high is not None
    width = from_table.high - from_table.low
    if abs(from_table.value - modelled) > width + 1e-4:
        warn(
            f"This table gives an effect of {from_table.value:.3g} and the model {modelled:.3g}: "
            "is it the table that was trained on? If so, the model fits it poorly."
        )
