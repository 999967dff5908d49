"""Answers that the table hardly supports draw a warning, and those that nothing supports are refused."""

import itertools

import numpy as np
import pandas as pd
import pytest
from known_models import fitted, random_model, with_rows

import causalgan_jax as cg
from causalgan_jax.labels.kinds import Categorical

MODEL = random_model("a -> m -> y <- a", seed=3, kinds=[Categorical("m", (0, 1, 2))])
CELLS = list(itertools.product((0, 1), (0, 1, 2), (0, 1)))


def test_a_cell_without_rows_is_named_and_a_number_that_rests_on_it_alone_is_refused():
    model = with_rows(MODEL, [cell for cell in CELLS if cell[:2] != (0, 2)] * 50)
    with pytest.warns(cg.CausalGanWarning, match="a=0, m=2, which the table all but lacks") as caught:
        cg.intervene(model, {"m": 2})
    assert caught[0].filename == __file__
    with pytest.warns(cg.CausalGanWarning, match="100% .* a=0, m=2"):
        cg.counterfactual(model, cg.condition(model, {"a": 0, "m": 0}), {"m": 2})
    with pytest.raises(cg.QueryError, match=r"cannot answer.* a=0, m=2"):
        cg.probability(model, {"y": 1}, do={"m": 2}, given={"a": 0})
    cg.probability(model, {"y": 1}, do={"m": 2}, given={"a": 1})
    cg.intervene(model, {"m": 1})


def test_one_patients_many_rows_count_once():
    rows = [cell for cell in CELLS if cell[:2] != (0, 2)] * 50 + [(0, 2, 1)] * 30
    question = {"y": 1}, {"a": 0, "m": 2}
    cg.probability(with_rows(MODEL, rows), *question)
    with pytest.warns(cg.CausalGanWarning, match="a=0, m=2, which fewer than 10"):
        cg.probability(with_rows(MODEL, rows, np.minimum(np.arange(530), 500)), *question)


def test_an_outcome_that_one_arm_never_records_is_refused_there():
    model = with_rows(MODEL, [(a, m, np.nan if a else y) for a, m, y in CELLS] * 20)
    for question in ({"do": {"a": 1}}, {"given": {"a": 1}}):
        with pytest.raises(cg.QueryError, match="y where a=1, and there the table does not record it"):
            cg.probability(model, {"y": 1}, **question)
    cg.probability(model, {"y": 1}, do={"a": 0})


def test_a_front_door_needs_its_mediator_to_vary_under_both_treatments():
    model = random_model("x -> m -> y, x <-> y")
    cells = list(itertools.product((0, 1), repeat=3))
    cg.probability(with_rows(model, cells * 50), {"y": 1}, {"x": 1})
    with pytest.raises(cg.QueryError, match="x=0, m=1"):
        cg.probability(with_rows(model, [cell for cell in cells if cell[:2] != (0, 1)] * 50), {"y": 1}, {"x": 1})


def test_causes_that_are_rare_only_together_draw_a_warning():
    names = [f"b{i}" for i in range(9)]
    model = random_model({"y": names}, strength=0.2)
    model = with_rows(model, np.random.default_rng(0).integers(2, size=(1000, 10)))
    cg.probability(model, {"y": 1}, dict.fromkeys(names[:3], 1))
    with pytest.warns(cg.CausalGanWarning, match="b7=1, which fewer than 10"):
        cg.probability(model, {"y": 1}, dict.fromkeys(names[:8], 1))
    with pytest.warns(cg.CausalGanWarning, match="Fewer than 10 training rows can be expected to have b0=1, b1=1"):
        cg.probability(model, {"b8": 1}, given=dict.fromkeys(names[:8], 1))


@pytest.mark.filterwarnings("ignore::causalgan_jax.EstimateWarning")
def test_numbers_at_and_beyond_the_edge_of_the_table():
    random = np.random.default_rng(0)
    table = pd.DataFrame({"x": random.normal(size=1000), "y": random.integers(2, size=1000)})
    model = fitted(table, "x -> y", steps=100)
    edge = np.sort(table.x)[-2]
    cg.condition(model, {"x": (1, None)})
    with pytest.warns(cg.CausalGanWarning, match=r"Fewer than 10 training rows can be expected to have x=1\.\.1\.01"):
        cg.condition(model, {"x": (1, 1.01)})
    with pytest.warns(cg.CausalGanWarning, match="Fewer than 10 training rows have x="):
        cg.probability(model, {"x": (edge, None)})
    with pytest.raises(cg.QueryError, match=r"says nothing of x=9\.\."):
        cg.probability(model, {"x": (9, None)})
