"""Controllers of earlier formats."""

import dataclasses
from collections.abc import Sequence

import jax
import numpy as np
from jaxtyping import Float

from causalgan_jax.controller.model.network import Controller
from causalgan_jax.controller.model.ranked import SMOOTH, Ranked
from causalgan_jax.controller.model.wiring import Wire, wires
from causalgan_jax.graph.dag import Graph
from causalgan_jax.labels.kinds import Label
from causalgan_jax.model.migrations.labels import coarsened
from causalgan_jax.stage import Tree


def from_bare_checkpoint(
    graph: Graph, labels: Sequence[Label], width: int, state: Tree
) -> tuple[Controller, Tree] | None:
    """The controller in a checkpoint of format 1 or 2, which holds the weights without their structure.

    None if the structure cannot be rebuilt: that of a numeric label depends on the scale that the fit gave it.
    """
    if not state or not all(label.discrete for label in labels):
        return None
    return Controller(graph, tuple(labels), width, padded_noise=True), state["controller"]["params"]


def shareable(controller: Controller, params: Tree) -> tuple[Controller, Tree]:
    """The same model but for its scales, which in formats 1 and 2 held exact extremes and rare values.

    A label is still read as its effects' networks learned to read it. A merged bin gets the mean output of its parts.
    """
    labels = tuple(map(coarsened, controller.labels))
    if labels == controller.labels:
        return controller, params
    kept_wires = tuple(tuple(map(_rounded, wires(0, label))) for label in controller.labels)
    result = dataclasses.replace(controller, labels=labels, kept_wires=kept_wires)
    layers = jax.tree.map(np.array, params["params"])
    for index, (old, new) in enumerate(zip(controller.fitted, result.fitted, strict=True)):
        if isinstance(old.mechanism, Ranked) and isinstance(new.mechanism, Ranked):
            shares = _shares_of_bins(old.mechanism, new.mechanism)
            for array in (*layers["last"].values(), layers["linear"]["kernel"]):
                merged = array[index, ..., SMOOTH : old.mechanism.outputs] @ shares
                array[index, ..., SMOOTH:] = 0
                array[index, ..., SMOOTH : new.mechanism.outputs] = merged
    for name in ("last", "linear"):
        layers[name] = jax.tree.map(lambda array: array[..., : result.network.outputs], layers[name])
    return result, {"params": layers}


def _shares_of_bins(old: Ranked, new: Ranked) -> Float[np.ndarray, "old_bins new_bins"]:
    """The share of each new bin's rows that comes from each old bin."""
    overlaps = np.diff(old.edges[:, None].clip(new.edges[None, :-1], new.edges[None, 1:]), axis=0) + 1e-9
    return overlaps / overlaps.sum(0)


def _rounded(wire: Wire) -> tuple[float, ...]:
    """Its fields after the parent. The shift, which was the exact median, is rounded to a hundredth of the scale."""
    decimals = int(np.ceil(np.log10(100 * wire.scale)))
    return wire.category, round(wire.shift, decimals), float(f"{wire.scale:.4g}"), wire.squashed
