"""DINOv2 image features, computed in JAX from weights in the layout that the model hub publishes."""

import dataclasses
import functools
import json
import math
import numbers

import jax
import jax.numpy as jnp
import numpy as np
import safetensors.numpy
from jaxtyping import Array, Float, UInt8

from causalgan_jax.arrays.chunks import across_devices
from causalgan_jax.arrays.resizing import resize
from causalgan_jax.backbones.weights import IMAGENET_MEAN, IMAGENET_STD, WeightsError, fetch
from causalgan_jax.errors import ConfigError, DataError
from causalgan_jax.files.paths import StrictPath

Params = dict[str, Array]

# The default input side. Published figures use 224, which costs four times as much.
SIDE = 112
PATCH = 14

_FILES = ("config.json", "model.safetensors")
_IMAGES_PER_CHUNK = 16
_PIXEL_MEAN = 255 * IMAGENET_MEAN
_PIXEL_STD = 255 * IMAGENET_STD

_PATCH_PROJECTION = "embeddings.patch_embeddings.projection"
_OUTER_NAMES = (
    "embeddings.cls_token",
    "embeddings.position_embeddings",
    *(f"{part}.{kind}" for part in (_PATCH_PROJECTION, "layernorm") for kind in ("weight", "bias")),
)
_LAYER_PARTS = (
    "norm1",
    "attention.attention.query",
    "attention.attention.key",
    "attention.attention.value",
    "attention.output.dense",
    "norm2",
    "mlp.fc1",
    "mlp.fc2",
)
_LAYER_NAMES = (
    "layer_scale1.lambda1",
    "layer_scale2.lambda1",
    *(f"{part}.{kind}" for part in _LAYER_PARTS for kind in ("weight", "bias")),
)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Dinov2:
    """A vision transformer. Each array in `layers` is stacked over the layers; `outer` holds the rest."""

    outer: Params = dataclasses.field(repr=False)
    layers: Params = dataclasses.field(repr=False)
    heads: int = dataclasses.field(metadata={"static": True})
    epsilon: float = dataclasses.field(metadata={"static": True})

    def features(self, images: UInt8[np.ndarray, "n h w c"], *, side: int) -> Float[np.ndarray, "n dim"]:
        """The normalised class token of each grey or RGB image, resized whole to `side` by `side`."""
        return self.tokens(images, side=side, grid=0)[0]

    def tokens(
        self, images: UInt8[np.ndarray, "n h w c"], *, side: int, grid: int
    ) -> tuple[Float[np.ndarray, "n dim"], Float[np.ndarray, "n cells dim"]]:
        """The class token, and the patch tokens averaged over the cells of a `grid` by `grid` layout."""
        check_side(side)
        if images.dtype != np.uint8 or images.ndim != 4 or images.shape[3] not in (1, 3):
            raise DataError(f"DINOv2 cannot read {images.dtype} of shape {images.shape}; pass uint8 [n, H, W, 1 or 3].")

        pooling = _pooling_matrix(side // PATCH, grid)

        def pooled(tokens: np.ndarray) -> np.ndarray:
            return np.concatenate([tokens[:, :1], pooling @ tokens[:, 1:]], axis=1)

        # Accelerators would otherwise multiply in fewer bits, and scores would depend on the hardware.
        with jax.default_matmul_precision("highest"):
            embed = functools.partial(_tokens, side=side)
            tokens = np.asarray(across_devices(embed, self, images, size=_IMAGES_PER_CHUNK, side=side, finish=pooled))
        return tokens[:, 0], tokens[:, 1:]


def _pooling_matrix(patches: int, grid: int) -> Float[np.ndarray, "cells tokens"]:
    """Averages `patches` by `patches` tokens over the cells of a `grid` by `grid` layout."""
    cell_of_patch = np.arange(patches) * grid // patches
    is_in_cell = cell_of_patch == np.arange(grid)[:, None]
    along_one_axis = (is_in_cell / is_in_cell.sum(1, keepdims=True).clip(1)).astype(np.float32)
    return np.kron(along_one_axis, along_one_axis)


def check_side(side: int) -> None:
    if not isinstance(side, numbers.Integral) or not PATCH <= side <= 74 * PATCH or side % PATCH:
        raise ConfigError(f"dinov2_side={side!r} cannot work: give a multiple of {PATCH}, such as 112 or 224.")


def load_dinov2(source: str) -> Dinov2:
    """Loads a hub model such as `facebook/dinov2-small`, or a folder that holds its two files."""
    folder = StrictPath(source)
    config_file, weights_file = [folder / name if folder.is_dir() else fetch(source, name, _FILES) for name in _FILES]
    try:
        config = json.loads(config_file.read_text())
        if config["model_type"] != "dinov2" or config.get("use_swiglu_ffn"):
            raise ValueError("another architecture")
        tensors = safetensors.numpy.load(weights_file.read_bytes())
        depth = range(config["num_hidden_layers"])
        layers = {name: [tensors[f"encoder.layer.{i}.{name}"] for i in depth] for name in _LAYER_NAMES}
        return Dinov2(
            outer={name: jnp.asarray(tensors[name], jnp.float32) for name in _OUTER_NAMES},
            layers={name: jnp.asarray(np.stack(each), jnp.float32) for name, each in layers.items()},
            heads=config["num_attention_heads"],
            epsilon=config["layer_norm_eps"],
        )
    except (OSError, ValueError, KeyError, TypeError, safetensors.SafetensorError) as error:
        raise WeightsError(
            f"{source!r} holds no usable DINOv2 model ({type(error).__name__}: {error}); "
            f"it needs the {' and '.join(_FILES)} of dinov2-small, -base or -large."
        ) from error


@functools.partial(jax.jit, static_argnames="side")
def _tokens(model: Dinov2, images: UInt8[Array, "n h w c"], side: int) -> Float[Array, "n tokens dim"]:
    tokens = _embed(model.outer, _resized_pixels(images, side))
    tokens, _ = jax.lax.scan(lambda x, weights: (_layer(model, weights, x), None), tokens, model.layers)
    return _norm(model.outer, "layernorm", tokens.reshape(-1, tokens.shape[-1]), model.epsilon).reshape(tokens.shape)


def _resized_pixels(images: UInt8[Array, "n h w c"], side: int) -> Float[Array, "n side side 3"]:
    pixels = resize(images.astype(jnp.float32), side, "bicubic")
    # The cubic kernel overshoots at edges. A grey channel becomes three by broadcasting.
    return (jnp.clip(pixels, 0, 255) - _PIXEL_MEAN) / _PIXEL_STD


def _embed(outer: Params, pixels: Float[Array, "n side side 3"]) -> Float[Array, "n tokens dim"]:
    kernel = outer[f"{_PATCH_PROJECTION}.weight"]
    dim, _, patch, _ = kernel.shape
    count = len(pixels)
    grid = pixels.shape[1] // patch
    patches = jnp.einsum("nyixjc,dcij->nyxd", pixels.reshape(count, grid, patch, grid, patch, 3), kernel)
    patches += outer[f"{_PATCH_PROJECTION}.bias"].reshape(1, 1, 1, dim)

    positions = outer["embeddings.position_embeddings"]
    trained_grid = math.isqrt(positions.shape[1] - 1)
    position_grid = positions[:, 1:].reshape(1, trained_grid, trained_grid, dim)
    # The reference resizes with PyTorch's cubic kernel, which differs from Pillow's.
    patches += resize(position_grid, grid, "bicubic-pytorch", antialias=False)

    class_token = jnp.broadcast_to(outer["embeddings.cls_token"] + positions[:, :1], (count, 1, dim))
    return jnp.concatenate([class_token, patches.reshape(count, grid * grid, dim)], axis=1)


def _layer(model: Dinov2, weights: Params, tokens: Float[Array, "n tokens dim"]) -> Float[Array, "n tokens dim"]:
    count, length, dim = tokens.shape
    rows = tokens.reshape(count * length, dim)

    normed = _norm(weights, "norm1", rows, model.epsilon)
    query, key, value = (
        _dense(weights, f"attention.attention.{role}", normed).reshape(count, length, model.heads, -1)
        for role in ("query", "key", "value")
    )
    attended = jax.nn.dot_product_attention(query, key, value).reshape(rows.shape)
    # JAX 0.10's GPU compiler fails if it fuses that reshape into the next product.
    attended = jax.lax.optimization_barrier(attended)
    rows += weights["layer_scale1.lambda1"][None] * _dense(weights, "attention.output.dense", attended)

    hidden = _dense(weights, "mlp.fc1", _norm(weights, "norm2", rows, model.epsilon))
    hidden = jax.nn.gelu(hidden, approximate=False)
    rows += weights["layer_scale2.lambda1"][None] * _dense(weights, "mlp.fc2", hidden)
    return rows.reshape(tokens.shape)


def _dense(weights: Params, name: str, rows: Float[Array, "n inputs"]) -> Float[Array, "n outputs"]:
    return rows @ weights[f"{name}.weight"].T + weights[f"{name}.bias"][None]


def _norm(weights: Params, name: str, rows: Float[Array, "n dim"], epsilon: float) -> Float[Array, "n dim"]:
    standard = jax.nn.standardize(rows, variance=rows.var(axis=-1, keepdims=True), epsilon=epsilon)
    return standard * weights[f"{name}.weight"][None] + weights[f"{name}.bias"][None]
