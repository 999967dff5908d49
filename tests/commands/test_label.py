"""`causalgan label`."""

import dataclasses
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from stripes import unfitted_model

import causalgan_jax as cg
from causalgan_jax.commands import label
from causalgan_jax.data.load import load_dataset
from causalgan_jax.labels.encoding import Encoding
from causalgan_jax.labels.kinds import Binary, Categorical, Continuous, Count
from causalgan_jax.main import main

FIXTURES = Path(__file__).parents[1] / "fixtures"
LABELS = Count("spots", 2, 1, 0, 9), Binary("tone", ("dark", "light"))
WORDS = "label --workdir=run --image=in --out=labels.csv"


@dataclasses.dataclass(frozen=True)
class Blind(cg.ImageModel):
    labels, shape, jittable = ("tone", "spots"), (16, 16, 1), False

    def abduct(self, weights, images, labels, keys):
        return images


class Reader(Blind):
    def read_labels(self, weights, images):
        brightness = images.mean((1, 2, 3))
        return np.stack([brightness > 0, 4.7 * brightness], axis=1)


class SureReader(Reader):
    def label_confidence(self, weights, images):
        brightness = images.mean((1, 2, 3))
        return np.stack([(1 + np.abs(brightness)) / 2, np.nan * brightness], axis=1)


class WrongReader(Reader):
    def label_confidence(self, weights, images):
        return np.ones(len(images))


@pytest.fixture
def use(tmp_path, monkeypatch):
    """Makes the command load a model with this image model, beside a folder of plain grey images."""
    monkeypatch.chdir(tmp_path)
    Path("in/ward").mkdir(parents=True)
    for name, shade in {"=1.png": 51, "b.png": 255, "ward/b.png": 204}.items():
        Image.new("L", (30, 30), shade).save(f"in/{name}")
    return lambda reader: monkeypatch.setattr(
        label, "load_model", lambda _: unfitted_model("spots, tone", LABELS, reader)
    )


@pytest.mark.parametrize("source", ["in", "in.zip"])
def test_the_table_can_be_trained_on(source, use, capsys):
    use(SureReader())
    Path("in/broken.jpg").write_text("no image")
    Path("in/phone.heic").write_text("not read")
    shutil.make_archive("in", "zip", "in")
    assert main([*WORDS.split(), f"--image={source}"]) == 0
    assert Path("labels.csv").read_text().splitlines() == [
        "file,tone,spots,tone_confidence",
        "'=1.png,dark,0,0.8",
        "b.png,light,5,1.0",
        "ward/b.png,light,3,0.8",
    ]
    warnings = capsys.readouterr().err
    assert "Skipped: broken.jpg" in warnings and "Skipped: phone.heic" in warnings

    settings = cg.get_config("custom").data
    settings.update(labels="labels.csv", images=source, types="spots=count", size=16)
    data = load_dataset(settings, ["tone", "spots"], with_images=True)
    assert data.codes.tolist() == [[0, 0], [1, 5], [1, 3]] and data.images.pixels[:, 0, 0, 0].tolist() == [51, 255, 204]


def test_without_the_hook_there_are_no_confidences_and_a_table_is_never_replaced(use, capsys):
    use(Reader())
    assert main(WORDS.split()) == 0
    assert list(pd.read_csv("labels.csv")) == ["file", "tone", "spots"]
    use(SureReader())
    assert main(WORDS.split()) == 1
    assert "labels.csv exists" in capsys.readouterr().err and pd.read_csv("labels.csv").shape == (3, 3)


@pytest.mark.parametrize(
    ("reader", "flag", "message"),
    [
        (None, "--image=in", "no encoder"),
        (Blind(), "--image=in", "Blind has no read_labels"),
        (WrongReader(), "--image=in", "label_confidence gave the shape (3,): return (3, 2)"),
        (Reader(), "--image=none", "check --image"),
        (Reader(), "--out=labels.xlsx", "end --out in .csv"),
    ],
)
def test_a_mistake_is_one_line(reader, flag, message, use, capsys):
    use(reader)
    assert main([*WORDS.split(), flag]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line and not list(Path().glob("labels.*"))


def test_a_confidence_is_the_probability_of_the_predicted_value():
    encoding = Encoding((Binary("a"), Continuous("dose", 0, 1, -9, 9), Categorical("site", ("x", "y", "z"))))
    outputs = np.log([[3, 5, 1, 7, 2], [1 / 9, 5, 2, 1, 1]])
    np.testing.assert_allclose(encoding.confidence(outputs), [[0.75, np.nan, 0.7], [0.9, np.nan, 0.5]], rtol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["format4", "format3_vae"])
def test_the_built_in_models_label_as_they_encode(name, tmp_path):
    with np.load(FIXTURES / name / "drawn.npz") as drawn:
        photos = drawn["photos"][:4]
    for number, photo in enumerate(photos):
        Image.fromarray(photo.squeeze()).save(tmp_path / f"{number}.png")
    run = FIXTURES / name / "run"
    assert main(["label", f"--workdir={run}", f"--image={tmp_path}", f"--out={tmp_path}/labels.csv"]) == 0
    table = pd.read_csv(tmp_path / "labels.csv")
    model = cg.load(run)
    expected = cg.encode(model, photos).to_dataframe()
    pd.testing.assert_frame_equal(table[list(expected)], expected, check_dtype=False, atol=1e-3)
    for each in model.labels:
        assert (f"{each.name}_confidence" in table) == each.discrete
        if each.discrete:
            assert table[f"{each.name}_confidence"].between(1 / len(each.categories) - 1e-4, 1).all()
