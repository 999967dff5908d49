"""CelebA at 64x64 in about an hour on two recent cores. Give --config.data.path=DIR."""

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

    config.gan = ConfigDict()
    config.gan.network = "dcgan"  # it draws more realistic samples of photographs than a VAE
    config.gan.steps = 11_000
    config.gan.batch_size = 32
    config.gan.width = 24
    config.gan.backbone = "timm/resnet18.a1_in1k"

    config.encoder = ConfigDict()
    config.encoder.network = "editor"  # it changes real photographs themselves
    config.encoder.steps = 2500
    return config
