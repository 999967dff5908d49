"""Counterfactuals of real images, scored as in Monteiro et al. (2023) and Melistas et al. (2024).

Within one `Samples`, a repeated or undone edit is exact by construction. So every round here starts again from pixels.
"""

import functools
import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
from jaxtyping import Array, ArrayLike
from scipy.spatial.distance import cdist
from tqdm import tqdm

from causalgan_jax.arrays.shapes import Codes, Pixels
from causalgan_jax.backbones import dinov2
from causalgan_jax.errors import QueryError
from causalgan_jax.evaluation.graph_fit.cells import CodeTable, Column, Groups
from causalgan_jax.evaluation.images.distances import Embeddings, frechet_distance
from causalgan_jax.evaluation.images.features import Features
from causalgan_jax.evaluation.judge import scores
from causalgan_jax.evaluation.questions import assignment, changed, other_values, quietly
from causalgan_jax.evaluation.real_effect import Edits, Observed, match_real_effect
from causalgan_jax.files.paths import PathLike
from causalgan_jax.labels.kinds import Binary, Label
from causalgan_jax.labels.names import position
from causalgan_jax.labels.people import people_of
from causalgan_jax.model.definition import Model
from causalgan_jax.model.framing import framed_all
from causalgan_jax.queries import rendering
from causalgan_jax.queries.abduction import encode
from causalgan_jax.queries.samples import Samples
from causalgan_jax.queries.tables import codes_of_table, groups_of_table, table_for

ROUNDS = 10  # of encoding and decoding, for composition
MIN_PHOTOS = 4
BATCH = 256
CLD_WEIGHTS = 0.8, 0.2  # those of Melistas et al.'s code

OfImages = Callable[[np.ndarray], ArrayLike]


class RoundTrip(NamedTuple):
    """Photographs after an edit, and after that edit is undone."""

    codes: CodeTable  # the counterfactual labels
    images: Pixels
    undone: Pixels  # the images, encoded afresh and given the factual labels again


def score_edits(
    params: Model,
    photos: Any,
    table: Any,
    *,
    predictors: Mapping[str, OfImages],
    features: PathLike | OfImages | None = "facebook/dinov2-small",
    set_labels: str | Iterable[str] | None = None,
    key: Array | None = None,
) -> pd.DataFrame:
    """Scores counterfactuals of real images, after Monteiro et al. (2023) and Melistas et al. (2024).

    Each label in turn is set to another value in every photograph, and its descendants follow.

    Args:
        params: a model that can `encode`.
        photos: as for `encode`. Use images that neither the model nor the predictors were trained on.
        table: their true labels, as a DataFrame or a path, with a row for each photograph and no empty cell.
        predictors: label -> a function from uint8 images of the model's size to that label's value in each.
        features: the space of realism, minimality and the real effect: a DINOv2 model, as a hub name or a folder, or a
            function from images to `[n, dim]`. `None` leaves those three out.
        set_labels: the labels to set. By default, all.
        key: a JAX key, which draws the new values. Without one, every call gives the same scores.

    Returns:
        A row for each label that is set. Effectiveness has a column for each predictor: `NAME_f1` for a binary label,
        `NAME_accuracy` for other categories and `NAME_mae` for a number. `composition_1`, `composition_10`,
        `reversibility` and `change` are mean pixel distances of 255, `realism` is a Fréchet distance and `minimality`
        the counterfactual latent divergence. `real_effect_left` and `real_effect_realised` compare the edits' mean
        change with how the photographs differ by their labels. `attrs["originals"]` scores the unedited photographs.
    """
    names = params.graph.names
    pixels = np.asarray(framed_all(params, photos))
    indices = _positions(set_labels, names)
    table = table_for(params, table)
    codes = _true_codes(params, table, len(pixels))
    groups = groups_of_table(params, table, codes)
    groups = people_of(None if (groups < 0).any() else groups, len(codes))
    if not isinstance(predictors, Mapping) or not all(map(callable, predictors.values())):
        raise QueryError('predictors must map labels to functions of images, such as {"intensity": measure}.')
    readers = {position(name, names): predictor for name, predictor in predictors.items()}
    label_key, value_key = jax.random.split(jax.random.key(0) if key is None else key)
    seed = np.asarray(jax.random.key_data(value_key)).tolist()

    originals = _effectiveness(params, readers, pixels, codes)
    embed = _embedding(features)
    if embed:
        factual, patches = embed(pixels)
        in_first_half = np.random.default_rng(seed).permutation(len(pixels)) % 2 == 0
        originals["realism"] = _realism(factual, factual, in_first_half)

    people = encoded(params, pixels, codes, label_key)
    after_one_round, after_ten_rounds = composition(params, people)
    rows = {}
    for index in tqdm(indices, desc="Scoring edits", unit="label", delay=2, disable=None):
        label = params.labels[index]
        values, old_bins, new_bins = other_values(label, codes[:, index], np.random.default_rng([*seed, index]))
        edit = edit_and_undo(params, people, index, values)
        row = _effectiveness(params, readers, edit.images, edit.codes) | {
            "composition_1": after_one_round,
            "composition_10": after_ten_rounds,
            "reversibility": pixel_distance(pixels, edit.undone),
            "change": pixel_distance(pixels, edit.images),
        }
        if embed:
            edited, edited_patches = embed(edit.images)
            row["realism"] = _realism(factual, edited, in_first_half)
            row["minimality"] = latent_divergence(factual, edited, old_bins, new_bins)
            edits = Edits(edited_patches - patches, codes, edit.codes, groups)
            match = match_real_effect(params.labels, index, Observed(patches, codes, groups), edits)
            row["real_effect_left"] = match.left.value if match else None
            row["real_effect_realised"] = match.realised.value if match else None
        rows[label.name] = row
    result = pd.DataFrame.from_dict(rows, orient="index", dtype=float).rename_axis("do")
    result.attrs["originals"] = originals
    return result


