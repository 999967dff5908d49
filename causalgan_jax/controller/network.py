"""One small network for each label, wired like the graph."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from causalgan_jax.controller.mechanisms import Mechanism, mechanism_for
from causalgan_jax.graph.dag import Graph
from causalgan_jax.labels.kinds import Continuous, Label
from causalgan_jax.stage import Tree

# Labels come first, so that reading a label's parents copies whole rows.
Columns = Float[Array, "labels n"]


class NodeNetwork(nn.Module):
    """An MLP beside a linear path, which carries trends beyond the data. It starts at zero."""

    width: int
    outputs: int

    @nn.compact
    def __call__(self, parents: Float[Array, "n inputs"]) -> Float[Array, "n outputs"]:
        # Accelerators round float32 products by default, which would blur exact probabilities.
        dense = functools.partial(nn.Dense, precision="highest")
        hidden = nn.silu(dense(self.width, bias_init=nn.initializers.normal(0.5), name="first")(parents))
        hidden = nn.silu(dense(self.width, name="second")(hidden))
        last = functools.partial(dense, self.outputs, kernel_init=nn.initializers.zeros)
        return last(name="last")(hidden) + last(use_bias=False, name="linear")(parents)


class Wiring(NamedTuple):
    """For each input of a node: `(x - shift) * scale`, where x is a parent's code or whether it is a category."""

    parent: Any
    category: Any  # negative to take the code itself
    shift: Any
    scale: Any  # zero for the padding that makes all nodes one shape

    def read(self, codes: Columns) -> Float[Array, "n inputs"]:
        columns, category = codes[self.parent].T, self.category[None]
        return (jnp.where(category < 0, columns, columns == category) - self.shift[None]) * self.scale[None]


def _inputs(index: int, label: Label) -> list[tuple[float, ...]]:
    if isinstance(label, Continuous):
        return [(index, -1, label.mean, 1 / label.spread)]
    if label.width == 1:
        return [(index, -1, 0.5, 2)]
    return [(index, category, 0, 2) for category in range(label.width)]


@dataclasses.dataclass(frozen=True)
class Controller:
    """The controller's fixed structure. Its weights are one pytree, stacked over the labels."""

    graph: Graph
    labels: tuple[Label, ...]
    width: int

    @functools.cached_property
    def mechanisms(self) -> tuple[Mechanism, ...]:
        return tuple(map(mechanism_for, self.labels))

    @functools.cached_property
    def groups(self) -> dict[Mechanism, list[int]]:
        """The labels that share each mechanism. A program grows with these, not with the labels."""
        groups: dict[Mechanism, list[int]] = {}
        for index, mechanism in enumerate(self.mechanisms):
            groups.setdefault(mechanism, []).append(index)
        return groups

    @functools.cached_property
    def wiring(self) -> Wiring:
        inputs = [_inputs(index, label) for index, label in enumerate(self.labels)]
        rows = [[wire for parent in parents for wire in inputs[parent]] for parents in self.graph.parents]
        table = np.zeros((len(rows), max(1, *map(len, rows)), 4), np.float32)
        for node, row in enumerate(rows):
            table[node, : len(row)] = np.reshape(row, (-1, 4))
        parent, *rest = np.moveaxis(table, 2, 0)
        return Wiring(parent.astype(np.int32), *rest)

    @property
    def network(self) -> NodeNetwork:
        return NodeNetwork(self.width, max(mechanism.outputs for mechanism in self.groups))

    @property
    def noise_size(self) -> int:
        return max(mechanism.noise_size for mechanism in self.groups)

    def init(self, key: Array) -> Tree:
        blank = jnp.zeros((1, self.wiring.parent.shape[1]))
        return jax.vmap(lambda key: self.network.init(key, blank))(jax.random.split(key, len(self.labels)))

    def outputs(self, params: Tree, codes: Columns) -> Float[Array, "labels n outputs"]:
        """Every node at once, given all its parents."""
        return jax.vmap(self._apply, in_axes=(0, 0, None))(params, self.wiring, codes)

    def node_outputs(self, params: Tree, index: Int[Array, ""], codes: Columns) -> Float[Array, "n outputs"]:
        node, wiring = jax.tree.map(lambda stack: jnp.asarray(stack)[index], (params, self.wiring))
        return self._apply(node, wiring, codes)

    def switch(self, index: Int[Array, ""], visit: Callable[..., Any], outputs: Array, *rest: Any) -> Any:
        """`visit(mechanism, its outputs, *rest)` for the label at a traced position."""
        order = list(self.groups)
        branches = [lambda outputs, *rest, m=m: visit(m, outputs[:, : m.outputs], *rest) for m in order]
        branch_of = jnp.array([order.index(mechanism) for mechanism in self.mechanisms])
        return jax.lax.switch(branch_of[index], branches, outputs, *rest)

    def walk(
        self, params: Tree, n: int, visit: Callable[..., tuple[Array, Any]], per_label: Tree
    ) -> tuple[Columns, Any]:
        """Goes through the DAG in topological order.

        `visit(mechanism, outputs, codes_so_far, wiring, its_row_of_per_label)` returns a label's codes and
        anything else that is wanted of it, which comes back stacked.
        """

        def step(codes: Columns, row: Tree) -> tuple[Columns, Any]:
            index, node, wiring, own = row
            outputs = self._apply(node, wiring, codes)
            column, extra = self.switch(index, visit, outputs, codes, wiring, own)
            return codes.at[index].set(column), extra

        rows = np.arange(len(self.labels)), params, self.wiring, per_label
        return jax.lax.scan(step, jnp.zeros((len(self.labels), n)), rows)

    def _apply(self, node: Tree, wiring: Wiring, codes: Columns) -> Float[Array, "n outputs"]:
        return jnp.asarray(self.network.apply(node, wiring.read(codes)))
