"""Frontal chest films at 128x128, within an hour on two cores. Give --config.data.path=DIR."""

from ml_collections import ConfigDict


def get_config() -> ConfigDict:
    config = ConfigDict()
    # Patients who are too ill to stand are filmed from the front (AP), so a finding is a cause of the view.
    config.graph = "sex -> cardiomegaly <- age -> effusion -> view, cardiomegaly -> effusion"

    config.data = ConfigDict()
    config.data.size = 128
    config.data.flip = False  # the heart is on the left

    config.gan = ConfigDict()
    config.gan.network = "dcgan"
    config.gan.steps = 800  # a few thousand films give only rough samples, so the time goes to the editor
    config.gan.batch_size = 32
    config.gan.width = 16

    config.encoder = ConfigDict()
    config.encoder.network = "editor"
    config.encoder.steps = 1400

    config.evaluation = ConfigDict()
    config.evaluation.judge_steps = 800
    return config
