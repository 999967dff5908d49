"""The fit to tables of a study's size, against least squares, closed forms and new rows."""

import chex
import jax
import numpy as np
import pytest
from scipy import special

import causalgan_jax as cg
from causalgan_jax.controller.fitting.fit import fit
from causalgan_jax.controller.inference.completion import abduct, conditional
from causalgan_jax.graph import read_graph
from causalgan_jax.labels.kinds import Binary, Categorical, Continuous, with_scales

KEY = jax.random.key(0)


def model_of(columns, graph, groups=None):
    def label(name):
        column = columns[name]
        if column.dtype == float:
            return Continuous(name, 0, 1, 0, 0)
        return Binary(name) if column.dtype == bool else Categorical(name, tuple(range(column.max() + 1)))

    graph = read_graph(graph)
    codes = np.float32([columns[name] for name in graph.names]).T
    return cg.Model(*fit(graph, with_scales(list(map(label, graph.names)), codes), codes, KEY, groups, steps=1000))


def study(n, seed):
    random = np.random.default_rng(seed)
    t = random.random(n) < 0.5
    x, z, *noise = random.normal(size=(4, n))
    return {"t": t, "x": x, "z": z, "y": 2 * t + x + noise[0], "w": 2 * t * np.sin(2 * x) + 0.3 * noise[1]}


@pytest.fixture(scope="module")
def small():
    return model_of(study(500, 0), {"y": ["t", "x", "z"], "w": ["t", "x", "z"]})


@pytest.mark.filterwarnings("ignore:.*outside the observed range")
def test_a_linear_law_gives_everyone_the_effect_of_least_squares_and_a_curved_one_is_found(small):
    rows = study(500, 0)
    new = study(2000, 1)
    slope = np.linalg.lstsq(np.column_stack([rows["t"], rows["x"], rows["z"], np.ones(500)]), rows["y"])[0][0]
    new["y"][:3] += 5, -10, 40
    new["t"][:] = False
    new["w"] = np.zeros(2000)
    after = cg.counterfactual(small, cg.encode(small, labels=new), {"t": 1}).labels
    np.testing.assert_allclose(after["y"] - new["y"], slope, atol=0.02)
    assert np.abs(after["w"] - 2 * np.sin(2 * new["x"])).mean() < 0.2


def test_ranges_hold_their_share_of_new_rows(small):
    new = study(2000, 1)
    names = small.graph.names
    noise = abduct(small.controller, small.controller_params, np.float32([new[name] for name in names]).T, KEY).noise
    for index, model in ((names.index("y"), "linear"), (names.index("w"), "network")):
        held_out = small.controller.held_out[index]
        assert (np.abs(noise[:, index]) < 1.645).mean() == pytest.approx(0.9, abs=0.03)
        assert held_out.model == model and held_out.coverage == pytest.approx(0.9, abs=0.03)
    assert small.controller.held_out[names.index("y")].gain == pytest.approx(np.log(3) / 2, abs=0.08)


def test_a_mean_has_the_slope_of_the_regression_as_its_gradient():
    rows = study(50, 0)
    model = model_of({name: rows[name] for name in "xy"}, "x -> y")
    gradient = jax.jit(jax.grad(lambda x: cg.intervene(model, {"x": x}, key=KEY).labels["y"].mean()))
    assert gradient(0.5) == pytest.approx(np.polyfit(rows["x"], rows["y"], 1)[0], rel=0.05)


@pytest.mark.parametrize("copies", [1, 4])
def test_many_causes_are_not_memorised_even_when_each_patient_repeats(copies):
    random = np.random.default_rng(0)
    columns = {f"b{i}": random.random(1000) < 0.5 for i in range(10)}
    columns["y"] = random.random(1000) < 0.3 + 0.3 * columns["b0"]
    repeated = {name: np.tile(column, copies) for name, column in columns.items()}
    model = model_of(repeated, {"y": list(columns)[:-1]}, np.tile(np.arange(1000), copies))
    new = random.random((1000, 11)) < 0.5
    probabilities = conditional(model.controller, model.controller_params, 10, new)[1]
    assert np.abs(probabilities[:, 1] - 0.3 - 0.3 * new[:, 0]).mean() < 0.05
    assert model.controller.held_out[10].model != "counts"


