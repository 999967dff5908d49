"""Audits, on an image model whose pictures have a closed form."""

import dataclasses
import shlex
import sys
import weakref
import zipfile

import jax
import numpy as np
import pandas as pd
import pytest
from known_models import random_model
from PIL import Image
from scipy import special, stats

import causalgan_jax as cg
from causalgan_jax.analysis.audit.intervals import flip_interval, mean_estimate, regression_estimate
from causalgan_jax.data.dataset import Dataset, Images
from causalgan_jax.data.images.decoding import open_photograph
from causalgan_jax.main import main

CONTROLLER = random_model("a -> b, c")
KEY = jax.random.key(0)


def stripes(shades, labels, strength=1.0, tint=0.0):
    """Columns 0 to 2 show the labels a, b and c. The rest has a shade of its own, which `a` may tint."""
    images = np.tile(np.float32(shades + tint * labels[:, 0])[:, None, None, None], (1, 8, 8, 1))
    images[:, :, :3, 0] = (strength * (labels - 0.5))[:, None]
    return images


@dataclasses.dataclass(frozen=True)
class Stripes(cg.ImageModel):
    strength: float = 1.0
    tint: float = 0.0
    labels = ("a", "b", "c")
    shape = (8, 8, 1)
    jittable = False

    def sample_latent(self, weights, keys):
        return np.asarray(jax.random.key_data(keys))[:, 0] / 2**32 - 0.5

    def decode(self, weights, latent, labels):
        return stripes(latent, labels, self.strength, self.tint)

    def abduct(self, weights, images, labels, keys):
        return images[:, 0, -1, 0]

    def read_labels(self, weights, images):
        return np.float32(images[:, 0, :3, 0] > 0.1)


def model(**settings):
    return cg.with_generator(CONTROLLER, Stripes(**settings), {})


