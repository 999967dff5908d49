"""The encoder, which finds a photograph's labels and the noise from which the generator would draw it."""

from collections.abc import Callable
from typing import cast

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array

from causalgan_jax.arrays.shapes import Features, ImageNoise, Pictures, to_pictures
from causalgan_jax.generators.shared.layers import Architecture, Trunk, flatten, flip_some
from causalgan_jax.generators.shared.losses import inversion_loss
from causalgan_jax.generators.shared.network import Generator
from causalgan_jax.stage import Batch, Metrics, Pmean, Stage, Tree, apply_gradients, stream, train_state

LEARNING_RATE = 1e-3
LABEL_WEIGHT = 0.3


class Encoder(nn.Module):
    architecture: Architecture
    noise_size: int
    label_width: int

    def setup(self) -> None:
        self.trunk = Trunk(self.architecture)
        self.label_head = nn.Dense(self.label_width, kernel_init=nn.initializers.zeros)
        self.noise_head = nn.Dense(self.noise_size, kernel_init=nn.initializers.zeros)

    def __call__(self, pictures: Pictures, features_for: Callable[[Array], Features]) -> tuple[Features, ImageNoise]:
        """Label outputs, and the noise. `features_for` turns the former into the labels that the noise must suit."""
        summary = flatten(self.trunk(pictures)[-1])
        label_outputs = self.label_head(summary)
        noise = self.noise_head(jnp.concatenate([summary, features_for(label_outputs)], axis=1))
        return label_outputs, noise

    @nn.nowrap
    def read(
        self, params: Tree, pictures: Pictures, features_for: Callable[[Array], Features]
    ) -> tuple[Features, ImageNoise]:
        return cast(tuple[Features, ImageNoise], self.apply(params, pictures, features_for))


def encoder_for(generator: Generator) -> Encoder:
    return Encoder(generator.architecture, generator.noise_size, generator.encoding.width)


def encoder_stage(generator: Generator, g_vars: Tree, *, steps: int, flip: bool, pmean: Pmean) -> Stage:
    """Learns to reconstruct real images through the frozen generator, and to read their labels."""
    optimizer = optax.adam(optax.warmup_cosine_decay_schedule(0, LEARNING_RATE, steps // 20, steps), b2=0.99)
    encoder = encoder_for(generator)
    encoding = generator.encoding

    def init(key: Array) -> Tree:
        blank = jnp.zeros((1, *generator.architecture.image_shape))
        return {"encoder": train_state(encoder.init(key, blank, jnp.zeros_like), optimizer)}

    def loss(params: Tree, photos: Pictures, batch: Batch) -> tuple[Array, Metrics]:
        def features_for(label_outputs: Features) -> Features:
            return encoding.features(encoding.known_or_predicted(label_outputs, batch.data))

        label_outputs, noise = encoder.read(params, photos, features_for)
        codes = encoding.known_or_predicted(label_outputs, batch.data)
        likeness = inversion_loss(photos, generator.draw(batch.frozen, noise, codes), noise).mean()
        labels = encoding.known_nll(label_outputs, batch.data)
        return likeness + LABEL_WEIGHT * labels, {"likeness": likeness, "labels": labels}

    def step(state: Tree, batch: Batch) -> tuple[Tree, Metrics]:
        photos = to_pictures(batch.data["pixels"])
        if flip:
            photos = flip_some(photos, stream(batch.keys, 0))
        grads, metrics = jax.grad(loss, has_aux=True)(state["encoder"]["params"], photos, batch)
        return {"encoder": apply_gradients(state["encoder"], pmean(grads), optimizer)}, metrics

    return Stage(init, step, frozen=g_vars)