def test_a_large_tables_rare_counts_are_kept_only_as_bands():
    def weights(rare):
        rows = np.arange(4000)
        columns = {"site": np.where(rows < rare, 2, rows % 2), "a": rows < 2000, "ill": rows < rare}
        return model_of(columns, "a -> ill, site").controller_params

    chex.assert_trees_all_close(weights(4)["table"], weights(6)["table"], atol=1e-6)
    chex.assert_trees_all_close(weights(4)["params"], weights(6)["params"], atol=1e-6)
    assert np.abs(weights(6)["table"] - weights(7)["table"]).max() > 0.4


def test_a_hidden_cause_keeps_the_agreement_of_many_categories():
    random = np.random.default_rng(0)
    a = random.integers(12, size=20_000)
    b = np.where(random.random(len(a)) < 0.96, a, random.integers(12, size=len(a)))
    model = model_of({"a": a, "b": b}, "a <-> b")
    for k in (0, 7):
        assert cg.probability(model, {"b": k}, given={"a": k}) == pytest.approx((b[a == k] == k).mean(), abs=0.003)


def test_a_weak_napkin_is_as_good_as_its_formula():
    random = np.random.default_rng(0)

    def coin(probability):
        return random.random(60_000) < probability

    first, second = coin(0.5), coin(0.4)
    w = coin(0.2 + 0.25 * first + 0.3 * second)
    z = coin(0.3 + 0.4 * w)
    x = coin(0.1 + 0.2 * z + 0.6 * first)
    y = coin(0.1 + 0.25 * x + 0.6 * second)
    model = model_of({"w": w, "z": z, "x": x, "y": y}, "w -> z -> x -> y, w <-> x, w <-> y")

    def adjusted(event, level):
        return sum(event[(z == level) & (w == stratum)].mean() * (w == stratum).mean() for stratum in (0, 1))

    for value in (0, 1):
        formula = np.mean([adjusted(y & (x == value), level) / adjusted(x == value, level) for level in (0, 1)])
        assert cg.probability(model, {"y": 1}, do={"x": value}) == pytest.approx(formula, abs=0.003)


def test_rare_missing_causes_get_their_posterior():
    """Eight findings, each with its sign, have more combinations than a row has particles."""
    random = np.random.default_rng(0)
    n = 20_000
    columns = {}
    for i in range(8):
        ill = columns[f"ill{i}"] = np.arange(n) % 500 == i
        columns[f"sign{i}"] = ill | (random.random(n) < 1e-4 * (1 + i))
    model = model_of(columns, {f"sign{i}": [f"ill{i}"] for i in range(8)})
    signs = {f"sign{i}": int(i in (0, 7)) for i in range(8)}
    row = np.float32([signs.get(name, np.nan) for name in model.graph.names])
    drawn = abduct(model.controller, model.controller_params, np.tile(row, (1500, 1)), KEY)
    for name in ("ill0", "ill7"):
        expected = columns[name][columns[name.replace("ill", "sign")]].mean()
        assert drawn.codes[:, model.graph.names.index(name)].mean() == pytest.approx(expected, abs=0.04)
    exact = sum(np.log((columns[name] == value).mean()) for name, value in signs.items())
    assert special.logsumexp(drawn.log_weight) - np.log(1500) == pytest.approx(exact, abs=0.05)


def test_a_missing_number_gets_the_gaussian_posterior(small):
    names = small.graph.names
    row = np.float32([{"t": 0, "z": 0, "y": 2}.get(name, np.nan) for name in names])
    x = abduct(small.controller, small.controller_params, np.tile(row, (2000, 1)), KEY).codes[:, names.index("x")]
    assert (x.mean(), x.std()) == pytest.approx((1, 0.5**0.5), abs=0.12)
