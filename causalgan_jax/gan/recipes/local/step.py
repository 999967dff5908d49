"""The training step. docs/method.md gives the reason for each loss."""

import functools
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike, Float

from causalgan_jax.arrays.shapes import Features, ImageNoise, Pictures
from causalgan_jax.gan import locality
from causalgan_jax.gan.network import Logits
from causalgan_jax.gan.recipe import Losses, Optimizers, Setup, latest_generator, update_ema
from causalgan_jax.gan.recipes.local import augmentation, interventions, losses
from causalgan_jax.labels.context import Offsets, fit_offsets
from causalgan_jax.stage import Batch, Metrics, Stage, Tree, apply_gradients, stream

LEARNING_RATE = 6e-4
LABELER_WEIGHT = 3  # in the critics' loss
LABEL_WEIGHT, MOSAIC_WEIGHT, SPILL_WEIGHT, MOMENTS_WEIGHT = 6, 25, 48, 15  # in the generator's
# The spill's weight rises from zero between these steps, so that labels first find where they act.
SPILL_STEPS = 1000, 3000
PENALTY_EVERY = 8  # steps between gradient penalties, whose weight is that many times higher, as in StyleGAN2


class Inputs(NamedTuple):
    """All that a step draws before its forward pass."""

    real: Pictures  # already augmented
    noise: ImageNoise
    labels: interventions.FakeLabels
    augment: augmentation.Augment
    # The labels that the discriminator is told: centred, and zero where those of the real example are unknown.
    real_features: Features
    fake_features: Features


class Statistics(NamedTuple):
    """What is estimated from the data before training."""

    offsets: Offsets
    common_rows: interventions.Table
    spill_weights: Float[ArrayLike, " labels"]


