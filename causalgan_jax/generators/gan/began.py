"""CausalBEGAN (Kocaoglu, Snyder, Dimakis and Vishwanath, 2017), with the settings of the authors' code."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

from causalgan_jax.arrays.shapes import Codes, Features, Pictures
from causalgan_jax.generators.shared.layers import Architecture, Resample, Trunk, flatten
from causalgan_jax.generators.shared.recipe import Losses, Optimizers, Setup
from causalgan_jax.stage import Batch, Metrics, Stage, Tree, stream

LEARNING_RATE = 8e-5
GAMMA = 0.5  # of all three margins
RATES = 1e-3, 8e-5, 1e-2  # of the three controls
CODE_SIZE = 64


class Errors(NamedTuple):
    """The autoencoder's and the labeler's, on real and on generated pictures."""

    real: Array
    fake: Array
    real_labels: Array
    fake_labels: Array


def update_controls(controls: Float[Array, " 3"], errors: Errors) -> Float[Array, " 3"]:
    """Each control moves by its margin. The third lets labels count only while the pictures' margin is the wider."""
    picture_margin = GAMMA * errors.real - errors.fake
    label_margin = GAMMA * errors.real_labels - errors.fake_labels
    margin_of_margins = GAMMA * nn.relu(picture_margin) - nn.relu(label_margin)
    margins = jnp.stack([picture_margin, label_margin, margin_of_margins])
    return jnp.clip(controls + jnp.array(RATES) * margins, 0, 1)


class AutoencoderAndLabeler(nn.Module):
    architecture: Architecture

    @nn.compact
    def __call__(self, pictures: Pictures, width: int) -> tuple[Pictures, Features]:
        arch = self.architecture
        widths = arch.widths[::-1]
        code = nn.Dense(CODE_SIZE, name="code")(flatten(Trunk(arch, name="encoder")(pictures)[-1]))
        x = nn.Dense(arch.grid**2 * widths[0], name="seed")(code).reshape(-1, arch.grid, arch.grid, widths[0])
        for level, channels in enumerate([*widths[1:], arch.channels]):
            x = Resample(arch, channels, upward=True, name=f"up{level}")(nn.elu(x) if level else x)
        labels = nn.Dense(width, name="labeler_head")(flatten(Trunk(arch, name="labeler")(pictures)[-1]))
        return arch.from_canvas(x).astype(jnp.float32), labels


def began_stage(setup: Setup) -> Stage:
    """With L the autoencoder's error, S the labeler's squared error and c the controls, each minimises:

    critics     L(x) - c1 L(G(z, l)) + S(x) - c2 S(G(z, l))
    generator   L(G(z, l)) + c3 S(G(z, l))
    """
    generator = setup.generator
    encoding = generator.encoding
    pmean = setup.pmean
    critics = AutoencoderAndLabeler(generator.architecture)
    adam = optax.adam(setup.learning_rate or LEARNING_RATE, b1=0.5)
    optimizers = Optimizers(adam, adam, pmean)

    def errors(c_vars: Tree, pictures: Pictures, codes: Codes, known: Array) -> tuple[Array, Array]:
        (reconstruction, logits), _ = critics.apply(c_vars, pictures, encoding.width, mutable="state")
        predicted = jnp.where(encoding.discrete[None], jax.nn.sigmoid(logits), logits)
        squares = known[:, encoding.owner] * jnp.square(predicted - encoding.features(codes))
        return jnp.abs(reconstruction - pictures).mean(), squares.mean()

    def init(key: Array) -> Tree:
        return optimizers.init(generator, critics, key, encoding.width) | {"controls": jnp.zeros(3)}

    def step(state: Tree, batch: Batch) -> tuple[Tree, Metrics]:
        real = setup.real_pictures(batch, stream(batch.keys, 0))
        codes = setup.observational_labels(batch, stream(batch.keys, 1))
        noise = generator.draw_noise(stream(batch.keys, 2))
        c1, c2, c3 = state["controls"]

        def forward(g_vars: Tree, c_vars: Tree) -> Losses:
            fake, g_new = generator.apply(g_vars, noise, encoding.features(codes), pmean, mutable="state")
            real_error, real_label_error = errors(c_vars, real, batch.data["codes"], batch.data["known"])
            fake_error, fake_label_error = errors(c_vars, fake, codes, jnp.ones(codes.shape))
            terms = Errors(real_error, fake_error, real_label_error, fake_label_error)
            return Losses(
                terms.fake + c3 * terms.fake_labels,
                terms.real - c1 * terms.fake + terms.real_labels - c2 * terms.fake_labels,
                {"generator_state": g_new["state"], "controls": update_controls(state["controls"], pmean(terms))},
                terms._asdict() | {"c1": c1, "c2": c2, "c3": c3},
            )

        return optimizers.update(state, forward)

    return setup.stage(init, step)
