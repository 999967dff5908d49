"""The editor's parts against closed forms, and the whole of it in a world whose counterfactuals are known."""

import chex
import jax
import numpy as np
import pandas as pd
import pytest

import causalgan_jax as cg
from causalgan_jax.arrays.fields import Fields
from causalgan_jax.generators.editor import effects, losses
from causalgan_jax.generators.editor.groups import Examples, drawn_groups
from causalgan_jax.generators.editor.pairs import real_pairs
from causalgan_jax.generators.editor.terms import MAX_INTERACTIONS, Terms
from causalgan_jax.labels.encoding import Encoding
from causalgan_jax.labels.kinds import Binary, Categorical, Continuous

ROWS = 4000
DOSE = Continuous("dose", 0, 1, -2, 2)
TWO = Binary("a"), Binary("b")


def fields_of(side, displacement=(0, 0), gain=1.0, opacity=0.0, colour=0.0):
    values = np.divide(displacement, side), [np.log(gain)], [opacity], [opacity * colour]
    return Fields(*(np.full((1, side, side, len(value)), value, np.float32) for value in values))


def test_fields_warp_shade_and_paint():
    picture = np.random.default_rng(0).uniform(-1, 1, (1, 8, 8, 1)).astype(np.float32)
    levels = picture / 2 + 0.5

    def edited(**settings):
        return fields_of(8, **settings).applied_to(picture) / 2 + 0.5

    np.testing.assert_allclose(edited(), levels, atol=1e-6)
    np.testing.assert_allclose(edited(displacement=(1, -2))[:, :-1, 2:], levels[:, 1:, :-2], atol=1e-6)
    np.testing.assert_allclose(edited(gain=0.5), levels / 2, atol=1e-6)
    np.testing.assert_allclose(edited(gain=3), 3 * levels / (1 + 2 * levels), atol=1e-6)
    np.testing.assert_allclose(edited(opacity=0.25, colour=0.8), 0.75 * levels + 0.2, atol=1e-6)


def test_a_warp_between_pixels_is_exact_for_a_parabola():
    parabola = np.broadcast_to(np.square(np.arange(8, dtype=np.float32) / 8)[:, None], (1, 8, 8, 1))
    moved = fields_of(8, displacement=(0, 0.3)).applied_to(parabola)
    np.testing.assert_allclose(moved[0, 0, 1:6, 0], np.square((np.arange(1, 6) + 0.3) / 8), atol=1e-6)


def fitted_effect(labels, codes, means, filled=None):
    """A function from old and new labels to the estimated change of features that have these means, and noise."""
    terms = Terms(Encoding(labels))
    features = means[:, None, None, None] + np.random.default_rng(1).normal(0, 0.5, (ROWS, 1, 1, 16))
    design = effects.design_matrix(terms, np.float32(codes if filled is None else filled), ~np.isnan(codes))
    (sums,) = effects.summed(design, ([chunk] for chunk in np.split(features, 4)))
    coefficients = effects.real_effects(terms, design, sums).mean((1, 2, 3))
    return lambda old, new: float(np.diff(np.asarray(terms(np.float32([old, new]))) @ coefficients)[0])


def test_a_real_effect_is_a_curve_that_other_labels_may_change():
    rng = np.random.default_rng(0)
    a = rng.integers(2, size=ROWS)
    dose = (rng.normal(size=ROWS) + a - 0.5).clip(-2, 2)  # confounded with a
    effect = fitted_effect((Binary("a"), DOSE), np.column_stack([a, dose]), np.abs(dose) + 2 * a + a * dose)
    assert effect([0, -1], [0, 1]) == pytest.approx(0, abs=0.06)
    assert effect([0, 0], [0, 1]) == pytest.approx(1, abs=0.06)
    assert effect([1, -1], [1, 1]) == pytest.approx(2, abs=0.06)
    assert effect([0, 0], [1, 1]) == pytest.approx(4, abs=0.06)


