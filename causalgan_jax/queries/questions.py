"""The causal questions: samples and probabilities under conditions and interventions."""

import math
import numbers
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from causalgan_jax.arrays.chunks import numpy_unless_traced
from causalgan_jax.arrays.memory import require_memory
from causalgan_jax.controller.inference import posterior as inference
from causalgan_jax.controller.inference.evidence import Assignment, by_position
from causalgan_jax.controller.model.sampling import Draw
from causalgan_jax.errors import QueryError
from causalgan_jax.graph.dag import ancestors
from causalgan_jax.model.definition import Model
from causalgan_jax.queries import checks, rendering
from causalgan_jax.queries.interventions import Intervention, Names, World, world_of
from causalgan_jax.queries.keys import Keys, fresh_key, split_key
from causalgan_jax.queries.samples import Samples
from causalgan_jax.queries.values import column_of_codes

MAX_POSTERIORS = 256
ESTIMATE_SAMPLES = 2**17


class _Group(NamedTuple):
    """Rows that share one posterior, and their part of the question."""

    rows: Int[np.ndarray, " n"]
    do: Assignment | None
    given: Assignment | None


def sample(
    params: Model,
    do: Assignment | None = None,
    given: Assignment | None = None,
    *,
    n: int = 64,
    key: Array | None = None,
    images: bool = True,
    cut: Names = (),
    hold: Names = (),
) -> Samples:
    """Draws individuals from the world in which `do` was imposed and `given` is then seen.

    The labels follow the truncated factorisation (Pearl, 2009), and each image is drawn from fresh noise z:

        P(l | do, given) ∝ 1[l agrees with both] ∏ P(l_i | parents of i), over the labels i that are not set
        image = G(z, l)

    Args:
        params: a trained model.
        do: label -> what is imposed on it: a value, an array with one for each row, a distribution `{value: chance}`,
            or a function of its natural value.
        given: label -> what is observed: a value, an array with one for each row, a set, or a range `(low, high)`.
        n: how many to draw. The first individuals are the same for any `n`.
        key: a JAX key. Without one, each call draws other individuals.
        images: `False` skips the generator.
        cut: edges such as `"Male -> Bald"`. The effect sees an independent draw of that cause.
        hold: labels that keep the values that they would have had without `do`, which leaves a direct effect.

    Returns:
        `n` individuals, as `Samples`.

    Raises:
        QueryError: if a label or value is unknown, the evidence is impossible, or the answer not identified.
    """
    if not isinstance(n, numbers.Integral) or n < 1:
        raise QueryError(f"n={n!r} cannot work: ask for a whole number of samples, at least 1.")
    has_images = images and params.image_model is not None
    require_room(params, n, images=has_images)
    keys = split_key(fresh_key(key))
    groups = _groups_of_rows(params, do, given, n)
    worlds = [
        world_of(params, Intervention.read(params, group.do, cut, hold), group.given, n=len(group.rows))
        for group in groups
    ]
    draws = [_draw(params, world, keys, group.rows, asked=None) for world, group in zip(worlds, groups, strict=True)]
    drawn = draws[0]
    if len(groups) > 1:
        order = np.argsort(np.concatenate([group.rows for group in groups]))
        drawn = jax.tree.map(lambda *arrays: np.concatenate(arrays)[order], *draws)
    samples = _samples(params, worlds[0], drawn)
    return rendering.with_images(params, samples, keys.images) if has_images else samples


def sample_for_estimate(
    model: Model, do: Intervention, given: Assignment | None, asked: set[int], key: Array | None
) -> Samples:
    """Many individuals, of whom only the `asked` labels will be read. Only those need to be identified."""
    world = world_of(model, do, given)
    drawn = _draw(model, world, split_key(key), np.arange(ESTIMATE_SAMPLES), asked)
    return _samples(model, world, drawn)


def require_room(model: Model, n: int, *, images: bool) -> None:
    """Refuses an `n` whose samples cannot fit in memory."""
    row_bytes = 4 * (len(model.labels) + model.controller.noise_size)
    if images and model.image_model:
        latent = jax.tree.leaves(rendering.latent_shapes(model))
        row_bytes += math.prod(model.image_model.shape) + sum(leaf.size * leaf.dtype.itemsize for leaf in latent)
    # Twice, since the chunks and their concatenation exist at once.
    require_memory(2 * n * row_bytes, f"n={n:,}", QueryError)


def _draw(model: Model, world: World, keys: Keys, rows: Int[np.ndarray, " n"], asked: set[int] | None) -> Draw:
    checks.require_answerable(model, world, asked)
    posterior = inference.posterior(world.controller, model.controller_params, world.given, keys.weighting)
    checks.check_posterior(model, world, posterior, keys.weighting)
    # A whole chunk is drawn in any case, and all of it is used to check for thin data.
    spare = 0 if world.per_row else max(inference.CHUNK - len(rows), 0)
    numbers = np.append(rows, rows[-1] + 1 + np.arange(spare))
    drawn = inference.draw_given(
        world.controller, model.controller_params, world.given, posterior, keys.labels, numbers, world.per_row
    )
    drawn = numpy_unless_traced(drawn)
    checks.check_draw(model, world, drawn, len(rows), asked)
    return jax.tree.map(lambda array: array[: len(rows)], drawn)


