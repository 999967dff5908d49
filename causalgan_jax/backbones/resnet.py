"""The first three stages of ResNet-18 (He et al., 2016), from weights under torchvision's names."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from causalgan_jax.arrays.resizing import resize
from causalgan_jax.arrays.shapes import Pictures
from causalgan_jax.backbones.weights import IMAGENET_MEAN, IMAGENET_STD, folded, reading_weights

STRIDE = 16  # of the last stage
MAX_SIDE = 256
_STAGES = (1, 2, 3)

Maps = Float[Array, "n height width channels"]
Layers = dict[str, tuple[np.ndarray, np.ndarray]]  # a kernel and a bias, with the batch norm folded in


def load_resnet(source: str) -> Layers:
    """From a safetensors file, a folder that holds `model.safetensors`, or a model on the hub."""
    norms = {"conv1": "bn1"}  # the batch norm after each convolution
    for stage in _STAGES[1:]:
        norms[f"layer{stage}.0.downsample.0"] = f"layer{stage}.0.downsample.1"
    for stage in _STAGES:
        norms |= {f"layer{stage}.{block}.conv{i}": f"layer{stage}.{block}.bn{i}" for block in (0, 1) for i in (1, 2)}
    with reading_weights(source, "ResNet-18", "timm/resnet18.a1_in1k") as tensors:
        if "layer1.0.conv3.weight" in tensors or "layer1.2.conv1.weight" in tensors:
            raise ValueError("it is a deeper ResNet")
        return {conv: folded(tensors, conv, norm, 1e-5) for conv, norm in norms.items()}


def resnet_features(layers: Layers, pictures: Pictures, conv: Any) -> list[Maps]:
    """Each stage's maps, in the pictures' dtype. `conv` has the `down` and `same` convolutions."""

    def convolved(x: Maps, name: str, halving: bool = False) -> Maps:
        kernel, bias = (jnp.asarray(array, x.dtype) for array in layers[name])
        # A row and a column of zeros make SAME padding into PyTorch's. The 1x1 shortcuts go this way too, since the
        # gradient of a strided slice before a product aborts the GPU compiler of JAX 0.10.
        if halving:
            return conv.down(x, jnp.pad(kernel, ((0, 1), (0, 1), (0, 0), (0, 0)))) + bias
        return conv.same(x, kernel) + bias

    side = min(math.ceil(pictures.shape[1] / STRIDE) * STRIDE, MAX_SIDE)
    x = resize(pictures, side, "linear")
    x = ((x / 2 + 0.5 - IMAGENET_MEAN) / IMAGENET_STD).astype(pictures.dtype)
    x = _max_pooled(jax.nn.relu(convolved(x, "conv1", halving=True)))
    stages = []
    for stage in _STAGES:
        for block in (0, 1):
            name = f"layer{stage}.{block}"
            halving = stage > 1 and block == 0
            residual = jax.nn.relu(convolved(x, f"{name}.conv1", halving))
            residual = convolved(residual, f"{name}.conv2")
            shortcut = convolved(x, f"{name}.downsample.0", halving=True) if halving else x
            x = jax.nn.relu(residual + shortcut)
        stages.append(x)
    return stages


def _max_pooled(x: Maps) -> Maps:
    """3x3 with stride 2, of maps that are not negative. On a CPU, `reduce_window` has a far slower gradient."""
    for axis in (1, 2):
        pairs = x.reshape(*x.shape[:axis], -1, 2, *x.shape[axis + 1 :])
        even, odd = (jax.lax.index_in_dim(pairs, index, axis + 1, keepdims=False) for index in (0, 1))
        shift_by_one = [(1, -1, 0) if i == axis else (0, 0, 0) for i in range(4)]
        previous_odd = jax.lax.pad(odd, jnp.zeros((), x.dtype), shift_by_one)
        x = jnp.maximum(jnp.maximum(even, odd), previous_odd)
    return x
