"""Counterfactuals of real images, scored as in Monteiro et al. (2023) and Melistas et al. (2024).

Within one `Samples`, a repeated or undone edit is exact by construction. So every round here starts again from pixels.
"""

import functools
import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
from jaxtyping import Array, ArrayLike, Float
from scipy.spatial.distance import cdist
from tqdm import tqdm

from causalgan_jax.arrays.shapes import Codes, Pixels
from causalgan_jax.backbones import dinov2
from causalgan_jax.data.tables.table import Table
from causalgan_jax.errors import QueryError
from causalgan_jax.evaluation.edit_scores import EditScores
from causalgan_jax.evaluation.graph_fit.cells import CodeTable, Column, Groups
from causalgan_jax.evaluation.images.distances import Embeddings, frechet_distance
from causalgan_jax.evaluation.images.features import Features
from causalgan_jax.evaluation.jackknife import Estimate, Subsets, folds_for, share_estimate, subset_means, subsets_of
from causalgan_jax.evaluation.questions import assignment, changed, other_values, quietly
from causalgan_jax.evaluation.real_effect import Edits, Observed, match_real_effect
from causalgan_jax.files.paths import PathLike
from causalgan_jax.labels.kinds import Binary, Label
from causalgan_jax.labels.names import position
from causalgan_jax.labels.people import People, people_of
from causalgan_jax.model.definition import Model
from causalgan_jax.model.framing import framed_all
from causalgan_jax.queries import rendering
from causalgan_jax.queries.abduction import encode
from causalgan_jax.queries.samples import Samples
from causalgan_jax.queries.tables import codes_of_table, groups_of_files, groups_of_table, table_for

ROUNDS = 10  # of encoding and decoding, for composition
MIN_PHOTOS = 4
BATCH = 256
SPLITS = 4  # of the photographs into halves, for realism
MANY_PHOTOS = 256  # from here on, one split is enough
CLD_WEIGHTS = 0.8, 0.2  # those of Melistas et al.'s code

OfImages = Callable[[np.ndarray], ArrayLike]
Distances = Float[np.ndarray, " rows"]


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
) -> EditScores:
    """Scores counterfactuals of real images, after Monteiro et al. (2023) and Melistas et al. (2024).

    Each label in turn is set to another value in every photograph, and its descendants follow.

    Args:
        params: a model that can `encode`.
        photos: as for `encode`. Use images that neither the model nor the predictors were trained on.
        table: their true labels, as a DataFrame or a path, with a row for each photograph and no empty cell.
            Patients or people are found in it, or in the photographs' paths, as for `audit`.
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
        Its `intervals` has rows (edit, measure) with the `score` and a 95% interval from `low` to `high`, and its
        `individuals` has each photograph's scores. `scores.minus(other)` compares two models on the same photographs.
    """
    names = params.graph.names
    photos = list(photos) if isinstance(photos, Iterator) else photos
    pixels = np.asarray(framed_all(params, photos))
    indices = _positions(set_labels, names)
    table = table_for(params, table)
    codes = _true_codes(params, table, len(pixels))
    if not isinstance(predictors, Mapping) or not all(map(callable, predictors.values())):
        raise QueryError('predictors must map labels to functions of images, such as {"intensity": measure}.')
    readers = {position(name, names): predictor for name, predictor in predictors.items()}
    label_key, value_key = jax.random.split(jax.random.key(0) if key is None else key)
    seed = np.asarray(jax.random.key_data(value_key)).tolist()
    groups = _groups(params, photos, table, codes)
    folds = folds_for(groups)
    subsets = subsets_of(folds, folds.max() + 1)

    originals, _ = _effectiveness(params, readers, pixels, codes, subsets, groups)
    embed = _embedding(features)
    if embed:
        factual, patches = embed(pixels)
        originals["realism"] = realism(factual, factual, subsets[:1])

    people = encoded(params, pixels, codes, label_key)
    after_one_round, after_ten_rounds = composition(params, people)
    rows = {}
    individuals = {}
    for index in tqdm(indices, desc="Scoring edits", unit="label", delay=2, disable=None):
        label = params.labels[index]
        values, old_bins, new_bins = other_values(label, codes[:, index], np.random.default_rng([*seed, index]))
        edit = edit_and_undo(params, people, index, values)
        row, of_each = _effectiveness(params, readers, edit.images, edit.codes, subsets, groups)
        distances = {
            "composition_1": after_one_round,
            "composition_10": after_ten_rounds,
            "reversibility": pixel_distances(pixels, edit.undone),
            "change": pixel_distances(pixels, edit.images),
        }
        row |= {name: _mean_distance(each, subsets) for name, each in distances.items()}
        of_each |= distances
        if embed:
            edited, edited_patches = embed(edit.images)
            row["realism"] = realism(factual, edited, subsets)
            row["minimality"], of_each["minimality"] = minimality(factual, edited, old_bins, new_bins, subsets)
            edits = Edits(edited_patches - patches, codes, edit.codes, groups)
            match = match_real_effect(params.labels, index, Observed(patches, codes, groups), edits)
            unknown = Estimate.of(np.full(len(subsets), np.nan))
            row["real_effect_left"], row["real_effect_realised"] = match or (unknown, unknown)
        rows[label.name] = row
        individuals[label.name] = pd.DataFrame({"value": label.values(values), **of_each})
    true_labels = people.replace(codes=codes).to_dataframe()
    result = EditScores.of(rows, individuals, true_labels, groups)
    result.attrs["originals"] = {name: None if np.isnan(each.value) else each.value for name, each in originals.items()}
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


