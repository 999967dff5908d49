"""CelebA with the paper's own controller and four DCGANs, for an accelerator."""

from ml_collections import ConfigDict

import causalgan_jax as cg


def get_config() -> ConfigDict:
    config = cg.get_config("custom")  # the defaults, which docs/training.md lists
    config.graph = "celeba"  # the paper's nine labels; or edges, such as "Male -> Bald, Young -> Bald"
    config.data.path = "tfds:celeb_a"  # or the folder of a download
    config.data.crop = 148  # the paper's 108 cuts off the scalp, and Bald with it
    config.data.size = 64  # the side at which CelebA results are usually given

    config.controller.recipe = "paper"  # one Wasserstein critic over all labels, with a gradient penalty
    config.controller.steps = 20_000  # it learns far more slowly than a critic for each label
    config.controller.batch_size = 64  # as the authors have it, like all that follows

    config.gan.recipe = "paper"  # a discriminator, a labeler and an anti-labeler, each a network of its own
    config.gan.width = 64
    config.gan.batch_size = 64
    config.gan.steps = 100_000
    config.gan.steps_per_call = 1  # ours: a step already updates the generator six times
    return config
