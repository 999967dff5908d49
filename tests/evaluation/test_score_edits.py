"""`score_edits`, on models whose right scores follow from how they draw."""

import dataclasses
import runpy
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from stripes import LABELS, STRIPES, Painter, read, stereotype, striped_dataset, striped_model, unfitted_model

import causalgan_jax as cg
from causalgan_jax.evaluation.counterfactuals import minimality
from causalgan_jax.labels.kinds import Categorical, Continuous

N = 64
PREDICTORS = {label.name: lambda x, i=i, label=label: label.values(read(x)[:, i]) for i, label in enumerate(LABELS)}


@pytest.fixture(scope="module")
def score():
    dataset = striped_dataset()
    table = pd.DataFrame(
        {label.name: label.values(column[:N]) for label, column in zip(LABELS, dataset.codes.T, strict=True)}
    )

    def score(model=None, photos=dataset.images.pixels[:N, ..., 0], change=lambda table: table, **options):
        options = {"predictors": PREDICTORS, "features": lambda images: images[:, : STRIPES + 1, 0, 0] / 32} | options
        return cg.score_edits(model or striped_model(), photos[..., None], change(table), **options)

    return score


def test_a_perfect_editor(score):
    result = score()
    assert result.index.tolist() == ["a", "b", "dose", "site"] and result.equals(score())
    assert (result[["a_f1", "b_f1", "site_accuracy"]] == 1).all(axis=None) and result.dose_mae.max() < 0.2
    assert result[["composition_10", "reversibility"]].max(axis=None) < 0.1
    # One stripe of 16 changes by 31 levels for b, and two for site: every image gets another value.
    assert result.change[["b", "site"]].tolist() == [31 / 16, 31 / 8]
    assert result.real_effect_left.max() < 0.2 and result.real_effect_realised.min() > 0.8
    # Setting b makes pairs that the data lacks, which other doses do not.
    assert result.realism["b"] > 2 * result.attrs["originals"]["realism"] > result.realism["dose"]
    assert result.dose_mae["dose"] != score(key=jax.random.key(1), set_labels="Dose").dose_mae["dose"]


def test_intervals_and_individuals_agree_with_the_table_and_the_key_moves_no_score_of_a_flip(score):
    result = score(set_labels=["b", "dose"])
    score_of, low, high = result.intervals.to_numpy().T
    assert (
        score_of.tolist() == result.to_numpy().ravel().tolist() and (low <= score_of).all() and (score_of <= high).all()
    )
    assert result.intervals.low["b", "site_accuracy"] == pytest.approx(N / (N + 2.093**2), abs=1e-4)  # Wilson's
    means = ["dose_mae", "site_accuracy", "composition_1", "reversibility", "change", "minimality"]
    np.testing.assert_allclose(result.individuals.groupby("edit")[means].mean(), result[means])
    assert result.individuals.value["b"].tolist() == (1 - striped_dataset().codes[:N, 1]).tolist()
    assert result.loc["b"].equals(score(set_labels="b", key=jax.random.key(1)).loc["b"])


