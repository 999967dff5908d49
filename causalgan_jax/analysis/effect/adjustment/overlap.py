"""Whether a table holds the comparisons that an adjustment needs, judged by its rows and the weights on them."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float

from causalgan_jax.analysis.effect.adjustment.basis import Basis, Matrix, Mixture
from causalgan_jax.analysis.effect.question import Vector
from causalgan_jax.errors import QueryError, warn
from causalgan_jax.labels.kinds import Label
from causalgan_jax.labels.people import People, effective_size
from causalgan_jax.labels.support import FEW_ROWS, GAP_EXPECTED, GAP_ROWS
from causalgan_jax.queries.checks import UNSUPPORTED_SHARE

GAP_RATE = 0.02  # in a large table, a gap may hold this fraction of the people that are expected in it
EXTRAPOLATED_SHARE = 0.1  # less draws no warning, since a numeric confounder always has thin tails
DOSE_MARGIN = 0.25  # standard deviations beyond the observed doses that still count as among them
MAX_UNMATCHED = 0.1  # a question is refused if the weights miss more of the change in the treatment

Mask = Bool[np.ndarray, " rows"]


def check_overlap(basis: Basis, predicted: Matrix, change: Mixture, shares: Vector, groups: People) -> None:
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
    labels: Sequence[Label],
    codes: Float[np.ndarray, "rows labels"],
    propensities: Vector,
    complete: Mask,
    groups: People,
) -> None:
    """Warns if many of the rows asked about are incomplete, and unlike all that are complete."""
    gap = _gap(propensities, complete, groups)
    if gap.mean() > EXTRAPOLATED_SHARE:
        warn(
            f"{gap.mean():.0%} of the people asked about have no match: next to no rows{_example(labels, codes, gap)} "
            "record all the labels that are needed. The answer holds only for the others."
        )


def check_weights(treatment: Label, weights: Vector, unmatched: float, groups: People) -> None:
    """`unmatched` is the fraction of the change in the treatment that the weights on the rows fail to bring about."""
    if unmatched > MAX_UNMATCHED:
        raise QueryError(
            f"The data cannot answer this: no complete row has one of these values of {treatment.name}, or the labels "
            "to adjust for tell them apart without fail. Ask about other values or other people."
        )
    for sign in (1, -1):
        arm_weights = np.bincount(groups, np.maximum(sign * weights, 0))
        people = effective_size(arm_weights)
        if arm_weights.sum() > 1e-9 and people < FEW_ROWS - 0.5:
            warn(f"One side of this effect rests on as few as {people:.0f} of the table's people: the answer is rough.")
            return


def _level_gaps(basis: Basis, predicted: Matrix, change: Mixture, groups: People) -> dict[str, Mask]:
    """For the two values that are compared, the rows that need each and have no match with it."""
    treatment = basis.labels[0]
    propensities = dict(zip(basis.levels, predicted.T, strict=True))  # only their order matters
    if len(propensities) == 1:
        propensities[1 - basis.levels[0]] = -predicted[:, 0]
    gaps = {}
    for level, propensity in propensities.items():
        is_needed = np.abs(sum(weight * np.equal(codes, level) for weight, codes in change)) > 1e-9
        is_unmatched = _gap(propensity, basis.treatment == level, groups)
        gaps[f"{treatment.name}={treatment.text(level)}"] = is_needed & is_unmatched
    return gaps


def _dose_gap(basis: Basis, predicted: Matrix, change: Mixture) -> Mask:
    """The rows whose new dose is further from what their covariates predict than all but a few observed ones are."""
    observed = np.sort((basis.compared(basis.treatment) - predicted)[:, 0])
    margin = DOSE_MARGIN * observed.std()
    low = observed[GAP_ROWS] - margin
    high = observed[-1 - GAP_ROWS] + margin
    needed = np.hstack([basis.compared(np.broadcast_to(codes, len(predicted))) - predicted for _, codes in change])
    return ((needed < low) | (needed > high)).any(1)


def _gap(propensities: Vector, has_value: Mask, groups: People) -> Mask:
    """The longest run of the lowest propensities in which next to no row has the value, though many should."""
    # A table may be sorted by that value, so ties are broken at random.
    tie_breaker = np.random.default_rng(0).permutation(len(propensities))
    order = np.lexsort((tie_breaker, propensities.astype(np.float32)))
    weights = 1 / np.bincount(groups)[groups[order]]  # each person counts once
    observed = np.cumsum(weights * has_value[order])
    expected = np.cumsum(weights) * observed[-1] / weights.sum()
    ends = np.flatnonzero((observed <= np.maximum(GAP_ROWS, GAP_RATE * expected)) & (expected >= GAP_EXPECTED))
    gap = np.zeros(len(propensities), bool)
    if len(ends):
        gap[order[: ends[-1] + 1]] = True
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
    clearest = max(traits, key=lambda trait: traits[trait][gap].mean() - traits[trait].mean())
    return f" like them, such as those with {clearest},"
