"""What kind of label a column is taken for, and which values are mistakes."""

import json
import re

import numpy as np
import pandas as pd
import pytest

from causalgan_jax.data.conventions import Conventions
from causalgan_jax.data.load import read_dataset
from causalgan_jax.errors import CausalGanWarning, DataError
from causalgan_jax.labels.kinds import Binary, Categorical, Continuous, Count, Ordinal, from_json, to_json


@pytest.fixture
def read(load):
    return lambda values, **settings: load(["x"], frame=pd.DataFrame({"X": values}), with_images=False, **settings)


@pytest.mark.parametrize(
    ("values", "types", "label", "codes"),
    [
        ([-1, 1, 1], "", Binary("x"), [0, 1, 1]),
        ([True, False], "", Binary("x"), [1, 0]),
        (["YES", "no", "1", "False"], "", Binary("x"), [1, 0, 1, 0]),
        (["male", "Female", " Female"], "", Binary("x", ("Female", "male")), [1, 0, 0]),
        ([2, 1, 2], "", Binary("x", (1, 2)), [1, 0, 1]),
        (["+", "-"], "", Binary("x", ("+", "-")), [0, 1]),
        ([*range(9, -1, -1)], "", Categorical("x", tuple(range(10))), [*range(9, -1, -1)]),
        (["none", "low", "high"], "", Categorical("x", ("high", "low", "none")), [2, 1, 0]),
        (["yes", "no", "maybe"] * 2, "", Categorical("x", ("maybe", "no", "yes")), [2, 1, 0] * 2),
        ([-1, 0, 1], "x=categorical", Categorical("x", (-1, 0, 1)), [0, 1, 2]),
        ([10.5, 2, 2], {"X": "Categorical"}, Categorical("x", (2.0, 10.5)), [1, 0, 0]),
        (pd.Categorical(range(20)), "", Categorical("x", tuple(range(20))), [*range(20)]),
        ([1, 3], " x = continuous, ", Continuous("x", 2.0, 1.0, 1.0, 3.0), [1, 3]),
        ([1, 3], "x=count", Count("x", 2.0, 1.0, 1.0, 3.0), [1, 3]),
        (["mid", "LOW", "top"], "x=ordinal:low<mid<top", Ordinal("x", ("low", "mid", "top")), [1, 0, 2]),
        (pd.Categorical(list("acb"), list("cba"), ordered=True), "", Ordinal("x", tuple("cba")), [2, 0, 1]),
        (["Aa", "aa", "AA"], "x=categorical:AA|Aa|aa", Categorical("x", ("AA", "Aa", "aa")), [1, 2, 0]),
        (["Genève", "Gene\u0300ve", "Sion"], "", Binary("x", ("Genève", "Sion")), [0, 0, 1]),
    ],
)
def test_kinds(read, values, types, label, codes):
    data = read(values, types=types)
    assert (data.labels[0].kind, repr(getattr(data.labels[0], "categories", None))) == (
        label.kind,
        repr(getattr(label, "categories", None)),
    )
    assert data.codes[:, 0].tolist() == codes
    assert from_json(json.loads(json.dumps(to_json(data.labels[0])))) == data.labels[0]


@pytest.mark.parametrize(
    ("values", "numbers"),
    [
        ([*range(20, 40)], [*range(20, 40)]),
        (np.float32([0.1, 0.2, 0.7]), [0.1, 0.2, 0.7]),
        (["1,5", "2,125", "\N{MINUS SIGN}3"], [1.5, 2.125, -3]),
        (["1.234,5", "2.000", "7"], [1234.5, 2000, 7]),
        (["1,234.5", "2,000", "7"], [1234.5, 2000, 7]),
    ],
)
def test_continuous_values(read, values, numbers):
    data, numbers = read(values), np.float32(numbers)
    np.testing.assert_array_equal(data.codes[:, 0], numbers)
    assert data.labels[0].low <= numbers.min() and numbers.max() <= data.labels[0].high


@pytest.mark.parametrize(
    ("text", "first"),
    [
        ("x;y\n1,125;0\n2,250;1\n", 1.125),
        ("x;y\n1.125;0\n2.250;1\n", 1.125),
        ("x;y\n1.125;0,5\n900;1,5\n", 1125),
        ("x;y\n1.125;0.5\n900;1.5\n", 1.125),
        ('x,y\n"1,125",0.5\n900,1.5\n', 1125),
        ("x;y\n1.125;0\n900;1\n", None),
    ],
)
def test_the_rest_of_the_table_settles_what_a_mark_means(text, first, load, tmp_path):
    (tmp_path / "t.csv").write_text(text)
    settings = {"labels": tmp_path / "t.csv", "types": "x=continuous", "with_images": False}
    if first is None:
        with pytest.raises(DataError, match="decimal or a thousands separator"):
            load(["x", "y"], **settings)
    else:
        assert load(["x", "y"], **settings).codes[0, 0] == first


