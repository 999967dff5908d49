"""Distances between generated and real images, beside those between two sets of real ones."""

from typing import NamedTuple

import numpy as np

from causalgan_jax.evaluation.findings import Embed, Numbers
from causalgan_jax.evaluation.images import distances
from causalgan_jax.evaluation.images.real_images import Places, RealImages

MIN_IMAGES = 4  # a point and its three neighbours


class Reference(NamedTuple):
    """Real images with their features."""

    places: Places
    features: distances.Embeddings


def references(real: RealImages, embed: Embed, n: int) -> tuple[Reference, Reference]:
    """Two sets of one size that share no image: held-out ones, topped up if they are too few, and training ones."""
    order = np.concatenate([real.held_out, real.training])
    count = min(n, len(order) // 2)
    first = order[:count]
    second = order[::-1][:count]
    return Reference(first, embed(real.pixels[first])), Reference(second, embed(real.pixels[second]))


def compare(reference: distances.Embeddings, generated: distances.Embeddings, real: distances.Embeddings) -> Numbers:
    """`real` gives the baseline: what a perfect generator would score with this many images."""

    def scores(features: distances.Embeddings) -> dict[str, float]:
        precision, recall = distances.precision_recall(reference, features)
        return {
            "frechet_distance": distances.frechet_distance(reference, features),
            "kernel_distance": distances.kernel_distance(reference, features),
            "precision": precision,
            "recall": recall,
        }

    return {"images": len(generated), "generated": scores(generated), "real": scores(real)}
