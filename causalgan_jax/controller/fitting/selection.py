"""Choosing each label's model: the simplest one that no other clearly beats on held-out rows.

A generalised linear model comes first. A stronger prior, a residual's shape and spread, a network and a table of counts
are then tried in turn, each by cross-validation.
"""

import dataclasses
import functools
import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from causalgan_jax.controller.fitting import regression
from causalgan_jax.controller.fitting.links import Links
from causalgan_jax.controller.fitting.regression import Free, Inputs, Regression, Rows, RowWeights, Scores, Weights
from causalgan_jax.controller.model.location_scale import LOCATION, LOG_SCALE, OUTPUTS, LocationScale
from causalgan_jax.labels.kinds import Binary, Continuous, Label, Ordinal

FOLDS = 5
ENOUGH_HELD_OUT = 2000  # rows; a large table uses fewer of its folds
STANDARD_ERRORS = 1.65  # by which a richer model must win
ROWS_PER_SLOPE = 40  # with fewer, stronger priors are tried
STRONG_PRIORS = 0.25, 0.05
NETWORK_ROWS = 60
PATIENCE, LONG_PATIENCE = 5, 10  # calls without progress, before and after a network has taken the lead
SMALL_TABLE, SMALL_BATCH = 4000, 128


class Budget(NamedTuple):
    """For each network."""

    width: int = 32
    steps: int = 3000
    batch_size: int = 512


class Folds:
    """Splits of the rows that keep each group together, and the weights with which rows are scored."""

    def __init__(self, groups: Int[np.ndarray, " rows"], row_weights: RowWeights) -> None:
        self.row_weights = row_weights / row_weights.mean()
        self.groups = np.unique(groups, return_inverse=True)[1]
        count = int(self.groups.max()) + 1
        if count < FOLDS:
            self.groups, count = np.arange(len(groups)), len(groups)
        # The same for every key, so that a fit without networks is the same too.
        fold = (np.random.default_rng(0).permutation(count) % FOLDS)[self.groups]
        used = min(int(np.searchsorted(np.bincount(fold).cumsum(), ENOUGH_HELD_OUT)) + 1, FOLDS, int(count))
        self.everything = np.arange(len(groups))
        self.held_out = [np.flatnonzero(fold == number) for number in range(used)]
        self.fitted = [np.flatnonzero((fold != number) | (count == 1)) for number in range(used)]
        self.scored = np.concatenate(self.held_out)

    def clearly_better(self, new: Scores, old: Scores) -> bool:
        """No single row may decide it."""
        gains = np.nan_to_num(new, nan=-1e30).clip(-1e30) - np.nan_to_num(old, nan=-1e30).clip(-1e30)
        clipped = gains.clip(-5, 5)
        error = np.sqrt(np.square(np.bincount(self.groups[self.scored], clipped - clipped.mean())).sum())
        return bool(gains.sum() > 0 and clipped.sum() > STANDARD_ERRORS * error + 1)


