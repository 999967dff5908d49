"""How much of a label's real effect edits produce. It needs only features and labels.

Regressing real images' features on all labels gives the change E that edits should make, and they make the change c.
*Realised* is c.E / E.E, and *left* is |c - E| / |E|. Each product multiplies the estimates from two halves of the
people, so that sampling noise adds nothing to a squared length.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from causalgan_jax.evaluation.graph_fit.cells import CodeTable, Column, Groups, binned_column
from causalgan_jax.evaluation.images.distances import Embeddings
from causalgan_jax.evaluation.jackknife import Estimate, Folds, folds_for, standard_error, subsets_of
from causalgan_jax.labels.kinds import Label
from causalgan_jax.labels.people import People, people_of
from causalgan_jax.labels.support import FEW_ROWS

KNOTS = 5  # a numeric label's effect is a broken line through so many of its quantiles
MIN_EDITS = 8
MIN_STANDARD_ERRORS = 3  # by which E.E must exceed 0
ROUNDING = 1e-10  # a smaller E.E, as a share of the features' squared length, is rounding error

Design = Float[np.ndarray, "rows terms"]
Contrasts = Float[np.ndarray, "values rows"]
Vector = Float[np.ndarray, " entries"]  # the contrasts of the features, end to end
Mask = Bool[np.ndarray, " rows"]


class Observed(NamedTuple):
    """Real images. Those with a gap in their labels are left out."""

    features: Embeddings
    codes: CodeTable
    people: People | None = None


class Edits(NamedTuple):
    """Edits of other people's images, or of exactly the observed ones in their order."""

    changes: Embeddings  # each edit's features, less its photograph's
    before: CodeTable
    after: CodeTable
    people: People | None = None


class Match(NamedTuple):
    left: Estimate  # 0 is right, and 1 is no better than doing nothing
    realised: Estimate  # 1 is right


def match_real_effect(labels: Sequence[Label], index: int, real: Observed, edits: Edits) -> Match | None:
    """Scores edits that set one label. None if the data does not tell its effect from noise, or from another label's.

    Where other labels differ between `before` and `after`, their effects are expected too.
    """
    real_people = people_of(real.people, len(real.codes))
    is_complete = ~np.isnan(real.codes).any(1)
    if len(np.unique(real_people[is_complete])) < FEW_ROWS or len(edits.changes) < MIN_EDITS:
        return None
    known = real.codes[is_complete]
    design = _design(labels, np.nan_to_num(real.codes), known)
    moves = _design(labels, edits.after, known) - _design(labels, edits.before, known)

    real_folds = folds_for(real_people)
    edit_folds = folds_for(people_of(edits.people, len(moves)))
    count = max(real_folds.max(), edit_folds.max()) + 1
    real_halves = _halves(real_folds, count) & is_complete
    edit_halves = _halves(edit_folds, count)

    label = labels[index]
    old = binned_column(label, edits.before[:, index], known[:, index])
    new = binned_column(label, edits.after[:, index], known[:, index])
    is_usable = np.all([_is_determined(design[rows], moves) for rows in np.concatenate(real_halves)], axis=0)
    if label.discrete:
        common = _common_codes(known[:, index], real_people[is_complete])
        is_usable &= np.isin(old, common) & np.isin(new, common)
    if is_usable.sum() < MIN_EDITS:
        return None

    def made(contrasts: Contrasts) -> Vector:
        return (contrasts.astype(np.float32) @ edits.changes).ravel().astype(float)

    def expected(contrasts: Contrasts, rows: Mask) -> Vector:
        fitted = design * rows[:, None]
        weights = contrasts @ moves @ _inverse(fitted.T @ fitted) @ fitted.T
        return (weights.astype(np.float32) @ real.features).ravel().astype(float)

    products = []
    of_all_edits = [_contrasts(old, new, rows & is_usable) for rows in edit_halves[0]]
    for real_rows, edit_rows in zip(real_halves, edit_halves, strict=True):
        contrasts = [_contrasts(old, new, rows & is_usable) for rows in edit_rows]
        c1, c2 = map(made, contrasts)
        e1, e2 = map(expected, contrasts, real_rows)
        # With the edits held, E.E varies by the noise of the real images alone.
        held = np.dot(*map(expected, of_all_edits, real_rows))
        products.append([c1 @ c2, (c1 @ e2 + e1 @ c2) / 2, e1 @ e2, held])
    made_squared, overlap, expected_squared, with_edits_held = np.transpose(products)

    noise = MIN_STANDARD_ERRORS * standard_error(with_edits_held)
    rounding = ROUNDING * np.square(real.features[0], dtype=float).sum()
    if not (expected_squared[0] > noise and expected_squared.min() > rounding):
        return None
    left_squared = Estimate.of((made_squared - 2 * overlap + expected_squared) / expected_squared)
    return Match(left_squared.at_least_zero().transformed(np.sqrt), Estimate.of(overlap / expected_squared))


def _halves(folds: Folds, count: int) -> Bool[np.ndarray, "subsets 2 rows"]:
    return subsets_of(folds, count)[:, None] & (folds % 2 == np.arange(2)[:, None])


def _design(labels: Sequence[Label], codes: CodeTable, known: CodeTable) -> Design:
    """A column for each category, and for each knot of a number. Each label's columns sum to 1, as an intercept."""
    columns = []
    for label, column, values in zip(labels, codes.T, known.T, strict=True):
        if label.discrete:
            columns += [column == code for code in label.typical_codes()]
        else:
            knots = np.unique(np.quantile(values, np.linspace(0, 1, KNOTS)))
            columns += [np.interp(column, knots, heights) for heights in np.eye(len(knots))]
    return np.array(columns, float).T


def _contrasts(old: Groups, new: Groups, rows: Mask) -> Contrasts:
    """For each category or bin, weights that give the mean of the edits to it, less the mean of those from it.

    So both directions count equally, and a change that all edits share cancels.
    """
    values = np.union1d(old, new)[:, None]
    to_value = (new == values) & rows
    from_value = (old == values) & rows
    return to_value / to_value.sum(1, keepdims=True).clip(1) - from_value / from_value.sum(1, keepdims=True).clip(1)


def _is_determined(design: Design, moves: Design) -> Mask:
    """Whether a regression on these rows predicts each move. It cannot part two labels that always go together."""
    gram = design.T @ design
    return np.abs(moves @ _inverse(gram) @ gram - moves).max(1) < 1e-4


def _inverse(gram: Float[np.ndarray, "terms terms"]) -> Float[np.ndarray, "terms terms"]:
    return np.linalg.pinv(gram, rcond=1e-10, hermitian=True)


def _common_codes(column: Column, people: People) -> list[float]:
    return [code for code in np.unique(column) if len(np.unique(people[column == code])) >= FEW_ROWS]
