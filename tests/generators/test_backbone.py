"""`gan.backbone`: the ResNet, the distance of moments, and what users are told."""

from unittest import mock

import chex
import jax
import numpy as np
import pytest
import safetensors.numpy

import causalgan_jax as cg
from causalgan_jax.backbones.resnet import load_resnet, resnet_features
from causalgan_jax.generators.shared.backbone import Backbone
from causalgan_jax.generators.shared.layers import Architecture
from causalgan_jax.training import backbone_job
from causalgan_jax.training.plan import GeneratorStage
from causalgan_jax.training.run_folder import RunFolder

ARCH = Architecture(28, 1, 4)


def by_definition(tensors, x):
    """ResNet-18's three stages in NumPy, for one picture of shape [channels, height, width] from 0 to 1."""

    def windows(x, side, stride):
        padded = np.pad(x, [(0, 0), (side // 2,) * 2, (side // 2,) * 2])
        return np.lib.stride_tricks.sliding_window_view(padded, (side, side), (1, 2))[:, ::stride, ::stride]

    def layer(x, conv, norm, stride=1):
        kernel = tensors[f"{conv}.weight"]
        parts = ("weight", "bias", "running_mean", "running_var")
        gain, bias, mean, variance = (tensors[f"{norm}.{part}"][:, None, None] for part in parts)
        x = np.einsum("iyxab,oiab->oyx", windows(x, kernel.shape[-1], stride), kernel)
        return (x - mean) / np.sqrt(variance + 1e-5) * gain + bias

    x = (x - np.reshape([0.485, 0.456, 0.406], (3, 1, 1))) / np.reshape([0.229, 0.224, 0.225], (3, 1, 1))
    x = windows(layer(x, "conv1", "bn1", 2).clip(0), 3, 2).max((3, 4))
    for stage, block in np.ndindex(3, 2):
        name, stride = f"layer{stage + 1}.{block}", 2 if stage and not block else 1
        inner = layer(layer(x, f"{name}.conv1", f"{name}.bn1", stride).clip(0), f"{name}.conv2", f"{name}.bn2")
        x = (inner + (layer(x, f"{name}.downsample.0", f"{name}.downsample.1", 2) if stride == 2 else x)).clip(0)
    return x


def test_the_resnet_computes_its_definition(resnet_folder):
    picture = np.random.default_rng(0).random((3, 32, 32), np.float32)
    features = jax.jit(lambda layers, pictures: resnet_features(layers, pictures, ARCH.conv)[-1])
    found = features(load_resnet(str(resnet_folder)), picture.transpose(1, 2, 0)[None] * 2 - 1)
    expected = by_definition(safetensors.numpy.load_file(resnet_folder / "model.safetensors"), picture)
    np.testing.assert_allclose(found[0], expected.transpose(1, 2, 0), rtol=1e-3, atol=1e-3)


def test_real_images_are_at_no_distance_and_others_have_its_gradient(resnet_folder):
    rng = np.random.default_rng(0)
    pixels = rng.integers(256, size=(16, 28, 28, 1), dtype=np.uint8)
    backbone = Backbone.measured(load_resnet(str(resnet_folder)), ARCH, np.split(pixels, 2), flip=False)

    @jax.jit
    @jax.value_and_grad
    def distance(contrast):
        def loss(gaps, contrast):
            return backbone.loss(gaps, ARCH, contrast * (pixels / 127.5 - 1), np.ones(16), lambda x: x)

        fixed = jax.lax.stop_gradient(contrast)
        return loss(jax.lax.fori_loop(0, 300, lambda _, gaps: loss(gaps, fixed)[1], backbone.no_gaps()), contrast)[0]

    assert distance(1.0)[0] < 0.01 * distance(0.5)[0]
    np.testing.assert_allclose(distance(0.5)[1], (distance(0.51)[0] - distance(0.49)[0]) / 0.02, rtol=0.03)


def test_a_run_measures_its_images_once(resnet_folder, tmp_path, monkeypatch):
    monkeypatch.setattr(backbone_job, "IMAGES", 64)
    stage = GeneratorStage("gan", 1, "dcgan", "local", str(resnet_folder))
    run = RunFolder(tmp_path)

    def obtained(*chunks):
        feed = mock.Mock(take=mock.Mock(side_effect=[{"pixels": chunk} for chunk in chunks]))
        return backbone_job.obtain_backbone(stage, ARCH, feed, run, flip=False)

    first, second = np.random.default_rng(0).integers(256, size=(2, 1, 1, 32, 28, 28, 1), dtype=np.uint8)
    measured = obtained(first, second)
    chex.assert_trees_all_equal(obtained(first), measured)
    assert not np.allclose(obtained(second, second).real[0].mean, measured.real[0].mean)


@pytest.mark.parametrize("is_folder", [False, True])
def test_a_missing_backbone_is_named_before_any_training(config, tmp_path, is_folder):
    config.gan.backbone = str(tmp_path) if is_folder else "nobody/nothing"
    cause = "holds no usable ResNet-18" if is_folder else "could not be fetched"
    with pytest.raises(cg.ConfigError, match=rf"gan\.backbone: .*{cause}.* without one"):
        cg.train(config, tmp_path / "run")
    assert not (tmp_path / "run").exists()
