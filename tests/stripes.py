"""A world for the image measures: a model that writes labels as stripes, and a judge that reads them back."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from causalgan_jax.controller.model.network import Controller
from causalgan_jax.data.dataset import Dataset, Images
from causalgan_jax.evaluation.judge.network import Classifier, Judge
from causalgan_jax.generators.shared.layers import Architecture
from causalgan_jax.graph import read_graph
from causalgan_jax.image_model import ImageModel
from causalgan_jax.labels.encoding import Encoding
from causalgan_jax.labels.kinds import Binary, Categorical, Continuous
from causalgan_jax.model.definition import Model

HOSTILE = "<script>alert(1)</script>"
LABELS = (Binary("a"), Binary("b"), Continuous("dose", 50, 10, 20, 80), Categorical("site", ("x", "y", HOSTILE)))
STRIPES, SCALE = 6, 4


def paint(features, noise):
    stripes = jnp.broadcast_to(features[:, :, None], (len(noise), STRIPES, 16))
    rest = jnp.broadcast_to(noise[:, None], (len(noise), 16 - STRIPES, 16))
    return jnp.concatenate([stripes, rest], axis=1)[..., None] / SCALE


def read(pixels):
    stripes = (pixels[:, :STRIPES, 0, 0] / 127.5 - 1) * SCALE
    return np.stack([*(stripes[:, :2] > 0.5).T, 50 + 10 * stripes[:, 2], stripes[:, 3:].argmax(1)], axis=1)


@dataclasses.dataclass(frozen=True)
class Painter(ImageModel):
    distort: Callable = jnp.asarray
    spread: float = 1
    tint: float = 0  # of the whole image, by the label a
    recall: float = 1  # the share of an image's latent that abduction finds
    labels, shape = tuple(label.name for label in LABELS), (16, 16, 1)

    def sample_latent(self, weights, keys):
        return self.spread * jax.vmap(lambda key: jax.random.normal(key, (16,)))(keys)

    def decode(self, weights, latent, labels):
        features = self.distort(Encoding(LABELS).features(labels))
        return paint(features, latent) + self.tint * labels[:, 0, None, None, None]

    def abduct(self, weights, images, labels, keys):
        return self.recall * SCALE * images[:, -1, :, 0]


def stereotype(features):
    """Draws b only together with a, and every dose half a standard deviation too high."""
    return features.at[:, 1].multiply(features[:, 0]).at[:, 2].add(0.5)


class StripeJudge(Judge):
    """Reads the stripes exactly, until it is given weights of its own."""

    def read(self, pixels):
        return read(pixels) if self.params is None else super().read(pixels)


JUDGE = StripeJudge(Classifier(Architecture(16, 1, 8), Encoding(LABELS).width), Encoding(LABELS), None, 150)


def striped_dataset():
    """Half of the rows with a have b, and none of those without."""
    rng, n = np.random.default_rng(0), 600
    a, site, dose = rng.integers(2, size=n), rng.integers(3, size=n), rng.normal(size=n).clip(-3, 3)
    b = a * rng.integers(2, size=n)
    pictures = np.asarray(paint(np.column_stack([a, b, dose, np.eye(3)[site]]), rng.normal(size=(n, 16))))
    pixels = np.round((pictures + 1) * 127.5).clip(0, 255).astype(np.uint8)
    codes = np.column_stack([a, b, 50 + 10 * dose, site]).astype(np.float32)
    return Dataset(LABELS, codes, Images(pixels, np.arange(n), np.arange(n) >= 500, "stripes"), "stripes", {})


def unfitted_model(graph, labels, image_model):
    """Its controller's weights are zero, so its labels are independent and their categories equally likely."""
    controller = Controller(read_graph(graph), labels, 2)
    shapes = jax.eval_shape(controller.init, jax.random.key(0))
    params = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)
    return Model(controller, params, image_model=image_model)


def striped_model(**faults):
    return unfitted_model("a -> b, dose, site", LABELS, Painter(**faults))
