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
from known_models import conditional_table, random_model
from PIL import Image
from scipy import special, stats

import causalgan_jax as cg
from causalgan_jax.analysis.audit.intervals import mean_estimate, rate_interval, regression_estimate
from causalgan_jax.config import from_flat
from causalgan_jax.data.dataset import Dataset, Images
from causalgan_jax.data.images.decoding import open_photograph
from causalgan_jax.main import main
from causalgan_jax.training.run_folder import RunFolder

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
    once = rate_interval(flips, np.arange(100))
    repeated = rate_interval(np.tile(flips, 5), np.arange(500) % 100)
    assert repeated == pytest.approx(once)
    assert rate_interval(np.zeros(100, bool), np.arange(100)) == pytest.approx((0, 1 - 0.025**0.01))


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


@pytest.mark.slow
def test_the_indirect_change_is_split_by_the_first_edge_of_each_path():
    """`a` reaches `c` directly and through `b`, and the score counts `b`, `c` and their product."""
    controller = random_model("a -> b, a -> c, b -> c", seed=21)
    chained = cg.with_generator(controller, Stripes(), {})

    def score(b, c):
        return b + 2 * c + 4 * b * c

    def mean_score(seen_by_b, seen_by_c):
        """Pearl's mediation formula."""
        b_given = conditional_table(controller, "b")[:, seen_by_b]
        c_given = conditional_table(controller, "c").reshape(2, 2, 2)[:, seen_by_c]
        return sum(b_given[b] * c_given[c, b] * score(b, c) for b in (0, 1) for c in (0, 1))

    result = cg.audit(chained, lambda x: 1.0 * score(column(x, 1) > 0, column(x, 2) > 0), "a", paths=True, n=2048)
    expected = np.diff([mean_score(0, 0), mean_score(1, 0), mean_score(1, 1)])
    through = result.iloc[3:]
    assert through.index.tolist() == ["through b", "through c"] and np.abs(expected).min() > 0.3
    np.testing.assert_array_less(np.abs(through.change - expected), through.high - through.low)
    assert (through.high - through.low).max() < 0.3
    assert through.change.sum() == pytest.approx(result.change["indirect"])
    assert list(result.pairs([0])) == ["before", "direct", "through b", "after"]


def test_an_only_child_has_the_whole_indirect_change_and_a_leaf_has_no_paths():
    photos = cg.encode(model(), *photographs(40), key=KEY)
    result = cg.audit(model(), lambda x: column(x, 1), "a", samples=photos, paths=True)
    np.testing.assert_array_equal(result.loc["through b"], result.loc["indirect"])
    assert len(cg.audit(model(), logit, "c", samples=photos, paths=True)) == 3


