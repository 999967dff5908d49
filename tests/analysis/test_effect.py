"""Effects, natural effects and their intervals, against closed forms and least squares."""

import numpy as np
import pandas as pd
import pytest
from known_models import fitted, random_model, with_rows

import causalgan_jax as cg
from causalgan_jax.analysis.effect import effects
from causalgan_jax.analysis.effect.adjustment.covariates import adjustment_set
from causalgan_jax.analysis.effect.adjustment.estimation import adjusted
from causalgan_jax.analysis.effect.question import Question
from causalgan_jax.data.conventions import Conventions
from causalgan_jax.data.load import read_dataset
from causalgan_jax.graph import read_graph
from causalgan_jax.labels.kinds import Categorical
from causalgan_jax.main import main
from causalgan_jax.queries.interventions import Intervention

TRIAL = "old -> drug -> cured <- old"


def trial(n, seed=0, effect=0.2):
    rng = np.random.default_rng(seed)
    old = rng.random(n) < 0.5
    drug = rng.random(n) < 0.25 + 0.5 * old
    return pd.DataFrame({"old": old, "drug": drug, "cured": rng.random(n) < 0.5 + effect * drug - 0.3 * old})


def back_door(table):
    """The formula on the counts, and its standard error."""
    cells = table.groupby(["old", "drug"]).cured
    shares = table.old.value_counts(normalize=True).sort_index()
    means = cells.mean().unstack()
    variances = (cells.var() / cells.size()).unstack()
    return shares @ (means[True] - means[False]), (shares**2 @ variances.sum(axis=1)) ** 0.5


def from_table(table, graph, known=(), weight="", values=(0, 1), given=None):
    """The effect of t on y, with no controller."""
    graph = read_graph(graph)
    t, y = map(graph.names.index, "ty")
    sides = [Intervention({t: value}, {}, {}, frozenset(), ()) for value in values]
    question = Question(t, sides, y, {graph.names.index(name): value for name, value in (given or {}).items()})
    return adjusted(graph, read_dataset(table, graph.names, Conventions(), known, weight), question)[0]


def from_cells(counts):
    """A table with so many rows of each (a, t, y)."""
    return pd.DataFrame([cell for cell, count in counts.items() for _ in range(count)], columns=list("aty"))


CONFOUNDED = "a -> t -> y <- a"
# The effect is 0.1 where a=0, and 0.5 where a=1. Of the treated, 80% have a=1.
CELLS = {(0, 0, 0): 240, (0, 0, 1): 160, (0, 1, 0): 50, (0, 1, 1): 50}
CELLS |= {(1, 0, 0): 80, (1, 0, 1): 20, (1, 1, 0): 120, (1, 1, 1): 280}


def test_an_effect_has_the_back_door_formulas_value_and_width_on_the_training_patients(tmp_path, capsys):
    patients = trial(1000)
    held_out = trial(500, seed=1, effect=-0.2).set_axis(range(1000, 1500))
    table = pd.concat([patients.assign(split="train")] * 4 + [held_out.assign(split="test")])
    table = table.rename_axis("patient").reset_index()
    model = fitted(table, TRIAL, tmp_path / "run", group="patient")
    result = cg.effect(model, {"cured": 1}, {"drug": (0, 1)}, labels=table)
    (value, error) = back_door(patients)
    assert result.value == pytest.approx(value, abs=0.1 * error)
    assert (result.low, result.high) == pytest.approx((value - 2 * error, value + 2 * error), abs=0.2 * error)
    again = cg.with_graph(model, TRIAL, table)
    assert cg.effect(again, "cured", {"drug": (0, 1)}).value == pytest.approx(value, abs=0.5 * error)
    young = patients[~patients.old].groupby("drug").cured.mean()
    half = cg.effect(model, "cured", {"drug": (0, {0: 0.5, 1: 0.5})}, {"old": 0}, table)
    assert half.value == pytest.approx((young[True] - young[False]) / 2, abs=1e-3)
    assert main(["effect", f"--workdir={tmp_path / 'run'}", "--event=cured", "--change=drug=0,1"]) == 0
    assert float(capsys.readouterr().out) == pytest.approx(value, abs=0.5 * error)
    with pytest.warns(cg.CausalGanWarning, match="is it the table that was trained on"):
        cg.effect(model, "cured", {"drug": (0, 1)}, labels=held_out.rename_axis("patient").reset_index())
    with pytest.raises(cg.QueryError, match="one label with two values"):
        cg.effect(model, {"cured": 1}, {"drug": 1})


