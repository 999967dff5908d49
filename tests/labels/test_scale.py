"""A scale keeps a column's shape, and nobody's own value."""

import json

import numpy as np
import pytest

from causalgan_jax.labels import kinds
from causalgan_jax.labels.kinds import Categorical, Continuous, Count, with_scales
from causalgan_jax.labels.scale import Scale
from causalgan_jax.model.migrations.labels import coarsened

COLUMNS = {
    "normal": lambda random, n: random.normal(size=n),
    "pay": lambda random, n: random.lognormal(10, 1, n).round(2),
    "whole pay": lambda random, n: random.lognormal(10, 1, n).round(),
    "visits": lambda random, n: random.negative_binomial(1, 0.15, n),
    "children": lambda random, n: random.poisson(0.25, n),
    "spending": lambda random, n: (random.random(n) < 0.4) * (1 + random.pareto(3, n)),
    "tenths": lambda random, n: random.normal(5, 1, n).round(1),
    "ceiling": lambda random, n: np.minimum(random.normal(97, 3, n), 100),
    "peaks": lambda random, n: random.normal(random.choice([-3, 3], n), 0.3),
    "doses": lambda random, n: random.choice([0, 0.1, 1 / 3, 0.5], n, p=[0.5, 0.3, 0.19, 0.01]),
}


def measured(column):
    return with_scales([Continuous("x", 0, 1, 0, 0)], np.float32(column)[:, None])[0]


@pytest.mark.parametrize("name", COLUMNS)
def test_bounds_steps_and_mean_are_kept_in_pieces_of_ten_rows(name):
    for n in (12, 30, 300, 3000, 30_000):
        column = np.float32(COLUMNS[name](np.random.default_rng(n), n))
        label = measured(column)
        scale = label.scale.detailed
        assert min(label.scale.counts) >= 10
        assert label.low <= column.min() <= scale.lows[0] and scale.highs[-1] <= column.max() <= label.high
        assert label.low >= 0 or column.min() < 0
        assert (np.diff(np.ravel([scale.lows, scale.highs], "F")) >= 0).all()
        mean = np.average(np.add(scale.lows, scale.highs) / 2, weights=scale.counts)
        assert n < 300 or mean == pytest.approx(float(column.mean()), abs=float(column.std()) / n**0.5)
        if name in ("visits", "tenths") and n >= 3000:
            assert scale.levels == tuple(np.float32(np.round(np.float64(scale.levels), int(name == "tenths"))))


@pytest.mark.parametrize("name", ["normal", "pay", "spending"])
def test_no_one_persons_value_is_saved(name):
    column = np.float32(COLUMNS[name](np.random.default_rng(0), 500))
    values, counts = np.unique(column, return_counts=True)
    exact = Scale(*[tuple(values.tolist())] * 2, tuple(counts.tolist()), (0, 50))
    for label in (measured(column), coarsened(Continuous("x", 0, 1, *values[[0, -1]].tolist(), exact))):
        saved = [label.low, label.high, *label.scale.lows, *label.scale.highs, *label.scale.tails]
        assert not np.isin(np.float32(saved), values[counts == 1]).any()
        assert coarsened(label) == label == kinds.from_json(json.loads(json.dumps(kinds.to_json(label))))


def test_a_counts_rare_values_are_not_listed():
    column = np.float32([0] * 600 + [1] * 300 + [2] * 90 + [3] * 14 + [7, 23, 137])
    scale = with_scales([Count("x", 0, 1, 0, 0)], column[:, None])[0].scale
    assert scale.lows == (0, 1, 2, 3) and scale.highs[-1] < 137


def test_a_fraction_is_recognised_from_its_float32():
    assert Categorical("dose", (0.05, 0.1, 0.3)).codes(np.float32([0.1, 0.3]).tolist()) == [1, 2]
