"""Other graphs under the same generator, and their ranking."""

import chex
import numpy as np
import pandas as pd
import pytest
from known_models import random_model

import causalgan_jax as cg


def test_another_graph_keeps_the_generator(tiny_model, tmp_path):
    table = cg.sample(tiny_model, n=4000, images=False).to_dataframe()
    graph = "wearing lipstick -> Male, Young, Smiling, Mustache, Eyeglasses"
    cg.save(cg.with_graph(tiny_model, graph, table), tmp_path)
    other = cg.load(tmp_path)
    chex.assert_trees_all_equal(other.image_weights, tiny_model.image_weights)
    counted = table.Male[table.Wearing_Lipstick == 1].mean()
    assert cg.probability(other, {"Male": 1}, do={"Wearing_Lipstick": 1}) == pytest.approx(counted, abs=0.003)
    assert "library_name" in (tmp_path / "README.md").read_text()
    with pytest.raises(cg.GraphError, match="generator needs"):
        cg.with_graph(tiny_model, "Male -> Young", table)


def test_weights_count_in_another_graph_and_in_the_ranking():
    """In the rows a and b are independent, and under the weights they agree in 90%."""
    table = pd.DataFrame({"a": [0, 0, 1, 1] * 250, "b": [0, 1, 0, 1] * 250, "pweight": [9, 1, 1, 9] * 250})
    model = cg.with_graph(random_model("a, b").replace(weight="pweight"), "a -> b", table)
    assert cg.probability(model, {"b": 1}, do={"a": 1}) == pytest.approx(0.9, abs=0.01)
    result = cg.compare_graphs(table, {"none": "a, b", "edge": "a -> b"}, weight="pweight")
    assert -result.difference["none"] == pytest.approx(np.log(2) + 0.1 * np.log(0.1) + 0.9 * np.log(0.9), abs=0.02)


def test_graphs_are_ranked_and_those_that_no_data_can_separate_are_named():
    first, second = np.random.default_rng(0).random((2, 4000))
    table = pd.DataFrame({"old": first < 0.5, "drug": second < 0.25 + 0.5 * (first < 0.5)})
    result = cg.compare_graphs(table, {"none": "old, drug", "right": "old -> drug", "reversed": "drug -> old"})
    assert result.index[-1] == "none" and result.distinguishable.tolist() == [False, False, True]
    assert "no data can tell them apart" in result.verdict.iloc[1]
    information = np.log(2) + 0.25 * np.log(0.25) + 0.75 * np.log(0.75)
    assert -result.difference["none"] == pytest.approx(information, abs=0.02)
