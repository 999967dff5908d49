"""Morpho-MNIST, with continuous and categorical labels. Give --config.data.path=DIR."""

from ml_collections import ConfigDict

import causalgan_jax as cg


def get_config() -> ConfigDict:
    config = cg.get_config("custom")  # the defaults, which docs/training.md lists
    config.graph = "thickness -> intensity, digit"  # the digit is independent of both
    config.data.size = 28  # as they are stored
    config.data.flip = False  # a mirrored digit is no digit

    config.gan.steps = 20_000  # small images make cheap steps
    return config
