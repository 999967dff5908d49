"""Training the editor: its groups of images, and what is measured before its first step."""

import dataclasses
import math

import jax
import numpy as np
from ml_collections import ConfigDict

from causalgan_jax.data.dataset import Dataset
from causalgan_jax.generators.editor import measuring
from causalgan_jax.generators.editor.groups import GROUP_SIZE, Examples, drawn_groups
from causalgan_jax.generators.editor.model import Editor
from causalgan_jax.generators.editor.pairs import real_pairs
from causalgan_jax.generators.editor.step import EditorRecipe
from causalgan_jax.stage import Tree
from causalgan_jax.training import devices
from causalgan_jax.training.backbone_job import load_backbone
from causalgan_jax.training.feed import Feed, Rows, known_weights
from causalgan_jax.training.loop import Job
from causalgan_jax.training.plan import EditorStage
from causalgan_jax.training.progress import say
from causalgan_jax.training.run_folder import RunFolder


def editor_for(config: ConfigDict, dataset: Dataset) -> Editor:
    assert dataset.images is not None
    _, size, _, channels = dataset.images.pixels.shape
    return Editor(dataset.labels, size, channels, config.gan.width)


def trained_weights(state: Tree) -> Tree:
    return state["real"] | state["ema"]


def training_job(
    config: ConfigDict, stage: EditorStage, editor: Editor, dataset: Dataset, run: RunFolder | None
) -> Job:
    editor = dataclasses.replace(editor, convolutions=config.gan.convolutions)
    layers = load_backbone(stage, run)
    examples = _examples(dataset)
    shapes = measuring.shapes(editor, layers)
    recipe = EditorRecipe(editor, shapes, devices.pmean, config.gan.learning_rate, config.data.flip)

    def prepare(state: Tree) -> Tree:
        say("Measuring the labels' real effects")
        return state | {"real": measuring.measured(editor, layers, examples, flip=config.data.flip)}

    return Job(
        stage.name,
        recipe.stage(),
        _feed(config, editor, examples),
        stage.steps,
        config.gan.steps_per_call,
        prepare=prepare,
        description=repr((editor.config(), config.gan.convolutions, config.gan.learning_rate, config.data.flip)),
        cure_for_divergence="run again with a lower gan.learning_rate",
    )


def _examples(dataset: Dataset) -> Examples:
    assert dataset.images is not None
    images = dataset.training_images()
    rows = dataset.images.rows[images]
    people = None if dataset.groups is None else dataset.groups[rows]
    return Examples(dataset.images.pixels, images, dataset.codes[rows], dataset.filled[rows], people)


def _feed(config: ConfigDict, editor: Editor, examples: Examples) -> Feed:
    """A batch has half as many images as the GAN's, in whole groups on every device."""
    groups = drawn_groups(editor.schema, examples.codes, config.seed)
    numbers = np.arange(len(groups.members))
    columns: dict[str, Rows] = {
        "pixels": (examples.pixels, examples.images[groups.members]),
        "codes": (examples.filled, groups.members),
        "known": (known_weights(~np.isnan(examples.codes)), groups.members),
        "wanted": (np.repeat(groups.wanted[:, None], GROUP_SIZE, axis=1), numbers),
    }
    if pairs := real_pairs(editor.terms, examples, groups, config.seed):
        columns["partners"] = examples.pixels, examples.images[pairs.partners]
        columns["paired"] = pairs.paired, numbers
        columns["wanted"] = pairs.wanted, numbers
    groups_on_a_device = math.ceil(config.gan.batch_size / (2 * GROUP_SIZE * jax.device_count()))
    return Feed(columns, groups_on_a_device * jax.device_count(), config.seed)
