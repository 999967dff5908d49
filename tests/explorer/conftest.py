import sys

import numpy as np
import pytest
from known_models import random_model

import causalgan_jax as cg
from causalgan_jax.explorer.view import Explorer
from causalgan_jax.labels.kinds import Binary, Categorical, Continuous, Count, Ordinal
from causalgan_jax.labels.scale import Scale

WARDS = (*(f"General Hospital, ward {number:02}" for number in range(24)), "General Hospital, " + "far " * 14 + "wing")

PAINTER = '''
import dataclasses
import jax
import numpy as np
import causalgan_jax as cg

@dataclasses.dataclass(frozen=True)
class Painter(cg.ImageModel):
    """Paints a white corner on the cured. It is plain NumPy, and cannot read labels."""

    labels: tuple = ("cured",)
    shape: tuple = (8, 8, 3)
    jittable: bool = False

    def sample_latent(self, weights, keys):
        return np.stack([np.random.default_rng(key).uniform(-1, 0, 3) for key in np.asarray(jax.random.key_data(keys))])

    def decode(self, weights, latent, labels):
        images = np.ones((len(labels), *self.shape), np.float32) * latent[:, None, None]
        images[labels[:, 0] == 1, :2, :2] = weights["white"]
        return images

    def abduct(self, weights, images, labels, keys):
        return images[:, -1, -1]

    def paste(self, photos, before, after):
        return photos + after - before
'''


@pytest.fixture(scope="session")
def site():
    """A label whose words mean something to HTML, Markdown, JavaScript, templates, addresses or Python."""
    return Categorical("<u>site</u> ${1+1} {{a&b}}", ("east", '<u>**north**</u> "it\'s" `${2+2}` #&\\', "west"))


def saved(model, folder, **classes):
    cg.save(model, folder)
    return Explorer(cg.load(folder, **classes), str(folder))


@pytest.fixture(scope="session")
def clinic(site, tmp_path_factory):
    """A labels-only model with random weights, and eleven labels of all kinds."""
    kinds = [
        site,
        Continuous("dose", 5.0, 2.0, 0.0, 10.0),
        Binary("cured", ("no", "yes")),
        Count("visits", 3.0, 2.0, 0.0, 6.0, Scale.of_levels(7)),
        Ordinal("grade", ("low", "mid", "top")),
        Categorical("ward", WARDS),
    ]
    graph = {f"sign_{letter}": [] for letter in "abcde"} | {site.name: [], "dose": [site.name], "grade": []}
    graph |= {"cured": [site.name, "dose"], "visits": ["grade"], "ward": []}
    return saved(random_model(graph, kinds=kinds, strength=0.5), tmp_path_factory.mktemp("it's a clinic"))


@pytest.fixture(scope="session")
def painted(clinic, tmp_path_factory):
    """The clinic under a user's own image model, from the module `own_painter`."""
    folder = tmp_path_factory.mktemp("module")
    (folder / "own_painter.py").write_text(PAINTER)
    sys.path.append(str(folder))
    from own_painter import Painter

    model = cg.with_generator(clinic.model, Painter(), {"white": np.float32(1)})
    yield saved(model, folder / "model", image_models=[Painter])
    sys.path.remove(str(folder))