def composition(model: Model, people: Samples) -> tuple[Distances, Distances]:
    """The distance from each photograph after one and after ten rounds of abducting and decoding.

    `paste` is left out: it may copy the photograph wherever nothing changes, which any model would pass.
    """
    photos = np.asarray(people.images)
    first = last = np.asarray(rendering.draw_images(model, people.image_noise, people.codes))
    for _ in range(ROUNDS - 1):
        latent = encoded(model, last, people.codes).image_noise
        last = np.asarray(rendering.draw_images(model, latent, people.codes))
    return pixel_distances(photos, first), pixel_distances(photos, last)


def realism(factual: Embeddings, edited: Embeddings, subsets: Subsets) -> Estimate:
    """Each half's edits against the other half's photographs, so that no edit is compared with its own source.

    The halves are the same at every call. The interval is for the score's mean over samples of this size.
    """
    n = len(factual)
    random = np.random.default_rng(0)
    splits = [random.permutation(n) % 2 == 0 for _ in range(SPLITS if n < MANY_PHOTOS else 1)]
    halves = [*splits, *np.logical_not(splits)]

    def distance(of_photos: np.ndarray, of_edits: np.ndarray) -> float:
        if min(of_photos.sum(), of_edits.sum()) < 2:
            return np.nan
        return frechet_distance(factual[of_photos], edited[of_edits])

    replicates = [np.mean([distance(rows & ~half, rows & half) for half in halves]) for rows in subsets]
    return Estimate.of(np.array(replicates)).at_least_zero()


def minimality(
    factual: Embeddings, edited: Embeddings, old: Groups, new: Groups, subsets: Subsets
) -> tuple[Estimate, Distances]:
    """The mean CLD (Sanchez and Tsaftaris, 2022) and each photograph's, given its `old` and `new` class.

    It ranks an edit's distance from its photograph among the photograph's distances from the others. An edit should
    be nearer than photographs of the new class are, and further than those of the old one.
    """
    edit_distances = np.linalg.norm(edited - factual, axis=1, keepdims=True)
    members = subsets.T.astype(float)
    blocks = []
    for rows in np.array_split(np.arange(len(factual)), math.ceil(len(factual) / BATCH)):
        distances = cdist(factual[rows], factual)
        in_new_class = old == new[rows, None]
        in_old_class = old == old[rows, None]
        with np.errstate(invalid="ignore"):  # NaN if no photograph is of the new class
            nearer = (in_new_class & (distances <= edit_distances[rows])) @ members / (in_new_class @ members)
            further = (in_old_class & (distances >= edit_distances[rows])) @ members / (in_old_class @ members)
        blocks.append(np.log(np.exp(np.stack([nearer, further], axis=-1)) @ CLD_WEIGHTS))
    divergences = np.concatenate(blocks).T  # of each photograph, among those of each subset
    means = [subset_means(each, rows[None]) for each, rows in zip(divergences, subsets, strict=True)]
    return Estimate.of(np.concatenate(means)).at_least_zero(), divergences[0]


def pixel_distances(before: Pixels, after: Pixels) -> Distances:
    """Each image's mean absolute difference, of 255."""
    return np.abs(np.asarray(after, np.int16) - np.asarray(before)).mean((1, 2, 3))


def pixel_distance(before: Pixels, after: Pixels) -> float:
    return float(pixel_distances(before, after).mean())


def _mean_distance(distances: Distances, subsets: Subsets) -> Estimate:
    return Estimate.of(subset_means(distances, subsets)).at_least_zero()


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


def _groups(model: Model, photos: Any, table: Table, codes: CodeTable) -> People:
    """The photographs' patients, by their table or else their paths. Otherwise each is a group of its own."""
    groups = groups_of_table(model, table, codes)
    if (groups < 0).all() and all(isinstance(photo, str | os.PathLike) for photo in photos):
        groups = groups_of_files([os.fspath(photo) for photo in photos])
    return people_of(None if (groups < 0).all() else groups, len(codes))


def _effectiveness(
    model: Model, readers: Mapping[int, OfImages], pixels: Pixels, codes: CodeTable, subsets: Subsets, groups: People
) -> tuple[dict[str, Estimate], dict[str, Column]]:
    """How well each predictor's reading agrees with the labels, over all images and in each."""
    overall = {}
    of_each = {}
    for index, predictor in readers.items():
        label = model.labels[index]
        truth = codes[:, index]
        predicted = _in_batches(functools.partial(_predicted_codes, label, predictor), pixels)
        if not label.discrete:
            errors = np.abs(predicted - truth).astype(float)
            of_each[f"{label.name}_mae"] = errors
            overall[f"{label.name}_mae"] = _mean_distance(errors, subsets)
            continue
        hits = (predicted == truth).astype(float)
        of_each[f"{label.name}_accuracy"] = hits
        if isinstance(label, Binary):
            overall[f"{label.name}_f1"] = f1_estimate(truth, predicted, subsets, groups)
        else:
            overall[f"{label.name}_accuracy"] = share_estimate(hits, subsets, groups)
    return overall, of_each


def f1_estimate(truth: Column, predicted: Column, subsets: Subsets, groups: People) -> Estimate:
    """F1 is 2J / (1 + J), for J the share of hits among the rows where either is 1. It is NaN if no truth is 1."""
    is_counted = (truth + predicted > 0) & truth.any()
    jaccard = share_estimate(np.where(is_counted, truth == predicted, np.nan), subsets, groups)
    return jaccard.transformed(lambda share: 2 * share / (1 + share))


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


def _in_batches(function: Callable[[np.ndarray], np.ndarray], pixels: Pixels) -> np.ndarray:
    """Each batch is a copy, which a user's function may change."""
    return np.concatenate([function(np.array(pixels[start : start + BATCH])) for start in range(0, len(pixels), BATCH)])
