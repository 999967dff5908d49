"""CausalGAN as published (Kocaoglu, Snyder, Dimakis and Vishwanath, 2017), with the settings of the authors' code."""

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array

from causalgan_jax.generators.shared.losses import fake_loss, real_loss
from causalgan_jax.generators.shared.recipe import Losses, Optimizers, Setup
from causalgan_jax.stage import Batch, Metrics, Stage, Tree, stream

LEARNING_RATE = 2e-4
GENERATOR_UPDATES = 6  # for each update of the critics
ANTI_LABELER_STEPS = 3000


def paper_stage(setup: Setup) -> Stage:
    """With CE the cross-entropy over labels, l from the controller and k = exp(-step / 3000), each minimises:

    labeler         CE(LR(x), l)
    anti-labeler    CE(LG(G(z, l)), l)
    discriminator   -log D(x) - log(1 - D(G(z, l)))
    generator       -log D(G(z, l)) + CE(LR(G(z, l)), l) - k CE(LG(G(z, l)), l)
    """
    generator = setup.generator
    encoding = generator.encoding
    pmean = setup.pmean
    assert setup.network.separate_critics is not None
    critics = setup.network.separate_critics(generator.architecture)
    adam = optax.adam(setup.learning_rate or LEARNING_RATE, b1=0.5)
    optimizers = Optimizers(adam, adam, pmean)

    def init(key: Array) -> Tree:
        return optimizers.init(generator, critics, key, encoding.width, lambda moments: moments)

    def update(state: Tree, batch: Batch, turn: int | Array, *, critics_too: bool) -> tuple[Tree, Metrics]:
        keys = stream(batch.keys, turn)
        real = setup.real_pictures(batch, stream(keys, 0))
        codes = setup.observational_labels(batch, stream(stream(keys, 1), 2))
        noise = generator.draw_noise(stream(keys, 2))
        k = jnp.exp(-batch.step / ANTI_LABELER_STEPS)

        def forward(g_vars: Tree, c_vars: Tree) -> Losses:
            fake, g_new = generator.apply(g_vars, noise, encoding.features(codes), pmean, mutable="state")
            (d_real, lr_real, _), c_new = critics.apply(c_vars, real, encoding.width, pmean, mutable="state")
            (d_fake, lr_fake, lg_fake), _ = critics.apply(c_vars, fake, encoding.width, pmean, mutable="state")
            terms = {
                "labeler": encoding.known_nll(lr_real, batch.data),
                "anti_labeler": encoding.nll(lg_fake, codes).mean(),
                "discriminator": (real_loss(d_real) + fake_loss(d_fake)).mean(),
                "generator_realism": real_loss(d_fake).mean(),
                "generator_labels": encoding.nll(lr_fake, codes).mean(),
            }
            return Losses(
                terms["generator_realism"] + terms["generator_labels"] - k * terms["anti_labeler"],
                terms["discriminator"] + terms["labeler"] + terms["anti_labeler"],
                {"generator_state": g_new["state"], "critics_state": c_new["state"]},
                terms,
            )

        return optimizers.update(state, forward, critics_too=critics_too)

    def step(state: Tree, batch: Batch) -> tuple[Tree, Metrics]:
        def generator_alone(turn: Array, state: Tree) -> Tree:
            return update(state, batch, turn, critics_too=False)[0]

        state, metrics = update(state, batch, 0, critics_too=True)
        return jax.lax.fori_loop(1, GENERATOR_UPDATES, generator_alone, state), metrics

    return setup.stage(init, step)
