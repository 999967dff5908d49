"""CelebA at 64x64 on an accelerator. It reads TFDS's celeb_a unless --config.data.path names a folder."""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.checkpoint_every = 5000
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
    config.gan.steps = 200_000  # about 300 epochs
    config.gan.batch_size = 256
    config.gan.width = 96
    config.gan.backbone = "timm/resnet18.a1_in1k"
    config.gan.learning_rate = 2e-4  # a third of the default, for so wide a network
    config.gan.dtype = "bfloat16"
    config.gan.steps_per_call = 50  # so that the devices do not wait for Python

    config.encoder = ConfigDict()
    config.encoder.network = "editor"  # it changes real photographs themselves
    return config
