"""The statistics. `benchmarks/inception_reference.py` checks the network against timm's and pytorch-fid's."""

import numpy as np
import pytest
import safetensors.numpy

import causalgan_jax as cg
from causalgan_jax.backbones.inception import load_inception
from causalgan_jax.data.dataset import Images
from causalgan_jax.evaluation.images import fid


def test_streamed_moments_are_numpys_even_far_from_zero():
    features = (1000 + np.random.default_rng(0).normal(size=(500, 4))).astype(np.float32)
    moments = fid.Moments()
    for block in np.array_split(features, 7):
        moments.add(block)
    np.testing.assert_allclose(moments.result()[1], np.cov(features, rowvar=False), atol=1e-6)


def test_the_fid_of_one_feature_has_its_closed_form(tiny_model, monkeypatch):
    seen = []

    class Brightness:
        source = "brightness"
        is_original = False

        def features(self, pixels):
            seen.append(pixels.mean((1, 2, 3))[:, None])
            return seen[-1]

    monkeypatch.setattr(fid, "BLOCK", 32)
    pixels = np.arange(60, dtype=np.uint8).repeat(4).reshape(60, 2, 2, 1)
    result = fid.fid_scores(tiny_model, Images(pixels, np.arange(60), np.arange(60) >= 50, ""), Brightness(), n=64)
    drawn = np.concatenate(seen[::2])
    assert len(np.unique(drawn)) > 40 and (result["real_images"], result["weights"]) == (50, "brightness")
    assert result["fid"] == pytest.approx((drawn.mean() - 24.5) ** 2 + (drawn.std(ddof=1) - (50 * 51 / 12) ** 0.5) ** 2)


def test_other_weights_are_named(tmp_path):
    safetensors.numpy.save_file({"fc.weight": np.zeros(3)}, tmp_path / "model.safetensors")
    with pytest.raises(cg.CausalGanError, match="no usable Inception-v3"):
        load_inception(str(tmp_path))
