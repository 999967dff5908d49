"""Training the GAN and its encoder, as a config asks."""

import copy
import dataclasses
import functools
from collections.abc import Callable

import jax
import numpy as np
from ml_collections import ConfigDict

from causalgan_jax import sheets
from causalgan_jax.controller.model import sampling
from causalgan_jax.data.dataset import Dataset
from causalgan_jax.files.whole import write_whole
from causalgan_jax.gan.encoder import encoder_for, encoder_stage
from causalgan_jax.gan.image_model import Gan, GanWithVae
from causalgan_jax.gan.recipe import Setup, trained_generator
from causalgan_jax.gan.recipes import choose
from causalgan_jax.model.definition import Model
from causalgan_jax.queries.questions import sample
from causalgan_jax.stage import Tree
from causalgan_jax.training import devices
from causalgan_jax.training.backbone_job import obtain_backbone
from causalgan_jax.training.feed import Feed
from causalgan_jax.training.fine_tuning import has_vae, started_from
from causalgan_jax.training.loop import Job, Loop
from causalgan_jax.training.run_folder import RunFolder

THUMBNAILS = 8192


def gan_job(
    config: ConfigDict, dataset: Dataset, model: Model, run: RunFolder | None = None
) -> tuple[Job, Callable[[Tree], Model]]:
    """The GAN's job, and the function that gives the model for one of its states.

    A `run` keeps the conditioning of the generator that it already has, and stores what is measured for its backbone.
    """
    assert dataset.images is not None
    settings, (network, recipe) = config.gan, choose(config.gan)
    _, size, _, channels = dataset.images.pixels.shape
    conditioning = (run and run.conditioning()) or recipe.conditioning
    generator = network.build(size, channels, settings.width, model.labels, conditioning)
    feed = Feed.of_images(dataset, settings.batch_size, config.seed, balanced=recipe.balanced)
    training, backbone = generator.computing(dtype=settings.dtype, convolutions=settings.convolutions), None
    if settings.backbone and recipe.uses_backbone:
        backbone = obtain_backbone(config, training.architecture, feed, run)
    setup = Setup(
        network,
        training,
        feed.epoch("codes"),
        feed.epoch("known", THUMBNAILS) > 0,
        feed.epoch("pixels", THUMBNAILS, np.s_[:: size // 16, :: size // 16]),
        functools.partial(sampling.draw_under, model.controller),
        model.controller_params,
        devices.pmean,
        settings.learning_rate,
        config.data.flip,
        settings.augment,
        backbone,
    )
    model = model.replace(source_side=dataset.images.source_side if model.crop else None, window=dataset.images.window)

    def model_of(state: Tree) -> Model:
        return model.replace(
            image_model=Gan.of(generator), image_weights={"generator": jax.device_put(trained_generator(state))}
        )

    job = Job("gan", recipe.stage(setup), feed, settings.steps, settings.steps_per_call)
    if settings.init_from:
        job = dataclasses.replace(job, prepare=functools.partial(started_from, config, generator))
    return job, model_of


def train_gan(
    config: ConfigDict, dataset: Dataset, model: Model, run: RunFolder, loop: Loop, watch: Callable[[Model, int], None]
) -> tuple[Model, int]:
    """`watch` is shown the model at each checkpoint."""
    job, model_of = gan_job(config, dataset, model, run)

    def publish(state: Tree, step: int) -> None:
        current = model_of(state)
        run.publish(current, step)
        sheet = sheets.grid(np.asarray(sample(current, n=64, key=jax.random.key(0)).images), f"step {step:,}")
        write_whole(run.figures / f"step_{step:07}.png", sheets.png(sheet))
        watch(current, step)

    state, step = loop.run(dataclasses.replace(job, checkpoints=run.checkpoints("gan"), publish=publish))
    return model_of(state), step


def train_encoder(
    config: ConfigDict, dataset: Dataset, model: Model, gan_step: int, run: RunFolder, loop: Loop
) -> Model:
    """Adds an encoder to a generator that has none of its own."""
    gan = model.image_model
    assert isinstance(gan, Gan)
    steps = config.encoder.steps if config.encoder.steps is not None else min(-(-gan_step // 5), 20_000)
    if steps == 0 or gan.can_abduct:
        return model
    if config.encoder.network == "vae":
        weights = model.image_weights | {"vae": _train_vae(config, dataset, model, steps, run, loop)}
        return model.replace(image_model=GanWithVae(gan.generator), image_weights=weights)
    generator = gan.generator.computing(dtype=config.gan.dtype, convolutions=config.gan.convolutions)
    g_vars = model.image_weights["generator"]
    stage = encoder_stage(generator, g_vars, steps=steps, flip=config.data.flip, pmean=devices.pmean)
    # An encoder suits one generator and one schedule, so it starts anew when either changes.
    name = f"encoder-{gan_step}-{steps}"
    devices.on_first_host(lambda: run.drop_encoders(but=name))
    feed = Feed.of_images(dataset, config.gan.batch_size, config.seed)
    state, _ = loop.run(Job("encoder", stage, feed, steps, config.gan.steps_per_call, run.checkpoints(name)))
    weights = model.image_weights | {"encoder": jax.device_put(state["encoder"]["params"])}
    return model.replace(image_model=Gan(gan.generator, encoder_for(gan.generator)), image_weights=weights)


def _train_vae(config: ConfigDict, dataset: Dataset, model: Model, steps: int, run: RunFolder, loop: Loop) -> Tree:
    """The weights of a VAE that edits real images. It owes nothing to the generator, so a longer run continues it."""
    own = copy.deepcopy(config)
    own.gan.update(network="vae", recipe="vae", augment=False, backbone="", steps=steps)
    if not (own.gan.init_from and not run.has_started("vae") and has_vae(own.gan.init_from)):
        own.gan.init_from = ""
    job, model_of = gan_job(own, dataset, model)
    state, _ = loop.run(dataclasses.replace(job, name="vae", checkpoints=run.checkpoints("vae")))
    return model_of(state).image_weights
