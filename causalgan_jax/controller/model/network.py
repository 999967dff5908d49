"""One small model for each label, wired like the graph.

A node's outputs are the sum of up to three terms in its parents: a network (`params`), a linear model (`trend`), and
a row of a table (`table`). The last two are absent from the weights of formats 1 and 2, and of the paper's recipes.
"""

import dataclasses
import functools
import graphlib
import math
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from causalgan_jax.controller.model.imposed import Imposed
from causalgan_jax.controller.model.location_scale import LocationScale
from causalgan_jax.controller.model.mechanisms import GumbelMax, Mechanism, Threshold
from causalgan_jax.controller.model.quantiles import Quantiles
from causalgan_jax.controller.model.ranked import Ranked
from causalgan_jax.controller.model.wiring import Columns, Wire, Wiring, strides, wires
from causalgan_jax.graph.dag import Graph
from causalgan_jax.labels.kinds import Binary, Categorical, Continuous, Label, Ordinal
from causalgan_jax.labels.scale import Scale
from causalgan_jax.stage import Tree

MAX_HIDDEN_STATES = 32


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


class Node(NamedTuple):
    """A label, a hidden cause, or a node that a query has added."""

    label: Label
    parents: tuple[int, ...]
    mechanism: Mechanism
    weights: int  # which network it uses
    noise: int  # nodes with the same number share their noise


class HeldOut(NamedTuple):
    """How a label's model does on rows that it was not fitted to."""

    model: str  # "linear", "network" or "counts"
    rows: int
    gain: float  # their mean log-likelihood, less that of a model which ignores the parents
    fitted_gain: float  # the same for the rows that it was fitted to
    coverage: float | None  # their share within the central 90% range, for an ordered label


class _TableIndex(NamedTuple):
    """How each node finds its row in the flat array `table`."""

    start: Int[np.ndarray, " nodes"]  # 0 for a node that has no table
    parents: Int[np.ndarray, "nodes parents"]
    strides: Int[np.ndarray, "nodes parents"]  # 0 for padding


def mechanism_for(label: Label) -> Mechanism:
    if isinstance(label, Continuous):
        return Ranked(label.scale.detailed) if label.scale else Quantiles(label.mean, label.spread)
    if isinstance(label, Ordinal):
        return Ranked(Scale.of_levels(len(label.categories)))
    return Threshold() if isinstance(label, Binary) else GumbelMax(len(label.categories))


