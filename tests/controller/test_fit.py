"""Stage 1 on tables drawn from known causal models."""

import jax
import numpy as np
import pandas as pd
import pytest
from known_models import fitted
from scipy import stats

import causalgan_jax as cg
from causalgan_jax.data import demo
from causalgan_jax.queries import checks

N = 20_000
KEY = jax.random.key(0)


def test_the_demo_recovers_its_counts_and_the_papers_contrast(tiny_model):
    labels, _ = demo.demo_people(demo.ROWS, demo.SEED)
    male, mustache = (labels[name][: -demo.HELD_OUT_ROWS] for name in ("Male", "Mustache"))
    assert cg.probability(tiny_model, {"Male": 1}, do={"Mustache": 1}) == pytest.approx(male.mean(), abs=0.002)
    assert cg.probability(tiny_model, {"Male": 1}, given={"Mustache": 1}) > 0.98
    assert cg.probability(tiny_model, {"Mustache": 1}, do={"Male": 1}) == pytest.approx(
        mustache[male == 1].mean(), abs=0.002
    )


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    rng = np.random.default_rng(0)
    x = rng.normal(size=N)
    site = rng.choice(["north", "south", "west"], N, p=[0.6, 0.3, 0.1])
    shapes = {"north": rng.exponential(size=N), "south": rng.uniform(size=N)}
    peaks = rng.normal(rng.choice([-2, 2], N), 0.3)
    table = pd.DataFrame(
        {
            "x": x,
            "y": 1.5 * x + rng.normal(size=N),
            "ill": rng.random(N) < stats.logistic.cdf(2 * x),
            "site": site,
            "dose": np.select([site == name for name in shapes], list(shapes.values()), peaks),
        }
    )
    graph = "x -> y, x -> ill, site -> dose"
    return table, fitted(table, graph, tmp_path_factory.mktemp("mixed"))


def test_a_linear_effect_is_recovered_and_does_not_run_backwards(mixed):
    _, model = mixed
    low, high = (cg.intervene(model, {"x": x}, n=N).labels["y"] for x in (-1, 1))
    assert (high.mean() - low.mean()) / 2 == pytest.approx(1.5, abs=0.06)
    assert high.std() == pytest.approx(1, abs=0.07)
    intervened = cg.intervene(model, {"y": 3}, key=KEY)
    np.testing.assert_array_equal(intervened.labels["x"], cg.sample(model, key=KEY).labels["x"])


def test_evidence_on_an_effect_moves_its_cause_as_the_gaussian_formula_says(mixed):
    x = cg.condition(mixed[1], {"y": 2.0}, n=N).labels["x"]
    assert x.mean() == pytest.approx(2 * 1.5 / 3.25, abs=0.06)
    assert x.std() == pytest.approx(3.25**-0.5, abs=0.06)


def test_a_counterfactual_keeps_each_individuals_noise(mixed):
    before = cg.condition(mixed[1], {"x": (-1, 1)}, n=1000)
    after = cg.counterfactual(mixed[1], before, {"x": before.labels["x"] + 0.5})
    assert np.abs(after.labels["y"] - before.labels["y"] - 0.75).mean() < 0.06
    assert (after.labels["ill"] >= before.labels["ill"]).all()


@pytest.mark.parametrize("site", ["north", "south", "west"])
def test_skewed_bounded_and_two_peaked_shapes(mixed, site):
    table, model = mixed
    ours = cg.intervene(model, {"site": site}, n=N).labels["dose"]
    assert stats.ks_2samp(ours, table.dose[table.site == site]).statistic < 0.015


def test_probabilities_of_ranges_and_categories(mixed):
    table, model = mixed
    expected = (table.site[table.dose > 1.5] == "west").mean()
    assert cg.probability(model, {"site": "west"}, given={"dose": "1.5.."}) == pytest.approx(expected, abs=0.03)
    with pytest.warns(cg.EstimateWarning):
        ill = cg.probability(model, {"ill": True}, given={"x": (0, None)})
    assert ill == pytest.approx(table.ill[table.x > 0].mean(), abs=0.02)
    with pytest.raises(cg.QueryError, match="give a range"):
        cg.probability(model, {"x": 1.0})


def test_doubtful_continuous_questions_draw_warnings(mixed, monkeypatch):
    _, model = mixed
    monkeypatch.setattr(checks, "FEW_SAMPLES", 20_000)
    cg.condition(model, {"y": 0.0, "ill": False})
    with pytest.warns(cg.CausalGanWarning, match="outside the observed range"):
        cg.intervene(model, {"x": 9})
    with pytest.warns(cg.CausalGanWarning, match="carry the evidence's weight"):
        cg.condition(model, {"y": float(mixed[0].y.max()), "ill": False})


@pytest.mark.parametrize("recipe", ["paper", "paper_clipped"])
def test_the_papers_joint_critic_learns(recipe, tmp_path):
    rng = np.random.default_rng(0)
    a = rng.random(N) < 0.7
    table = pd.DataFrame({"a": a, "b": rng.random(N) < np.where(a, 0.2, 0.7)})
    model = fitted(table, "a -> b", tmp_path, recipe=recipe, steps=2000, batch_size=32)
    assert cg.probability(model, {"a": 1, "b": 0}) == pytest.approx(0.56, abs=0.1)  # 0.25 at the start


@pytest.mark.filterwarnings("ignore:.*rows lack a value")
@pytest.mark.parametrize("together", [0, 3])
def test_a_cause_and_an_effect_that_hardly_share_a_row_are_refused(together, tmp_path):
    rows = np.arange(200)
    table = pd.DataFrame({"a": np.where(rows < 100 + together, rows % 2, np.nan)})
    table["b"] = np.where(rows >= 100, rows % 2, np.nan)
    with pytest.raises(cg.DataError, match=f"but {together} have both"):
        fitted(table, "a -> b", tmp_path)


def test_the_papers_controller_refuses_other_kinds(tmp_path):
    with pytest.raises(cg.ConfigError, match="binary labels only"):
        fitted(pd.DataFrame({"a": np.linspace(0, 1, 50)}), "a", tmp_path, recipe="paper")
