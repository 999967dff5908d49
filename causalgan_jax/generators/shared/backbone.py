"""`gan.backbone`: a loss that matches the samples' moments to those of real images, in a frozen network's features.

No discriminator is trained on these features, so real images pass through the network only once.
"""

import functools
from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float

from causalgan_jax.arrays.resizing import resize
from causalgan_jax.arrays.shapes import Pictures, Pixels, to_pictures
from causalgan_jax.backbones.resnet import Layers, resnet_features
from causalgan_jax.generators.shared.layers import Architecture
from causalgan_jax.generators.shared.losses import gradient_only
from causalgan_jax.stage import Pmean

RIDGE = 0.05  # of the mean variance, in the whitening
MEAN_RATE = 0.03  # of the EMA of the samples' mean
COVARIANCE_RATE = 0.1  # and of their covariance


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
        measure = jax.jit(functools.partial(_raw_moments, arch))
        layers_on_device = jax.device_put(layers)
        averages: Any = None
        for count, chunk in enumerate(chunks):
            if flip and count % 2:
                chunk = chunk[:, :, ::-1]
            moments = jax.tree.map(np.float64, measure(layers_on_device, chunk))
            averages = optax.incremental_update(moments, averages or moments, 1 / (count + 1))

        real = []
        whitening = []
        for mean, mean_square in averages:
            covariance = mean_square - mean[0].T @ mean[0] / mean.shape[1]
            variances, axes = np.linalg.eigh(covariance)
            variances = variances.clip(0)
            regularised = variances + RIDGE * variances.mean() + 1e-9
            real.append(Moments(mean, axes * (variances / regularised) @ axes.T))
            whitening.append(axes / np.sqrt(regularised) @ axes.T)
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
        new_gaps = []
        squared_distance = jnp.zeros(())
        surrogate = jnp.zeros(())  # its gradient is half that of the squared distance
        stages = zip(unit_features(arch, self.layers, pictures), self.real, self.whitening, gaps, strict=True)
        for features, real, whitening, gap in stages:
            white = arch.conv.pointwise(features - real.mean, whitening)
            weighted = weights[:, None, None] * white
            mean = weighted.mean(0, keepdims=True)
            rows = white.shape[0] * white.shape[1]
            products = weighted.reshape(rows, -1).T @ white.reshape(rows, -1)
            batch = pmean(jax.lax.stop_gradient(Moments(mean, products)))
            gap = Moments(
                gap.mean + MEAN_RATE * (batch.mean - gap.mean),
                gap.covariance + COVARIANCE_RATE * (batch.covariance / rows - real.covariance - gap.covariance),
            )
            new_gaps.append(gap)
            squared_distance += jnp.square(gap.mean).mean() + jnp.square(gap.covariance).sum(1).mean()
            surrogate += (gap.mean * mean).mean() + (arch.conv.pointwise(white, gap.covariance) * weighted).mean()
        distance = jnp.sqrt(squared_distance + 1e-12)
        return distance + gradient_only(surrogate) / distance, new_gaps


def unit_features(arch: Architecture, layers: Layers, pictures: Pictures) -> list[Float[Array, "n places channels"]]:
    """Of the pictures at the architecture's size. Each place's features are scaled to unit length."""
    stages = resnet_features(layers, resize(pictures, arch.size, "linear").astype(arch.dtype), arch.conv)
    flat = (x.reshape(len(x), -1, x.shape[-1]).astype(jnp.float32) for x in stages)
    return [x * jax.lax.rsqrt(jnp.square(x).sum(-1, keepdims=True) + 1e-6) for x in flat]


def _raw_moments(arch: Architecture, layers: Layers, pixels: Pixels) -> list[Moments]:
    """With the mean square in place of the covariance."""
    return [
        Moments(x.mean(0, keepdims=True), jnp.einsum("npc,npd->cd", x, x) / (x.shape[0] * x.shape[1]))
        for x in unit_features(arch, layers, to_pictures(pixels))
    ]
