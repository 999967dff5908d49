"""Showing an audit's images to the user's classifier, a few at a time."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, UInt8
from PIL import Image

from causalgan_jax.analysis.audit.heads import checked_outputs
from causalgan_jax.analysis.audit.worlds import Worlds
from causalgan_jax.model.definition import Model
from causalgan_jax.queries import rendering
from causalgan_jax.queries.samples import Samples

BLOCK = 256  # images that the classifier gets at once, at the model's size
PHOTO_BLOCK = 16  # photographs that it gets at once, at their own size
PHOTO_BLOCK_BYTES = 2**26  # large photographs come in smaller batches
SPILL_FRACTION = 0.1  # a pixel's change is spill if its mean is below this fraction of the largest
MIN_SPILL_AREA = 0.5  # with less of the picture left alone, spill cannot be told from the label's own effect

Classifier = Callable[[np.ndarray], Any]
Outputs = Float[np.ndarray, "n outputs"]


def classify_worlds(
    worlds: Worlds, classifier: Classifier, output: Any, *, with_factual: bool
) -> tuple[dict[str, Outputs], float | None]:
    """The classifier's outputs on each set of images, and the fraction of edits that the image model sees.

    The sets are the worlds, and up to two more. `spill` has only the faint changes that the generator makes away from
    the label's own place. `factual` has the unedited photographs or, `with_factual`, the drawn people as they are.
    """
    n = len(worlds.people)
    blocks: list[dict[str, Outputs]] = []
    for rows in np.array_split(np.arange(n), math.ceil(n / BLOCK)):
        drawn = worlds.draw(rows)
        before = drawn["before"]
        before_images = np.asarray(before.images)
        direct_images = np.asarray(drawn["direct"].images)
        if not blocks:  # the first block is enough for these two
            is_spill = _spill_mask(before_images, direct_images)
            edits_seen = worlds.edits_seen(before, drawn["direct"])
        if is_spill.mean() >= MIN_SPILL_AREA:
            drawn["spill"] = before.replace(images=np.where(is_spill, direct_images, before_images))
        if before.origin is not None:
            drawn["factual"] = before.replace(images=before.origin.photos, fields=None)
        elif with_factual:
            drawn["factual"] = rendering.redrawn(worlds.model, before, np.asarray(worlds.people.codes)[rows])
        blocks.append({name: classify(worlds.model, samples, classifier, output) for name, samples in drawn.items()})
    outputs = {name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]}
    return outputs, edits_seen


def _spill_mask(before: np.ndarray, after: np.ndarray) -> Bool[np.ndarray, "1 side side 1"]:
    change = np.abs(after.astype(np.int16) - before).mean((0, 3), keepdims=True)
    return change < SPILL_FRACTION * change.max()


def classify(model: Model, samples: Samples, classifier: Classifier, output: Any) -> Outputs:
    """The outputs for the samples' images. Edits of photographs are first carried onto those, at their own size."""
    batches: Iterable[np.ndarray]
    if samples.sources is not None and samples.origin is not None:
        originals = np.asarray(samples.origin.photos)
        batches = _batches(samples.sources.edited(model, originals, np.asarray(samples.images), samples.fields))
    else:
        batches = [np.array(samples.images)]
    return np.concatenate([checked_outputs(classifier(batch), len(batch), output) for batch in batches])


def _batches(photos: Iterable[Image.Image]) -> Iterator[UInt8[np.ndarray, "n height width channels"]]:
    """Photographs keep their own size, so a batch ends where the size changes."""
    batch: list[np.ndarray] = []
    for photo in photos:
        pixels = np.atleast_3d(np.asarray(photo))
        is_full = len(batch) == PHOTO_BLOCK or (len(batch) + 1) * pixels.nbytes > PHOTO_BLOCK_BYTES
        if batch and (is_full or pixels.shape != batch[0].shape):
            yield np.stack(batch)
            batch = []
        batch.append(pixels)
    yield np.stack(batch)
