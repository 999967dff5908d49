"""The training step. docs/method.md gives the reason for each loss.

Every real image is encoded and redrawn. Then half of them are edited, and samples take the place of the others.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike, Bool, Float

from causalgan_jax.arrays.shapes import Codes, Pictures
from causalgan_jax.gan import locality, residual
from causalgan_jax.gan.network import Logits
from causalgan_jax.gan.networks.vae.autoencoder import Inference, Prior, Vae
from causalgan_jax.gan.recipe import Losses, Optimizers, Setup, fake_loss, latest_generator, real_loss, update_ema
from causalgan_jax.gan.recipes.vae import independence, muon
from causalgan_jax.gan.recipes.vae.edits import Edits
from causalgan_jax.labels.context import Offsets, fit_offsets
from causalgan_jax.stage import Batch, Metrics, Stage, Tree, stream

LEARNING_RATE = 6e-4  # as `gan.learning_rate` counts it: the critics' is twice that
GENERATOR_RATE = 25  # times that, since its weights are stored at unit scale
RATE_RISES, RATE_FALLS, RATE_FLOOR = 30, 1000, 0.15  # two numbers of steps, and a fraction
LIKENESS_WEIGHT, KL_WEIGHT, INDEPENDENCE_WEIGHT, READING_WEIGHT = 50, 0.008, 0.3, 4
LABEL_WEIGHT, SPILL_WEIGHT, MOMENTS_WEIGHT = 8, 18, 10
LABELER_WEIGHT = 3  # in the critics' loss
SAMPLE_LABELS, UNSEEN_LABELS = 0.7, 0.5  # fractions of the labels' weight, for samples and for edits into unseen pairs
BROAD_SPILL = 0.25  # the fraction of the spill's weight that is left for a broad label
STRONG_CHANGE = 0.06  # for pictures from -1 to 1, at which the spill is halved
CRITICS_JOIN = 75, 225  # the steps between which all but the VAE's own losses rise from zero
# The critics' weight is the square of the error from the vector alone, up to MAX_ERROR, over USUAL_ERROR.
USUAL_ERROR, MAX_ERROR, ERROR_RATE = 0.15, 0.2, 0.02


class Roles(NamedTuple):
    """What becomes of each real image. The roles take turns, so that a batch of any size meets them all."""

    edited: Bool[Array, " n"]  # the others give their labels to a sample
    detailed: Bool[Array, " n"]  # the others are redrawn from the vector alone
    pasted: Bool[Array, " n"]  # the edit is carried over to the real image before the critics see it

    @classmethod
    def of(cls, batch: Batch) -> "Roles":
        turn = (batch.positions // 2 + batch.step) % 4
        edited = batch.positions % 2 == 0
        return cls(edited, turn > 0, edited & (turn > 1))


class Fakes(NamedTuple):
    """The edits and the samples."""

    pictures: Pictures
    codes: Codes
    changed: Float[Array, "n labels"]  # one-hot for an edit, and zero for a sample
    unseen: Bool[Array, " n"]  # whether an edit made a pair of values that the table lacks
    opposed: Bool[Array, " n"]  # whether both of those are common; no loss applies to such an edit
    tied: Bool[Array, " n"]  # whether the pair is of two labels that go together in every value
    change: locality.Heatmaps  # that an edit made


class Statistics(NamedTuple):
    """What is estimated from the data before training."""

    offsets: Offsets
    whitening: Float[ArrayLike, "features features"]
    edits: Edits
    spill_weights: Float[ArrayLike, " labels"]


class VaeRecipe:
    """The networks and their optimisers."""

    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self.vae = cast(Vae, setup.generator)
        self.encoding = setup.generator.encoding
        self.critics = setup.network.shared_critics(self.vae.architecture)
        rate = setup.learning_rate or LEARNING_RATE
        schedule = functools.partial(learning_rate, GENERATOR_RATE * rate)
        self.optimizers = Optimizers(muon.optimizer(schedule), optax.adam(2 * rate, 0.0, 0.99), setup.pmean)

    def init(self, key: Array) -> Tree:
        state = self.optimizers.init(self.vae, self.critics, key, jnp.zeros((1, self.encoding.width)))
        return state | {
            "ema": latest_generator(state),
            "running": {"steps": jnp.zeros(()), "error": jnp.float32(MAX_ERROR)},  # `gan.init_from` passes these on
            "dependence": jnp.zeros((self.encoding.width, self.vae.latent_size)),
        }

    def step(self, state: Tree, batch: Batch) -> tuple[Tree, Metrics]:
        state, metrics = self.optimizers.update(state, functools.partial(self.forward, state, batch))
        return update_ema(state, batch.step), metrics

    def forward(self, state: Tree, batch: Batch, g_vars: Tree, c_vars: Tree) -> Losses:
        statistics: Statistics = batch.frozen.statistics
        pmean, roles, running = self.setup.pmean, Roles.of(batch), state["running"]
        real, prior = self.setup.real_pictures(batch, stream(batch.keys, 0)), Prior(**g_vars["state"]["prior"])
        found, codes = self.infer(g_vars, batch, real, roles)
        fakes = self.fakes(g_vars, batch, real, roles, found, codes)
        metrics, critics_state = self.judged(c_vars, batch, real, roles, fakes)

        errors, size = reconstruction_errors(real, found.reconstruction), self.vae.noise_size
        kl = (jnp.square(found.mean) + jnp.exp(2 * found.log_spread) - 1) / 2 - found.log_spread
        labels = self.encoding.features(codes) @ statistics.whitening
        metrics["dependence"], dependence = independence.loss(state["dependence"], labels, found.mean, pmean)
        metrics |= {
            "likeness": errors.mean(),
            "kl": KL_WEIGHT * (kl[:, :size].sum(1) + roles.detailed * kl[:, size:].sum(1)).mean(),  # to suit the plots
            "reading": self.encoding.known_nll(found.labeler, batch.data),
            "spill": 2 * (~fakes.opposed * (fakes.changed @ statistics.spill_weights) * spills(fakes.change)).mean(),
        }
        total, count = pmean(((~roles.detailed * errors).mean(), (~roles.detailed).mean()))
        error = running["error"] + 4 * ERROR_RATE * (total - count * running["error"])
        updates = {
            "generator_state": {"prior": prior.updated(found.latent[:, :size], pmean)._asdict()},
            "critics_state": critics_state,
            "running": {"steps": running["steps"] + 1, "error": error},
            "dependence": dependence,
        }

        own = (
            LIKENESS_WEIGHT * metrics["likeness"]
            + metrics["kl"]
            + INDEPENDENCE_WEIGHT * metrics["dependence"]
            + READING_WEIGHT * metrics["reading"]
        )
        hardness = jnp.square(jnp.minimum(running["error"], MAX_ERROR) / USUAL_ERROR)
        judged = hardness * (metrics["generator_realism"] + LABEL_WEIGHT * metrics["generator_labels"])
        judged += SPILL_WEIGHT * metrics["spill"]
        if self.setup.backbone:
            metrics["moments"], updates["moment_gaps"] = self.setup.moments_loss(state, batch, fakes.pictures)
            judged += MOMENTS_WEIGHT * metrics["moments"]
        joined = jnp.clip((running["steps"] - CRITICS_JOIN[0]) / (CRITICS_JOIN[1] - CRITICS_JOIN[0]), 0, 1)
        critics_loss = metrics["discriminator"] + LABELER_WEIGHT * metrics["labeler"]
        return Losses(own + joined * judged, critics_loss, updates, metrics)

    def infer(self, g_vars: Tree, batch: Batch, real: Pictures, roles: Roles) -> tuple[Inference, Codes]:
        """Redraws the real pictures. A label that the table does not give is read from the picture."""

        def codes_for(outputs: Array) -> Codes:
            read = self.encoding.predict(jax.lax.stop_gradient(outputs))
            return jnp.where(batch.data["known"] > 0, batch.data["codes"], read)

        noise = jax.vmap(lambda key: jax.random.normal(key, (self.vae.latent_size,)))(stream(batch.keys, 1))
        arguments = real, lambda outputs: self.encoding.features(codes_for(outputs)), noise, roles.detailed
        found = cast(Inference, self.vae.apply(g_vars, *arguments, method="infer"))
        return found, codes_for(found.labeler)

    def fakes(self, g_vars: Tree, batch: Batch, real: Pictures, roles: Roles, found: Inference, codes: Codes) -> Fakes:
        changed, new_codes, *pairs = batch.frozen.statistics.edits.draw(stream(batch.keys, 2), codes)
        edited, size = roles.edited[:, None], self.vae.noise_size
        codes = jnp.where(edited, new_codes, batch.data["codes"])
        vectors = Prior(**g_vars["state"]["prior"]).vectors(self.vae.draw_noise(stream(batch.keys, 3)))
        latent = found.latent.at[:, :size].set(jnp.where(edited, found.latent[:, :size], vectors))
        arguments = latent, self.encoding.features(codes), roles.edited & roles.detailed
        after = jnp.clip(cast(Pictures, self.vae.apply(g_vars, *arguments, method="decode")), -1, 1)
        before = found.reconstruction.clip(-1, 1)
        pictures = jnp.where(roles.pasted[:, None, None, None], residual.carry_over(real, before, after), after)
        change = locality.difference(before, after)
        unseen, opposed, tied = (kind & roles.edited for kind in pairs)
        return Fakes(pictures.clip(-1, 1), codes, changed * edited, unseen, opposed, tied, change)

    def judged(self, c_vars: Tree, batch: Batch, real: Pictures, roles: Roles, fakes: Fakes) -> tuple[Metrics, Tree]:
        """The losses that depend on the critics, and the critics' next state."""
        encoding, data = self.encoding, batch.data
        offsets: Offsets = batch.frozen.statistics.offsets
        is_told = data["known"][:, encoding.owner] > 0
        told = [is_told * (encoding.features(codes) - offsets.centre) for codes in (data["codes"], fakes.codes)]
        on_real, updated = self.critics.apply(c_vars, real, told[0], mutable="state")
        on_fake, _ = self.critics.apply(c_vars, fakes.pictures, told[1] * ~fakes.tied[:, None], mutable="state")
        # The discriminator would learn to reject an unseen pair of values. But tied labels have no other edits,
        # and a scratch would win the labeler. So it judges those, without being told their labels.
        is_judged = ~fakes.unseen | fakes.tied
        realism_weights = is_judged / self.setup.pmean(is_judged.mean()).clip(1e-6)

        def scored(loss: Callable[[Array], Array], logits: Logits) -> Float[Array, " n"]:
            return loss(logits.realism + logits.projection) + loss(logits.patches).mean(1)

        # In an unseen pair the labeler still knows a category when it sees one, but misreads a number.
        trust = jnp.where(fakes.unseen[:, None], UNSEEN_LABELS * encoding.discrete[None, encoding.first], 1)
        trust *= ~fakes.opposed[:, None]  # it takes each of those values for evidence against the other
        each = 1 / len(encoding.labels)
        label_weights = jnp.where(roles.edited[:, None], trust * (fakes.changed + each) / 2, SAMPLE_LABELS * each)
        metrics = {
            "discriminator": (scored(real_loss, on_real) + realism_weights * scored(fake_loss, on_fake)).mean(),
            "labeler": encoding.known_nll(on_real.labeler + offsets(data["codes"]), data),
            "generator_realism": (realism_weights * scored(real_loss, on_fake)).mean(),
            "generator_labels": (label_weights * encoding.nll(on_fake.labeler, fakes.codes)).sum(1).mean(),
        }
        return metrics, updated["state"]


