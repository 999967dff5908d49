"""Edits of held-out images against each label's real effect in the training images, for the report."""

import numpy as np
from jaxtyping import Bool

from causalgan_jax.evaluation.counterfactuals import encoded
from causalgan_jax.evaluation.findings import MAX_LABELS, Embed, Finding, Numbers
from causalgan_jax.evaluation.graph_fit.cells import CodeTable, Column
from causalgan_jax.evaluation.images.edits import balanced_choice
from causalgan_jax.evaluation.images.real_images import Places, RealImages
from causalgan_jax.evaluation.images.unseen import MAX_PAIRS, UnseenPair, bounds_of, find_unseen_pairs
from causalgan_jax.evaluation.judge.probe import MAX_IMAGES
from causalgan_jax.evaluation.judge.scores import mean_of
from causalgan_jax.evaluation.questions import other_values
from causalgan_jax.evaluation.real_effect import MIN_EDITS, Edits, Match, Observed, match_real_effect
from causalgan_jax.labels.kinds import Label
from causalgan_jax.model.definition import Model
from causalgan_jax.queries import rendering


def real_effects(model: Model, embed: Embed, real: RealImages, table: CodeTable, *, n: int, max_real: int) -> Finding:
    """Edits `n` images for each label, and for each pair of values that the table lacks. All other labels are held."""
    labels = model.labels
    order = real.rare_values_first(labels)
    training = order[real.is_known(order).all(1)][: min(max_real, MAX_IMAGES)]
    observed = None
    if len(training):
        observed = Observed(embed(real.pixels[training]), real.codes[training], real.people(training))

    def score(index: int, places: Places, values: Column) -> Numbers:
        match = None
        if observed and len(places) >= MIN_EDITS:
            match = match_real_effect(labels, index, observed, _edits(model, embed, real, places, index, values))
        return {"images": len(places) if match else None, **_figures(match)}

    by_label = {}
    for index, label in enumerate(labels[:MAX_LABELS]):
        column = real.codes[:, index]
        labelled = real.held_out[real.is_known(real.held_out)[:, index]]
        places = balanced_choice(label, column, labelled, n)
        values, _, _ = other_values(label, column[places], np.random.default_rng(index))
        by_label[label.name] = score(index, places, values)

    combinations = {}
    for pair in find_unseen_pairs(labels, table)[:MAX_PAIRS]:
        index, code = pair.second
        places = _one_edit_away(labels, real, pair)[:n]
        combinations[pair.text(labels)] = score(index, places, np.full(len(places), code))

    unseen = {**_means(combinations), "combinations": combinations}
    return Finding({"real_images": len(training), **_means(by_label), "labels": by_label, "unseen": unseen})


def _edits(model: Model, embed: Embed, real: RealImages, places: Places, index: int, values: Column) -> Edits:
    photos = real.pixels[places]
    before = real.codes[places]
    after = before.copy()
    after[:, index] = values
    people = encoded(model, photos, before)
    edited = np.asarray(rendering.draw_images(model, people.image_noise, after, people.origin))
    return Edits(embed(edited) - embed(photos), before, after, real.people(places))


def _one_edit_away(labels: tuple[Label, ...], real: RealImages, pair: UnseenPair) -> Places:
    """The held-out images that have the pair's first value, and not its second."""

    def has(index: int, code: float) -> Bool[np.ndarray, " n"]:
        low, high = bounds_of(labels[index], code)
        column = real.codes[real.held_out, index]
        return (low <= column) & (column <= high)

    is_known = real.is_known(real.held_out)[:, [pair.first[0], pair.second[0]]].all(1)
    return real.held_out[is_known & has(*pair.first) & ~has(*pair.second)]


def _figures(match: Match | None) -> Numbers:
    if match is None:
        return dict.fromkeys(["left", "left_low", "left_high", "realised"])
    left, realised = match
    return {"left": left.value, "left_low": left.low, "left_high": left.high, "realised": realised.value}


def _means(entries: dict[str, Numbers]) -> Numbers:
    return {key: mean_of([entry[key] for entry in entries.values()]) for key in ("left", "realised")}
