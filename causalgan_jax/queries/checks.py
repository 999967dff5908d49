"""Refusing questions that cannot be answered, and warning of answers that rest on few rows.

Traced values cannot be inspected, so under `jit`, `vmap` and `grad` the checks that need them are skipped.
"""

import functools
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Bool, Float

from causalgan_jax.arrays.chunks import is_traced
from causalgan_jax.controller.inference import posterior as inference
from causalgan_jax.controller.inference.evidence import Evidence, gather
from causalgan_jax.controller.inference.posterior import PARTICLES, Posterior, Probability
from causalgan_jax.controller.model.network import Controller
from causalgan_jax.errors import EstimateWarning, QueryError, warn
from causalgan_jax.graph.dag import Graph, ancestors
from causalgan_jax.graph.identification import confounded_pair
from causalgan_jax.labels.kinds import Continuous, Label
from causalgan_jax.labels.support import FEW_ROWS, GAP_EXPECTED, RECORDED, cell_keys, coarse, is_among
from causalgan_jax.model.definition import Model
from causalgan_jax.queries.interventions import Intervention, World

FEW_SAMPLES = 500
# Below this, evidence is taken for impossible: the networks can approach zero but never reach it.
LOG_IMPOSSIBLE = np.log(1e-30)
THIN_SHARE = 0.02  # how much more of an answer than of the table may rest on parents' values with few rows
UNSUPPORTED_SHARE = 0.9  # a number is refused when more of it than this rests on values that the table lacks
MAX_CHECKED = 64  # labels

NodeCodes = Float[np.ndarray, "n nodes"]