def _samples(model: Model, world: World, drawn: Draw) -> Samples:
    do = world.intervention
    return Samples.of_draw(model, world.controller, drawn, do.imposed, do.cut, tuple(sorted(do.functions.items())))


def _groups_of_rows(model: Model, do: Assignment | None, given: Assignment | None, n: int) -> list[_Group]:
    """The posterior differs between rows if the evidence does, or a value that is set above the evidence."""
    actions = by_position(model.labels, do)
    observations = by_position(model.labels, given)
    above_evidence = ancestors(model.graph.parents, observations)
    varying_actions = [index for index, value in actions.items() if index in above_evidence and np.ndim(value) > 0]
    # In `given`, a list is a range, and only an array has a value for each row.
    varying_observations = [index for index, value in observations.items() if getattr(value, "ndim", 0) > 0]
    action_codes = {index: column_of_codes(model.labels[index], actions[index], n) for index in varying_actions}
    observed_codes = {
        index: column_of_codes(model.labels[index], observations[index], n) for index in varying_observations
    }
    if not action_codes and not observed_codes:
        return [_Group(np.arange(n), do, given)]
    table = np.stack([*action_codes.values(), *observed_codes.values()], axis=1)
    settings, group_of_row = np.unique(table, axis=0, return_inverse=True)
    if len(settings) > MAX_POSTERIORS:
        raise QueryError(
            f"The rows ask for {len(settings):,} different posteriors, and the limit is {MAX_POSTERIORS}: round "
            f"the values, or use encode(labels=table)."
        )

    def by_name(values: dict[int, Any], varying_codes: dict[int, np.ndarray], row: int) -> Assignment:
        """The values, with this row's in place of those that vary."""
        of_row = {index: model.labels[index].values(codes[row]).item() for index, codes in varying_codes.items()}
        return {model.graph.names[index]: value for index, value in (values | of_row).items()}

    groups = []
    for number in range(len(settings)):
        rows = np.flatnonzero(group_of_row.ravel() == number)
        of_rows = {index: np.asarray(value)[rows] for index, value in actions.items() if np.ndim(value) > 0}
        group_do = by_name(actions | of_rows, action_codes, rows[0])
        groups.append(_Group(rows, group_do, by_name(observations, observed_codes, rows[0])))
    return groups


def intervene(
    params: Model,
    do: Assignment,
    *,
    n: int = 64,
    key: Array | None = None,
    images: bool = True,
    cut: Names = (),
    hold: Names = (),
) -> Samples:
    """Draws from P(labels, image | do). Only the descendants of the labels that are set respond.

    Args:
        params: a trained model.
        do: label -> the value that is imposed on it.
        n: how many to draw.
        key: a JAX key. Without one, each call draws other individuals.
        images: `False` skips the generator.
        cut: as for `sample`.
        hold: likewise.

    Returns:
        `n` individuals, as `Samples`.
    """
    return sample(params, do=do, n=n, key=key, images=images, cut=cut, hold=hold)


def condition(
    params: Model,
    given: Assignment,
    *,
    n: int = 64,
    key: Array | None = None,
    images: bool = True,
    cut: Names = (),
    hold: Names = (),
) -> Samples:
    """Draws from P(labels, image | given). The ancestors of the observed labels respond too.

    Args:
        params: a trained model.
        given: label -> the value that is observed, or for a continuous label a range `(low, high)`.
        n: how many to draw.
        key: a JAX key. Without one, each call draws other individuals.
        images: `False` skips the generator.
        cut: as for `sample`.
        hold: likewise.

    Returns:
        `n` individuals, as `Samples`.
    """
    return sample(params, given=given, n=n, key=key, images=images, cut=cut, hold=hold)


def probability(
    params: Model,
    event: Assignment,
    do: Assignment | None = None,
    given: Assignment | None = None,
    *,
    key: Array | None = None,
    cut: Names = (),
    hold: Names = (),
) -> Float[Array, ""]:
    """The probability of an event, exactly by variable elimination where that is tractable.

        P(event | do, given) = P(event, given | do) / P(given | do)

    Otherwise it is estimated by likelihood weighting, and an `EstimateWarning` gives its standard error.

    Args:
        params: a trained model.
        event: label -> a value, a set of values or a range `(low, high)`. All must hold.
        do: label -> the value, distribution or function that is imposed on it.
        given: label -> the value, set or range that is observed.
        key: a JAX key, which only an estimate uses. Without one, the estimate is the same at each call.
        cut: as for `sample`.
        hold: likewise.

    Returns:
        A scalar from 0 to 1.

    Raises:
        QueryError: as for `sample`, and if the table holds nothing that the answer could rest on.
    """
    checks.check_event(params, event, do)
    world = world_of(params, Intervention.read(params, do, cut, hold), given, event)
    keys = split_key(key)
    checks.require_answerable(params, world, asked=by_position(params.labels, event))
    answer = inference.probability(world.controller, params.controller_params, world.given, world.both, keys.weighting)
    checks.check_posterior(params, world, answer.given, keys.weighting)
    checks.check_probability(params, world, answer, keys.labels)
    return answer.value
