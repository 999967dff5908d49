"""Columns of counts and of sampling weights."""

import re

import numpy as np
import pandas as pd
import pytest

from causalgan_jax.errors import DataError

CELLS = pd.DataFrame({"dept": list("aabbcc") * 2, "admitted": [0, 1] * 6, "sex": ["f"] * 6 + ["m"] * 6})
COUNTS = [30, 12, 0, 41, 17, 25, 9, 63, 22, 18, 35, 11]
RANDOM = np.random.default_rng(0)
PEOPLE = pd.DataFrame({"note": "-", "old": RANDOM.integers(2, size=300), "ill": RANDOM.integers(2, size=300)})


@pytest.fixture
def read(load, tmp_path):
    def read(frame, names, **settings):
        frame.to_csv(tmp_path / "t.csv", index=False)
        return load(names, with_images=False, labels=tmp_path / "t.csv", **settings)

    return read


def advised(read, frame, names):
    """The data set, read with the setting that the refusal gives."""
    with pytest.raises(DataError, match="looks like") as caught:
        read(frame, names)
    assert read(frame, names, weight="none").weights is None
    return read(frame, names, weight=re.search("data.weight='(.*?)'", str(caught.value))[1])


@pytest.mark.parametrize("title", ["Freq", "n", "applicants"])
@pytest.mark.parametrize("names", [["dept", "admitted", "sex"], ["dept", "admitted"]])
def test_a_row_with_a_count_is_that_many_observations(read, title, names):
    data = advised(read, CELLS.assign(**{title: COUNTS}), names)
    listed = read(CELLS.loc[CELLS.index.repeat(COUNTS)], names)
    np.testing.assert_array_equal(data.fitted.codes, listed.codes)
    assert data.fitted[1:] == (None, None)


@pytest.mark.parametrize(
    ("title", "weights"),
    [
        ("sampling_weight", RANDOM.integers(500, 2000, 300)),
        ("WTMEC2YR", RANDOM.uniform(5e3, 9e4, 300)),
        ("weight", RANDOM.uniform(0.5, 1.5, 300)),
        ("wt", 100 + 900 * PEOPLE.old),
    ],
)
def test_sampling_weights_stay_with_their_rows(read, title, weights):
    data = advised(read, PEOPLE.assign(**{title: weights}), ["old", "ill"])
    np.testing.assert_allclose(data.fitted.weights, weights / weights.mean())


def test_other_numbers_are_not_taken_for_weights(read):
    others = {"weight": RANDOM.normal(75, 12, 300).round(), "n": range(300), "children": RANDOM.poisson(2, 300)}
    assert read(PEOPLE.assign(**others), ["old", "ill"]).weights is None
    assert read(CELLS.assign(id=range(1, 13), wave=[1, 2] * 6), list(CELLS)).weights is None


def test_an_epoch_holds_each_training_image_in_proportion_to_its_weight(load):
    frame = pd.DataFrame({"x": [0, 1, 0, 1], "w": [1.5, 0.5, 0, 9], "split": ["train"] * 3 + ["test"]})
    data = load(["x"], frame=frame, array=np.zeros((4, 4, 4, 1), np.uint8), weight="w")
    assert np.bincount(data.training_images(), minlength=4).tolist() == [18, 6, 0, 0]


def test_a_weight_of_zero_leaves_a_row_out(read):
    data = read(PEOPLE.assign(w=PEOPLE.old / 2), ["ill"], weight="w")
    assert data.fitted_rows.tolist() == np.flatnonzero(PEOPLE.old).tolist()


@pytest.mark.parametrize(
    ("cells", "setting", "message"),
    [
        (COUNTS, "k", "can be read in two ways"),
        (COUNTS, "k=cuont", "did you mean 'count'"),
        (COUNTS, "kk", "did you mean 'k'"),
        (COUNTS, "sex", "both data.weight and a label"),
        ([-1, *COUNTS[1:]], "k=sampling", "'-1' in row 2"),
        (["", *COUNTS[1:]], "k=count", "'' in row 2"),
        ([0.5, *COUNTS[1:]], "k=count", "a count is a whole number"),
        ([0] * 12, "k=count", "0 in every training row"),
        ([10**9] * 12, "k=count", "divide the counts by 1200"),
    ],
)
def test_mistakes_in_weights(read, cells, setting, message):
    with pytest.raises(DataError, match=re.escape(message)):
        read(CELLS.assign(k=cells), list(CELLS), weight=setting)
