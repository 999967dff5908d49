"""The training step.

Every real image is encoded and redrawn. Then half of them are edited, and samples take the place of the others.
"""

import functools
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float

from causalgan_jax.arrays.shapes import Codes, Features, Pictures
from causalgan_jax.generators.shared import muon, residual
from causalgan_jax.generators.shared.recipe import LABELER_WEIGHT, Losses, Setup, SharedCriticsRecipe, update_ema
from causalgan_jax.generators.shared.spill import Heatmaps, difference
from causalgan_jax.generators.vae import independence, losses
from causalgan_jax.generators.vae.autoencoder import Autoencoder, Inference, Prior
from causalgan_jax.generators.vae.edits import EditSampler, LabelChange
from causalgan_jax.labels.context import Offsets, fit_offsets
from causalgan_jax.stage import Batch, Metrics, Pmean, Stage, Tree, stream

# The weights of the autoencoder's own losses.
LIKENESS_WEIGHT = 50
KL_WEIGHT = 0.008
INDEPENDENCE_WEIGHT = 0.3
READING_WEIGHT = 4

# The weights of the losses on edits and samples, beside 1 for realism. They rise from zero during RAMP_STEPS.
LABEL_WEIGHT = 8
SPILL_WEIGHT = 18
MOMENTS_WEIGHT = 10
RAMP_STEPS = 75, 225
BROAD_SPILL = 0.25  # the fraction of the spill's weight that is left for a broad label

# The critics count for more where images are hard to redraw: by (error / USUAL_ERROR)^2, for the EMA of the error
# with which the vector alone redraws them.
USUAL_ERROR = 0.15
MAX_ERROR = 0.2
ERROR_RATE = 0.08  # of that EMA, if the whole batch were redrawn from the vector alone


