"""Checks of the config and the data, made before any training."""

import itertools

import numpy as np
from ml_collections import ConfigDict

from causalgan_jax.arrays.memory import require_memory
from causalgan_jax.controller.fitting.hidden import require_discrete_confounding
from causalgan_jax.controller.fitting.joint_critic import require_binary
from causalgan_jax.data.dataset import Dataset
from causalgan_jax.errors import ConfigError, DataError
from causalgan_jax.gan.layers import Architecture
from causalgan_jax.gan.recipes import choose, recipe_name
from causalgan_jax.graph.dag import Graph
from causalgan_jax.training import devices
from causalgan_jax.training.backbone_job import load_backbone
from causalgan_jax.training.fine_tuning import source_of
from causalgan_jax.training.progress import say


def check_networks(config: ConfigDict, *, has_started: bool) -> None:
    recipe = choose(config.gan)[1]
    if config.gan.steps and config.gan.init_from and not has_started:
        source_of(config)
    if config.gan.steps and config.gan.backbone:
        if recipe.uses_backbone:
            load_backbone(config)
        else:
            say(f"The {recipe_name(config.gan)} recipe does not use gan.backbone.")


def check_sizes(config: ConfigDict, graph: Graph) -> None:
    """Refuses sizes that cannot fit. The estimates are lower bounds: weights, optimiser state and activations."""
    own, labels = config.controller, len(graph.names)
    rows = devices.require_shareable("controller.batch_size", own.batch_size)
    _require(16 * labels * own.width**2, f"controller.width={own.width}")
    _require(labels * (800 + 16 * own.width) * rows, f"controller.batch_size={own.batch_size}")
    if (gan := config.gan).steps:
        widths = Architecture(config.data.size, 1, gan.width).widths
        _require(2 * 16 * 16 * sum(a * b for a, b in itertools.pairwise(widths)), f"gan.width={gan.width}")
        _check_batch(config, config.data.channels or 1)


def _check_batch(config: ConfigDict, channels: int) -> None:
    """Each pixel has its finest activations, and a real and a generated value for each channel."""
    gan, size = config.gan, config.data.size
    pixels = devices.require_shareable("gan.batch_size", gan.batch_size) * size**2
    setting = f"gan.batch_size={gan.batch_size}, at gan.width={gan.width} and data.size={size},"
    _require(8 * pixels * (gan.width + channels), setting)


def check_data(config: ConfigDict, graph: Graph, dataset: Dataset) -> None:
    if dataset.images is not None:
        _check_batch(config, dataset.images.pixels.shape[-1])
    require_discrete_confounding(graph, dataset.labels)
    if config.controller.recipe != "default":
        require_binary(dataset.labels)
        if graph.confounders or np.isnan(dataset.codes).any(1).all():
            raise ConfigError(
                "The paper's controller needs complete rows and no hidden cause: set controller.recipe=default."
            )
    if not len(dataset.fitted_rows):
        raise DataError("No row is in the training split: mark some as train, or set controller.rows=all.")


def _require(needed: float, setting: str) -> None:
    require_memory(needed, setting, ConfigError, on_device=True)
