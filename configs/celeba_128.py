"""CelebA at 128x128 on an accelerator. Give --config.gan.init_from=RUN, for a run of celeba.py."""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.checkpoint_every = 5000
    config.graph = "celeba"  # the paper's nine labels

    config.data = ConfigDict()
    config.data.path = "tfds:celeb_a"
    config.data.size = 128
    config.data.crop = 148  # the paper's 108 cuts off the scalp, and Bald with it
    config.data.fit = "crop"
    config.data.flip = True  # none of the labels tells left from right

    config.controller = ConfigDict()
    config.controller.rows = "all"  # as in the paper, so that the label fit can be compared with its figures

    config.gan = ConfigDict()
    config.gan.network = "vae"  # the one network that can grow from half its size
    config.gan.steps = 50_000
    config.gan.batch_size = 128
    config.gan.width = 96
    config.gan.backbone = "timm/resnet18.a1_in1k"
    config.gan.learning_rate = 2e-4  # a third of the default, for so wide a network
    config.gan.dtype = "bfloat16"
    config.gan.steps_per_call = 50  # so that the devices do not wait for Python
    return config
