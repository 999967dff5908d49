"""Comparing the labels that a judge sees with the true ones. A score that no row defines is None."""

import numpy as np
from jaxtyping import ArrayLike, Bool, Float

from causalgan_jax.evaluation.findings import Numbers
from causalgan_jax.evaluation.graph_fit.cells import Column
from causalgan_jax.labels.encoding import TOLERANCE
from causalgan_jax.labels.kinds import Binary, Continuous, Label


def agrees(label: Label, truth: Float[ArrayLike, "*n"], seen: Column) -> Bool[np.ndarray, " n"]:
    """A continuous value agrees within a quarter of the label's standard deviation."""
    tolerance = TOLERANCE * label.spread if isinstance(label, Continuous) else 0
    return np.abs(seen - np.asarray(truth)) <= tolerance


def balanced(label: Label, truth: Column, seen: Column) -> tuple[str, float | None]:
    """Balanced accuracy or, for a numeric label, the mean absolute error in its own units."""
    if not label.discrete:
        return "error", mean_absolute_error(truth, seen)
    rates = [np.mean(seen[truth == code] == code) for code in np.unique(truth)]
    return "agreement", float(np.mean(rates)) if len(rates) > 1 else None


def skill(label: Label, truth: Column, score: float | None) -> float | None:
    """A `balanced` score on one scale for all kinds: 0 for the best blind guess, and 1 for no error."""
    if score is None:
        return None
    if label.discrete:
        chance = 1 / len(np.unique(truth))
        return (score - chance) / (1 - chance)
    blind_error = mean_absolute_error(truth, np.median(truth))
    return 1 - score / blind_error if blind_error else None


def beside_real(label: Label, generated: tuple[Column, Column], real: tuple[Column, Column]) -> Numbers:
    """The `balanced` score and the skill of two pairs of true and predicted codes."""

    def score(truth: Column, seen: Column) -> float | None:
        return balanced(label, truth, seen)[1] if len(truth) else None

    generated_score = score(*generated)
    real_score = score(*real)
    return {
        "measure": "agreement" if label.discrete else "error",
        "generated": generated_score,
        "real": real_score,
        "skill": skill(label, generated[0], generated_score),
        "skill_real": skill(label, real[0], real_score),
    }


def f1(label: Label, truth: Column, seen: Column) -> tuple[str, float | None]:
    """F1 of a binary label's second value, its mean over the true categories, or the mean absolute error."""
    if not label.discrete:
        return "error", mean_absolute_error(truth, seen)
    codes = np.unique(truth)
    if isinstance(label, Binary):
        codes = codes[codes == 1]
    by_category = []
    for code in codes:
        is_true = truth == code
        is_seen = seen == code
        by_category.append(2 * np.sum(is_true & is_seen) / (is_true.sum() + is_seen.sum()))
    return "f1", mean_of(by_category)


def mean_of(scores: list) -> float | None:
    defined = [score for score in scores if score is not None]
    return float(np.mean(defined)) if defined else None


def mean_absolute_error(truth: Column, seen: Float[ArrayLike, "*n"]) -> float:
    return float(np.abs(seen - truth).mean())
