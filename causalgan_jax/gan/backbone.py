"""`gan.backbone`: samples are drawn towards the moments that real images have in a frozen network's features.

The features are matched and not fought over, as by a discriminator, so real images pass through the network only once.
"""

import functools
from collections.abc import Iterable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float

from causalgan_jax.arrays.shapes import Pictures, Pixels, to_pictures
from causalgan_jax.backbones.resnet import Layers, resnet_features
from causalgan_jax.gan.layers import Architecture
from causalgan_jax.stage import Pmean

RIDGE = 0.05  # of the mean variance, in the whitening
MEAN_RATE, COVARIANCE_RATE = 0.03, 0.1


class Moments(NamedTuple):
    """Of one stage's features."""

    mean: Float[Array, "1 places channels"]
    covariance: Float[Array, "channels channels"]  # over all places


class Backbone(NamedTuple):
    """The network, and for each stage the real images' mean, their whitening, and their covariance after it."""

    layers: Layers
    real: list[Moments]
    whitening: list[Float[Array, "channels channels"]]

    @classmethod
    def measured(cls, layers: Layers, arch: Architecture, chunks: Iterable[Pixels], *, flip: bool) -> "Backbone":
        """From chunks of real images, all of one size. With `flip`, every other one is mirrored."""
        measure, on_device = jax.jit(functools.partial(_raw_moments, arch)), jax.device_put(layers)
        averages: list[Moments] = []
        for count, chunk in enumerate(chunks):
            found = jax.tree.map(np.float64, measure(on_device, chunk[:, :, ::-1] if flip and count % 2 else chunk))
            averages = optax.incremental_update(found, averages or found, 1 / (count + 1))  # type: ignore[assignment]
        real, whitening = [], []
        for mean, square in averages:
            variances, axes = np.linalg.eigh(square - mean[0].T @ mean[0] / mean.shape[1])
            variances = variances.clip(0)
            floored = variances + RIDGE * variances.mean() + 1e-9
            real.append(Moments(mean, axes * (variances / floored) @ axes.T))
            whitening.append(axes / np.sqrt(floored) @ axes.T)
        return cls(layers, *jax.tree.map(lambda array: array.astype(np.float32), (real, whitening)))

    def no_gaps(self) -> list[Moments]:
        return jax.tree.map(jnp.zeros_like, self.real)

    def loss(
        self, gaps: list[Moments], arch: Architecture, pictures: Pictures, weights: Float[Array, " n"], pmean: Pmean
    ) -> tuple[Array, list[Moments]]:
        """The distance of the moments from the real ones, and the EMA of their `gaps` after this batch.

        A batch is too small to have moments of its own. So the distance is that of the EMA, and the batch gives only
        its gradient. The pictures' `weights` average 1 over all devices.
        """
        updated, square, slope = [], jnp.zeros(()), jnp.zeros(())
        stages = zip(_features(arch, self.layers, pictures), self.real, self.whitening, gaps, strict=True)
        for features, real, whitening, gap in stages:
            white = arch.conv.pointwise(features - real.mean, whitening)
            weighted = weights[:, None, None] * white
            mean, rows = weighted.mean(0, keepdims=True), white.shape[0] * white.shape[1]
            batch = pmean(jax.lax.stop_gradient(Moments(mean, weighted.reshape(rows, -1).T @ white.reshape(rows, -1))))
            gap = Moments(
                gap.mean + MEAN_RATE * (batch.mean - gap.mean),
                gap.covariance + COVARIANCE_RATE * (batch.covariance / rows - real.covariance - gap.covariance),
            )
            updated.append(gap)
            square += jnp.square(gap.mean).mean() + jnp.square(gap.covariance).sum(1).mean()
            slope += (gap.mean * mean).mean() + (arch.conv.pointwise(white, gap.covariance) * weighted).mean()
        distance = jnp.sqrt(square + 1e-12)
        return distance + (slope - jax.lax.stop_gradient(slope)) / distance, updated


def _features(arch: Architecture, layers: Layers, pictures: Pictures) -> list[Float[Array, "n places channels"]]:
    """Each place's features are scaled to unit length."""
    stages = resnet_features(layers, pictures.astype(arch.dtype), arch.conv)
    flat = (x.reshape(len(x), -1, x.shape[-1]).astype(jnp.float32) for x in stages)
    return [x * jax.lax.rsqrt(jnp.square(x).sum(-1, keepdims=True) + 1e-6) for x in flat]


def _raw_moments(arch: Architecture, layers: Layers, pixels: Pixels) -> list[Moments]:
    """With the mean square in place of the covariance."""
    return [
        Moments(x.mean(0, keepdims=True), jnp.einsum("npc,npd->cd", x, x) / (x.shape[0] * x.shape[1]))
        for x in _features(arch, layers, to_pictures(pixels))
    ]
