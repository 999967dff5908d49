"""Explanations, on an image model that paints each label's value as one column."""

import dataclasses

import jax
import numpy as np
import pytest
from known_models import random_model
from PIL import Image

import causalgan_jax as cg
from causalgan_jax.analysis.flips import Search, Trial
from causalgan_jax.labels.kinds import Binary, Categorical, Continuous, Count, Ordinal

AGE = Continuous("age", 50, 15, 20, 90)


@dataclasses.dataclass(frozen=True)
class Columns(cg.ImageModel):
    """A column's grey level is its label's code. The last column is the latent, less what the encoder has `lost`."""

    labels: tuple = ("a", "b", "c")
    lost: float = 0.0
    shape = (8, 8, 1)
    jittable = False

    def sample_latent(self, weights, keys):
        return {"shade": np.zeros(len(keys), np.float32)}

    def decode(self, weights, latent, labels):
        images = np.tile(latent["shade"][:, None, None, None], (1, 8, 8, 1))
        images[:, :, : len(self.labels), 0] = labels[:, None] / 127.5 - 1
        return images

    def abduct(self, weights, images, labels, keys):
        return {"shade": images[:, 0, -1, 0] - np.float32(self.lost)}

    def read_labels(self, weights, images):
        return np.round((images[:, 0, : len(self.labels), 0] + 1) * 127.5)


MODEL = cg.with_generator(random_model("a -> b, c"), Columns(), {})


def photograph(*codes):
    return np.tile(np.uint8([*codes, *[100] * (8 - len(codes))]), (8, 1))


def shown(images):
    return images[:, 0, :, 0].T.astype(float)


def test_a_cause_flips_the_decision_through_its_descendant():
    people = cg.intervene(MODEL, {"a": 0}, n=64, key=jax.random.key(0))
    had_a = cg.counterfactual(MODEL, people, {"a": 1})
    responds = np.asarray(people.labels["b"] != had_a.labels["b"])
    for row in (responds.argmax(), responds.argmin()):
        b = 1 - int(people.labels["b"][row])
        result = cg.explain(MODEL, lambda x: shown(x)[1], people[row])
        expected = [({"a": 1}, f"b={b}")] * int(responds[row]) + [({"b": b}, "")]
        assert list(zip(result.do, result.follows, strict=True)) == expected
        assert result.attrs["decision"] != b and (result.score == b).all()
        assert shown(result.pairs()[f"b={b}"].images)[1].tolist() == [1 - b, b]
    assert responds.any() and not responds.all()


def test_labels_are_combined_only_if_none_is_enough_alone(tmp_path):
    Image.fromarray(photograph(0, 0, 0)).save(tmp_path / "photo.png")
    for photo in (photograph(0, 0, 0), tmp_path / "photo.png"):
        result = cg.explain(MODEL, lambda x: shown(x)[0] * shown(x)[2], photo)
        assert result.do.tolist() == [{"a": 1, "c": 1}] and result.distance.tolist() == [2]
    assert cg.grid(result.pairs()).width > 16


def test_if_nothing_flips_it_says_so():
    result = cg.explain(MODEL, lambda x: shown(x)[7], photograph(0, 1, 0), threshold=0)
    assert result.empty and list(result.pairs()) == ["as it is"]
    assert repr(result).startswith("No intervention was found that changes the decision, which is yes")
    assert "7 interventions were tried" in repr(result)
    misspelled = cg.explain(MODEL, lambda x: np.full(len(x), "well"), photograph(0, 1, 0), output="il")
    assert "never gave the class 'il'" in repr(misspelled)


def test_what_cannot_be_explained_is_refused():
    with pytest.raises(cg.QueryError, match="one image"):
        cg.explain(MODEL, shown, [photograph(0, 0, 0)] * 2)
    with pytest.raises(cg.QueryError, match="give threshold="):
        cg.explain(MODEL, lambda x: shown(x)[7], photograph(0, 0, 0))
    lossy = cg.with_generator(MODEL, Columns(lost=0.2), {})
    with pytest.raises(cg.QueryError, match="no label changed"):
        cg.explain(lossy, lambda x: shown(x)[7], photograph(0, 0, 0), threshold=90)


@pytest.mark.slow
def test_numbers_and_words_are_given_in_the_users_terms():
    view = Categorical("view", ("AP", "PA", "lateral"))
    model = cg.with_generator(random_model("age, view", kinds=[AGE, view]), Columns(("age", "view")), {})
    result = cg.explain(model, lambda x: shown(x)[0] + 15 * shown(x)[1], photograph(40, 0), threshold=60.5)
    assert result.do.tolist() == [{"view": "lateral"}, {"age": pytest.approx(60.55, abs=0.06)}]


@pytest.mark.slow
def test_a_label_with_an_unidentified_effect_is_left_out_and_named():
    model = cg.with_generator(random_model("a -> b, b <-> c"), Columns(), {})
    result = cg.explain(model, lambda x: shown(x)[0], photograph(0, 0, 0))
    assert result.empty and "the effects of a unknown" in result.attrs["limits"]


def searched(labels, start, score):
    """The flips of a decision that is yes where `score` is positive, and how many interventions were tried."""
    tried = []

    def attempt(interventions):
        tried.extend(interventions)
        scores = [score(*(do.get(index, code) for index, code in enumerate(start))) for do in interventions]
        return [Trial(do, each, each, each > 0) for do, each in zip(interventions, scores, strict=True)]

    return [flip.do for flip in Search(labels, start, attempt).flips(range(len(labels)))], len(tried)


@pytest.mark.parametrize(
    ("label", "start", "score", "expected"),
    [
        (AGE, 40, lambda age: age - 61.23, [61.3]),
        (AGE, 40, lambda age: abs(age - 42) - 10.05, [31.9, 52.1]),
        (AGE, 40, lambda age: 4 - abs(age - 60.05), [56.1]),
        (AGE, 95, lambda age: 92 - age, [90]),
        (Count("visits", 30, 20, 0, 900), 3, lambda visits: visits - 417.5, [418]),
        (Ordinal("grade", (1, 2, 3, 4, 5)), 0, lambda grade: grade - 1.5, [2]),
    ],
)
def test_an_ordered_label_moves_to_the_nearest_value_that_flips(label, start, score, expected):
    assert searched([label], [start], score)[0] == [{0: value} for value in expected]


def test_a_number_in_a_pair_moves_no_further_than_it_must():
    assert searched([AGE, Binary("male")], [40, 0], lambda age, male: male * age - 70.05)[0] == [{0: 70.1, 1: 1}]


def test_among_many_labels_the_work_is_bounded_and_the_best_are_combined():
    labels = [Binary(f"v{number}") for number in range(200)]
    flips, tried = searched(labels, [0] * 200, lambda *codes: codes[17] + codes[90] + codes[199] - 2.5)
    assert flips == [{17: 1, 90: 1, 199: 1}] and tried == 200 + 2 * 256
