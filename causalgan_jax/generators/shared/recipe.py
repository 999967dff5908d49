"""What a recipe is given, and the updates that all recipes share."""

from collections.abc import Callable
from typing import Any, NamedTuple

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float

from causalgan_jax.arrays.shapes import Codes, Pictures, Pixels, to_pictures
from causalgan_jax.generators.shared.backbone import Backbone
from causalgan_jax.generators.shared.layers import flip_some
from causalgan_jax.generators.shared.losses import weights_of
from causalgan_jax.generators.shared.network import Conditioning, Generator, Network
from causalgan_jax.generators.shared.spill import spill_weights
from causalgan_jax.stage import Batch, Metrics, Pmean, Stage, Tree, apply_gradients, train_state

LEARNING_RATE = 6e-4  # of the recipes whose critics share a trunk; the critics' is twice this
LABELER_WEIGHT = 3  # in the loss of those critics
EMA_FRACTION = 0.05  # the EMA of the generator's weights remembers this fraction of the steps so far
EMA_MAX_STEPS = 5000  # and at most so many


class Frozen(NamedTuple):
    """The arrays that a recipe's step reads and never changes."""

    controller: Tree
    backbone: Backbone | None
    statistics: Tree  # the recipe's own estimates from the data


class Setup(NamedTuple):
    """All that a recipe needs to make its stage, whose batches hold `pixels`, `codes` and which codes are `known`."""

    network: Network
    generator: Generator
    codes: Float[np.ndarray, "rows labels"]  # the labels of one epoch, with missing values imputed
    known: Bool[np.ndarray, "n labels"]  # which values of its first rows were observed
    thumbnails: Pixels  # the images of those rows, subsampled
    # The controller: (its params, keys, values, which of them do() sets) -> labels.
    draw_labels: Callable[[Tree, Array, Codes, Bool[Array, "n labels"]], Codes]
    controller_params: Tree
    pmean: Pmean
    learning_rate: float | None = None  # None for the recipe's own
    flip: bool = False
    augment: bool = False
    backbone: Backbone | None = None

    def stage(
        self,
        init: Callable[[Array], Tree],
        step: Callable[[Tree, Batch], tuple[Tree, Metrics]],
        statistics: Tree = None,
    ) -> Stage:
        def init_with_backbone(key: Array) -> Tree:
            state = init(key)
            if self.backbone:
                state["moment_gaps"] = self.backbone.no_gaps()
            return state

        return Stage(init_with_backbone, step, Frozen(self.controller_params, self.backbone, statistics))

    def spill_weights(self) -> Float[np.ndarray, " labels"]:
        first_rows = self.codes[: len(self.thumbnails)]
        return spill_weights(self.generator.encoding, first_rows, self.known, self.thumbnails)

    def moments_loss(self, state: Tree, batch: Batch, pictures: Pictures) -> tuple[Array, Tree]:
        """The backbone's loss on the pictures at odd positions, which must be plain samples, and the next gaps."""
        # If a device has an odd number of examples, its first position may be even or odd, so all rows are needed.
        rows = slice(None) if len(pictures) % 2 else slice(1, None, 2)
        weights = weights_of(batch.positions[rows] % 2, self.pmean)
        arch = self.generator.architecture
        return batch.frozen.backbone.loss(state["moment_gaps"], arch, pictures[rows], weights, self.pmean)

    def real_pictures(self, batch: Batch, keys: Array) -> Pictures:
        chex.assert_shape(batch.data["pixels"], (len(keys), *self.generator.architecture.image_shape))
        chex.assert_shape(batch.data["codes"], (len(keys), len(self.generator.labels)))
        pictures = to_pictures(batch.data["pixels"])
        return flip_some(pictures, keys) if self.flip else pictures

    def observational_labels(self, batch: Batch, keys: Array) -> Codes:
        """Labels from the controller, under no intervention."""
        codes = batch.data["codes"]
        return self.draw_labels(batch.frozen.controller, keys, codes, jnp.zeros(codes.shape, bool))


class Recipe(NamedTuple):
    """A way to train a generator, as `gan.recipe` names it."""

    stage: Callable[[Setup], Stage]
    networks: tuple[str, ...]  # those that it can train, with its default first
    conditioning: Conditioning
    uses_backbone: bool = False
    balanced: bool = False  # whether an epoch oversamples the images with rare label values


