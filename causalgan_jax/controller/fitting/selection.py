"""Choosing each label's model: the simplest one that no other clearly beats on held-out rows.

A generalised linear model comes first. A stronger prior, a residual's shape and scale, a network and a table of counts
are then tried in turn, each by cross-validation.
"""

import dataclasses
import functools
import itertools
from collections.abc import Callable

import numpy as np
from jaxtyping import Float, Int

from causalgan_jax.controller.fitting import network_training, regression
from causalgan_jax.controller.fitting.links import Links
from causalgan_jax.controller.fitting.network_training import Budget
from causalgan_jax.controller.fitting.regression import Free, Inputs, Regression, Rows, RowWeights, Scores, Weights
from causalgan_jax.controller.model.location_scale import LOCATION, LOG_SCALE, OUTPUTS, LocationScale
from causalgan_jax.labels.kinds import Binary, Continuous, Label, Ordinal

FOLDS = 5
ENOUGH_HELD_OUT = 2000  # rows; a large table uses fewer of its folds
STANDARD_ERRORS = 1.65  # by which a richer model must win
ROWS_PER_SLOPE = 40  # with fewer, stronger priors are tried
STRONG_PRIORS = 0.25, 0.05
NETWORK_ROWS = 60  # with fewer, no network is tried
PATIENCE = 5  # calls without progress, after which a network that is not in the lead is stopped
LONG_PATIENCE = 10  # the same for one that is
SMALL_TABLE = 4000  # rows
SMALL_BATCH = 128  # the largest batch for such a table


class Folds:
    """Splits of the rows that keep each group together, and the weights with which rows are scored."""

    def __init__(self, groups: Int[np.ndarray, " rows"], row_weights: RowWeights) -> None:
        self.row_weights = row_weights / row_weights.mean()
        self.groups = np.unique(groups, return_inverse=True)[1]
        if self.groups.max() + 1 < FOLDS:
            self.groups = np.arange(len(groups))
        group_count = int(self.groups.max()) + 1
        # The same for every key, so that a fit without networks is the same too.
        fold_of_row = (np.random.default_rng(0).permutation(group_count) % FOLDS)[self.groups]
        enough_folds = int(np.searchsorted(np.bincount(fold_of_row).cumsum(), ENOUGH_HELD_OUT)) + 1
        used = range(min(enough_folds, FOLDS, group_count))
        self.all_rows = np.arange(len(groups))
        self.held_out = [np.flatnonzero(fold_of_row == fold) for fold in used]
        # A table of one row is fitted to the row on which it is scored.
        self.fitted = [np.flatnonzero((fold_of_row != fold) | (group_count == 1)) for fold in used]
        self.scored = np.concatenate(self.held_out)

    def clearly_better(self, new: Scores, old: Scores) -> bool:
        """A paired test over the groups. Each row's gain is clipped, so that no single row decides it."""
        gains = np.nan_to_num(new, nan=-1e30).clip(-1e30) - np.nan_to_num(old, nan=-1e30).clip(-1e30)
        clipped = gains.clip(-5, 5)
        group_deviations = np.bincount(self.groups[self.scored], clipped - clipped.mean())
        standard_error = np.sqrt(np.square(group_deviations).sum())
        return bool(gains.sum() > 0 and clipped.sum() > STANDARD_ERRORS * standard_error + 1)