def test_two_models_are_compared_on_the_same_people(score):
    def in_eights(table):
        return table.assign(patient_id=table.index // 8)

    options = {"set_labels": "a", "features": None}
    perfect = score(change=in_eights, **options)
    assert perfect.intervals.low["a", "site_accuracy"] == pytest.approx(8 / (8 + 2.365**2), abs=1e-3)
    differences = score(striped_model(distort=stereotype), change=in_eights, **options).minus(perfect).loc["a"]
    assert differences.loc["dose_mae"].tolist() == pytest.approx([5, 5, 5], abs=0.3)
    assert differences.high["b_f1"] < 0 and differences.low["site_accuracy"] < 0 < differences.high["site_accuracy"]
    with pytest.raises(cg.QueryError, match="different photos or groups"):
        perfect.minus(score(**options))
    with pytest.raises(cg.QueryError, match="the whole table"):
        perfect.minus(perfect[["change"]])


def test_the_fewest_photographs_of_one_patient_get_scores_and_no_intervals(score):
    model = striped_model()
    model = model.replace(conventions=dataclasses.replace(model.conventions, group="patient"))
    photos = striped_dataset().images.pixels[:4, ..., 0]
    result = score(model, photos, lambda table: table[:4].assign(patient=7), set_labels="b")
    assert result.change["b"] == 31 / 16 and result.realism["b"] > 0 and result.real_effect_left.isna().all()
    assert result.intervals[["low", "high"]].isna().all(axis=None)


def test_a_descendant_that_is_drawn_wrongly_is_scored_when_its_cause_is_set(score):
    result = score(striped_model(distort=stereotype), set_labels=["a"], features=None)
    assert result.a_f1["a"] == 1 and result.b_f1["a"] == 0 and result.attrs["originals"]["b_f1"] == 1
    assert result.dose_mae["a"] == pytest.approx(5, abs=0.2) and "realism" not in result


def test_white_noise_fails_composition_though_its_empty_edit_is_exact(score):
    @dataclasses.dataclass(frozen=True)
    class Noise(Painter):
        jittable = False

        def decode(self, weights, latent, labels):
            return np.random.default_rng(0).uniform(-1, 1, (len(labels), *self.shape))

        def paste(self, photos, before, after):
            return photos + after - before

    grey = np.full((N, 16, 16), 128, np.uint8)
    result = score(striped_model().replace(image_model=Noise()), grey, set_labels="b", features=None).loc["b"]
    assert result.change == 0 and result.composition_1 == pytest.approx(127.5 / 2, rel=0.03)


def test_minimality_against_a_count():
    factual = np.array([[0.0], [1], [4], [6]])
    old = np.array([0, 0, 1, 1])
    # For each edit: the share of the new class that is no further than it, and of the old class that is no nearer.
    shares = np.array([[1 / 2, 0], [0, 1], [0, 1 / 2], [1, 0]])
    expected = np.log(np.exp(shares) @ [0.8, 0.2])
    edited = np.array([[5.0], [1], [3], [-9]])
    mean, each = minimality(factual, edited, old, 1 - old, np.array([[1, 1, 1, 1], [1, 0, 1, 0]], bool))
    assert each == pytest.approx(expected)
    # Among the first and the third photograph alone, the shares are (1, 0) and (0, 0).
    among_two = np.log(np.exp([[1, 0], [0, 0]]) @ [0.8, 0.2])
    assert mean.replicates == pytest.approx([expected.mean(), among_two.mean()])


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"predictors": {"a": lambda images: np.full(len(images), 0.7)}}, "not a probability"),
        ({"predictors": {"site": lambda images: np.ones((len(images), 3))}}, r"shape \(64, 3\)"),
        ({"predictors": {"dose": lambda images: np.full(len(images), np.nan)}}, "dose gave NaN"),
        ({"predictors": {"doze": len}}, "dose"),
        ({"predictors": len}, "must map labels"),
        ({"features": lambda images: images}, r"return \[n, dim\]"),
        ({"change": lambda table: table[:10]}, "10 rows for 64 photos"),
        ({"change": lambda table: table.assign(dose=table.dose.mask(table.index == 3))}, "dose is empty in row 3"),
    ],
)
def test_bad_input_is_named(score, options, complaint):
    with pytest.raises(cg.CausalGanError, match=complaint):
        score(**options)


@dataclasses.dataclass(frozen=True)
class Bars(cg.ImageModel):
    """Stands in for the digits: a bar as thick and as bright as the labels say, in a place that the digit decides."""

    labels = ("digit", "thickness", "intensity")
    shape = (28, 28, 1)
    jittable = False

    def decode(self, weights, latent, labels):
        digit, thickness, intensity = labels.T[..., None]
        cover = (thickness / 2 + 0.5 - np.abs(np.arange(28) - 5.25 - 5 * digit)).clip(0, 1)
        return np.broadcast_to((cover * intensity / 127.5 - 1)[..., None, None], (len(labels), *self.shape))

    def abduct(self, weights, images, labels, keys):
        return np.zeros((len(images), 1))


def test_the_example_measures_thickness_and_intensity():
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "score_edits.py"))
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"digit": rng.integers(4, size=300), "thickness": rng.uniform(3, 6, 300)})
    table["intensity"] = rng.uniform(80, 250, 300)
    images = ((Bars().decode(None, None, table.to_numpy()) + 1) * 127.5).round().astype(np.uint8)
    labels = (
        Categorical("digit", (0, 1, 2, 3)),
        Continuous("thickness", 4.5, 1, 3, 6),
        Continuous("intensity", 165, 50, 80, 250),
    )
    model = unfitted_model("thickness -> intensity, digit", labels, Bars())
    result = example["score"](model, images, table, np.arange(300) < 32)
    assert result.thickness_mae.max() < 0.4 and result.intensity_mae.max() < 2 and result.digit_accuracy.min() > 0.9
    padded_error = np.pad(np.full((28, 28), 3.0), 2).mean()
    scores = result.assign(composition_1=3.0)
    assert example["published_composition"](scores, side=28).composition_1 == pytest.approx(padded_error)
