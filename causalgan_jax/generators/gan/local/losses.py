"""The recipe's losses. An example is off the support if the table hardly holds its combination of labels."""

from collections.abc import Callable, Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from causalgan_jax.arrays.shapes import Codes, Features, Pictures
from causalgan_jax.generators.shared.losses import fake_loss, real_loss, weights_of
from causalgan_jax.generators.shared.network import Logits
from causalgan_jax.generators.shared.spill import STRONG_CHANGE, Heatmaps, difference, spill
from causalgan_jax.labels.encoding import Encoding
from causalgan_jax.stage import Pmean

MARGIN_FRACTION = 0.5  # of the log-odds that the other labels give against a value
MAX_MARGIN = 3.0
EFFECT_WEIGHT = 2  # of the effect maps in the mosaic loss
LEADER_WEIGHT = 1.5  # of the distance to a reference that leads, in the same
PEAK_FRACTION = 1 / 3  # for a label whose effect is faint everywhere, this much of its peak counts as strong
LABELER_PENALTY = 0.3  # the labeler's part in the gradient penalty; more would hide small features from it


def conditional_loss(real: Logits, fake: Logits, intervened: Bool[Array, " n"], pmean: Pmean) -> Array:
    """The discriminator's loss given the labels. Intervened examples are left out, or it would reject unseen labels."""
    weights = weights_of(~intervened, pmean)
    return (real_loss(real.realism + real.projection) + weights * fake_loss(fake.realism + fake.projection)).mean()


def unconditional_loss(real: Logits, fake: Logits) -> Array:
    """Its loss without labels, on whole images and patches. Intervened examples count, or they drift in colour."""
    whole = real_loss(real.realism) + fake_loss(fake.realism)
    return whole.mean() + (real_loss(real.patches) + fake_loss(fake.patches)).mean()


def realism_loss(fake: Logits, off_support: Bool[Array, " n"]) -> Array:
    """The generator's non-saturating loss. Off the support the projection is untrained, so it is left out."""
    return real_loss(fake.realism + ~off_support * fake.projection).mean() + real_loss(fake.patches).mean()


def label_loss(
    encoding: Encoding, logits: Features, codes: Codes, offsets: Features, off_support: Bool[Array, " n"]
) -> Float[Array, "n labels"]:
    """The labeler's cross-entropy. Off the support, a value that the other labels make unlikely needs a margin.

    The discriminator resists such a combination, so the generator would settle for the faintest mark that passes.
    """
    margin = off_support[:, None] * (MARGIN_FRACTION * offsets).clip(-MAX_MARGIN, MAX_MARGIN)
    return jnp.maximum(encoding.nll(logits, codes), encoding.nll(logits + margin, codes))


def mosaic_loss(
    pictures: Pictures, references: Sequence[Pictures], effects: Sequence[Heatmaps], leads: Bool[Array, "2 n"]
) -> Float[Array, " n"]:
    """The blurred L1 distance, at each pixel, to the closer of two references with the same noise and common labels.

    A reference is penalised by its `effects`: the maps of where the labels in which it differs usually act.
    Where one reference `leads`, the whole picture is held to that one.
    """
    distances = [difference(pictures, reference) for reference in references]
    to_leader = (leads * jnp.stack([distance.mean((1, 2, 3)) for distance in distances])).sum(0)
    costs = [_blur(distance + EFFECT_WEIGHT * effect) for distance, effect in zip(distances, effects, strict=True)]
    to_closer = jnp.minimum(*costs).mean((1, 2, 3))
    return jnp.where(leads.any(0), LEADER_WEIGHT * to_leader, to_closer)


def spill_loss(change: Heatmaps, effect: Heatmaps) -> Float[Array, " n"]:
    """The change that one label makes, discounted where its `effect` map says that it usually acts."""
    usual_change = _blur(effect)
    strong = (PEAK_FRACTION * usual_change.max((1, 2, 3), keepdims=True)).clip(1e-6, STRONG_CHANGE)
    return spill(change, usual_change, strong)


def gradient_penalty(critics: Callable[[Pictures], Logits], pictures: Pictures, signs: Features) -> Array:
    """The mean of |d score / d picture|^2 (Mescheder, Geiger and Nowozin, 2018), for the sum of all heads.

    The labeler's outputs are summed with random `signs`, so that on average each is penalised on its own.
    """

    def score(pictures: Pictures) -> Array:
        logits = critics(pictures)
        labeler = (logits.labeler * signs).sum(1) / signs.shape[1] ** 0.5
        return (logits.realism + logits.projection + logits.patches.mean(1) + LABELER_PENALTY * labeler).sum()

    return jnp.square(jax.grad(score)(pictures)).sum((1, 2, 3)).mean()


def _blur(maps: Heatmaps) -> Heatmaps:
    window = maps.shape[1] // 16 | 1  # an odd number of pixels
    return nn.avg_pool(maps, (window, window), padding="SAME", count_include_pad=False)
