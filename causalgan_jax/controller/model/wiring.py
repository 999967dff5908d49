"""How a node reads its parents' codes: as inputs to its network, and as a cell of its table."""

from collections.abc import Sequence
from types import ModuleType
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from causalgan_jax.labels.kinds import Continuous, Label

# Labels come first, so that reading a label's parents copies whole rows.
Columns = Float[Array, "nodes n"]

CODE_ITSELF = -1  # as a wire's category: the input is the parent's code, and no indicator
COMMON_SHARE = 0.05  # of the rows; a number's commonest value gets an indicator if it has more


class Wire(NamedTuple):
    """One input of a node: `(x - shift) * scale`, where x is a parent's code or the indicator of a category."""

    parent: int
    category: float = CODE_ITSELF
    shift: float = 0
    scale: float = 1
    squashed: float = 0  # 1 if asinh then compresses a heavy tail


class Wiring(NamedTuple):
    """The fields of `Wire` as arrays: `[nodes, inputs]` for a graph, or `[inputs]` for one node.

    The methods are for one node. The fit passes `xp=np`, so that a table of another length compiles nothing.
    """

    parent: Any
    category: Any
    shift: Any
    scale: Any  # zero for the padding that makes all nodes one shape
    squashed: Any  # None if no input is squashed

    @classmethod
    def of(cls, nodes: Sequence[Sequence[Wire]], width: int = 1) -> "Wiring":
        """The wires of these nodes, padded to at least `width` inputs."""
        fields = len(Wire._fields)
        table = np.zeros((len(nodes), max(width, *map(len, nodes)), fields), np.float32)
        for index, node_wires in enumerate(nodes):
            table[index, : len(node_wires)] = np.reshape(node_wires, (-1, fields))
        parent, category, shift, scale, squashed = np.moveaxis(table, 2, 0)
        return cls(parent.astype(np.int32), category, shift, scale, squashed > 0 if squashed.any() else None)

    def read(self, codes: Columns) -> Float[Array, "n inputs"]:
        """The inputs of the node's network. A missing code gives zeros."""
        return self.squash(self.linear(codes))

    def linear(self, codes: Any, xp: ModuleType = jnp) -> Float[Any, "n inputs"]:
        """The inputs before squashing, for the node's linear model."""
        parents = codes[self.parent].T
        category = self.category[None]
        unscaled = xp.where(category == CODE_ITSELF, parents, parents == category)
        inputs = (unscaled - self.shift[None]) * self.scale[None]
        return xp.where(xp.isnan(inputs), 0, inputs)

    def squash(self, inputs: Any, xp: ModuleType = jnp) -> Float[Any, "n inputs"]:
        if self.squashed is None:
            return inputs
        return xp.where(self.squashed[None], 2 * xp.arcsinh(inputs / 2), inputs)


def wires(index: int, label: Label) -> list[Wire]:
    """How a network reads the label at this position."""
    if isinstance(label, Continuous):
        return _numeric_wires(index, label)
    if label.width == 1:
        return [Wire(index, shift=0.5, scale=2)]
    return [Wire(index, category=code, scale=2) for code in range(label.width)]


def _numeric_wires(index: int, label: Continuous) -> list[Wire]:
    scale = label.scale
    if scale is None:  # as in format 1
        return [Wire(index, shift=label.mean, scale=1 / label.spread)]
    low, median, high = scale.quantiles([0.16, 0.5, 0.84]).tolist()
    robust_std = min((high - low) / 2, label.spread) or label.spread
    inputs = [Wire(index, shift=median, scale=1 / robust_std, squashed=1)]
    # A common value gets an indicator of its own: spending nothing can act very differently from spending little.
    commonest = int(np.argmax(scale.counts))
    is_common = scale.counts[commonest] > COMMON_SHARE * scale.below[-1]
    if is_common and 0 <= scale.lows[commonest] == scale.highs[commonest]:
        inputs.append(Wire(index, category=scale.lows[commonest], scale=2))
    return inputs


def strides(sizes: Sequence[int]) -> list[int]:
    """What each parent's code is multiplied by in the number of a cell. The last parent changes fastest."""
    return [int(np.prod(sizes[place + 1 :])) for place in range(len(sizes))]
