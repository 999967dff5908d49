"""Rows of a table under a controller: their gaps filled, their noise, and their likelihood.

Each row has its own gaps, so elimination would need a plan for each. A particle filter walks the graph instead. At an
unknown discrete label every particle branches into all its values, and the particles are then thinned by priority
sampling (Duffield, Lund and Thorup, 2007). That is exact while the combinations fit, and never misses a rare value by
chance. An unknown number is drawn at evenly spaced ranks.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtr, ndtri
from jaxtyping import Array, Bool, Float, Int

from causalgan_jax.arrays.chunks import in_chunks, is_traced
from causalgan_jax.arrays.shapes import Codes
from causalgan_jax.controller.model import sampling
from causalgan_jax.controller.model.mechanisms import GumbelMax, Mechanism
from causalgan_jax.controller.model.network import Controller
from causalgan_jax.controller.model.sampling import Draw
from causalgan_jax.stage import Tree, keys_for, stream

ROWS_PER_CALL = 256
PARTICLES_PER_CALL = 4096
PARTICLES = 64  # for each row
FEW_PARTICLES = 4  # for a row whose gaps have no more combinations than this
MANY_PARTICLES = 1024
FEW_EFFECTIVE = 4  # a row with fewer effective particles is done again with many
MAX_BRANCHES = 32  # an ordered label with more values is drawn like a number
WIDENING = 1.5  # of the normal scores at which numbers are drawn, to reach into their tails
RANKS = 64  # the quantiles that stand for a number's distribution


class _FilterState(NamedTuple):
    """The particles of `n` rows, after some of the nodes."""

    codes: Float[Array, "nodes n particles"]
    log_weights: Float[Array, "n particles"]
    log_joint: Float[Array, "n particles"]  # the log-likelihood of each particle's codes so far
    is_exact: Bool[Array, " n"]  # no combination of values has been lost


class _Extension(NamedTuple):
    """How the particles go on at one node."""

    origins: Int[Array, "n particles"]  # the old particle that each new one continues
    values: Float[Array, "n particles"]
    log_weights: Float[Array, "n particles"]
    log_masses: Float[Array, "n particles"]  # of the values, given their parents
    is_exact: Bool[Array, "n 1"]


def abduct(controller: Controller, params: Tree, codes: Float[Any, "n labels"], key: Array) -> Draw:
    """Each row's noise from its posterior, and likewise its NaNs and hidden causes.

    The weight is the log-likelihood of the row's known values.
    """
    numbers = np.arange(len(codes))
    correction = np.zeros(len(codes), np.float32)
    if is_traced(codes):
        # Their gaps cannot be seen, so they are taken to be complete but for hidden causes.
        codes = controller.padded(codes, np.nan, jnp)
        has_gaps = bool(controller.graph.confounders)
    else:
        codes = controller.padded(np.asarray(codes, np.float32), np.nan)
        has_gaps = np.isnan(codes).any()
    if has_gaps and is_traced((codes, params, key)):
        codes, correction, _ = _filtered(controller, params, key, numbers, codes, PARTICLES)
    elif has_gaps:
        codes, correction = _completed(controller, params, codes, key)
    chunk = functools.partial(_abduct, controller, params, key)
    return in_chunks(chunk, numbers, codes, correction, size=ROWS_PER_CALL)


def filled(controller: Controller, params: Tree, codes: Float[np.ndarray, "n labels"]) -> Float[np.ndarray, "n labels"]:
    """The table with one draw for each gap."""
    has_gap = np.isnan(codes).any(1)
    result = codes.copy()
    if has_gap.any():
        drawn = abduct(controller, params, codes[has_gap], jax.random.key(0))
        result[has_gap] = np.asarray(drawn.codes)[:, : codes.shape[1]]
    return result


def conditional(
    controller: Controller, params: Tree, index: int, codes: Float[np.ndarray, "n labels"]
) -> tuple[Float[Array, "n values"], Float[Array, "n values"]]:
    """One label's distribution given each row's parents, as codes and their probabilities.

    They are all its values if those are few, and otherwise quantiles. The label must have no hidden cause.
    """
    chunk = functools.partial(_conditional, controller, index, params)
    return in_chunks(chunk, controller.padded(np.asarray(codes, np.float32), 0), size=4 * ROWS_PER_CALL)


@functools.partial(jax.jit, static_argnums=1)
def _conditional(controller: Controller, index: int, params: Tree, codes: Codes) -> tuple[Array, Array]:
    mechanism = controller.nodes[index].mechanism
    outputs = controller.node_outputs(params, mechanism, index, codes.T)
    if levels := _branches(mechanism):
        probabilities = jnp.exp(_log_masses(mechanism, outputs, levels))
        return jnp.broadcast_to(jnp.array(levels), probabilities.shape), probabilities
    ranks, log_weights = _widened((np.arange(RANKS) + 0.5) / RANKS)
    values = jax.lax.map(lambda rank: mechanism.draw(outputs, jnp.full((len(codes), 1), rank)), ranks)
    return values.T, jnp.broadcast_to(jax.nn.softmax(log_weights), values.T.shape)


@jax.jit
def _abduct(controller: Controller, params: Tree, key: Array, numbers: Array, codes: Codes, correction: Array) -> Draw:
    low = jnp.where(jnp.isnan(codes), -jnp.inf, codes)
    high = jnp.where(jnp.isnan(codes), jnp.inf, codes)
    drawn = sampling.draw(controller, params, keys_for(key, numbers), low, high, False)
    return drawn._replace(log_weight=drawn.log_weight + correction)


def _completed(controller: Controller, params: Tree, codes: np.ndarray, key: Array) -> tuple[np.ndarray, np.ndarray]:
    """Fills the gaps that have a known descendant, each row with as few particles as will do."""
    completed = codes.copy()
    correction = np.zeros(len(codes), np.float32)

    def fill(rows: np.ndarray, particles: int) -> np.ndarray:
        """Returns the rows that had too few effective particles."""
        if not len(rows):
            return rows
        completed[rows], correction[rows], effective = _filtered(controller, params, key, rows, codes[rows], particles)
        return rows[np.asarray(effective) < FEW_EFFECTIVE]

    rows = np.flatnonzero(np.isnan(codes).any(1))
    is_missing = np.isnan(codes[rows])
    gaps = is_missing & controller.has_known_descendant(~is_missing.T).T
    log_combinations = gaps @ np.log([len(_branches(node.mechanism)) or MANY_PARTICLES for node in controller.nodes])
    needs_few = log_combinations < np.log(FEW_PARTICLES + 0.5)
    if needs_few.sum() <= PARTICLES_PER_CALL:  # too few rows to repay the compilation of another program
        needs_few[:] = False
    fill(rows[gaps.any(1) & needs_few], FEW_PARTICLES)
    poorly_filled = fill(rows[gaps.any(1) & ~needs_few], PARTICLES)
    fill(poorly_filled, MANY_PARTICLES)
    return completed, correction


def _filtered(controller: Controller, params: Tree, key: Array, numbers: Any, codes: Any, particles: int) -> Any:
    chunk = functools.partial(_filter, controller, particles, params, key)
    return in_chunks(chunk, numbers, codes, size=PARTICLES_PER_CALL // particles)


@functools.partial(jax.jit, static_argnums=1)
def _filter(
    controller: Controller, particles: int, params: Tree, key: Array, numbers: Array, codes: Codes
) -> tuple[Codes, Float[Array, " n"], Float[Array, " n"]]:
    """The rows, the log-likelihood of what was known less that of the filled row, and the effective particles."""
    n, nodes = codes.shape
    keys = stream(keys_for(key, numbers), 2**20)
    is_relevant = controller.has_known_descendant(~jnp.isnan(codes.T))
    is_gap = is_relevant & jnp.isnan(codes.T)

    def step(state: _FilterState, index: Array) -> tuple[_FilterState, None]:
        node_keys = stream(keys, index)
        known = jnp.broadcast_to(jnp.nan_to_num(codes[:, index, None]), (n, particles))

        def extend(mechanism: Mechanism, outputs: Array) -> _Extension:
            fill = _branch if _branches(mechanism) else _draw_number
            drawn = fill(mechanism, outputs, state.log_weights, node_keys)
            log_masses = jnp.where(is_relevant[index, :, None], _log_mass(mechanism, outputs, known), 0)
            unmoved = jnp.arange(particles)[None]
            observed = _Extension(unmoved, known, state.log_weights + log_masses, log_masses, jnp.ones((n, 1), bool))
            return jax.tree.map(functools.partial(jnp.where, is_gap[index, :, None]), drawn, observed)

        new = controller.switch(params, index, state.codes.reshape(nodes, -1), extend)
        new_codes = jnp.take_along_axis(state.codes, new.origins[None], axis=2).at[index].set(new.values)
        log_joint = jnp.take_along_axis(state.log_joint, new.origins, axis=1) + new.log_masses
        return _FilterState(new_codes, new.log_weights, log_joint, state.is_exact & new.is_exact[:, 0]), None

    # Each row begins with one particle. The others have no weight until it branches.
    start = _FilterState(
        codes=jnp.zeros((nodes, n, particles)),
        log_weights=jnp.broadcast_to(jnp.where(jnp.arange(particles) == 0, 0, -jnp.inf), (n, particles)),
        log_joint=jnp.zeros((n, particles)),
        is_exact=jnp.ones(n, bool),
    )
    final, _ = jax.lax.scan(step, start, jnp.asarray(controller.order))
    rows = jnp.arange(n)
    chosen = jax.vmap(jax.random.categorical)(stream(keys, nodes), final.log_weights)
    completed = jnp.where(is_gap, final.codes[:, rows, chosen], codes.T).T
    correction = jnp.nan_to_num(jax.nn.logsumexp(final.log_weights, axis=1) - final.log_joint[rows, chosen])
    effective = 1 / jnp.square(jax.nn.softmax(final.log_weights)).sum(1)
    return completed, correction, jnp.where(final.is_exact, jnp.inf, effective)


def _branch(mechanism: Mechanism, outputs: Array, log_weights: Float[Array, "n particles"], keys: Array) -> _Extension:
    """Every particle branches into all the label's values, and the branches are thinned."""
    n, particles = log_weights.shape
    levels = _branches(mechanism)
    log_masses = _log_masses(mechanism, outputs, levels).reshape(n, -1)
    branched = jnp.repeat(log_weights, len(levels), axis=1) + log_masses
    kept, log_weights, kept_all = jax.vmap(functools.partial(_thin, particles))(keys, branched)
    return _Extension(
        origins=kept // len(levels),
        values=jnp.array(levels)[kept % len(levels)],
        log_weights=log_weights,
        log_masses=jnp.take_along_axis(log_masses, kept, axis=1),
        is_exact=kept_all[:, None],
    )


