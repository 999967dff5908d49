"""CausalBEGAN's controls, the style network's parts, augmentation and the transfer of weights."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from causalgan_jax.gan import augmentation
from causalgan_jax.gan.gradient_penalty import squared_slope
from causalgan_jax.gan.layers import Architecture
from causalgan_jax.gan.networks.dcgan import DcganGenerator
from causalgan_jax.gan.networks.stylegan import Modulated, ResidualCritics, StyleGenerator
from causalgan_jax.gan.recipes.began import Errors, controlled
from causalgan_jax.gan.transfer import transferred
from causalgan_jax.labels.kinds import Binary, Categorical, Continuous

LABELS = Binary("a"), Categorical("b", (0, 1, 2)), Continuous("c", 10, 2, 0, 20)


@pytest.mark.parametrize(
    ("start", "errors", "expected"),
    [
        (0.5, Errors(0.4, 0.1, 0.2, 0.3), [0.5 + 1e-3 * 0.1, 0.5 - 8e-5 * 0.2, 0.5 + 1e-2 * 0.05]),
        (0.5, Errors(0.4, 0.3, 0.8, 0.1), [0.5 - 1e-3 * 0.1, 0.5 + 8e-5 * 0.3, 0.5 - 1e-2 * 0.3]),
        (0.0, Errors(0.4, 0.3, 0.8, 0.1), [0, 8e-5 * 0.3, 0]),
        (1.0, Errors(0.4, 0.1, 0.2, 0.3), [1, 1 - 8e-5 * 0.2, 1]),
    ],
)
def test_begans_three_controls_follow_their_margins(start, errors, expected):
    np.testing.assert_allclose(controlled(jnp.full(3, start), errors), expected, atol=1e-7)


def test_a_modulated_convolution_is_one_with_a_demodulated_kernel_for_each_picture():
    rng, layer = np.random.default_rng(0), Modulated(Architecture(16, 3, 4), 5)
    x, style = rng.normal(size=(1, 6, 6, 4)).astype(np.float32), rng.normal(size=(1, 9)).astype(np.float32)
    found, variables = jax.jit(layer.init_with_output)(jax.random.key(0), x, style)
    weights = jax.device_get(variables["params"])
    kernel = weights["weight"]["kernel"] * (1 + style @ weights["style"]["kernel"] * 0.3 * 12.5 / 3)[0, :, None]
    kernel /= np.sqrt(np.square(kernel).sum((0, 1, 2)))
    np.testing.assert_allclose(found[0, 2, 2], np.einsum("yxi,yxio", x[0, 1:4, 1:4], kernel), atol=1e-4)


@pytest.mark.parametrize("size", [28, 32, 256])
def test_the_style_network_fits_any_side_in_bfloat16(size):
    form, key, features = Architecture(size, 3, 8, dtype="bfloat16"), jax.random.key(0), jnp.zeros((2, 5))

    def both():
        pictures, _ = StyleGenerator(form, LABELS, 7, "gated").init_with_output(key, jnp.zeros((2, 7)), features)
        return pictures, ResidualCritics(form, False).init_with_output(key, pictures, features)[0]

    pictures, logits = jax.eval_shape(both)
    assert (pictures.shape, logits.labeler.shape) == ((2, size, size, 3), (2, 5))
    assert {leaf.dtype.name for leaf in jax.tree.leaves((pictures, logits))} == {"float32"}


def test_the_gradient_penalty_of_a_linear_critic_is_its_squared_weights():
    weights = jnp.arange(8.0).reshape(1, 2, 2, 2)
    assert squared_slope(lambda x: (weights * x).sum((1, 2, 3)), jnp.ones((3, 2, 2, 2))) == 140


def test_augmentation_follows_overfitting_and_only_moves_pictures_whose_labels_are_read():
    assert augmentation.adapted(0.3, 0.9) > 0.3 > augmentation.adapted(0.3, 0.2)
    assert (augmentation.adapted(0.0, 0.0), augmentation.adapted(0.8, 1.0)) == pytest.approx((0, 0.8))
    pictures, keys = np.full((200, 16, 16, 3), -0.5, np.float32), jax.random.split(jax.random.key(0), 200)
    pictures[:, 6:10, 6:10, 0] = 0.7
    masked, augment = np.arange(200) < 20, jax.jit(augmentation.augmented)
    np.testing.assert_array_equal(augment(pictures, keys, 0.0, masked)[20:], pictures[20:])
    seen = np.asarray(augment(pictures, keys, 0.5, masked))
    np.testing.assert_array_equal(np.sort(seen[20:].reshape(180, -1)), np.sort(pictures[20:].reshape(180, -1)))
    assert (seen != pictures)[20:].any((1, 2, 3)).mean() == pytest.approx(0.47, abs=0.1)
    assert (seen[:20] == 0).any((1, 2, 3)).all()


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
