"""The real images that measures use: which are held out, and in what order they are taken."""

import dataclasses
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from causalgan_jax.arrays.shapes import Pixels
from causalgan_jax.data.dataset import Dataset

THUMBNAIL = 16

Places = Int[np.ndarray, " n"]


class RealImages(NamedTuple):
    pixels: Pixels
    codes: Float[np.ndarray, "n labels"]
    held_out: Places  # from the judge; shuffled, as is `training`
    training: Places
    has_split: bool  # if not, the GAN and the encoder have seen the held-out images

    @classmethod
    def of(cls, dataset: Dataset) -> "RealImages":
        images = with_held_out(dataset).images
        assert images is not None and dataset.images is not None
        order = np.random.default_rng(1).permutation(len(images.rows))
        held_out = images.held_out[order]
        has_split = bool(dataset.images.held_out.any())
        return cls(images.pixels, dataset.codes[images.rows], order[held_out], order[~held_out], has_split)


def with_held_out(dataset: Dataset) -> Dataset:
    """The data with its own split or, lacking one, with a random tenth of the images held out."""
    images = dataset.images
    assert images is not None
    if images.held_out.any():
        return dataset
    tenth = np.random.default_rng(0).permutation(len(images.rows)) % 10 == 1
    return dataclasses.replace(dataset, images=dataclasses.replace(images, held_out=tenth))


def thumbnails(pixels: Pixels) -> Float[np.ndarray, "n dim"]:
    """Images averaged down to about 16x16, scaled so that a distance is a root mean square in levels of 255."""
    count, side, _, channels = pixels.shape
    block = max(side // THUMBNAIL, 1)
    small = side // block
    rows = pixels[:, : small * block, : small * block].reshape(count, small, block, -1).sum(2, dtype=np.float32)
    columns = rows.reshape(count, small, small, block, channels)
    return np.einsum("nyxbc->nyxc", columns).reshape(count, -1) / (block**2 * small * channels**0.5)
