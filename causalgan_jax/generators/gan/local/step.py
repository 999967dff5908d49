"""The training step. docs/method.md gives the reason for each loss."""

import functools
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from causalgan_jax.arrays.shapes import Features, ImageNoise, Pictures
from causalgan_jax.generators.gan.local import augmentation, interventions, losses
from causalgan_jax.generators.gan.local.effect_maps import EffectMaps
from causalgan_jax.generators.shared.network import Logits
from causalgan_jax.generators.shared.recipe import (
    LABELER_WEIGHT,
    Losses,
    Setup,
    SharedCriticsRecipe,
    adam_without_momentum,
    latest_generator,
    update_ema,
)
from causalgan_jax.generators.shared.spill import difference
from causalgan_jax.labels.context import Offsets, fit_offsets
from causalgan_jax.stage import Batch, Metrics, Stage, Tree, apply_gradients, stream

# The weights in the generator's loss, beside 1 for realism.
LABEL_WEIGHT = 6
MOSAIC_WEIGHT = 25
SPILL_WEIGHT = 48
MOMENTS_WEIGHT = 15

# The spill's weight rises from zero between these steps, so that labels first find where they act.
SPILL_STEPS = 1000, 3000
PENALTY_EVERY = 8  # steps between gradient penalties, whose weight is that many times higher, as in StyleGAN2


class Inputs(NamedTuple):
    """All that a step draws before its forward pass."""

    real: Pictures  # already augmented
    noise: ImageNoise
    labels: interventions.FakeLabels
    augment: augmentation.Augment
    real_features: Features  # for the discriminator
    fake_features: Features


class Statistics(NamedTuple):
    """What is estimated from the data before training."""

    offsets: Offsets
    common_rows: interventions.Table
    spill_weights: Float[ArrayLike, " labels"]


