"""The table of an audit: the change along each path, and what unedited photographs say of it."""

import numpy as np
import pandas as pd
from jaxtyping import Float

from causalgan_jax.analysis.audit.heads import Reading
from causalgan_jax.analysis.audit.intervals import Estimate, flip_interval, mean_estimate, regression_estimate
from causalgan_jax.analysis.audit.worlds import Rows, Worlds
from causalgan_jax.labels.people import People

PATHS = {"total": (0, 2), "direct": (0, 1), "indirect": (1, 2)}  # the positions in `WORLDS` that each compares
MIN_FREEDOM = 10  # degrees of freedom; with fewer, an estimate rests on a handful of people

Scores = Float[np.ndarray, " n"]
UNKNOWN = (np.nan, np.nan, np.nan)


def summarise(worlds: Worlds, reading: Reading, real_scores: Scores | None, groups: People, rows: Rows) -> pd.DataFrame:
    """A row for each path, among the individuals in `rows`. `real_scores` are those of the unedited photographs."""
    groups = groups[rows]

    def with_interval(estimate: Estimate) -> tuple[float, float, float]:
        return estimate.value, *estimate.interval(groups)

    table = {}
    for path, (start, end) in PATHS.items():
        change = mean_estimate(reading.scores[end, rows] - reading.scores[start, rows], groups)
        row = dict(zip(("change", "low", "high"), with_interval(change), strict=True))
        if reading.decisions is None:
            row |= _columns("flipped", UNKNOWN)
        else:
            flips = reading.decisions[start, rows] != reading.decisions[end, rows]
            row |= _columns("flipped", (flips.mean(), *flip_interval(flips, groups)))
        if real_scores is not None:
            observed = _observed_change(worlds, real_scores, start, end, rows, groups)
            row |= _columns("observed", UNKNOWN if observed is None else with_interval(observed))
            row |= _columns("error", UNKNOWN if observed is None else with_interval(change.minus(observed)))
        table[path] = row | {"n": len(rows)}
    result = pd.DataFrame.from_dict(table, orient="index")
    result[["low", "high"]] = result[["low", "high"]].clip(-reading.largest_change, reading.largest_change)
    return result


def _columns(name: str, figures: tuple[float, float, float]) -> dict[str, float]:
    value, low, high = figures
    return {name: value, f"{name}_low": low, f"{name}_high": high}


def _observed_change(
    worlds: Worlds, real_scores: Scores, start: int, end: int, rows: Rows, groups: People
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
        return regression_estimate(factual, real_scores[rows], at_end - at_start, groups)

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