def test_under_a_linear_law_the_interval_is_that_of_least_squares():
    rng = np.random.default_rng(0)
    a, b, noise = rng.normal(size=(3, 800))
    t = 1 * (a + rng.logistic(size=800) > 0)
    table = pd.DataFrame({"a": a, "b": b, "t": t, "y": 3 * t + 2 * a - b + 5 * noise})
    design = np.c_[t, a, b, np.ones(800)]
    coefficients, squares = np.linalg.lstsq(design, table.y)[:2]
    error = (squares[0] / 796 * np.linalg.inv(design.T @ design)[0, 0]) ** 0.5
    result = from_table(table, "a -> t -> y <- a, b -> y")
    assert result.value == pytest.approx(coefficients[0], abs=0.25 * error)
    assert result.high - result.low == pytest.approx(2 * 1.96 * error, rel=0.12)


def test_confounding_that_no_straight_line_removes_is_adjusted_for():
    rng = np.random.default_rng(0)
    a, noise = rng.normal(size=(2, 2000))
    t = 1 * (np.abs(a) - 1 + 0.5 * rng.logistic(size=2000) > 0)
    table = pd.DataFrame({"a": a, "t": t, "y": t + 3 * np.abs(a) + noise})
    assert np.linalg.lstsq(np.c_[t, a, np.ones(2000)], table.y)[0][0] > 2
    result = from_table(table, "a -> t -> y <- a")
    assert 0.75 < result.low < 1 < result.high < 1.25


def test_an_arm_without_events_is_not_taken_for_certain():
    table = pd.DataFrame({"t": [1] * 15 + [0] * 985, "y": [0] * 920 + [1] * 80})
    result = from_table(table, "t -> y")
    assert result.value == pytest.approx(-80 / 985, abs=1e-4) and result.low < result.value < 0 < result.high < 0.15


def test_a_confounder_that_is_missing_for_high_outcomes_leaves_no_bias():
    rng = np.random.default_rng(0)
    a, noise = rng.normal(size=(2, 6000))
    t = 1 * (a + rng.logistic(size=6000) > 0)
    y = 2 * t + a + 2 * noise
    table = pd.DataFrame({"a": np.where(y - 3 + rng.logistic(size=6000) * 2 > 0, np.nan, a), "t": t, "y": y})
    complete = from_table(table.dropna(), "a -> t -> y <- a")
    result = from_table(table, "a -> t -> y <- a")
    assert complete.value < result.value and result.low < 2 < result.high < 2.3


def test_each_of_many_sites_is_adjusted_for():
    """Sites differ in their rates of treatment and of the event, and within each the two are exactly independent."""
    site = np.repeat(np.arange(200), 16)
    first, second = np.divmod(np.arange(3200) % 16, 4)
    table = pd.DataFrame({"a": site, "t": first <= 2 * (site % 2), "y": second <= 2 * (site % 2)})
    assert table.groupby("t").y.mean().diff().iloc[1] == pytest.approx(0.25)
    result = from_table(table, CONFOUNDED, [Categorical("a", tuple(range(200)))])
    assert result.value == pytest.approx(0, abs=0.002) and result.high - result.low < 0.09


def test_any_two_of_many_sites_can_be_compared():
    site = np.repeat(np.arange(200), 50)
    table = pd.DataFrame({"t": site, "y": np.arange(10_000) % 50 < np.where(site == 190, 35, 15)})
    result = from_table(table, "t -> y", [Categorical("t", tuple(range(200)))], values=(150, 190))
    assert result.value == pytest.approx(0.4, abs=1e-4)
    assert result.high - result.low == pytest.approx(2 * 1.96 * (2 * 0.21 / 50) ** 0.5, rel=0.1)


def test_the_effect_on_the_treated_averages_the_strata_over_them():
    table = from_cells(CELLS)
    model = fitted(table, CONFOUNDED)
    for labels, error in ((table, 0.005), (None, 0.02)):
        result = [cg.effect(model, "y", {"t": (0, 1)}, given, labels).value for given in ({"t": 1}, {"t": 0}, None)]
        assert result == pytest.approx([0.42, 0.18, 0.3], abs=error)
    with pytest.raises(cg.QueryError, match="y is an effect of t"):
        cg.effect(model, "y", {"t": (0, 1)}, {"t": 1, "y": 1})
    with pytest.raises(cg.QueryError, match="back-door"):
        cg.effect(random_model("t -> y, t <-> y"), "y", {"t": (0, 1)}, {"t": 1})


