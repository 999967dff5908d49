import itertools
import tracemalloc

import numpy as np
import pytest
import scipy.linalg
from scipy.spatial.distance import cdist

from causalgan_jax.errors import DataError
from causalgan_jax.evaluation.images import distances
from causalgan_jax.evaluation.images.distances import frechet_distance, kernel_distance, nearest, precision_recall


@pytest.fixture
def sets(monkeypatch):
    """Two unlike sets, and blocks so small that each needs several, the last one short."""
    monkeypatch.setattr(distances, "_PAIRS_PER_BLOCK", 300)
    rng = np.random.default_rng(0)
    return rng.normal(size=(41, 4)), rng.normal(size=(53, 4)) @ rng.normal(size=(4, 4)) + 0.5


def test_frechet_distance_of_a_shifted_and_scaled_copy(sets):
    a, _ = sets
    moved = 3 * (a - a.mean(axis=0)) + a.mean(axis=0) + [1, 2, 0, 0]
    assert frechet_distance(a, moved) == pytest.approx(5 + (3 - 1) ** 2 * a.var(axis=0, ddof=1).sum())


def test_frechet_distance_agrees_with_the_matrix_square_root(sets):
    a, b = sets
    cov_a = np.cov(a.T)
    cov_b = np.cov(b.T)
    spread = np.trace(cov_a + cov_b - 2 * scipy.linalg.sqrtm(cov_a @ cov_b).real)
    assert frechet_distance(a, b) == pytest.approx(np.sum((a.mean(0) - b.mean(0)) ** 2) + spread)


def test_frechet_distance_with_fewer_points_than_dimensions():
    a = np.random.default_rng(0).normal(size=(5, 30))
    assert 0 <= frechet_distance(a, a) < 1e-9
    assert frechet_distance(a, a + 2) == pytest.approx(30 * 2**2)


def test_kernel_distance_agrees_with_sums_over_pairs(sets):
    a, b = sets

    def mean_kernel(pairs):
        return np.mean([(x @ y / 4 + 1) ** 3 for x, y in pairs])

    within = mean_kernel(itertools.combinations(a, 2)) + mean_kernel(itertools.combinations(b, 2))
    assert kernel_distance(a, b) == pytest.approx(within - 2 * mean_kernel(itertools.product(a, b)))


def test_kernel_distance_averages_to_zero_over_all_draws_from_one_distribution():
    points = np.array([[0.0, 1.0], [2.0, -1.0], [0.5, 3.0]])
    draws = [points[list(rows)] for rows in itertools.product(range(3), repeat=2)]
    estimates = [kernel_distance(a, b) for a in draws for b in draws]
    assert np.std(estimates) > 1
    assert np.mean(estimates) == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize("k", [1, 3])
def test_precision_and_recall_agree_with_brute_force(sets, k):
    def share(points, members):
        radii = np.sort(cdist(members, members), axis=1)[:, k]
        return (cdist(points, members) <= radii).any(axis=1).mean()

    real, generated = sets
    assert precision_recall(real, generated, k) == (share(generated, real), share(real, generated))


def test_a_generator_that_repeats_one_real_image_is_precise_and_recalls_only_that(sets):
    real, _ = sets
    for image in real:
        assert precision_recall(real, np.tile(image, (10, 1))) == (1, 1 / len(real))


def test_nearest_agrees_with_brute_force_and_finds_copies_at_zero(sets):
    queries, pool = sets
    queries[7] = pool[20]
    indices, gaps = nearest(queries, pool)
    np.testing.assert_array_equal(indices, cdist(queries, pool).argmin(axis=1))
    np.testing.assert_allclose(gaps, cdist(queries, pool).min(axis=1))
    assert (indices[7], gaps[7]) == (20, 0)


@pytest.mark.parametrize("measure", [kernel_distance, precision_recall, nearest])
def test_memory_stays_far_below_a_table_of_all_pairs(monkeypatch, measure):
    monkeypatch.setattr(distances, "_PAIRS_PER_BLOCK", 10_000)
    a, b = np.random.default_rng(0).normal(size=(2, 1000, 2))
    tracemalloc.start()
    try:
        measure(a, b)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 1000 * 1000 * 8 / 10


@pytest.mark.parametrize("measure", [frechet_distance, kernel_distance, precision_recall, nearest])
@pytest.mark.parametrize(
    ("other", "complaint"),
    [(np.ones((5, 3)), "do not match"), (np.ones((0, 2)), "too small"), (np.full((5, 2), np.nan), "NaN")],
)
def test_unusable_features_are_refused(measure, other, complaint):
    with pytest.raises(DataError, match=complaint):
        measure(np.ones((5, 2)), other)
