"""The layers and networks, the transfer of weights, and carrying an edit over to a photograph."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import causalgan_jax as cg
from causalgan_jax.generators.catalogue import NETWORKS
from causalgan_jax.generators.gan.dcgan import DcganGenerator
from causalgan_jax.generators.gan.stylegan import Modulated
from causalgan_jax.generators.shared.layers import Architecture, Weight
from causalgan_jax.generators.shared.residual import carry_over, without_spill
from causalgan_jax.generators.transfer import transferred
from causalgan_jax.labels.kinds import Binary, Categorical, Continuous

LABELS = Binary("a"), Categorical("b", (0, 1, 2)), Continuous("c", 10, 2, 0, 20)


def test_spectral_normalisation_reaches_a_norm_of_one():
    weight = Weight((3, 3, 4, 5), spectral=True)
    variables = weight.init(jax.random.key(0))
    apply = jax.jit(lambda variables: weight.apply(variables, mutable="state"))
    for _ in range(200):
        kernel, state = apply(variables)
        variables |= state
    assert np.linalg.norm(np.reshape(kernel, (-1, 5)), 2) == pytest.approx(1, abs=1e-3)


def test_a_modulated_convolution_is_one_with_a_demodulated_kernel_for_each_picture():
    rng, layer = np.random.default_rng(0), Modulated(Architecture(16, 3, 4), 5)
    x, style = rng.normal(size=(1, 6, 6, 4)).astype(np.float32), rng.normal(size=(1, 9)).astype(np.float32)
    found, variables = jax.jit(layer.init_with_output)(jax.random.key(0), x, style)
    weights = jax.device_get(variables["params"])
    kernel = weights["weight"]["kernel"] * (1 + style @ weights["style"]["kernel"] * 0.3 * 12.5 / 3)[0, :, None]
    kernel /= np.sqrt(np.square(kernel).sum((0, 1, 2)))
    np.testing.assert_allclose(found[0, 2, 2], np.einsum("yxi,yxio", x[0, 1:4, 1:4], kernel), atol=1e-4)


@pytest.mark.parametrize(
    ("name", "size", "channels"),
    [("dcgan", 28, 1), ("dcgan", 45, 3), ("dcgan", 256, 3), ("stylegan", 28, 3), ("vae", 45, 1), ("vae", 180, 3)],
)
def test_networks_fit_any_side_and_give_float32_from_bfloat16(name, size, channels):
    arch, key, features = Architecture(size, channels, 8, dtype="bfloat16"), jax.random.key(0), jnp.zeros((2, 5))
    generator, critics = NETWORKS[name].generator(arch, LABELS, 7, "gated"), NETWORKS[name].shared_critics(arch)

    def both():
        pictures, _ = generator.init_with_output(key, jnp.zeros((2, 7)), features)
        return pictures, critics.init_with_output(key, pictures, features)[0]

    pictures, logits = jax.eval_shape(both)
    assert (pictures.shape, logits.realism.shape, logits.labeler.shape) == ((2, size, size, channels), (2,), (2, 5))
    assert {leaf.dtype.name for leaf in jax.tree.leaves((pictures, logits))} == {"float32"}


def test_render_has_a_forward_derivative_that_equals_the_finite_difference(tiny_model):
    noise, direction = np.random.default_rng(0).normal(size=(2, 2, 128)).astype(np.float32)
    codes = np.ones((2, len(tiny_model.labels)), np.float32)
    _, found = jax.jvp(lambda noise: cg.render(tiny_model, codes, noise), (noise,), (direction,))
    above, below = (np.asarray(cg.render(tiny_model, codes, noise + step * direction)) for step in (1e-3, -1e-3))
    expected = (above - below) / 2e-3
    assert np.abs(found - expected).mean() < 0.02 * np.abs(expected).mean()


def test_a_labels_weights_follow_its_name():
    theirs, ours = (
        DcganGenerator(Architecture(16, 3, 4), labels, 7, "gated")
        for labels in (LABELS, (LABELS[2], Binary("new"), Binary("A")))
    )
    source = {
        "g.affine0.place": np.arange(1.0, 6),
        "g.affine0.shift": np.arange(1.0, 7),
        "g.up": np.ones(2),
        "g.skip": np.ones(2),
    }
    start = {"g.affine0.place": np.zeros(3), "g.affine0.shift": np.zeros(4), "g.up": np.zeros(2), "g.skip": np.zeros(3)}
    found = transferred(source, theirs, start, ours)
    assert [array.tolist() for array in found.arrays.values()] == [[5, 0, 1], [5, 0, 1, 6], [1, 1], [0, 0, 0]]
    assert (found.fresh, found.new_labels) == (["g.skip"], ["new"])


def test_an_edit_keeps_the_photograph_elsewhere_and_leaves_no_ghost():
    photo = np.random.default_rng(0).uniform(-1, 1, (1, 64, 64, 3))
    before, after = np.zeros((2, 1, 64, 64, 3))
    after[:, 40:60, 20:40] = 0.8
    edited = np.asarray(carry_over(photo, before, after))
    np.testing.assert_allclose(edited[:, :30], photo[:, :30], atol=1e-6)
    np.testing.assert_allclose(edited[:, 42:58, 22:38], 0.8, atol=1e-6)


def test_a_faint_tint_is_left_out_of_an_edit_and_a_plain_change_is_kept():
    before = np.zeros((1, 64, 64, 3))
    after = before + 0.01
    after[:, 40:60, 20:40] = 0.3
    kept = np.asarray(without_spill(before, after))
    np.testing.assert_array_equal(kept[:, :30], 0)
    np.testing.assert_allclose(kept[:, 40:60, 20:40], 0.3, atol=1e-6)
