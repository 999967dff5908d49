"""What a recipe is given, and the losses and updates that all recipes share."""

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
from causalgan_jax.gan import locality
from causalgan_jax.gan.backbone import Backbone
from causalgan_jax.gan.layers import flip_some
from causalgan_jax.gan.network import Conditioning, Generator, Network
from causalgan_jax.stage import Batch, Metrics, Pmean, Stage, Tree, apply_gradients, train_state

# The EMA of the generator's weights remembers this fraction of the steps so far, up to a limit.
EMA_FRACTION, EMA_MAX_STEPS = 0.05, 5000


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
        def with_gaps(key: Array) -> Tree:
            return init(key) | ({"moment_gaps": self.backbone.no_gaps()} if self.backbone else {})

        return Stage(with_gaps, step, Frozen(self.controller_params, self.backbone, statistics))

    def spill_weights(self) -> Float[np.ndarray, " labels"]:
        first_rows = self.codes[: len(self.thumbnails)]
        return locality.spill_weights(self.generator.encoding, first_rows, self.known, self.thumbnails)

    def moments_loss(self, state: Tree, batch: Batch, pictures: Pictures) -> tuple[Array, Tree]:
        """The backbone's loss on the pictures at odd positions, which must be plain samples, and the next gaps."""
        rows = slice(None) if len(pictures) % 2 else slice(1, None, 2)  # with an odd share, devices start differently
        is_odd = batch.positions[rows] % 2
        weights = is_odd / self.pmean(is_odd.mean()).clip(1e-6)
        arch = self.generator.architecture
        return batch.frozen.backbone.loss(state["moment_gaps"], arch, pictures[rows], weights, self.pmean)

    def real_pictures(self, batch: Batch, keys: Array) -> Pictures:
        arch, pixels = self.generator.architecture, batch.data["pixels"]
        chex.assert_shape(pixels, (len(keys), arch.size, arch.size, arch.channels))
        chex.assert_shape(batch.data["codes"], (len(keys), len(self.generator.labels)))
        return flip_some(to_pictures(pixels), keys) if self.flip else to_pictures(pixels)

    def observational_labels(self, batch: Batch, keys: Array) -> Codes:
        """Labels from the controller, under no intervention."""
        codes = batch.data["codes"]
        return self.draw_labels(batch.frozen.controller, keys, codes, jnp.zeros(codes.shape, bool))


class Recipe(NamedTuple):
    """A way to train the image GAN, as `gan.recipe` names it."""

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
        (generator_key, critics_key), arch = jax.random.split(key), generator.architecture
        noise, features = jnp.zeros((1, generator.noise_size)), jnp.zeros((1, generator.encoding.width))
        g_vars = generator.init(generator_key, noise, features)
        c_vars = critics.init(critics_key, jnp.zeros((1, arch.size, arch.size, arch.channels)), *critic_inputs)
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
        updates["generator"] = apply_gradients(state["generator"], self.pmean(vjp((1.0, 0.0))[0]), self.generator)
        if critics_too:
            updates["critics"] = apply_gradients(state["critics"], self.pmean(vjp((0.0, 1.0))[1]), self.critics)
        else:
            updates["critics_state"] = state["critics_state"]
        return state | updates, losses.metrics


def real_loss(logits: Float[Array, "*n"]) -> Float[Array, "*n"]:
    """-log D, for D the sigmoid of a logit: the loss on real images, and a generator's non-saturating loss."""
    return jax.nn.softplus(-logits)


def fake_loss(logits: Float[Array, "*n"]) -> Float[Array, "*n"]:
    """-log(1 - D): the discriminator's loss on generated images."""
    return jax.nn.softplus(logits)


def latest_generator(state: Tree) -> Tree:
    return {"params": state["generator"]["params"], "state": state["generator_state"]}


def trained_generator(state: Tree) -> Tree:
    """The variables from which samples are drawn: their EMA, if the recipe keeps one."""
    return state["ema"] if "ema" in state else latest_generator(state)


def update_ema(state: Tree, step: Array) -> Tree:
    memory = jnp.minimum(1 + EMA_FRACTION * step, EMA_MAX_STEPS)
    return state | {"ema": optax.incremental_update(latest_generator(state), state["ema"], 1 / memory)}
