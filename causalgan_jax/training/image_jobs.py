"""Training the generator, and what edits real images, as a plan asks."""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from ml_collections import ConfigDict

from causalgan_jax import sheets
from causalgan_jax.controller.inference.completion import filled
from causalgan_jax.controller.model import sampling
from causalgan_jax.controller.model.network import Controller
from causalgan_jax.data.dataset import Dataset
from causalgan_jax.errors import ConfigError, warn
from causalgan_jax.files.whole import write_whole
from causalgan_jax.generators.catalogue import NETWORKS, RECIPES, image_model_of
from causalgan_jax.generators.editor.model import Editor
from causalgan_jax.generators.gan.encoder import encoder_for, encoder_stage
from causalgan_jax.generators.gan.model import Gan
from causalgan_jax.generators.pair import Pair
from causalgan_jax.generators.shared.model import GeneratorModel
from causalgan_jax.generators.shared.network import Generator
from causalgan_jax.generators.shared.recipe import Setup, trained_generator
from causalgan_jax.model.definition import Model
from causalgan_jax.queries.questions import sample
from causalgan_jax.stage import Tree
from causalgan_jax.training import devices, fine_tuning
from causalgan_jax.training.backbone_job import keep_backbone, load_backbone, obtain_backbone
from causalgan_jax.training.editor_job import editor_for, trained_weights, training_job
from causalgan_jax.training.feed import Feed
from causalgan_jax.training.loop import Job, Loop
from causalgan_jax.training.plan import Editing, EditorStage, GeneratorStage, InverseStage, Plan
from causalgan_jax.training.run_folder import RunFolder

THUMBNAILS = 8192
THUMBNAIL_SIDE = 16
SHEET_IMAGES = 64

# Given a model, its step and whether that is the last, it uses the devices. It returns the rest of its work.
Watch = Callable[[Model, int, bool], Callable[[], None]]


class ImageJob(NamedTuple):
    job: Job
    model_of: Callable[[Tree], Model]  # for one of the job's states


def with_filled_gaps(dataset: Dataset, model: Model) -> Dataset:
    """The image stages need a value in every cell, which the controller draws given the rest of its row."""
    if not np.isnan(dataset.codes).any():
        return dataset
    return dataclasses.replace(dataset, completed=filled(model.controller, model.controller_params, dataset.codes))


def train_images(
    config: ConfigDict, plan: Plan, dataset: Dataset, model: Model, run: RunFolder, loop: Loop, watch: Watch
) -> tuple[Model, int]:
    """The model with its generator and its editor, and the generator's step. `watch` sees each checkpoint's model."""
    assert plan.generator is not None
    model = jax.device_get(model)
    if isinstance(plan.editor, GeneratorStage):
        _start_editor(config, plan.editor, dataset, model, run, loop)
    if user := plan.backbone_user:  # kept now, so that a restart needs no network
        devices.on_first_host(lambda: keep_backbone(user.backbone, load_backbone(user, run), run))
    job, model_of = generator_job(config, plan.generator, dataset, model, run)
    published = jax.device_get(run.model())

    def with_published_editor(state: Tree) -> Model:
        """A model that can edit is never replaced by one that cannot. Its editor stays until a new one is finished."""
        model = model_of(state)
        if published is None or not published.can_edit:
            return model
        weights = published.image_weights | model.image_weights
        return model.replace(image_model=published.image_model, image_weights=weights)

    def publish(state: Tree, step: int) -> None:
        run.publish(with_published_editor(state), step)

    def inspect(state: Tree, step: int) -> Callable[[], None]:
        current = jax.device_put(with_published_editor(state))
        samples = np.asarray(sample(current, n=SHEET_IMAGES, key=jax.random.key(0)).images)
        finish_watching = watch(current, step, step == job.steps)

        def finish() -> None:
            write_whole(run.figures / f"step_{step:07}.png", sheets.png(sheets.grid(samples, f"step {step:,}")))
            finish_watching()

        return finish

    checkpoints = run.checkpoints(job.name)
    state, step = loop.run(dataclasses.replace(job, checkpoints=checkpoints, publish=publish, inspect=inspect))
    if plan.editor is None:
        return with_published_editor(state), step
    return _train_editor(config, plan.editor, dataset, model_of(state), run, loop), step