@dataclasses.dataclass(frozen=True)
class Candidate:
    """A model, as fitted without each fold. Its fit to all rows is made only if it is asked for."""

    regression: Regression
    folds: Folds
    free: Free
    members: list[Weights]  # for each fold, the fit without it
    final: Callable[[], Weights]  # the fit to all rows
    link: LocationScale | None = None
    offsets: Scores | None = None  # for each row, what turns its latent log-likelihood into the label's

    @functools.cached_property
    def outputs(self) -> Float[np.ndarray, "scored outputs"]:
        """Of each held-out row, from the fit without its fold."""
        pairs = zip(self.members, self.folds.held_out, strict=True)
        return np.concatenate([weights.outputs(self.regression.inputs.take(rows)) for weights, rows in pairs])

    @functools.cached_property
    def scores(self) -> Scores:
        return self.score(self.outputs, self.folds.scored)

    def score(self, outputs: np.ndarray, rows: Rows) -> Scores:
        scores = self.regression.scores(outputs, rows) + (0 if self.offsets is None else self.offsets[rows])
        return self.folds.row_weights[rows] * scores

    def clearly_beats(self, other: "Candidate") -> bool:
        return self.folds.clearly_better(self.scores, other.scores)

    def or_better(self, other: "Candidate") -> "Candidate":
        """This model, unless the other clearly beats it."""
        return other if other.clearly_beats(self) else self

    def refitted(self, free: Free) -> "Candidate":
        fit = self.regression.fit_linear
        members = [fit(weights, free, rows) for weights, rows in zip(self.members, self.folds.fitted, strict=True)]
        final = functools.cache(lambda: fit(self.final(), free, self.folds.all_rows))
        return dataclasses.replace(self, free=free, members=members, final=final)

    def with_network(self, free: Free, budget: Budget, seed: int) -> "Candidate":
        """With a network whose training is stopped where the held-out rows do best."""
        row_count = len(self.folds.all_rows)
        if row_count < NETWORK_ROWS:
            return self
        if row_count <= SMALL_TABLE:
            budget = budget._replace(batch_size=min(budget.batch_size, SMALL_BATCH))
        train = functools.partial(network_training.train, self.regression, budget=budget, seed=seed)
        runs = [train(weights, free, rows) for weights, rows in zip(self.members, self.folds.fitted, strict=True)]
        best = self
        best_call = 0
        for call, members in enumerate(zip(*runs, strict=True), start=1):
            candidate = dataclasses.replace(self, members=list(members))
            if candidate.scores.sum() > best.scores.sum():
                best = candidate
                best_call = call
            if best.clearly_beats(self):
                last_call = best_call + LONG_PATIENCE
            else:
                last_call = min(best_call + PATIENCE, 2 * PATIENCE)
            if call >= last_call:
                break
        if best is self:
            return self

        @functools.cache
        def final() -> Weights:
            run = train(self.final(), free, self.folds.all_rows)
            return next(itertools.islice(run, best_call - 1, None))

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
    log_counts = np.log(np.bincount(column.astype(int), row_weights, len(label.categories)) + 0.5, dtype=np.float32)
    if isinstance(label, Binary):
        likelihood = regression.binary
        bias = np.diff(log_counts)
    else:
        likelihood = regression.categorical
        bias = log_counts - log_counts.mean()
    problem = Regression(likelihood, inputs, np.stack([column, column], axis=1), linear_inputs, row_weights)
    all_outputs = np.ones(len(bias), bool)
    start = Weights(bias, np.zeros((len(linear_inputs), len(bias)), np.float32))
    best = _linear(problem, folds, Free(all_outputs, all_outputs), start)
    return best.or_better(best.with_network(best.free, budget, seed))


def _linear(problem: Regression, folds: Folds, free: Free, start: Weights) -> Candidate:
    """The linear model, with a stronger prior if the rows are few and that predicts better."""
    final = problem.fit_linear(start, free, folds.all_rows)
    members = [problem.fit_linear(final, free, rows) for rows in folds.fitted]
    best = Candidate(problem, folds, free, members, lambda: final)
    slope_count = problem.linear_inputs.sum() * free.slopes.sum()
    if len(folds.all_rows) < ROWS_PER_SLOPE * slope_count:
        for prior in STRONG_PRIORS:
            best = best.or_better(best.refitted(free._replace(prior=prior)))
    return best


