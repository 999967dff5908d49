"""Each row's image file, split and group."""

import json
import re
import shutil

import numpy as np
import pandas as pd
import pytest
from data_files import shades, write
from PIL import Image

from causalgan_jax.config import get_config
from causalgan_jax.data.conventions import Conventions
from causalgan_jax.data.load import load_dataset, read_dataset
from causalgan_jax.data.tables.table import write_table
from causalgan_jax.errors import CausalGanWarning, DataError


@pytest.mark.parametrize(
    ("files", "cells"),
    [
        (["a.png", "b.PNG"], ["a", "b"]),
        (["x/y/a.png", "x/y/b.png"], ["A.png", "y/b.png"]),
        (["a.png", "b.png"], ["C:\\images\\a.png", "./b.png"]),
        (["a.png", "b.png"], ["a.jpg", "b.jpg"]),
        (["a.png", "a.bmp"], ["a.png", "a.bmp"]),
        (["p/scan.png", "q/scan.png"], ["p/scan", "q/scan.png"]),
        (["a.png", "old/a.png"], ["a.png", "old/a.png"]),
        (["007.png", "1.2.png"], ["007", "1.2"]),
        (["e\u0301.png", "b c.png"], ["é.png", "b c.png"]),
        (["00.png", "07.png"], ["0", "7.0"]),
        (["07.png", "7.png"], ["07", "7"]),
        (["sub-1/anat/sub-1_T1w.png", "sub-10/anat/sub-10_ses-1_T1w.png"], ["sub-1", "sub-10"]),
        (["Yale_001_alff.png", "Yale_0010_alff.png"], ["Yale_001", "Yale_0010"]),
    ],
)
def test_names_find_their_files_in_a_folder_and_a_zip(files, cells, load, paint, tmp_path):
    folder = paint(tmp_path / "images", {files[0]: 10, files[1]: 20, f"__MACOSX/{files[0]}": 99})
    table = write(tmp_path / "t.csv", f",x,photo\n0,1,{cells[1]}\n1,0,{cells[0]}\n")
    archive = shutil.make_archive(tmp_path / "all", "zip", tmp_path, "images")
    assert shades(load(["x"], labels=table, images=folder)) == [20, 10]
    if "old/a.png" not in files and "\\" not in cells[0]:
        assert shades(load(["x"], labels=table, images=archive)) == [20, 10]


def test_a_missing_image_is_not_replaced_by_a_file_that_begins_like_it(load, paint, tmp_path):
    folder = paint(tmp_path / "images", {"a.png": 10, "a_mask.png": 1, "b_mask.png": 2})
    with pytest.warns(CausalGanWarning, match="1 of 2 training rows have no image"):
        assert shades(load(["x"], labels=write(tmp_path / "t.csv", "scan,x\na,0\nb,1\n"), images=folder)) == [10]
    with pytest.raises(DataError, match=r"the table has 'b\.png'"):
        load(["x"], labels=write(tmp_path / "t.csv", ",x,scan\n0,0,b.png\n1,1,c.png\n"), images=folder)


def test_a_counter_is_not_taken_for_the_file_names(load, paint, tmp_path):
    folder = paint(tmp_path / "images", {"0.png": 10, "1.png": 20})
    table = write(tmp_path / "t.csv", ",x,photo\n0,1,1.png\n1,0,0.png\n")
    assert shades(load(["x"], labels=table, images=folder)) == [20, 10]
    with pytest.raises(DataError, match="No column of"):
        load(["x"], labels=write(table, ",x,photo\n0,1,a.png\n1,0,b.png\n"), images=folder)
    with pytest.raises(DataError, match="No column of"):
        load(["x"], labels=write(table, ",x\n0,1\n1,0\n"), images=paint(tmp_path / "more", {"01.png": 1, "02.png": 2}))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file,x\ns.png,0\na.png,1\n", "may be p/s.png or q/s.png"),
        ("file,x\na.png,0\na,1\n", "'a.png' is named in row 2"),
        ("id,x\nsub-1,0\nsub-2,1\n", "may be sub-1_T1w.png or sub-1_T2w.png"),
        ("file,x\nr/s.png,0\nz.png,1\n", "No column of"),
        ("scan,mask,x\na.png,p/s.png,0\nb.png,q/s.png,1\n", "Both 'scan' and 'mask'"),
        ("file,x,split\na.png,0,train\nb.png,1,tset\n", "'tset' in row 3"),
        ("file,x,split\na.png,0,test\nb.png,1,test\n", "training split"),
        ("file,x,split\nz.png,0,train\nb.png,1,test\n", "No training row"),
    ],
)
def test_unclear_tables(text, message, load, paint, tmp_path):
    folder = paint(tmp_path / "images", {"a.png": 1, "b.png": 2, "p/s.png": 3, "q/s.png": 4})
    paint(folder, {"sub-1_T1w.png": 5, "sub-1_T2w.png": 6})
    with pytest.raises(DataError, match=re.escape(message)):
        load(["x"], labels=write(tmp_path / "t.csv", text), images=folder)


