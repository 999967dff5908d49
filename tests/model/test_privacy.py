"""What somebody who has a saved model can learn of the few people with a rare value."""

import dataclasses
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from etils import epath
from known_models import random_model, with_rows

import causalgan_jax as cg
from causalgan_jax.controller.fitting.fit import fit
from causalgan_jax.data.conventions import Conventions
from causalgan_jax.data.load import read_dataset
from causalgan_jax.graph import read_graph
from causalgan_jax.labels.kinds import Categorical, Ordinal
from causalgan_jax.model import arrays_file, pooling
from causalgan_jax.model.file import write_model

JOBS = [f"lone job {number}" for number in range(30)]


def model_of(table, graph):
    graph = read_graph(graph)
    dataset = read_dataset(table, graph.names, Conventions())
    codes, groups, _ = dataset.fitted
    return with_rows(cg.Model(*fit(graph, dataset.labels, codes, jax.random.key(0), groups, steps=0)), codes, groups)


def shared(model, folder):
    """The saved model, and all the bytes of its folder."""
    with pytest.warns(cg.CausalGanWarning, match="pooled or left out"):
        cg.save(model, folder)
    return cg.load(folder), b"".join(path.read_bytes() for path in folder.iterdir())


@pytest.fixture(scope="module")
def private():
    """Half of the 30 people with a job of their own are ill. So are 10% of the clerks and 70% of the miners."""
    ill = [1, 0] * 15 + [1] * 30 + [0] * 270 + [1] * 210 + [0] * 90
    return model_of(pd.DataFrame({"job": JOBS + ["clerk"] * 300 + ["miner"] * 300, "ill": ill}), "job -> ill")


@pytest.mark.parametrize("written_in", [3, 4])
def test_nobody_is_found_by_their_job(private, written_in, tmp_path, monkeypatch):
    if written_in == 3:
        private = private.replace(support=dataclasses.replace(private.support, rare=None))
    with monkeypatch.context() as patch:
        patch.setattr(arrays_file, "FORMAT", written_in)
        write_model(private, epath.Path(tmp_path))
    model = cg.load(tmp_path)
    with pytest.warns(cg.CausalGanWarning, match="fewer than 10"):
        chances = np.array([cg.probability(model, {"ill": 1}, do={"job": job}) for job in JOBS])
    assert chances[::2].min() > chances[1::2].max()  # the run's own model tells every diagnosis
    saved, content = shared(model, tmp_path / "shared")
    assert b"lone job" not in content and saved.labels[0].categories == ("clerk", "miner", "pooled")
    assert saved.controller_params["trend"].shape[1] == 3
    for job, rate in (("clerk", 0.1), ("miner", 0.7), ("pooled", 0.5)):
        assert cg.probability(saved, {"ill": 1}, do={"job": job}) == pytest.approx(rate, abs=0.03)
    assert cg.probability(saved, {"job": "pooled"}) == pytest.approx(30 / 630, abs=0.003)
    cg.save(saved, tmp_path / "again")
    np.testing.assert_array_equal(cg.load(tmp_path / "again").fingerprints, saved.fingerprints)


def test_one_persons_many_rows_are_left_out_and_a_rare_level_joins_its_neighbour(tmp_path, monkeypatch):
    monkeypatch.setattr(pooling, "MIN_DRAWS", pooling.CHUNK)
    kinds = [Categorical("job", ("clerk", "diver", "miner")), Ordinal("grade", ("low", "high", "dire"))]
    model = random_model("job -> grade", kinds=kinds)
    rows = [(0, 0), (0, 1), (2, 0), (2, 1)] * 20 + [(1, 2)] * 40
    model = with_rows(model, rows, np.minimum(np.arange(120), 80)).replace(conventions=Conventions(split="job=diver"))
    saved, content = shared(model, tmp_path)
    assert [label.categories for label in saved.labels] == [("clerk", "miner"), ("low", "high")]
    assert b"diver" not in content and b"dire" not in content
    expected = cg.probability(model, {"grade": ("high", "dire")}, do={"job": "miner"})
    assert cg.probability(saved, {"grade": "high"}, do={"job": "miner"}) == pytest.approx(float(expected), abs=0.03)


@pytest.mark.parametrize("graph", ["a -> rare", "rare -> a", "a <-> rare"])
def test_a_rare_yes_cannot_be_pooled_and_is_saved_only_without_edges(graph, tmp_path):
    table = pd.DataFrame({"a": np.arange(200) % 2, "rare": np.arange(200) < 4})
    model = random_model(graph)
    with pytest.raises(cg.RunError, match=r"rare has values that fewer than 10.*with_graph"):
        cg.save(with_rows(model, table[list(model.graph.names)]), tmp_path)
    assert not list(tmp_path.iterdir())
    cg.save(with_rows(random_model("a, rare"), table), tmp_path)


def test_a_generator_that_has_learned_a_rare_category_is_not_saved(tmp_path):
    model = cg.load(Path(__file__).parents[1] / "fixtures" / "format3" / "run")
    few = dataclasses.replace(model.support, people=15)
    with pytest.raises(cg.RunError, match="the generator would draw their pictures"):
        cg.save(model.replace(support=few), tmp_path / "rare")


@pytest.mark.parametrize(("size", "causes"), [(60, 1), (400, 1), (400, 6)])
def test_a_rare_count_cannot_be_told_from_its_neighbours(size, causes):
    """In a ward of `size` people, 4, 5 or 6 are ill."""

    def ill_in_ward(count):
        random = np.random.default_rng(0)
        table = pd.DataFrame({f"x{i}": random.integers(2, size=size + 300) for i in range(1, causes)})
        table["ward"] = ["a"] * size + ["b"] * 300
        table["ill"] = np.concatenate([np.arange(size) < count, np.arange(300) < 90])
        model = model_of(table, {"ill": list(table)[:-1]})
        return size * float(cg.probability(model, {"ill": 1}, do={"ward": "a"}))

    assert ill_in_ward(4) == pytest.approx(ill_in_ward(6), abs=0.01 if causes == 1 else 0.3)
    assert ill_in_ward(7) > ill_in_ward(6) + 2
