"""CelebA at 64x64 in about an hour on two recent cores. Give --config.data.path=DIR."""

from ml_collections import ConfigDict

import causalgan_jax as cg


def get_config() -> ConfigDict:
    return cg.get_config("celeba_cpu")  # docs/training.md lists its settings, and custom.py shows how to change them
