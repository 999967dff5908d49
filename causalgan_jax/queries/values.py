"""Translating a user's values into codes, bounds and distributions, and codes back into values.

The values may be traced. Those cannot be checked, so each function has a path for them that checks nothing.
"""

import functools
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from causalgan_jax.arrays.chunks import is_traced, namespace
from causalgan_jax.controller.inference.evidence import Evidence
from causalgan_jax.controller.model.imposed import Distribution
from causalgan_jax.controller.model.network import Controller
from causalgan_jax.errors import QueryError
from causalgan_jax.labels.kinds import Binary, Categorical, Label

SUM_TOLERANCE = 0.011  # of a distribution's probabilities; it admits 0.33, 0.33, 0.33


def code_of(label: Label, value: Any) -> Any:
    """The code of one value. A traced number that is no category becomes NaN."""
    if not isinstance(value, jax.core.Tracer):
        return label.code(value)
    if not isinstance(label, Categorical):
        return value
    if isinstance(label.categories[0], str):
        raise QueryError(f"{label.name} takes words, which JAX cannot trace: pass it as a constant.")
    if isinstance(label, Binary) and label.categories == (0, 1):
        value = jnp.where(value == -1, 0, value)
    matches = jnp.asarray(label.categories) == value
    return jnp.where(matches.any(), jnp.argmax(matches), jnp.nan)


def column_of_codes(label: Label, value: Any, n: int) -> Any:
    """The codes of `n` rows, from one value for all or one for each."""
    if np.shape(value) not in ((), (n,)):
        raise QueryError(f"{label.name} has values of shape {np.shape(value)}: give one value, or {n} of them.")
    if is_traced(value):
        return jax.vmap(functools.partial(code_of, label))(jnp.broadcast_to(value, (n,)))
    codes = label.codes(np.atleast_1d(value).tolist())
    return np.broadcast_to(np.array(codes, np.float32), (n,))


def codes_of_set(label: Label, value: Any) -> list[float] | None:
    """The codes in a set of values, or in a range of categories. None for anything that is a pair of bounds."""
    return None if is_traced(value) else label.members(value)


def values_of(label: Label, codes: Any) -> Any:
    """The codes in the user's own units and words. JAX cannot trace words, so traced ones are given by position."""
    if not is_traced(codes):
        values = label.values(codes)
        return values if values.dtype.kind == "U" else jax.device_put(values)
    if not isinstance(label, Categorical):
        return codes
    positions = codes.astype(int)
    return positions if isinstance(label.categories[0], str) else jnp.asarray(label.categories)[positions]


def read_distribution(label: Label, distribution: Mapping[Any, Any]) -> dict[float, Any]:
    """Code -> probability, in the order of the codes, from the user's value -> probability."""
    shares = list(distribution.values())
    if not is_traced(shares):
        try:
            shares = [float(share) for share in shares]
        except (TypeError, ValueError):
            shares = [np.nan]
        if not (abs(sum(shares) - 1) < SUM_TOLERANCE and min(shares) >= 0):
            raise QueryError(
                f"{dict(distribution)!r} is no distribution for {label.name}: give probabilities that add up to 1."
            )
    codes = np.array(label.codes(list(distribution)), np.float32).tolist()
    probabilities: dict[float, Any] = {}
    for code, share in zip(codes, shares, strict=True):
        probabilities[code] = probabilities.get(code, 0) + share / sum(shares)
    return dict(sorted(probabilities.items()))


def distribution_mechanism(probabilities: Mapping[float, Any]) -> Distribution:
    """The mechanism that draws from code -> probability. Codes that are known to be impossible are left out."""
    codes = sorted(code for code, share in probabilities.items() if is_traced(share) or share > 0)
    shares = [probabilities[code] for code in codes]
    return Distribution.of(np.array(codes), namespace(shares).asarray(shares, np.float32))


def evidence_of(controller: Controller, actions: Mapping[int, Any], *observations: Mapping[int, Any]) -> Evidence:
    """The interventions and observations, by the nodes' positions. Bounds on the same node are intersected."""
    labels = [node.label for node in controller.nodes]
    bounds = []
    for index, value in actions.items():
        code = code_of(labels[index], value)
        bounds.append((index, code, code))
    known = set(actions)
    observed = set()
    for observation in observations:
        for index, value in observation.items():
            low, high = _bounds(labels[index], value)
            bounds.append((index, low, high))
            observed.add(index)
            if low is high:
                known.add(index)
    # NumPy keeps constants concrete under jit, where they can still be checked.
    xp = namespace(bounds)
    unbounded = Evidence.none(controller)
    lows, highs = unbounded.low, unbounded.high
    for index, low, high in bounds:
        is_node = np.arange(len(labels)) == index
        lows = xp.where(is_node, xp.maximum(lows, xp.float32(low)), lows)
        highs = xp.where(is_node, xp.minimum(highs, xp.float32(high)), highs)
    return Evidence(lows, highs, frozenset(actions), frozenset(observed - set(actions)), frozenset(known))


def _bounds(label: Label, value: Any) -> tuple[Any, Any]:
    """For a single value, the same object twice, which tells it from a range even when it is traced."""
    if isinstance(value, jax.core.Tracer):
        code = code_of(label, value)
        return code, code
    if not label.discrete and is_traced(value):
        low, high = value
        return (-np.inf if low is None else low), (np.inf if high is None else high)
    return label.bounds(value)