def test_a_pair_that_the_data_lacks_gets_the_effect_that_others_get():
    rng = np.random.default_rng(0)
    a = rng.integers(2, size=ROWS)
    b = a * rng.integers(2, size=ROWS)
    means = a + 2.0 * b
    b[np.flatnonzero(a == 0)[:8]] = 1  # the few rows with the pair are mislabelled
    assert fitted_effect(TWO, np.column_stack([a, b]), means)([0, 0], [0, 1]) == pytest.approx(2, abs=0.06)


def test_what_two_tied_labels_share_is_left_to_the_cause():
    a = np.random.default_rng(0).integers(2, size=ROWS)
    effect = fitted_effect(TWO, np.column_stack([a, a]), 1.0 * a)
    assert (effect([0, 0], [1, 0]), effect([0, 0], [0, 1])) == pytest.approx((1, 0), abs=0.1)


def test_gaps_do_not_dilute_an_effect_and_noise_gives_none():
    rng = np.random.default_rng(0)
    codes = rng.integers(2, size=(ROWS, 2)).astype(float)
    is_gap = rng.random(codes.shape) < 0.7
    filled = np.where(is_gap, rng.integers(2, size=codes.shape), codes)
    effect = fitted_effect(TWO, np.where(is_gap, np.nan, codes), codes[:, 0], filled)
    assert (effect([0, 0], [1, 0]), effect([0, 0], [0, 1])) == pytest.approx((1, 0), abs=0.08)


def test_the_terms_grow_no_faster_than_the_labels():
    assert Terms(Encoding(tuple(Binary(f"x{number}") for number in range(40)))).count == 40 + MAX_INTERACTIONS


def test_the_loss_estimates_the_mean_changes_distance_whatever_its_scatter():
    rng = np.random.default_rng(0)
    wanted = [np.ones((2000, 2, 2, 1), np.float32)] * 4
    changes = [0.6 * effect + rng.normal(0, 1, effect.shape).astype(np.float32) for effect in wanted[:3]]
    found = jax.jit(losses.effect_losses)([*changes, wanted[3]], wanted, np.ones((2000, 1, 1, 1), np.float32))
    scale = 1 + losses.LEAST_SHARE
    assert found.left.mean() == pytest.approx((3 / 3.5 * 0.4**2 + 1.31 * losses.SIZE_WEIGHT) / scale, abs=0.015)
    assert found.strength.mean() == pytest.approx(((losses.WANTED_STRENGTH - 0.6) / scale) ** 2, abs=0.02)


def test_a_group_starts_from_one_value_and_rare_values_are_edited_as_often():
    rng = np.random.default_rng(0)
    codes = np.float32(np.column_stack([rng.random(ROWS) < 0.02, rng.integers(3, size=ROWS)]))
    groups = drawn_groups((Binary("rare"), Categorical("site", ("x", "y", "z"))), codes, seed=0)
    only_rare = ~np.isnan(groups.wanted[:, 0]) & np.isnan(groups.wanted[:, 1])
    old = codes[groups.members[only_rare], 0]
    np.testing.assert_array_equal(old, np.broadcast_to(1 - groups.wanted[only_rare, :1], old.shape))
    assert old.mean() == pytest.approx(0.5, abs=0.03)
    assert 0.02 < (~np.isnan(groups.wanted)).all(1).mean() < 0.35


@pytest.mark.parametrize(("pose", "are_pairs"), [(2, True), (40, False)])
def test_one_persons_images_are_pairs_only_if_the_labels_explain_their_differences(pose, are_pairs):
    rng = np.random.default_rng(0)
    people = np.repeat(np.arange(40), 5)
    codes = np.float32(np.column_stack([people % 2, rng.uniform(-2, 2, 200)]))
    levels = 100 + people + 20 * codes[:, 1]
    pixels = np.uint8((levels[:, None, None, None] + rng.normal(0, pose, (200, 16, 16, 1))).clip(0, 255))
    labels = Binary("a"), DOSE
    groups = drawn_groups(labels, codes, seed=0)
    pairs = real_pairs(Terms(Encoding(labels)), Examples(pixels, np.arange(200), codes, codes, people), groups, seed=0)
    assert (pairs is not None) == are_pairs
    if pairs:
        np.testing.assert_array_equal(people[pairs.partners], people[groups.members])
        np.testing.assert_array_equal(pairs.wanted[pairs.paired], codes[pairs.partners[pairs.paired]])
        assert pairs.paired[np.isnan(groups.wanted[:, 0])].mean() > 0.95
        assert not pairs.paired[np.isnan(groups.wanted[:, 1])].any()  # nobody appears with both values of a