def test_rows_with_missing_values_are_kept_and_counted(read):
    with pytest.warns(CausalGanWarning, match="6 of 8 rows lack a value"):
        data = read([1, None, "", "NA", np.nan, "-", "n/a", 0])
    np.testing.assert_array_equal(data.codes[:, 0], [1, *[np.nan] * 6, 0])


def test_whole_numbers_that_name_classes_stay_classes(load):
    frame = pd.DataFrame({"ClassID": range(300), "visits": range(300)})
    assert [label.kind for label in load(list(frame), frame=frame, with_images=False).labels] == [
        "categorical",
        "count",
    ]


@pytest.mark.filterwarnings("ignore:.*rows lack a value")
def test_following_the_advice_keeps_what_each_value_means(read):
    column = [1, 0, -1, None] * 10
    with pytest.raises(DataError, match=r"blank in 10.*'x=-1' to data\.missing.*'x=0' to data\.blank"):
        read(pd.array(column, "Int64"))
    np.testing.assert_array_equal(read(column, missing="x=-1", blank="x=0").codes[:4, 0], [1, 0, np.nan, 0])
    np.testing.assert_array_equal(read(column, missing="-1").codes[:4, 0], [1, 0, np.nan, np.nan])
    np.testing.assert_array_equal(read(column, types="x=categorical").codes[:4, 0], [2, 1, 0, np.nan])
    with pytest.raises(DataError, match=r"blank in 9.*data\.blank"):
        read([1] + [None] * 9)
    assert read([1] + [None] * 9, blank="0").codes.mean() == pytest.approx(0.1)
    assert read(["f", "m", "Unknown"] * 9, missing="unknown").labels == (Binary("x", ("f", "m")),)


@pytest.mark.filterwarnings("ignore:.*rows lack a value")
@pytest.mark.parametrize(
    ("values", "readings"),
    [
        (["f", "m", "unknown"], [[0, 1, np.nan], [0, 1, 2]]),
        ([20.5, 60, 999], [[0, 1, np.nan], [20.5, 60, 999]]),
        ([18.5, 80, 99], [[0, 1, np.nan], [18.5, 80, 99]]),
        ([0.5, 700, -1], [[0, 1, np.nan], [0.5, 700, -1]]),
        ([1, -1, None], [None, [1, 0, np.nan]]),
        (["EU", "AS", "NA"], [[1, 0, np.nan], [1, 0, 2]]),
        (["A", "a", "B"], [[0, 2, 1], [0, 0, 1]]),
        (["AaBb", "AABB", "ab"], [[1, 0, 2], [0, 0, 1]]),
        (["cough|fever", "cough", "fever"], [[1, 0, 2]]),
    ],
)
def test_an_ambiguous_value_is_refused_with_a_setting_for_each_reading(read, values, readings):
    with pytest.raises(DataError) as caught:
        read(values * 9)
    advice = re.findall(r"'(x=[^']*)' to data\.(missing|types)", str(caught.value))
    for (setting, key), codes in zip(advice, readings, strict=True):
        if codes:
            np.testing.assert_array_equal(read(values * 9, **{key: setting}).codes[:3, 0], codes)


@pytest.mark.filterwarnings("ignore:.*rows lack a value")
@pytest.mark.parametrize(
    "values",
    [
        [*range(18, 100)],
        [*range(600, 4000)],
        [*range(-5, 0), 0.5],
        [-2, -1, 0, 1, 2],
        [*range(50), 99],
        ["Male", "male", "FEMALE", "Female", "NA"],
    ],
)
def test_ordinary_values_need_no_setting(read, values):
    assert np.isnan(read(values).codes).sum() == values.count("NA")


def test_a_small_count_is_not_a_binary_label_with_typing_errors(read):
    data = read([0] * 80 + [1] * 16 + [2] * 3 + [3])
    assert data.labels[0].values(data.codes[:, 0]).mean() == 0.25


@pytest.mark.parametrize("numbering", [[1, 2, 3, 4, 5], [3, 5, 1, 4, 2]])
def test_a_few_whole_numbers_get_no_order_even_if_they_trend_with_another_label(load, numbering):
    cause, noise = np.random.default_rng(0).normal(size=(2, 500))
    frame = pd.DataFrame({"scanner": np.array(numbering)[pd.qcut(cause + noise / 2, 5, labels=False)], "cause": cause})
    assert load(list(frame), frame=frame, with_images=False).labels[0] == Categorical("scanner", (1, 2, 3, 4, 5))


def test_many_whole_numbers_that_act_as_names_are_not_taken_for_amounts(load):
    random = np.random.default_rng(0)
    number = random.integers(20, size=3000)
    rates = {"jumping": random.uniform(0.1, 0.9, 20), "rising": np.arange(20) / 20, "any": np.arange(20) > 0}
    frame = pd.DataFrame({"x": number} | {name: random.random(3000) < rate[number] for name, rate in rates.items()})
    assert load(["x", "rising", "any"], frame=frame, with_images=False).labels[0].kind == "count"
    with pytest.raises(DataError, match=r"jumping jumps .* 'x=categorical' .* 'x=count'"):
        load(list(frame), frame=frame, with_images=False)
    assert load(list(frame), frame=frame, with_images=False, types="x=count").labels[0].kind == "count"


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        ([-45, -30, -10, 0, 10, 15, 40, 90], "continuous"),
        ([0, 5, 10, 25, 50, 100], "count"),
        ([10, 20, 30, 40, 50], "categorical"),
        ([1, 2, 3, 4, 40], "categorical"),
        ([104, 217, 350, 412, 960], "categorical"),
    ],
)
def test_unevenly_spaced_numbers_over_a_wide_range_are_a_measurement(read, values, kind):
    assert read(values * 10).labels[0].kind == kind