def encoded(model: Model, photos: Pixels, codes: CodeTable | Codes, key: Array | None = None) -> Samples:
    """`encode`, with the labels as codes and with no warnings."""
    labels = assignment(model, dict(enumerate(np.asarray(codes).T)))
    with quietly():
        return encode(model, photos, labels, key=jax.random.key(0) if key is None else key)


def edit_and_undo(model: Model, people: Samples, index: int, values: Column) -> RoundTrip:
    """Sets one label of encoded photographs. Every row goes through the image model, even if its labels stay."""
    codes = np.asarray(changed(model, people.replace(images=None), {index: values}).codes)
    images = np.asarray(rendering.draw_images(model, people.image_noise, codes, people.origin))
    # All labels are set back, since the noise that moved the descendants cannot be read from pixels.
    again = encoded(model, images, codes)
    undone = np.asarray(rendering.draw_images(model, again.image_noise, people.codes, again.origin))
    return RoundTrip(codes, images, undone)


def composition(model: Model, people: Samples) -> tuple[float, float]:
    """The distance from the photographs after one and after ten rounds of abducting and decoding.

    `paste` is left out: it may copy the photograph wherever nothing changes, which any model would pass.
    """
    photos = np.asarray(people.images)
    first = last = np.asarray(rendering.draw_images(model, people.image_noise, people.codes))
    for _ in range(ROUNDS - 1):
        latent = encoded(model, last, people.codes).image_noise
        last = np.asarray(rendering.draw_images(model, latent, people.codes))
    return pixel_distance(photos, first), pixel_distance(photos, last)


def latent_divergence(factual: Embeddings, edited: Embeddings, old: Groups, new: Groups) -> float | None:
    """The mean CLD (Sanchez and Tsaftaris, 2022), given each photograph's `old` and `new` class.

    It ranks an edit's distance from its photograph among the photograph's distances from the others. An edit should
    be nearer than photographs of the new class are, and further than those of the old one.
    """
    edit_distances = np.linalg.norm(edited - factual, axis=1)
    divergences = []
    for rows in np.array_split(np.arange(len(factual)), math.ceil(len(factual) / BATCH)):
        for row, distances in zip(rows, cdist(factual[rows], factual), strict=True):
            to_new_class = distances[old == new[row]]
            to_old_class = distances[old == old[row]]
            if to_new_class.size:
                shares = np.mean(to_new_class <= edit_distances[row]), np.mean(to_old_class >= edit_distances[row])
                divergences.append(np.log(np.dot(CLD_WEIGHTS, np.exp(shares))))
    return scores.mean_of(divergences)


