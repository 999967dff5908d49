"""Does each recipe learn? On a problem small enough for seconds, and judged by pixel values."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from causalgan_jax.generators.catalogue import NETWORKS, RECIPES
from causalgan_jax.generators.gan import began
from causalgan_jax.generators.gan.began import Errors, update_controls
from causalgan_jax.generators.gan.encoder import encoder_for, encoder_stage
from causalgan_jax.generators.gan.local import step
from causalgan_jax.generators.gan.model import Gan
from causalgan_jax.generators.shared import spill
from causalgan_jax.generators.shared.layers import Architecture
from causalgan_jax.generators.shared.recipe import Setup, trained_generator
from causalgan_jax.generators.vae.model import Vae
from causalgan_jax.labels.kinds import Binary
from causalgan_jax.stage import Batch, keys_for

LABELS = Binary("left"), Binary("right")
SIDE, BATCH = 16, 8
PATCHES = np.s_[:, 4:12, 1:5], np.s_[:, 4:12, 11:15]
BACKGROUND = np.s_[:, 13:]
SEEN, UNSEEN = [(0, 0), (1, 0), (1, 1)], (0, 1)


def examples(rng, n):
    """Each label lights a patch of its own, on a background of any grey. The right one is never lit alone."""
    codes = rng.choice(SEEN, n)
    pixels = np.broadcast_to(rng.integers(80, 160, (n, 1, 1, 1)), (n, SIDE, SIDE, 1)).copy()
    for patch, column in zip(PATCHES, codes.T, strict=True):
        pixels[patch] = 20 + 215 * column[:, None, None, None]
    return {"pixels": pixels.astype(np.uint8), "codes": codes.astype(np.float32), "known": np.ones((n, 2), np.float32)}


def draw_labels(rows, keys, values, is_set):
    return jnp.where(is_set, values, jax.vmap(lambda key: jax.random.choice(key, rows))(keys))


def run(stage, steps):
    @jax.jit
    def advance(state, number, data):
        positions = jnp.arange(BATCH)
        keys = keys_for(jax.random.key(number), positions)
        return stage.step(state, Batch(number, positions, keys, data, stage.frozen))[0]

    state, rng = jax.jit(stage.init)(jax.random.key(0)), np.random.default_rng(1)
    for number in range(steps):
        state = advance(state, number, examples(rng, BATCH))
    return state


def trained(recipe, steps, network="dcgan", augment=False, **how):
    """The generator, in float32 whatever it was trained in, and its variables."""
    recipe, network, data = RECIPES[recipe], NETWORKS[network], examples(np.random.default_rng(0), 64)
    kernel, noise_size = network.sizes[recipe.conditioning]
    generator = network.generator(Architecture(SIDE, 1, 8, kernel), LABELS, noise_size, recipe.conditioning)
    first_rows = data["codes"], data["known"] > 0, data["pixels"]
    setup = Setup(
        network,
        generator.computing(**how),
        *first_rows,
        draw_labels,
        np.float32(SEEN),
        lambda x: x,
        None if network is NETWORKS["vae"] else 2e-3,
        False,
        augment,
    )
    return generator, trained_generator(run(recipe.stage(setup), steps))


def drawing(generator, variables):
    """A function from labels to pictures, with the same noise each time."""
    noise = np.random.default_rng(2).normal(size=(32, generator.noise_size))
    draw = functools.partial(jax.jit(generator.draw), variables, noise)
    return lambda codes: np.asarray(draw(np.tile(np.float32(codes), (32, 1))))


def error(draw, codes):
    """The mean absolute error in the worse patch. Ignoring the labels gives 0.84 or more for some."""
    pictures = draw(codes)
    return max(
        np.abs(pictures[patch] + 0.843 - 1.686 * code).mean() for patch, code in zip(PATCHES, codes, strict=True)
    )


@pytest.mark.slow
def test_the_vae_gives_real_pictures_their_true_counterfactuals_also_with_labels_that_it_never_saw():
    generator, variables = trained("vae", 400, "vae")
    gan, weights, data = Vae(generator), {"generator": variables}, examples(np.random.default_rng(3), 32)
    photos = data["pixels"] / np.float32(127.5) - 1

    @jax.jit
    def edit(new):
        codes = gan.read_labels(weights, photos)
        latent = gan.abduct(weights, photos, codes, None)
        return codes, gan.paste(photos, gan.decode(weights, latent, codes), gan.decode(weights, latent, new))

    codes, edited = edit(np.tile(np.float32(UNSEEN), (32, 1)))
    np.testing.assert_array_equal(codes, data["codes"])
    truth = photos.copy()
    truth[PATCHES[0]], truth[PATCHES[1]] = -0.843, 0.843
    assert np.abs(edited - truth).mean() < 0.2 * np.abs(photos - truth).mean()
    draw = drawing(generator, variables)
    assert max(error(draw, codes) for codes in [*SEEN, UNSEEN]) < 0.2
    greys = [pictures[BACKGROUND].mean((1, 2, 3)).std() for pictures in (draw((0, 0)), photos)]
    assert greys[0] == pytest.approx(greys[1], rel=0.5)


@pytest.fixture(scope="module")
def local():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(step, "SPILL_STEPS", (100, 300))
        patch.setattr(spill, "BROAD", 1)  # in so small a picture, a patch would count as broad
        return trained("local", 600)


def test_the_local_recipe_draws_a_combination_that_it_never_saw_and_changes_nothing_else(local):
    draw = drawing(*local)
    assert max(error(draw, codes) for codes in [*SEEN, UNSEEN]) < 0.2
    assert np.abs(draw(UNSEEN) - draw((0, 0)))[:, :, :8].mean() < 0.01


def test_the_encoder_learns_to_read_the_labels_and_to_reconstruct_the_background(local):
    generator, variables = local
    stage = encoder_stage(generator.computing(dtype="bfloat16"), variables, steps=600, flip=False, pmean=lambda x: x)
    weights = {"generator": variables, "encoder": run(stage, 600)["encoder"]["params"]}
    gan, data = Gan(generator, encoder_for(generator)), examples(np.random.default_rng(3), 32)
    photos = data["pixels"] / np.float32(127.5) - 1

    @jax.jit
    def reconstruct(photos):
        codes = gan.read_labels(weights, photos)
        return codes, gan.decode(weights, gan.abduct(weights, photos, codes, None), codes)

    codes, pictures = jax.device_get(reconstruct(photos))
    np.testing.assert_array_equal(codes, data["codes"])
    assert np.corrcoef(pictures[BACKGROUND].mean((1, 2, 3)), photos[BACKGROUND].mean((1, 2, 3)))[0, 1] > 0.9


@pytest.mark.parametrize(
    ("settings", "limit"),
    [
        ({"recipe": "paper", "steps": 120, "dtype": "bfloat16"}, 0.3),
        pytest.param(
            {"recipe": "local", "steps": 500, "network": "stylegan", "augment": True}, 0.3, marks=pytest.mark.slow
        ),
    ],
    ids=["paper in bfloat16", "stylegan with augmentation"],
)
def test_the_other_recipes_and_networks_learn_to_obey_their_labels(settings, limit):
    draw = drawing(*trained(**settings))
    assert max(error(draw, codes) for codes in SEEN) < limit


def test_began_comes_to_obey_its_labels_by_its_own_controls(monkeypatch):
    """They start at 0, where the labels count for nothing. At the paper's rates they would take far more steps."""
    monkeypatch.setattr(began, "RATES", (1e-2, 8e-4, 1))
    draw = drawing(*trained("began", 1500))
    left_effect = (draw((1, 0)) - draw((0, 0)))[PATCHES[0]].mean()
    right_effect = (draw((1, 1)) - draw((1, 0)))[PATCHES[1]].mean()
    assert min(left_effect, right_effect) > 1.686 / 2  # half the true effect; ignoring the labels gives 0


@pytest.mark.parametrize(
    ("start", "errors", "expected"),
    [
        (0.5, Errors(0.4, 0.1, 0.2, 0.3), [0.5 + 1e-3 * 0.1, 0.5 - 8e-5 * 0.2, 0.5 + 1e-2 * 0.05]),
        (0.5, Errors(0.4, 0.3, 0.8, 0.1), [0.5 - 1e-3 * 0.1, 0.5 + 8e-5 * 0.3, 0.5 - 1e-2 * 0.3]),
        (0.0, Errors(0.4, 0.3, 0.8, 0.1), [0, 8e-5 * 0.3, 0]),
        (1.0, Errors(0.4, 0.1, 0.2, 0.3), [1, 1 - 8e-5 * 0.2, 1]),
    ],
)
def test_begans_three_controls_follow_their_margins(start, errors, expected):
    np.testing.assert_allclose(update_controls(jnp.full(3, start), errors), expected, atol=1e-7)
