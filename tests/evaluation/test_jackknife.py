"""The jackknife's intervals, against the textbook's."""

import numpy as np
import pytest
from scipy import stats

from causalgan_jax.evaluation.counterfactuals import f1_estimate
from causalgan_jax.evaluation.jackknife import Estimate, difference, folds_for, subset_means, subsets_of

PEOPLE = np.arange(12).repeat(5)
SUBSETS = subsets_of(folds_for(PEOPLE), 12)


def test_means_and_their_difference_get_the_t_intervals_of_the_peoples_means():
    rng = np.random.default_rng(0)
    first = rng.normal(size=12)[PEOPLE] + rng.normal(size=60)
    second = first + 0.1 * rng.normal(size=60)
    estimates = [Estimate.of(subset_means(values, SUBSETS)) for values in (first, second)]
    by_person = [values.reshape(12, 5).mean(1) for values in (first, second)]
    assert estimates[0][1:] == pytest.approx(tuple(stats.ttest_1samp(by_person[0], 0).confidence_interval()))
    assert difference(*estimates)[1:] == pytest.approx(tuple(stats.ttest_rel(*by_person).confidence_interval()))


def test_f1_against_a_count():
    truth = np.resize([1.0, 1, 1, 0, 0, 0], 60)
    predicted = np.resize([1.0, 1, 0, 1, 1, 0], 60)
    f1 = f1_estimate(truth, predicted, SUBSETS, PEOPLE)
    assert f1.value == pytest.approx(2 / (3 / 2 + 4 / 2)) and f1.low < f1.value < f1.high
    assert np.isnan(f1_estimate(0 * truth, predicted, SUBSETS, PEOPLE).value)