def clinic(n=120):
    """Photographs with columns beyond the graph. `ill` is `a`, except at the site `=east`, where it is the opposite."""
    pixels, table = photographs(n)
    rows = np.arange(n)
    table["site"] = np.array(["Zürich", "=east", None])[rows % 3]
    table["ill"] = np.where((table.a == 1) != (table.site == "=east"), "yes", "no")
    table["ward"] = rows % 2 + 7
    table["weight kg"] = np.where(rows < 20, np.nan, rows + 0.5)
    table["findings"] = np.where(table.a == 1, "mass|nodule", "nodule")
    return pixels, table.assign(patient_id=rows // 6, file=[f"{row}.png" for row in rows])


def shows_a(images):
    return column(images, 0)


def test_subgroups_and_error_rates_come_from_any_column_and_follow_their_rows(tmp_path):
    pixels, table = clinic()
    table.to_csv(tmp_path / "t.csv", index=False)  # long enough for the reader to drop unused columns
    rows = np.random.default_rng(0).permutation(120)[:90]
    photos = cg.encode(model(), pixels, tmp_path / "t.csv", key=KEY)
    photos = jax.jit(lambda samples: samples[rows])(cg.counterfactual(model(), photos, {"a": 1}))
    kept = table.iloc[rows].fillna({"site": "missing"})
    result = cg.audit(model(), shows_a, "c", samples=photos, by=["Site", "ward"], target="ill")
    assert result.individuals.site.tolist() == kept.site.tolist() and "file" not in result.individuals
    for (site, ward), members in kept.groupby(["site", "ward"]):
        rates = result.rates.loc[site, ward]
        assert rates.rate.tolist() == ([0, 0, 1] if site == "=east" else [1, 1, 0])
        assert rates.n.tolist() == [len(members), sum(members.ill == "yes"), sum(members.ill == "no")]
        assert rates.people["accuracy"] == members.patient_id.nunique()
    assert "false_positive_rate" in repr(result)


@pytest.mark.slow
def test_a_measurement_is_split_at_quartiles_and_the_rates_count_patients():
    pixels, table = clinic()
    photos = cg.encode(model(), pixels, table, key=KEY)
    result = cg.audit(model(), shows_a, "c", samples=photos, by="weight_kg", target="mass")
    assert result.n.xs("total", level=1).tolist() == [25, 25, 25, 25, 20]
    accuracy = cg.audit(model(), shows_a, "c", samples=photos, target={"findings": "nodule"}).rates.loc["accuracy"]
    assert accuracy.tolist() == pytest.approx([0, 0, 1 - 0.025 ** (1 / 20), 120, 20])


def test_a_label_that_the_model_filled_in_is_no_truth():
    pixels, labels = photographs(40)
    photos = cg.encode(model(), pixels, labels.assign(a=(1 - labels.a).where(labels.index < 30)).drop(columns="b"))
    accuracy = cg.audit(model(), shows_a, "c", samples=photos, target="a").rates.loc["accuracy"]
    assert (accuracy.rate, accuracy.n) == (0, 30)
    with pytest.raises(cg.QueryError, match="No photograph was given a value of b"):
        cg.audit(model(), shows_a, "c", samples=photos, target="b")


def test_the_rates_of_drawn_people_are_those_of_their_own_images():
    result = cg.audit(model(), shows_a, "a", by="a", target="a", n=256)
    np.testing.assert_array_equal(result.rates.rate, [1, np.nan, 0, 1, 1, np.nan])
    assert "generated images" in result.attrs["limits"]


@pytest.mark.slow
def test_photographs_with_different_tables_can_be_joined():
    pixels, table = clinic(12)
    parts = [cg.encode(model(), pixels, known, key=KEY) for known in (table, None)]
    joined = jax.tree.map(lambda *arrays: np.concatenate(arrays), *parts)
    sizes = cg.audit(model(), shows_a, "c", samples=joined, by="ward").n.xs("total", level=1)
    assert sizes.to_dict() == {7: 6, 8: 6, "missing": 12}


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"by": "sight"}, "did you mean 'site'"),
        ({"by": "site", "samples": None}, "photographs with their table"),
        ({"target": "site"}, "name the one that means yes"),
        ({"target": {"site": "Zurich"}}, "did you mean 'Zürich'"),
        ({"target": ["a", "b"]}, "give one name"),
        ({"target": "ill"}, "give threshold="),
    ],
)
def test_subgroups_and_targets_that_cannot_work_are_named(options, words):
    photos = cg.encode(model(), *clinic(12), key=KEY)
    with pytest.raises(cg.QueryError, match=words):
        cg.audit(model(), lambda images: logit(images) + 50, "a", **{"samples": photos} | options)


def test_a_rate_among_few_patients_has_an_interval_that_covers():
    """Five patients have 20 films each, and their own rates vary around a half."""
    rng = np.random.default_rng(0)
    groups = np.arange(100) // 20
    low, high = np.transpose([rate_interval(rng.random(100) < rng.beta(2, 2, 5)[groups], groups) for _ in range(300)])
    assert np.mean((low < 0.5) & (high > 0.5)) > 0.9


@pytest.mark.slow
def test_the_command_gives_rates_by_any_column(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    cg.save(model(), "model")
    pixels, table = clinic()
    for name, photo in zip(table.file, pixels, strict=True):
        Image.fromarray(photo[..., 0]).save(name)
    table.to_csv("t.csv", index=False)
    images = Images(pixels[::-1], np.arange(120)[::-1], np.arange(120) < 50, "")
    dataset = Dataset(CONTROLLER.labels, np.float32(table[list(CONTROLLER.graph.names)]), images, "", {})
    monkeypatch.setattr("causalgan_jax.pipeline.run_dataset", lambda _: dataset)
    monkeypatch.setattr(RunFolder, "config", lambda _: from_flat({"data.labels": "t.csv"}))
    words = f"audit --workdir=model --image_model={__name__}:Stripes --classifier={__name__}:shows_a --label=a --n=40"
    for out, flags in enumerate(("--image=. --table=t.csv --target=ill", "--held_out --target=ill=yes")):
        assert main(shlex.split(f"{words} {flags} --by=site --paths --out=found{out}")) == 0
        rates = pd.read_csv(f"found{out}/rates.csv").query("measure == 'accuracy'")
        assert dict(zip(rates.site, rates.rate, strict=True)) == {"'=east": 0, "Zürich": 1, "missing": 1}
        assert "through b" in pd.read_csv(f"found{out}/audit.csv").path.tolist()
    assert main(shlex.split(f"{words} --held_out --by=sight")) == 1 and "'site'" in capsys.readouterr().err
