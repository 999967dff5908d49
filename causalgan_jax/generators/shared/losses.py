"""Losses that more than one recipe uses."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from causalgan_jax.arrays.shapes import ImageNoise, Pictures
from causalgan_jax.stage import Pmean

# Noise far from its prior can draw glasses although the label says none, and then no edit removes them.
PRIOR_WEIGHT = 0.03


def real_loss(logits: Float[Array, "*n"]) -> Float[Array, "*n"]:
    """-log D, for D the sigmoid of a logit: the loss on real images, and a generator's non-saturating loss."""
    return jax.nn.softplus(-logits)


def fake_loss(logits: Float[Array, "*n"]) -> Float[Array, "*n"]:
    """-log(1 - D): the discriminator's loss on generated images."""
    return jax.nn.softplus(logits)


def inversion_loss(photos: Pictures, reconstruction: Pictures, noise: ImageNoise) -> Float[Array, " n"]:
    """The mean absolute error, plus the noise's distance from its prior."""
    return jnp.abs(photos - reconstruction).mean((1, 2, 3)) + PRIOR_WEIGHT * jnp.square(noise).mean(1)


def weights_of(is_counted: Bool[Array, " n"], pmean: Pmean) -> Float[Array, " n"]:
    """Weights that turn a mean over the global batch into a mean over the examples that count."""
    return is_counted / pmean(is_counted.mean()).clip(1e-6)


def gradient_only(surrogate: Array) -> Array:
    """Zero, with the gradient of the surrogate."""
    return surrogate - jax.lax.stop_gradient(surrogate)