def column(images, index):
    """From -0.5 to 0.5."""
    return images[:, 0, index * images.shape[2] // 8, 0] / 127.5 - 1


def logit(images):
    """Setting `a` flips the decision where the shade lies between -0.3 and 0.3."""
    return 6 * column(images, 0) + 10 * column(images, 7)


def photographs(n):
    rng = np.random.default_rng(0)
    labels = pd.DataFrame(rng.integers(0, 2, (n, 3)), columns=list("abc"))
    return np.uint8((stripes(rng.uniform(-0.5, 0.5, n), labels.to_numpy()) + 1) * 127.5 + 0.5), labels


def test_the_paths_and_subgroups_have_their_closed_forms():
    def classifier(images):
        return (0.25 + 0.5 * (column(images, 2) > 0)) * column(images, 0) + column(images, 1)

    moved = np.diff([cg.probability(CONTROLLER, {"b": 1}, do={"a": a}) for a in (0, 1)])[0]
    result = cg.audit(model(), classifier, "a", by="c")
    assert result.index.names[0] == "c" and result.n.sum() == 3 * 1024 and abs(moved) > 0.1
    np.testing.assert_allclose(result.change.xs("direct", level=1), [0.25, 0.75], atol=0.01)
    np.testing.assert_allclose(result.change.xs("indirect", level=1), moved, atol=0.06)
    people = result.individuals
    np.testing.assert_allclose(people.score_direct - people.score_before, 0.25 + 0.5 * people.c, atol=0.01)
    for world, samples in result.pairs([700, 3]).items():
        np.testing.assert_array_equal(classifier(np.asarray(samples.images)), people[f"score_{world}"][[700, 3]])


HEADS = {
    "probabilities": (special.expit, None),
    "decisions": (lambda z: z > 0, None),
    "decisions, by class": (lambda z: z > 0, 1),
    "one column": (lambda z: z[:, None], 0),
    "two logits": (lambda z: np.stack([100 - z, 100 + 0 * z], 1), None),
    "two log-probabilities": (lambda z: special.log_expit([-z, z]).T, None),
    "three logits": (lambda z: np.stack([z, z - 1, -z], 1), 0),
    "three log-probabilities": (lambda z: special.log_softmax(np.stack([z, z - 1, 0 * z], 1), 1), 0),
    "three probabilities": (lambda z: special.softmax(np.stack([0 * z, z, 0 * z], 1), 1), 1),
    "independent probabilities": (lambda z: special.expit([z + 9, z, z + 9]).T, 1),
    "classes": (lambda z: np.where(z > 0, 2, 5), 2),
    "words": (lambda z: np.where(z > 0, "ill", "well"), "ill"),
}


@pytest.mark.parametrize(("head", "output"), HEADS.values(), ids=HEADS)
def test_every_usual_head_gives_the_same_decisions(head, output):
    result = cg.audit(model(), lambda images: head(logit(images)), "a", output=output, n=256)
    pairs = result.pairs(slice(None))
    for world, samples in pairs.items():
        np.testing.assert_array_equal(result.individuals[f"decision_{world}"], logit(np.asarray(samples.images)) > 0)
    assert result.flipped_low["direct"] < 0.6 < result.flipped_high["direct"]
    assert result.flipped["direct"] == pytest.approx(0.6, abs=0.08)


def test_a_score_with_no_threshold_is_not_cleared():
    assert cg.audit(model(), lambda images: logit(images) + 50, "a", n=256).flipped.isna().all()
    assert cg.audit(model(), lambda images: logit(images) + 50, "a", n=256, threshold=50).flipped["direct"] > 0.5


def test_negative_scores_are_not_taken_for_log_probabilities():
    def never(images):
        return -np.exp(logit(images) / 4)

    assert cg.audit(model(), never, "a", n=256).flipped.isna().all()
    assert cg.audit(model(), never, "a", n=256, threshold=0).flipped["direct"] == 0


@pytest.mark.parametrize(
    ("head", "output", "words"),
    [
        (lambda z: np.where(z > 0, np.nan, z), None, r"gave NaN for \d+ of 256"),
        (lambda z: z + np.inf, None, "infinite"),
        (lambda z: z[1:], None, r"shape \(255,\)"),
        (lambda z: np.stack([z] * 3, 1), None, "3 outputs: choose one with output="),
        (lambda z: np.stack([z] * 3, 1), 3, "from 0 to 2"),
        (lambda z: np.stack([z, z + 3, z - 3], 1), 0, "softmax for the first, or give threshold=0"),
        (lambda z: np.where(z > 0, "ill", "well"), None, "name a class"),
        (lambda z: np.where(z > 0, "ill", "well"), "sick", "never gave the class 'sick'"),
    ],
)
def test_outputs_that_cannot_be_read_are_named(head, output, words):
    with pytest.raises(cg.QueryError, match=words):
        cg.audit(model(), lambda images: head(logit(images)), "a", output=output, n=256)


def test_spill_is_measured_for_a_local_label_and_unknown_for_a_broad_one():
    faint, broad = (cg.audit(model(tint=tint), lambda x: column(x, 7), "a", n=256) for tint in (0.05, 0.4))
    assert faint.attrs["spill"] == pytest.approx(0.05, abs=0.002)
    assert np.isnan(broad.attrs["spill"]) and "spill is unknown" in broad.attrs["limits"]


def test_the_generators_error_is_measured_on_photographs_beside_the_sampling_interval():
    """The label moves the logit by 6, and these generators draw 60% and 10% of that."""
    for strength in (0.6, 0.1):
        weak = model(strength=strength)
        result = cg.audit(weak, logit, "a", samples=cg.encode(weak, *photographs(256))).loc["direct"]
        assert (result.low, result.high) == pytest.approx((6 * strength,) * 2, abs=0.1)
        assert 4.5 < result.observed_low < 6 < result.observed_high < 7.5
        assert result.error_low < 6 * strength - 6 < result.error_high < 0
    with pytest.warns(cg.CausalGanWarning, match="cannot clear a classifier"):
        assert "error" not in cg.audit(model(strength=0.1), logit, "a", n=256)


def test_without_groups_the_interval_is_students():
    values = np.random.default_rng(0).normal(size=12)
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    assert mean_estimate(values, np.arange(12)).interval(np.arange(12)) == pytest.approx(expected)


@pytest.mark.parametrize("shared", [0, 0.5, 1])
def test_with_one_large_patient_the_observed_change_has_an_interval_that_covers(shared):
    """One patient has 30 of 130 films. `shared` is the part of the noise that a patient's films have in common."""
    rng = np.random.default_rng(0)
    groups = np.r_[np.zeros(30, int), 1 + np.arange(100) // 2]
    design = np.c_[np.ones(130), groups % 2]
    ends = []
    for _ in range(200):
        scores = design[:, 1] + shared**0.5 * rng.normal(size=51)[groups] + (1 - shared) ** 0.5 * rng.normal(size=130)
        ends.append(regression_estimate(design, scores, np.tile([0, 1], (130, 1)), groups).interval(groups))
    low, high = np.transpose(ends)
    assert np.mean((low < 1) & (high > 1)) > 0.9 and np.isfinite(ends).all()


def test_a_value_that_one_patient_alone_has_gives_no_observed_change_and_says_why():
    pixels, labels = photographs(60)
    groups = np.where(labels.a == 1, -1, np.arange(60))
    result = cg.audit(model(), logit, "a", samples=cg.encode(model(), pixels, labels), groups=groups)
    assert np.isnan(result.observed["direct"]) and "at most one person" in result.attrs["limits"]
    assert np.isfinite(result[["low", "high"]]).all(axis=None)


def test_copies_of_one_patient_do_not_narrow_the_interval_of_flips():
    flips = np.arange(100) < 30
    once = flip_interval(flips, np.arange(100))
    repeated = flip_interval(np.tile(flips, 5), np.arange(500) % 100)
    assert repeated == pytest.approx(once)
    assert flip_interval(np.zeros(100, bool), np.arange(100)) == pytest.approx((0, 1 - 0.025**0.01))


def test_the_classifier_gets_photographs_at_their_own_sizes(tmp_path):
    pixels, labels = photographs(20)
    shapes = set()
    paths = [tmp_path / f"{number}.png" for number in range(20)]
    for number, path in enumerate(paths):
        Image.fromarray(pixels[number, ..., 0]).resize((24 + 8 * (number % 3 == 0),) * 2, 0).save(path)

    def classifier(images):
        shapes.add(images.shape[1:])
        return column(images, 0)

    result = cg.audit(model(), classifier, "a", samples=cg.encode(model(), paths, labels, key=KEY))
    assert shapes == {(24, 24, 1), (32, 32, 1)}
    assert result.change["direct"] == pytest.approx(1, abs=0.15)
    assert result.individuals.source.tolist() == list(map(str, paths))


def test_the_command_writes_what_the_function_finds(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    cg.save(model(), "model")
    words = f"audit --workdir=model --image_model={__name__}:Stripes --classifier={__name__}:logit --label=a=1,0"
    assert main(shlex.split(f"{words} --by=c --n=256 --out=found")) == 0
    written = pd.read_csv("found/audit.csv")
    expected = cg.audit(model(), logit, "a", by="c", n=256)
    np.testing.assert_allclose(written.change[written.path == "direct"], -expected.change.xs("direct", level=1))
    assert len(pd.read_csv("found/individuals.csv")) == 256 and (tmp_path / "found/pairs.png").exists()
    assert main(shlex.split(f"{words} --out=found")) == 1 and "is not empty" in capsys.readouterr().err


def test_the_command_takes_a_folder_with_its_table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    cg.save(model(), "model")
    pixels, labels = photographs(20)
    table = labels.assign(file=[f"{number}.png" for number in range(20)]).set_index("file")
    (tmp_path / "photos").mkdir()
    for name, photo in zip(table.index, pixels, strict=True):
        Image.fromarray(photo[..., 0]).resize((32, 32), 0).save(f"photos/{name}")
    # b is read from the photographs, and c is taken from the table although they show otherwise.
    table.assign(c=1 - table.c).drop(columns="b")[::-1].to_csv("t.csv")
    words = f"audit --workdir=model --image_model={__name__}:Stripes --classifier={__name__}:logit --label=a"
    assert main(shlex.split(f"{words} --image=photos --table=t.csv --n=12 --out=found")) == 0
    people = pd.read_csv("found/individuals.csv", index_col="source")
    assert len(people) == 12
    np.testing.assert_array_equal(people[["a", "b", "c"]], table.assign(c=1 - table.c).loc[people.index])


def test_patients_are_taken_from_the_table_or_the_paths_or_the_run(tmp_path, monkeypatch):
    """No decision flips, so the upper bound is that of no event among 14 patients, and not among 42 films."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    pixels, labels = photographs(42)
    patients = np.arange(42) // 3
    table = labels.assign(file=[f"{number}.png" for number in range(42)], patient_id=patients)
    paths = [tmp_path / f"sub-{patient}_{number}.png" for number, patient in enumerate(patients)]
    with zipfile.ZipFile("photos.zip", "w") as archive:
        for name, path, photo in zip(table.file, paths, pixels, strict=True):
            Image.fromarray(photo[..., 0]).save(path)
            archive.write(path, name)
    table.to_csv("t.csv", index=False)
    cg.save(model(), "model")
    images = Images(pixels, np.arange(42), np.ones(42, bool), "")
    dataset = Dataset(CONTROLLER.labels, np.float32(labels), images, "", {}, groups=patients)
    monkeypatch.setattr("causalgan_jax.pipeline.run_dataset", lambda _: dataset)
    results = [
        cg.audit(model(), logit, "a", samples=cg.encode(model(), photos, known), threshold=99)
        for photos, known in ((pixels, table), (paths, labels))
    ]
    words = f"audit --workdir=model --image_model={__name__}:Stripes --classifier={__name__}:logit --label=a"
    for out, flags in enumerate(("--image=photos.zip --table=t.csv", "--image=.", "--held_out")):
        assert main(shlex.split(f"{words} {flags} --threshold=99 --out=found{out}")) == 0
        results.append(pd.read_csv(f"found{out}/audit.csv"))
    np.testing.assert_allclose([result.flipped_high for result in results], 1 - 0.025 ** (1 / 14))


def test_the_command_holds_few_photographs_at_once(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    cg.save(model(), "model")
    for number, photo in enumerate(photographs(20)[0]):
        Image.fromarray(photo[..., 0]).resize((32, 32), 0).save(f"{number}.png")
    opened = []
    held = []
    batches = []

    def watched(*arguments):
        held.append(sum(photo() is not None for photo in opened))
        opened.append(weakref.ref(photo := open_photograph(*arguments)))
        return photo

    def classifier(images):
        batches.append(images.shape)
        return logit(images)

    monkeypatch.setattr("causalgan_jax.commands.photos.open_photograph", watched)
    monkeypatch.setattr("causalgan_jax.commands.audit.imported", lambda *_: classifier)
    monkeypatch.setattr("causalgan_jax.analysis.audit.classifying.PHOTO_BLOCK_BYTES", 4 * 32**2)
    words = f"audit --workdir=model --image_model={__name__}:Stripes --classifier=watched --label=a --image=."
    assert main(shlex.split(words)) == 0
    assert max(held) <= 1 and set(batches) == {(4, 32, 32, 1)}
