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
from causalgan_jax.controller.model.network import Controller
from causalgan_jax.data.dataset import Dataset
from causalgan_jax.files.whole import write_whole
from causalgan_jax.gan.encoder import encoder_for, encoder_stage
from causalgan_jax.gan.image_model import Gan, GanWithVae
from causalgan_jax.gan.network import Generator
from causalgan_jax.gan.recipe import Setup, trained_generator
from causalgan_jax.gan.recipes import choose, recipe_name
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

# It uses the devices, and returns the rest of its work, which does not.
Watch = Callable[[Model, int], Callable[[], None]]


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
        return model.replace(image_model=Gan.of(generator), image_weights={"generator": trained_generator(state)})

    description = _describe(config, training, recipe_name(settings), model.controller)
    job = Job("gan", recipe.stage(setup), feed, settings.steps, settings.steps_per_call, description=description)
    if settings.init_from:
        job = dataclasses.replace(job, prepare=functools.partial(started_from, config, generator))
    return job, model_of


def _describe(config: ConfigDict, generator: Generator, recipe: str, controller: Controller) -> str:
    """All that decides which step `gan_job` builds, besides the shapes of its arguments."""
    settings = recipe, config.gan.learning_rate, config.gan.augment, config.data.flip
    labels = controller.graph.to_setting(), controller.to_json() | {"held_out": None}
    return repr((settings, Gan.of(generator).config(), labels))


def train_gan(
    config: ConfigDict, dataset: Dataset, model: Model, run: RunFolder, loop: Loop, watch: Watch
) -> tuple[Model, int]:
    """`watch` is shown the model at each checkpoint."""
    job, model_of = gan_job(config, dataset, jax.device_get(model), run)

    def inspect(state: Tree, step: int) -> Callable[[], None]:
        current = jax.device_put(model_of(state))
        samples = np.asarray(sample(current, n=64, key=jax.random.key(0)).images)
        finish_watching = watch(current, step)

        def finish() -> None:
            write_whole(run.figures / f"step_{step:07}.png", sheets.png(sheets.grid(samples, f"step {step:,}")))
            finish_watching()

        return finish

    def publish(state: Tree, step: int) -> None:
        run.publish(model_of(state), step)

    state, step = loop.run(
        dataclasses.replace(job, checkpoints=run.checkpoints("gan"), publish=publish, inspect=inspect)
    )
    return model_of(state), step


def train_encoder(
    config: ConfigDict, dataset: Dataset, model: Model, gan_step: int, run: RunFolder, loop: Loop
) -> Model:
    """Adds an encoder to a generator that has none of its own."""
    if not (found := encoder_job(config, dataset, model, gan_step)):
        return model
    job, model_of = found
    if job.name == "vae":
        # It owes nothing to the generator, so a longer run continues it.
        folder = "vae"
    else:
        # An encoder suits one generator and one schedule, so it starts anew when either changes.
        folder = f"encoder-{gan_step}-{job.steps}"
        devices.on_first_host(lambda: run.drop_encoders(but=folder))
    state, _ = loop.run(dataclasses.replace(job, checkpoints=run.checkpoints(folder)))
    return model_of(state)


def encoder_job(
    config: ConfigDict, dataset: Dataset, model: Model, gan_step: int
) -> tuple[Job, Callable[[Tree], Model]] | None:
    """Like `gan_job`, for what edits real images. None if the generator does that itself, or nothing is to."""
    gan = model.image_model
    assert isinstance(gan, Gan)
    steps = config.encoder.steps if config.encoder.steps is not None else min(-(-gan_step // 5), 20_000)
    if steps == 0 or gan.can_abduct:
        return None
    if config.encoder.network == "vae":
        vae_config = copy.deepcopy(config)
        vae_config.gan.update(network="vae", recipe="vae", augment=False, backbone="", steps=steps)
        job, vae_of = gan_job(vae_config, dataset, model)

        def prepare(state: Tree) -> Tree:
            return job.prepare(state) if config.gan.init_from and has_vae(config.gan.init_from) else state

        def with_vae(state: Tree) -> Model:
            weights = model.image_weights | {"vae": vae_of(state).image_weights}
            return model.replace(image_model=GanWithVae(gan.generator), image_weights=weights)

        return dataclasses.replace(job, name="vae", prepare=prepare), with_vae

    def with_encoder(state: Tree) -> Model:
        weights = model.image_weights | {"encoder": state["encoder"]["params"]}
        return model.replace(image_model=Gan(gan.generator, encoder_for(gan.generator)), image_weights=weights)

    generator = gan.generator.computing(dtype=config.gan.dtype, convolutions=config.gan.convolutions)
    g_vars = model.image_weights["generator"]
    stage = encoder_stage(generator, g_vars, steps=steps, flip=config.data.flip, pmean=devices.pmean)
    feed = Feed.of_images(dataset, config.gan.batch_size, config.seed)
    return Job("encoder", stage, feed, steps, config.gan.steps_per_call), with_encoder
