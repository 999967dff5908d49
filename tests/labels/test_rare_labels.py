import jax.numpy as jnp
import numpy as np
import pytest

from causalgan_jax.data.dataset import Dataset, Images
from causalgan_jax.gan.losses import mosaic_distance
from causalgan_jax.labels.balance import MAX_REPEATS, balanced_rows
from causalgan_jax.labels.encoding import Encoding
from causalgan_jax.labels.kinds import Binary, Categorical, Continuous
from causalgan_jax.labels.neighbours import fit_neighbours
from causalgan_jax.training.feed import Feed

PEOPLE = Encoding((Binary("male"), Binary("bald"), Binary("smiling")))


def table(rows, counts):
    return np.repeat(np.array(rows, np.float32), counts, axis=0)


@pytest.fixture(scope="module")
def neighbours():
    rows = [[male, bald, smiling] for male, bald in [(0, 0), (1, 0), (1, 1), (0, 1)] for smiling in (0, 1)]
    return fit_neighbours(PEOPLE, table(rows, [400, 400, 300, 300, 100, 100, 1, 1]))


@pytest.mark.parametrize("smiling", [0, 1])
def test_a_bald_womans_neighbours_are_a_woman_and_a_bald_man_though_the_table_has_a_stray_one(neighbours, smiling):
    found = neighbours(jnp.array([[0.0, 1, smiling]]))[:, 0]
    assert sorted(found.tolist()) == [[0, 0, smiling], [1, 1, smiling]]


def test_a_common_row_is_its_own_neighbour(neighbours):
    common = np.array([[0, 0, 1], [1, 1, 0], [1, 0, 1]], np.float32)
    np.testing.assert_array_equal(neighbours(common), [common, common])


def test_neighbours_cover_continuous_labels_between_them():
    encoding = Encoding((Continuous("thick", 0, 1, -2, 2), Continuous("bright", 0, 1, -2, 2)))
    found = fit_neighbours(encoding, table([[-1, -1], [2, 2]], 5))(jnp.array([[-1.0, 1.9]]))
    np.testing.assert_array_equal(found[:, 0], [[-1, -1], [2, 2]])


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


def test_a_mosaic_pays_only_for_its_seam_and_a_foreign_colour_pays_everywhere():
    neighbours = np.stack([np.full((2, 32, 32, 3), level, np.float32) for level in (-0.5, 0.5)])
    pictures = np.ones((2, 32, 32, 3), np.float32)
    pictures[0] = np.concatenate([neighbours[0, 0, :16], neighbours[1, 0, 16:]])
    inside = 94 / 96  # the share of 3x3 windows that lies within the picture, along one axis
    np.testing.assert_allclose(mosaic_distance(pictures, neighbours), [2 / 32 / 3 * inside, 0.5 * inside**2], rtol=1e-4)
