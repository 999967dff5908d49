"""A question's interventions and evidence, as bounds on each label."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from flax import struct
from jaxtyping import Array, Bool, Float

from causalgan_jax.controller.model.network import Controller
from causalgan_jax.errors import QueryError
from causalgan_jax.graph.dag import ancestors
from causalgan_jax.labels.kinds import Label
from causalgan_jax.labels.names import position

Assignment = Mapping[str, Any]


class Evidence(struct.PyTreeNode):
    """The bounds may be traced. Which labels they concern is static, and decides the shape of the computation."""

    low: Float[Array, " labels"]
    high: Float[Array, " labels"]
    intervened: frozenset[int] = struct.field(pytree_node=False)
    observed: frozenset[int] = struct.field(pytree_node=False)  # observed, and not set
    known: frozenset[int] = struct.field(pytree_node=False)  # set, or observed to have one value

    @classmethod
    def none(cls, controller: Controller) -> "Evidence":
        """No intervention and no observation."""
        high: Any = np.full(len(controller.nodes), np.inf, np.float32)
        return cls(-high, high, frozenset(), frozenset(), frozenset())

    @property
    def is_set(self) -> Bool[np.ndarray, " labels"]:
        return self.mask(self.intervened)

    @property
    def contradictions(self) -> Bool[Array, " labels"]:
        return self.low > self.high

    def mask(self, chosen: frozenset[int]) -> Bool[np.ndarray, " labels"]:
        return np.isin(np.arange(len(self.low)), list(chosen))

    def ancestry(self, controller: Controller) -> frozenset[int]:
        """The observed nodes and their ancestors under the interventions. The rest of the graph sums to one."""
        return frozenset(ancestors(controller.parents, self.observed, but=self.intervened))


def by_position(labels: tuple[Label, ...], assignment: Assignment | None) -> dict[int, Any]:
    """The user's values, keyed by their labels' positions."""
    if not isinstance(assignment, Mapping | None):
        raise QueryError(f"{assignment!r} names no values: give a dict such as {{{labels[0].name!r}: 1}}.")
    names = [label.name for label in labels]
    values = {}
    for name, value in (assignment or {}).items():
        index = position(name, names)
        if index in values:
            raise QueryError(f"{names[index]} is named twice: give it one value.")
        values[index] = value
    return values
