"""The real images that measures use: which are held out, and in what order they are taken."""

import dataclasses
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from causalgan_jax.arrays.shapes import Pixels
from causalgan_jax.data.dataset import Dataset
from causalgan_jax.errors import DataError
from causalgan_jax.labels.balance import balanced_rows
from causalgan_jax.labels.kinds import Label
from causalgan_jax.labels.people import People, folds_of, renumbered

THUMBNAIL = 16  # pixels on a side

Places = Int[np.ndarray, " n"]  # positions among the real images


class RealImages(NamedTuple):
    pixels: Pixels
    codes: Float[np.ndarray, "n labels"]  # with any gaps filled
    held_out: Places  # from the judge; shuffled, as is `training`
    training: Places
    has_split: bool  # if not, the image model has seen the held-out images
    known: Bool[np.ndarray, "n labels"] | None = None  # None if all are
    groups: People | None = None  # None if each image is of another person

    @classmethod
    def of(cls, dataset: Dataset) -> "RealImages":
        images = with_held_out(dataset).images
        assert images is not None and dataset.images is not None
        order = np.random.default_rng(1).permutation(len(images.rows))
        held_out = images.held_out[order]
        has_split = bool(dataset.images.held_out.any())
        known = None if dataset.completed is None else ~np.isnan(dataset.codes[images.rows])
        groups = None if dataset.groups is None else dataset.groups[images.rows]
        codes = dataset.filled[images.rows]
        return cls(images.pixels, codes, order[held_out], order[~held_out], has_split, known, groups)

    def is_known(self, places: Places) -> Bool[np.ndarray, "n labels"]:
        return np.ones((len(places), self.codes.shape[1]), bool) if self.known is None else self.known[places]

    def people(self, places: Places) -> People:
        return places if self.groups is None else self.groups[places]

    def rare_values_first(self, labels: tuple[Label, ...]) -> Places:
        """The training images in a random order, in which those with rare values tend to come early."""
        repeated = np.random.default_rng(0).permutation(balanced_rows(labels, self.codes[self.training]))
        return self.training[pd.unique(repeated)]


def with_held_out(dataset: Dataset) -> Dataset:
    """The data with its own split or, lacking one, with a random tenth of the images or their groups held out."""
    images = dataset.images
    assert images is not None
    if images.held_out.any():
        return dataset
    people = np.arange(len(images.rows)) if dataset.groups is None else renumbered(dataset.groups[images.rows])
    tenth = folds_of(people, 10) == 1
    if not tenth.any() and dataset.groups is not None:
        raise DataError("All images are of one group, so none can be held out: check data.group.")
    return dataclasses.replace(dataset, images=dataclasses.replace(images, held_out=tenth))


def thumbnails(pixels: Pixels) -> Float[np.ndarray, "n dim"]:
    """Images averaged down to about 16x16, scaled so that a distance is a root mean square in levels of 255."""
    count, side, _, channels = pixels.shape
    block = max(side // THUMBNAIL, 1)
    small = side // block
    cropped = pixels[:, : small * block, : small * block]
    summed_down = cropped.reshape(count, small, block, -1).sum(2, dtype=np.float32)
    sums = np.einsum("nyxbc->nyxc", summed_down.reshape(count, small, small, block, channels))
    return sums.reshape(count, -1) / (block**2 * small * channels**0.5)