def generator_job(
    config: ConfigDict, stage: GeneratorStage, dataset: Dataset, model: Model, run: RunFolder | None = None
) -> ImageJob:
    """A `run` keeps the conditioning of the generator that it already has, and what is measured for its backbone."""
    images = dataset.images
    assert images is not None
    network = NETWORKS[stage.network]
    recipe = RECIPES[stage.recipe]
    _, size, _, channels = images.pixels.shape
    conditioning = (run and run.conditioning()) or recipe.conditioning
    generator = network.build(size, channels, config.gan.width, model.labels, conditioning)
    in_training = generator.computing(dtype=config.gan.dtype, convolutions=config.gan.convolutions)

    feed = Feed.of_images(dataset, config.gan.batch_size, config.seed, balanced=recipe.balanced)
    backbone = None
    if stage.backbone:
        backbone = obtain_backbone(stage, in_training.architecture, feed, run, flip=config.data.flip)
    stride = size // THUMBNAIL_SIDE
    setup = Setup(
        network=network,
        generator=in_training,
        codes=feed.epoch("codes"),
        known=feed.epoch("known", THUMBNAILS) > 0,
        thumbnails=feed.epoch("pixels", THUMBNAILS, np.s_[::stride, ::stride]),
        draw_labels=functools.partial(sampling.draw_under, model.controller),
        controller_params=model.controller_params,
        pmean=devices.pmean,
        learning_rate=config.gan.learning_rate,
        flip=config.data.flip,
        augment=stage.augment,
        backbone=backbone,
    )

    def prepare(state: Tree) -> Tree:
        if not config.gan.init_from:
            return state
        return fine_tuning.started_from(config.gan.init_from, generator, state)

    def model_of(state: Tree) -> Model:
        return model.replace(
            image_model=image_model_of(generator),
            image_weights={"generator": trained_generator(state)},
            source_side=images.source_side if model.crop else None,
            window=images.window,
        )

    job = Job(
        stage.name,
        recipe.stage(setup),
        feed,
        stage.steps,
        config.gan.steps_per_call,
        prepare=prepare,
        description=_describe(config, stage, in_training, model.controller),
        cure_for_divergence=_cure_for_divergence(config),
    )
    return ImageJob(job, model_of)


def editor_job(
    config: ConfigDict, stage: Editing, dataset: Dataset, model: Model, run: RunFolder | None = None
) -> ImageJob:
    """`model` has a finished generator, and no editor."""
    sampler = model.image_model
    assert isinstance(sampler, GeneratorModel)
    if isinstance(stage, InverseStage):
        return _inverse_job(config, stage, dataset, model, sampler.generator)

    def paired(editor: GeneratorModel | Editor, weights: Tree) -> Model:
        pair = Pair(sampler, editor)
        return model.replace(image_model=pair, image_weights=pair.joined_weights(model.image_weights, weights))

    if isinstance(stage, EditorStage):
        editor = editor_for(config, dataset)
        job = training_job(config, stage, editor, dataset, run)
        return ImageJob(job, lambda state: paired(editor, trained_weights(state)))

    job, vae_of = generator_job(config, stage, dataset, model)

    def with_vae(state: Tree) -> Model:
        vae = vae_of(state)
        assert isinstance(vae.image_model, GeneratorModel)
        return paired(vae.image_model, vae.image_weights)

    # Fine-tuning has made the first checkpoint already.
    return ImageJob(dataclasses.replace(job, prepare=lambda state: state), with_vae)


def _inverse_job(
    config: ConfigDict, stage: InverseStage, dataset: Dataset, model: Model, generator: Generator
) -> ImageJob:
    def with_encoder(state: Tree) -> Model:
        weights = model.image_weights | {"encoder": state["encoder"]["params"]}
        return model.replace(image_model=Gan(generator, encoder_for(generator)), image_weights=weights)

    in_training = generator.computing(dtype=config.gan.dtype, convolutions=config.gan.convolutions)
    g_vars = model.image_weights["generator"]
    job = Job(
        stage.name,
        encoder_stage(in_training, g_vars, steps=stage.steps, flip=config.data.flip, pmean=devices.pmean),
        Feed.of_images(dataset, config.gan.batch_size, config.seed),
        stage.steps,
        config.gan.steps_per_call,
    )
    return ImageJob(job, with_encoder)


def _start_editor(
    config: ConfigDict, stage: GeneratorStage, dataset: Dataset, model: Model, run: RunFolder, loop: Loop
) -> None:
    """Saves a fine-tuned editor's first state before the generator trains. The run then needs its source no more."""
    checkpoints = run.checkpoints(stage.name)
    if not run.has_started("gan"):  # an earlier start may have had other settings
        devices.on_first_host(lambda: checkpoints.keep([step for step in checkpoints.steps() if step]))
    if not config.gan.init_from or run.has_started(stage.name):
        return
    try:
        networks = [source.generator.network for source in fine_tuning.sources_in(config.gan.init_from)]
    except ConfigError:  # only a run that gains its editor late gets here, since a new run's source was checked
        warn(f"{config.gan.init_from} can no longer be read, so the editor starts from nothing.")
        return
    job, _ = generator_job(config, stage, dataset, model)
    state = loop.initial_state(job)
    checkpoints.save(0, job.prepare(state) if stage.network in networks else state)


def _train_editor(
    config: ConfigDict, stage: Editing, dataset: Dataset, model: Model, run: RunFolder, loop: Loop
) -> Model:
    job, model_of = editor_job(config, stage, dataset, model, run)
    folder = stage.name
    if isinstance(stage, InverseStage):
        folder = stage.folder
        devices.on_first_host(lambda: run.drop_encoders(but=folder))
    state, _ = loop.run(dataclasses.replace(job, checkpoints=run.checkpoints(folder)))
    return model_of(state)


def _describe(config: ConfigDict, stage: GeneratorStage, generator: Generator, controller: Controller) -> str:
    """All that decides which step `generator_job` builds, besides the shapes of its arguments."""
    settings = stage.recipe, stage.augment, config.gan.learning_rate, config.data.flip
    labels = controller.graph.to_setting(), controller.to_json() | {"held_out": None}
    return repr((settings, image_model_of(generator).config(), labels))


def _cure_for_divergence(config: ConfigDict) -> str:
    cure = "run again with a lower gan.learning_rate"
    return cure if config.gan.dtype == "float32" else f"{cure}, or with gan.dtype=float32"