def test_a_row_with_a_count_stands_for_so_many_rows():
    counted = pd.DataFrame([(*cell, count) for cell, count in CELLS.items()], columns=[*"aty", "Freq"])
    assert from_table(counted, CONFOUNDED, weight="Freq") == pytest.approx(from_table(from_cells(CELLS), CONFOUNDED))


def test_sampling_weights_move_the_effect_and_add_no_people():
    table = from_cells(CELLS)
    table["pweight"] = np.where(table.a, 100, 900)
    cells = table.groupby(["a", "t"]).y
    error = (np.square([0.9, 0.1]) @ (cells.var() / cells.size()).groupby("a").sum()) ** 0.5
    result = from_table(table, CONFOUNDED, weight="pweight")
    assert result.value == pytest.approx(0.9 * 0.1 + 0.1 * 0.5, abs=0.1 * error)
    assert result.high - result.low == pytest.approx(2 * 1.96 * error, rel=0.1)


def test_with_a_table_the_controllers_independent_draws_raise_no_alarm():
    """The graph does not say that a and b always agree, so the controller draws pairs that no row has."""
    table = from_cells(CELLS).assign(b=lambda table: table.a)
    model = fitted(table, f"{CONFOUNDED}, b -> y")
    with pytest.warns(cg.CausalGanWarning, match="the model's guess"):
        cg.effect(model, "y", {"t": (0, 1)})
    assert cg.effect(model, "y", {"t": (0, 1)}, labels=table).value == pytest.approx(0.3, abs=0.005)


