"""Refusing questions that cannot be answered, and warning of answers that rest on few rows.

Traced values cannot be inspected, so under `jit`, `vmap` and `grad` the checks that need them are skipped.
"""

from collections.abc import Callable, Collection, Iterable
from typing import Any

import numpy as np
from jaxtyping import Array, Bool

from causalgan_jax.arrays.chunks import is_traced
from causalgan_jax.controller.inference import posterior as inference
from causalgan_jax.controller.inference.evidence import Assignment, Evidence, by_position
from causalgan_jax.controller.inference.posterior import PARTICLES, Posterior, Probability
from causalgan_jax.controller.model.network import Controller
from causalgan_jax.controller.model.sampling import Draw
from causalgan_jax.errors import EstimateWarning, QueryError, warn
from causalgan_jax.graph.dag import Graph, ancestors
from causalgan_jax.graph.identification import confounded_pair
from causalgan_jax.labels.kinds import Continuous, Label
from causalgan_jax.labels.scale import Scale
from causalgan_jax.labels.support import FEW_ROWS
from causalgan_jax.model.definition import Model
from causalgan_jax.queries import thin_data
from causalgan_jax.queries.interventions import Intervention, World
from causalgan_jax.queries.thin_data import NodeCodes

FEW_SAMPLES = 500  # an effective sample size below this draws a warning
# Below this, evidence is taken for impossible: the networks can approach zero but never reach it.
LOG_IMPOSSIBLE = np.log(1e-30)
UNSUPPORTED_SHARE = 0.9  # a number is refused when more of it than this rests on values that the table lacks


def require_answerable(model: Model, world: World, asked: Iterable[int] | None) -> None:
    """Refuses a question that contradicts itself, or whose answer the graph does not identify.

    `asked` is the labels whose distribution is wanted. A sampler gives None, since it returns them all.
    """
    if not is_traced(world.given) and world.given.contradictions.any():
        name = model.graph.names[world.given.contradictions.argmax()]
        raise QueryError(f"{name} is set to one value and given as another: keep it in only one of do and given.")
    _require_one_world(model.graph, world, asked)
    if model.graph.confounders:
        _require_identified(model.graph, world, asked)


def require_unconfounded(graph: Graph, labels: Collection[int], subject: str) -> None:
    """Refuses an answer that needs the mechanism of one of these labels, if that label has a hidden cause."""
    for shared in graph.confounders:
        if confounded := set(labels).intersection(shared):
            index = min(confounded)
            other = next(graph.names[other] for other in shared if other != index)
            raise QueryError(
                f"{subject} is not identified, since it depends on the mechanism of {graph.names[index]}, which shares "
                f"a hidden cause with {other}: set that label too, or ask for a probability under plain values."
            )


def check_event(model: Model, event: Assignment, do: Assignment | None) -> None:
    """Checks the event's ranges of numeric labels against the table's. Sets of values are checked as they are read."""
    actions = by_position(model.labels, do)
    for index, value in by_position(model.labels, event).items():
        label = model.labels[index]
        if index in actions or is_traced(value) or isinstance(value, set | frozenset):
            continue
        if isinstance(label, Continuous):
            _check_numeric_event(model, label, value)


def check_posterior(model: Model, world: World, posterior: Posterior, key: Array) -> None:
    """Refuses impossible evidence, and warns of evidence that few samples or few training rows have."""
    if is_traced((world.given, posterior)):
        return
    observed = sorted(world.given.observed)
    # The limit falls with each label, since many ordinary labels together are also very unlikely.
    is_possible = float(posterior.log_evidence) >= LOG_IMPOSSIBLE + len(observed) * np.log(1e-3)
    if not is_possible:
        names = ", ".join(world.controller.nodes[index].label.name for index in observed)
        raise QueryError(f"The evidence on {names} is impossible under the model: loosen it, or impose it with do.")
    if posterior.effective_size is not None and posterior.effective_size < FEW_SAMPLES:
        warn(
            f"About {float(posterior.effective_size):.0f} of {PARTICLES:,} samples carry the evidence's weight: "
            "the answer is rough, and samples will repeat their causes."
        )
    _check_expected_rows(model, world, posterior, key)


