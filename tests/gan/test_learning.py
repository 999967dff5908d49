"""Does the step that joins the losses learn? On a problem small enough for seconds, and judged by pixel values."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from causalgan_jax.gan import locality
from causalgan_jax.gan.layers import Architecture
from causalgan_jax.gan.networks import NETWORKS
from causalgan_jax.gan.recipe import Setup, trained_generator
from causalgan_jax.gan.recipes import RECIPES, local
from causalgan_jax.labels.kinds import Binary
from causalgan_jax.stage import Batch, keys_for

LABELS = Binary("left"), Binary("right")
SIDE, BATCH, STEPS = 16, 8, 600
LEFT, RIGHT = np.s_[:, 4:12, 1:5], np.s_[:, 4:12, 11:15]


def examples(rng, n):
    """Each label lights a patch of its own, on a background of any grey."""
    codes = rng.integers(0, 2, (n, 2))
    pixels = np.broadcast_to(rng.integers(80, 160, (n, 1, 1, 1)), (n, SIDE, SIDE, 1)).copy()
    pixels[LEFT], pixels[RIGHT] = (20 + 215 * column[:, None, None, None] for column in codes.T)
    return {"pixels": pixels.astype(np.uint8), "codes": codes.astype(np.float32), "known": np.ones((n, 2), np.float32)}


def trained(name):
    """A function from labels to pictures, with the same noise each time."""
    recipe, network, rng = RECIPES[name], NETWORKS["dcgan"], np.random.default_rng(0)
    kernel, noise_size = network.sizes[recipe.conditioning]
    generator = network.generator(Architecture(SIDE, 1, 8, kernel), LABELS, noise_size, recipe.conditioning)

    def draw_labels(keys, values, is_set):
        return jnp.where(is_set, values, jax.vmap(lambda key: jax.random.bernoulli(key, shape=(2,)))(keys))

    epoch = examples(rng, 64)
    stage = recipe.stage(
        Setup(
            network,
            generator,
            epoch["codes"],
            epoch["known"] > 0,
            epoch["pixels"],
            draw_labels,
            2e-3,
            False,
            lambda x: x,
        )
    )

    @jax.jit
    def step(state, number, data):
        places = jnp.arange(BATCH)
        return stage.step(state, Batch(number, places, keys_for(jax.random.key(number), places), data))[0]

    state = jax.jit(stage.init)(jax.random.key(0))
    for number in range(STEPS):
        state = step(state, number, examples(rng, BATCH))
    noise, draw = rng.normal(size=(32, noise_size)), jax.jit(generator.draw)
    return lambda *codes: np.asarray(draw(trained_generator(state), noise, np.tile(np.float32(codes), (32, 1))))


def test_pictures_obey_their_labels_and_change_nowhere_else(monkeypatch):
    monkeypatch.setattr(local, "SPILL_STEPS", (100, 300))
    monkeypatch.setattr(locality, "BROAD", 1)  # in so small a picture, a patch would count as broad
    draw = trained("local")
    for codes in [(0, 0), (0, 1), (1, 0), (1, 1)]:
        pictures = draw(*codes)
        for patch, code in zip((LEFT, RIGHT), codes, strict=True):
            assert pictures[patch].mean((1, 2, 3)) == pytest.approx((20 + 215 * code) / 127.5 - 1, abs=0.3)
    assert np.abs(draw(1, 0) - draw(0, 0))[:, :, 8:].mean() < 0.01