@pytest.mark.filterwarnings("ignore:.*rows lack a value")
def test_zeros_far_below_all_other_values_are_asked_about(read):
    random = np.random.default_rng(0)
    for known in (random.normal(170, 9, 200).round(), random.normal(32, 6, 200).round(1)):
        with pytest.raises(DataError, match=r"x is '0\.0' in 15 of 215 rows.*'x=0\.0' to data\.missing.*'x=' to"):
            read([*known, *[0] * 15])
        assert read([*known, *[0] * 15], missing="x=0").labels[0].mean == pytest.approx(known.mean())
        assert read([*known, *[0] * 15], missing="x=").labels[0].low == 0
    for amounts in (random.lognormal(5, 0.6, 200), random.poisson(5, 200), random.normal(5, 9, 200)):
        assert read([*amounts, *[0] * 15]).codes[-1] == 0


def test_one_hot_columns_are_one_label(load, tmp_path):
    classes = ["NV"] * 20 + ["MEL"] * 7 + ["BCC"] * 3
    frame = pd.get_dummies(classes, dtype=float).assign(old=[0, 1] * 15)
    frame.to_csv(path := tmp_path / "t.csv", index=False)
    with pytest.raises(DataError, match=re.escape("'class=categorical:BCC|MEL|NV' to data.types")):
        load(list(frame), labels=path, with_images=False)
    data = load(["class", "old"], labels=path, types="class=categorical:BCC|MEL|NV", with_images=False)
    assert data.labels[0].values(data.codes[:, 0]).tolist() == classes
    np.testing.assert_array_equal(read_dataset(path, ["class", "old"], Conventions(), data.labels).codes, data.codes)
    with pytest.raises(DataError, match="0 of them are 1 in row 29"):
        load(["class"], labels=path, types="class=categorical:MEL|NV", with_images=False)


def test_an_item_of_two_columns_is_read_where_they_agree(load):
    frame = pd.DataFrame({"short": ["['nodule']", "['mass', 'scar']"], "long": ["left|nodule", "left|mass"]})
    assert load(["nodule"], frame=frame, with_images=False).codes[:, 0].tolist() == [1, 0]
    frame.loc[1, "long"] = "nodule|mass"
    with pytest.raises(DataError, match="disagree in row 1"):
        load(["nodule"], frame=frame, with_images=False)


@pytest.mark.parametrize(
    ("values", "types", "message"),
    [
        ([0, 1] * 20 + [2], "", "'2' in row 40 of the DataFrame, but a binary label is 0 or 1"),
        ([0, 1] * 20 + [2], "", "set data.types to 'x=categorical' or 'x=count'"),
        (["a.png", "b.png", "c.png"], "", "the image is not a label"),
        (["a", "b", "c", "a", "Total"], "", "'Total' in row 4 of the DataFrame looks like a summary"),
        (["male", "female"] * 5 + ["mael"], "", "'mael' in row 10"),
        ([0, 1, -1, 0, 1, -1, 0], "", "'-1' in row 2"),
        ([1.5, 2.5, 3.5, 4.5, "tall"], "", "'tall' in row 4 of the DataFrame, where a number is expected"),
        ([1.5, 2.5, 3.5, np.inf], "", "'inf' in row 3"),
        ([*range(20, 50), 999], "x=continuous", "'x=999' to data.missing"),
        ([1.5, 2.5, 1e300], "", "too large"),
        (["1,234", "2,500", "700"], "", "decimal or a thousands separator"),
        ([1, 1, 1], "", "'1' in every usable row"),
        (["yes", "TRUE"], "", "in every usable row"),
        ([2.5, 2.5], "x=continuous", "in every usable row"),
        ([None, None], "", "No row of the DataFrame has a value"),
        ([f"word{i}" for i in range(1001)], "", "limit is 1,000 categories"),
        (["a", "b", "c"], "x=binary", "'c' in row 2"),
        (["a", "b"], "x=continuous", "a number is expected"),
        ([0, 1], "x=continous", "did you mean 'continuous'"),
        (["a", "b", "c"], "x=ordinal", "order of the words"),
        (["a", "b", "c"], "x=ordinal:a<b", "'c' in row 2"),
        ([1, 2.5], "x=count", "a count is a whole number"),
        ([0, 1], "y=binary", "Unknown label 'y'"),
        ([0, 1], "binary", "write it as 'age=continuous'"),
    ],
)
def test_mistakes(read, values, types, message):
    with pytest.raises(DataError, match=re.escape(message)):
        read(values, types=types)