def check_draw(model: Model, world: World, drawn: Draw, n: int, asked: Iterable[int] | None) -> None:
    """Checks a sampler's individuals, of whom the first `n` are returned. `asked` is as in `require_answerable`."""
    if is_traced(drawn):
        return
    do = world.intervention
    codes = np.asarray(drawn.codes)
    check_range(model, do, codes[:n])
    if do.imposed or do.cut or world.given.observed:
        labels = set(range(len(model.labels))) if asked is None else world.bearing(asked)
        _check_parents_in(model, world, labels, codes[: inference.CHUNK], refuse=asked is not None)


def check_probability(model: Model, world: World, answer: Probability, key: Array) -> None:
    """Checks the rows that a probability rests on, and tells the standard error of an estimate."""
    if is_traced(answer):
        return
    labels = world.bearing(())
    if thin_data.may_be_thin(model, labels):
        numbers = np.arange(inference.CHUNK)
        drawn = inference.draw_given(world.controller, model.controller_params, world.given, answer.given, key, numbers)
        _check_parents_in(model, world, labels, np.asarray(drawn.codes), refuse=True)
    if answer.standard_error is not None:
        warn(EstimateWarning(float(answer.value), float(answer.standard_error)))


def check_range(model: Model, do: Intervention, codes: NodeCodes) -> None:
    """Warns if a function has set a numeric label outside its range. Plain values are checked as they are read."""
    for index in do.functions:
        label = model.labels[index]
        if not label.discrete:
            label.codes([codes[:, index].min(), codes[:, index].max()])  # reading them gives the warning


def check_parents(
    model: Model,
    controller: Controller,
    labels: Iterable[int],
    moved: Collection[int],
    codes: NodeCodes,
    *,
    refuse: bool,
    is_affected: Callable[[int], Bool[np.ndarray, " n"]] | None = None,
) -> None:
    """Warns if the answer needs one of the `labels` where its parents have values that the table hardly holds.

    The arguments are those of `thin_data.worst_finding`. With `refuse`, an answer that nothing supports is an error: a
    number would be believed, while a sampler may draw what the data never showed.
    """
    finding = thin_data.worst_finding(model, controller, labels, moved, codes, is_affected)
    if finding is None:
        return
    is_gap, share, where = finding
    is_confounded = any(len(model.graph.screens[index]) > len(model.graph.parents[index]) for index in moved)
    if refuse and is_gap and (share > UNSUPPORTED_SHARE or is_confounded):
        raise QueryError(
            f"The data cannot answer this: {share:.0%} of the answer needs {where}. Ask about other values."
        )
    warn(f"{share:.0%} of this answer rests on {where}. That part is the model's guess.")


def _check_parents_in(model: Model, world: World, labels: set[int], codes: NodeCodes, *, refuse: bool) -> None:
    natural_labels = labels - world.intervention.imposed
    moved = world.intervention.moved(model.graph) & natural_labels
    check_parents(model, world.controller, natural_labels, moved, codes, refuse=refuse)


def _require_one_world(graph: Graph, world: World, asked: Iterable[int] | None) -> None:
    """Under `hold`, refuses a question that needs a label's value both with and without the intervention."""
    bearing = world.bearing(asked or ())
    for index, twin in world.twins.items():
        # A sampler returns both values in any case, so there it is enough that the evidence bears on one.
        needed = index in bearing, twin in bearing
        needs_both = any(needed) if asked is None else all(needed)
        if needs_both and index not in world.intervention.imposed:
            raise QueryError(
                f"With these labels held, {graph.names[index]} is needed both with and without the intervention, "
                "which is defined only for an individual: hold it too, or use counterfactual on samples."
            )


