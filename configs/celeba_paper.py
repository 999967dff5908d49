"""CelebA with the authors' own settings, their controller and their four DCGANs, for an accelerator."""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.graph = "celeba"  # the paper's nine labels

    config.data = ConfigDict()
    config.data.path = "tfds:celeb_a"
    config.data.size = 64
    config.data.crop = 148  # the paper's 108 cuts off the scalp, and Bald with it
    config.data.fit = "crop"
    config.data.flip = True  # none of the labels tells left from right

    config.controller = ConfigDict()
    config.controller.rows = "all"  # as in the paper, so that the label fit can be compared with its figures
    config.controller.recipe = "paper"
    config.controller.steps = 20_000
    config.controller.batch_size = 64

    config.gan = ConfigDict()
    config.gan.recipe = "paper"
    config.gan.steps = 100_000
    config.gan.batch_size = 64
    config.gan.width = 64
    config.gan.steps_per_call = 1  # a step already updates the generator six times
    return config
