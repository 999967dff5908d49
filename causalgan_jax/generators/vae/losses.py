"""The VAE's losses. docs/method.md gives the reason for each."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float

from causalgan_jax.arrays.shapes import Features, Pictures
from causalgan_jax.generators.shared import residual
from causalgan_jax.generators.shared.losses import fake_loss, real_loss, weights_of
from causalgan_jax.generators.shared.network import Logits
from causalgan_jax.generators.shared.spill import Heatmaps, spill
from causalgan_jax.generators.vae.edits import LabelChange
from causalgan_jax.labels.encoding import Encoding
from causalgan_jax.stage import Pmean

SAMPLE_LABELS = 0.7  # the weight of a sample's labels, beside about 1 for an edit's
UNSEEN_LABELS = 0.5  # and that of an edit into a pair of values that the table lacks

PerImage = Float[Array, " n"]


def reconstruction_loss(real: Pictures, drawn: Pictures) -> PerImage:
    """The mean absolute error. Drawing beyond black or white is no error where the real pixel is black or white."""
    is_saturated_alike = (jnp.abs(real) >= 1) & (drawn * real > 1)
    return jnp.where(is_saturated_alike, 0, jnp.abs(drawn - real)).mean((1, 2, 3))


def kl_divergence(
    mean: Float[Array, "n latent"], log_std: Float[Array, "n latent"], vector_size: int, detailed: Bool[Array, " n"]
) -> PerImage:
    """Of the posterior from a standard normal. The detail, which follows the vector, counts only where it is used."""
    kl = (jnp.square(mean) + jnp.exp(2 * log_std) - 1) / 2 - log_std
    return kl[:, :vector_size].sum(1) + detailed * kl[:, vector_size:].sum(1)


def spill_loss(change: Heatmaps, edit: LabelChange, label_weights: Float[ArrayLike, " labels"]) -> Array:
    """The mean spill of the edits, which are half the batch. An edit counts as acting wherever it is strong."""
    weights = ~edit.opposed * (edit.changed @ label_weights)
    smooth_change = residual.blur(jax.lax.stop_gradient(change))
    return 2 * (weights * spill(change, smooth_change)).mean()


def realism_weights(edit: LabelChange, pmean: Pmean) -> PerImage:
    """Which generated pictures the discriminator scores. It would learn to reject an unseen pair, so those are out.

    Perfectly correlated labels have only such edits. Those are scored, since the labeler alone rewards artefacts.
    """
    return weights_of(~edit.unseen | edit.tied, pmean)


def discriminator_loss(on_real: Logits, on_fake: Logits, weights: PerImage) -> Array:
    return (_whole_and_patches(real_loss, on_real) + weights * _whole_and_patches(fake_loss, on_fake)).mean()


def realism_loss(on_fake: Logits, weights: PerImage) -> Array:
    """The generator's non-saturating loss."""
    return (weights * _whole_and_patches(real_loss, on_fake)).mean()


def label_loss(encoding: Encoding, label_outputs: Features, edit: LabelChange, edited: Bool[Array, " n"]) -> Array:
    """The labeler's cross-entropy on edits and samples. In an edit, the changed label has half the weight."""
    # In an unseen pair the labeler still recognises a category, but misreads a number.
    trust = jnp.where(edit.unseen[:, None], UNSEEN_LABELS * encoding.discrete[None, encoding.first], 1)
    # It takes each value of an opposed pair for evidence against the other.
    trust *= ~edit.opposed[:, None]
    equal_share = 1 / len(encoding.labels)
    weights = jnp.where(edited[:, None], trust * (edit.changed + equal_share) / 2, SAMPLE_LABELS * equal_share)
    return (weights * encoding.nll(label_outputs, edit.codes)).sum(1).mean()


def _whole_and_patches(loss: Callable[[Array], Array], logits: Logits) -> PerImage:
    return loss(logits.realism + logits.projection) + loss(logits.patches).mean(1)