class LocalRecipe:
    """The networks and their optimisers."""

    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self.generator = setup.generator
        self.encoding = setup.generator.encoding
        self.critics = setup.network.shared_critics(setup.generator.architecture)
        rate = setup.learning_rate or LEARNING_RATE
        self.optimizers = Optimizers(optax.adam(rate, 0.0, 0.99), optax.adam(2 * rate, 0.0, 0.99), setup.pmean)

    def init(self, key: Array) -> Tree:
        state = self.optimizers.init(self.generator, self.critics, key, jnp.zeros((1, self.encoding.width)))
        state |= {"augmentation": jnp.zeros(())} if self.setup.augment else {}
        maps = locality.EffectMaps.empty(len(self.encoding.labels), self.generator.architecture.size)
        return state | {"ema": latest_generator(state), "effect_maps": maps}

    def step(self, state: Tree, batch: Batch) -> tuple[Tree, Metrics]:
        inputs = self.draw_inputs(state, batch)
        state, metrics = self.optimizers.update(state, functools.partial(self.forward, state, batch, inputs))
        if self.setup.network.gradient_penalty:
            is_due = batch.step % PENALTY_EVERY == PENALTY_EVERY - 1
            state["critics"] = jax.lax.cond(is_due, self.regularise, lambda *_: state["critics"], state, batch, inputs)
        return update_ema(state, batch.step), metrics

    def draw_inputs(self, state: Tree, batch: Batch) -> Inputs:
        statistics: Statistics = batch.frozen.statistics
        centre = statistics.offsets.centre
        labels = interventions.fake_labels(self.setup, batch, centre, statistics.common_rows)
        augment = augmentation.Augment.draw(stream(batch.keys, 4), state.get("augmentation"))
        real = augment(self.setup.real_pictures(batch, stream(batch.keys, 0)), stream(batch.keys, 5))
        is_told = (augment.label_weights * batch.data["known"])[:, self.encoding.owner] > 0
        told = (is_told * (self.encoding.features(codes) - centre) for codes in (batch.data["codes"], labels.codes))
        return Inputs(real, self.generator.draw_noise(stream(batch.keys, 2)), labels, augment, *told)

    def forward(self, state: Tree, batch: Batch, inputs: Inputs, g_vars: Tree, c_vars: Tree) -> Losses:
        statistics: Statistics = batch.frozen.statistics
        labels, augment, n = inputs.labels, inputs.augment, len(inputs.real)
        encoding, pmean, maps = self.encoding, self.setup.pmean, state["effect_maps"]

        # Both pictures of a pair use the batch's statistics. With the running ones, the generator could evade the
        # spill loss by rescaling its weights.
        noise = jnp.concatenate([inputs.noise, inputs.noise[labels.rows]])
        features = encoding.features(jnp.concatenate([labels.codes, labels.paired_codes]))
        pictures, g_new = self.generator.apply(g_vars, noise, features, pmean, n, mutable="state")
        fake, change = pictures[:n], locality.difference(pictures[:n][labels.rows], pictures[n:])
        on_real, c_new = self.critics.apply(c_vars, inputs.real, inputs.real_features, mutable="state")
        fake_seen = augment(fake, stream(batch.keys, 6))
        on_fake, _ = self.critics.apply(c_vars, fake_seen, inputs.fake_features, mutable="state")

        real_labels = batch.data | {"known": augment.label_weights * batch.data["known"]}
        label_losses = losses.label_loss(
            encoding, on_fake.labeler, labels.codes, statistics.offsets(labels.codes), labels.off_support
        )
        spills = losses.spill_loss(change, maps.of(labels.changed, fake.shape[1]))
        metrics = {
            "discriminator": losses.conditional_loss(on_real, on_fake, labels.intervened, pmean),
            "labeler": encoding.known_nll(on_real.labeler + statistics.offsets(batch.data["codes"]), real_labels),
            "generator_realism": losses.realism_loss(on_fake, labels.off_support),
            "generator_labels": (augment.label_weights * label_losses).mean(),
            "spill": (labels.changed @ statistics.spill_weights * spills).sum() * interventions.EVERY / n,
        }
        generator_loss = (
            metrics["generator_realism"]
            + LABEL_WEIGHT * metrics["generator_labels"]
            + MOSAIC_WEIGHT * self.mosaic_losses(state, statistics, inputs, fake).sum() / n
            + jnp.interp(batch.step, jnp.array(SPILL_STEPS), jnp.array([0, SPILL_WEIGHT])) * metrics["spill"]
        )
        critics_loss = (
            metrics["discriminator"] + losses.unconditional_loss(on_real, on_fake) + LABELER_WEIGHT * metrics["labeler"]
        )

        updates = {"generator_state": g_new["state"], "critics_state": c_new["state"]}
        updates["effect_maps"] = maps.updated(labels.changed, change, pmean, n)
        if self.setup.backbone:
            metrics["moments"], updates["moment_gaps"] = self.setup.moments_loss(state, batch, fake)
            generator_loss += MOMENTS_WEIGHT * metrics["moments"]
        if self.setup.augment:
            overfitting = pmean(jnp.sign(on_real.realism + on_real.projection).mean())
            metrics |= {"overfitting": overfitting, "augmentation": state["augmentation"]}
            updates["augmentation"] = augmentation.adapted(state["augmentation"], overfitting)
        return Losses(generator_loss, critics_loss, updates, metrics)

    def mosaic_losses(
        self, state: Tree, statistics: Statistics, inputs: Inputs, fake: Pictures
    ) -> Float[Array, " rows"]:
        """Zero on the support. The references are drawn from the state's weights, so no gradient reaches them."""
        labels, rows, maps = inputs.labels, inputs.labels.rows, state["effect_maps"]
        references = [self.generator.draw(latest_generator(state), inputs.noise[rows], c) for c in labels.neighbours]
        effects = [maps.of(self.encoding.apart(c, labels.codes[rows]), fake.shape[1]) for c in labels.neighbours]
        leads = interventions.leaders(
            self.encoding, statistics.offsets.centre, jnp.less(statistics.spill_weights, 0.5), labels
        )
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
    common_rows = interventions.common_rows(encoding, setup.codes)
    statistics = Statistics(fit_offsets(encoding, setup.codes), common_rows, setup.spill_weights())
    recipe = LocalRecipe(setup)
    return setup.stage(recipe.init, recipe.step, statistics)