def pixel_distance(before: Pixels, after: Pixels) -> float:
    """The mean absolute difference, of 255."""
    return float(np.abs(np.asarray(after, np.int16) - np.asarray(before)).mean())


def _positions(set_labels: str | Iterable[str] | None, names: Sequence[str]) -> list[int]:
    if set_labels is None:
        set_labels = names
    elif isinstance(set_labels, str):
        set_labels = [set_labels]
    return [position(name, names) for name in set_labels]


def _true_codes(model: Model, table: Any, n: int) -> CodeTable:
    codes = codes_of_table(model, table)
    if len(codes) != n or n < MIN_PHOTOS:
        raise QueryError(
            f"The table has {len(codes):,} rows for {n:,} photos: give {MIN_PHOTOS} or more, with a row for each."
        )
    if np.isnan(codes).any():
        row, index = np.argwhere(np.isnan(codes))[0]
        raise QueryError(f"{model.graph.names[index]} is empty in row {row}: score photos whose labels are all known.")
    return codes


def _effectiveness(model: Model, readers: Mapping[int, OfImages], pixels: Pixels, codes: CodeTable) -> dict[str, Any]:
    """How well each predictor's reading of the images agrees with their labels."""
    result: dict[str, Any] = {}
    for index, predictor in readers.items():
        label = model.labels[index]
        truth = codes[:, index]
        predicted = _in_batches(functools.partial(_predicted_codes, label, predictor), pixels)
        if not label.discrete:
            result[f"{label.name}_mae"] = scores.mean_absolute_error(truth, predicted)
        elif isinstance(label, Binary):
            result[f"{label.name}_f1"] = scores.f1(label, truth, predicted)[1]
        else:
            result[f"{label.name}_accuracy"] = float(np.mean(predicted == truth))
    return result


def _predicted_codes(label: Label, predictor: OfImages, pixels: np.ndarray) -> Column:
    values = np.asarray(predictor(pixels))
    name = f"The predictor of {label.name}"
    cure = "return one of the label's values for each image, not a probability or a logit"
    if values.shape not in ((len(pixels),), (len(pixels), 1)):
        raise QueryError(f"{name} gave the shape {values.shape} for {len(pixels)} images: {cure}.")
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        raise QueryError(f"{name} gave NaN or infinity: make it return a value for any image, even a blank one.")
    if not label.discrete and values.dtype.kind in "fiu":
        return values.ravel().astype(np.float32)
    try:
        return np.array(label.codes(values.ravel().tolist()), np.float32)
    except QueryError as error:
        raise QueryError(f"{name} gave another value than the label has ({str(error).rstrip('.')}): {cure}.") from None


def _embedding(features: PathLike | OfImages | None) -> Callable[[Pixels], tuple[Embeddings, Embeddings]] | None:
    """Gives the features for realism and minimality, and those for the real effect."""
    if features is None:
        return None
    if not callable(features):
        return Features(dinov2.load_dinov2(os.fspath(features))).both

    def embed(pixels: np.ndarray) -> Embeddings:
        embeddings = np.asarray(features(pixels), np.float32)
        if embeddings.ndim != 2 or len(embeddings) != len(pixels):
            raise QueryError(f"features gave the shape {embeddings.shape} for {len(pixels)} images: return [n, dim].")
        return embeddings

    def for_both(pixels: Pixels) -> tuple[Embeddings, Embeddings]:
        embeddings = _in_batches(embed, pixels)
        return embeddings, embeddings

    return for_both


def _realism(factual: Embeddings, edited: Embeddings, in_first_half: np.ndarray) -> float:
    """Each half's edits against the other half's photographs, so that no edit is compared with its own source."""
    halves = in_first_half, ~in_first_half
    return float(np.mean([frechet_distance(factual[~half], edited[half]) for half in halves]))


def _in_batches(function: Callable[[np.ndarray], np.ndarray], pixels: Pixels) -> np.ndarray:
    """Each batch is a copy, which a user's function may change."""
    return np.concatenate([function(np.array(pixels[start : start + BATCH])) for start in range(0, len(pixels), BATCH)])