def test_without_its_backbone_a_run_stops_before_it_starts(config, tmp_path, monkeypatch):
    monkeypatch.setattr("causalgan_jax.training.plan.DEFAULT_BACKBONE", "timm/resnet18.a1_in1k")
    config.gan.network = "dcgan"
    config.encoder.network = "editor"
    with pytest.raises(cg.ConfigError, match=r"set encoder\.network=vae"):
        cg.train(config, tmp_path / "run")
    assert not (tmp_path / "run").exists()


def drawn(table, texture):
    """Grey textures. `dose` brightens the upper half, and `site` darkens one part of the lower."""
    side = texture.shape[1]
    rows, columns = np.indices((side, side)) / side
    dose, site = (table[name].to_numpy()[:, None, None] for name in ("dose", "site"))
    is_dark = (rows >= 0.5) & (np.floor(3 * columns) == (site == "y") + 2 * (site == "z"))
    return np.uint8(texture * np.where(rows < 0.5, 1 + 0.2 * dose, 1 - 0.5 * is_dark))[..., None]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::causalgan_jax.CausalGanWarning")
def test_the_editor_finds_true_counterfactuals_despite_gaps(config, resnet_folder, tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"dose": rng.uniform(-2, 2, 600), "site": rng.choice(["x", "y", "z"], 600)})
    textures = rng.uniform(100, 160, (600, 32, 32))
    photos = drawn(table, textures)
    config.graph = "dose, site"
    config.data.update(path="", size=32, flip=False)
    config.gan.update(network="dcgan", steps=1, width=8, batch_size=32, steps_per_call=50, learning_rate=None)
    config.gan.backbone = str(resnet_folder)
    config.encoder.update(network="editor", steps=300)
    with_gaps = table[:560].mask(rng.random((560, 2)) < 0.2)
    cg.save(cg.train(config, tmp_path / "run", labels=with_gaps, images=photos[:560]), tmp_path / "shared")
    model = cg.load(tmp_path / "shared")
    restored = cg.train(config, tmp_path / "run", labels=with_gaps, images=photos[:560])
    chex.assert_trees_all_equal(restored.image_weights, model.image_weights)

    read = cg.encode(model, photos[560:], key=jax.random.key(0)).to_dataframe()
    assert np.mean(read.site.to_numpy() == table.site[560:]) > 0.95
    assert np.abs(read.dose.to_numpy() - table.dose[560:]).mean() < 0.3

    # The model has a third of these photographs' size, and would lose all of their texture.
    large_textures = rng.uniform(-30, 30, (40, 96, 96)) + textures[560:].repeat(3, 1).repeat(3, 2)
    people = cg.encode(model, drawn(table[560:], large_textures), table[560:], refine=1)
    np.testing.assert_allclose(cg.render(model, people.codes, people.image_noise), people.images / 127.5 - 1, atol=1e-5)
    edits = cg.counterfactual(model, people, {"dose": table.dose[:40].to_numpy(), "site": table.site[:40].to_numpy()})
    chex.assert_trees_all_equal_structs(people, edits)
    before, after = (np.float32(samples.at_full_size(model))[..., None] for samples in (people, edits))
    truth = drawn(table[:40], large_textures)
    np.testing.assert_array_equal(before, drawn(table[560:], large_textures))
    left = np.abs(after - truth).mean() / np.abs(before - truth).mean()
    realised = np.sum((after - before) * (truth - before)) / np.square(truth - before).sum()
    assert left < 0.4
    assert 0.75 < realised < 1.25
