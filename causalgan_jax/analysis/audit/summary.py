"""The tables of an audit: the change along each path, what unedited photographs say of it, and error rates."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from causalgan_jax.analysis.audit.heads import Reading
from causalgan_jax.analysis.audit.intervals import Estimate, mean_estimate, rate_interval, regression_estimate
from causalgan_jax.analysis.audit.worlds import Rows, Worlds
from causalgan_jax.labels.people import People

MIN_FREEDOM = 10  # degrees of freedom; with fewer, an estimate rests on a handful of people

Scores = Float[np.ndarray, " n"]
UNKNOWN = (np.nan, np.nan, np.nan)


def summarise(worlds: Worlds, sets: Sequence[str], reading: Reading, groups: People, rows: Rows) -> pd.DataFrame:
    """A row for each path, among the individuals in `rows`. `sets` names the sets of images in the `reading`."""
    scores = dict(zip(sets, reading.scores[:, rows], strict=True))
    groups = groups[rows]

    def with_interval(estimate: Estimate) -> tuple[float, float, float]:
        return estimate.value, *estimate.interval(groups)

    table = {}
    for path, (start, end) in worlds.paths.items():
        change = mean_estimate(scores[end] - scores[start], groups)
        row = dict(zip(("change", "low", "high"), with_interval(change), strict=True))
        if reading.decisions is None:
            row |= _columns("flipped", UNKNOWN)
        else:
            flips = reading.decisions[sets.index(start), rows] != reading.decisions[sets.index(end), rows]
            row |= _columns("flipped", (flips.mean(), *rate_interval(flips, groups)))
        if worlds.people.origin is not None:
            observed = _observed_change(worlds, scores["factual"], start, end, rows, groups)
            row |= _columns("observed", UNKNOWN if observed is None else with_interval(observed))
            row |= _columns("error", UNKNOWN if observed is None else with_interval(change.minus(observed)))
        table[path] = row | {"n": len(rows)}
    result = pd.DataFrame.from_dict(table, orient="index")
    result[["low", "high"]] = result[["low", "high"]].clip(-reading.largest_change, reading.largest_change)
    return result


def error_rates(
    truth: Float[np.ndarray, " n"], decisions: Bool[np.ndarray, " n"], groups: People, rows: Rows
) -> pd.DataFrame:
    """How often the decisions in `rows` agree with the `truth`, which is 1, 0, or NaN where it is not known."""
    measures = {  # whom each counts, and what
        "accuracy": (~np.isnan(truth), decisions == truth),
        "true_positive_rate": (truth == 1, decisions),
        "false_positive_rate": (truth == 0, decisions),
    }
    table = {}
    for measure, (is_counted, events) in measures.items():
        counted = rows[is_counted[rows]]
        figures = UNKNOWN
        if len(counted):
            figures = (events[counted].mean(), *rate_interval(events[counted], groups[counted]))
        table[measure] = (*figures, len(counted), len(np.unique(groups[counted])))
    return pd.DataFrame.from_dict(table, orient="index", columns=["rate", "low", "high", "n", "people"])


def _columns(name: str, figures: tuple[float, float, float]) -> dict[str, float]:
    value, low, high = figures
    return {name: value, f"{name}_low": low, f"{name}_high": high}


def _observed_change(
    worlds: Worlds, real_scores: Scores, start: str, end: str, rows: Rows, groups: People
) -> Estimate | None:
    """The change between two worlds without the generator: by a regression of real photographs' scores on labels.

    The audited label's interactions with the others are included if the photographs can estimate them.
    """
    assert worlds.people.origin is not None
    encoding = worlds.model.encoding
    codes = np.concatenate([np.asarray(worlds.people.origin.codes), worlds.codes[start], worlds.codes[end]])
    # The first axis runs over the factual labels, those at the start and those at the end.
    features = np.asarray(encoding.features(codes), float).reshape(3, -1, encoding.width)[:, rows]

    def estimate(terms: Float[np.ndarray, "3 n terms"]) -> Estimate | None:
        factual, at_start, at_end = terms
        return regression_estimate(factual, real_scores, at_end - at_start, groups)

    intercept = np.ones((3, len(rows), 1))
    linear = np.concatenate([intercept, features], axis=2)
    plain = estimate(linear)
    if plain is None:
        return None
    audited = features[..., encoding.owner == worlds.index]
    interactions = (audited[..., None] * linear[..., None, :]).reshape(3, len(rows), -1)
    interacting = estimate(np.concatenate([linear, interactions], axis=2))
    if interacting is None or interacting.freedom < min(MIN_FREEDOM, plain.freedom):
        return plain
    return interacting
