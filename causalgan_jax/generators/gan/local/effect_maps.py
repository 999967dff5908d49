"""Where each label acts, learnt from pairs of pictures that differ in that label alone."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from causalgan_jax.arrays.resizing import resize
from causalgan_jax.generators.shared.spill import Heatmaps
from causalgan_jax.stage import Pmean

MAX_SIDE = 64  # of a map
EMA_RATE = 0.32  # of a label's map, if every example of a batch made a pair for that label


class EffectMaps(NamedTuple):
    """For each label, the EMA of the change that another value makes at each pixel."""

    sums: Float[Array, "labels side side 1"]
    weights: Float[Array, "labels 1 1 1"]  # the EMA's bias correction

    @classmethod
    def empty(cls, labels: int, side: int) -> "EffectMaps":
        side = min(side, MAX_SIDE)
        return cls(jnp.zeros((labels, side, side, 1)), jnp.zeros((labels, 1, 1, 1)))

    def of(self, amounts: Float[Array, "n labels"], side: int) -> Heatmaps:
        """For each row, the sum of the labels' maps, weighted by these amounts."""
        maps = self.sums / self.weights.clip(1e-6)
        return resize(jnp.tensordot(amounts, maps, 1), side, "linear")

    def updated(self, changed: Float[Array, "n labels"], change: Heatmaps, pmean: Pmean, batch: int) -> "EffectMaps":
        """`changed` marks each pair's label. `batch` is the number of examples on this device."""
        change = resize(change, self.sums.shape[1], "linear")
        total_change = jnp.tensordot(changed.T, change, 1)
        pair_count = changed.sum(0)[:, None, None, None]
        total_change, pair_count = pmean((total_change, pair_count))
        mean_change = total_change / batch
        pair_share = pair_count / batch
        return EffectMaps(
            sums=self.sums + EMA_RATE * (mean_change - pair_share * self.sums),
            weights=self.weights + EMA_RATE * pair_share * (1 - self.weights),
        )
