"""The model's file, and run folders of every released format."""

import dataclasses
import json
import shutil
from pathlib import Path

import chex
import jax
import numpy as np
import pandas as pd
import pytest
from etils import epath

import causalgan_jax as cg
from causalgan_jax import pipeline
from causalgan_jax.config import SETTINGS
from causalgan_jax.controller.model.network import Controller
from causalgan_jax.graph import read_graph
from causalgan_jax.model import arrays_file
from causalgan_jax.model.file import write_model
from causalgan_jax.model.migrations import FORMAT
from causalgan_jax.model.migrations.header import current_model
from causalgan_jax.queries import rendering
from causalgan_jax.training.run_folder import RunFolder

FIXTURES = Path(__file__).parents[1] / "fixtures"


# A run of each released format, with the event and the condition whose probability `drawn.npz` holds.
RELEASED = {
    "format1": ({"Smiling": 1}, {"Young": 1}),
    "format1_continuous": None,
    "format2": ({"Smiling": 1}, {"Young": 1}),
    "format3": ({"radius": (4, None)}, {"shape": "bar"}),
    "format4": ({"radius": (4, None)}, {"shape": "bar"}),
}


@pytest.mark.parametrize("name", RELEASED)
def test_a_released_run_opens_and_draws_the_same(name):
    model = cg.load(FIXTURES / name / "run")
    with np.load(FIXTURES / name / "drawn.npz") as drawn:
        assert drawn["images"].std() > 10
        images = rendering.draw_images(model, drawn["noise"], drawn["codes"])
        np.testing.assert_allclose(np.asarray(images, int), drawn["images"], atol=1)
        encoded = cg.encode(model, drawn["photos"], key=jax.random.key(0))
        np.testing.assert_allclose(encoded.image_noise, drawn["encoded"], atol=1e-4)
        if "sampled" in drawn:
            sampled = cg.sample(model, n=16, key=jax.random.key(0), images=False)
            np.testing.assert_allclose(sampled.codes, drawn["sampled"], rtol=1e-3)
        if RELEASED[name]:
            event, given = RELEASED[name]
            assert cg.probability(model, event, given=given) == pytest.approx(drawn["chance"], abs=1e-5)


def test_a_released_model_with_a_vae_opens_and_edits_the_same():
    model, key = cg.load(FIXTURES / "format3_vae" / "run"), jax.random.key(0)
    with np.load(FIXTURES / "format3_vae" / "drawn.npz") as drawn:
        images = rendering.draw_images(model, drawn["noise"], drawn["codes"])
        np.testing.assert_allclose(np.asarray(images, int), drawn["images"], atol=1)
        encoded = cg.encode(model, drawn["photos"], key=key)
        np.testing.assert_allclose(encoded.image_noise, drawn["encoded"], atol=1e-3)
        edited = np.asarray(cg.counterfactual(model, encoded, {"radius": 6.0, "framed": 1}, key=key).images, int)
        assert np.abs(edited - drawn["photos"]).max() > 100
        np.testing.assert_allclose(edited, drawn["edited"], atol=2)


def data_of(name):
    """The arguments of `train` for a run that was trained from memory."""
    if not (FIXTURES / name / "labels.csv").exists():
        return {}
    with np.load(FIXTURES / name / "images.npz") as arrays:
        return {"labels": pd.read_csv(FIXTURES / name / "labels.csv"), "images": arrays["images"]}


