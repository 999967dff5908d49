"""Questions whose answers have pictures."""

import jax
import numpy as np
import pandas as pd
import pytest
from PIL import Image

import causalgan_jax as cg
from causalgan_jax.data import demo
from causalgan_jax.queries import rendering
from causalgan_jax.queries.counterfactuals import describe_changes

KEY = jax.random.key(0)


@pytest.fixture(scope="module")
def tiny_model(tiny_run):
    """With large random weights in the generator, whose own few steps leave it drawing plain grey."""
    model, rng = cg.load(tiny_run), np.random.default_rng(0)
    weights = jax.tree.map(
        lambda w: rng.normal(0, 0.7, w.shape).astype(w.dtype), model.image_weights["generator"]["params"]
    )
    return model.replace(
        image_weights=model.image_weights | {"generator": model.image_weights["generator"] | {"params": weights}}
    )


@pytest.fixture(scope="module")
def people():
    labels, looks = demo.demo_people(5, seed=7)
    return labels, demo.draw_faces(labels, looks, 16)


def test_two_arguments_give_labels_and_images(tiny_model):
    samples = cg.intervene(tiny_model, {"Male": 1})
    assert (samples.images.shape, samples.images.dtype) == ((64, 16, 16, 3), np.uint8)
    assert samples.labels["Male"].tolist() == [1] * 64
    assert cg.intervene(tiny_model, {"Male": 1}, images=False).images is None


def test_a_sample_does_not_depend_on_the_rest_of_its_batch(tiny_model):
    many = cg.sample(tiny_model, n=70, key=KEY)
    assert len(np.unique(np.asarray(many.images), axis=0)) == 70
    np.testing.assert_array_equal(cg.sample(tiny_model, n=3, key=KEY).images, many.images[:3])
    alone = many[41]
    np.testing.assert_array_equal(rendering.draw_images(tiny_model, alone.image_noise, alone.codes), alone.images)


def test_a_new_n_compiles_nothing(tiny_model, compilations):
    cg.sample(tiny_model, n=5)
    compilations.clear()
    assert len(cg.sample(tiny_model, n=77).labels["Male"]) == 77
    assert compilations == []


def test_images_come_out_under_jit(tiny_model):
    images = jax.jit(lambda params: cg.intervene(params, {"Male": 1}, n=3, key=KEY).images)(tiny_model)
    np.testing.assert_allclose(
        images.astype(int), cg.intervene(tiny_model, {"Male": 1}, n=3, key=KEY).images.astype(int), atol=1
    )


def test_a_counterfactual_changes_the_image_only_where_it_changes_a_label(tiny_model):
    before = cg.sample(tiny_model)
    np.testing.assert_array_equal(cg.counterfactual(tiny_model, before, {}).images, before.images)
    after = cg.counterfactual(tiny_model, before, {"Male": 1})
    np.testing.assert_array_equal((after.images != before.images).any((1, 2, 3)), before.labels["Male"] == 0)
    np.testing.assert_array_equal(after.image_noise, before.image_noise)
    np.testing.assert_array_equal(after.labels["Young"], before.labels["Young"])


def test_a_photograph_survives_an_empty_edit_and_an_edit_undone(tiny_model, people):
    labels, photos = people
    encoded = cg.encode(tiny_model, photos, pd.DataFrame(labels))
    pd.testing.assert_frame_equal(encoded.to_dataframe()[list(labels)], pd.DataFrame(labels), check_dtype=False)
    np.testing.assert_array_equal(cg.counterfactual(tiny_model, encoded, {}).images, photos)
    edited = cg.counterfactual(tiny_model, encoded, {"Male": 1 - labels["Male"]})
    assert (np.asarray(edited.images) != photos).any()
    np.testing.assert_array_equal(cg.counterfactual(tiny_model, edited, {"Male": labels["Male"]}).images, photos)


def test_refinement_improves_the_likeness(tiny_model, people):
    def error(steps):
        encoded = cg.encode(tiny_model, people[1], refine=steps)
        return np.abs(
            rendering.draw_images(tiny_model, encoded.image_noise, encoded.codes) - people[1].astype(float)
        ).mean()

    assert error(20) < error(0)


def test_photographs_of_another_size_are_fitted_and_others_refused(tiny_model):
    assert cg.encode(tiny_model, np.full((1, 50, 40, 1), 9, np.uint8)).images.tolist() == [[[[9] * 3] * 16] * 16]
    with pytest.raises(cg.QueryError, match="uint8"):
        cg.encode(tiny_model, np.zeros((1, 16, 16, 3)))


def test_grey_arrays_are_encoded_as_they_are_trained_on(tiny_model):
    assert cg.encode(tiny_model, np.full((2, 20, 20), 9, np.uint8)).images.tolist() == [[[[9] * 3] * 16] * 16] * 2


def test_edits_keep_their_sources_their_factual_labels_and_their_own_size(tiny_model, tmp_path):
    labels, looks = demo.demo_people(3, seed=7)
    large = [np.asarray(demo.draw_faces(labels, looks, side))[row] for row, side in enumerate((48, 40, 16))]
    Image.fromarray(large[0]).save(tmp_path / "first.png")
    before = cg.encode(tiny_model, iter([tmp_path / "first.png", *large[1:]]), pd.DataFrame(labels))
    after = cg.counterfactual(tiny_model, before, {"Male": 1 - labels["Male"]})
    for photo, same, edited in zip(large, before.at_full_size(tiny_model), after.at_full_size(tiny_model), strict=True):
        np.testing.assert_array_equal(same, photo)
        assert np.shape(edited) == photo.shape and (np.asarray(edited) != photo).any()
    assert after[1].at_full_size(tiny_model)[0].size == (40, 40)
    after.save(tmp_path / "edits")
    table = pd.read_csv(tmp_path / "edits" / "labels.csv")
    assert table.source[0] == str(tmp_path / "first.png")
    assert table.factual_Male.tolist() == labels["Male"].tolist() == (1 - table.Male).tolist()


def test_changes_are_traced_to_their_edges(tiny_model):
    man = cg.condition(tiny_model, {"Mustache": 1}, n=1)
    lines = describe_changes(tiny_model, man, cg.counterfactual(tiny_model, man, {"Male": 0}), {"Male": 0})
    assert lines[:2] == ["Male: 1 to 0, set", "Mustache: 1 to 0, through Male -> Mustache"]


def test_a_notebook_shows_captioned_images(tiny_model):
    page = cg.intervene(tiny_model, {"Male": 1}, n=3)._repr_html_()
    assert page.count("<img") == page.count("do(Male=1)") == 3


def test_a_saved_model_is_one_file_that_draws_the_same(tiny_model, tiny_run, tmp_path):
    cg.save(tiny_model, tmp_path / "shared")
    assert {path.name for path in (tmp_path / "shared").iterdir()} == {"model.safetensors", "README.md"}
    loaded = cg.load(tmp_path / "shared" / "model.safetensors")
    np.testing.assert_array_equal(cg.sample(loaded, key=KEY).images, cg.sample(tiny_model, key=KEY).images)
    with pytest.raises(cg.RunError, match="holds a training run"):
        cg.save(tiny_model, tiny_run)