def _require_identified(graph: Graph, world: World, asked: Iterable[int] | None) -> None:
    """Refuses a question whose answer depends on how the hidden causes act."""
    do = world.intervention
    label_count = len(graph.names)
    event = set(range(label_count) if asked is None else asked)
    # A set of values is observed on a node below its label.
    given = {node if node < label_count else world.controller.parents[node][0] for node in world.given.observed}
    relevant = ancestors(world.controller.parents, event | given)
    rewired = {
        *do.functions,
        *do.held,
        *(effect for _, effect in do.cut),
        *(index for index, twin in world.twins.items() if twin in relevant),
    }
    require_unconfounded(graph, rewired & (relevant | set(world.twins)), "With cut, hold or a function, the answer")
    imposed = {*do.values, *do.distributions}
    # Only evidence of one value can be exchanged for an intervention, and only if that is of plain values.
    is_plain = imposed <= world.given.intervened and not rewired
    exchangeable = given & world.given.known if is_plain else set()
    needed = event | (given - exchangeable) | ancestors(graph.parents, do.held)
    if pair := confounded_pair(graph, needed, imposed, exchangeable):
        first, second = (graph.names[index] for index in pair)
        cure = "measure that cause, or ask about other labels"
        if asked is None:
            cure = "ask `probability` about fewer labels"
        raise QueryError(f"The answer is not identified, since {first} and {second} share a hidden cause: {cure}.")


def _check_numeric_event(model: Model, label: Continuous, value: Any) -> None:
    """Refuses a range that lies beyond the table's, where the model would give a probability of exactly 0."""
    low, high = label.bounds(value)
    if low == high:
        label.require_mass([low])
    if low > label.high or high < label.low:
        raise QueryError(
            f"The data shows {label.name} only from {label.low:g} to {label.high:g}, so it says nothing of "
            f"{_describe_bounds(label, low, high)}: ask about values in that range."
        )
    if model.support and label.scale and low < high and _rows_between(label.scale, low, high) < FEW_ROWS:
        warn(f"Fewer than {FEW_ROWS} training rows have {_describe_bounds(label, low, high)}: the answer is rough.")


def _rows_between(scale: Scale, low: float, high: float) -> float:
    """The rows in a range, if they are spread evenly over each piece of the scale."""
    starts = np.array(scale.lows)
    ends = np.array(scale.highs)
    overlaps = np.minimum(ends, high) - np.maximum(starts, low)
    shares = np.where(starts < ends, overlaps.clip(0) / np.maximum(ends - starts, 1e-30), overlaps >= 0)
    return shares @ scale.counts


def _check_expected_rows(model: Model, world: World, posterior: Posterior, key: Array) -> None:
    """Warns of evidence that the model expects in few training rows. The model keeps no counts of its own."""
    if model.support is None:
        return
    evidence = world.given
    labels = [node.label for node in world.controller.nodes]
    # One value of a continuous label has a density, which says nothing of a number of rows.
    points = {index for index in evidence.observed & evidence.known if _has_density(labels[index], evidence.low[index])}
    counted = sorted(evidence.observed - points - world.intervention.imposed)
    if not counted:
        return
    if points:
        posterior = inference.posterior(world.controller, model.controller_params, _without(evidence, points), key)
    if model.support.people * np.exp(float(posterior.log_evidence)) >= FEW_ROWS:
        return

    def describe(node: int) -> str:
        if node >= len(model.labels):
            return f"those values of {labels[node].name}"
        return _describe_bounds(labels[node], float(evidence.low[node]), float(evidence.high[node]))

    under = " under this intervention" if world.intervention.imposed else ""
    warn(
        f"Fewer than {FEW_ROWS} training rows can be expected to have {', '.join(map(describe, counted))}{under}. "
        "The answer is mostly the model's guess."
    )


def _has_density(label: Label, code: Any) -> bool:
    return isinstance(label, Continuous) and not label.has_mass(float(code))


def _without(evidence: Evidence, nodes: set[int]) -> Evidence:
    """The evidence, but with nothing observed of these nodes."""
    is_dropped = evidence.mask(frozenset(nodes))
    return evidence.replace(
        low=np.where(is_dropped, -np.inf, evidence.low).astype(np.float32),
        high=np.where(is_dropped, np.inf, evidence.high).astype(np.float32),
        observed=evidence.observed - nodes,
        known=evidence.known - nodes,
    )


def _describe_bounds(label: Label, low: float, high: float) -> str:
    if low == high:
        return f"{label.name}={label.text(low)}"
    ends = [label.text(end) if np.isfinite(end) else "" for end in (low, high)]
    return f"{label.name}={'..'.join(ends)}"
