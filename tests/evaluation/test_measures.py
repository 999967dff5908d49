"""The image measures, on stand-in networks that write labels as stripes and read them back."""

import dataclasses
import types

import jax
import numpy as np
import pytest
from stripes import JUDGE, LABELS, SCALE, Painter, read, stereotype, striped_dataset, striped_model

import causalgan_jax as cg
from causalgan_jax import pipeline
from causalgan_jax.arrays.shapes import to_pictures
from causalgan_jax.data import demo
from causalgan_jax.data.dataset import Dataset, Images
from causalgan_jax.evaluation.images.edits import editing, true_counterfactuals
from causalgan_jax.evaluation.images.obedience import locality, obedience
from causalgan_jax.evaluation.images.real_images import RealImages, thumbnails
from causalgan_jax.evaluation.images.realism import references
from causalgan_jax.evaluation.images.unseen import unseen_combinations
from causalgan_jax.evaluation.images.variety import nearest_training_images, variety
from causalgan_jax.evaluation.judge import scores
from causalgan_jax.evaluation.judge.training import JUDGE_FILE, obtain_judge
from causalgan_jax.evaluation.judge.transfer import transfer
from causalgan_jax.graph import read_graph
from causalgan_jax.training.loop import Loop
from causalgan_jax.training.run_folder import RunFolder


@pytest.fixture(scope="module")
def dataset():
    return striped_dataset()


@pytest.fixture(scope="module")
def real(dataset):
    return RealImages.of(dataset)


@pytest.fixture(scope="module")
def perfect():
    return striped_model()


@pytest.fixture(scope="module")
def biased():
    return striped_model(distort=stereotype)


def test_scores_against_counts():
    truth = np.array([0, 0, 0, 0, 1, 1])
    seen = np.array([0, 0, 1, 1, 1, 1])
    assert scores.balanced(LABELS[0], truth, seen) == ("agreement", (2 / 4 + 2 / 2) / 2)
    assert scores.f1(LABELS[0], truth, seen) == ("f1", pytest.approx(2 / (4 / 2 + 2 / 2)))
    truth = np.array([0, 0, 0, 1, 2])
    seen = np.array([0, 0, 1, 1, 0])
    assert scores.balanced(LABELS[3], truth, seen) == ("agreement", pytest.approx((2 / 3 + 1 + 0) / 3))
    assert scores.f1(LABELS[3], truth, seen) == ("f1", pytest.approx((2 / 3 + 2 / 3 + 0) / 3))


def test_a_score_that_no_row_defines_is_none():
    assert scores.balanced(LABELS[0], np.zeros(5), np.zeros(5)) == ("agreement", None)
    assert scores.f1(LABELS[0], np.zeros(5), np.zeros(5)) == ("f1", None)


def test_obedience_finds_the_label_that_is_drawn_wrongly(biased, real):
    result = obedience(biased, read, real, per_label=600, max_real=100).numbers["labels"]
    perfect = {"measure": "agreement", "generated": 1, "real": 1, "skill": 1, "skill_real": 1}
    assert result["a"] == result["site"] == perfect
    # b=0 is always drawn, and b=1 for the half that has a.
    assert result["b"]["generated"] == pytest.approx(0.75, abs=0.04) and result["b"]["real"] == 1
    assert result["dose"]["measure"] == "error"
    assert result["dose"]["generated"] == pytest.approx(5, abs=0.2) and result["dose"]["real"] < 0.2


def test_unseen_combinations_and_their_controls(perfect, biased, dataset):
    def rates(model, judge):
        (entry,) = unseen_combinations(model, judge, dataset.codes, n=32).numbers["combinations"]
        assert (entry["combination"], entry["rows"], entry["control"]) == ("a=0 with b=1", 0, "a=0, b=0")
        return entry["seen"], entry["seen_in_control"]

    assert rates(perfect, read) == (1, 0)
    assert rates(biased, read) == (0, 0)
    assert rates(perfect, lambda pixels: np.maximum(read(pixels), [0, 1, 0, 0])) == (1, 1)