class Losses(NamedTuple):
    """The result of one forward pass through the generator and the critics."""

    generator: Array
    critics: Array
    updates: Tree  # to the rest of the state, such as running statistics
    metrics: Metrics


class Optimizers(NamedTuple):
    """The generator's and the critics' optimisers, which take simultaneous steps."""

    generator: optax.GradientTransformation
    critics: optax.GradientTransformation
    pmean: Pmean

    def init(self, generator: Generator, critics: nn.Module, key: Array, *critic_inputs: Any) -> Tree:
        """The first state. `critic_inputs` are the critics' arguments after the pictures."""
        generator_key, critics_key = jax.random.split(key)
        noise = jnp.zeros((1, generator.noise_size))
        features = jnp.zeros((1, generator.encoding.width))
        g_vars = generator.init(generator_key, noise, features)
        pictures = jnp.zeros((1, *generator.architecture.image_shape))
        c_vars = critics.init(critics_key, pictures, *critic_inputs)
        return {
            "generator": train_state(g_vars["params"], self.generator),
            "critics": train_state(c_vars["params"], self.critics),
            "generator_state": g_vars.get("state", {}),
            "critics_state": c_vars.get("state", {}),
        }

    def update(
        self, state: Tree, forward: Callable[[Tree, Tree], Losses], *, critics_too: bool = True
    ) -> tuple[Tree, Metrics]:
        """Takes both gradients from one call of `forward(generator's variables, critics' variables)`."""

        def both_losses(generator: Tree, critics: Tree) -> tuple[tuple[Array, Array], Losses]:
            losses = forward(
                {"params": generator, "state": state["generator_state"]},
                {"params": critics, "state": state["critics_state"]},
            )
            return (losses.generator, losses.critics), losses

        _, vjp, losses = jax.vjp(both_losses, state["generator"]["params"], state["critics"]["params"], has_aux=True)
        updates = dict(losses.updates)
        generator_grads, _ = vjp((1.0, 0.0))
        updates["generator"] = apply_gradients(state["generator"], self.pmean(generator_grads), self.generator)
        if critics_too:
            _, critics_grads = vjp((0.0, 1.0))
            updates["critics"] = apply_gradients(state["critics"], self.pmean(critics_grads), self.critics)
        else:
            updates["critics_state"] = state["critics_state"]
        return state | updates, losses.metrics


class SharedCriticsRecipe:
    """The set-up of a recipe whose critics share a trunk, and which keeps an EMA of the generator."""

    def __init__(self, setup: Setup, generator_optimizer: Callable[[float], optax.GradientTransformation]) -> None:
        self.setup = setup
        self.generator = setup.generator
        self.encoding = setup.generator.encoding
        self.critics = setup.network.shared_critics(setup.generator.architecture)
        rate = setup.learning_rate or LEARNING_RATE
        self.optimizers = Optimizers(generator_optimizer(rate), adam_without_momentum(2 * rate), setup.pmean)

    def init(self, key: Array) -> Tree:
        state = self.optimizers.init(self.generator, self.critics, key, jnp.zeros((1, self.encoding.width)))
        return state | {"ema": latest_generator(state)}

    def projected_features(self, batch: Batch, codes: Codes, known: Float[Array, "n labels"]) -> Array:
        """The labels as the discriminator is given them: centred, and zero where the real example's are not known."""
        centred = self.encoding.features(codes) - batch.frozen.statistics.offsets.centre
        return (known[:, self.encoding.owner] > 0) * centred


def adam_without_momentum(learning_rate: float) -> optax.GradientTransformation:
    return optax.adam(learning_rate, b1=0.0, b2=0.99)


def latest_generator(state: Tree) -> Tree:
    return {"params": state["generator"]["params"], "state": state["generator_state"]}


def trained_generator(state: Tree) -> Tree:
    """The variables from which samples are drawn: their EMA, if the recipe keeps one."""
    return state["ema"] if "ema" in state else latest_generator(state)


def update_ema(state: Tree, step: Array) -> Tree:
    return state | {"ema": optax.incremental_update(latest_generator(state), state["ema"], ema_rate(step))}


def ema_rate(step: Array) -> Array:
    return 1 / jnp.minimum(1 + EMA_FRACTION * step, EMA_MAX_STEPS)
