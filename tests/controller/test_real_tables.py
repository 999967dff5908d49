"""Counts, zeros, steps, bounds, tails, gaps and hidden causes, against counting and closed forms."""

import numpy as np
import pandas as pd
import pytest
from known_models import fitted
from scipy import stats

import causalgan_jax as cg

N = 5000


@pytest.fixture(scope="module")
def shapes():
    rng = np.random.default_rng(0)
    ward = rng.random(N) < 0.4
    table = pd.DataFrame(
        {
            "ward": ward,
            "cost": (rng.random(N) < 0.2 + 0.4 * ward) * (1 + rng.pareto(1.2, N)),
            "visits": rng.negative_binomial(2, 0.4 - 0.25 * ward),
            "oxygen": np.minimum(rng.normal(97 - 4 * ward, 3), 100),
            "grade": pd.Categorical.from_codes(rng.binomial(2, 0.3 + 0.3 * ward), ["mild", "bad", "worse"], True),
        }
    )
    model = fitted(table, "ward -> cost, ward -> visits, ward -> oxygen, ward -> grade")
    return table, model, cg.sample(model, n=100_000)


@pytest.mark.parametrize("name", ["cost", "visits", "oxygen"])
def test_every_range_matches_counting_and_no_value_is_impossible(shapes, name):
    table, _, samples = shapes
    drawn = samples.to_dataframe()
    column = table[name].astype(np.float32)
    assert column.min() <= drawn[name].min() and drawn[name].max() <= column.max()
    assert name != "visits" or (drawn[name] % 1 == 0).all()
    for ward in (0, 1):
        model_cdf = stats.ecdf(drawn[name][drawn.ward == ward]).cdf.evaluate(column)
        table_cdf = stats.ecdf(column[table.ward == ward]).cdf.evaluate(column)
        assert np.ptp(model_cdf - table_cdf) < 0.015


def test_a_value_with_mass_has_a_probability_and_can_be_observed(shapes):
    table, model, _ = shapes
    assert cg.probability(model, {"cost": 0}) == pytest.approx((table.cost == 0).mean(), abs=0.005)
    assert cg.probability(model, {"visits": {1, 3}}) == pytest.approx(table.visits.isin([1, 3]).mean(), abs=0.005)
    assert cg.probability(model, {"grade": "bad.."}) == pytest.approx((table.grade >= "bad").mean(), abs=0.005)
    given = cg.probability(model, {"ward": 1}, given={"oxygen": 100})
    assert given == pytest.approx(table.ward[table.oxygen == 100].mean(), abs=0.01)


def test_ranges_that_touch_share_only_the_mass_of_that_point(shapes):
    table, model, _ = shapes
    assert cg.probability(model, {"oxygen": (95, None)}, given={"oxygen": (None, 95)}) == 0
    counted = (table.visits[table.visits <= 3] == 3).mean()
    assert cg.probability(model, {"visits": (3, None)}, given={"visits": (None, 3)}) == pytest.approx(counted, abs=0.01)


def test_counterfactuals_keep_their_rank(shapes):
    _, model, samples = shapes
    before = samples[samples.labels["ward"] == 0][:2000]
    np.testing.assert_array_equal(cg.counterfactual(model, before, {}).codes, before.codes)
    after = cg.counterfactual(model, before, {"ward": 1})
    for old, new, label in zip(np.asarray(before.codes).T, np.asarray(after.codes).T, model.labels, strict=True):
        assert (np.diff(new[np.lexsort((new, old))]) >= 0).all(), label.name
    assert after.labels["visits"].mean() > 2 * before.labels["visits"].mean()


def test_a_cause_that_goes_missing_by_its_effect_is_recovered():
    rng = np.random.default_rng(0)
    ill = rng.random(30_000) < 0.3
    sign = rng.random(len(ill)) < np.where(ill, 0.9, 0.2)
    table = pd.DataFrame(
        {"ill": np.where(rng.random(len(ill)) < np.where(sign, 0.85, 0.25), np.nan, ill), "sign": sign}
    )
    assert table.ill.mean() < ill.mean() - 0.1
    with pytest.warns(cg.CausalGanWarning, match="missing at random"):
        model = fitted(table, "ill -> sign")
    assert cg.probability(model, {"ill": 1}) == pytest.approx(ill.mean(), abs=0.01)
    rows = cg.encode(model, labels=table.assign(note="ignored")).to_dataframe()
    assert rows.sign.eq(sign).all() and rows.ill.mean() == pytest.approx(ill.mean(), abs=0.012)


def front_door(rng, n, x=None):
    hidden = rng.random(n) < 0.5
    x = rng.random(n) < 0.2 + 0.6 * hidden if x is None else np.full(n, x)
    m = rng.random(n) < 0.15 + 0.7 * x
    return pd.DataFrame({"x": x, "m": m, "y": rng.random(n) < 0.1 + 0.3 * m + 0.5 * hidden})


def test_the_front_door_is_answered_and_what_is_not_identified_is_refused():
    table = front_door(np.random.default_rng(0), 60_000)
    model = fitted(table, "x -> m -> y, x <-> y")
    for x in (0, 1):
        truth = 0.1 + 0.3 * (0.15 + 0.7 * x) + 0.25
        assert abs(table.y[table.x == x].mean() - truth) > 0.1
        assert cg.probability(model, {"y": 1}, do={"x": x}) == pytest.approx(truth, abs=0.015)
    with pytest.raises(cg.QueryError, match=r"share.* a hidden cause"):
        cg.counterfactual(model, cg.sample(model), {"x": 1})
    with pytest.raises(cg.GraphError, match="discrete"):
        fitted(table.assign(y=np.linspace(0, 1, len(table))), "x -> m -> y, x <-> y")
