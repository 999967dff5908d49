"""The defaults keep held-out rows out and pictures whole, and a run never answers for other data."""

import numpy as np
import pandas as pd
import pytest

import causalgan_jax as cg
from causalgan_jax import pipeline
from causalgan_jax.graph import read_graph
from causalgan_jax.main import main

LABEL = "BMI>=30"


def table(first="train", second="test"):
    """The label holds in 20% of the first 500 rows and in 80% of the others."""
    values = np.concatenate([np.arange(500) % 5 == 0, np.arange(500) % 5 != 0]).astype(int)
    return pd.DataFrame({"x": np.arange(1000) % 2, LABEL: values, "split": np.repeat([first, second], 500)})


def labels_only(**settings):
    config = cg.get_config("custom")
    config.graph, config.gan.steps, config.controller.steps = {"x": [], LABEL: ["x"]}, 0, 300
    config.update_from_flattened_dict(settings)
    return config


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("held_out")
    cg.train(labels_only(**{"data.types": "x=binary"}), folder, labels=table())
    return folder


def test_only_training_rows_are_fitted(run, capsys):
    assert cg.load(run).conventions.fit_rows == "train"
    assert main(["query", f"--workdir={run}", f"--event={LABEL}=1"]) == 0
    assert float(capsys.readouterr().out) == pytest.approx(0.2, abs=0.01)
    assert main(["effect", f"--workdir={run}", "--event=x=1", f"--change={LABEL}=0,1"]) == 0
    assert float(capsys.readouterr().out) == pytest.approx(0, abs=1e-6)


def test_all_rows_are_fitted_when_asked(tmp_path):
    model = cg.train(labels_only(**{"controller.rows": "all"}), tmp_path, labels=table())
    assert (model.conventions.fit_rows, cg.probability(model, {LABEL: 1})) == ("all", pytest.approx(0.5, abs=0.01))
    with pytest.raises(cg.RunError, match=r"controller\.rows was all and is train"):
        cg.train(labels_only(), tmp_path, labels=table())


@pytest.mark.parametrize(
    ("settings", "labels", "message"),
    [
        ({}, table("test", "train"), "rows to fit were 500 .* are 500"),
        ({}, table().assign(x=np.arange(1000) // 2 % 2), "labels were 1,000 rows"),
        ({"data.group": "ward"}, table().assign(ward=np.arange(1000) // 10), "groups were none and are 100"),
        ({"data.types": ""}, table(), "no longer gives x"),
    ],
    ids=["split", "values", "groups", "types"],
)
def test_after_a_correction_the_old_model_is_not_returned(run, settings, labels, message):
    with pytest.raises(cg.RunError, match=message):
        cg.train(labels_only(**{"data.types": "x=binary"} | settings), run, labels=labels)


@pytest.mark.parametrize(
    ("preset", "settings", "flip", "edge"),
    [
        ("custom", {}, False, 255),
        ("demo", {}, False, 255),
        ("custom", {"data.crop": 16}, False, 0),
        ("celeba_cpu", {"data.crop": 16, "gan.backbone": ""}, True, 0),
    ],
)
def test_pictures_are_mirrored_or_cropped_only_on_request(preset, settings, flip, edge):
    config = cg.get_config(preset)
    config.update_from_flattened_dict({"data.size": 16} | settings)
    labels, images, graph = table()[::25], np.zeros((40, 16, 32, 1), np.uint8), read_graph("x")
    images[:, :, :6] = 255
    config = pipeline.configured(config, graph, None, labels)
    assert config.data.flip is flip
    assert pipeline.prepare(config, graph, labels, images).images.pixels.item(0, 8, 0, 0) == pytest.approx(edge, abs=5)
