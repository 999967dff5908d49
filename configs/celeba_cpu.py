"""CelebA at 64x64 in well under an hour on two cores. Give --config.data.path=DIR."""

from ml_collections import ConfigDict

import causalgan_jax as cg


def get_config() -> ConfigDict:
    config = cg.get_config("custom")  # the defaults, which docs/training.md lists
    config.graph = "celeba"  # the paper's nine labels; or edges, such as "Male -> Bald, Young -> Bald"
    config.data.path = "tfds:celeb_a"  # or the folder of a download
    config.data.crop = 148  # the paper's 108 cuts off the scalp, and Bald with it
    config.data.size = 64  # the side at which CelebA results are usually given

    config.gan.network = "dcgan"
    config.gan.recipe = "default"  # labels act locally, and combinations that the data lacks are practised
    config.gan.width = 24  # the time of a step grows with its square
    config.gan.batch_size = 32  # on a CPU, a larger batch is no cheaper for each image
    config.gan.steps = 10_000  # raise it later to train on
    config.gan.dtype = "float32"  # bfloat16 is no faster on a CPU
    return config
