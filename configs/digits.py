"""Morpho-MNIST, with continuous and categorical labels. Give --config.data.path=DIR."""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.graph = "thickness -> intensity, digit"

    config.data = ConfigDict()
    config.data.size = 28

    config.gan = ConfigDict()
    config.gan.steps = 6000
    config.gan.batch_size = 32
    config.gan.width = 24
    return config