@dataclasses.dataclass(frozen=True)
class Candidate:
    """A model, as fitted without each fold. Its fit to all rows is made only if it is asked for."""

    regression: Regression
    folds: Folds
    free: Free
    members: list[Weights]
    final: Callable[[], Weights]
    link: LocationScale | None = None
    offsets: Scores | None = None  # for each row, what turns its latent log-likelihood into the label's

    @functools.cached_property
    def outputs(self) -> Float[np.ndarray, "scored outputs"]:
        pairs = zip(self.members, self.folds.held_out, strict=True)
        return np.concatenate([weights.outputs(self.regression.inputs.take(rows)) for weights, rows in pairs])

    @functools.cached_property
    def scores(self) -> Scores:
        return self.score(self.outputs, self.folds.scored)

    def score(self, outputs: np.ndarray, rows: Rows) -> Scores:
        scores = self.regression.scores(outputs, rows) + (0 if self.offsets is None else self.offsets[rows])
        return self.folds.row_weights[rows] * scores

    def or_better(self, other: "Candidate") -> "Candidate":
        return other if self.folds.clearly_better(other.scores, self.scores) else self

    def refitted(self, free: Free) -> "Candidate":
        fit = self.regression.fit_linear
        members = [fit(weights, free, rows) for weights, rows in zip(self.members, self.folds.fitted, strict=True)]
        final = functools.cache(lambda: fit(self.final(), free, self.folds.everything))
        return dataclasses.replace(self, free=free, members=members, final=final)

    def with_network(self, free: Free, budget: Budget, seed: int) -> "Candidate":
        """Stopped where the held-out rows do best."""
        rows = len(self.folds.everything)
        batch_size = budget.batch_size if rows > SMALL_TABLE else min(budget.batch_size, SMALL_BATCH)
        train = functools.partial(
            self.regression.train_network, width=budget.width, steps=budget.steps, batch_size=batch_size, seed=seed
        )
        runs = [train(weights, free, rows) for weights, rows in zip(self.members, self.folds.fitted, strict=True)]
        best, calls = self, 0
        for call, members in enumerate(zip(*runs, strict=True) if rows >= NETWORK_ROWS else (), start=1):
            if (found := dataclasses.replace(self, members=list(members))).scores.sum() > best.scores.sum():
                best, calls = found, call
            leads = self.folds.clearly_better(best.scores, self.scores)
            if call >= (calls + LONG_PATIENCE if leads else min(calls + PATIENCE, 2 * PATIENCE)):
                break
        if not calls:
            return self
        final = functools.cache(
            lambda: next(itertools.islice(train(self.final(), free, self.folds.everything), calls - 1, None))
        )
        return dataclasses.replace(best, free=free._replace(slopes=self.free.slopes), final=final)


def select(
    label: Label,
    column: np.ndarray,
    inputs: Inputs,
    linear_inputs: np.ndarray,
    row_weights: RowWeights,
    folds: Folds,
    budget: Budget,
    seed: int,
) -> Candidate:
    """The best model of a column without gaps, fitted with `row_weights`. `budget.steps=0` tries no network."""
    if isinstance(label, Continuous | Ordinal):
        return _select_ordered(Links(label, column, row_weights), column, inputs, linear_inputs, folds, budget, seed)
    shares = np.log(np.bincount(column.astype(int), row_weights, len(label.categories)) + 0.5, dtype=np.float32)
    likelihood, bias = (
        (regression.binary, np.diff(shares))
        if isinstance(label, Binary)
        else (regression.categorical, shares - shares.mean())
    )
    problem = Regression(likelihood, inputs, np.stack([column, column], axis=1), linear_inputs, row_weights)
    everything = np.ones(len(bias), bool)
    start = Weights(bias, np.zeros((len(linear_inputs), len(bias)), np.float32))
    best = _linear(problem, folds, Free(everything, everything), start)
    return best.or_better(best.with_network(best.free, budget, seed))


def _linear(problem: Regression, folds: Folds, free: Free, start: Weights) -> Candidate:
    whole = problem.fit_linear(start, free, folds.everything)
    best = Candidate(problem, folds, free, [whole] * len(folds.fitted), lambda: whole).refitted(free)
    best = dataclasses.replace(best, final=lambda: whole)
    if ROWS_PER_SLOPE * problem.linear_inputs.sum() * free.slopes.sum() > len(folds.everything):
        for prior in STRONG_PRIORS:
            best = best.or_better(best.refitted(free._replace(prior=prior)))
    return best