@pytest.mark.parametrize("spread", [1, 0.5])
def test_variety_is_the_spread_of_the_noise(perfect, real, spread):
    model = perfect.replace(image_model=Painter(spread=spread))
    result = variety(model, real, references(real, thumbnails, 300)[0], thumbnails, pairs=200).numbers
    assert result["ratio"] == pytest.approx(spread, rel=0.05)


@pytest.mark.parametrize("has_split", [True, False])
def test_mirrored_copies_are_at_distance_zero_and_real_images_are_not(dataset, has_split):
    held_out = dataset.images.held_out & has_split
    real = RealImages.of(dataclasses.replace(dataset, images=dataclasses.replace(dataset.images, held_out=held_out)))
    assert len(real.held_out) == (100 if has_split else 60) and not set(real.held_out) & set(real.training)
    originals = real.pixels[:40]
    numbers, (sheet,), _ = nearest_training_images(originals[:, :, ::-1], real, flip=True, max_searched=1000)
    assert numbers["generated"]["median"] == 0 and numbers["real"]["least"] > 5
    np.testing.assert_array_equal(sheet[0][1][:, :, ::-1], sheet[1][1])
    unflipped = nearest_training_images(originals[:, :, ::-1], real, flip=False, max_searched=1000)
    assert unflipped.numbers["generated"]["least"] > 5


def test_thumbnail_distances_are_in_pixel_levels():
    dark, light = thumbnails(np.full((2, 50, 50, 3), [[[[10]]], [[[17]]]], np.uint8))
    assert np.linalg.norm(dark - light) == pytest.approx(7, rel=1e-4)


def test_locality_finds_each_labels_stripe_and_a_label_that_tints_everything(perfect, biased):
    result = locality(perfect.replace(image_model=Painter(tint=0.1)), read, n=64)
    a, b = (result.numbers["labels"][name] for name in "ab")
    assert b == pytest.approx(
        {"change": 127.5 / SCALE / 16, "concentration": 1, "change_elsewhere": 0, "seen": 1, "seen_in_control": 0},
        abs=0.06,
    )
    assert a["change_elsewhere"] == pytest.approx(12.75, abs=0.3)
    assert a["concentration"] == pytest.approx((0.1 * 4 + 1 / SCALE) / (0.1 * 16 + 1 / SCALE), abs=0.01)
    assert result.sheets[0][1][1][0].sum((1, 2)).argmax() == 1
    assert locality(biased, read, n=64).numbers["labels"]["b"]["seen"] < 0.9


def test_on_the_demo_an_edit_that_does_nothing_is_as_far_from_the_truth_as_no_edit(tiny_model):
    variables = tiny_model.image_weights["generator"]
    variables = variables | {"params": jax.tree.map(np.zeros_like, variables["params"])}
    blank = tiny_model.replace(image_weights={"generator": variables})
    result = true_counterfactuals(blank, n=16).numbers["labels"]
    labels, looks = demo.demo_people(16, seed=demo.SEED + 1)
    pair = [demo.draw_faces(labels | {"Smiling": np.full(16, value)}, looks, 16).astype(int) for value in (0, 1)]
    distance = pytest.approx(np.abs(pair[0] - pair[1]).mean())
    assert result["Smiling"] == {"edited": distance, "untouched": distance}


def test_a_perfect_editor_scores_perfectly(perfect, real):
    result = editing(perfect, read, real, n=24).numbers
    assert [result["labels"][name]["edited"] for name in ("a", "b", "site")] == [1, 1, 1]
    assert result["labels"]["dose"]["edited"] < 0.3
    assert result["others_changed"] == 0 and result["reversibility"] < 0.1 and result["composition_10"] < 0.1
    assert result["labels"]["b"]["change"] == pytest.approx(127.5 / SCALE / 16, abs=1 / 16)


def test_an_encoder_that_loses_the_individual_is_caught(perfect, real):
    result = editing(perfect.replace(image_model=Painter(recall=0)), read, real, n=24).numbers
    # Ten of the 16 rows hold the latent, which is standard normal.
    lost = pytest.approx(10 / 16 * 127.5 / SCALE * (2 / np.pi) ** 0.5, rel=0.1)
    assert result["composition_1"] == lost and result["reversibility"] == lost


