"""Checks of the config and the data, made before any training."""

import itertools

import numpy as np
from ml_collections import ConfigDict

from causalgan_jax.arrays.memory import memory_limit, require_memory
from causalgan_jax.controller.fitting.hidden import require_discrete_confounding
from causalgan_jax.controller.fitting.joint_critic import require_binary
from causalgan_jax.data.dataset import Dataset
from causalgan_jax.errors import ConfigError, DataError
from causalgan_jax.generators.shared.layers import Architecture
from causalgan_jax.graph.dag import Graph
from causalgan_jax.training import devices
from causalgan_jax.training.backbone_job import load_backbone
from causalgan_jax.training.fine_tuning import source_for
from causalgan_jax.training.plan import Plan
from causalgan_jax.training.progress import say
from causalgan_jax.training.run_folder import RunFolder

# No stage was found to need more than the base and so many times the lower bounds below.
BASE_MEMORY = 2 * 2**30
MOST_OVER_LEAST = 40


def check_networks(config: ConfigDict, run: RunFolder | None) -> None:
    """Fails now if the networks cannot be built, or their weights cannot be had."""
    plan = Plan.of(config)
    stage = plan.generator
    if stage is None:
        return
    if config.gan.init_from and not (run and run.has_started("gan")):
        source_for(config.gan.init_from, stage.network, config.gan.width)
    if plan.backbone_user:
        load_backbone(plan.backbone_user, run)
    elif config.gan.backbone:
        say(f"The {stage.recipe} recipe does not use gan.backbone.")


def check_sizes(config: ConfigDict, graph: Graph) -> None:
    """Refuses sizes that cannot fit. The estimates are lower bounds: weights, optimiser state and activations."""
    controller = config.controller
    labels = len(graph.names)
    rows = devices.require_shareable("controller.batch_size", controller.batch_size)
    _require(16 * labels * controller.width**2, f"controller.width={controller.width}")
    _require(labels * (800 + 16 * controller.width) * rows, f"controller.batch_size={controller.batch_size}")
    if config.gan.steps:
        _require(_least_for_weights(config), f"gan.width={config.gan.width}")
        _require(_least_for_batch(config, config.data.channels or 1), f"{sizes_in_words(config)},")


def surely_fits(config: ConfigDict, dataset: Dataset) -> bool:
    """Whether the image stages need far less memory than there is."""
    if dataset.images is None:
        return True
    least = _least_for_weights(config) + _least_for_batch(config, dataset.images.pixels.shape[-1])
    return BASE_MEMORY + MOST_OVER_LEAST * least < memory_limit(on_device=True)


def sizes_in_words(config: ConfigDict) -> str:
    return f"gan.batch_size={config.gan.batch_size}, at gan.width={config.gan.width} and data.size={config.data.size}"


def _least_for_weights(config: ConfigDict) -> int:
    """Two networks of 4x4 kernels, with 16 bytes for each weight, its gradient and the optimiser's two moments."""
    widths = Architecture(config.data.size, 1, config.gan.width).widths
    return 2 * 16 * 16 * sum(a * b for a, b in itertools.pairwise(widths))


def _least_for_batch(config: ConfigDict, channels: int) -> int:
    """Each pixel has its finest activations, and a real and a generated value for each channel."""
    pixels = devices.require_shareable("gan.batch_size", config.gan.batch_size) * config.data.size**2
    return 8 * pixels * (config.gan.width + channels)


def check_data(config: ConfigDict, graph: Graph, dataset: Dataset) -> None:
    if dataset.images is not None:
        _require(_least_for_batch(config, dataset.images.pixels.shape[-1]), f"{sizes_in_words(config)},")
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