def learning_rate(peak: float, step: Tree) -> Array:
    """It does not depend on the length of the run, so a run can be extended."""
    falling = jax.lax.rsqrt(1 + jnp.square(step / RATE_FALLS))
    return peak * jnp.minimum((step + 1) / RATE_RISES, jnp.maximum(falling, RATE_FLOOR))


def reconstruction_errors(real: Pictures, drawn: Pictures) -> Float[Array, " n"]:
    """The mean absolute error. Drawing beyond black or white is none where the real pixel is black or white."""
    return jnp.where((jnp.abs(real) >= 1) & (drawn * real > 1), 0, jnp.abs(drawn - real)).mean((1, 2, 3))


def spills(change: locality.Heatmaps) -> Float[Array, " n"]:
    """An edit's change, discounted where it is strong: mean(change / (1 + (blur(change) / s)^2))."""
    smooth = residual.blur(jax.lax.stop_gradient(change))
    return (change / (1 + jnp.square(smooth / STRONG_CHANGE))).mean((1, 2, 3))


def vae_stage(setup: Setup) -> Stage:
    encoding = setup.generator.encoding
    statistics = Statistics(
        fit_offsets(encoding, setup.codes),
        independence.label_whitening(encoding, setup.codes),
        Edits.of_table(encoding, setup.codes),
        BROAD_SPILL + (1 - BROAD_SPILL) * setup.spill_weights(),
    )
    recipe = VaeRecipe(setup)
    # The step does not use the controller, so it need not be compiled anew for one of another shape.
    return setup._replace(controller_params=None).stage(recipe.init, recipe.step, statistics)
