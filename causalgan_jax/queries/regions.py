"""Regions of an image that counterfactuals leave as they are.

A region is held at the model's size. There it covers every pixel that overlaps the user's mask, so it still covers
that mask when it is laid back on the photograph.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from PIL import Image

from causalgan_jax.arrays.chunks import namespace
from causalgan_jax.arrays.fields import Fields
from causalgan_jax.arrays.shapes import Pixels
from causalgan_jax.model import framing
from causalgan_jax.model.definition import Model

FEATHER = 1 / 16  # an edit fades in over this share of the image's side, outside a region


class Region(NamedTuple):
    """The region that one call was asked to keep, with a row for each individual."""

    masks: Bool[Any, "n side side"]
    weights: Float[Any, "n side side 1"]  # of the old pixels: 1 in the mask, and falling to 0 around it
    images: Pixels  # as they were before that call
    fields: Fields | None  # likewise

    @classmethod
    def of(
        cls, masks: Bool[np.ndarray, "n side side"], images: Pixels, fields: Fields | None, earlier: Sequence["Region"]
    ) -> "Region":
        """It takes only the weight that the earlier regions leave, so the same mask again changes nothing."""
        weights = np.stack([_feathered(mask) for mask in masks])[..., None]
        xp = namespace(earlier)
        for region in earlier:
            taken = xp.asarray(region.weights)
            weights = xp.maximum(weights - taken, 0) / xp.where(taken < 1, 1 - taken, 1)
        return cls(masks, weights, images, fields)


def restored(images: Pixels, regions: Sequence[Region]) -> Pixels:
    """The images with each region put back."""
    xp = namespace(images, regions)
    for region in regions:
        weights = xp.asarray(region.weights)
        blend = weights * xp.asarray(region.images) + (1 - weights) * xp.asarray(images)
        images = xp.round(blend).astype(np.uint8)
    return images


def to_model_size(
    model: Model, photo: Image.Image, mask: Bool[np.ndarray, "height width"]
) -> Bool[np.ndarray, "side side"]:
    rows, columns = _overlaps(model, photo)
    return rows @ mask @ columns.T > 0


def to_full_size(
    model: Model, photo: Image.Image, mask: Bool[np.ndarray, "side side"]
) -> Bool[np.ndarray, "height width"]:
    rows, columns = _overlaps(model, photo)
    return rows.T @ mask @ columns > 0


def _overlaps(
    model: Model, photo: Image.Image
) -> tuple[Float[np.ndarray, "side height"], Float[np.ndarray, "side width"]]:
    """1 where a row of the model's image overlaps a row of the photograph, and likewise for columns."""
    left, top, right, _ = framing.square_of(model, photo)
    side = framing.photo_format(model)["size"]
    edges = np.arange(side + 1)[:, None] * (right - left) / side

    def along(start: int, length: int) -> Float[np.ndarray, "side length"]:
        pixels = np.arange(length) - start
        return ((pixels < edges[1:]) & (pixels + 1 > edges[:-1])).astype(np.float32)

    return along(top, photo.height), along(left, photo.width)


def _feathered(mask: Bool[np.ndarray, "side side"]) -> Float[np.ndarray, "side side"]:
    """The weight is still 1 at the pixels beside the mask, so that an enlarged edit is 0 at the mask's edge."""
    from scipy import ndimage

    if not mask.any():
        return np.zeros(mask.shape, np.float32)
    distance = ndimage.distance_transform_edt(~mask)
    return (1 - (distance - 1) / (FEATHER * len(mask))).clip(0, 1).astype(np.float32)
