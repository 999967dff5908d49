"""The examples, on the tiny run and with their own training cut short."""

import json
import re
import runpy
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import pandas as pd
import pytest

import causalgan_jax as cg
from causalgan_jax.data.demo import demo_people, draw_faces

EXAMPLES = Path(__file__).parents[1] / "examples"
KEY = jax.random.key(0)


def example(name):
    return SimpleNamespace(**runpy.run_path(str(EXAMPLES / f"{name}.py")))


def test_the_notebook_finds_that_seeing_is_not_doing(tiny_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("runs").mkdir()
    Path("runs/demo").symlink_to(tiny_run)
    monkeypatch.setattr(cg, "train", lambda config, workdir: cg.load(workdir), raising=False)
    names = {}
    for cell in json.loads((EXAMPLES / "seeing_and_doing.ipynb").read_text())["cells"]:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), names)
    np.testing.assert_allclose(names["probabilities"].iloc[0, 2:].astype(float), [0.42, 1, 0.42], atol=0.03)


def test_the_guides_generator_draws_the_true_counterfactual(tiny_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    guide, names = (EXAMPLES.parent / "docs/guides/own-generator.md").read_text(), {"__name__": __name__}
    exec(re.findall(r"(?s)```python\n(.*?)```", guide)[0].replace('"runs/demo"', repr(str(tiny_run))), names)
    men = cg.counterfactual(names["mine"], names["women"], {"Male": 1})
    np.testing.assert_array_equal(men.images, draw_faces(men.labels, names["women"].image_noise, 32))


def test_a_flow_inverts_its_own_samples(tiny_run, tmp_path):
    own = example("flow_matching")
    own.main(tiny_run, tmp_path, 20, own.Flow(shape=(16, 16, 3), width=8, blocks=1))
    model = cg.load(tmp_path, image_models=[own.Flow])
    drawn = cg.sample(model, n=4, key=KEY)
    latent = drawn.image_noise / 8  # so that no pixel is clipped
    pixels = np.round((np.asarray(cg.render(model, drawn.codes, latent)) + 1) * 127.5).astype(np.uint8)
    error = np.abs(cg.encode(model, pixels, drawn.labels).image_noise - latent).mean()
    moved = np.abs(pixels / 127.5 - 1 - np.asarray(latent)).mean()
    assert error < 0.1 * moved  # rounding to 8 bits leaves some error


def test_a_pytorch_module_learns_and_is_saved_whole(tiny_run, tmp_path):
    pytest.importorskip("torch")
    own = example("pytorch_vae")
    direct = own.main(tiny_run, tmp_path, 100).loc["direct"]
    assert direct.change > 1 and direct.observed > 1  # long hair darkens a picture
    model, (labels, looks) = cg.load(tmp_path, image_models=[own.Vae]), demo_people(16, seed=2)
    photos, table = draw_faces(labels, looks, 32), pd.DataFrame(labels)
    scores = cg.score_edits(model, photos, table, predictors={}, features=None, set_labels="Male")
    assert 1 < scores.composition_1["Male"] < 40  # its reconstructions are blurred, but like the photographs


@pytest.mark.slow
def test_the_study_cures_a_shortcut_with_a_perfect_generator(tiny_model, tmp_path):
    class Drawing(cg.ImageModel):
        """The demo's own drawing code, with the looks of a photograph drawn anew."""

        labels, shape, jittable = tiny_model.graph.names, (16, 16, 3), False

        def sample_latent(self, weights, keys):
            return np.random.default_rng(np.asarray(jax.random.key_data(keys)).ravel()).random((len(keys), 9))

        def decode(self, weights, latent, labels):
            return draw_faces(dict(zip(self.labels, labels.T, strict=True)), latent, 16) / np.float32(127.5) - 1

        def abduct(self, weights, images, labels, keys):
            return self.sample_latent(weights, keys)

    labels, looks = demo_people(384, seed=1)
    table = pd.DataFrame(labels)
    table.loc[:255, "Smiling"] = 1 - table.Male[:256]
    photos, model = draw_faces(table, looks, 16), cg.with_generator(tiny_model, Drawing(), {})
    study = example("audit_and_retrain").study
    found = study(model, photos[:256], table[:256], photos[256:], table[256:], tmp_path, seeds=1)["worst group"]
    assert found["real"] < 0.5 < 0.8 < min(found["with samples"], found["with edits"])
