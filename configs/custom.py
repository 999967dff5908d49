"""A template for your own data. Copy it, fill in the three empty settings, and run `causalgan check`."""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    config.graph = ""  # in the names of your columns, such as "Cause -> Effect, Unrelated"

    config.data = ConfigDict()
    config.data.labels = ""  # a table with a column of file names, and a column for each label
    config.data.images = ""  # a folder or a zip
    config.data.size = 64
    config.data.flip = False  # True mirrors half the images, if left and right do not matter

    config.gan = ConfigDict()
    config.gan.network = "dcgan"  # it draws more realistic samples of photographs than a VAE
    config.gan.steps = 10_000  # raise it later to train on
    config.gan.batch_size = 32
    config.gan.width = 24

    config.encoder = ConfigDict()
    config.encoder.network = "editor"  # for photographs and scans; "vae" suits drawings, and downloads nothing
    return config
