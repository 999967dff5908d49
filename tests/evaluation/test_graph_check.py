import itertools
from collections import Counter

import jax
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import causalgan_jax as cg
from causalgan_jax.controller.model.network import Controller
from causalgan_jax.data.conventions import Conventions
from causalgan_jax.data.dataset import Dataset
from causalgan_jax.data.tables.weights import Weighting
from causalgan_jax.evaluation.graph_fit import label_fit
from causalgan_jax.evaluation.graph_fit.cells import group_numbers
from causalgan_jax.evaluation.graph_fit.check import check_fit, check_graph
from causalgan_jax.evaluation.graph_fit.independences import check_independences
from causalgan_jax.evaluation.graph_fit.marginals import Weighted, largest_gap
from causalgan_jax.graph import read_graph
from causalgan_jax.labels.kinds import Binary, Categorical, Continuous, Count
from causalgan_jax.model.definition import Model
from causalgan_jax.report.data_summary import describe_data
from causalgan_jax.report.descriptions import describe_graph_check
from causalgan_jax.report.verdicts import of_labels


def table(graph, **columns):
    """The graph, its labels and their codes. Floats are continuous, and whole numbers are categories."""

    def label(name, column):
        if column.dtype.kind == "f":
            return Continuous(name, *(float(f(column)) for f in (np.mean, np.std, np.min, np.max)))
        return Binary(name) if column.max() < 2 else Categorical(name, tuple(range(column.max() + 1)))

    graph = read_graph(graph)
    codes = np.stack([columns[name] for name in graph.names], axis=1).astype(np.float32)
    return graph, tuple(label(name, columns[name]) for name in graph.names), codes


def uniform_model(graph, labels, codes):
    """With all weights zero, every category is as likely as any other."""
    controller = Controller(graph, labels, 2)
    shapes = jax.eval_shape(controller.init, jax.random.key(0))
    params = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)
    return Model(controller, params, None)


def accused(graph, **columns):
    return [{result.first, result.second} for result in check_independences(*table(graph, **columns)).contradicted]


def test_the_distance_counts_combinations_that_the_data_lacks():
    graph, labels, codes = table("a -> b", a=np.array([0, 0, 1, 1]), b=np.array([0, 0, 0, 2]))
    # The data gives 1/2, 1/4 and 1/4 to three of six combinations.
    expected = (abs(1 / 2 - 1 / 6) + 2 * abs(1 / 4 - 1 / 6) + 3 / 6) / 2
    assert label_fit.total_variation(uniform_model(graph, labels, codes), codes) == pytest.approx(expected)


def test_a_trained_models_probabilities_are_the_rates_of_its_samples(tiny_model):
    drawn = Counter(map(tuple, np.asarray(cg.sample(tiny_model, n=40_000, key=jax.random.key(0), images=False).codes)))
    rows, weights = label_fit.model_table(tiny_model)
    assert weights.sum() == pytest.approx(1)
    np.testing.assert_allclose(weights, [drawn[tuple(row)] / 40_000 for row in rows], atol=0.007)


def test_the_counted_fit_is_the_product_of_conditional_rates():
    rng = np.random.default_rng(0)
    a = rng.integers(3, size=500)
    b = rng.integers(2, size=500)
    frame = pd.DataFrame({"a": a, "b": b | (a == 2), "c": (rng.random(500) < 0.2 + 0.3 * a).astype(int)})
    graph, _, codes = table("a -> b -> c", **{name: frame[name].to_numpy() for name in frame})
    rows = list(itertools.product(range(3), range(2), range(2)))
    fit = [
        (frame.a == a).mean() * (frame.b[frame.a == a] == b).mean() * (frame.c[frame.b == b] == c).mean()
        for a, b, c in rows
    ]
    rates = [(codes == row).all(1).mean() for row in rows]
    np.testing.assert_allclose(label_fit.counted_probabilities(graph, codes, np.array(rows)), fit)
    assert label_fit.counted_total_variation(graph, codes) == pytest.approx(np.abs(np.subtract(fit, rates)).sum() / 2)
    assert label_fit.counted_total_variation(read_graph("a -> b -> c, a -> c"), codes) == pytest.approx(0, abs=1e-12)


def test_rows_wider_than_a_machine_word_are_grouped_exactly():
    rows = np.ones((4, 200), int)
    rows[1, 0] = rows[2, 199] = 0
    assert group_numbers(rows.T, 4).tolist() == [0, 1, 2, 0]


def test_sampling_noise_is_the_distance_of_a_sample_from_its_source():
    cells = np.random.default_rng(0).integers(20, size=(20_000, 2))
    distance = np.abs(np.bincount(cells @ [20, 1]) / 20_000 - 1 / 400).sum() / 2
    assert label_fit.sampling_noise(cells) == pytest.approx(distance, rel=0.1)