def test_rows_without_a_value_or_an_image(load, paint, tmp_path):
    folder = paint(tmp_path / "images", {"a.png": 1, "b.png": 2, "d.png": 4})
    text = "file,x,split\na.png,,train\nb.png,1,Train\nc.png,0,train\nd.png,0,valid\ne.png,1,test\n"
    with pytest.warns(CausalGanWarning) as caught:
        data = load(["x"], labels=write(tmp_path / "t.csv", text), images=folder)
    assert [str(warning.message)[:22] for warning in caught] == [
        "1 of 5 rows lack a val",
        "1 of 3 training rows h",
    ]
    np.testing.assert_array_equal(data.codes[:, 0], [np.nan, 1, 0, 0, 1])
    assert (shades(data), data.images.rows.tolist(), data.images.held_out.tolist()) == ([1, 2, 4], [0, 1, 3], [0, 0, 1])
    assert list(data.left_out.values()) == [2] and data.images.names == ["a.png", "b.png", "d.png"]


def test_a_path_is_not_matched_to_another_folders_picture(load, paint, tmp_path):
    folder = paint(tmp_path / "siteB", {"1.png": 1, "2.png": 2})
    table = write(tmp_path / "t.csv", "file,x\nsiteA/1.png,0\nsiteA/2.png,1\n")
    with pytest.raises(DataError, match=r"may be another picture.*rename siteB to siteA"):
        load(["x"], labels=table, images=folder)
    assert shades(load(["x"], labels=table, images=folder.rename(tmp_path / "siteA"))) == [1, 2]


@pytest.fixture
def read(load, tmp_path):
    """Saves these columns beside a label `x`, and reads them as training does."""

    def read(columns, **settings):
        pd.DataFrame(columns).pipe(lambda frame: frame.assign(x=frame.get("x", frame.index % 2))).to_csv(
            tmp_path / "t.csv", index=False
        )
        data = get_config("custom").data
        data.update({"labels": str(tmp_path / "t.csv"), **settings})
        return load_dataset(data, ["x"], with_images=False, fit_rows="train")

    return read


def split_of(training, held_out):
    """Longer than the rows by which the reader judges a column."""
    return [training.format(n) for n in range(160)] + [held_out.format(n) for n in range(40)]


@pytest.mark.parametrize(
    ("title", "training", "held_out", "setting"),
    [
        ("split", "Training", "held-out", ""),
        ("partition", "0", "2", ""),
        ("data_split", "train", "val", ""),
        ("Usage", "Training", "PublicTest", ""),
        ("whatever", "train", "not_train", ""),
        ("is_training_img", "1", "0", ""),
        ("isTest", "False", "True", ""),
        ("file", "train/{}.png", "test/{}.png", ""),
        ("photo", "C:\\test\\train2017\\{}", "C:\\test\\val2017\\train\\{}", ""),
        ("photo", "train_{}.jpg", "test_{}.jpg", ""),
        ("split", "1", "0", "split=1"),
        ("wave", "2019.0", "2021", "Wave=2019"),
        ("part", "", "test", "part="),
        ("part", "tr", "te", "part"),
    ],
)
def test_held_out_rows_are_found(read, title, training, held_out, setting):
    data = read({"note": "-", title: split_of(training, held_out)}, split=setting)
    assert data.fitted_rows.tolist() == [*range(160)] and title in data.split
    assert len(read({title: split_of(training, held_out)}, split="none").fitted_rows) == 200


