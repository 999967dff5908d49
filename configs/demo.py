"""Drawn faces with a known causal model. It needs no download, and takes a few minutes on a laptop."""

from ml_collections import ConfigDict

import causalgan_jax as cg


def get_config() -> ConfigDict:
    config = cg.get_config("custom")  # the defaults, which docs/training.md lists
    config.graph = "demo"  # the graph from which the labels are drawn
    config.data.path = "builtin:demo"
    config.data.size = 32  # the least at which all six labels are plain to see

    config.controller.steps = 2000  # six binary labels need no more
    config.gan.width = 16  # enough for flat colours
    config.gan.steps = 4000  # raise it later to train on
    return config
