"""What the editor must know of the real images before it trains: their feature space, and the labels' real effects."""

import functools
from collections.abc import Iterator

import jax
import numpy as np
import pandas as pd
from jaxtyping import Int

from causalgan_jax.arrays.shapes import Pixels, to_pictures
from causalgan_jax.backbones.resnet import Layers
from causalgan_jax.generators.editor import effects
from causalgan_jax.generators.editor.features import feature_space, frozen_features
from causalgan_jax.generators.editor.groups import Examples
from causalgan_jax.generators.editor.model import Editor
from causalgan_jax.generators.editor.terms import Terms
from causalgan_jax.generators.shared.backbone import Backbone, unit_features
from causalgan_jax.generators.shared.layers import Architecture
from causalgan_jax.labels.balance import balanced_rows
from causalgan_jax.stage import Tree

WHITENING_IMAGES = 512
REGRESSION_IMAGES = 9600
CHUNK = 32


def shapes(editor: Editor, layers: Layers) -> Tree:
    """Those of the arrays that `measured` gives."""
    arch = editor.architecture
    pictures = jax.ShapeDtypeStruct((editor.terms.count, *editor.shape), np.float32)
    stages = jax.eval_shape(functools.partial(unit_features, arch), layers, pictures)
    means = [np.zeros((1, 1, stage.shape[-1]), np.float32) for stage in stages]
    space = feature_space(layers, means, [np.eye(stage.shape[-1], dtype=np.float32) for stage in stages])
    return {"space": space, "effects": jax.eval_shape(lambda x: frozen_features(space, arch, x), pictures)}


def measured(editor: Editor, layers: Layers, examples: Examples, *, flip: bool) -> Tree:
    """The `space` of the features, and each stage's `effects`. With `flip`, every other chunk is mirrored."""
    terms = editor.terms
    arch = editor.architecture
    chosen = _chosen(terms, examples)
    for_whitening = _chunks(examples.pixels, examples.images[chosen[:WHITENING_IMAGES]])
    backbone = Backbone.measured(layers, arch, for_whitening, flip=flip)
    means = [moments.mean.mean(1, keepdims=True) for moments in backbone.real]
    space = feature_space(layers, means, backbone.whitening)
    features = jax.jit(functools.partial(_features_of_pixels, arch))
    space_on_device = jax.device_put(space)

    def stages() -> Iterator[list[np.ndarray]]:
        for number, pixels in enumerate(_chunks(examples.pixels, examples.images[chosen])):
            maps = features(space_on_device, pixels[:, :, ::-1] if flip and number % 2 else pixels)
            yield [np.asarray(stage)[: len(chosen) - number * CHUNK] for stage in maps]

    design = effects.design_matrix(terms, examples.filled[chosen], ~np.isnan(examples.codes[chosen]))
    sums = effects.summed(design, stages())
    return {"space": space, "effects": [effects.real_effects(terms, design, stage) for stage in sums]}


def _chosen(terms: Terms, examples: Examples) -> Int[np.ndarray, " fewer"]:
    """Examples that have some label, each image once. Those with rare values are the likeliest to be among them."""
    repeated = np.random.default_rng(0).permutation(balanced_rows(terms.encoding.labels, examples.codes))
    labelled = repeated[~np.isnan(examples.codes[repeated]).all(1)]
    return labelled[~pd.Index(examples.images[labelled]).duplicated()][:REGRESSION_IMAGES]


def _chunks(pixels: Pixels, images: Int[np.ndarray, " n"]) -> Iterator[Pixels]:
    """The last chunk is filled up with repeats."""
    for start in range(0, len(images), CHUNK):
        yield pixels[np.resize(images[start : start + CHUNK], CHUNK)]


def _features_of_pixels(arch: Architecture, space: Tree, pixels: Pixels) -> list[jax.Array]:
    return frozen_features(space, arch, to_pictures(pixels))
