"""Sampling weights in the fit, against the population that a biased sample was drawn from."""

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import special

import causalgan_jax as cg
from causalgan_jax.config import from_flat
from causalgan_jax.controller.fitting.fit import fit
from causalgan_jax.data.conventions import Conventions
from causalgan_jax.data.load import read_dataset
from causalgan_jax.graph import read_graph


def trained(table, graph):
    graph = read_graph(graph)
    dataset = read_dataset(table, graph.names, Conventions(), weight="w=sampling")
    codes, groups, weights = dataset.fitted
    return cg.Model(*fit(graph, dataset.labels, codes, jax.random.key(0), groups, weights, steps=600))


@pytest.mark.parametrize("kind", ["count", "sampling"])
def test_training_uses_the_setting_and_the_model_keeps_it(kind, tmp_path):
    table = pd.DataFrame({"a": [0, 0, 1, 1] * 500, "b": [0, 1, 0, 1] * 500, "k": [6, 2, 1, 3] * 500})
    config = from_flat({"graph": "a -> b", "gan.steps": 0, "data.weight": f"k={kind}"})
    model = cg.train(config, tmp_path, labels=table)
    assert model.weight == f"k={kind}"
    assert cg.probability(model, {"a": 1, "b": 1}) == pytest.approx(3 / 12, abs=0.003)
    with pytest.raises(cg.RunError, match="the weights were"):
        cg.train(config, tmp_path, labels=table.assign(k=[6, 2, 3, 1] * 500))


def test_a_sample_that_was_chosen_by_its_outcomes_gives_the_populations_answers():
    random = np.random.default_rng(0)
    n = 100_000
    old = random.random(n) < 0.2
    x = random.normal(size=n)
    people = pd.DataFrame({"old": old, "x": x, "y": x + random.normal(size=n)})
    people["ill"] = random.random(n) < np.where(old, 0.4, 0.1)
    people["tall"] = random.random(n) < special.expit(x - 1)
    chance = 0.01 * (1 + 2 * people.ill) * (1 + 2 * people.tall) * (1 + 2 * (people.y > 0))
    sample = people.assign(w=1 / chance)[random.random(n) < chance]
    model = trained(sample, "old -> ill, x -> y, x -> tall")
    assert sample.ill.mean() > 0.3 and sample.y.mean() > 0.7
    assert cg.probability(model, {"ill": 1}) == pytest.approx(0.16, abs=0.015)
    assert cg.probability(model, {"ill": 1}, do={"old": 1}) == pytest.approx(0.4, abs=0.04)
    assert cg.probability(model, {"tall": 1}, do={"x": 1.0}) == pytest.approx(0.5, abs=0.04)
    drawn = cg.sample(model, n=8192).labels
    assert (drawn["x"].mean(), (drawn["y"] - drawn["x"]).mean()) == pytest.approx((0, 0), abs=0.07)


def test_the_correction_for_gaps_keeps_the_weights():
    random = np.random.default_rng(0)
    n = 20_000
    old = random.random(n) < 0.2
    ill = random.random(n) < np.where(old, 0.4, 0.1)
    people = pd.DataFrame({"old": np.where(ill & (random.random(n) < 0.5), np.nan, old), "ill": ill})
    sample = people.assign(w=np.where(ill, 1.0, 4.0))[ill | (random.random(n) < 0.25)]
    model = trained(sample, "old -> ill")
    assert cg.probability(model, {"old": 1}) == pytest.approx(0.2, abs=0.02)
    assert cg.probability(model, {"ill": 1}, do={"old": 1}) == pytest.approx(0.4, abs=0.03)
