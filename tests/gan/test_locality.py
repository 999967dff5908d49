import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from causalgan_jax.gan import convolutions, locality
from causalgan_jax.gan.locality import EffectMaps, spill
from causalgan_jax.labels.encoding import Encoding
from causalgan_jax.labels.kinds import Binary, Categorical, Continuous

MIXED = Encoding((Binary("a"), Categorical("b", (0, 1, 2, 3)), Continuous("c", 10, 2, 0, 20)))


def test_a_map_is_the_mean_change_of_its_own_labels_pairs_from_the_first_step():
    seen = np.float32([0.1, 0.3, 0.5, 9])[:, None, None, None] * np.ones((1, 128, 128, 1), np.float32)
    changed = np.float32([[1, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 0]])
    maps = EffectMaps.empty(3, 128).updated(changed, seen, lambda x: x, 16)
    assert maps.sums.shape[1] == locality.MAX_SIDE
    np.testing.assert_allclose(maps.of(np.eye(3), 128).mean((1, 2, 3)), [0.2, 0.5, 0], rtol=1e-4)


def test_a_change_is_cheap_where_its_label_acts_most_however_faintly():
    inside, outside = np.zeros((2, 1, 32, 32, 1), np.float32)
    inside[:, 3:5, 3:5] = outside[:, 20:22, 20:22] = 1
    small = np.zeros_like(inside)
    small[:, :8, :8] = 0.18
    full_price = 4 / 32**2
    assert spill(outside, small) == pytest.approx(full_price, rel=1e-3)
    assert spill(inside, small) == pytest.approx(full_price / 10, rel=1e-3)
    assert spill(inside, small / 10) == pytest.approx(full_price / 10, rel=1e-3)


def test_a_cause_is_free_to_change_the_picture_and_its_close_effect_is_not():
    rng = np.random.default_rng(0)
    cause = rng.integers(0, 2, 4000)
    effect, small = cause ^ (rng.random(4000) < 0.05), rng.integers(0, 2, 4000)
    pixels = 40 * cause[:, None, None, None] + rng.integers(0, 100, (4000, 8, 8, 1))
    pixels[:, 0, 0, 0] += 100 * small
    encoding, codes = Encoding(tuple(map(Binary, "abc"))), np.float32([cause, effect, small]).T
    found = locality.freedom(encoding, codes, np.ones(codes.shape, bool), pixels.astype(np.uint8))
    np.testing.assert_allclose(found, [1, 0, 0], atol=0.01)


def test_another_value_is_any_other_category_or_a_plausible_number():
    keys, codes = jax.random.split(jax.random.key(0), 3000), jnp.tile(jnp.array([1.0, 2, 10]), (3000, 1))
    others = np.asarray(jax.vmap(MIXED.other_codes)(keys, codes))
    assert set(others[:, 0]) == {0}
    np.testing.assert_allclose(np.bincount(others[:, 1].astype(int)) / 3000, [1 / 3, 1 / 3, 0, 1 / 3], atol=0.03)
    np.testing.assert_allclose(np.quantile(others[:, 2], [0, 0.5, 1]), [6, 10, 14], atol=0.2)
    np.testing.assert_allclose(MIXED.apart(codes[:1], jnp.array([[1.0, 0, 11]])), [[0, 1, 0.5]])


def test_the_cpus_pointwise_layer_has_the_gradients_of_a_product():
    x, matrix, slope = (
        np.random.default_rng(0).normal(size=s).astype("f") for s in [(2, 3, 3, 4), (4, 5), (2, 3, 3, 5)]
    )
    value, pull_back = jax.vjp(lambda *inputs: convolutions.pointwise(*inputs, native=False), x, matrix)
    expected = x @ matrix, slope @ matrix.T, np.einsum("nhwi,nhwo->io", x, slope)
    chex.assert_trees_all_close((value, *pull_back(slope)), expected, atol=1e-5)
