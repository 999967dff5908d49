"""Keeping the latent independent of the labels. What a latent knew of a label, no edit of that label could change."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from causalgan_jax.arrays.shapes import Features
from causalgan_jax.generators.shared.losses import gradient_only
from causalgan_jax.labels.encoding import Encoding, thinned
from causalgan_jax.stage import Pmean

RATE = 0.03  # of the EMA of the covariance between labels and latents
RIDGE = 1e-3  # a label's one-hot columns are collinear

Covariance = Float[Array, "features latent"]


def label_whitening(encoding: Encoding, codes: Float[np.ndarray, "rows labels"]) -> Float[np.ndarray, "f f"]:
    """The matrix that makes the labels' features uncorrelated, with a variance of one."""
    features = np.asarray(encoding.features(thinned(codes)))
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(features.T, ddof=0)))
    return (axes / np.sqrt(variances + RIDGE) @ axes.T).astype(np.float32)


def loss(running: Covariance, labels: Features, latents: Float[Array, "n latent"], pmean: Pmean) -> tuple[Array, Array]:
    """2 sqrt(1 + v) - 2, for v the latents' variance that the whitened labels explain, and the next `running` EMA.

    One batch would show chance correlations. So v is that of the EMA, and the batch gives only its gradient. The root
    bounds that gradient: with the EMA's lag, a steeper one makes the latents swing ever wider.
    """
    covariance = (labels - pmean(labels.mean(0, keepdims=True))).T @ latents / len(latents)
    root = jnp.sqrt(1 + jnp.square(running).sum())
    value = 2 * (root - 1 + gradient_only((running * covariance).sum()) / root)
    return value, running + RATE * (pmean(covariance) - running)
