"""Where each label acts, learnt from pairs of pictures that differ in that label alone."""

from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from causalgan_jax.arrays.resizing import resize
from causalgan_jax.arrays.shapes import Pictures, Pixels
from causalgan_jax.labels.encoding import Encoding
from causalgan_jax.stage import Pmean

MAX_SIDE = 64  # of a map
EMA_RATE = 0.32  # of a label's map, if every example of a batch made a pair for that label
BROAD = 0.066  # the mean change of real pixels, from -1 to 1, that a label explains when its spill weight is a half
RIDGE = 1e-3  # a label's one-hot columns are collinear

Heatmaps = Float[Array, "n side side 1"]


class EffectMaps(NamedTuple):
    """For each label, the EMA of the change that another value makes at each pixel."""

    sums: Float[Array, "labels side side 1"]
    weights: Float[Array, "labels 1 1 1"]  # the EMA's bias correction

    @classmethod
    def empty(cls, labels: int, side: int) -> "EffectMaps":
        return cls(jnp.zeros((labels, min(side, MAX_SIDE), min(side, MAX_SIDE), 1)), jnp.zeros((labels, 1, 1, 1)))

    def of(self, amounts: Float[Array, "n labels"], side: int) -> Heatmaps:
        """For each row, the sum of the labels' maps, weighted by these amounts."""
        return resize(jnp.tensordot(amounts, self.sums / self.weights.clip(1e-6), 1), side, "linear")

    def updated(self, changed: Float[Array, "n labels"], change: Heatmaps, pmean: Pmean, batch: int) -> "EffectMaps":
        """`changed` marks each pair's label. `batch` is the number of examples on this device."""
        change = resize(change, self.sums.shape[1], "linear")
        totals = jnp.tensordot(changed.T, change, 1), changed.sum(0)[:, None, None, None]
        sums, pairs = (total / batch for total in pmean(totals))
        return EffectMaps(
            self.sums + EMA_RATE * (sums - pairs * self.sums), self.weights + EMA_RATE * pairs * (1 - self.weights)
        )


def spill_weights(
    encoding: Encoding, codes: Float[np.ndarray, "n labels"], known: Bool[np.ndarray, "n labels"], pixels: Pixels
) -> Float[np.ndarray, " labels"]:
    """Near 1 for a label that explains little of real images, and near 0 for a broad one, which may change them all.

    Pixels are regressed on each label given only those before it in the graph, so that what a cause shares with its
    effects counts for the cause. The generator's own maps would not do: there, lipstick can take the hair from Male.
    """
    features = np.asarray(encoding.features(codes), np.float64)
    observed = known[:, encoding.owner]
    features = observed * (features - (observed * features).sum(0) / observed.sum(0).clip(1))
    targets = np.reshape(pixels, (len(pixels), -1)) / np.float32(127.5)
    lower = np.linalg.cholesky(features.T @ features + RIDGE * np.eye(encoding.width))
    explained = np.square(np.linalg.solve(lower, features.T @ targets)) / len(targets)
    variances = np.add.reduceat(features.var(0), encoding.first) + RIDGE
    breadth = np.sqrt(np.add.reduceat(explained, encoding.first) / variances[:, None]).mean(1)
    return (1 / (1 + (breadth / BROAD) ** 8)).astype(np.float32)


def difference(first: Pictures, second: Pictures) -> Heatmaps:
    """The absolute difference at each pixel, averaged over the channels."""
    return jnp.abs(first - second).mean(-1, keepdims=True)


def blur(maps: Heatmaps) -> Heatmaps:
    window = maps.shape[1] // 16 | 1
    return nn.avg_pool(maps, (window, window), padding="SAME", count_include_pad=False)