def test_missing_edges_are_ranked_by_their_mutual_information():
    rng = np.random.default_rng(0)
    a, c = rng.random((2, 20_000)) < 0.5
    b = a ^ (rng.random(20_000) < 0.3)
    d = c ^ (rng.random(20_000) < 0.1)
    result = check_independences(*table("a, b, c, d", a=a, b=b, c=c, d=d)).contradicted
    assert [(each.first, each.second) for each in result] == [("c", "d"), ("a", "b")]
    capacities = [1 + p * np.log2(p) + (1 - p) * np.log2(1 - p) for p in (0.1, 0.3)]
    np.testing.assert_allclose([each.bits for each in result], capacities, atol=0.015)


def test_a_dependence_that_reverses_between_strata_is_found():
    a, b = np.random.default_rng(0).random((2, 300)) < 0.5
    assert accused("a -> c, b", a=a, b=b, c=a ^ b) == [{"b", "c"}]


@pytest.mark.parametrize("rows", [30, 300, 5000])
def test_a_right_graph_is_not_accused_however_sparse_its_tables(rows):
    for seed in range(8):
        rng = np.random.default_rng(seed)
        parents = {}
        columns = {}
        for index in range(10):
            causes = [name for name in columns if rng.random() < 0.5]
            push = sum(rng.normal() * columns[name] for name in causes) + rng.normal(-1, 1.5)
            column = rng.binomial(1 if index % 3 else 4, expit(push), rows)
            parents[f"v{index}"] = causes
            columns[f"v{index}"] = column
        assert accused(parents, **columns) == []


@pytest.mark.parametrize("rows", [400, 20_000])
def test_bins_of_a_continuous_cause_fake_no_dependence(rows):
    rng = np.random.default_rng(0)
    z = rng.gamma(3, size=rows)
    w = rng.normal(size=rows)
    x, y = (z**2.5 + 0.2 * rng.normal(size=rows) for _ in range(2))
    p, q = (z + w + 0.2 * rng.normal(size=rows) > 3 for _ in range(2))
    graph = "x <- z -> y, p <- z -> q, p <- w -> q"
    assert accused(graph, z=z, w=w, x=x, y=y, p=p, q=q) == []
    assert accused(graph, z=z, w=w, x=x, y=y + 3 * x, p=p, q=q) == [{"x", "y"}]


@pytest.mark.parametrize("recorded", [np.asarray, np.trunc], ids=["exactly", "as whole numbers"])
def test_two_exact_functions_of_the_same_causes_satisfy_the_graph(recorded):
    # The length and the position of a pendulum's shadow.
    rng = np.random.default_rng(0)
    angle, light = rng.uniform([-0.6, 0.9], [0.7, 2.3], (5000, 2)).T
    tip = 10 + 9.5 * np.sin(angle) - (11 - 9.5 * np.cos(angle)) / np.tan(light)
    pivot = 10 - 11 / np.tan(light)
    length = recorded(np.abs(tip - pivot).clip(3))
    place = recorded((tip + pivot) / 2)
    length = length if recorded is np.asarray else length.astype(int)
    columns = {"angle": angle, "light": light, "length": length, "place": place}
    graph = "length <- angle -> place, light -> length"
    assert accused(f"{graph}, light -> place", **columns) == []
    assert {"light", "place"} in accused(graph, **columns)
    wind = rng.integers(2, size=5000)
    columns |= {"length": length + wind, "place": place + wind}
    assert accused(f"{graph}, light -> place", **columns) == [{"length", "place"}]


def test_the_check_takes_one_row_of_each_group_among_the_fitted_rows():
    # Each of 200 patients has 25 equal rows. In the last 100, which were not fitted, b copies a.
    a, b = np.random.default_rng(1).integers(2, size=(2, 200))
    patient = np.arange(5000) // 25
    graph, labels, codes = table("a, b", a=a[patient], b=np.where(patient < 100, b[patient], a[patient]))
    model = uniform_model(graph, labels, codes)
    last_half = patient >= 100

    def check(held_out, groups):
        conventions = Conventions(fit_rows="train")
        return check_fit(model, Dataset(labels, codes, None, "", {}, held_out, groups, conventions))

    assert check(last_half, groups=None)["contradicted"]
    assert check(held_out=None, groups=patient)["contradicted"]
    result = check(last_half, patient)
    assert (result["contradicted"], result["rows"], result["groups"]) == ([], 2500, 100)
    assert result["marginals"]["a"]["data"]["1"] == pytest.approx(a[:100].mean())


def test_claims_that_the_rows_cannot_test_are_counted():
    a, b, c, d = np.random.default_rng(0).normal(size=(4, 500))
    verdict = check_independences(*table("a -> c <- b, a -> d <- b", a=a, b=b, c=c, d=d))
    assert (verdict.claims, verdict.tested, verdict.untestable) == (2, 1, 1)


def test_a_wide_table_is_called_sparse_and_its_missing_edge_is_still_found():
    columns = {f"v{i:03}": column for i, column in enumerate(np.random.default_rng(0).random((120, 500)) < 0.5)}
    columns["v110"] = columns["v007"]
    graph, labels, codes = table(dict.fromkeys(columns), **columns)
    text = describe_graph_check(check_graph(uniform_model(graph, labels, codes), codes))
    assert "too sparse" in text and "most doubtful" in text and "cannot tell an edge's direction" in text
    assert "contradicts 1," in text and "v007 and v110" in text