def test_an_editor_that_ties_two_labels_is_caught(biased, real):
    result = editing(biased, read, real, n=24).numbers["labels"]
    assert result["a"]["others_changed"] > 0.05 and result["b"]["edited"] < 0.8 and result["b"]["real"] == 1


def test_undoing_starts_from_pixels(perfect, real):
    # A bold painter overwrites detail, which an undo within the same Samples would get back.
    grain = np.random.default_rng(0).integers(-20, 21, real.pixels.shape)
    grainy = real._replace(pixels=(real.pixels + grain).clip(0, 255).astype(np.uint8))
    assert editing(perfect, read, grainy, n=24).numbers["labels"]["site"]["reversibility"] > 1


def test_a_classifier_learns_nothing_from_a_mark_that_real_images_lack(real):
    # Doses are drawn the wrong way round, which is as easy to read, and is no use on real images.
    model = striped_model(distort=lambda features: features.at[:, 2].multiply(-1))
    result = transfer(model, JUDGE, real, flip=False, max_real=100).numbers["labels"]
    assert result["site"]["generated"] > 0.95 and result["dose"]["skill"] < -0.5 and result["dose"]["skill_real"] > 0.95


def test_the_judge_learns_what_is_visible_from_training_images_and_is_kept(config, dataset, tmp_path):
    # b now follows a, and has no stripe. The held-out rows, most of the data, have a the wrong way round.
    rng = np.random.default_rng(0)
    codes = dataset.codes.copy()
    pixels = dataset.images.pixels.copy()
    codes[:, 1] = np.logical_xor(codes[:, 0], rng.random(600) < 0.05)
    pixels[:, 1] = 0
    pixels[:, 0] = 255 * codes[:, :1, None]
    pixels[:, 2:] = 0
    held_out = np.arange(600) >= 250
    truth = codes[:, 0].copy()
    codes[held_out, 0] = 1 - truth[held_out]
    data = Dataset(LABELS, codes, Images(pixels, np.arange(600), held_out, "one"), "one", {})
    run = RunFolder(tmp_path)
    loop = Loop(0, 1000, 100)
    judge = obtain_judge(config, data, 100, run, loop)
    assert np.mean(judge.read(pixels)[:, 0] == truth) > 0.95
    # An ordinary classifier would give b log-odds of about 3 either way.
    assert np.abs(judge.classifier.apply(judge.params, to_pictures(pixels[:64]))[:, 1]).mean() < 1

    def refuse(job):
        raise AssertionError("trained again")

    idle = types.SimpleNamespace(run=refuse)
    np.testing.assert_array_equal(obtain_judge(config, data, 100, run, idle).read(pixels), judge.read(pixels))
    with pytest.raises(AssertionError, match="trained again"):
        obtain_judge(config, data, 101, run, idle)
    (tmp_path / JUDGE_FILE).write_bytes(b"damaged")
    with pytest.raises(AssertionError, match="trained again"):
        obtain_judge(config, data, 100, run, idle)


@pytest.mark.parametrize("n", [0, 3, 2.5])
def test_too_few_images_are_refused(tmp_path, n):
    with pytest.raises(cg.ConfigError, match="at least 4"):
        cg.evaluate(tmp_path, n=n)


@pytest.mark.slow
def test_the_judge_sees_a_mustache_on_a_truly_drawn_woman_which_the_data_lacks(tmp_path):
    config = cg.get_config("demo")
    config.seed = 3  # without hidden tiles, this seed's judge misses one in ten
    dataset = pipeline.prepare(config, read_graph(config.graph))
    judge = obtain_judge(config, dataset, 1000, RunFolder(tmp_path), Loop(config.seed, 1000, 1000))
    column = [label.name for label in dataset.labels].index("Mustache")
    labels, looks = demo.demo_people(400, seed=7)
    for value in (0, 1):
        women = labels | {"Male": np.zeros(400), "Mustache": np.full(400, value)}
        assert np.mean(judge.read(demo.draw_faces(women, looks, 32))[:, column] == value) > 0.97
