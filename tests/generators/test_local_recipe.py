"""The `local` recipe's losses and what they rest on, against closed forms."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special

from causalgan_jax.data.dataset import Dataset, Images
from causalgan_jax.generators.gan.local import augmentation, losses
from causalgan_jax.generators.gan.local.augmentation import Augment
from causalgan_jax.generators.gan.local.effect_maps import MAX_SIDE, EffectMaps
from causalgan_jax.generators.gan.local.interventions import FakeLabels, common_rows, leaders, neighbours
from causalgan_jax.generators.shared.network import Logits
from causalgan_jax.generators.shared.spill import spill_weights
from causalgan_jax.labels.balance import MAX_REPEATS, balanced_rows
from causalgan_jax.labels.context import fit_offsets
from causalgan_jax.labels.encoding import TOLERANCE, Encoding
from causalgan_jax.labels.kinds import Binary, Categorical, Continuous
from causalgan_jax.training.feed import Feed

MIXED = Encoding((Binary("a"), Categorical("b", (0, 1, 2, 3)), Continuous("c", 10, 2, 0, 20)))


def table(rows, counts):
    return np.repeat(np.array(rows, np.float32), counts, axis=0)


def test_an_unseen_combination_is_judged_without_its_labels():
    real, fake = (Logits(*np.random.default_rng(seed).normal(size=(3, 2)), None) for seed in (0, 1))
    second = np.array([False, True])
    d_real, d_fake = (special.expit(logits.realism + logits.projection) for logits in (real, fake))
    conditional = -np.log(d_real).mean() - np.log(1 - d_fake[0])
    assert losses.conditional_loss(real, fake, second, lambda x: x) == pytest.approx(conditional, rel=1e-5)
    unconditional = -special.log_expit([real.realism, real.patches, -fake.realism, -fake.patches]).sum() / 2
    assert losses.unconditional_loss(real, fake) == pytest.approx(unconditional, rel=1e-5)
    realism = -np.log([d_fake[0], *special.expit([fake.realism[1], *fake.patches])]).sum() / 2
    assert losses.realism_loss(fake, second) == pytest.approx(realism, rel=1e-5)


def test_only_an_unlikely_value_off_the_support_needs_a_margin():
    offsets, off_support = np.float32([[-4], [-4], [4], [-40]]), np.array([False, True, True, True])
    found = losses.label_loss(Encoding((Binary("a"),)), *np.ones((2, 4, 1), "f"), offsets, off_support)
    np.testing.assert_allclose(found[:, 0], -special.log_expit([1, 1 - 2, 1, 1 - 3]), rtol=1e-5)


def test_a_mosaic_pays_for_its_seam_a_foreign_colour_and_a_reference_where_its_wrong_label_acts():
    references = [np.full((3, 32, 32, 3), level, np.float32) for level in (-0.5, 0.5)]
    pictures, effects = np.ones((3, 32, 32, 3), np.float32), np.zeros((2, 3, 32, 32, 1), np.float32)
    pictures[0] = np.concatenate([references[0][0, :16], references[1][0, 16:]])
    pictures[2], effects[1, 2] = 0.5, 0.1
    leads = np.zeros((2, 3), bool)
    found = losses.mosaic_loss(pictures, references, effects, leads)
    np.testing.assert_allclose(found, [2 / 32 / 3, 0.5, 0.2], rtol=1e-4)
    leads[0] = True
    found = losses.mosaic_loss(pictures, references, effects, leads)
    np.testing.assert_allclose(found, losses.LEADER_WEIGHT * np.array([0.5, 1.5, 1]), rtol=1e-4)


def test_a_bald_woman_takes_after_a_bald_man_and_a_woman_with_a_mustache_after_neither_neighbour():
    encoding = Encoding((Binary("male"), Binary("bald"), Binary("mustache"), Continuous("age", 40, 10, 0, 99)))
    asked = np.array([[0, 1, 0, 30], [0, 1, 0, 30], [0, 0, 1, 30], [1, 1, 0, 30], [1, 0, 0, 30]], np.float32)
    woman, bald_man, man_with_mustache = [0, 0, 0, 31], [1, 1, 0, 70], [1, 0, 1, 50]
    first, second = [woman, bald_man, woman, bald_man, woman], [bald_man, woman, man_with_mustache, bald_man, woman]
    labels = FakeLabels(asked, None, None, np.array([first, second], np.float32), None, None)
    found = leaders(encoding, np.array([[0.4, 0.05, 0.1, 0]]), np.array([True, True, False, True]), labels)
    np.testing.assert_array_equal(found, [[0, 1, 0, 0, 0], [1, 0, 0, 0, 0]])


def test_a_change_is_cheap_where_its_label_acts_most_however_faintly():
    inside, outside = np.zeros((2, 1, 32, 32, 1), np.float32)
    inside[:, 3:5, 3:5] = outside[:, 20:22, 20:22] = 1
    small = np.zeros_like(inside)
    small[:, :8, :8] = 0.18
    full_price = 4 / 32**2
    assert losses.spill_loss(outside, small) == pytest.approx(full_price, rel=1e-3)
    assert losses.spill_loss(inside, small) == pytest.approx(full_price / 10, rel=1e-3)
    assert losses.spill_loss(inside, small / 10) == pytest.approx(full_price / 10, rel=1e-3)


def test_the_gradient_penalty_of_a_linear_critic_is_its_squared_weights():
    def critics(pictures):
        score = (jnp.arange(8.0).reshape(1, 2, 2, 2) * pictures).sum((1, 2, 3))
        return Logits(score, score, -score[:, None], jnp.zeros((3, 1)))

    assert losses.gradient_penalty(critics, jnp.ones((3, 2, 2, 2)), jnp.ones((3, 1))) == 140


def test_a_map_is_the_mean_change_of_its_own_labels_pairs_from_the_first_step():
    seen = np.float32([0.1, 0.3, 0.5, 9])[:, None, None, None] * np.ones((1, 128, 128, 1), np.float32)
    changed = np.float32([[1, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 0]])
    maps = EffectMaps.empty(3, 128).updated(changed, seen, lambda x: x, 16)
    assert maps.sums.shape[1] == MAX_SIDE
    np.testing.assert_allclose(maps.of(np.eye(3), 128).mean((1, 2, 3)), [0.2, 0.5, 0], rtol=1e-4)


def test_a_cause_is_free_to_change_the_picture_and_its_close_effect_is_not():
    rng = np.random.default_rng(0)
    cause = rng.integers(0, 2, 4000)
    effect, small = cause ^ (rng.random(4000) < 0.05), rng.integers(0, 2, 4000)
    pixels = 40 * cause[:, None, None, None] + rng.integers(0, 100, (4000, 8, 8, 1))
    pixels[:, 0, 0, 0] += 100 * small
    encoding, codes = Encoding(tuple(map(Binary, "abc"))), np.float32([cause, effect, small]).T
    found = spill_weights(encoding, codes, np.ones(codes.shape, bool), pixels.astype(np.uint8))
    np.testing.assert_allclose(found, [0, 1, 1], atol=0.01)


def test_a_bald_womans_neighbours_are_a_woman_and_a_bald_man_though_the_table_has_a_stray_one():
    encoding = Encoding((Binary("male"), Binary("bald"), Binary("smiling")))
    rows = [[male, bald, smiling] for male, bald in [(0, 0), (1, 0), (1, 1), (0, 1)] for smiling in (0, 1)]
    common = common_rows(encoding, table(rows, [400, 400, 300, 300, 100, 100, 1, 1]))
    found = np.asarray(neighbours(encoding, common, np.float32([[0, 1, 1], [1, 1, 0]])))
    assert sorted(found[:, 0].tolist()) == [[0, 0, 1], [1, 1, 1]]
    assert found[:, 1].tolist() == [[1, 1, 0], [1, 1, 0]]


def test_neighbours_cover_continuous_labels_between_them():
    encoding = Encoding((Continuous("thick", 0, 1, -2, 2), Continuous("bright", 0, 1, -2, 2)))
    found = neighbours(encoding, common_rows(encoding, table([[-1, -1], [2, 2]], 5)), jnp.array([[-1.0, 1.9]]))
    np.testing.assert_array_equal(found[:, 0], [[-1, -1], [2, 2]])


def test_offsets_are_the_log_odds_given_the_other_labels():
    rows = np.repeat([[0, 0], [0, 1], [1, 0], [1, 1]], [900, 100, 300, 700], axis=0).astype(np.float32)
    offsets = fit_offsets(Encoding((Binary("a"), Binary("b"))), rows)(np.array([[0.0, 1], [1, 0]]))
    np.testing.assert_allclose(offsets, np.log([[7, 1 / 9], [1 / 3, 7 / 3]]), atol=0.02)


def test_balancing_evens_out_a_label_up_to_a_limit_and_drops_no_row():
    label, codes = Categorical("c", (0, 1, 2)), table([[0], [1], [2]], [600, 200, 2])
    rows = balanced_rows((label,), codes)
    assert np.bincount(codes[rows, 0].astype(int)).tolist() == [600, 600, 2 * MAX_REPEATS]
    assert set(rows) == set(range(len(codes)))


def test_a_balanced_feed_keeps_images_with_their_labels_and_leaves_out_the_held_out():
    codes, order = table([[0], [1]], [9, 3]), np.arange(12)[::-1]
    images = Images(order.astype(np.uint8), order, np.isin(order, [0, 1, 2, 11]), "")
    feed = Feed.of_images(Dataset((Binary("a"),), codes, images, "", {}), 4, 0, balanced=True)
    assert sorted(feed.epoch("pixels")) == [3, 4, 5, 6, 7, 8, 9, 9, 9, 10, 10, 10]
    np.testing.assert_array_equal(feed.epoch("codes"), codes[feed.epoch("pixels")])


def test_another_value_is_any_other_category_or_a_plausible_number():
    keys, codes = jax.random.split(jax.random.key(0), 3000), jnp.tile(jnp.array([1.0, 2, 10]), (3000, 1))
    others = np.asarray(jax.vmap(MIXED.other_codes)(keys, codes))
    assert set(others[:, 0]) == {0}
    np.testing.assert_allclose(np.bincount(others[:, 1].astype(int)) / 3000, [1 / 3, 1 / 3, 0, 1 / 3], atol=0.03)
    np.testing.assert_allclose(np.quantile(others[:, 2], [0, 0.5, 1]), [6, 10, 14], atol=0.2)
    np.testing.assert_allclose(MIXED.apart(codes[:1], jnp.array([[1.0, 0, 11]])), [[0, 1, 0.5]])


def test_each_kind_of_label_is_encoded_scored_and_predicted():
    codes, outputs = np.array([[1, 2, 13.0]]), np.array([[0.5, 1, 0, 2, 0, 1.0]])
    np.testing.assert_allclose(MIXED.features(codes), [[1, 0, 0, 1, 0, 1.5]])
    expected = [-special.log_expit(0.5), -special.log_softmax([1, 0, 2, 0])[2], np.log1p((0.5 / TOLERANCE) ** 2)]
    np.testing.assert_allclose(MIXED.nll(jnp.asarray(outputs), codes), [expected], rtol=1e-5)
    np.testing.assert_allclose(MIXED.predict(outputs), [[1, 2, 12]])


def test_augmentation_follows_overfitting_and_only_moves_pictures_whose_labels_are_read():
    assert augmentation.adapted(0.3, 0.9) > 0.3 > augmentation.adapted(0.3, 0.2)
    assert (augmentation.adapted(0.0, 0.0), augmentation.adapted(0.8, 1.0)) == pytest.approx((0, 0.8))
    pictures, keys = np.full((200, 16, 16, 3), -0.5, np.float32), jax.random.split(jax.random.key(0), 200)
    pictures[:, 6:10, 6:10, 0] = 0.7
    augment = jax.jit(lambda strength: Augment(strength, np.arange(200) < 20, None)(pictures, keys))
    np.testing.assert_array_equal(augment(0.0)[20:], pictures[20:])
    seen = np.asarray(augment(0.5))
    np.testing.assert_array_equal(np.sort(seen[20:].reshape(180, -1)), np.sort(pictures[20:].reshape(180, -1)))
    assert (seen != pictures)[20:].any((1, 2, 3)).mean() == pytest.approx(0.47, abs=0.1)
    assert (seen[:20] == 0).any((1, 2, 3)).all()
