"""CelebA at 64x64 on an accelerator. It reads TFDS's celeb_a unless --config.data.path names a folder."""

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
    config.gan.width = 96  # channels at the finest level
    config.gan.batch_size = 256  # over all devices, whose number must divide it
    config.gan.steps = 200_000  # about 300 epochs; raise it later to train on
    config.gan.learning_rate = 2e-4  # a third of the recipe's own, for so wide a network
    config.gan.dtype = "bfloat16"  # the weights stay in float32
    config.gan.steps_per_call = 50  # so that the devices never wait for Python
    config.checkpoint_every = 5000  # all that a sudden kill can lose
    return config