@pytest.mark.filterwarnings("ignore::causalgan_jax.CausalGanWarning")
@pytest.mark.parametrize(
    "name",
    [name if name == "format2" else pytest.param(name, marks=pytest.mark.slow) for name in RELEASED],
)
def test_a_released_run_trains_on(name, tmp_path):
    folder = shutil.copytree(FIXTURES / name / "run", tmp_path / "run")
    stored = RunFolder(folder).config()
    model, config, data = cg.load(folder), RunFolder(folder).config(), data_of(name)
    unset_in_formats_1_and_2 = "data.fit", "data.group", "data.types"
    for key in unset_in_formats_1_and_2 if name < "format3" else ():
        config.update_from_flattened_dict({key: SETTINGS[key].default})  # as in the command that began it
    config.gan.network = None
    chex.assert_trees_all_equal(cg.train(config, folder, **data).image_weights, model.image_weights)
    before = RunFolder(folder).checkpoints("gan").latest_arrays()
    config.gan.steps, config.gan.learning_rate, config.encoder.steps = 8, None, 0
    longer = cg.train(config, folder, **data)
    assert longer.can_edit
    chex.assert_trees_all_equal(longer.controller_params, model.controller_params)
    assert (longer.labels, longer.image_model.generator) == (model.labels, model.image_model.generator)
    after = RunFolder(folder).checkpoints("gan").latest_arrays()
    moved = [np.abs(after[path] - before[path]).max() for path in after if path.startswith("generator.params.")]
    assert 0 < max(moved) < 0.02  # two small steps from the stored weights
    assert RunFolder(folder).checkpoints("gan").steps() == [6, 8]
    assert json.loads((folder / "run.json").read_text())["format"] == FORMAT
    now = RunFolder(folder).config()
    assert (now.data, now.controller) == (stored.data, stored.controller)
    config.gan.recipe, config.data.flip = "paper", not stored.data.flip
    with pytest.raises(cg.RunError, match=r"data\.flip was .* gan\.recipe was local and is paper"):
        cg.train(config, folder, **data)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:3 of 240 rows lack a value")
def test_a_damaged_encoder_is_trained_again(tmp_path):
    folder = shutil.copytree(FIXTURES / "format3" / "run", tmp_path / "run")
    for path in (folder / "checkpoints").glob("encoder*/*/d/*"):
        path.write_bytes(b"")
    with pytest.warns(cg.CausalGanWarning, match="training that stage again"):
        assert cg.train(RunFolder(folder).config(), folder, **data_of("format3")).can_edit


def test_a_run_that_left_out_incomplete_rows_still_refuses_a_changed_table(tmp_path):
    folder = shutil.copytree(FIXTURES / "format1_continuous" / "run", tmp_path / "run")
    data = data_of("format1_continuous")
    data["labels"].loc[0, "radius"] += 1
    with pytest.warns(cg.CausalGanWarning), pytest.raises(cg.RunError, match="labels were 237 rows"):
        cg.train(RunFolder(folder).config(), folder, **data)


@pytest.mark.filterwarnings("ignore::causalgan_jax.CausalGanWarning")
def test_such_a_run_still_accepts_its_images_after_a_start_without_them(tmp_path):
    run = RunFolder(shutil.copytree(FIXTURES / "format1_continuous" / "run", tmp_path / "run"))
    config, graph = run.config(), run.model().graph
    dataset = pipeline.prepare(config, graph, **data_of("format1_continuous"), run=run)
    with run.claimed(config, graph, dataclasses.replace(dataset, images=None)):
        run.require_same_data(dataset)


def test_a_format_2_run_notices_that_other_rows_would_be_fitted(tmp_path):
    folder = shutil.copytree(FIXTURES / "format2" / "run", tmp_path / "run")
    record = json.loads((folder / "run.json").read_text())
    record["config"] |= {"controller.rows": "train", "gan.steps": 0}  # it was in fact fitted to all 8,000 rows
    (folder / "run.json").write_text(json.dumps(record))
    run = RunFolder(folder)
    dataset = pipeline.prepare(run.config(), cg.load(folder).graph, run=run)
    run.require_same_data(dataclasses.replace(dataset, held_out=None))
    with pytest.raises(cg.RunError, match="rows to fit were 8,000, and are 7,000 others"):
        run.require_same_data(dataset)


def test_the_rows_in_a_format_2_file_say_which_categories_are_rare():
    arrays, header = arrays_file.read_arrays(epath.Path(FIXTURES / "format2" / "run" / "model.safetensors"))
    assert not any(rare.codes for rare in cg.load(FIXTURES / "format2" / "run").support.rare)
    combinations = np.zeros((2, len(header["labels"])), np.float32)
    combinations[1] = 1
    arrays["support"] = {"combinations": combinations, "counts": np.array([10, 9])}
    assert set(current_model(arrays, header)[0]["support"]["rare"]) == {((1,), True)}