def _draw_number(
    mechanism: Mechanism, outputs: Array, log_weights: Float[Array, "n particles"], keys: Array
) -> _Extension:
    """The particles are resampled, and each draws the number at a rank of its own."""
    n, particles = log_weights.shape
    origins, ranks, log_weights = jax.vmap(_resample_with_ranks)(keys, log_weights)
    outputs = outputs[(jnp.arange(n)[:, None] * particles + origins).ravel()]
    values = mechanism.draw(outputs, ranks.reshape(-1, 1)).reshape(n, particles)
    return _Extension(origins, values, log_weights, _log_mass(mechanism, outputs, values), jnp.zeros((n, 1), bool))


def _log_mass(mechanism: Mechanism, outputs: Array, values: Float[Array, "n particles"]) -> Float[Array, "n particles"]:
    return mechanism.log_mass(outputs, values.ravel(), values.ravel()).reshape(values.shape)


def _thin(particles: int, key: Array, log_weights: Float[Array, " branches"]) -> tuple[Array, Array, Array]:
    """The branches that are kept, their unbiased log-weights, and whether none was lost.

    Priorities are the weights' square roots, so that an unlikely branch survives until its evidence comes.
    """
    uniform = jax.random.uniform(key, log_weights.shape, minval=2**-24)
    priorities, chosen = jax.lax.top_k(log_weights / 2 - jnp.log(uniform), particles + 1)
    threshold = priorities[-1]  # the highest priority of a branch that is dropped
    kept_all = threshold == -jnp.inf
    kept = log_weights[chosen[:-1]]
    return chosen[:-1], jnp.where(kept_all, kept, jnp.maximum(kept, kept / 2 + threshold)), kept_all