@jax.tree_util.register_pytree_node_class
@dataclasses.dataclass(frozen=True)
class Controller:
    """The controller's fixed structure. Its weights are one pytree, stacked over the labels and hidden causes.

    Arrays over nodes begin with the labels, so a label keeps its position whatever hidden nodes follow. As a pytree,
    its only leaves are the numbers of the mechanisms that a query has imposed.
    """

    graph: Graph
    labels: tuple[Label, ...]
    width: int
    links: tuple[tuple[int, LocationScale], ...] = ()  # the labels that do not use `mechanism_for`
    tabled: tuple[int, ...] = ()  # the nodes that have a table, with a row for each setting of their parents
    hidden_states: tuple[int, ...] = ()  # of each hidden cause, if not the default
    # How each label is read, if its scale has changed since the fit: the fields of each `Wire` after its parent.
    kept_wires: tuple[tuple[tuple[float, ...], ...], ...] = ()
    padded_noise: bool = False  # formats 1 and 2 drew as many random numbers for each node as the widest needed
    held_out: tuple[HeldOut | None, ...] = dataclasses.field(default=(), compare=False)
    rewired: tuple[Node, ...] | None = None  # the nodes as a question has changed them

    def __post_init__(self) -> None:
        object.__setattr__(self, "held_out", self.held_out or (None,) * len(self.labels))

    def to_json(self) -> dict[str, Any]:
        """All but the graph and the labels."""
        plain = {name: getattr(self, name) for name in ("width", "tabled", "hidden_states", "kept_wires", "held_out")}
        links = [(index, dataclasses.astuple(link)) for index, link in self.links]
        return plain | {"links": links, "padded_noise": self.padded_noise}

    @classmethod
    def from_json(cls, graph: Graph, labels: tuple[Label, ...], record: dict[str, Any]) -> "Controller":
        fields: dict[str, Any] = {name: _as_tuples(value) for name, value in record.items()}
        fields.setdefault("padded_noise", True)  # formats 1 and 2 did not record it
        fields["links"] = tuple((index, LocationScale(*link)) for index, link in fields.get("links", ()))
        fields["held_out"] = tuple(HeldOut(*scores) if scores else None for scores in fields.get("held_out", ()))
        return cls(graph, labels, **fields)

    def tree_flatten(self) -> tuple[list[Any], Any]:
        nodes = enumerate(self.rewired or ())
        imposed = {index: node.mechanism for index, node in nodes if isinstance(node.mechanism, Imposed)}
        structure = self._with_mechanisms(dict.fromkeys(imposed, None))
        return [imposed], structure

    @classmethod
    def tree_unflatten(cls, structure: "Controller", children: Sequence[Any]) -> "Controller":
        return structure._with_mechanisms(children[0])

    def _with_mechanisms(self, mechanisms: dict[int, Any]) -> "Controller":
        if not mechanisms:
            return self
        nodes = list(self.nodes)
        for index, mechanism in mechanisms.items():
            nodes[index] = nodes[index]._replace(mechanism=mechanism)
        return dataclasses.replace(self, rewired=tuple(nodes))

    @functools.cached_property
    def fitted(self) -> tuple[Node, ...]:
        """The nodes that have a network: the labels, and then each hidden cause as a categorical root."""
        labels = list(self.labels)
        parents = list(self.graph.parents)
        for number, effects in enumerate(self.graph.confounders):
            for effect in effects:
                parents[effect] = (*parents[effect], len(labels))
            labels.append(Categorical("hidden cause", tuple(range(self._states_of_hidden_cause(number)))))
            parents.append(())
        links = dict(self.links)
        return tuple(
            Node(label, parents[index], links.get(index) or mechanism_for(label), weights=index, noise=index)
            for index, label in enumerate(labels)
        )

    def _states_of_hidden_cause(self, number: int) -> int:
        if self.hidden_states:
            return self.hidden_states[number]
        combinations = math.prod(len(self.labels[index].typical_codes()) for index in self.graph.confounders[number])
        return min(2 * combinations, MAX_HIDDEN_STATES)

    @property
    def nodes(self) -> tuple[Node, ...]:
        return self.rewired or self.fitted

    @functools.cached_property
    def parents(self) -> tuple[tuple[int, ...], ...]:
        return tuple(node.parents for node in self.nodes)

    @functools.cached_property
    def order(self) -> Int[np.ndarray, " nodes"]:
        """Causes before their effects."""
        if len(self.nodes) == len(self.labels):
            return np.arange(len(self.labels))
        return np.array(list(graphlib.TopologicalSorter(dict(enumerate(self.parents))).static_order()))

    @functools.cached_property
    def groups(self) -> dict[Mechanism, list[int]]:
        """The nodes that share each mechanism. A compiled program grows with the mechanisms, not the labels."""
        groups: dict[Mechanism, list[int]] = {}
        for index, node in enumerate(self.nodes):
            groups.setdefault(node.mechanism, []).append(index)
        return groups

    @functools.cached_property
    def inputs(self) -> list[list[Wire]]:
        """Each node's inputs. An imposed mechanism reads its parent's code as it is."""
        as_parent = [self._wires_from(index) for index in range(len(self.nodes))]
        inputs = []
        for node in self.nodes:
            if isinstance(node.mechanism, Imposed):
                inputs.append([Wire(parent) for parent in node.parents])
            else:
                inputs.append([wire for parent in node.parents for wire in as_parent[parent]])
        return inputs

    def _wires_from(self, index: int) -> list[Wire]:
        """How its children read this node."""
        node = self.nodes[index]
        if node.weights < len(self.kept_wires) and node.label is self.labels[node.weights]:
            return [Wire(index, *fields) for fields in self.kept_wires[node.weights]]
        return wires(index, node.label)

    @functools.cached_property
    def wiring(self) -> Wiring:
        return Wiring.of(self.inputs)

    def cell_sizes(self, index: int) -> list[int]:
        """How many values each parent of a fitted node has, if all are discrete."""
        return [len(self.fitted[parent].label.typical_codes()) for parent in self.fitted[index].parents]

    @functools.cached_property
    def table_starts(self) -> dict[int, int]:
        """Where each table begins in the flat array `table`. It opens with zeros, for the nodes that have none."""
        sizes = [math.prod(self.cell_sizes(index)) * self.fitted[index].mechanism.outputs for index in self.tabled]
        return dict(zip(self.tabled, np.cumsum([self.network.outputs, *sizes]).tolist(), strict=False))

    @functools.cached_property
    def _table_index(self) -> _TableIndex:
        most_parents = max((len(self.fitted[index].parents) for index in self.tabled), default=0)
        shape = len(self.nodes), most_parents
        table = _TableIndex(np.zeros(len(self.nodes), np.int32), np.zeros(shape, np.int32), np.zeros(shape, np.int32))
        for index, node in enumerate(self.nodes):
            if node.weights in self.tabled and not isinstance(node.mechanism, Imposed):
                table.start[index] = self.table_starts[node.weights]
                table.parents[index, : len(node.parents)] = node.parents
                table.strides[index, : len(node.parents)] = strides(self.cell_sizes(node.weights))
        return table

    @property
    def network(self) -> NodeNetwork:
        return NodeNetwork(self.width, max(node.mechanism.outputs for node in self.fitted))

    @functools.cached_property
    def noise_starts(self) -> Int[np.ndarray, " labels+1"]:
        """Where each label's noise begins in an individual's flat noise, and then its length."""
        return np.cumsum([0, *(node.mechanism.noise_size for node in self.fitted[: len(self.labels)])])

    @property
    def noise_size(self) -> int:
        return int(self.noise_starts[-1])

    def init(self, key: Array, wiring: Wiring | None = None) -> Tree:
        blank = jnp.zeros((1, (wiring or self.wiring).parent.shape[1]))
        return jax.vmap(lambda key: self.network.init(key, blank))(jax.random.split(key, len(self.fitted)))

    def node_outputs(self, params: Tree, mechanism: Mechanism, index: Any, codes: Columns) -> Float[Array, "n outputs"]:
        """The outputs of a node that has this mechanism. It pays for no other mechanism's inputs or outputs."""
        members = self.groups[mechanism]
        input_count = max(len(self.inputs[member]) for member in members)
        wiring = jax.tree.map(lambda field: field[: max(input_count, 1)], row(self.wiring, index))
        # A root's outputs are the same for everyone, so they are computed for one individual.
        inputs = wiring.linear(codes if input_count else codes[:, :1])
        n = codes.shape[1]
        if isinstance(mechanism, Imposed):
            return jnp.broadcast_to(inputs, (n, 1))
        size = mechanism.outputs
        weights_row = jnp.array([node.weights for node in self.nodes])[index]
        outputs = apply_network(row(params["params"], weights_row), wiring.squash(inputs), size)
        if "trend" in params:
            trend = row(params["trend"], weights_row)[: inputs.shape[1], :size]
            outputs += jnp.dot(inputs, trend, precision="highest")
        if self._table_index.start[members].any():
            outputs += self._table_rows(params["table"], index, codes, size)
        return jnp.broadcast_to(outputs, (n, size))

    def _table_rows(self, table: Array, index: Any, codes: Columns, size: int) -> Float[Array, "n outputs"]:
        """The row of the node's table that each individual's parents select."""
        start, parents, parent_strides = row(self._table_index, index)
        parent_codes = jnp.where(parent_strides[:, None] > 0, codes[parents], 0).astype(int)
        cells = (parent_codes * parent_strides[:, None]).sum(0)
        return jax.vmap(lambda offset: jax.lax.dynamic_slice(table, [offset], [size]))(start + size * cells)

    def group_outputs(self, params: Tree, mechanism: Mechanism, codes: Columns) -> Float[Array, "members n outputs"]:
        """The outputs of all nodes that have this mechanism."""
        outputs_of = functools.partial(self.node_outputs, params, mechanism, codes=jnp.asarray(codes))
        return jax.vmap(outputs_of)(np.array(self.groups[mechanism]))

    def outputs(self, params: Tree, codes: Columns) -> Float[Array, "nodes n outputs"]:
        """Every node at once, given all its parents."""
        outputs = jnp.zeros((*codes.shape, self.network.outputs))
        for mechanism, members in self.groups.items():
            group = self.group_outputs(params, mechanism, codes)
            outputs = outputs.at[np.array(members), :, : mechanism.outputs].set(group)
        return outputs

    def log_masses(self, outputs: Float[Array, "nodes n outputs"], codes: Columns) -> Columns:
        """The log-probability, or log-density, of each node's code."""
        masses = jnp.zeros(codes.shape)
        for mechanism, members in self.groups.items():
            rows = np.array(members)
            group = jax.vmap(mechanism.log_mass)(outputs[rows, :, : mechanism.outputs], codes[rows], codes[rows])
            masses = masses.at[rows].set(group)
        return masses

    def switch(self, params: Tree, index: Int[Array, ""], codes: Columns, visit: Callable[..., Any]) -> Any:
        """`visit(mechanism, outputs)` for the node at a traced position."""

        def branch(mechanism: Mechanism) -> Any:
            return visit(mechanism, self.node_outputs(params, mechanism, index, codes))

        mechanisms = list(self.groups)
        branch_of_node = jnp.array([mechanisms.index(node.mechanism) for node in self.nodes])
        return jax.lax.switch(branch_of_node[index], [functools.partial(branch, mechanism) for mechanism in mechanisms])

    def walk(
        self, params: Tree, start: Columns, visit: Callable[..., tuple[Array, Any]], per_node: Tree
    ) -> tuple[Columns, Any]:
        """Visits the nodes in topological order, replacing the codes in `start`.

        `visit(mechanism, outputs, codes_so_far, index, its_row_of_per_node)` returns a node's codes and
        anything else that is wanted of it, which comes back stacked.
        """

        def step(codes: Columns, index: Array) -> tuple[Columns, Any]:
            node_data = row(per_node, index)
            column, extra = self.switch(
                params, index, codes, lambda mechanism, outputs: visit(mechanism, outputs, codes, index, node_data)
            )
            return codes.at[index].set(column), extra

        codes, extras = jax.lax.scan(step, start, jnp.asarray(self.order))
        if len(self.nodes) > len(self.labels):  # the nodes were not visited in the order of their positions
            extras = row(extras, np.argsort(self.order))
        return codes, extras

    @functools.cached_property
    def ancestry(self) -> Float[np.ndarray, "nodes nodes"]:
        """1 where the row's node is the column's node or one of its ancestors."""
        ancestry = np.eye(len(self.nodes), dtype=np.float32)
        for node in self.order:
            ancestry[:, node] = ancestry[:, [node, *self.parents[node]]].max(1)
        return ancestry

    def has_known_descendant(self, is_known: Bool[Any, "nodes n"]) -> Bool[Any, "nodes n"]:
        """Whether each node, or any node below it, is known. The others sum out of the likelihood."""
        return self.ancestry @ is_known > 0

    def padded(self, rows: Any, filling: Any, xp: ModuleType = np) -> Any:
        """An array `[..., labels]` with a column more for each hidden node."""
        missing = len(self.nodes) - np.shape(rows)[-1]
        widths = [(0, 0)] * (np.ndim(rows) - 1) + [(0, missing)]
        return xp.pad(rows, widths, constant_values=filling)


def apply_network(layers: Tree, inputs: Float[Array, "n inputs"], outputs: int) -> Float[Array, "n outputs"]:
    """One node's network, with its padding cut off."""
    count = inputs.shape[1]
    layers = layers | {
        "first": layers["first"] | {"kernel": layers["first"]["kernel"][:count]},
        "last": jax.tree.map(lambda array: array[..., :outputs], layers["last"]),
        "linear": {"kernel": layers["linear"]["kernel"][:count, :outputs]},
    }
    network = NodeNetwork(width=len(layers["first"]["bias"]), outputs=outputs)
    return jnp.asarray(network.apply({"params": layers}, inputs))


def row(stacks: Tree, index: Any) -> Tree:
    """One node's part of arrays that are stacked over the nodes. The index may be traced."""
    return jax.tree.map(lambda stack: jnp.asarray(stack)[index], stacks)


def _as_tuples(value: Any) -> Any:
    """JSON's nested lists as tuples, which can be hashed."""
    return tuple(map(_as_tuples, value)) if isinstance(value, list | tuple) else value
