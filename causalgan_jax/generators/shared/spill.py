"""Spill: the change that a label makes outside the region where it acts."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from causalgan_jax.arrays.shapes import Pictures, Pixels
from causalgan_jax.labels.encoding import Encoding

STRONG_CHANGE = 0.06  # for pictures from -1 to 1; where a label usually changes so much, the spill loss is halved
BROAD = 0.066  # the mean change of real pixels, from -1 to 1, that a label explains when its spill weight is a half
RIDGE = 1e-3  # a label's one-hot columns are collinear

Heatmaps = Float[Array, "n side side 1"]


def difference(first: Pictures, second: Pictures) -> Heatmaps:
    """The absolute difference at each pixel, averaged over the channels."""
    return jnp.abs(first - second).mean(-1, keepdims=True)


def spill(change: Heatmaps, usual_change: Heatmaps, strong: ArrayLike = STRONG_CHANGE) -> Float[Array, " n"]:
    """The mean change of each picture, discounted where the label usually acts."""
    return (change / (1 + jnp.square(usual_change / strong))).mean((1, 2, 3))


def spill_weights(
    encoding: Encoding, codes: Float[np.ndarray, "n labels"], known: Bool[np.ndarray, "n labels"], pixels: Pixels
) -> Float[np.ndarray, " labels"]:
    """Near 1 for a label that explains little of real images, and near 0 for a broad one, which may change them all.

    Pixels are regressed on each label given only those before it in the graph, so that what a cause shares with its
    effects counts for the cause.
    """
    features = np.asarray(encoding.features(codes), np.float64)
    observed = known[:, encoding.owner]
    means = (observed * features).sum(0) / observed.sum(0).clip(1)
    features = observed * (features - means)
    targets = np.reshape(pixels, (len(pixels), -1)) / np.float32(127.5)

    # The Cholesky factor makes each feature orthogonal to those before it.
    cholesky = np.linalg.cholesky(features.T @ features + RIDGE * np.eye(encoding.width))
    explained = np.square(np.linalg.solve(cholesky, features.T @ targets)) / len(targets)
    label_variances = np.add.reduceat(features.var(0), encoding.first) + RIDGE
    breadth = np.sqrt(np.add.reduceat(explained, encoding.first) / label_variances[:, None]).mean(1)
    return (1 / (1 + (breadth / BROAD) ** 8)).astype(np.float32)