def _resample_with_ranks(key: Array, log_weights: Float[Array, " particles"]) -> tuple[Array, Array, Array]:
    """Systematic resampling by the weights' square roots: the new particles' origins, ranks and log-weights."""
    count = len(log_weights)
    resampling_offset, rank_offset = jax.random.uniform(key, (2,))
    shares = jax.nn.softmax(log_weights / 2)
    cumulative = jnp.cumsum(shares)
    targets = (jnp.arange(count) + resampling_offset) / count * cumulative[-1] * (1 - 1e-6)
    origins = jnp.searchsorted(cumulative, targets, side="right")
    # A stride near the golden ratio spreads the copies of each particle over all ranks. An odd one visits them all.
    stride = int(0.618 * count) | 1
    first_stratum = jax.random.permutation(jax.random.fold_in(key, 1), count)[0]
    strata = (first_stratum + np.arange(count) * stride) % count
    ranks, log_ratios = _widened((strata + rank_offset) / count)
    return origins, ranks, log_weights[origins] - jnp.log(count * shares[origins]) + log_ratios


def _widened(uniform: Any) -> tuple[Array, Array]:
    """Ranks that reach further into both tails, and their importance log-weights."""
    scores = ndtri(jnp.clip(uniform, 2**-24, 1 - 2**-24))
    ranks = ndtr(WIDENING * scores).clip(2**-24, 1 - 2**-24)
    return ranks, np.log(WIDENING) + (1 - WIDENING**2) * scores**2 / 2


def _branches(mechanism: Mechanism) -> tuple[float, ...]:
    """The values into which a particle branches; none for a label that is drawn like a number."""
    levels = mechanism.levels or ()
    return levels if 1 < len(levels) <= MAX_BRANCHES or isinstance(mechanism, GumbelMax) else ()


def _log_masses(mechanism: Mechanism, outputs: Array, levels: tuple[float, ...]) -> Float[Array, "n levels"]:
    if isinstance(mechanism, GumbelMax):
        return jax.nn.log_softmax(outputs)
    codes = jnp.broadcast_to(jnp.array(levels)[:, None], (len(levels), len(outputs)))
    return jax.vmap(mechanism.log_mass, in_axes=(None, 0, 0), out_axes=1)(outputs, codes, codes)
