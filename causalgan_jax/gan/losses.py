"""The GAN's losses, for each example. `D` is the sigmoid of a logit."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from causalgan_jax.arrays.shapes import Pictures

Scores = Float[Array, "*n"]


def real_loss(logits: Scores) -> Scores:
    """-log D: the discriminator's loss on real images, and the non-saturating loss of a generator."""
    return jax.nn.softplus(-logits)


def fake_loss(logits: Scores) -> Scores:
    """-log(1 - D): the discriminator's loss on generated images."""
    return jax.nn.softplus(logits)


def log_ratio_loss(logits: Scores) -> Scores:
    """log((1 - D) / D): the generator's realism term in the paper."""
    return -logits


def mosaic_distance(
    pictures: Pictures, neighbours: Float[Array, "neighbours n side side channels"]
) -> Float[Array, " n"]:
    """How far each picture is from being pieced together out of the same noise's pictures for nearby labels.

    No real picture shows an unseen combination, and a generator left free would win the labeler with a garish mark.
    A bald man's scalp above a woman's face costs nothing here, whereas a mark that neither of them has does.
    """
    window = pictures.shape[1] // 16 | 1
    apart = jnp.abs(pictures[None] - neighbours).mean(-1, keepdims=True)
    return nn.avg_pool(apart, (window, window), padding="SAME").min(0).mean((1, 2, 3))


def generator_loss(realism: Scores, labeler: Scores, anti_labeler: Scores, k: float | Array) -> Scores:
    """realism + CE(labeler) - k CE(anti-labeler).

    With `log_ratio_loss`, k = 1 and optimal critics, its mean is KL(Pg(l, x) || Pr(l, x)), less a term
    that is zero when the controller's labels follow the data.
    """
    return realism + labeler - k * anti_labeler