def unless_traced(check: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(check)
    def eager(*arguments: object) -> None:
        if not is_traced(arguments):
            check(*arguments)

    return eager


def require_identified(model: Model, world: World, asked: Iterable[int] | None) -> None:
    """`asked` is the labels whose distribution is wanted. A sampler gives None, since it returns them all."""
    graph, nodes, asks_all = model.graph, world.controller.nodes, asked is None
    event = set(range(len(graph.names)) if asked is None else asked)
    bearing = world.bearing(() if asks_all else event)
    for index, twin in world.twins.items():
        sides = index in bearing, twin in bearing
        if index not in world.intervention.imposed and (any(sides) if asks_all else all(sides)):
            raise QueryError(
                f"With these labels held, {graph.names[index]} is needed both with and without the intervention, "
                "which is defined only for an individual: hold it too, or use counterfactual on samples."
            )
    if not graph.confounders:
        return
    # A set of values is seen on a node below its label.
    given = {index if index < len(graph.names) else nodes[index].parents[0] for index in world.given.observed}
    functions, constant = world.intervention.functions, {*world.intervention.values, *world.intervention.distributions}
    relevant = ancestors(world.controller.parents, event | given)
    rewired = {
        *functions,
        *world.intervention.held,
        *(effect for _, effect in world.intervention.cut),
        *(index for index, twin in world.twins.items() if twin in relevant),
    }
    require_unconfounded(graph, rewired & (relevant | set(world.twins)), "With cut, hold or a function, the answer")
    # Only evidence of one value can be exchanged for an intervention.
    exact = given & world.given.known if constant <= world.given.intervened and not rewired else set()
    asked = event | (given - exact) | ancestors(graph.parents, world.intervention.held)
    if pair := confounded_pair(graph, asked, constant, exact):
        first, second = (graph.names[index] for index in pair)
        cure = "ask `probability` about fewer labels" if asks_all else "measure that cause, or ask about other labels"
        raise QueryError(f"The answer is not identified, since {first} and {second} share a hidden cause: {cure}.")


def require_unconfounded(graph: Graph, labels: Collection[int], subject: str) -> None:
    for shared in graph.confounders:
        for index in sorted(set(labels).intersection(shared)):
            other = next(graph.names[other] for other in shared if other != index)
            raise QueryError(
                f"{subject} is not identified, since it depends on the mechanism of {graph.names[index]}, which shares "
                f"a hidden cause with {other}: set that label too, or ask for a probability under plain values."
            )


@unless_traced
def require_consistent(names: tuple[str, ...], evidence: Evidence) -> None:
    for index in np.flatnonzero(evidence.contradictions):
        name = names[index]
        raise QueryError(f"{name} is set to one value and given as another: keep it in only one of do and given.")


def check_event(model: Model, label: Continuous, value: Any) -> None:
    """Refuses a range that lies beyond the table's, where the model would give a probability of exactly 0."""
    low, high = label.bounds(value)
    label.require_mass([low] if low == high else [])
    if low > label.high or high < label.low:
        raise QueryError(
            f"The data shows {label.name} only from {label.low:g} to {label.high:g}, so it says nothing of "
            f"{_describe_bounds(label, low, high)}: ask about values in that range."
        )
    if (scale := label.scale) and low < high:
        starts, ends = np.array(scale.lows), np.array(scale.highs)
        inside = np.minimum(ends, high) - np.maximum(starts, low)
        shares = np.where(starts < ends, inside.clip(0) / np.maximum(ends - starts, 1e-30), inside >= 0)
        if model.support and shares @ scale.counts < FEW_ROWS:
            warn(f"Fewer than {FEW_ROWS} training rows have {_describe_bounds(label, low, high)}: the answer is rough.")


def check_range(model: Model, do: Intervention, codes: NodeCodes) -> None:
    """Warns if a function has set a numeric label outside its range. Plain values are checked as they are read."""
    for index in do.functions:
        if not model.labels[index].discrete:
            model.labels[index].codes([codes[:, index].min(), codes[:, index].max()])


@unless_traced
def check_posterior(controller: Controller, evidence: Evidence, found: Posterior) -> None:
    # The limit is for each label, since many ordinary labels together are also very unlikely.
    if not float(found.log_evidence) >= LOG_IMPOSSIBLE + len(evidence.observed) * np.log(1e-3):
        names = ", ".join(controller.nodes[index].label.name for index in sorted(evidence.observed))
        raise QueryError(f"The evidence on {names} is impossible under the model: loosen it, or impose it with do.")
    if found.effective_size is not None and found.effective_size < FEW_SAMPLES:
        warn(
            f"About {float(found.effective_size):.0f} of {PARTICLES:,} samples carry the evidence's weight: "
            "the answer is rough, and samples will repeat their causes."
        )


@unless_traced
def note_estimate(answer: Probability) -> None:
    if answer.standard_error is not None:
        warn(EstimateWarning(float(answer.value), float(answer.standard_error)))


def check_evidence(model: Model, world: World, found: Posterior, key: Array) -> None:
    """Warns of evidence that the model expects in few training rows. The model keeps no counts of its own."""
    if model.support is None or is_traced((world.given, found)):
        return
    nodes, evidence = world.controller.nodes, world.given
    # One value of a continuous label has a density, which says nothing of a number of rows.
    points = {
        index
        for index in evidence.observed & evidence.known
        if isinstance(label := nodes[index].label, Continuous) and not label.has_mass(float(evidence.low[index]))
    }
    if not (seen := sorted(evidence.observed - points - world.intervention.imposed)):
        return
    if points:
        free = evidence.mask(frozenset(points))
        evidence = evidence.replace(
            low=np.where(free, -np.inf, evidence.low).astype(np.float32),
            high=np.where(free, np.inf, evidence.high).astype(np.float32),
            observed=evidence.observed - points,
            known=evidence.known - points,
        )
        found = inference.posterior(world.controller, model.controller_params, evidence, key)
    if model.support.people * np.exp(float(found.log_evidence)) < FEW_ROWS:
        words = [
            _describe_bounds(nodes[i].label, float(evidence.low[i]), float(evidence.high[i]))
            if i < len(model.labels)
            else f"those values of {nodes[i].label.name}"
            for i in seen
        ]
        under = " under this intervention" if world.intervention.imposed else ""
        warn(
            f"Fewer than {FEW_ROWS} training rows can be expected to have {', '.join(words)}{under}. "
            "The answer is mostly the model's guess."
        )


def may_be_thin(model: Model, labels: Iterable[int]) -> list[int]:
    """Those of the labels whose parents have some setting with few rows."""

    if (support := model.support) is None:
        return []
    return [
        index
        for index in sorted(set(labels).intersection(range(len(model.labels))))[:MAX_CHECKED]
        if (screen := model.graph.screens[index])
        and len(support.common_cells(index, len(screen))) < np.prod([float(_settings(model.labels[i])) for i in screen])
    ]


def check_parents(
    model: Model,
    controller: Controller,
    labels: Iterable[int],
    moved: Collection[int],
    codes: NodeCodes,
    *,
    refuse: bool,
    affected: Callable[[int], Bool[np.ndarray, " n"]] = lambda _: np.ones(1, bool),
) -> None:
    """Warns if the answer needs one of the `labels` where its parents have values that the table hardly holds.

    `codes` are individuals under the question, of whom those that are `affected` count. The `moved` labels lie
    below an intervention. With `refuse`, an answer that nothing supports is an error: a number would be believed,
    while a sampler may draw what the data never showed.
    """
    natural = functools.cache(lambda: coarse(model.labels, plain_codes(model, jax.random.key(0), inference.CHUNK)))
    findings = []
    for index in may_be_thin(model, labels):
        parents = model.graph.parents[index]
        values = dict(zip(parents, codes[:, list(controller.parents[index][: len(parents)])].T, strict=True))
        cells = {i: coarse([model.labels[i]], column[:, None])[:, 0] for i, column in values.items()}
        if index in moved:
            # An identification formula averages over the natural values of the labels that share its hidden cause.
            others = set(model.graph.screens[index]) - set(parents)
            cells |= {i: np.resize(natural()[:, i], len(codes)) for i in others}
        if cells:
            rows = np.broadcast_to(affected(index), len(codes))
            findings.append(_thin_part(model, index, cells, values, rows, index in moved, natural))
    is_gap, share, where = max(findings, default=(False, 0, ""))
    is_confounded = bool(moved) and any(len(model.graph.screens[i]) > len(model.graph.parents[i]) for i in moved)
    if refuse and is_gap and (share > UNSUPPORTED_SHARE or is_confounded):
        raise QueryError(
            f"The data cannot answer this: {share:.0%} of the answer needs {where}. Ask about other values."
        )
    if share:
        warn(f"{share:.0%} of this answer rests on {where}. That part is the model's guess.")


def plain_codes(model: Model, key: Array, n: int) -> Any:
    """Labels that are drawn with no intervention and no evidence."""
    controller, free = model.controller, gather(model.controller, {})
    found = inference.posterior(controller, model.controller_params, free, key)
    codes = inference.draw_given(controller, model.controller_params, free, found, key, np.arange(n)).codes
    return (codes if is_traced(codes) else np.asarray(codes))[:, : len(model.labels)]


def _thin_part(
    model: Model,
    index: int,
    cells: Mapping[int, np.ndarray],
    values: Mapping[int, np.ndarray],
    rows: Bool[np.ndarray, " n"],
    is_moved: bool,
    natural: Callable[[], np.ndarray],
) -> tuple[bool, float, str]:
    """Whether the label's worst cell is a gap, the share of the answer that rests on such cells, and the cell."""
    support, screen, name = model.support, list(model.graph.screens[index]), model.labels[index].name
    assert support is not None

    def describe(columns: Iterable[int], row: int) -> str:
        return ", ".join(_describe_cell(model.labels[i], values.get(i, cells[i])[row], i in values) for i in columns)

    gaps = [(gap, mask & rows) for gap, mask in support.gaps_among(index, cells)]
    if gaps and (share := float(np.any([mask for _, mask in gaps], axis=0).mean())) > THIN_SHARE:
        (first, _, second, value), mask = max(gaps, key=lambda gap: gap[1].sum())
        if value == RECORDED:
            return (
                True,
                share,
                f"{name} where {describe([first], mask.argmax())}, and there the table does not record it",
            )
        return True, share, f"{name} where {describe([first, second], mask.argmax())}, which the table all but lacks"
    common, few = support.common_cells(index, len(screen)), f"which fewer than {FEW_ROWS} training rows have"
    if is_moved and len(screen) == 1 and not len(common):
        # A table of this size would fill some cell, if it recorded the label beside its cause.
        cause = model.labels[screen[0]]
        if support.people >= GAP_EXPECTED * _settings(cause):
            return True, 1.0, f"{name} together with {cause.name}, and the table all but never records both in a row"
    if is_moved:
        table = np.column_stack([cells[i] for i in screen])
        thin = ~is_among(table, common) & rows
        if thin.mean() > THIN_SHARE and thin.mean() - 1 + is_among(natural()[:, screen], common).mean() > THIN_SHARE:
            _, first_rows, often = np.unique(cell_keys(table[thin]), return_index=True, return_counts=True)
            example = describe(screen, np.flatnonzero(thin)[first_rows[often.argmax()]])
            return False, float(thin.mean()), f"{name} at rare values of its causes, such as {example}, {few}"
    # With many parents every cell is thin, and what counts is the rows that agree with those which the question fixes.
    fixed = [i for i in values if len(rows) > 1 and rows.all() and (values[i] == values[i][0]).all()]
    cell = np.array([[cells[i][0] for i in fixed]])
    if fixed and not is_among(cell, common[:, [screen.index(i) for i in fixed]])[0]:
        expected = support.people * is_among(natural()[:, fixed], cell).mean()
        if expected < FEW_ROWS:
            return False, 1.0, f"{name} where {describe(fixed, 0)}, {few}"
    return False, 0, ""


def _settings(label: Label) -> int:
    """How many values the label has, as the support tells them apart."""
    if not isinstance(label, Continuous):
        return len(label.categories)
    return len(np.unique(label.scale.part([*label.scale.lows, *label.scale.highs]))) if label.scale else 1


def _describe_cell(label: Label, code: float, is_value: bool) -> str:
    if label.discrete:
        return f"{label.name}={label.text(code)}"
    return f"{label.name} near {label.text(code)}" if is_value else f"{label.name} in its quintile {code + 1}"


def _describe_bounds(label: Label, low: float, high: float) -> str:
    if low == high:
        return f"{label.name}={label.text(low)}"
    return f"{label.name}={'..'.join(label.text(end) if np.isfinite(end) else '' for end in (low, high))}"
