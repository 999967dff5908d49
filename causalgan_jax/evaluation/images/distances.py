"""Distances between two sets of feature vectors. No table of all pairs is ever held whole."""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Float, Int

from causalgan_jax.errors import DataError

Embeddings = Float[np.ndarray, "_ dim"]

_PAIRS_PER_BLOCK = 2**22  # 32 MiB of float64


def frechet_distance(a: Embeddings, b: Embeddings) -> float:
    """|mean_a - mean_b|^2 + tr(A + B - 2 (A B)^(1/2)), where A and B are the covariances.

    Small sets score too high, so compare only at equal sample counts.
    """
    a, b = _checked(a, b, at_least=2)
    return _frechet(a.mean(0), _root_of_points(a), b.mean(0), _root_of_points(b))


def frechet_between(
    mean_a: np.ndarray, covariance_a: np.ndarray, mean_b: np.ndarray, covariance_b: np.ndarray
) -> float:
    return _frechet(mean_a, _root(covariance_a), mean_b, _root(covariance_b))


def _frechet(mean_a: np.ndarray, root_a: np.ndarray, mean_b: np.ndarray, root_b: np.ndarray) -> float:
    # These singular values sum to tr (A B)^(1/2), and stay real when a covariance is singular.
    cross_trace = np.linalg.norm(root_a.T @ root_b, "nuc")
    covariance_term = np.sum(root_a**2) + np.sum(root_b**2) - 2 * cross_trace
    mean_term = np.sum((mean_a - mean_b) ** 2)
    return max(float(mean_term + covariance_term), 0.0)


def kernel_distance(a: Embeddings, b: Embeddings) -> float:
    """The squared maximum mean discrepancy under k(x, y) = (x.y / dim + 1)^3, over all pairs.

    The estimate is unbiased at any sample count, so it can be negative.
    """
    a, b = _checked(a, b, at_least=2)
    return _mean_kernel_within(a) + _mean_kernel_within(b) - 2 * _kernel_sum(a, b) / (len(a) * len(b))


def precision_recall(real: Embeddings, generated: Embeddings, k: int = 3) -> tuple[float, float]:
    """The share of generated points that lie among the real ones, and the reverse.

    A point lies among a set if it is no further from some member than that member's k-th neighbour is.
    """
    if k < 1:
        raise DataError(f"k={k} gives no neighbour to measure by; use 1 or more.")
    real, generated = _checked(real, generated, at_least=k + 1)
    return _share_among(generated, real, k), _share_among(real, generated, k)


def nearest(queries: Embeddings, pool: Embeddings) -> tuple[Int[np.ndarray, " n"], Float[np.ndarray, " n"]]:
    """For each query, the index of the closest row of the pool and the Euclidean distance to it."""
    queries, pool = _checked(queries, pool, at_least=1)
    indices = np.concatenate([block.argmin(axis=1) for block in _squared_distances(queries, pool)])
    # Measured again by subtraction, so that a copy is at exactly zero.
    return indices, np.linalg.norm(queries - pool[indices], axis=1)


def _checked(a: Embeddings, b: Embeddings, *, at_least: int) -> tuple[Embeddings, Embeddings]:
    """Both sets in float64: every distance here is a small difference of large sums."""
    a = np.asarray(a, np.float64)
    b = np.asarray(b, np.float64)
    if a.ndim != 2 or a.shape[1:] != b.shape[1:]:
        raise DataError(f"Features of shapes {a.shape} and {b.shape} do not match; pass two [n, dim] arrays.")
    if min(len(a), len(b)) < at_least:
        raise DataError(f"Sets of {len(a)} and {len(b)} are too small; use at least {at_least} in each.")
    if not (np.isfinite(a).all() and np.isfinite(b).all()):
        raise DataError("The features hold NaN or infinity; check the network that made them.")
    return a, b


def _root(covariance: Float[np.ndarray, "dim dim"]) -> Float[np.ndarray, "dim dim"]:
    """A matrix R for which R R^T is the covariance."""
    variances, axes = np.linalg.eigh(np.atleast_2d(covariance))
    return axes * np.sqrt(np.maximum(variances, 0))


def _root_of_points(points: Embeddings) -> Float[np.ndarray, "dim rank"]:
    """With fewer points than dimensions, the centred points are themselves the smaller root."""
    count, dim = points.shape
    if count > dim:
        return _root(np.cov(points, rowvar=False))
    return (points - points.mean(0)).T / (count - 1) ** 0.5


def _row_blocks(rows: Embeddings, *, columns: int) -> Iterator[Embeddings]:
    size = max(1, _PAIRS_PER_BLOCK // columns)
    for start in range(0, len(rows), size):
        yield rows[start : start + size]


def _kernel_sum(a: Embeddings, b: Embeddings) -> float:
    total = 0.0
    for rows in _row_blocks(a, columns=len(b)):
        base = rows @ b.T / a.shape[1] + 1
        total += float(np.vdot(base * base, base))
    return total


def _mean_kernel_within(points: Embeddings) -> float:
    count, dim = points.shape
    with_itself = float(np.sum((np.sum(points**2, axis=1) / dim + 1) ** 3))
    return (_kernel_sum(points, points) - with_itself) / (count * (count - 1))


def _squared_distances(queries: Embeddings, pool: Embeddings) -> Iterator[Float[np.ndarray, "block pool"]]:
    pool_norms = np.einsum("nd,nd->n", pool, pool)
    for rows in _row_blocks(queries, columns=len(pool)):
        yield np.sum(rows**2, axis=1, keepdims=True) + pool_norms - 2 * rows @ pool.T


def _share_among(points: Embeddings, members: Embeddings, k: int) -> float:
    # Each member is its own neighbour number 0. Without the copy, a view would keep the whole block in memory.
    squared_radii = np.concatenate(
        [np.partition(block, k, axis=1)[:, k].copy() for block in _squared_distances(members, members)]
    )
    # Repeated images give radii of zero, which rounding must not turn into a miss.
    squared_radii += 1e-12 * np.sum(members**2, axis=1)
    inside = sum((block <= squared_radii).any(axis=1).sum() for block in _squared_distances(points, members))
    return float(inside / len(points))