@pytest.mark.parametrize(
    ("title", "cells"),
    [
        ("split", split_of("1", "0")),
        ("split", split_of("0", "1")),
        ("train", split_of("1", "0")),
        ("is_valid", split_of("False", "True")),
        ("partition", ["", *split_of("train", "test")]),
        ("partition", ["3", *split_of("1", "2")]),
        ("set", ["excluded", *split_of("train", "test")]),
        ("part", split_of("", "test")),
    ],
)
def test_an_unclear_split_is_refused_with_a_setting_that_works(read, title, cells):
    with pytest.raises(DataError, match="looks like the split") as caught:
        read({"note": "-", title: cells})
    setting = re.search("data.split='(.*?)'", str(caught.value))[1]
    assert len(read({"note": "-", title: cells}, split=setting).fitted_rows) == 160


def test_the_advice_on_a_split_of_0_and_2_trains_on_0_even_if_2_is_commoner(read):
    with pytest.raises(DataError, match=r"data\.split='split=0'"):
        read({"split": split_of("2", "0")})


@pytest.mark.parametrize(
    ("columns", "settings", "message"),
    [
        ({"set": split_of("train", "test"), "is_test": split_of("1", "0")}, {}, "two splits that differ"),
        ({"file": split_of("all/{}.png", "test/{}.png")}, {}, "'all/0.png' in row 2"),
        ({"set": split_of("train", "test")}, {"split": "set=trian"}, "did you mean 'train'"),
        ({"set": split_of("train", "test")}, {"split": "sett"}, "did you mean 'set'"),
        ({"set": split_of("train", "test"), "x": split_of("0", "1")}, {}, "varies only in the held-out rows"),
    ],
)
def test_mistakes_in_a_split(read, columns, settings, message):
    with pytest.raises(DataError, match=re.escape(message)):
        read(columns, **settings)


def test_other_columns_are_not_taken_for_a_split_or_for_groups(read):
    columns = {"vehicle": ["train", "bus"], "state": ["TR", "VA"], "fold": [0, 1], "test": ["blood", "urine"]}
    columns |= {"patient": [0, 1], "subject": ["art", "law"], "study_id": [1, 2], "covid_test": [0, 1]}
    files = [f"{folder}/subset{n % 2}/{n}.png" for n, folder in enumerate(["Val_Kilmer", "bus"] * 20)]
    columns |= {"animal": ["cat", "dog"], "person": [1, 2]}
    reports = [f"Test {n} w/ contrast" if n % 2 else f"Film {n}" for n in range(40)]
    data = read(
        {title: cells * 20 for title, cells in columns.items()} | {"file": files, "report": reports, "id": range(40)}
    )
    assert (data.held_out.any(), data.split, data.groups) == (False, "", None)


def test_a_data_frame_may_hold_other_objects_beside_its_labels(load):
    frame = pd.DataFrame({"x": [0, 1], "raw": [b"train/", b"test/"], "set": ["train", "test"]})
    frame["picture"] = pd.Series([Image.new("L", (2, 2))] * 2, dtype=object)
    assert load(["x"], frame=frame, with_images=False).held_out.tolist() == [False, True]


def test_images_in_a_test_folder_are_not_trained_on_unasked(load, paint, tmp_path):
    folder = paint(tmp_path / "images", {"train/a.png": 1, "train/b.png": 2, "test/c.png": 3})
    table = write(tmp_path / "t.csv", "file,x\na.png,0\nb.png,1\nc.png,1\n")
    with pytest.raises(DataError, match=r"test/c\.png .* looks held out"):
        load(["x"], labels=table, images=folder)
    assert not load(["x"], labels=table, images=folder, split="none").images.held_out.any()


