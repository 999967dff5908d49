"""Probabilities and conditional draws: exact where that is tractable, and otherwise by likelihood weighting.

Neither method rejects samples, so rare evidence costs what common evidence does. The programs here take the
query as an argument, and so are compiled once for each controller. The arithmetic between them is NumPy's unless its
arrays are traced, so that it compiles nothing.
"""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from causalgan_jax.arrays.chunks import in_chunks, is_traced, namespace, numpy_unless_traced
from causalgan_jax.arrays.shapes import Codes
from causalgan_jax.controller.inference import elimination
from causalgan_jax.controller.inference.evidence import Evidence
from causalgan_jax.controller.model.imposed import Imposed
from causalgan_jax.controller.model.network import Controller, Node
from causalgan_jax.controller.model.sampling import Draw, draw
from causalgan_jax.controller.model.wiring import Columns
from causalgan_jax.labels.kinds import Continuous
from causalgan_jax.stage import Tree, keys_for, stream

PARTICLES = 2**17
CHUNK = 4096

Bounds = tuple[Float[Array, " labels"], Float[Array, " labels"], Bool[np.ndarray, " labels"]]  # low, high, is_set


class Particles(NamedTuple):
    """The weighted draws of likelihood weighting."""

    codes: Codes
    log_weights: Float[Array, " particles"]
    cumulative: Float[Array, " particles"]  # the running sum of the normalised weights


class Posterior(NamedTuple):
    """The posterior over the observed labels and their ancestors."""

    log_evidence: Array
    tables: list[Array]  # of variable elimination; empty for an estimate
    particles: Particles | None = None  # None when exact
    effective_size: Array | None = None  # the particles' effective sample size


class Probability(NamedTuple):
    value: Array
    standard_error: Array | None  # None when exact
    given: Posterior


def posterior(controller: Controller, params: Tree, evidence: Evidence, key: Array) -> Posterior:
    plan = elimination.plan(controller, evidence)
    if plan is None:
        return _weigh(controller, params, _bounds(evidence), key)
    factors = elimination.log_factors(controller, plan, params, evidence)
    log_evidence, tables = elimination.eliminate(plan, factors, namespace(factors))
    return Posterior(log_evidence, tables)


def draw_given(
    controller: Controller,
    params: Tree,
    evidence: Evidence,
    posterior: Posterior,
    key: Array,
    numbers: Int[np.ndarray, " n"],
    per_row: Mapping[int, Float[ArrayLike, " n"]] | None = None,
) -> Draw:
    """Draws the individuals with these numbers. Each depends only on the key and its own number.

    `per_row` sets labels to a different code for each individual. The evidence must not depend on those labels.
    """
    plan = elimination.plan(controller, evidence)
    relevant = evidence.ancestry(controller)

    def draw_ancestors(numbers: Int[Array, " n"]) -> dict[int, Float[Array, " n"]]:
        if plan is None:
            resampled = numpy_unless_traced(_resample(posterior.particles, key, numbers))
            return {index: resampled[:, index] for index in relevant}
        if not plan.order:
            return {}
        uniform = _uniform(key, numbers, len(controller.nodes))
        xp = namespace(posterior.tables, uniform)
        return elimination.draw_unknowns(controller, plan, posterior.tables, uniform, xp)

    def draw_chunk(numbers: Int[Array, " n"], per_row: dict[int, Array]) -> Draw:
        # The evidence's ancestors are drawn first. One walk then finds their noise and draws the rest.
        fixed = draw_ancestors(numbers) | per_row
        low = _for_each_row(evidence.low, fixed, len(numbers))
        high = _for_each_row(evidence.high, fixed, len(numbers))
        return _draw_within(controller, params, key, numbers, low, high, evidence.is_set)

    return in_chunks(draw_chunk, numbers, dict(per_row or {}), size=CHUNK)


def draw_prior(controller: Controller, params: Tree, key: Array, n: int) -> Float[Any, "n nodes"]:
    """The codes of individuals who are drawn with no evidence."""
    evidence = Evidence.none(controller)
    prior = posterior(controller, params, evidence, key)
    return numpy_unless_traced(draw_given(controller, params, evidence, prior, key, np.arange(n)).codes)


def probability(controller: Controller, params: Tree, given: Evidence, both: Evidence, key: Array) -> Probability:
    """P(both | given), where `both` holds the event as well as all that `given` does."""
    is_possible = ~both.contradictions.any()
    for index in both.observed - given.known:
        is_possible &= ~_is_massless(controller.nodes[index], both.low[index], both.high[index])
    both = both.replace(high=both.high.clip(both.low))
    if elimination.plan(controller, both) and elimination.plan(controller, given):
        numerator = posterior(controller, params, both, key)
        denominator = posterior(controller, params, given, key)
        error = None
    else:
        # One key serves both, so most of their sampling error cancels in the ratio.
        numerator = _weigh(controller, params, _bounds(both), key)
        denominator = _weigh(controller, params, _bounds(given), key)
        error = jnp.where(is_possible, _standard_error(numerator, denominator), 0)
    value = jnp.exp(jnp.minimum(jnp.subtract(numerator.log_evidence, denominator.log_evidence), 0))
    # Traced values are not checked, so the question itself may be invalid.
    is_invalid = given.contradictions.any() | jnp.isnan(both.low).any()
    return Probability(jnp.where(is_invalid, jnp.nan, value * is_possible), error, denominator)