def test_a_trial_with_many_covariates_needs_no_match_for_each_row():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.integers(2, size=(300, 9)), columns=list("abcdefghy")).assign(t=np.arange(300) // 150)
    result = from_table(table, {"y": list("abcdefght")})
    assert result.value == pytest.approx(table.groupby("t").y.mean().diff().iloc[1], abs=0.03)


def test_people_without_a_match_are_named():
    always = from_cells({cell: count for cell, count in CELLS.items() if cell[:2] != (1, 0)})
    with pytest.warns(cg.CausalGanWarning, match=r"4\d% of the people .* with a=1, have t=0"):
        from_table(always, CONFOUNDED)
    assert from_table(always, CONFOUNDED, given={"t": 0}).value == pytest.approx(0.1, abs=0.005)
    for table, given in (
        (always, {"a": 1}),
        (always.assign(t=always.a), None),
        (always.assign(t=always.a)[::30], None),
    ):
        with pytest.raises(cg.QueryError, match="The data cannot answer this"):
            from_table(table, CONFOUNDED, given=given)
    table = from_cells(CELLS)
    with pytest.warns(cg.CausalGanWarning, match=r"5\d% of the people .* with a=1, record all"):
        from_table(table.assign(y=table.y.where(table.a == 0)), CONFOUNDED)
    with pytest.warns(cg.CausalGanWarning, match="as few as 4 of"):
        from_table(table.assign(t=table.index % 250 == 0), "t -> y")


def test_a_dose_that_its_cause_all_but_fixes_is_extrapolated():
    a, noise, other = np.random.default_rng(0).normal(size=(3, 500))
    with pytest.warns(cg.CausalGanWarning, match="such a value of t"):
        from_table(pd.DataFrame({"a": a, "t": a + 0.1 * noise, "y": a + other}), CONFOUNDED)


def test_a_cause_and_an_outcome_that_share_no_row_have_no_effect_to_give():
    rows = np.tile([[0, np.nan], [1, np.nan], [np.nan, 0], [np.nan, 1]], (50, 1))
    model = with_rows(random_model("t -> y"), rows)
    for labels in (None, pd.DataFrame(rows, columns=list("ty"))):
        with pytest.raises(cg.QueryError, match="y together with t"):
            cg.effect(model, "y", {"t": (0, 1)}, labels=labels)


@pytest.mark.parametrize(
    ("graph", "mediators", "expected"),
    [
        ("z -> t -> y <- p, t <- c -> y", "", "cp"),
        ("t -> m -> y <- t, m <- c -> y", "m", "c"),
        ("c -> t -> y, c <-> y", "", "c"),
        ("t -> m -> y, t <-> y", "", None),
        ("t -> l -> m -> y <- l", "m", None),
        ("t -> l -> m -> y <- l", "lm", ""),
    ],
)
def test_adjustment_sets(graph, mediators, expected):
    names = (graph := read_graph(graph)).names
    result = adjustment_set(graph, names.index("t"), [names.index("y")], list(map(names.index, mediators)))
    assert (result if result is None else "".join(sorted(names[index] for index in result))) == expected


def test_natural_effects_are_pearls_and_hold_is_another_thing():
    first, second, third = np.random.default_rng(0).random((3, 20_000))
    x = first < 0.5
    m = second < 0.1 + 0.8 * x
    table = pd.DataFrame({"x": x, "m": m, "y": third < 0.1 + 0.8 * x * m})
    model = fitted(table, "x -> m -> y <- x")
    truth = np.array([0.72, 0.08, 0.64])
    plain, result = (cg.mediation(model, {"y": 1}, {"x": (0, 1)}, ["m"], labels) for labels in (None, table))
    assert list(result.index) == ["total", "direct", "indirect"] and plain.low.isna().all()
    np.testing.assert_allclose([plain.value, result.value], [truth, truth], atol=0.02)
    assert (result.low < truth).all() and (truth < result.high).all() and (result.high - result.low < 0.06).all()
    for labels in (None, table):
        assert cg.effect(model, "y", {"x": (0, 1)}, labels=labels, hold="m").value == pytest.approx(0.4, abs=0.02)
    with pytest.raises(cg.QueryError, match="not identified"):
        cg.mediation(random_model("x -> l -> m -> y <- l"), "y", {"x": (0, 1)}, "m")


def test_where_no_adjustment_serves_the_controller_is_fitted_to_resampled_tables(monkeypatch):
    """Given its effect, the treatment moves the outcome by the difference of two cells' rates."""
    monkeypatch.setattr(effects, "REFITS", 8)
    table = trial(2000)
    cells = table[table.drug].groupby("old").cured
    value = cells.mean().diff().iloc[1]
    error = (cells.var() / cells.size()).sum() ** 0.5
    result = cg.effect(fitted(table, TRIAL), "cured", {"old": (0, 1)}, {"drug": 1}, table)
    assert result.value == pytest.approx(value, abs=error) and 2 * error < result.high - result.low < 8 * error


def test_a_resampled_estimate_keeps_an_interaction_that_the_controller_smooths_away(monkeypatch):
    monkeypatch.setattr(effects, "REFITS", 2)
    cells = {(0, 0): (120, 24), (1, 0): (30, 9), (0, 1): (30, 12), (1, 1): (120, 96)}  # rows, and events among them
    rows = [(t, m, row < events) for (t, m), (count, events) in cells.items() for row in range(count)]
    table = pd.DataFrame(rows, columns=["t", "m", "y"]).sample(frac=1, random_state=0)
    model = fitted(table, "t -> m -> y <- t")
    question = {"y": 1}, {"t": (0, 1)}, {"m": 1}
    assert cg.effect(model, *question).value < 0.35
    assert cg.effect(model, *question, table).value == pytest.approx(96 / 120 - 12 / 30, abs=0.015)


def test_an_effect_at_one_value_of_a_number_is_refused_and_one_in_a_range_is_right():
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, 2000)
    t = rng.random(2000) < 0.5
    table = pd.DataFrame({"x": x, "t": t, "y": t * (1 + x) + rng.normal(size=2000)})
    model = fitted(table, "x -> y <- t")
    with pytest.raises(cg.QueryError, match="Fewer than 10 people in the table have the given x: give a range"):
        cg.effect(model, "y", {"t": (0, 1)}, {"x": 1}, table)
    result = cg.effect(model, "y", {"t": (0, 1)}, {"x": (0.5, 1.5)}, table)
    assert 1.5 < result.low < 2 < result.high < 2.5


def test_a_mean_needs_only_its_own_effect_to_be_identified():
    rng = np.random.default_rng(0)
    hidden, x = rng.random((2, 3000)) < 0.5
    table = pd.DataFrame({"x": x | hidden, "w": hidden ^ (rng.random(3000) < 0.2)})
    model = fitted(table.assign(y=2 * table.x + rng.normal(size=3000)), "y <- x -> w, x <-> w")
    assert cg.effect(model, "y", {"x": (0, 1)}).value == pytest.approx(2, abs=0.12)