def _select_ordered(
    links: Links, column: np.ndarray, inputs: Inputs, linear_inputs: np.ndarray, folds: Folds, budget: Budget, seed: int
) -> Candidate:
    outputs = np.arange(OUTPUTS)
    normal, everything = Free(outputs <= LOG_SCALE, outputs == LOCATION), outputs >= 0

    def problem_of(link: LocationScale) -> tuple[Regression, Scores]:
        start, end, log_slopes = link.latent_interval(column, column)
        likelihood = regression.interval if (end > start).any() else regression.density
        # The link has seen the held-out rows, so each of its cuts costs what the AIC says.
        offsets = log_slopes - (len(link.cuts) - 2) / len(column)
        targets = np.array([start, end], np.float32).T
        return Regression(likelihood, inputs, targets, linear_inputs, links.row_weights), offsets

    def linear(link: LocationScale, start: Weights) -> Candidate:
        problem, offsets = problem_of(link)
        return dataclasses.replace(_linear(problem, folds, normal, start), link=link, offsets=offsets)

    def shaped(found: Candidate) -> Candidate:
        return found.or_better(found.refitted(found.free._replace(biases=everything)))

    def with_network(found: Candidate) -> Candidate:
        better = found.or_better(found.with_network(found.free, budget, seed))
        return found if better is found else shaped(better)

    link = links.ranked()
    weights = _least_squares(problem_of(link)[0])
    for _ in range(3):
        weights = problem_of(link)[0].fit_linear(weights, normal, folds.everything[:: len(column) // 4096 + 1])
        link = links.ranked(weights.outputs(inputs))
    starts = [linear(link, weights)]
    if line := links.straight():
        straight = shaped(linear(line, _least_squares(problem_of(line)[0])))
        starts = [straight] if straight.or_better(starts[0]) is straight else [straight, *starts]
    plain, best = starts[0], with_network(starts[0])
    for found in starts[1:]:
        if best.or_better(better := with_network(found)) is better:
            plain, best = found, better
    best = best.or_better(best.refitted(best.free._replace(slopes=outputs <= LOG_SCALE)))
    flexible = plain.with_network(Free(everything, everything, plain.free.prior), budget, seed)
    return _calibrated(best.or_better(flexible), links)


def _least_squares(problem: Regression) -> Weights:
    """A start for L-BFGS, with the middle of each row's interval as its target."""
    is_finite = np.isfinite(problem.targets)
    middles = np.where(is_finite, problem.targets, 0).sum(1) / np.maximum(is_finite.sum(1), 1)
    design = np.column_stack([np.ones(len(middles)), problem.inputs.linear * problem.linear_inputs])
    solution = np.linalg.solve(design.T @ design + 1e-3 * np.eye(design.shape[1]), design.T @ middles)
    weights = np.zeros((design.shape[1], OUTPUTS), np.float32)
    weights[:, LOCATION], weights[0, LOG_SCALE] = solution, np.log((middles - design @ solution).std() + 1e-4)
    return Weights(weights[0], weights[1:])


def _calibrated(found: Candidate, links: Links) -> Candidate:
    """Residuals are smaller on fitted rows than on new ones, so the scale is widened to suit the held-out rows."""
    folds, unit = found.folds, np.float32(np.arange(OUTPUTS) == LOG_SCALE)
    shift = 0.0
    for step in (0.16, 0.16, 0.16, 0.08, 0.04, 0.02, 0.01, 0.005):
        shift = max(
            (shift, shift + step, max(shift - step, 0)),
            key=lambda own: found.score(found.outputs + own * unit, folds.scored).clip(-50).sum(),
        )

    def widened(weights: Weights, share: float = 1) -> Weights:
        return weights._replace(bias=weights.bias + np.float32(share * shift) * unit)

    wider = dataclasses.replace(found, members=list(map(widened, found.members)))
    if len(folds.scored) < len(folds.everything) and found.or_better(wider) is found:
        wider, shift = found, 0.0
    # The fit to all rows is better than the folds' by about the share of rows that they lacked.
    weights, link = widened(found.final(), 1 - 1 / FOLDS), found.link
    if link != links.straight():
        link = links.ranked(weights.outputs(found.regression.inputs))
    return dataclasses.replace(wider, final=lambda: weights, link=link)