def compile_programs(controller: Controller, params: Tree) -> None:
    """Compiles all that conditional draws can need, for a caller whose first question must not wait."""
    key = jax.random.key(0)
    evidence = Evidence.none(controller)
    _uniform(key, np.arange(CHUNK), len(controller.nodes))
    _resample(_weigh(controller, params, _bounds(evidence), key).particles, key, np.arange(CHUNK))
    one_factor = elimination.Plan(sizes=(), factors=((0, ()),), order=())
    elimination.log_factors(controller, one_factor, params, evidence)


def _for_each_row(bounds: Float[Array, " nodes"], fixed: Mapping[int, Array], n: int) -> Columns:
    """The evidence's bounds for `n` individuals, but with their own codes for the `fixed` nodes."""
    xp = namespace(bounds, fixed)
    columns = [xp.broadcast_to(fixed.get(index, bound), n) for index, bound in enumerate(bounds)]
    return xp.stack(columns).astype(np.float32)


def _is_massless(node: Node, low: Array, high: Array) -> Any:
    """Whether the bounds leave one value, which has a density and no probability."""
    if not isinstance(node.label, Continuous) or isinstance(node.mechanism, Imposed):
        return np.False_
    # A traced value cannot be looked up, and is taken to have a mass only if all the label's values do.
    has_mass = bool(node.mechanism.levels) if is_traced(low) else node.label.has_mass(float(low))
    return (low == high) & (not has_mass)


def _standard_error(numerator: Posterior, denominator: Posterior) -> Array:
    """Of the ratio of two estimates from the same random numbers, by the delta method."""
    assert numerator.particles is not None and denominator.particles is not None
    ratio = jnp.exp(numerator.log_evidence - denominator.log_evidence)
    numerator_weights = jnp.exp(numerator.particles.log_weights - denominator.log_evidence)
    denominator_weights = jnp.exp(denominator.particles.log_weights - denominator.log_evidence)
    return (numerator_weights - ratio * denominator_weights).std() / PARTICLES**0.5


def _bounds(evidence: Evidence) -> Bounds:
    return evidence.low, evidence.high, evidence.is_set


@jax.jit
def _weigh(controller: Controller, params: Tree, bounds: Bounds, key: Array) -> Posterior:
    """Likelihood weighting."""

    def draw_chunk(numbers: Array) -> tuple[Codes, Float[Array, " n"]]:
        drawn = draw(controller, params, keys_for(key, numbers), *bounds)
        return jax.lax.stop_gradient(drawn.codes), drawn.log_weight

    codes, log_weights = in_chunks(draw_chunk, jnp.arange(PARTICLES), size=CHUNK)
    log_weights = jnp.where(jnp.isnan(log_weights), -jnp.inf, log_weights)
    shares = jax.nn.softmax(log_weights)
    log_evidence = jax.nn.logsumexp(log_weights) - jnp.log(PARTICLES)
    particles = Particles(codes, log_weights, jnp.cumsum(shares))
    return Posterior(log_evidence, [], particles, effective_size=1 / jnp.square(shares).sum())


@jax.jit
def _resample(particles: Particles, key: Array, numbers: Int[Array, " n"]) -> Codes:
    uniform = jax.vmap(jax.random.uniform)(stream(keys_for(key, numbers), 0))
    chosen = jnp.searchsorted(particles.cumulative, uniform * particles.cumulative[-1], side="right")
    return particles.codes[chosen]


@functools.partial(jax.jit, static_argnums=2)
def _uniform(key: Array, numbers: Int[Array, " n"], nodes: int) -> Float[Array, "n nodes"]:
    return jax.vmap(lambda row_key: jax.random.uniform(row_key, (nodes,)))(stream(keys_for(key, numbers), 0))


@jax.jit
def _draw_within(
    controller: Controller, params: Tree, key: Array, numbers: Array, low: Columns, high: Columns, is_set: ArrayLike
) -> Draw:
    drawn = draw(controller, params, stream(keys_for(key, numbers), 1), low.T, high.T, is_set)
    # JAX 0.10 cannot transpose a loop over chunks if one of its differentiable results goes unused.
    return jax.lax.stop_gradient(drawn)._replace(codes=drawn.codes)
