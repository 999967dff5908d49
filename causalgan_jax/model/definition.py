"""What a trained model is."""

import functools
import zlib

import jax
import numpy as np
from flax import struct
from jaxtyping import Int, UInt32

from causalgan_jax.arrays.chunks import is_traced
from causalgan_jax.arrays.tensors import is_tensor, to_numpy
from causalgan_jax.controller.model.network import Controller
from causalgan_jax.data.conventions import Conventions
from causalgan_jax.data.images.windows import Window
from causalgan_jax.graph.dag import Graph
from causalgan_jax.image_model import ImageModel
from causalgan_jax.labels.encoding import Encoding
from causalgan_jax.labels.kinds import Label
from causalgan_jax.labels.names import position
from causalgan_jax.labels.support import Support
from causalgan_jax.stage import Tree


class Model(struct.PyTreeNode):
    """A trained model, as `train` and `load` return it and every question takes it.

    It is a pytree whose leaves are the weights, and whose structure carries the graph and the networks' shapes.

    Attributes:
        graph: the causal graph, with `names`, `edges()` and `to_networkx()`.
        labels: each label's name and kind, in the graph's topological order.
    """

    controller: Controller = struct.field(pytree_node=False)
    controller_params: Tree
    support: Support | None = struct.field(pytree_node=False, default=None)  # with None, thin data goes unnoticed
    image_model: ImageModel | None = struct.field(pytree_node=False, default=None)
    image_weights: Tree = None
    crop: int | None = struct.field(pytree_node=False, default=None)  # as in training, for new photographs
    source_side: int | None = struct.field(pytree_node=False, default=None)  # of the images that `crop` was taken from
    window: Window = struct.field(pytree_node=False, default_factory=Window)
    fit: str = struct.field(pytree_node=False, default="crop")
    conventions: Conventions = struct.field(pytree_node=False, default_factory=Conventions)  # for further tables
    weight: str = struct.field(pytree_node=False, default="")  # `data.weight`, likewise
    # The run's built-in model, which reads photographs' labels for a user's image model that cannot.
    label_reader: ImageModel | None = struct.field(pytree_node=False, default=None)
    reader_weights: Tree = None

    @property
    def graph(self) -> Graph:
        return self.controller.graph

    @property
    def labels(self) -> tuple[Label, ...]:
        """The labels, in the graph's topological order."""
        return self.controller.labels

    @property
    def encoding(self) -> Encoding:
        return Encoding(self.labels)

    @property
    def image_columns(self) -> Int[np.ndarray, " labels"]:
        """Where each of the image model's labels stands among the graph's."""
        assert self.image_model is not None
        return np.array([position(name, self.graph.names) for name in self.image_model.labels], int)

    @property
    def can_edit(self) -> bool:
        """Whether real images can be encoded, and so be given counterfactuals."""
        return self.image_model is not None and self.image_model.can_abduct

    @functools.cached_property
    def fingerprints(self) -> UInt32[np.ndarray, " 2"]:
        """Checksums of the controller's weights and of the image model's, which samples carry. 0 where traced."""
        return np.array([_checksum(self.controller_params), _checksum(self.image_weights)], np.uint32)

    def __repr__(self) -> str:
        images = f"{self.image_model.shape[0]} px" if self.image_model else "none"
        return f"Model(labels={list(self.graph.names)}, images={images}, edits={self.can_edit})"


def _checksum(weights: Tree) -> int:
    if is_traced(weights):
        return 0
    # A sum ignores the order, which changes when an OrderedDict is loaded as a dict.
    total = 1
    for leaf in jax.tree.leaves(weights):
        if is_tensor(leaf):
            leaf = to_numpy(leaf)
        if isinstance(leaf, np.ndarray | jax.Array) and not jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.extended):
            total += zlib.crc32(np.asarray(leaf).tobytes())
    return total % 2**32