def _select_ordered(
    links: Links, column: np.ndarray, inputs: Inputs, linear_inputs: np.ndarray, folds: Folds, budget: Budget, seed: int
) -> Candidate:
    """Chooses a link, and then what the parents may change: the location, the scale too, or the whole shape."""
    all_outputs = np.ones(OUTPUTS, bool)
    location_and_scale = np.arange(OUTPUTS) <= LOG_SCALE
    normal_errors = Free(biases=location_and_scale, slopes=np.arange(OUTPUTS) == LOCATION)

    def problem_of(link: LocationScale) -> Regression:
        start, end, _ = link.latent_interval(column, column, np)
        likelihood = regression.interval if (end > start).any() else regression.density
        return Regression(likelihood, inputs, np.array([start, end], np.float32).T, linear_inputs, links.row_weights)

    def linear(link: LocationScale, start: Weights) -> Candidate:
        _, _, log_slopes = link.latent_interval(column, column, np)
        candidate = _linear(problem_of(link), folds, normal_errors, start)
        return dataclasses.replace(candidate, link=link, offsets=log_slopes - link_penalty(link, len(column)))

    def or_shaped(candidate: Candidate) -> Candidate:
        """With residuals of any shape, if that is better."""
        return candidate.or_better(candidate.refitted(candidate.free._replace(biases=all_outputs)))

    def or_with_network(candidate: Candidate) -> Candidate:
        with_network = candidate.with_network(candidate.free, budget, seed)
        return or_shaped(with_network) if with_network.clearly_beats(candidate) else candidate

    # The ranked link and the weights depend on each other, so they are fitted in turn.
    link = links.ranked()
    weights = _least_squares(problem_of(link))
    some_rows = folds.all_rows[:: len(column) // 4096 + 1]
    for _ in range(3):
        weights = problem_of(link).fit_linear(weights, normal_errors, some_rows)
        link = links.ranked(weights.outputs(inputs))
    ranked = linear(link, weights)

    # The straight link is the simpler, so it goes first, and alone unless the ranked one beats it.
    linear_models = [ranked]
    if line := links.straight():
        straight = or_shaped(linear(line, _least_squares(problem_of(line))))
        linear_models = [straight, ranked] if ranked.clearly_beats(straight) else [straight]
    best_linear = linear_models[0]
    best = or_with_network(best_linear)
    for linear_model in linear_models[1:]:
        challenger = or_with_network(linear_model)
        if challenger.clearly_beats(best):
            best_linear = linear_model
            best = challenger

    best = best.or_better(best.refitted(best.free._replace(slopes=location_and_scale)))
    flexible = best_linear.with_network(Free(all_outputs, all_outputs, best_linear.free.prior), budget, seed)
    return _calibrated(best.or_better(flexible), links)


def link_penalty(link: LocationScale, row_count: int) -> float:
    """Per row. A link has seen the held-out rows, so each of its inner cuts costs what the AIC says."""
    return (len(link.cuts) - 2) / row_count


def _least_squares(problem: Regression) -> Weights:
    """A start for L-BFGS, with the middle of each row's interval as its target."""
    is_finite = np.isfinite(problem.targets)
    middles = np.where(is_finite, problem.targets, 0).sum(1) / np.maximum(is_finite.sum(1), 1)
    design = np.column_stack([np.ones(len(middles)), problem.inputs.linear * problem.linear_inputs])
    solution = np.linalg.solve(design.T @ design + 1e-3 * np.eye(design.shape[1]), design.T @ middles)
    residuals = middles - design @ solution
    weights = np.zeros((design.shape[1], OUTPUTS), np.float32)
    weights[:, LOCATION] = solution
    weights[0, LOG_SCALE] = np.log(residuals.std() + 1e-4)
    return Weights(weights[0], weights[1:])


def _calibrated(candidate: Candidate, links: Links) -> Candidate:
    """Residuals are smaller on fitted rows than on new ones, so the scale is widened to suit the held-out rows."""
    folds = candidate.folds
    is_log_scale = np.float32(np.arange(OUTPUTS) == LOG_SCALE)

    def held_out_score(shift: float) -> float:
        return candidate.score(candidate.outputs + shift * is_log_scale, folds.scored).clip(-50).sum()

    def widened(weights: Weights, shift: float) -> Weights:
        return weights._replace(bias=weights.bias + np.float32(shift) * is_log_scale)

    shift = 0.0
    for step in (0.16, 0.16, 0.16, 0.08, 0.04, 0.02, 0.01, 0.005):
        shift = max((shift, shift + step, max(shift - step, 0)), key=held_out_score)
    wider = dataclasses.replace(candidate, members=[widened(weights, shift) for weights in candidate.members])
    is_large_table = len(folds.scored) < len(folds.all_rows)
    if is_large_table and not wider.clearly_beats(candidate):
        wider = candidate
        shift = 0.0
    # The fit to all rows is better than the folds' by about the share of rows that they lacked.
    weights = widened(candidate.final(), (1 - 1 / FOLDS) * shift)
    link = candidate.link
    if link != links.straight():
        link = links.ranked(weights.outputs(candidate.regression.inputs))
    return dataclasses.replace(wider, final=lambda: weights, link=link)
