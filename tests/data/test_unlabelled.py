"""Images that no row of the table names, and images that are enlarged."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from data_files import shades, write
from PIL import Image

import causalgan_jax as cg
from causalgan_jax import pipeline
from causalgan_jax.graph import read_graph
from causalgan_jax.report.data_summary import describe_data
from causalgan_jax.training.feed import Feed
from causalgan_jax.training.run_folder import RunFolder

GRAPH = read_graph("x")
# Patients 1 to 4 have two films each, of which the first has a row. A film's shade is 10 * patient + visit.
FILMS = {f"{patient:03}_{visit}.png": 10 * patient + visit for patient in range(1, 5) for visit in range(2)}
LABELLED = [10, 20, 30, 40]
SPLIT = {"split": ["train", "train", "train", "test"]}


@pytest.fixture
def files(paint, tmp_path):
    """Writes the films and a table with any other columns, and gives the settings that name them."""

    def files(films=(), **columns):
        folder = paint(tmp_path / "films", FILMS | dict(films))
        pd.DataFrame({"file": list(FILMS)[::2], "x": [0, 1, 0, 1], **columns}).to_csv(tmp_path / "t.csv", index=False)
        return {"labels": str(tmp_path / "t.csv"), "images": str(folder)}

    return files


def said(data):
    return [line for line in describe_data(GRAPH, data).splitlines() if line.startswith("Images with no row")]


@pytest.mark.parametrize("is_zipped", [False, True])
def test_they_train_with_no_labels_and_count_as_no_rows(is_zipped, files, load, tmp_path):
    settings = files(patient_id=[1, 1, 2, 3])
    if is_zipped:
        settings["images"] = shutil.make_archive(tmp_path / "all", "zip", tmp_path, "films")
    data = load(["x"], **settings)
    without = load(["x"], **settings, unlabelled="none")
    assert (shades(data), shades(without)) == ([*LABELLED, 11, 21, 31, 41], LABELLED)
    assert data.fitted.codes.tolist() == [[0], [1], [0], [1]] and data.fitted.groups.tolist() == [0, 0, 1, 2]

    feed = Feed.of_images(data, 2, 0)
    known_by_shade = dict(zip(feed.epoch("pixels")[:, 0, 0, 0].tolist(), feed.epoch("known")[:, 0] > 0, strict=True))
    assert known_by_shade == {shade: shade in LABELLED for shade in FILMS.values()}

    changed = set(describe_data(GRAPH, data).splitlines()) - set(describe_data(GRAPH, without).splitlines())
    assert changed == {"Images: 8 to train on, 0 held out; 4x4, grey", *said(data)}
    assert said(data)[0].startswith("Images with no row: 4, such as") and "data.unlabelled=none" in said(data)[0]
    assert said(without)[0].endswith("001_1.png', left out since data.unlabelled is none")


def test_masks_thumbnails_and_a_test_folder_stay_out(files, load, tmp_path):
    settings = files({"001_0_mask.png": 1, "64/001_0.png": 2, "test/009_0.png": 3})
    write(tmp_path / "films" / "README", "")
    data = load(["x"], **settings)
    assert sorted(shades(data)) == sorted(FILMS.values())
    assert said(data)[1].startswith("Images with no row: 3, such as '001_0_mask.png', left out")
    assert sorted(shades(load(["x"], **settings, unlabelled="all"))) == [1, 2, *FILMS.values()]


@pytest.mark.parametrize(
    ("films", "columns", "other", "reason"),
    [
        ({}, SPLIT, "", "the same people as held-out rows"),
        ({}, SPLIT | {"patient_id": [7, 7, 8, 9]}, "", "the same people as held-out rows"),
        ({f"005_{visit}.png": 50 for visit in range(9)}, {}, "", "looks like a selection"),
        ({}, {"split": "train"}, "", "one part of a split"),
        ({}, {}, "others.csv", "others.csv"),
        ({}, {}, "films/test_list.txt", "test_list.txt"),
    ],
)
def test_a_sign_that_they_were_left_out_on_purpose_is_heeded(films, columns, other, reason, files, load, tmp_path):
    settings = files(films, **columns)
    if other:
        write(tmp_path / other, "001_1.png\n")
    data = load(["x"], **settings)
    (line,) = said(data)
    assert shades(data) == LABELLED and reason in line and "data.unlabelled=similar" in line
    asked = shades(load(["x"], **settings, unlabelled="similar"))
    assert 11 in asked and (41 in asked) == ("test" not in columns.get("split", ()))


def test_a_data_frame_may_be_a_selection_and_they_have_no_weight(files, load):
    settings = files(w=[0.5, 1, 1, 2])
    frame = pd.read_csv(settings["labels"]).drop(columns="w")
    assert shades(load(["x"], frame=frame, images=settings["images"])) == LABELLED
    weighted = load(["x"], **settings, weight="w", unlabelled="all")
    assert shades(weighted) == LABELLED and said(weighted)[0].endswith("they have no weight")


def test_where_names_show_the_patient_only_a_held_out_patients_films_stay_out(files, load):
    data = load(["x"], **files({"005_0.png": 50}, patient_id=[1, 2, 3, 4], **SPLIT), group="patient_id")
    assert data.images.pixels[data.training_images(), 0, 0, 0].tolist() == [10, 20, 30, 11, 21, 31, 50]
    assert "1, such as '004_1.png', left out since their names put them with the held-out" in said(data)[1]


def test_a_run_keeps_its_choice_and_an_earlier_run_its_images(files, tmp_path, monkeypatch):
    config = cg.get_config("custom")
    config.graph = "x"
    config.data.update(files(patient_id=[1, 1, 2, 3]), size=16)

    def start(run, **settings):
        wanted = cg.get_config("custom")
        wanted.update(config)
        wanted.update_from_flattened_dict(settings)
        decided = pipeline.configured(wanted, GRAPH, run)
        dataset = pipeline.prepare(decided, GRAPH, run=run)
        with run.claimed(decided, GRAPH, dataset):
            return dataset

    def trained(run, *stages):
        monkeypatch.setattr(run, "has_started", stages.__contains__)

    earlier = RunFolder(tmp_path / "earlier")
    start(earlier, **{"data.unlabelled": "none"})
    record = json.loads((earlier.path / "run.json").read_text())
    del record["config"]["data.unlabelled"]
    (earlier.path / "run.json").write_text(json.dumps(record | {"format": 3}))
    trained(earlier, "controller", "gan")
    assert earlier.config().data.unlabelled == "none" and shades(start(earlier)) == LABELLED
    with pytest.raises(cg.RunError, match=r"\(the images were 4 of \S+ \S+ and are 8 of \S+ \S+\)"):
        start(earlier, **{"data.unlabelled": "similar"})

    run = RunFolder(tmp_path / "run")
    start(run, **{"gan.steps": 0})
    trained(run, "controller")
    assert len(shades(start(run))) == 8
    trained(run, "controller", "gan")
    write(tmp_path / "predicted.csv", "")
    assert run.config().data.unlabelled == "similar" and len(shades(start(run))) == 8


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"size": 48, "fit": "pad"}, "from 40 pixels to 48, which adds no detail (data.size=40 trains faster)"),
        ({"size": 40, "fit": "pad"}, None),
        ({"size": 40, "fit": "crop"}, "from 20 pixels to 40, which adds no detail (data.size=20 trains faster)"),
        ({"size": 16, "crop": 12}, "from 12 pixels to 16, which adds no detail"),
    ],
)
def test_enlarging_is_said(settings, expected, load, tmp_path):
    array = np.zeros((2, 20, 40, 1), np.uint8)
    frame = pd.DataFrame({"file": ["a.png", "b.png"], "x": [0, 1]})
    (tmp_path / "wide").mkdir()
    for name in frame.file:
        Image.new("L", (40, 20)).save(tmp_path / "wide" / name)
    for source in ({"array": array}, {"images": tmp_path / "wide"}, {"images": tmp_path / "wide"}):
        summary = describe_data(GRAPH, load(["x"], frame=frame, **source, **settings))
        lines = [line for line in summary.splitlines() if line.startswith("Enlarged")]
        assert lines == ([f"Enlarged: 2 of 2 images, typically {expected}"] if expected else [])
