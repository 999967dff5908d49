"""One update of the image GAN."""

import dataclasses
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float

from causalgan_jax.gan import losses
from causalgan_jax.gan.critics import Verdict
from causalgan_jax.gan.generator import Generator
from causalgan_jax.gan.layers import Pictures, flip_some, to_pictures
from causalgan_jax.gan.recipes import Recipe
from causalgan_jax.labels.context import Offsets, fit_offsets
from causalgan_jax.labels.encoding import Encoding
from causalgan_jax.labels.neighbours import Neighbours, fit_neighbours
from causalgan_jax.stage import Average, Batch, Metrics, Stage, Tree, descend, learner, stream

Codes = Float[Array, "n labels"]
# The frozen controller: (keys, values, which of them are set) -> labels.
DrawLabels = Callable[[Array, Codes, Bool[Array, "n labels"]], Codes]

LABELS_SET = 2  # in an intervened example; with two, rare pairs such as woman and mustache come up often
ODDS_LIMIT = 3.0  # on the log-odds that an unusual example must overcome
# The average of the weights reaches back over this share of the steps so far, up to a limit.
AVERAGE_SHARE, AVERAGE_STEPS = 0.05, 5000


def gan_stage(
    recipe: Recipe,
    generator: Generator,
    encoding: Encoding,
    codes: Float[np.ndarray, "rows labels"],
    draw_labels: DrawLabels,
    *,
    flip: bool,
    average: Average,
) -> Stage:
    """`codes` are the labels of one epoch; batches hold `pixels` and their `codes`."""
    offsets = fit_offsets(encoding, codes) if recipe.offsets else lambda codes: jnp.zeros((1, 1))
    neighbours = fit_neighbours(encoding, codes) if recipe.intervene_every else lambda codes: jnp.stack([codes, codes])
    centre = encoding.mean_features(codes)
    game = Game(recipe, generator, encoding, centre, offsets, neighbours, draw_labels, flip, average)
    return Stage(game.init, game.step)


