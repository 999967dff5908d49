"""The same individuals in another world.

A counterfactual replays each individual's noise through the graph, with some nodes set. So every kind of intervention
becomes a column of codes for one node:

    a value                        that value
    a held label                   the code that the individual has
    a distribution, or a cut edge  a draw from the node that a sampler adds for it
    a function                     the function of the node's natural code, which takes a replay of its own

A sampler interpolates a function in a table. Here it is called, so that each individual's new value is exact.
"""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Bool, Float

from causalgan_jax.arrays.chunks import in_chunks, is_traced, namespace, numpy_unless_traced
from causalgan_jax.controller.inference import posterior as inference
from causalgan_jax.controller.inference.evidence import Assignment, by_position
from causalgan_jax.controller.model import sampling
from causalgan_jax.controller.model.network import Controller
from causalgan_jax.controller.model.rewiring import Edge, Rewiring
from causalgan_jax.errors import QueryError
from causalgan_jax.model.definition import Model
from causalgan_jax.queries import checks, rendering
from causalgan_jax.queries.functions import CodeFunction
from causalgan_jax.queries.interventions import Intervention, Names
from causalgan_jax.queries.keys import fresh_key, split_key
from causalgan_jax.queries.masks import with_region
from causalgan_jax.queries.samples import Samples
from causalgan_jax.queries.values import column_of_codes
from causalgan_jax.stage import Tree

_replay = jax.jit(sampling.replay, static_argnums=0)


class _Replay(NamedTuple):
    """The inputs of a replay, with a row for each individual."""

    factual: Float[Any, "n nodes"]
    noise: Float[Any, "n noise"]
    values: Float[Any, "n nodes"]  # of the nodes that are set
    is_set: Bool[Any, "n nodes"]

    def setting(self, node: int, codes: Float[Any, " n"]) -> "_Replay":
        """The same, with this node set."""
        values = _with_column(self.values, node, codes)
        return self._replace(values=values, is_set=_with_column(self.is_set, node, True))

    def run(self, controller: Controller, params: Tree) -> Float[Any, "n nodes"]:
        replay_chunk = functools.partial(_replay, controller, params)
        return numpy_unless_traced(in_chunks(replay_chunk, *self, size=inference.CHUNK))


def counterfactual(
    params: Model,
    samples: Samples,
    do: Assignment,
    *,
    cut: Names = (),
    hold: Names = (),
    keep: Any = None,
    key: Array | None = None,
) -> Samples:
    """The same individuals, had the labels in `do` been set.

    Each keeps its label noise u and its image noise z, so only those labels and their descendants can change:

        l'_i = the value in `do` if it has one, and otherwise f_i(l' of its parents, u_i)
        image' = G(z, l')

    Args:
        params: the model from which the individuals came.
        samples: the result of a sampler, of `encode` or of this function. Earlier interventions stay in force,
            and a function stays a function.
        do: label -> one value for all, an array with one for each, a distribution, or a function of its natural value.
        cut: edges such as `"Male -> Bald"`. The effect sees an independent draw of that cause.
        hold: labels that keep the values that they have, which leaves a direct effect.
        keep: a mask of pixels that stay exactly as they are, here and in further counterfactuals. It is an array,
            a PIL image or a path, at the model's size or the photograph's own, and what is not 0 is kept. Give one
            for all, or a list with one for each.
        key: a JAX key, which only a distribution and `cut` use. Without one, each call draws anew.

    Returns:
        `Samples` with the same rows.
    """
    _require_from_model(params, samples)
    intervention = Intervention.read(params, do, cut, hold)
    newly_cut = tuple(edge for edge in intervention.cut if edge not in samples.cut)
    intervention = dataclasses.replace(intervention, cut=newly_cut)
    moved = intervention.moved(params.graph)
    checks.require_unconfounded(params.graph, moved, "A counterfactual")
    if intervention.distributions or intervention.cut:
        key = fresh_key(key)
    if keep is not None:
        samples = with_region(params, samples, keep)
    result = replayed(params, samples, intervention, key)
    check_counterfactual(params, samples, result, intervention, moved, refuse=False)
    return result


