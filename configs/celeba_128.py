"""CelebA at 128x128 on an accelerator. Give --config.gan.init_from=RUN, for a run of celeba.py."""

from ml_collections import ConfigDict

import causalgan_jax as cg


def get_config() -> ConfigDict:
    return cg.get_config("celeba_128")  # docs/training.md lists its settings, and custom.py shows how to change them
