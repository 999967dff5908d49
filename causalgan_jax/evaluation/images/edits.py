"""Edits of held-out images as a judge sees them, for the report. `score_edits` has the published measures."""

from typing import NamedTuple

import numpy as np
import pandas as pd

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
    places: Places
    edited: Pixels
    numbers: Numbers


def editing(
    model: Model, read: Read, real: RealImages, *, n: int, features: tuple[Embed, Reference] | None = None
) -> Finding:
    """Edits up to `n` held-out images for each label. Pixel distances are mean absolute ones, in levels of 255."""
    trials, places = edit_each_label(model, read, real, n), real.held_out[:n]
    each = {name: trial.numbers for name, trial in trials.items()}
    first, last = composition(model, encoded(model, real.pixels[places], _labels_of(real, read, places)))
    numbers = {
        "likeness": first,
        "composition_1": first,
        "composition_10": last,
        "reversibility": scores.mean_of([entry["reversibility"] for entry in each.values()]),
        "others_changed": scores.mean_of([entry["others_changed"] for entry in each.values()]),
        "realism": _realism(list(trials.values()), real, *features, 2 * n) if features else None,
        "labels": each,
    }
    sheets = [
        [("real", real.pixels[trial.places[:SHOWN]]), (f"with {name} changed", trial.edited[:SHOWN])]
        for name, trial in list(trials.items())[:MAX_SHEETS]
    ]
    return Finding(numbers, tuple(sheets), private=True)


def edit_each_label(model: Model, read: Read, real: RealImages, n: int) -> dict[str, Trial]:
    return {label.name: _trial(model, read, real, index, n) for index, label in enumerate(model.labels[:MAX_LABELS])}


def _trial(model: Model, read: Read, real: RealImages, index: int, n: int) -> Trial:
    label, labelled = model.labels[index], real.held_out[real.is_known(real.held_out)[:, index]]
    places = balanced_choice(label, real.codes[:, index], labelled if len(labelled) else real.held_out, n)
    photos, before = real.pixels[places], _labels_of(real, read, places)
    people = encoded(model, photos, before)
    after, edited, undone = edit_and_undo(model, people, index, another_value(label, before[:, index]))
    seen_before, seen_after = read(photos), read(edited)

    def share_unlike(expected: CodeTable, cells: np.ndarray) -> float | None:
        agreeing = [scores.agrees(own, expected[:, i], seen_after[:, i]) for i, own in enumerate(model.labels)]
        cells = cells & (np.arange(len(model.labels)) != index)
        return float(np.mean(~np.stack(agreeing, 1)[cells])) if cells.any() else None

    new, old = (after[:, index], seen_after[:, index]), (before[:, index], seen_before[:, index])
    measure, effectiveness = scores.f1(label, *new)
    skills = scores.beside_real(label, new, old)
    numbers = {
        "images": len(places),
        "measure": measure,
        "edited": effectiveness,
        "real": scores.f1(label, *old)[1],
        "skill": skills["skill"],
        "skill_real": skills["skill_real"],
        "descendants_missed": share_unlike(after, after != before),
        "others_changed": share_unlike(seen_before, after == before),
        "change": pixel_distance(photos, edited),
        "reversibility": pixel_distance(photos, undone),
    }
    return Trial(places, edited, numbers)


def _labels_of(real: RealImages, read: Read, places: Places) -> CodeTable:
    """Where a label is not known, the judge's reading suits the picture better than a draw."""
    known = real.is_known(places)
    return real.codes[places] if known.all() else np.where(known, real.codes[places], read(real.pixels[places]))


def _realism(trials: list[Trial], real: RealImages, embed: Embed, reference: Reference, n: int) -> Numbers | None:
    """One edit of each photograph, with the photographs themselves as the floor."""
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
    names = [list(labels)[position(name, list(labels))] for name in model.graph.names]
    people = encoded(model, demo.draw_faces(labels, looks, side), np.stack([labels[name] for name in names], axis=1))
    each, sheets = {}, []
    for index, name in enumerate(names):
        edit = changed(model, people, {index: 1 - labels[name]})
        drawn = demo.draw_faces(labels | dict(zip(names, np.asarray(edit.codes).T, strict=True)), looks, side)
        truth, rows = np.asarray(framed_all(model, drawn)), [np.asarray(s.images) for s in (people, edit)]
        untouched, edited = (pixel_distance(row, truth) for row in rows)
        each[model.graph.names[index]] = {"edited": edited, "untouched": untouched}
        triples = np.stack([*rows, truth], axis=1)[: SHOWN // 3]
        sheets.append((name, triples.reshape(-1, *truth.shape[1:])))
    return Finding({"images": n, "labels": each}, (sheets,))
