"""What a question compiles, and how much noise it draws."""

import dataclasses

import jax
import numpy as np
import pytest
from known_models import random_model

import causalgan_jax as cg
from causalgan_jax.controller.fitting.fit import fit
from causalgan_jax.controller.model import sampling
from causalgan_jax.graph import read_graph
from causalgan_jax.labels.kinds import Categorical, Continuous, with_scales

KEY = jax.random.key(0)


@pytest.fixture(scope="module")
def model():
    return random_model("site -> a -> b <- site", kinds=[Categorical("site", tuple(range(5)))])


def test_other_distributions_sets_and_functions_compile_nothing(model, compilations):
    def ask(shares, sites, function):
        under_distribution = cg.probability(model, {"b": 1}, do={"a": shares}, given={"site": sites})
        under_function = cg.probability(model, {"b": 1}, do={"site": function})
        return under_distribution, under_function

    first = ask({0: 0.5, 1: 0.5}, {0, 1}, lambda site: site // 2)
    compilations.clear()
    second = ask({1: 1.0}, {1, 2, 4}, lambda site: 0 * site + 3)
    assert not compilations and first != second
    assert second[1] == pytest.approx(float(cg.probability(model, {"b": 1}, do={"site": 3})), abs=1e-5)


def test_a_counterfactual_with_another_n_or_other_numbers_compiles_nothing(model, compilations):
    def ask(n, share, function):
        do = {"a": {0: share, 1: 1 - share}, "site": function}
        return cg.counterfactual(model, cg.sample(model, n=n), do, cut="site -> b")

    ask(5, 0.5, lambda site: site // 2)
    compilations.clear()
    assert len(ask(77, 0.2, lambda site: 4 - site)) == 77
    assert not compilations


@pytest.mark.slow
def test_a_fit_with_another_seed_has_the_same_structure_and_compiles_nothing(compilations):
    x, noise, gaps = np.random.default_rng(0).normal(size=(3, 300))
    codes = np.float32([np.where(gaps > 1, np.nan, x), np.exp(np.sin(2 * x) + noise / 4)]).T
    labels = with_scales([Continuous(name, 0, 1, 0, 0) for name in "xy"], codes)
    keys = jax.random.key(1), jax.random.key(2)
    first, first_weights = fit(read_graph("x -> y"), labels, codes, keys[0], steps=400)
    compilations.clear()
    second, second_weights = fit(read_graph("x -> y"), labels, codes, keys[1], steps=400)
    assert not compilations and first == second and first.held_out[1].model == "network"
    assert (first_weights["trend"] != second_weights["trend"]).any()


def test_a_distribution_and_minus_one_may_be_traced(model):
    off, on = (float(cg.probability(model, {"b": 1}, do={"a": value})) for value in (0, 1))
    gradient = jax.jit(jax.grad(lambda share: cg.probability(model, {"b": 1}, do={"a": {0: 1 - share, 1: share}})))
    assert gradient(0.3) == pytest.approx(on - off, abs=1e-5)
    assert jax.jit(lambda value: cg.probability(model, {"b": 1}, do={"a": value}))(-1) == pytest.approx(off, abs=1e-6)


def test_noise_is_not_padded(model):
    assert cg.sample(model, key=KEY).label_noise.shape == (64, 5 + 1 + 1)


def test_a_controller_of_format_2_draws_as_many_numbers_for_each_node_as_the_widest_needs(model):
    controller = dataclasses.replace(model.controller, padded_noise=True)
    keys = jax.random.split(KEY, 3)
    uniform, starts = sampling.uniforms(controller, keys)
    np.testing.assert_array_equal(uniform[starts, 0], jax.random.uniform(keys[0], (3, 5), minval=2**-24)[:, 0])