@dataclasses.dataclass(frozen=True, eq=False)
class Game:
    recipe: Recipe
    generator: Generator
    encoding: Encoding
    centre: Float[Array, "1 features"]
    offsets: Offsets
    neighbours: Neighbours
    draw_labels: DrawLabels
    flip: bool
    average: Average

    def init(self, key: Array) -> Tree:
        first, second = jax.random.split(key)
        form = self.generator.architecture
        generator = self.generator.init(first, jnp.zeros((1, self.generator.noise_size)), self.centre)
        blank = jnp.zeros((1, form.size, form.size, form.channels))
        critics = self.recipe.critics(form).init(second, blank, self.centre, lambda moments: moments)
        return {
            "generator": learner(generator["params"], self._adam(1)),
            "critics": learner(critics["params"], self._adam(self.recipe.critic_pace)),
            "generator_state": generator["state"],
            "critics_state": critics["state"],
            "averaged": generator,
        }

    def step(self, state: Tree, batch: Batch) -> tuple[Tree, Metrics]:
        state, metrics = self._update(state, batch, 0, critics_too=True)
        if self.recipe.generator_updates > 1:
            state = jax.lax.fori_loop(
                1,
                self.recipe.generator_updates,
                lambda turn, state: self._update(state, batch, turn, critics_too=False)[0],
                state,
            )
        averaged = {"params": state["generator"]["params"], "state": state["generator_state"]}
        if self.recipe.averaged:
            memory = jnp.minimum(1 + AVERAGE_SHARE * batch.step, AVERAGE_STEPS)
            averaged = optax.incremental_update(averaged, state["averaged"], 1 / memory)
        return state | {"averaged": averaged}, metrics

    def _update(self, state: Tree, batch: Batch, turn: int | Array, *, critics_too: bool) -> tuple[Tree, Metrics]:
        """Both players learn from the same forward pass, which is so paid for once."""
        keys = stream(batch.keys, turn)
        real, real_codes = to_pictures(batch.data["pixels"]), batch.data["codes"]
        real = flip_some(real, stream(keys, 0)) if self.flip else real
        intervened, codes = self._labels(stream(keys, 1), batch.places, real_codes)
        noise = self.generator.draw_noise(stream(keys, 2))
        # However the batch is shared among devices, these places include all the intervened ones.
        some = slice(None, None, math.gcd(len(codes), self.recipe.intervene_every or 0))
        neighbours = self.neighbours(codes[some])
        unusual = intervened.at[some].min((neighbours[0] != codes[some]).any(1))

        def play(generator_params: Tree, critic_params: Tree) -> tuple[tuple[Array, Array], Tree]:
            variables = {"params": generator_params, "state": state["generator_state"]}
            fake, generator = self.generator.apply(
                variables, noise, self.encoding.features(codes), self.average, mutable="state"
            )
            variables = {"params": critic_params, "state": state["critics_state"]}
            on_real, critics = self._judge(variables, real, real_codes)
            on_fake, _ = self._judge(variables, fake, codes)
            generator_loss, generator_metrics = self._generator_loss(on_fake, codes, unusual, batch.step)
            if self.recipe.mosaic_weight:
                distance = losses.mosaic_distance(fake[some], self._twins(state, noise[some], neighbours))
                generator_loss += self.recipe.mosaic_weight * (unusual[some] * distance).sum() / len(fake)
            critics_loss, critics_metrics = self._critics_loss(on_real, real_codes, on_fake, codes, intervened)
            return (generator_loss, critics_loss), (
                generator["state"],
                critics["state"],
                generator_metrics | critics_metrics,
            )

        _, pull_back, (generator_state, critics_state, metrics) = jax.vjp(
            play, state["generator"]["params"], state["critics"]["params"], has_aux=True
        )
        grads = self.average(pull_back((1.0, 0.0))[0])
        changes = {
            "generator": descend(state["generator"], grads, self._adam(1)),
            "generator_state": generator_state,
        }
        if critics_too:
            grads = self.average(pull_back((0.0, 1.0))[1])
            optimizer = self._adam(self.recipe.critic_pace)
            changes |= {
                "critics": descend(state["critics"], grads, optimizer),
                "critics_state": critics_state,
            }
        return state | changes, metrics

    def _labels(self, keys: Array, places: Array, real_codes: Codes) -> tuple[Bool[Array, " n"], Codes]:
        """Which generated examples are intervened on, and the labels of all."""
        every = self.recipe.intervene_every
        intervened = places % every == 0 if every else jnp.zeros(len(places), bool)
        lots = jax.vmap(lambda key: jax.random.uniform(key, (len(self.encoding.labels),)))(stream(keys, 0))
        chosen = lots >= jax.lax.top_k(lots, min(LABELS_SET, lots.shape[1]))[0][:, -1:]
        values = jax.vmap(self.encoding.random_codes, in_axes=(0, None))(stream(keys, 1), self.centre[0])
        drawn = self.draw_labels(stream(keys, 2), values, chosen & intervened[:, None])
        # Beside a balanced batch, the controller's frequencies alone would give a generated example away.
        return intervened, jnp.where(intervened[:, None], drawn, real_codes) if self.recipe.balanced else drawn

    def _twins(
        self, state: Tree, noise: Float[Array, "n noise"], codes: Float[Array, "2 n labels"]
    ) -> Float[Array, "2 n side side channels"]:
        """The same individuals with other labels."""
        variables = {"params": state["generator"]["params"], "state": state["generator_state"]}
        features = self.encoding.features(jnp.concatenate(codes))
        pictures = jnp.asarray(self.generator.apply(variables, jnp.tile(noise, (2, 1)), features))
        return pictures.reshape(2, -1, *pictures.shape[1:])

    def _judge(self, variables: Tree, pictures: Pictures, codes: Codes) -> tuple[Verdict, Tree]:
        critics = self.recipe.critics(self.generator.architecture)
        centred = self.encoding.features(codes) - self.centre
        verdict, changed = critics.apply(variables, pictures, centred, self.average, mutable="state")
        return Verdict(*verdict), changed

    def _generator_loss(self, fake: Verdict, codes: Codes, unusual: Array, step: Array) -> tuple[Array, Metrics]:
        # The match is never trained on unusual labels, so there it could be raised without limit.
        realism = losses.real_loss(fake.realism + ~unusual * fake.match).mean() + _mean(losses.real_loss(fake.patches))
        # The discriminator resists an unusual combination, so the generator would settle for the faintest smudge
        # that the labeler accepts. Such an example must therefore convince it against the odds.
        odds = unusual[:, None] * (self.recipe.odds_share * self.offsets(codes)).clip(-ODDS_LIMIT, ODDS_LIMIT)
        plain, sceptical = (self.encoding.misfit(outputs, codes) for outputs in (fake.labeler, fake.labeler + odds))
        obedience = jnp.maximum(plain, sceptical).mean()
        telltale = self.encoding.misfit(fake.anti_labeler, codes).mean()
        weight, k = self.recipe.obedience_weight, jnp.exp(-step / self.recipe.anti_labeler_steps)
        loss = losses.generator_loss(realism, weight * obedience, weight * telltale, k)
        return loss, {"generator_realism": realism, "generator_labels": obedience}

    def _critics_loss(
        self, real: Verdict, real_codes: Codes, fake: Verdict, codes: Codes, intervened: Array
    ) -> tuple[Array, Metrics]:
        # Shown a woman with a mustache with her labels, the discriminator would learn to forbid them; never shown
        # her, it lets her turn orange. So she counts as a fake only where it sees no labels.
        ordinary = ~intervened / self.average((~intervened).mean()).clip(1e-6)
        whole = losses.real_loss(real.realism + real.match) + ordinary * losses.fake_loss(fake.realism + fake.match)
        unconditional = (losses.real_loss(real.realism) + losses.fake_loss(fake.realism)).mean()
        patches = _mean(losses.real_loss(real.patches) + losses.fake_loss(fake.patches))
        labeler = self.encoding.misfit(real.labeler + self.offsets(real_codes), real_codes).mean()
        anti_labeler = self.encoding.misfit(fake.anti_labeler + self.offsets(codes), codes).mean()
        realism = whole.mean() + self.recipe.unconditional_weight * unconditional + patches
        loss = realism + self.recipe.label_weight * (labeler + anti_labeler)
        return loss, {"discriminator": whole.mean(), "labeler": labeler, "anti_labeler": anti_labeler}

    def _adam(self, pace: float) -> optax.GradientTransformation:
        return optax.adam(pace * self.recipe.learning_rate, *self.recipe.betas)


def _mean(patch_losses: Float[Array, "n patches"]) -> Array:
    """Zero for critics that judge no patches."""
    return patch_losses.sum() / max(patch_losses.size, 1)
