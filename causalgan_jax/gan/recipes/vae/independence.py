"""Keeping the latent independent of the labels. What a latent knew of a label, no edit of that label could change."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from causalgan_jax.arrays.shapes import Features
from causalgan_jax.labels.encoding import Encoding, thinned
from causalgan_jax.stage import Pmean

RATE = 0.03
RIDGE = 1e-3  # a label's one-hot columns are collinear

Covariance = Float[Array, "features latent"]


def label_whitening(encoding: Encoding, codes: Float[np.ndarray, "rows labels"]) -> Float[np.ndarray, "f f"]:
    """The matrix that makes the labels' features uncorrelated, with a variance of one."""
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(np.asarray(encoding.features(thinned(codes))).T, ddof=0)))
    return (axes / np.sqrt(variances + RIDGE) @ axes.T).astype(np.float32)


def loss(running: Covariance, labels: Features, latents: Float[Array, "n latent"], pmean: Pmean) -> tuple[Array, Array]:
    """2 sqrt(1 + v) - 2, for v the latents' variance that the whitened labels explain, and the next `running` EMA.

    One batch would show chance correlations. So v is that of the EMA, and the batch gives only its gradient. The root
    bounds that gradient: with the EMA's lag, a steeper one makes the latents swing ever wider.
    """
    covariance = (labels - pmean(labels.mean(0, keepdims=True))).T @ latents / len(latents)
    root, slope = jnp.sqrt(1 + jnp.square(running).sum()), (running * covariance).sum()
    value = 2 * (root - 1 + (slope - jax.lax.stop_gradient(slope)) / root)
    return value, running + RATE * (pmean(covariance) - running)
