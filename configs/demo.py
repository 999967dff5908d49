"""Drawn faces with a known causal model. It needs no download, and takes a few minutes on a laptop."""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.graph = "demo"

    config.data = ConfigDict()
    config.data.path = "builtin:demo"
    config.data.size = 32  # the smallest at which all six labels are easy to see

    config.controller = ConfigDict()
    config.controller.steps = 2000

    config.gan = ConfigDict()
    config.gan.steps = 1500
    config.gan.batch_size = 32
    config.gan.width = 16
    return config
