"""Inception-v3's pooled features (Szegedy et al., 2016), from weights under torchvision's names."""

import dataclasses
import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from causalgan_jax.arrays.chunks import across_devices
from causalgan_jax.arrays.resizing import resize
from causalgan_jax.arrays.shapes import Pixels
from causalgan_jax.backbones.weights import folded, reading_weights

SIDE = 299  # of the network's input
CHUNK = 8  # images in one call
ORIGINAL_CLASSES = 1008  # identifies the TensorFlow weights of 2015
LAYOUT = ("NHWC", "HWIO", "NHWC")

Maps = Float[Array, "n height width channels"]
Layers = dict[str, tuple[Array, Array]]  # a kernel and a bias, with the batch norm folded in


@dataclasses.dataclass(frozen=True)
class Inception:
    source: str
    layers: Layers
    is_original: bool

    def features(self, pixels: Pixels) -> Float[np.ndarray, "n 2048"]:
        embed = functools.partial(_features, is_original=self.is_original)
        return np.asarray(across_devices(embed, self.layers, pixels, size=CHUNK, side=SIDE))


def load_inception(source: str) -> Inception:
    """From a safetensors file, a folder that holds `model.safetensors`, or a model on the hub."""
    with reading_weights(source, "Inception-v3", "timm/inception_v3.tv_in1k") as tensors:
        names = [key.removesuffix(".conv.weight") for key in tensors if key.endswith(".conv.weight")]
        used = [name for name in names if not name.startswith("AuxLogits")]
        layers = jax.device_put({name: folded(tensors, f"{name}.conv", f"{name}.bn", 1e-3) for name in used})
        network = Inception(source, layers, len(tensors["fc.weight"]) == ORIGINAL_CLASSES)
        blank = np.zeros((1, 8, 8, 3), np.uint8)
        jax.eval_shape(functools.partial(_features, is_original=network.is_original), layers, blank)
        return network


@functools.partial(jax.jit, static_argnames="is_original")
def _features(layers: Layers, pixels: Pixels, is_original: bool) -> Float[Array, "n 2048"]:
    """The original network leaves the padding out of its averages, and takes a maximum in its last block."""

    def convolved(x: Maps, name: str, padding: str = "SAME", stride: int = 1) -> Maps:
        kernel, bias = layers[name]
        strides = stride, stride
        x = jax.lax.conv_general_dilated(x, kernel, strides, padding, dimension_numbers=LAYOUT, precision="highest")
        return nn.relu(x + bias)

    def chain(x: Maps, name: str, length: int) -> Maps:
        for number in range(1, length + 1):
            x = convolved(x, f"{name}_{number}")
        return x

    def fork(x: Maps, name: str) -> list[Maps]:
        return [convolved(x, name + side) for side in "ab"]

    def halved(x: Maps) -> Maps:
        return nn.max_pool(x, (3, 3), (2, 2))

    def mixed(x: Maps, block: str, *branches: Maps) -> Maps:
        if is_original and block == "Mixed_7c":
            pooled = nn.max_pool(x, (3, 3), padding="SAME")
        else:
            pooled = nn.avg_pool(x, (3, 3), padding="SAME", count_include_pad=not is_original)
        return jnp.concatenate(
            [convolved(x, f"{block}.branch1x1"), *branches, convolved(pooled, f"{block}.branch_pool")], 3
        )

    x = resize(jnp.asarray(pixels) / 127.5 - 1, SIDE, "linear", antialias=False)
    x = convolved(jnp.broadcast_to(x, (*x.shape[:3], 3)), "Conv2d_1a_3x3", "VALID", 2)
    x = convolved(x, "Conv2d_2a_3x3", "VALID")
    x = halved(convolved(x, "Conv2d_2b_3x3"))
    x = convolved(x, "Conv2d_3b_1x1")
    x = halved(convolved(x, "Conv2d_4a_3x3", "VALID"))
    for block in ("Mixed_5b", "Mixed_5c", "Mixed_5d"):
        x = mixed(x, block, chain(x, f"{block}.branch5x5", 2), chain(x, f"{block}.branch3x3dbl", 3))
    deep = convolved(chain(x, "Mixed_6a.branch3x3dbl", 2), "Mixed_6a.branch3x3dbl_3", "VALID", 2)
    x = jnp.concatenate([convolved(x, "Mixed_6a.branch3x3", "VALID", 2), deep, halved(x)], 3)
    for block in ("Mixed_6b", "Mixed_6c", "Mixed_6d", "Mixed_6e"):
        x = mixed(x, block, chain(x, f"{block}.branch7x7", 3), chain(x, f"{block}.branch7x7dbl", 5))
    shallow = convolved(chain(x, "Mixed_7a.branch3x3", 1), "Mixed_7a.branch3x3_2", "VALID", 2)
    deep = convolved(chain(x, "Mixed_7a.branch7x7x3", 3), "Mixed_7a.branch7x7x3_4", "VALID", 2)
    x = jnp.concatenate([shallow, deep, halved(x)], 3)
    for block in ("Mixed_7b", "Mixed_7c"):
        shallow = chain(x, f"{block}.branch3x3", 1)
        deep = chain(x, f"{block}.branch3x3dbl", 2)
        x = mixed(x, block, *fork(shallow, f"{block}.branch3x3_2"), *fork(deep, f"{block}.branch3x3dbl_3"))
    return x.mean((1, 2))