def exactly(*rates):
    return Weighted(np.arange(len(rates), dtype=np.float32), np.array(rates), np.inf)


def counted(*counts):
    return Weighted.evenly(np.repeat(np.arange(len(counts), dtype=np.float32), counts))


@pytest.mark.parametrize("label", [Binary("x"), Categorical("x", (0, 1)), Count("x", 0, 1, 0, 1)])
def test_chance_explains_less_for_a_rare_value(label):
    # Both are off by 0.009. That is six standard errors for the first, and one for the second.
    rare = largest_gap(label, counted(2953, 47), exactly(1 - 20 / 3000, 20 / 3000))
    assert rare.gap == pytest.approx(0.009) and rare.differs and rare.differs_widely
    assert 3.2 < rare.gap_by_chance / (20**0.5 / 3000) < 3.5
    assert not largest_gap(label, counted(1473, 1527), exactly(0.5, 0.5)).differs


@pytest.mark.parametrize("rows", [50, 3000])
def test_tables_drawn_from_the_model_are_seldom_said_to_differ(rows):
    rates = np.array([0.001, 0.004, 0.015, 0.08, 0.3, 0.6])
    label = Categorical("x", tuple("abcdef"))
    tables = np.random.default_rng(0).multinomial(rows, rates, 1000)
    assert sum(largest_gap(label, counted(*counts), exactly(*rates)).differs for counts in tables) <= 4


def test_a_label_that_few_rows_have_is_shown_and_judged_by_those_rows():
    a, b = np.random.default_rng(0).integers(2, size=(2, 3000))
    graph, labels, filled = table("a, b", a=a, b=b)
    codes = filled.copy()
    codes[28:, 1] = np.nan
    metrics = {"graph_check": check_graph(uniform_model(graph, labels, codes), codes, filled=filled)}
    assert metrics["graph_check"]["marginals"]["b"]["data"]["1"] == pytest.approx(b[:28].mean()) != b.mean()
    for verdict in (of_labels.labels(metrics), of_labels.graph(metrics)):
        assert verdict.level == "doubtful" and "Of 3,000 rows, b is known in 28." in verdict.finding


def test_a_label_that_goes_missing_by_its_cause_is_not_said_to_differ(tiny_model):
    filled = np.asarray(cg.sample(tiny_model, n=4000, key=jax.random.key(0), images=False).codes)
    male, lipstick = map(tiny_model.graph.names.index, ("Male", "Wearing_Lipstick"))
    codes = filled.copy()
    codes[codes[:, male] == 1, lipstick] = np.nan
    entry = check_graph(tiny_model, codes, filled=filled)["marginals"]["Wearing_Lipstick"]
    assert entry["data"]["1"] == pytest.approx(np.nanmean(codes[:, lipstick])) and not entry["differs"]
    assert entry["data"]["1"] > entry["model"]["1"] + 0.2
    codes[::4, lipstick] *= 0
    assert check_graph(tiny_model, codes, filled=filled)["marginals"]["Wearing_Lipstick"]["differs_widely"]


def weighted_check(a, b, weights, kind):
    graph, labels, codes = table("a, b", a=np.array(a), b=np.array(b))
    dataset = Dataset(labels, codes, None, "", {}, weights=np.array(weights, float), weighting=Weighting("w", kind))
    return check_fit(uniform_model(graph, labels, codes), dataset), describe_data(graph, dataset)


def test_counts_are_checked_as_so_many_rows():
    check, summary = weighted_check([0, 0, 1, 1], [0, 1, 0, 1], [500, 100, 100, 300], "count")
    assert check["rows"] == 1000 and check["marginals"]["a"]["data"]["1"] == pytest.approx(0.4)
    assert check["contradicted"] and not check["marginals"]["a"]["withheld"]
    assert "stand for 1,000" in summary and "1: 40.0%" in summary


def test_sampling_weights_undo_the_dependence_that_the_survey_made():
    # Two fair coins. The survey takes everyone who has both, and a quarter of the others.
    random = np.random.default_rng(0)
    a, b = random.integers(2, size=(2, 20_000))
    chance = np.where(a & b, 1, 0.25)
    taken = random.random(20_000) < chance
    check, summary = weighted_check(a[taken], b[taken], 1 / chance[taken], "sampling")
    rate = check["marginals"]["a"]["data"]["1"]
    assert rate == pytest.approx(np.average(a[taken], weights=1 / chance[taken])) and f"1: {rate:.1%}" in summary
    assert of_labels.graph({"graph_check": check}).level == of_labels.labels({"graph_check": check}).level == "good"
    unweighted, _ = weighted_check(a[taken], b[taken], np.ones(taken.sum()), "sampling")
    assert unweighted["contradicted"] and unweighted["marginals"]["a"]["differs"]
