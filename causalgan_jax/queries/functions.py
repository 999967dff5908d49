"""A user's function of a label's natural value: called on codes, or tabulated as a mechanism."""

import dataclasses
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from jaxtyping import Float

from causalgan_jax.arrays.chunks import is_traced
from causalgan_jax.controller.model.imposed import Lookup, padded
from causalgan_jax.controller.model.location_scale import LocationScale
from causalgan_jax.controller.model.mechanisms import Mechanism
from causalgan_jax.controller.model.ranked import Ranked
from causalgan_jax.errors import CausalGanWarning
from causalgan_jax.labels.kinds import Continuous, Label
from causalgan_jax.queries.values import column_of_codes, values_of

GRID = 2048  # entries in a function's table, before it is refined around kinks and jumps
MAX_ENTRIES = 2**15  # after it is refined
REFINEMENTS = 24  # how often an interval of the table may be halved


@dataclasses.dataclass(frozen=True)
class CodeFunction:
    """A user's functions of a label's values, applied in turn, as one function of its codes."""

    label: Label
    steps: tuple[Callable[[Any], Any], ...]

    def __call__(self, codes: Float[Any, " n"]) -> Float[Any, " n"]:
        for step in self.steps:
            codes = _call_on_codes(self.label, step, codes)
        return codes

    def then(self, later: "CodeFunction") -> "CodeFunction":
        return CodeFunction(self.label, self.steps + later.steps)

    def tabulated(self, natural: Mechanism) -> Lookup:
        """A table over the values that `natural` can give, so that the function need not be traceable."""
        if natural.levels:
            inputs = np.array(natural.levels, np.float32)
            return Lookup(inputs, self(inputs).astype(np.float32), complete=True)
        assert isinstance(self.label, Continuous)
        inputs = _grid(self.label, natural)
        results = self(inputs)
        if not is_traced(results):
            inputs, results = _refined(self.label, self, inputs, results)
        return Lookup(padded(inputs, MAX_ENTRIES), padded(results, MAX_ENTRIES), complete=False)


def _call_on_codes(label: Label, function: Callable[[Any], Any], codes: Float[Any, " n"]) -> Float[Any, " n"]:
    """Calls the user's function, which may take an array of the label's values or only one at a time."""
    if is_traced(codes):
        return column_of_codes(label, function(values_of(label, codes)), len(codes))
    values = label.values(np.asarray(codes))
    try:
        results = function(values.copy())
        if is_traced(results):
            return column_of_codes(label, results, len(codes))
        results = np.broadcast_to(results, values.shape).tolist()
    except (TypeError, ValueError, AttributeError):
        results = [function(value) for value in values.tolist()]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", CausalGanWarning)  # the range is checked later, on the values that are drawn
        return np.array(label.codes(results), np.float32)


def _grid(label: Continuous, mechanism: Mechanism) -> Float[np.ndarray, " entries"]:
    """Evenly spaced values over three times the label's range, within the mechanism's bounds, and its scale's own."""
    if isinstance(mechanism, Ranked):
        floor, ceiling = label.low, label.high
    elif isinstance(mechanism, LocationScale):
        floor, ceiling = mechanism.bounds
    else:
        floor, ceiling = -np.inf, np.inf
    margin = label.high - label.low
    values = np.linspace(max(floor, label.low - margin), min(ceiling, label.high + margin), GRID)
    if label.scale:
        values = np.append(values, label.scale.lows)
    return np.unique(_rounded_to_steps(label, values))


def _refined(
    label: Continuous, function: CodeFunction, inputs: np.ndarray, results: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Halves the table's intervals wherever linear interpolation misses the function."""
    for _ in range(REFINEMENTS):
        middles = _rounded_to_steps(label, (inputs[:-1] + inputs[1:]) / 2)
        exact = function(middles)
        is_missed = np.abs(exact - np.interp(middles, inputs, results)) > 1e-5 * (label.spread + np.abs(exact))
        if not is_missed.any() or len(inputs) + is_missed.sum() > MAX_ENTRIES:
            break
        inputs, order = np.unique(np.append(inputs, middles[is_missed]), return_index=True)
        results = np.append(results, exact[is_missed])[order]
    return inputs, results


def _rounded_to_steps(label: Continuous, values: np.ndarray) -> np.ndarray:
    scale = label.scale
    if scale and scale.step:
        steps = np.round((values - scale.lows[0]) / scale.step)
        values = (scale.lows[0] + steps * scale.step).round(scale.decimals)
    return values.astype(np.float32)