class Roles(NamedTuple):
    """What becomes of each real image. The roles take turns, so that a batch of any size meets them all."""

    edited: Bool[Array, " n"]  # the others give their labels to a sample
    detailed: Bool[Array, " n"]  # the others are redrawn from the vector alone
    pasted: Bool[Array, " n"]  # the edit is carried over to the real image before the critics see it

    @classmethod
    def of(cls, batch: Batch) -> "Roles":
        turn = (batch.positions // 2 + batch.step) % 4
        edited = batch.positions % 2 == 0
        return cls(edited, detailed=turn > 0, pasted=edited & (turn > 1))


class Fakes(NamedTuple):
    """The edits and the samples."""

    pictures: Pictures
    edit: LabelChange  # for a sample, its labels and no change
    change: Heatmaps  # that an edit made


class Statistics(NamedTuple):
    """What is estimated from the data before training."""

    offsets: Offsets
    whitening: Float[ArrayLike, "features features"]
    edits: EditSampler
    spill_weights: Float[ArrayLike, " labels"]


class VaeRecipe(SharedCriticsRecipe):
    generator: Autoencoder

    def init(self, key: Array) -> Tree:
        return super().init(key) | {
            # `gan.init_from` passes these on, so a fine-tuned VAE does not ramp its losses up again.
            "running": {"steps": jnp.zeros(()), "error": jnp.float32(MAX_ERROR)},
            "dependence": jnp.zeros((self.encoding.width, self.generator.latent_size)),
        }

    def step(self, state: Tree, batch: Batch) -> tuple[Tree, Metrics]:
        state, metrics = self.optimizers.update(state, functools.partial(self.forward, state, batch))
        return update_ema(state, batch.step), metrics

    def forward(self, state: Tree, batch: Batch, g_vars: Tree, c_vars: Tree) -> Losses:
        statistics: Statistics = batch.frozen.statistics
        pmean = self.setup.pmean
        roles = Roles.of(batch)
        real = self.setup.real_pictures(batch, stream(batch.keys, 0))
        posterior, codes = self.infer(g_vars, batch, real, roles)
        fakes = self.edit_and_sample(g_vars, batch, real, roles, posterior, codes)
        metrics, critics_state = self.adversarial_losses(c_vars, batch, real, roles, fakes)

        errors = losses.reconstruction_loss(real, posterior.reconstruction)
        vector_size = self.generator.noise_size
        kl = losses.kl_divergence(posterior.mean, posterior.log_std, vector_size, roles.detailed)
        white_labels = self.encoding.features(codes) @ statistics.whitening
        dependence, label_covariance = independence.loss(state["dependence"], white_labels, posterior.mean, pmean)
        metrics |= {
            "dependence": dependence,
            "likeness": errors.mean(),
            "kl": KL_WEIGHT * kl.mean(),  # weighted, to suit the scale of the report's plots
            "reading": self.encoding.known_nll(posterior.labeler, batch.data),
            "spill": losses.spill_loss(fakes.change, fakes.edit, statistics.spill_weights),
        }

        running = state["running"]
        prior = Prior(**g_vars["state"]["prior"]).updated(posterior.latent[:, :vector_size], pmean)
        updates = {
            "generator_state": {"prior": prior._asdict()},
            "critics_state": critics_state,
            "running": _updated_running(running, errors, ~roles.detailed, pmean),
            "dependence": label_covariance,
        }
        if self.setup.backbone:
            metrics["moments"], updates["moment_gaps"] = self.setup.moments_loss(state, batch, fakes.pictures)
        critics_loss = metrics["discriminator"] + LABELER_WEIGHT * metrics["labeler"]
        return Losses(generator_loss(metrics, running["steps"], running["error"]), critics_loss, updates, metrics)

    def infer(self, g_vars: Tree, batch: Batch, real: Pictures, roles: Roles) -> tuple[Inference, Codes]:
        """Redraws the real pictures. A label that the table does not give is read from the picture."""

        def features_for(label_outputs: Features) -> Features:
            return self.encoding.features(self.encoding.known_or_predicted(label_outputs, batch.data))

        noise = jax.vmap(lambda key: jax.random.normal(key, (self.generator.latent_size,)))(stream(batch.keys, 1))
        outputs = self.generator.apply(g_vars, real, features_for, noise, roles.detailed, method="infer")
        posterior = cast(Inference, outputs)
        return posterior, self.encoding.known_or_predicted(posterior.labeler, batch.data)

    def edit_and_sample(
        self, g_vars: Tree, batch: Batch, real: Pictures, roles: Roles, posterior: Inference, codes: Codes
    ) -> Fakes:
        edit = batch.frozen.statistics.edits.draw(stream(batch.keys, 2), codes)
        edit = edit.only_for(roles.edited, other_codes=batch.data["codes"])

        size = self.generator.noise_size
        sampled = Prior(**g_vars["state"]["prior"]).vectors(self.generator.draw_noise(stream(batch.keys, 3)))
        vectors = jnp.where(roles.edited[:, None], posterior.latent[:, :size], sampled)
        latent = posterior.latent.at[:, :size].set(vectors)
        features = self.encoding.features(edit.codes)
        drawn = self.generator.apply(g_vars, latent, features, roles.edited & roles.detailed, method="decode")

        after = jnp.clip(cast(Pictures, drawn), -1, 1)
        before = posterior.reconstruction.clip(-1, 1)
        pictures = jnp.where(roles.pasted[:, None, None, None], residual.carry_over(real, before, after), after)
        change = difference(before, after)
        return Fakes(pictures.clip(-1, 1), edit, change)

    def adversarial_losses(
        self, c_vars: Tree, batch: Batch, real: Pictures, roles: Roles, fakes: Fakes
    ) -> tuple[Metrics, Tree]:
        """The losses that depend on the critics, and the critics' next state."""
        data = batch.data
        real_features = self.projected_features(batch, data["codes"], data["known"])
        # An edit of perfectly correlated labels is never like real images with its labels, so it is scored without.
        fake_features = self.projected_features(batch, fakes.edit.codes, data["known"]) * ~fakes.edit.tied[:, None]
        on_real, c_new = self.critics.apply(c_vars, real, real_features, mutable="state")
        on_fake, _ = self.critics.apply(c_vars, fakes.pictures, fake_features, mutable="state")

        weights = losses.realism_weights(fakes.edit, self.setup.pmean)
        offsets: Offsets = batch.frozen.statistics.offsets
        metrics = {
            "discriminator": losses.discriminator_loss(on_real, on_fake, weights),
            "labeler": self.encoding.known_nll(on_real.labeler + offsets(data["codes"]), data),
            "generator_realism": losses.realism_loss(on_fake, weights),
            "generator_labels": losses.label_loss(self.encoding, on_fake.labeler, fakes.edit, roles.edited),
        }
        return metrics, c_new["state"]


def generator_loss(terms: Metrics, steps_trained: Array, vector_error: Array) -> Array:
    """The weighted sum of the named losses."""
    autoencoder_loss = (
        LIKENESS_WEIGHT * terms["likeness"]
        + terms["kl"]
        + INDEPENDENCE_WEIGHT * terms["dependence"]
        + READING_WEIGHT * terms["reading"]
    )
    critics_weight = jnp.square(jnp.minimum(vector_error, MAX_ERROR) / USUAL_ERROR)
    fakes_loss = critics_weight * (terms["generator_realism"] + LABEL_WEIGHT * terms["generator_labels"])
    fakes_loss += SPILL_WEIGHT * terms["spill"]
    if "moments" in terms:
        fakes_loss += MOMENTS_WEIGHT * terms["moments"]
    first, last = RAMP_STEPS
    ramp = jnp.clip((steps_trained - first) / (last - first), 0, 1)
    return autoencoder_loss + ramp * fakes_loss


def _updated_running(running: Tree, errors: Float[Array, " n"], vector_only: Bool[Array, " n"], pmean: Pmean) -> Tree:
    total, share = pmean(((vector_only * errors).mean(), vector_only.mean()))
    error = running["error"] + ERROR_RATE * (total - share * running["error"])
    return {"steps": running["steps"] + 1, "error": error}


def vae_stage(setup: Setup) -> Stage:
    encoding = setup.generator.encoding
    statistics = Statistics(
        offsets=fit_offsets(encoding, setup.codes),
        whitening=independence.label_whitening(encoding, setup.codes),
        edits=EditSampler.of_table(encoding, setup.codes),
        spill_weights=BROAD_SPILL + (1 - BROAD_SPILL) * setup.spill_weights(),
    )
    recipe = VaeRecipe(setup, muon.optimizer)
    # The step does not use the controller, so it need not be compiled anew for one of another shape.
    return setup._replace(controller_params=None).stage(recipe.init, recipe.step, statistics)