def test_scales_are_fitted_to_the_training_rows_and_a_model_reads_its_table_again(read, tmp_path):
    values = np.concatenate([np.linspace(0, 1, 160), np.linspace(50, 60, 40)])
    data = read({"x": values, "cohort": split_of("a", "b"), "PatientID": np.arange(200) // 4}, split="cohort=a")
    (label,) = data.labels
    assert label.mean == pytest.approx(0.5, abs=0.05) and label.high < 2 and max(label.scale.highs) < 2
    stored = Conventions.from_json(json.loads(json.dumps(data.conventions.to_json())))
    again = read_dataset(tmp_path / "t.csv", ["x"], stored, data.labels)
    np.testing.assert_array_equal(again.codes[:, 0], np.float32(values))
    assert again.labels == data.labels and (again.independent_rows() // 4).tolist() == [*range(40)]


@pytest.mark.parametrize(
    ("title", "pattern", "setting"),
    [
        ("patient_id", "{0}", ""),
        ("Subject ID", "S-{0}", ""),
        ("lesion_id", "L{0}", ""),
        ("path", "set/patient{0:05}/study{1}/view.jpg", ""),
        ("scan", "sub-{0:02}_ses-{1}_T1w.nii.gz", ""),
        ("who", "w{0}", "WHO"),
        ("path", "plant{0}/{1}.jpg", "plant"),
    ],
)
def test_groups_are_found_and_must_not_span_splits(read, title, pattern, setting):
    columns = {"note": "-", title: [pattern.format(*divmod(row, 10)) for row in range(200)]}
    columns |= {"exam_id": np.arange(200) // 2}
    data = read(columns | {"split": split_of("train", "test")}, group=setting)
    assert data.groups.tolist() == [row // 10 for row in range(200)] and len(data.independent_rows()) == 16
    leaking = columns | {"split": ["train"] * 155 + ["test"] * 45}
    with pytest.raises(DataError, match="5 of 45 held-out rows share their"):
        read(leaking, group=setting)
    assert read(leaking, group="none").groups is None


@pytest.mark.parametrize("is_shuffled", [False, True])
@pytest.mark.parametrize("visits", [2, 8, 120])
def test_people_are_found_under_any_title_by_the_labels_that_they_keep(read, visits, is_shuffled):
    random = np.random.default_rng(0)
    person = np.repeat(np.arange(60), visits)
    person = random.permutation(person) if is_shuffled else person
    columns = {"note": "-", "eid": random.permutation(9000)[person], "x": random.integers(2, size=60)[person]}
    columns["ward"] = random.integers(30, size=len(person))
    data = read(columns)
    assert data.conventions.group == "eid" and data.groups.tolist() == pd.factorize(person)[0].tolist()
    with pytest.raises(DataError, match="held-out rows share their eid"):
        read(columns | {"split": np.where(np.arange(len(person)) % 4, "train", "test")})


def test_what_a_label_was_made_from_is_no_person(read):
    age = np.random.default_rng(0).integers(20, 90, 500)
    assert read({"age": age, "x": age >= 65}).groups is None
    assert read({"name": [f"bird {number}" for number in age], "x": age}).groups is None


@pytest.mark.parametrize("title", ["patientId", "image_id"])
def test_an_image_is_not_counted_once_for_each_of_its_boxes(read, title):
    cases = [case for case in range(20) for _ in range(3 if case < 4 else 1)]
    columns = {title: [f"case-{case}" for case in cases], "x": [int(case < 4) for case in cases]}
    with pytest.raises(DataError, match="keep one row for each image"):
        read(columns)
    assert read(columns, group=title).groups.tolist() == cases


def test_parquet_with_the_images_inside_as_the_hubs_library_writes_it(load, tmp_path):
    import datasets

    features = datasets.Features(image=datasets.Image(), pet=datasets.ClassLabel(names=["dog", "cat", "hen"]))
    for split, levels in (("train", [10, 20, 30]), ("validation", [40])):
        rows = {"image": [Image.new("L", (8, 8), level) for level in levels], "pet": list(range(len(levels)))}
        datasets.Dataset.from_dict(rows, features).to_parquet(tmp_path / "set" / "data" / f"{split}-00000.parquet")
    data = load(["pet"], path=tmp_path / "set")
    assert (shades(data), data.images.held_out.tolist()) == ([10, 20, 30, 40], [0, 0, 0, 1])
    assert data.labels[0].values(data.codes[:, 0]).tolist() == ["dog", "cat", "hen", "dog"]
    alone = load(["pet"], labels=tmp_path / "set" / "data" / "train-00000.parquet")
    assert alone.labels == data.labels and shades(alone) == [10, 20, 30]


def test_a_folder_with_a_table_that_we_wrote(load, paint, tmp_path):
    root = paint(tmp_path / "samples", {"=1.png": 1, "2.png": 2, "sheet.png": 9})
    write_table(pd.DataFrame({"file": ["=1.png", "2.png"], "@x": ["-a", "+b"]}), root / "labels.csv")
    data = load(["@x"], path=root)
    assert (shades(data), data.labels[0].values(data.codes[:, 0]).tolist()) == ([1, 2], ["-a", "+b"])