def replayed(model: Model, samples: Samples, do: Intervention, key: Array | None = None) -> Samples:
    """`counterfactual` without its checks. Hidden causes, and the draws made for earlier cuts, keep their values."""
    cut = (*samples.cut, *do.cut)
    rewiring = Rewiring(model.controller, cut)
    controller = rewiring.controller
    replay = _as_they_are(rewiring, samples, do.cut)
    for index in do.held:
        replay = replay.setting(index, replay.factual[:, index])
    for index, value in do.values.items():
        replay = replay.setting(index, column_of_codes(model.labels[index], value, len(samples)))
    for node, drawn in _random_codes(model, do, cut, split_key(key).labels, len(samples)).items():
        replay = replay.setting(node, drawn)
    functions = _functions_in_force(samples, do)
    natural = _natural_codes(samples) if functions else None
    # In the graph's order, so that a function sees the effects of the interventions above it.
    for index, function in functions.items():
        replay, natural = _apply_function(model, controller, replay, natural, index, function, do.functions.get(index))
    codes = replay.run(controller, model.controller_params)

    label_count = len(model.labels)
    kept_count = len(model.controller.nodes) + len(cut)
    return rendering.with_labels(model, samples, jax.device_put(codes[:, :label_count])).replace(
        intervened=jax.device_put(replay.is_set[:, :label_count]),
        hidden=jax.device_put(codes[:, label_count:kept_count]) if kept_count > label_count else None,
        cut=cut,
        functions=tuple(functions.items()),
        natural=None if natural is None else jax.device_put(natural[:, list(functions)]),
    )


def check_counterfactual(
    model: Model, before: Samples, after: Samples, do: Intervention, moved: set[int], *, refuse: bool
) -> None:
    """Checks for thin data. Only the individuals for whom a label's parents have changed need rows behind it."""
    if is_traced(after):
        return
    controller = Rewiring(model.controller, after.cut).controller
    old = np.asarray(before.codes)
    new = _codes_of_nodes(controller, after)
    is_free = ~np.asarray(after.intervened)

    def is_affected(index: int) -> np.ndarray:
        parents = list(model.graph.parents[index])
        nodes_read = list(controller.parents[index][: len(parents)])  # a stand-in, where the edge is cut
        return (new[:, nodes_read] != old[:, parents]).any(1) & is_free[:, index]

    checks.check_range(model, do, new)
    checks.check_parents(model, controller, moved, moved, new, refuse=refuse, is_affected=is_affected)


def describe_changes(model: Model, before: Samples, after: Samples, do: Assignment) -> list[str]:
    """For one individual: each label that changed, and the edges through which it did."""
    old = np.asarray(before.codes)[0]
    new = np.asarray(after.codes)[0]
    has_changed = old != new
    actions = by_position(model.labels, do)
    lines = []
    for index, label in enumerate(model.labels):
        change = f"{label.name}: {label.text(old[index])} to {label.text(new[index])}"
        if index in actions and has_changed[index]:
            lines.append(f"{change}, set")
        elif index in actions:
            lines.append(f"{label.name}: {label.text(old[index])} already")
        elif has_changed[index]:
            causes = [model.graph.names[cause] for cause in model.graph.parents[index] if has_changed[cause]]
            edges = " and ".join(f"{cause} -> {label.name}" for cause in causes)
            lines.append(f"{change}, through {edges or 'a cut edge'}")
    return lines


def _as_they_are(rewiring: Rewiring, samples: Samples, newly_cut: tuple[Edge, ...]) -> _Replay:
    """The replay that changes nothing. Earlier interventions stay in force, and all nodes beyond the labels are set."""
    controller = rewiring.controller
    factual = _codes_of_nodes(controller, samples)
    for cause, effect in newly_cut:
        # In the factual world, the effect saw the cause's own value.
        factual = _with_column(factual, rewiring.stand_ins[cause, effect], factual[:, cause])
    is_set = controller.padded(samples.intervened, True, namespace(samples.intervened))
    return _Replay(factual, samples.label_noise, factual, is_set)


