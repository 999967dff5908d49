"""The frozen features in which the editor reads a picture, and in which its changes are judged."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from flax import traverse_util
from jaxtyping import Array, ArrayLike, Float

from causalgan_jax.arrays.resizing import resize
from causalgan_jax.arrays.shapes import Pictures
from causalgan_jax.backbones.resnet import Layers
from causalgan_jax.generators.shared.backbone import unit_features
from causalgan_jax.generators.shared.layers import Architecture
from causalgan_jax.generators.shared.scaled_layers import halved
from causalgan_jax.stage import Tree

SIDE = 64  # at which the editor sees every picture
# Brightness and two colour differences, from red, green and blue. Each gets about the variance of a whitened feature.
OPPONENT_COLOURS = np.array([[2 / 3, 6, -2], [2 / 3, -6, -2], [2 / 3, 0, 4]], np.float32)
GREY = np.array([[2]], np.float32)

# From coarse to fine: the backbone's three stages at 4x4, 8x8 and 16x16, and the picture itself at 32x32.
Stages = list[Float[Array, "n side side channels"]]


def feature_space(layers: Layers, means: Sequence[ArrayLike], whitening: Sequence[ArrayLike]) -> Tree:
    """The arrays that `frozen_features` needs. The layers are nested, since a checkpoint's keys can hold no dot."""
    return {"layers": traverse_util.unflatten_dict(layers, sep="."), "means": list(means), "whitening": list(whitening)}


def frozen_features(space: Tree, arch: Architecture, pictures: Pictures) -> Stages:
    seen = resize(pictures, arch.size, "linear")
    colours = OPPONENT_COLOURS if pictures.shape[-1] == 3 else GREY
    stages = [halved(seen) @ jnp.asarray(colours)]
    raw = unit_features(arch, traverse_util.flatten_dict(space["layers"], sep="."), seen)
    for features, mean, whitening in zip(raw, space["means"], space["whitening"], strict=True):
        side = stages[-1].shape[1] // 2
        stages.append(arch.conv.pointwise(features - mean, whitening).reshape(len(seen), side, side, -1))
    return stages[::-1]
