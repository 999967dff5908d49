"""Whether a table holds the comparisons that an adjustment needs, judged by its rows and the weights on them."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float, Int

from causalgan_jax.analysis.effect.adjustment.basis import Basis, Matrix, Mixture, Vector
from causalgan_jax.errors import QueryError, warn
from causalgan_jax.labels.kinds import Label
from causalgan_jax.labels.support import FEW_ROWS, GAP_EXPECTED, GAP_ROWS
from causalgan_jax.queries.checks import UNSUPPORTED_SHARE

GAP_RATE = 0.02  # in a large table, a gap may hold this fraction of the people that are expected in it
EXTRAPOLATED_SHARE = 0.1  # less draws no warning, since a numeric confounder always has thin tails
DOSE_MARGIN = 0.25  # standard deviations beyond the observed doses that still count as among them

Mask = Bool[np.ndarray, " rows"]
Groups = Int[np.ndarray, " rows"]


def check_overlap(basis: Basis, predicted: Matrix, change: Mixture, shares: Vector, groups: Groups) -> None:
    """Warns or refuses if the change gives people a treatment that nobody like them has.

    `predicted` is `basis.compared` of the treatment as the covariates predict it, and `shares` say who is asked about.
    """
    treatment, *covariates = basis.labels
    if treatment.discrete:
        gaps = _level_gaps(basis, predicted, change, groups)
    else:
        gaps = {f"such a value of {treatment.name}": _dose_gap(basis, predicted, change)}
    share = shares @ np.any(list(gaps.values()), axis=0) / shares.sum()
    if share > EXTRAPOLATED_SHARE:
        value = max(gaps, key=lambda value: shares @ gaps[value])
        example = _example(covariates, basis.codes[:, 1:], gaps[value])
        finding = f"{share:.0%} of the people asked about have no match: next to no rows{example} have {value}"
        if share > UNSUPPORTED_SHARE and treatment.discrete:
            raise QueryError(f"The data cannot answer this, since {finding}. Ask about other values.")
        warn(f"{finding}. Their effect is extrapolated, which the interval does not cover: narrow the question.")


def check_recorded(
    labels: Sequence[Label], codes: Float[np.ndarray, "rows labels"], chances: Vector, complete: Mask, groups: Groups
) -> None:
    """Warns if many of the rows asked about are incomplete, and unlike all that are complete."""
    gap = _gap(chances, complete, groups)
    if gap.mean() > EXTRAPOLATED_SHARE:
        warn(
            f"{gap.mean():.0%} of the people asked about have no match: next to no rows{_example(labels, codes, gap)} "
            "record all the labels that are needed. The answer holds only for the others."
        )


def check_weights(treatment: Label, weights: Vector, unmatched: float, groups: Groups) -> None:
    """`unmatched` is the fraction of the change in the treatment that the weights on the rows fail to bring about."""
    if unmatched > 0.1:
        raise QueryError(
            f"The data cannot answer this: no complete row has one of these values of {treatment.name}, or the labels "
            "to adjust for tell them apart without fail. Ask about other values or other people."
        )
    for sign in (1, -1):
        side = np.bincount(groups, np.maximum(sign * weights, 0))
        if side.sum() > 1e-9 and (people := side.sum() ** 2 / (side @ side)) < FEW_ROWS - 0.5:
            warn(f"One side of this effect rests on as few as {people:.0f} of the table's people: the answer is rough.")
            return


def _level_gaps(basis: Basis, predicted: Matrix, change: Mixture, groups: Groups) -> dict[str, Mask]:
    """For the two values that are compared, the rows that need each and have no match with it."""
    treatment = basis.labels[0]
    scores = dict(zip(basis.levels, predicted.T, strict=True))
    if len(scores) == 1:
        scores[1 - basis.levels[0]] = -predicted[:, 0]
    gaps = {}
    for level, own in scores.items():
        is_needed = np.abs(sum(weight * np.equal(codes, level) for weight, codes in change)) > 1e-9
        gaps[f"{treatment.name}={treatment.text(level)}"] = is_needed & _gap(own, basis.treatment == level, groups)
    return gaps


def _dose_gap(basis: Basis, predicted: Matrix, change: Mixture) -> Mask:
    """The rows whose new dose is further from what their covariates predict than all but a few observed ones are."""
    residuals = np.sort((basis.compared(basis.treatment) - predicted)[:, 0])
    margin = DOSE_MARGIN * residuals.std()
    needed = np.hstack([basis.compared(np.broadcast_to(codes, len(predicted))) - predicted for _, codes in change])
    return ((needed < residuals[GAP_ROWS] - margin) | (needed > residuals[-1 - GAP_ROWS] + margin)).any(1)


def _gap(scores: Vector, has: Mask, groups: Groups) -> Mask:
    """The most rows, from the lowest score up, of which next to none has a thing that many would have by chance."""
    # A table may be sorted by that very thing, so ties are broken at random.
    order = np.lexsort((np.random.default_rng(0).permutation(len(scores)), scores.astype(np.float32)))
    people = 1 / np.bincount(groups)[groups[order]]
    found = np.cumsum(people * has[order])
    expected = np.cumsum(people) * found[-1] / people.sum()
    ends = np.flatnonzero((found <= np.maximum(GAP_ROWS, GAP_RATE * expected)) & (expected >= GAP_EXPECTED))
    gap = np.zeros(len(scores), bool)
    gap[order[: ends.max(initial=-1) + 1]] = True
    return gap


def _example(labels: Sequence[Label], codes: Float[np.ndarray, "rows labels"], gap: Mask) -> str:
    """Words for the label that best tells the rows of a gap from the others."""
    traits = {}
    for label, column in zip(labels, codes.T, strict=True):
        if np.isnan(column).any():
            continue
        if label.discrete:
            commonest = int(np.bincount(column[gap].astype(int)).argmax())
            traits[f"{label.name}={label.text(commonest)}"] = column == commonest
        else:
            traits[f"a high {label.name}"] = column > np.median(column)
            traits[f"a low {label.name}"] = column < np.median(column)
    if not traits or gap.all():
        return ""
    return f" like them, such as those with {max(traits, key=lambda t: traits[t][gap].mean() - traits[t].mean())},"
