"""DINOv2's features for the measures, many of which look at the same images."""

import collections
import hashlib

import numpy as np

from causalgan_jax.arrays.shapes import Pixels
from causalgan_jax.backbones.dinov2 import SIDE, Dinov2
from causalgan_jax.evaluation.images.distances import Embeddings

GRID = 4  # the patch tokens are averaged over so many cells along each side
REMEMBERED = 8192  # the most recently used images, which take 210 MB with dinov2-small
BATCH = 1024


class Features:
    """One pass through the network gives both kinds of feature, and an image that comes again needs none."""

    def __init__(self, network: Dinov2, side: int = SIDE) -> None:
        self._network = network
        self._side = side
        self._remembered: collections.OrderedDict[bytes, tuple[np.ndarray, np.ndarray]] = collections.OrderedDict()

    def class_token(self, pixels: Pixels) -> Embeddings:
        return np.concatenate([self._of_batch(batch)[0] for batch in _batches(pixels)])

    def patches(self, pixels: Pixels) -> Embeddings:
        """The patch tokens on a 4x4 grid, as one row for each image."""
        return self.both(pixels)[1]

    def both(self, pixels: Pixels) -> tuple[Embeddings, Embeddings]:
        class_tokens, patches = zip(*map(self._of_batch, _batches(pixels)), strict=True)
        return np.concatenate(class_tokens), np.concatenate(patches)

    def _of_batch(self, pixels: np.ndarray) -> tuple[Embeddings, Embeddings]:
        keys = [hashlib.sha256(image.tobytes()).digest() for image in pixels]
        new_rows = {key: row for row, key in enumerate(keys) if key not in self._remembered}
        if new_rows:
            tokens = self._network.tokens(pixels[list(new_rows.values())], side=self._side, grid=GRID)
            for key, class_token, patches in zip(new_rows, *tokens, strict=True):
                self._remembered[key] = class_token.copy(), patches.flatten()  # a view would keep the whole batch
        for key in keys:
            self._remembered.move_to_end(key)
        class_tokens, patches = zip(*(self._remembered[key] for key in keys), strict=True)
        while len(self._remembered) > REMEMBERED:
            self._remembered.popitem(last=False)
        return np.stack(class_tokens), np.stack(patches)


def _batches(pixels: Pixels) -> list[np.ndarray]:
    return np.split(np.asarray(pixels), range(BATCH, len(pixels), BATCH))
