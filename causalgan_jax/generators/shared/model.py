"""What the GAN and the VAE have in common as image models."""

import dataclasses
from typing import Any

import jax
import numpy as np
import optax
from jaxtyping import Array

from causalgan_jax.arrays.shapes import Codes, ImageNoise, Latent, Pictures
from causalgan_jax.generators.shared.losses import inversion_loss
from causalgan_jax.generators.shared.network import Generator
from causalgan_jax.image_model import ImageModel
from causalgan_jax.labels import kinds
from causalgan_jax.stage import Tree, apply_gradients, train_state

REFINING_RATE = 0.1


@dataclasses.dataclass(frozen=True)
class GeneratorModel(ImageModel):
    """Its weights are a dict that holds the variables of the `generator`."""

    generator: Generator

    @property
    def labels(self) -> tuple[str, ...]:  # type: ignore[override]
        return tuple(label.name for label in self.generator.labels)

    @property
    def shape(self) -> tuple[int, int, int]:  # type: ignore[override]
        return self.generator.architecture.image_shape

    @property
    def network(self) -> str:
        return self.generator.network

    def sample_latent(self, weights: Tree, keys: Array) -> ImageNoise:
        return self.generator.draw_noise(keys)

    def accepts_latent(self, latent: Latent) -> bool:
        row_shape = jax.tree.map(lambda array: np.shape(array)[1:], latent)
        return row_shape in [(size,) for size in self.generator.noise_sizes]

    def decode(self, weights: Tree, latent: ImageNoise, labels: Codes) -> Pictures:
        return self.generator.computing(convolutions="autodiff").draw(weights["generator"], latent, labels)

    def refine_latent(
        self, weights: Tree, images: Pictures, latent: ImageNoise, labels: Codes, steps: Array
    ) -> ImageNoise:
        optimizer = optax.adam(REFINING_RATE)

        def loss(latent: ImageNoise) -> Array:
            reconstruction = self.generator.draw(weights["generator"], latent, labels)
            return inversion_loss(images, reconstruction, latent).sum()

        def step(_: int, state: Tree) -> Tree:
            return apply_gradients(state, jax.grad(loss)(state["params"]), optimizer)

        return jax.lax.fori_loop(0, steps, step, train_state(latent, optimizer))["params"]

    def config(self) -> dict[str, Any]:
        generator = self.generator
        return {
            "network": generator.network,
            "architecture": dataclasses.asdict(generator.architecture),
            "labels": [kinds.to_json(label) for label in generator.labels],
            "noise_size": generator.noise_size,
            "conditioning": generator.conditioning,
            "has_encoder": False,  # as a network beside the generator
        }
