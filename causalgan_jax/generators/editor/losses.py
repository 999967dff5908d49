"""The editor's losses, each with a value for every image. The rows are whole groups, one after the other."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from causalgan_jax.arrays.fields import Fields
from causalgan_jax.arrays.resizing import resize
from causalgan_jax.generators.editor.features import Stages
from causalgan_jax.generators.editor.groups import GROUP_SIZE
from causalgan_jax.generators.editor.networks import PatchLogits
from causalgan_jax.generators.shared.layers import Maps
from causalgan_jax.generators.shared.losses import fake_loss, real_loss
from causalgan_jax.generators.shared.scaled_layers import halved
from causalgan_jax.generators.shared.spill import Heatmaps

# A label acts where its effect's mean square is above this share of the peak, or anyway above STRONG_EFFECT.
EDGE = 1 / 12
STRONG_EFFECT = 0.015  # so that of two changes the fainter keeps its region
COLOUR_SHARE = 0.25  # of the colours' effect counts towards that, since it is noisier than the backbone's
PIXELS_WEIGHT = 0.5  # of the last stage, beside 1 for each of the backbone's
SIZE_WEIGHT = 0.01  # of an image's own squared change, beside that of the mean
# An effect's mean square is not taken for less than this share of the other stages', nor for less than LEAST_EFFECT.
LEAST_SHARE = 0.1
LEAST_EFFECT = 3e-4
# Of the real effect, in the backbone. An edit is trained on those features, so any others see less of it.
WANTED_STRENGTH = 1.3

PerImage = Float[Array, " n"]
Region = Float[Array, "n 16 16 1"]


class EffectLosses(NamedTuple):
    left: PerImage  # its mean estimates |mean change - effect|^2 / |effect|^2
    strength: PerImage  # likewise the square of the mean change's shortfall along the effect
    shortfall: PerImage  # the square of the image's own, so that no image is left out


def region_of(effects: Stages) -> Region:
    """Near 1 where the real effect acts, and near 0 elsewhere, by the two finest stages."""
    _, _, fine, colours = (jnp.square(effect).mean(-1, keepdims=True) for effect in effects)
    mean_square = fine + COLOUR_SHARE * halved(colours)
    edge = jnp.minimum(EDGE * mean_square.max((1, 2), keepdims=True), STRONG_EFFECT)
    odds = jnp.square(mean_square / (edge + 1e-12))
    return odds / (1 + odds)


def effect_losses(changes: Stages, effects: Stages, region: Region) -> EffectLosses:
    """A squared mean is an image's value times the mean of the others in its group. So scatter is not penalised."""
    # Colours count only in the region. Elsewhere they differ by whatever goes with a label, such as the skin's.
    changes = [*changes[:-1], halved(changes[-1])]
    effects = [*effects[:-1], region * halved(effects[-1])]

    sizes = jnp.stack([_dot(effect, effect) for effect in effects], axis=1)
    scales = _group_mean(sizes + LEAST_SHARE * sizes.mean(1, keepdims=True)) + LEAST_EFFECT
    errors = [change - effect for change, effect in zip(changes, effects, strict=True)]
    mean_errors = jnp.stack([_dot(error, _mean_of_others(error)) for error in errors], axis=1)
    own_sizes = jnp.stack([_dot(change, change) for change in changes], axis=1)
    stage_weights = jnp.array([1, 1, 1, PIXELS_WEIGHT])
    left = jnp.average((mean_errors + SIZE_WEIGHT * own_sizes) / scales, axis=1, weights=stage_weights)

    along = jnp.stack(list(map(_dot, changes, effects)), axis=1)
    realised = (along / scales)[:, :-1].mean(1)
    whole = (sizes / scales)[:, :-1].mean(1)
    lacking = WANTED_STRENGTH * whole - realised
    return EffectLosses(left, lacking * _mean_of_others(lacking), jnp.square(jnp.maximum(whole - realised, 0)))


def spill(change: Heatmaps, region: Region) -> PerImage:
    """The mean change outside the region."""
    return (change * (1 - resize(region, change.shape[1], "linear"))).mean((1, 2, 3))


def variation(fields: Fields) -> PerImage:
    """The total variation of the shading and the paint. With little of it, edges come from the picture itself."""
    steps = [jnp.diff(field, axis=axis) for field in (fields.log_gain, fields.opacity, fields.paint) for axis in (1, 2)]
    return jnp.stack([jnp.abs(step).mean((1, 2, 3)) for step in steps]).sum(0)


def stretch(fields: Fields) -> PerImage:
    """The mean square of the warp's derivatives."""
    side = fields.displacement.shape[1]
    slopes = [side * jnp.diff(fields.displacement, axis=axis) for axis in (1, 2)]
    return jnp.stack([_dot(slope, slope) for slope in slopes]).sum(0)


def realism_loss(on_edits: PatchLogits, region: Region) -> PerImage:
    """Whether the region looks real, and twice as much whether it looks like real images with the new values."""
    return _within(region, real_loss(on_edits.realism) + 2 * real_loss(on_edits.conditional))


def discriminator_loss(on_real: PatchLogits, on_edits: PatchLogits, region: Region) -> PerImage:
    plain = real_loss(on_real.realism) + fake_loss(on_edits.realism)
    conditional = real_loss(on_real.conditional) + fake_loss(on_edits.conditional)
    return _within(region, plain + conditional)


def _within(region: Region, patches: Float[Array, "n 8 8"]) -> PerImage:
    weights = halved(region)[..., 0]
    return (weights * patches).mean((1, 2)) / (weights.mean((1, 2)) + 1e-3)


def _dot(first: Maps, second: Maps) -> PerImage:
    return (first * second).mean((1, 2, 3))


def _group_mean(rows: Float[Array, "n *rest"]) -> Float[Array, "n *rest"]:
    return jnp.repeat(rows.reshape(-1, GROUP_SIZE, *rows.shape[1:]).mean(1), GROUP_SIZE, axis=0)


def _mean_of_others(rows: Float[Array, "n *rest"]) -> Float[Array, "n *rest"]:
    return (GROUP_SIZE * _group_mean(rows) - rows) / (GROUP_SIZE - 1)
