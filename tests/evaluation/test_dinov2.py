import json

import numpy as np
import pytest
import safetensors.numpy
import scipy.special
from PIL import Image

from causalgan_jax.backbones.dinov2 import WeightsError, load_dinov2
from causalgan_jax.errors import ConfigError, DataError

DIM = 8
HEADS = 2
DEPTH = 2
PATCH = 14
TRAINED_GRID = 5
CONFIG = {
    "model_type": "dinov2",
    "num_hidden_layers": DEPTH,
    "num_attention_heads": HEADS,
    "layer_norm_eps": 1e-2,
}


@pytest.fixture(scope="module")
def tensors():
    weight_shapes = {"embeddings.patch_embeddings.projection": (DIM, 3, PATCH, PATCH), "layernorm": (DIM,)}
    shapes = {
        "embeddings.cls_token": (1, 1, DIM),
        "embeddings.position_embeddings": (1, 1 + TRAINED_GRID**2, DIM),
    }
    for layer in (f"encoder.layer.{i}" for i in range(DEPTH)):
        for part in ("attention.query", "attention.key", "attention.value", "output.dense"):
            weight_shapes[f"{layer}.attention.{part}"] = (DIM, DIM)
        weight_shapes |= {f"{layer}.mlp.fc1": (4 * DIM, DIM), f"{layer}.mlp.fc2": (DIM, 4 * DIM)}
        for i in (1, 2):
            weight_shapes[f"{layer}.norm{i}"] = shapes[f"{layer}.layer_scale{i}.lambda1"] = (DIM,)
    for name, shape in weight_shapes.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    rng = np.random.default_rng(0)
    tensors = {name: rng.normal(0, 0.6, shape).astype(np.float32) for name, shape in shapes.items()}
    tensors["embeddings.patch_embeddings.projection.weight"] /= PATCH  # Or pixels would drown positions.
    return tensors


@pytest.fixture
def folder(tmp_path, tensors):
    (tmp_path / "config.json").write_text(json.dumps(CONFIG))
    safetensors.numpy.save_file(tensors, tmp_path / "model.safetensors")
    return tmp_path


def random_images(*shape):
    return np.random.default_rng(1).integers(0, 256, shape, dtype=np.uint8)


def pytorch_bicubic(old, new):
    """The matrix of a cubic resize with a = -0.75, repeated edges and no smoothing."""
    matrix = np.zeros((new, old))
    for row in range(new):
        centre = (row + 0.5) * old / new - 0.5
        for tap in int(np.floor(centre)) + np.arange(-1, 3):
            x = abs(tap - centre)
            weight = 1.25 * x**3 - 2.25 * x**2 + 1 if x <= 1 else -0.75 * (x - 1) * (x - 2) ** 2
            matrix[row, np.clip(tap, 0, old - 1)] += weight
    return matrix


def numpy_tokens(tensors, image, side):
    """One image, one patch and one head at a time."""

    def norm(name, x):
        standard = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-2)
        return standard * tensors[f"{name}.weight"] + tensors[f"{name}.bias"]

    def dense(name, x):
        return x @ tensors[f"{name}.weight"].reshape(-1, x.shape[-1]).T + tensors[f"{name}.bias"]

    planes = [Image.fromarray(plane.astype(np.float32)) for plane in image.transpose(2, 0, 1)]
    pixels = np.stack([plane.resize((side, side), Image.Resampling.BICUBIC) for plane in planes], axis=-1)
    pixels = (pixels.clip(0, 255) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]

    positions = tensors["embeddings.position_embeddings"][0]
    resize = pytorch_bicubic(TRAINED_GRID, side // PATCH)
    tokens = [tensors["embeddings.cls_token"][0, 0] + positions[0]]
    for y, x in np.ndindex(side // PATCH, side // PATCH):
        patch = pixels[y * PATCH : (y + 1) * PATCH, x * PATCH : (x + 1) * PATCH].transpose(2, 0, 1)
        position = np.kron(resize[y], resize[x]) @ positions[1:]
        tokens.append(dense("embeddings.patch_embeddings.projection", patch.ravel()) + position)

    x = np.stack(tokens)
    for layer in (f"encoder.layer.{i}" for i in range(DEPTH)):
        normed = norm(f"{layer}.norm1", x)
        roles = [dense(f"{layer}.attention.attention.{role}", normed) for role in ("query", "key", "value")]
        heads = [
            scipy.special.softmax(q @ k.T / np.sqrt(DIM / HEADS), axis=1) @ v
            for q, k, v in zip(*(np.hsplit(role, HEADS) for role in roles), strict=True)
        ]
        attended = dense(f"{layer}.attention.output.dense", np.hstack(heads))
        x = x + tensors[f"{layer}.layer_scale1.lambda1"] * attended
        hidden = dense(f"{layer}.mlp.fc1", norm(f"{layer}.norm2", x))
        mixed = dense(f"{layer}.mlp.fc2", hidden * scipy.special.ndtr(hidden))
        x = x + tensors[f"{layer}.layer_scale2.lambda1"] * mixed
    return norm("layernorm", x)


@pytest.mark.parametrize(
    ("shape", "side"),
    [((19, 40, 50, 3), 28), ((2, 20, 20, 1), 84)],
    ids=["colour, shrunk, two chunks", "grey, enlarged past the trained size"],
)
def test_features_agree_with_numpy(folder, tensors, shape, side):
    images = random_images(*shape)
    features = load_dinov2(str(folder)).features(images, side=side)
    assert features.dtype == np.float32
    assert features.std(axis=0).max() > 1e-3
    np.testing.assert_allclose(features, [numpy_tokens(tensors, x, side)[0] for x in images], atol=2e-5)


def test_patches_are_averaged_over_the_cells_of_a_grid(folder, tensors):
    images = random_images(2, 20, 20, 1)
    tokens = np.array([numpy_tokens(tensors, x, 84)[1:] for x in images])
    expected = tokens.reshape(2, 2, 3, 2, 3, DIM).mean((2, 4)).reshape(2, 4, DIM)
    np.testing.assert_allclose(load_dinov2(str(folder)).tokens(images, side=84, grid=2)[1], expected, atol=5e-5)


def test_unusable_input_is_refused(folder):
    model = load_dinov2(str(folder))
    with pytest.raises(ConfigError, match=r"dinov2_side=64.*multiple of 14"):
        model.features(random_images(1, 8, 8, 3), side=64)
    for images in (np.zeros((1, 8, 8, 3)), random_images(1, 8, 8, 4), random_images(8, 8, 3)):
        with pytest.raises(DataError, match="pass uint8"):
            model.features(images, side=28)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("model.safetensors", None),
        ("model.safetensors", "cut short"),
        ("config.json", "{"),
        ("config.json", json.dumps(CONFIG | {"model_type": "vit"})),
        ("config.json", json.dumps(CONFIG | {"num_hidden_layers": DEPTH + 1})),
    ],
)
def test_a_damaged_folder_is_refused_in_one_line(folder, name, content):
    (folder / name).unlink()
    if content:
        (folder / name).write_text(content)
    with pytest.raises(WeightsError, match=r"\A.*no usable DINOv2 model.*\Z"):
        load_dinov2(str(folder))
