"""Real effects: how the labels change the mean features of real images, estimated by regression."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from causalgan_jax.generators.editor.terms import Terms
from causalgan_jax.labels.pairs import is_lacking

# Ridge penalties, in rows. Where the data cannot tell an interaction from a label's own effect, the label gets it.
RIDGE = 0.1
INTERACTION_RIDGE = 3
FAINT = 0.05  # of an effect's largest squared length; at places where it is no more than that, it is halved

Design = Float[np.ndarray, "rows terms"]
Effects = Float[np.ndarray, "terms side side channels"]


class Sums(NamedTuple):
    """Of one stage's features over the rows: all that the regression needs of them."""

    total: Float[np.ndarray, "side side channels"]
    squares: Float[np.ndarray, "side side"]
    products: Effects  # with each term


def design_matrix(
    terms: Terms, filled: Float[np.ndarray, "rows labels"], known: Bool[np.ndarray, "rows labels"]
) -> Design:
    """The centred terms of rows whose gaps were `filled` by the controller."""
    factors = np.asarray(terms.factors(filled), np.float64)
    first, second = terms.pairs
    design = factors[:, first] * factors[:, second]
    design -= design.mean(0)

    # No interaction is learned from a pair that the data lacks. A woman then gets the mustache that men get.
    own = design[:, ~terms.is_interaction]
    unexplained = design - own @ np.linalg.lstsq(own, design)[0]
    if_independent = factors.var(0)[first] * factors.var(0)[second]
    design[:, terms.is_interaction & is_lacking(unexplained.var(0), if_independent)] = 0

    is_factor_known = known[:, terms.owner] | (terms.owner < 0)
    design = _with_expected_gaps(design, is_factor_known[:, first] & is_factor_known[:, second])
    return design - design.mean(0)


def _with_expected_gaps(design: Design, known: Bool[np.ndarray, "rows terms"]) -> Design:
    """A drawn value has nothing to do with the image, and would dilute the effect. Its linear prediction does not."""
    gram = design.T @ design + RIDGE * np.eye(design.shape[1])
    design = design.copy()
    patterns, pattern_of_row = np.unique(known, axis=0, return_inverse=True)
    for number, has in enumerate(patterns):
        rows = pattern_of_row == number
        slopes = np.linalg.solve(gram[np.ix_(has, has)], gram[np.ix_(has, ~has)])
        design[np.ix_(rows, ~has)] = design[np.ix_(rows, has)] @ slopes
    return design


def summed(design: Design, chunks: Iterable[list[np.ndarray]]) -> list[Sums]:
    """`chunks` hold each stage's features for the design's rows, in order."""
    sums: list[Sums] = []
    start = 0
    for stages in chunks:
        rows = design[start : start + len(stages[0])].astype(np.float32)
        start += len(rows)
        new = [Sums(x.sum(0), np.square(x).sum((0, 3)), np.tensordot(rows.T, x, 1)) for x in stages]
        sums = [Sums(*map(np.add, *pair)) for pair in zip(sums, new, strict=True)] if sums else new
    return sums


def real_effects(terms: Terms, design: Design, sums: Sums) -> Effects:
    """Each term's coefficient with the others held, shrunk at every place where it is mostly noise or faint.

    The terms are solved from the last to the first. So what the data cannot pin on an effect is left to its causes.
    """
    ridge = np.where(terms.is_interaction, INTERACTION_RIDGE, RIDGE)
    lower = np.linalg.cholesky(design.T @ design + np.diag(ridge))
    inverse = np.linalg.inv(lower)
    # The coefficients of the terms made orthogonal. The noise of each is that of one image, times its freedom.
    orthogonal = np.tensordot(inverse, sums.products, 1)
    freedom = 1 - np.square(inverse) @ ridge
    rows = len(design)
    residual = sums.squares - np.square(sums.total).sum(-1) / rows - np.square(orthogonal).sum((0, 3))
    variance = residual.clip(0) / max(rows - 1 - freedom.sum(), 1)

    effects = np.zeros_like(orthogonal)
    for block in reversed(terms.blocks):
        later = slice(block.stop, None)
        own = orthogonal[block] - np.tensordot(lower[later, block].T, effects[later], 1)
        noise = freedom[block].sum() * variance
        # A block that earlier terms determine has no freedom, and so no effect of its own.
        kept = min(freedom[block].sum(), 1) * _kept_share(np.square(own).sum((0, 3)), noise)
        effects[block] = np.tensordot(inverse[block, block].T, own * kept[..., None], 1)
    return effects.astype(np.float32)


def _kept_share(
    squared_length: Float[np.ndarray, "side side"], noise: Float[np.ndarray, "side side"]
) -> Float[np.ndarray, "side side"]:
    """A Wiener filter, which also counts a faint effect as noise."""
    signal = (squared_length - noise).clip(0)
    return (1 + FAINT) * signal / (signal + noise + FAINT * signal.max() + 1e-12)