@pytest.mark.filterwarnings("ignore:3 of 240 rows lack a value")
def test_a_format_3_run_is_not_stopped_by_a_column_that_its_release_ignored(tmp_path):
    run = RunFolder(shutil.copytree(FIXTURES / "format3" / "run", tmp_path / "run"))
    table = data_of("format3")["labels"].assign(sampling_weight=np.arange(240) % 7 + 0.5)
    config, graph = run.config(), run.model().graph
    config.data.weight = ""  # as in the command that began it
    config.gan.steps = 0
    run.require_same_data(pipeline.prepare(pipeline.configured(config, graph, run), graph, table, run=run))
    config.data.weight = "sampling_weight"
    with pytest.raises(cg.RunError, match="the weights were none"):
        run.require_same_data(pipeline.prepare(pipeline.configured(config, graph, run), graph, table, run=run))


@pytest.mark.filterwarnings("ignore:3 of 240 rows lack a value")
def test_an_earlier_run_accepts_other_pixels_only_from_files_that_are_now_decoded_otherwise():
    run = RunFolder(FIXTURES / "format3" / "run")
    dataset = pipeline.prepare(run.config(), run.model().graph, **data_of("format3"), run=run)

    def with_images(name, count=240):
        kept = {key: getattr(dataset.images, key)[:count] for key in ("pixels", "rows", "held_out")}
        images = dataclasses.replace(dataset.images, fingerprint="other", names=[name] * count, **kept)
        return dataclasses.replace(dataset, images=images)

    run.require_same_data(with_images("scan.dcm"))
    for changed in (with_images("photo.JPG"), with_images("scan.dcm", 239)):
        with pytest.raises(cg.RunError, match="the images were 240"):
            run.require_same_data(changed)


def test_a_newer_format_is_refused(config, tiny_run, tiny_model, tmp_path, monkeypatch):
    run = shutil.copytree(tiny_run, tmp_path / "run")
    record = json.loads((run / "run.json").read_text())
    (run / "run.json").write_text(json.dumps(record | {"format": 99}))
    with monkeypatch.context() as patch:
        patch.setattr(arrays_file, "FORMAT", 99)
        write_model(tiny_model, epath.Path(run))
    for attempt in (lambda: cg.load(run), lambda: cg.train(config, run)):
        with pytest.raises(cg.RunError, match=r"format 99.*upgrade"):
            attempt()


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[: len(data) // 2] + bytes(4096) + data[len(data) // 2 + 4096 :],
        lambda data: data.replace(b"Mustache", b"Mustacha", 1),
        lambda data: data.replace(b"sha256", b"sha257"),
    ],
    ids=["zeros in the weights", "a letter in the header", "no checksum"],
)
def test_damage_that_keeps_the_length_is_noticed(tiny_run, tmp_path, damage):
    (tmp_path / "model.safetensors").write_bytes(damage((tiny_run / "model.safetensors").read_bytes()))
    with pytest.raises(cg.RunError, match="checksum does not match"):
        cg.load(tmp_path)


def test_the_generator_keeps_its_labels_under_a_graph_in_another_order(tmp_path):
    model = cg.load(FIXTURES / "format1" / "run")
    graph = read_graph(" -> ".join(reversed(model.graph.names)))
    controller = Controller(graph, model.labels[::-1], 2)
    cg.save(model.replace(controller=controller, controller_params=controller.init(jax.random.key(0))), tmp_path)
    reordered, samples = cg.load(tmp_path), cg.sample(model, n=8)
    assert reordered.image_model.generator.labels == model.labels == reordered.labels[::-1]
    drawn = rendering.draw_images(reordered, samples.image_noise, samples.codes[:, ::-1])
    np.testing.assert_allclose(np.asarray(drawn, int), samples.images, atol=1)
    ours, theirs = (cg.encode(each, samples.images, {"Male": 1, "Young": 0}) for each in (reordered, model))
    np.testing.assert_array_equal(ours.codes[:, ::-1], theirs.codes)
    np.testing.assert_allclose(ours.image_noise, theirs.image_noise, atol=1e-4)
