import functools

import jax
import numpy as np
import pytest
from scipy import stats

from causalgan_jax.controller.model.location_scale import LocationScale
from causalgan_jax.controller.model.mechanisms import GumbelMax, Threshold
from causalgan_jax.controller.model.quantiles import Quantiles
from causalgan_jax.controller.model.ranked import Ranked
from causalgan_jax.labels.scale import Scale

N = 30_000
SPENT = np.random.default_rng(0).lognormal(size=5000).astype(np.float32) * (np.arange(5000) % 3 > 0)
LINE = LocationScale((7,), (13,), (-1, 1))
CASES = {
    "a mass at zero": (Ranked(Scale.of_column(SPENT).detailed), 0.0, 0.0),
    "ranked range": (Ranked(Scale.of_column(SPENT).detailed), 0.5, 2.0),
    "whole numbers": (Ranked(Scale.of_column((3000 * SPENT).round()).detailed), 0.0, 4000.0),
    "a regression's tail": (LINE, 11.5, np.inf),
    "a point between intervals": (LocationScale((0, 2, 3), (2, 2, 9), (-2, -0.5, 0.5, 2), floor=0), 2.0, 2.0),
    "tenths under a ceiling": (LocationScale((0,), (1,), (-1, 1), None, 0.7, 0.1, 1), np.float32(0.3), np.float32(0.7)),
    "grade": (Ranked(Scale.of_levels(4)), 1.0, 1.0),
    "binary": (Threshold(), 1.0, 1.0),
    "categorical": (GumbelMax(4), 2.0, 2.0),
    "open range": (Quantiles(10, 3), 11.5, np.inf),
}


@functools.partial(jax.jit, static_argnums=0)
def _run(mechanism, outputs, low, high, uniform):
    noise = mechanism.noise_within(outputs, low, high, uniform)
    return noise, mechanism.value(outputs, noise), mechanism.log_mass(outputs, low, high)


def draw(mechanism, low, high, seed):
    outputs = np.tile(0.4 * np.random.default_rng(0).normal(size=mechanism.outputs), (N, 1))
    uniform = np.random.default_rng(seed).uniform(1e-7, 1 - 1e-7, (N, mechanism.noise_size))
    return jax.device_get(_run(mechanism, outputs, np.full(N, low), np.full(N, high), uniform))


@pytest.mark.parametrize("case", CASES)
def test_posterior_noise_is_what_rejection_keeps(case):
    mechanism, low, high = CASES[case]
    prior, values, _ = draw(mechanism, -np.inf, np.inf, 1)
    kept = (low <= values) & (values <= high)
    posterior, explained, log_mass = draw(mechanism, low, high, 2)
    assert ((low - 1e-4 <= explained) & (explained <= high + 1e-4)).all()
    assert np.exp(log_mass[0]) == pytest.approx(kept.mean(), abs=0.01)
    for ours, rejected in zip(posterior.T, prior[kept].T, strict=True):
        assert stats.ks_2samp(ours, rejected).pvalue > 1e-3


@pytest.mark.parametrize("value", [-30.0, 9.0, 13.0, 60.0])
def test_a_continuous_value_gives_back_its_noise_even_far_out(value):
    for mechanism in (Quantiles(10, 3), LINE):
        assert draw(mechanism, value, value, 0)[1] == pytest.approx(value, abs=1e-3)


def test_a_straight_link_with_no_shape_is_a_normal_distribution():
    outputs = np.zeros((3, LINE.outputs), np.float32)
    outputs[:, :2] = 1, np.log(2)
    x = np.array([-40.0, 10, 15])
    np.testing.assert_allclose(jax.jit(LINE.log_mass)(outputs, x, x), stats.norm(13, 6).logpdf(x), rtol=1e-5)


def test_an_outlier_of_a_ranked_label_moves_no_more_than_others_do():
    mechanism = Ranked(Scale.of_column(np.linspace(-3, 3, 5000)).detailed)
    before = np.float32([0, 0.7, 2, 5])

    @jax.jit
    def moved(factual, outputs):
        noise = mechanism.noise_within(factual, before, before, np.full((4, 1), 0.5))
        return mechanism.counterfactual(factual, outputs, noise, before)

    factual, outputs = np.zeros((2, 4, mechanism.outputs), np.float32)
    # Both distributions are narrow, and their centres hardly differ.
    factual[:, :2] = 0, 3
    outputs[:, :2] = 0.001, 3
    np.testing.assert_allclose(moved(factual, outputs), before, atol=0.01)


def test_evenly_rising_knots_are_a_normal_distribution():
    outputs = np.zeros((3, Quantiles.outputs), np.float32)
    x = np.array([4.0, 10, 15])
    normal = stats.norm(10, 3 * 1.0001)
    mechanism = Quantiles(10, 3)
    centre = float(mechanism.value(outputs, np.zeros((3, 1)))[0])
    np.testing.assert_allclose(jax.jit(mechanism.log_mass)(outputs, x, x), normal.logpdf(x - centre + 10), rtol=1e-4)
