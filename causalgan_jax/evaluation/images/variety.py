"""Tests for mode collapse and for copies of the training images."""

import math

import jax
import numpy as np
from jaxtyping import Float

from causalgan_jax.arrays.shapes import Pixels
from causalgan_jax.evaluation.findings import SHOWN, Embed, Finding
from causalgan_jax.evaluation.images.distances import nearest
from causalgan_jax.evaluation.images.real_images import Places, RealImages, thumbnails
from causalgan_jax.evaluation.images.realism import Reference
from causalgan_jax.model.definition import Model
from causalgan_jax.queries import rendering

BLOCK = 1024  # training images that are searched at once


def variety(model: Model, real: RealImages, reference: Reference, embed: Embed, *, pairs: int) -> Finding:
    """Pairs each of some real images with the one nearest in labels, and draws two images for the same labels.

    Where labels repeat, a pair's labels are equal. Otherwise real and generated pairs differ equally in them.
    """
    codes = real.codes[reference.places]
    features = np.asarray(model.encoding.features(codes))
    first = np.arange(min(pairs, len(codes)))
    label_distances = np.stack([np.square(features - features[row]).sum(1) for row in first])
    label_distances[first, first] = np.inf
    # The jitter breaks ties, which would give all images of one setting the same partner.
    jitter = np.random.default_rng(0).uniform(0, 1e-9, label_distances.shape)
    second = np.argmin(label_distances + jitter, axis=1)
    # The sheet shows the neighbours of the image that has the closest ones.
    closest = np.sort(label_distances, axis=1)[:, : min(SHOWN, len(codes) - 1)]
    commonest = np.argmin(closest.sum(1))
    shown = np.argsort(label_distances[commonest], kind="stable")[:SHOWN]

    asked = codes[np.concatenate([first, second, shown])]
    latent = rendering.draw_latents(model, jax.random.key(3), np.arange(len(asked)))
    images = np.asarray(rendering.draw_images(model, latent, jax.device_put(asked)))
    drawn_first, drawn_second = np.split(embed(images[: 2 * len(first)]), 2)
    generated_distance = float(np.linalg.norm(drawn_first - drawn_second, axis=1).mean())
    real_distance = float(np.linalg.norm(reference.features[first] - reference.features[second], axis=1).mean())
    numbers = {
        "pairs": len(first),
        "pairs_with_equal_labels": int(np.sum(label_distances[first, second] == 0)),
        "generated": generated_distance,
        "real": real_distance,
        "ratio": generated_distance / real_distance if real_distance else None,
    }
    sheet = [
        ("real images with like labels", real.pixels[reference.places[shown]]),
        ("generated for the same labels", images[-len(shown) :]),
    ]
    return Finding(numbers, (sheet,), private=True)


def nearest_training_images(generated: Pixels, real: RealImages, *, flip: bool, max_searched: int) -> Finding:
    """The distance to the nearest training image, beside that of real images which are not among those searched."""
    trained_on = real.training if real.has_split else np.concatenate([real.training, real.held_out])
    pool = np.sort(trained_on[:max_searched])
    match, distances = _search(generated, real, pool, flip)
    controls = real.held_out[: len(generated)]
    _, real_distances = _search(real.pixels[controls], real, np.setdiff1d(pool, controls), flip)
    closest = np.argsort(distances)[:SHOWN]
    numbers = {
        "images": len(generated),
        "searched": len(pool),
        "training_images": len(trained_on),
        "generated": {"median": float(np.median(distances)), "least": float(distances.min())},
        "real": {"median": float(np.median(real_distances)), "least": float(real_distances.min())},
    }
    sheet = [
        ("the generated images that come closest to a training image", generated[closest]),
        ("that training image", real.pixels[match[closest]]),
    ]
    return Finding(numbers, (sheet,), private=True)


def _search(queries: Pixels, real: RealImages, pool: Places, flip: bool) -> tuple[Places, Float[np.ndarray, " n"]]:
    """For each query, the nearest of the real images in `pool` and the distance to it."""
    views = [thumbnails(queries)]
    if flip:
        views.append(thumbnails(queries[:, :, ::-1]))
    match = np.zeros(len(queries), int)
    least = np.full(len(queries), np.inf)
    for places in np.array_split(pool, math.ceil(len(pool) / BLOCK)):
        block = thumbnails(real.pixels[places])
        for view in views:
            indices, distances = nearest(view, block)
            match = np.where(distances < least, places[indices], match)
            least = np.minimum(distances, least)
    return match, least
