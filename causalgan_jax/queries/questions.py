"""The causal questions: condition, intervene, and counterfactual."""

import functools
import numbers
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from causalgan_jax.arrays.chunks import in_chunks, is_traced, namespace
from causalgan_jax.controller import inference, sampling
from causalgan_jax.controller.evidence import Assignment, by_position, code_of, gather
from causalgan_jax.errors import QueryError
from causalgan_jax.labels.kinds import Label
from causalgan_jax.model.definition import Model
from causalgan_jax.queries import cautions, rendering
from causalgan_jax.queries.keys import split_key
from causalgan_jax.queries.samples import Samples

_replay = jax.jit(sampling.replay, static_argnums=0)


def sample(
    params: Model,
    do: Assignment | None = None,
    given: Assignment | None = None,
    *,
    n: int = 64,
    key: Array | None = None,
    images: bool = True,
) -> Samples:
    """Draws individuals from the world in which `do` was imposed and `given` is then seen.

    The labels follow the truncated factorisation (Pearl, 2009), and each image is drawn from fresh noise z:

        P(l | do, given) ∝ 1[l agrees with both] ∏ P(l_i | parents of i), over the labels i that are not set
        image = G(z, l)

    Args:
        params: a trained model.
        do: label -> the value that is imposed on it.
        given: label -> the value that is observed, or for a continuous label a range `(low, high)`.
        n: how many to draw. The first individuals are the same for any `n`.
        key: a JAX key. With none, the result is that of `jax.random.key(0)`.
        images: `False` skips the generator.

    Returns:
        `n` individuals, as `Samples`.

    Raises:
        QueryError: if a label or value is unknown, or the evidence is impossible.
    """
    if not isinstance(n, numbers.Integral) or n < 1:
        raise QueryError(f"n={n!r} cannot work: ask for a whole number of samples, at least 1.")
    evidence = gather(params.labels, do, given)
    cautions.check_evidence(params, evidence)
    keys = split_key(key)
    found = inference.posterior(params.controller, params.controller_params, evidence, keys.weighting)
    cautions.check_posterior(params, evidence, found)
    drawn = inference.draw_given(params.controller, params.controller_params, evidence, found, keys.labels, n)
    intervened = jax.device_put(np.broadcast_to(evidence.is_set, drawn.codes.shape))
    samples = Samples(params.labels, drawn.codes, intervened, drawn.noise)
    return rendering.with_images(params, samples, keys.images) if images and params.generator else samples


def intervene(params: Model, do: Assignment, *, n: int = 64, key: Array | None = None, images: bool = True) -> Samples:
    """Draws from P(labels, image | do). Only the descendants of the labels that are set respond.

    Args:
        params: a trained model.
        do: label -> the value that is imposed on it.
        n: how many to draw.
        key: a JAX key; `jax.random.key(0)` by default.
        images: `False` skips the generator.

    Returns:
        `n` individuals, as `Samples`.
    """
    return sample(params, do=do, n=n, key=key, images=images)


def condition(
    params: Model, given: Assignment, *, n: int = 64, key: Array | None = None, images: bool = True
) -> Samples:
    """Draws from P(labels, image | given). The ancestors of the observed labels respond too.

    Args:
        params: a trained model.
        given: label -> the value that is observed, or for a continuous label a range `(low, high)`.
        n: how many to draw.
        key: a JAX key; `jax.random.key(0)` by default.
        images: `False` skips the generator.

    Returns:
        `n` individuals, as `Samples`.
    """
    return sample(params, given=given, n=n, key=key, images=images)


def probability(
    params: Model,
    event: Assignment,
    do: Assignment | None = None,
    given: Assignment | None = None,
    *,
    key: Array | None = None,
) -> Float[Array, ""]:
    """The probability of an event, exactly by variable elimination where that is tractable.

        P(event | do, given) = P(event, given | do) / P(given | do)

    Otherwise it is estimated by likelihood weighting, and an `EstimateWarning` gives its standard error.

    Args:
        params: a trained model.
        event: label -> a value, or for a continuous label a range `(low, high)`. All must hold.
        do: label -> the value that is imposed on it.
        given: label -> the value or range that is observed.
        key: a JAX key, which only an estimate uses.

    Returns:
        A scalar from 0 to 1.
    """
    alone = gather(params.labels, None, event)
    for index in alone.known:
        if not params.labels[index].discrete:
            name = params.labels[index].name
            raise QueryError(f"Any one value of {name} has probability 0: give a range, as (low, high) or LOW..HIGH.")
    evidence = gather(params.labels, do, given)
    cautions.check_evidence(params, evidence)
    both = gather(params.labels, do, given, event)
    answer = inference.probability(
        params.controller, params.controller_params, evidence, both, split_key(key).weighting
    )
    cautions.check_posterior(params, evidence, answer.given)
    cautions.note_estimate(answer)
    return answer.value


def counterfactual(params: Model, samples: Samples, do: Assignment) -> Samples:
    """The same individuals, had the labels in `do` been set.

    Each keeps its label noise u and its image noise z, so only those labels and their descendants can change:

        l'_i = the value in `do` if it has one, and otherwise f_i(l' of its parents, u_i)
        image' = G(z, l')

    Args:
        params: the model from which the individuals came.
        samples: the result of a sampler, of `encode` or of this function. Earlier interventions stay in force.
        do: label -> one value for all, or an array with one for each.

    Returns:
        `Samples` with the same rows.
    """
    if not isinstance(samples, Samples) or samples.schema != params.labels:
        raise QueryError(
            "These are not samples of this model: get them from its sample, intervene, condition or encode."
        )
    values, is_set = assigned_codes(params.labels, do, len(samples))
    values, intervened = jnp.where(is_set, values, samples.codes), samples.intervened | is_set
    replay = functools.partial(_replay, params.controller, params.controller_params)
    codes = in_chunks(replay, samples.codes, samples.label_noise, values, intervened, size=inference.CHUNK)
    return rendering.redrawn(params, samples, codes).replace(intervened=intervened)


def assigned_codes(labels: tuple[Label, ...], assignment: Assignment | None, n: int) -> tuple[Any, np.ndarray]:
    """A table of codes `[n, labels]` for values given for all rows or for each, and which cells were given."""
    values = by_position(labels, assignment)
    columns = [_column(label, values[i], n) if i in values else np.zeros(n) for i, label in enumerate(labels)]
    table = namespace(columns).stack(columns, axis=1).astype(np.float32)
    return table, np.broadcast_to(np.isin(np.arange(len(labels)), list(values)), table.shape)


def _column(label: Label, value: Any, n: int) -> Any:
    if np.shape(value) not in ((), (n,)):
        raise QueryError(f"{label.name} has values of shape {np.shape(value)}: give one value, or {n} of them.")
    if is_traced(value):
        return jax.vmap(functools.partial(code_of, label))(jnp.broadcast_to(value, (n,)))
    return np.broadcast_to(label.codes(np.atleast_1d(value).tolist()), (n,))
