"""Edits of held-out images as a judge sees them, for the report. `score_edits` has the published measures."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool

from causalgan_jax.arrays.shapes import Pixels
from causalgan_jax.data import demo
from causalgan_jax.evaluation.counterfactuals import composition, edit_and_undo, encoded, pixel_distance
from causalgan_jax.evaluation.findings import MAX_LABELS, SHOWN, Embed, Finding, Numbers, Read
from causalgan_jax.evaluation.graph_fit.cells import CodeTable, Column, binned_column
from causalgan_jax.evaluation.images.real_images import Places, RealImages
from causalgan_jax.evaluation.images.realism import MIN_IMAGES, Reference, compare
from causalgan_jax.evaluation.judge import scores
from causalgan_jax.evaluation.questions import another_value, changed
from causalgan_jax.labels.kinds import Label
from causalgan_jax.labels.names import position
from causalgan_jax.model.definition import Model
from causalgan_jax.model.framing import framed_all, photo_format

MAX_SHEETS = 12


class Trial(NamedTuple):
    """The edits of one label: which real images were edited, the results, and their scores."""

    places: Places
    edited: Pixels
    numbers: Numbers


def editing(
    model: Model, read: Read, real: RealImages, *, n: int, features: tuple[Embed, Reference] | None = None
) -> Finding:
    """Edits up to `n` held-out images for each label. Pixel distances are mean absolute ones, in levels of 255."""
    trials = edit_each_label(model, read, real, n)
    by_label = {name: trial.numbers for name, trial in trials.items()}
    places = real.held_out[:n]
    people = encoded(model, real.pixels[places], _labels_of(real, read, places))
    after_one_round, after_ten_rounds = (float(distances.mean()) for distances in composition(model, people))
    numbers = {
        "likeness": after_one_round,
        "composition_1": after_one_round,
        "composition_10": after_ten_rounds,
        "reversibility": scores.mean_of([entry["reversibility"] for entry in by_label.values()]),
        "others_changed": scores.mean_of([entry["others_changed"] for entry in by_label.values()]),
        "realism": _realism(list(trials.values()), real, *features, 2 * n) if features else None,
        "labels": by_label,
    }
    sheets = [
        [("real", real.pixels[trial.places[:SHOWN]]), (f"with {name} changed", trial.edited[:SHOWN])]
        for name, trial in list(trials.items())[:MAX_SHEETS]
    ]
    return Finding(numbers, tuple(sheets), private=True)


def edit_each_label(model: Model, read: Read, real: RealImages, n: int) -> dict[str, Trial]:
    return {label.name: _trial(model, read, real, index, n) for index, label in enumerate(model.labels[:MAX_LABELS])}


def _trial(model: Model, read: Read, real: RealImages, index: int, n: int) -> Trial:
    label = model.labels[index]
    labelled = real.held_out[real.is_known(real.held_out)[:, index]]
    places = balanced_choice(label, real.codes[:, index], labelled if len(labelled) else real.held_out, n)
    photos = real.pixels[places]
    before = _labels_of(real, read, places)
    people = encoded(model, photos, before)
    after, edited, undone = edit_and_undo(model, people, index, another_value(label, before[:, index]))
    seen_before = read(photos)
    seen_after = read(edited)

    in_edits = after[:, index], seen_after[:, index]
    in_photos = before[:, index], seen_before[:, index]
    measure, effectiveness = scores.f1(label, *in_edits)
    skills = scores.beside_real(label, in_edits, in_photos)
    is_other_label = np.arange(len(model.labels)) != index
    numbers = {
        "images": len(places),
        "measure": measure,
        "edited": effectiveness,
        "real": scores.f1(label, *in_photos)[1],
        "skill": skills["skill"],
        "skill_real": skills["skill_real"],
        "descendants_missed": _share_unlike(model, after, seen_after, is_other_label & (after != before)),
        "others_changed": _share_unlike(model, seen_before, seen_after, is_other_label & (after == before)),
        "change": pixel_distance(photos, edited),
        "reversibility": pixel_distance(photos, undone),
    }
    return Trial(places, edited, numbers)


def _share_unlike(
    model: Model, expected: CodeTable, seen: CodeTable, cells: Bool[np.ndarray, "rows labels"]
) -> float | None:
    """The share of these cells in which the judge does not see the expected value."""
    if not cells.any():
        return None
    agrees = [scores.agrees(label, expected[:, index], seen[:, index]) for index, label in enumerate(model.labels)]
    return float(np.mean(~np.stack(agrees, axis=1)[cells]))


def _labels_of(real: RealImages, read: Read, places: Places) -> CodeTable:
    """Where a label is not known, the judge's reading suits the picture better than a draw."""
    known = real.is_known(places)
    return real.codes[places] if known.all() else np.where(known, real.codes[places], read(real.pixels[places]))


def _realism(trials: list[Trial], real: RealImages, embed: Embed, reference: Reference, n: int) -> Numbers | None:
    """One edit of each photograph, with the score of the photographs themselves as the baseline."""
    places = np.concatenate([trial.places for trial in trials])
    order = np.random.default_rng(0).permutation(len(places))
    chosen = order[~pd.Series(places[order]).duplicated().to_numpy()][:n]
    others = reference.features[~np.isin(reference.places, places[chosen])]
    if min(len(chosen), len(others)) < MIN_IMAGES:
        return None
    edited = np.concatenate([trial.edited for trial in trials])[chosen]
    return compare(others, embed(edited), embed(real.pixels[places[chosen]]))


def balanced_choice(label: Label, column: Column, candidates: Places, n: int) -> Places:
    """Takes the label's values in turn, so that adding a rare feature does not outweigh removing it."""
    cells = binned_column(label, column[candidates], column)
    turn = pd.Series(cells).groupby(cells).cumcount().to_numpy()
    return candidates[np.lexsort((cells, turn))[:n]]


def true_counterfactuals(model: Model, *, n: int) -> Finding:
    """On the demo, whose drawing code gives the true counterfactual: each edit's distance from it."""
    side = photo_format(model)["size"]
    labels, looks = demo.demo_people(n, seed=demo.SEED + 1)
    demo_names = list(labels)
    names = [demo_names[position(name, demo_names)] for name in model.graph.names]
    codes = np.stack([labels[name] for name in names], axis=1)
    people = encoded(model, demo.draw_faces(labels, looks, side), codes)
    photos = np.asarray(people.images)
    by_label = {}
    sheet = []
    for index, name in enumerate(names):
        counterfactuals = changed(model, people, {index: 1 - labels[name]})
        edited = np.asarray(counterfactuals.images)
        new_labels = dict(zip(names, np.asarray(counterfactuals.codes).T, strict=True))
        truth = np.asarray(framed_all(model, demo.draw_faces(labels | new_labels, looks, side)))
        by_label[model.graph.names[index]] = {
            "edited": pixel_distance(edited, truth),
            "untouched": pixel_distance(photos, truth),
        }
        triples = np.stack([photos, edited, truth], axis=1)[: SHOWN // 3]
        sheet.append((name, triples.reshape(-1, *truth.shape[1:])))
    return Finding({"images": n, "labels": by_label}, (sheet,))
