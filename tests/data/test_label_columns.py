"""What kind of label a column is taken for, and which values are mistakes."""

import json
import re

import numpy as np
import pandas as pd
import pytest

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
    assert repr(data.labels) == repr((label,))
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
    assert (data.labels[0].low, data.labels[0].high) == (float(numbers.min()), float(numbers.max()))
    assert data.labels[0].spread == pytest.approx(numbers.std())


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


@pytest.mark.parametrize(
    ("values", "words"),
    [
        (["f", "m", "unknown"] * 9, "'x=unknown' to data.missing"),
        ([*range(20, 50), 999], "'x=999' to data.missing"),
        (["Aa", "aa", "b", "c"] * 9, "differ only in case"),
        (["cough|fever", "cough", "rash|fever", "rash"] * 9, "are lists"),
    ],
)
def test_a_doubtful_value_is_counted_and_never_guessed(read, values, words):
    with pytest.warns(CausalGanWarning, match=re.escape(words)):
        read(values)


@pytest.mark.parametrize(
    ("values", "types", "message"),
    [
        ([0, 1] * 20 + [2], "", "'2' in row 40 of the DataFrame, but a binary label is 0 or 1"),
        ([0, 1] * 20 + [2], "", "set data.types to 'x=categorical'"),
        (["male", "female"] * 5 + ["mael"], "", "'mael' in row 10"),
        ([0, 1, -1, 0, 1, -1, 0], "", "'-1' in row 2"),
        ([1.5, 2.5, 3.5, 4.5, "tall"], "", "'tall' in row 4 of the DataFrame, where a number is expected"),
        ([1.5, 2.5, 3.5, np.inf], "", "'inf' in row 3"),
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