def _random_codes(model: Model, do: Intervention, cut: tuple[Edge, ...], key: Array, n: int) -> dict[int, Any]:
    """Node -> its new codes, for each label that is given a distribution and each stand-in of a newly cut edge."""
    rewiring = Intervention(distributions=do.distributions, cut=cut).rewire(model.controller)
    codes = {}
    for node in (*do.distributions, *(rewiring.stand_ins[edge] for edge in do.cut)):
        # Each node has its own key, so its draws are independent of any that an earlier call made with this key.
        drawn = inference.draw_prior(rewiring.controller, model.controller_params, jax.random.fold_in(key, node), n)
        codes[node] = drawn[:, node]
    return codes


def _functions_in_force(samples: Samples, do: Intervention) -> dict[int, CodeFunction]:
    """In the graph's order. A new function acts on the result of an earlier one; any other intervention ends it."""
    replaced = do.imposed.difference(do.functions)
    functions = {index: function for index, function in samples.functions if index not in replaced}
    for index, function in do.functions.items():
        functions[index] = functions[index].then(function) if index in functions else function
    return dict(sorted(functions.items()))


def _natural_codes(samples: Samples) -> Float[Any, "n labels"]:
    """What each label's causes gave it, before any function. NaN where it was set to a constant."""
    is_set, codes, before_functions = numpy_unless_traced((samples.intervened, samples.codes, samples.natural))
    natural = _where(is_set, np.nan, codes)
    for column, (index, _) in enumerate(samples.functions):
        natural = _with_column(natural, index, before_functions[:, column])
    return natural


def _apply_function(
    model: Model,
    controller: Controller,
    replay: _Replay,
    natural: Float[Any, "n labels"],
    index: int,
    function: CodeFunction,
    new_step: CodeFunction | None,
) -> tuple[_Replay, Float[Any, "n labels"]]:
    """Sets one label to `function` of its new natural code. Returns the natural codes too, with that one updated.

    Where the label was set to a constant it has no natural code, and only the `new_step` of this call acts on it.
    """
    is_constant = namespace(natural).isnan(natural[:, index])
    constant = replay.values[:, index]
    released = replay._replace(
        factual=_with_column(replay.factual, index, _where(is_constant, constant, natural[:, index])),
        is_set=_with_column(replay.is_set, index, False),
    )
    new_natural = released.run(controller, model.controller_params)[:, index]
    if new_step is not None:
        constant = new_step(constant)
    replay = replay.setting(index, _where(is_constant, constant, function(new_natural)))
    return replay, _with_column(natural, index, _where(is_constant, np.nan, new_natural))


def _codes_of_nodes(controller: Controller, samples: Samples) -> Float[Any, "n nodes"]:
    """Zeros stand for the nodes that samples do not keep: the ancestors of stand-ins."""
    tables = [samples.codes] if samples.hidden is None else [samples.codes, samples.hidden]
    xp = namespace(tables)
    return controller.padded(xp.concatenate(tables, axis=1), 0, xp)


def _with_column(table: Any, index: int, column: Any) -> Any:
    """A copy of the table, with a column or one value for all rows in place of this column."""
    is_column = np.arange(table.shape[1])[None] == index
    return _where(is_column, column[:, None] if np.ndim(column) else column, table)


def _where(condition: Any, if_true: Any, if_false: Any) -> Any:
    return namespace(condition, if_true, if_false).where(condition, if_true, if_false)


def _require_from_model(model: Model, samples: Samples) -> None:
    """Noise means something only under the weights that it came from."""
    cure = "get them from its sample, intervene, condition or encode"
    if not isinstance(samples, Samples) or samples.schema != model.labels:
        raise QueryError(f"These are not samples of this model: {cure}.")
    if is_traced(samples.fingerprints):
        return
    # The controller's checksum comes first. The image model's matters only for samples that have its noise.
    used = 1 if samples.image_noise is None else 2
    of_model = model.fingerprints[:used]
    of_samples = np.asarray(samples.fingerprints)[:, :used]
    are_known = (of_model > 0) & (of_samples > 0)
    if (are_known & (of_model != of_samples)).any():
        raise QueryError(f"These samples come from a model with other weights: {cure}.")