class LocalRecipe(SharedCriticsRecipe):
    def init(self, key: Array) -> Tree:
        state = super().init(key)
        state["effect_maps"] = EffectMaps.empty(len(self.encoding.labels), self.generator.architecture.size)
        if self.setup.augment:
            state["augmentation"] = jnp.zeros(())
        return state

    def step(self, state: Tree, batch: Batch) -> tuple[Tree, Metrics]:
        inputs = self.draw_inputs(state, batch)
        state, metrics = self.optimizers.update(state, functools.partial(self.forward, state, batch, inputs))
        if self.setup.network.gradient_penalty:
            is_due = batch.step % PENALTY_EVERY == PENALTY_EVERY - 1
            state["critics"] = jax.lax.cond(is_due, self.regularise, lambda *_: state["critics"], state, batch, inputs)
        return update_ema(state, batch.step), metrics

    def draw_inputs(self, state: Tree, batch: Batch) -> Inputs:
        statistics: Statistics = batch.frozen.statistics
        labels = interventions.fake_labels(self.setup, batch, statistics.offsets.centre, statistics.common_rows)
        augment = augmentation.Augment.draw(stream(batch.keys, 4), state.get("augmentation"))
        real = self.setup.real_pictures(batch, stream(batch.keys, 0))
        known = augment.label_weights * batch.data["known"]
        return Inputs(
            real=augment(real, stream(batch.keys, 5)),
            noise=self.generator.draw_noise(stream(batch.keys, 2)),
            labels=labels,
            augment=augment,
            real_features=self.projected_features(batch, batch.data["codes"], known),
            fake_features=self.projected_features(batch, labels.codes, known),
        )

    def forward(self, state: Tree, batch: Batch, inputs: Inputs, g_vars: Tree, c_vars: Tree) -> Losses:
        statistics: Statistics = batch.frozen.statistics
        labels = inputs.labels
        pmean = self.setup.pmean
        n = len(inputs.real)

        # Each intervened example gets a partner with one label changed. Both use the batch's statistics: with the
        # running ones, the generator could evade the spill loss by rescaling its weights.
        noise = jnp.concatenate([inputs.noise, inputs.noise[labels.rows]])
        features = self.encoding.features(jnp.concatenate([labels.codes, labels.paired_codes]))
        pictures, g_new = self.generator.apply(g_vars, noise, features, pmean, n, mutable="state")
        fake = pictures[:n]
        change = difference(pictures[:n][labels.rows], pictures[n:])

        on_real, c_new = self.critics.apply(c_vars, inputs.real, inputs.real_features, mutable="state")
        augmented_fake = inputs.augment(fake, stream(batch.keys, 6))
        on_fake, _ = self.critics.apply(c_vars, augmented_fake, inputs.fake_features, mutable="state")

        label_weights = inputs.augment.label_weights
        real_labels = batch.data | {"known": label_weights * batch.data["known"]}
        label_losses = losses.label_loss(
            self.encoding, on_fake.labeler, labels.codes, statistics.offsets(labels.codes), labels.off_support
        )
        spills = losses.spill_loss(change, state["effect_maps"].of(labels.changed, fake.shape[1]))
        metrics = {
            "discriminator": losses.conditional_loss(on_real, on_fake, labels.intervened, pmean),
            "labeler": self.encoding.known_nll(on_real.labeler + statistics.offsets(batch.data["codes"]), real_labels),
            "generator_realism": losses.realism_loss(on_fake, labels.off_support),
            "generator_labels": (label_weights * label_losses).mean(),
            "spill": (labels.changed @ statistics.spill_weights * spills).sum() * interventions.EVERY / n,
        }
        spill_weight = jnp.interp(batch.step, jnp.array(SPILL_STEPS), jnp.array([0, SPILL_WEIGHT]))
        generator_loss = (
            metrics["generator_realism"]
            + LABEL_WEIGHT * metrics["generator_labels"]
            + MOSAIC_WEIGHT * self.mosaic_losses(state, statistics, inputs, fake).sum() / n
            + spill_weight * metrics["spill"]
        )
        critics_loss = (
            metrics["discriminator"] + losses.unconditional_loss(on_real, on_fake) + LABELER_WEIGHT * metrics["labeler"]
        )

        updates = {
            "generator_state": g_new["state"],
            "critics_state": c_new["state"],
            "effect_maps": state["effect_maps"].updated(labels.changed, change, pmean, n),
        }
        if self.setup.backbone:
            metrics["moments"], updates["moment_gaps"] = self.setup.moments_loss(state, batch, fake)
            generator_loss += MOMENTS_WEIGHT * metrics["moments"]
        if self.setup.augment:
            metrics["overfitting"] = pmean(jnp.sign(on_real.realism + on_real.projection).mean())
            metrics["augmentation"] = state["augmentation"]
            updates["augmentation"] = augmentation.adapted(state["augmentation"], metrics["overfitting"])
        return Losses(generator_loss, critics_loss, updates, metrics)

    def mosaic_losses(
        self, state: Tree, statistics: Statistics, inputs: Inputs, fake: Pictures
    ) -> Float[Array, " rows"]:
        """Zero on the support. The references are drawn from the state's weights, so no gradient reaches them."""
        labels = inputs.labels
        rows = labels.rows
        references = []
        effects = []
        for neighbour in labels.neighbours:
            references.append(self.generator.draw(latest_generator(state), inputs.noise[rows], neighbour))
            distances = self.encoding.apart(neighbour, labels.codes[rows])
            effects.append(state["effect_maps"].of(distances, fake.shape[1]))
        is_broad = jnp.less(statistics.spill_weights, 0.5)
        leads = interventions.leaders(self.encoding, statistics.offsets.centre, is_broad, labels)
        return labels.off_support[rows] * losses.mosaic_loss(fake[rows], references, effects, leads)

    def regularise(self, state: Tree, batch: Batch, inputs: Inputs) -> Tree:
        """The critics after an update by R1 and R2 alone."""
        fake = self.generator.draw(latest_generator(state), inputs.noise, inputs.labels.codes)
        pictures = jnp.concatenate([inputs.real, inputs.augment(fake, stream(batch.keys, 6))])
        features = jnp.concatenate([inputs.real_features, inputs.fake_features])
        signs = jax.vmap(lambda key: jax.random.rademacher(key, (self.encoding.width,)))(stream(batch.keys, 7))
        # The squared gradient that tells two pictures apart falls as the number of pixels grows.
        weight = PENALTY_EVERY * self.setup.network.gradient_penalty * (fake.shape[1] / 32) ** 2

        def penalty(params: Tree) -> Array:
            def critics(pictures: Pictures) -> Logits:
                return cast(Logits, self.critics.apply({"params": params}, pictures, features))

            return weight * losses.gradient_penalty(critics, pictures, jnp.tile(signs, (2, 1)))

        grads = self.setup.pmean(jax.grad(penalty)(state["critics"]["params"]))
        return apply_gradients(state["critics"], grads, self.optimizers.critics)


def local_stage(setup: Setup) -> Stage:
    encoding = setup.generator.encoding
    statistics = Statistics(
        offsets=fit_offsets(encoding, setup.codes),
        common_rows=interventions.common_rows(encoding, setup.codes),
        spill_weights=setup.spill_weights(),
    )
    recipe = LocalRecipe(setup, adam_without_momentum)
    return setup.stage(recipe.init, recipe.step, statistics)
