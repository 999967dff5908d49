"""A user's own image model under the controller. Its images have a closed form."""

import dataclasses
import json
import shutil

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from known_models import random_model, with_rows
from PIL import Image
from reports import page_of

import causalgan_jax as cg
from causalgan_jax.arrays import chunks
from causalgan_jax.arrays.resizing import converted
from causalgan_jax.data.demo import demo_people, draw_faces
from causalgan_jax.evaluation.own_generator import Resized
from causalgan_jax.report import own_generator

CONTROLLER = random_model("a -> b, c")
KEY = jax.random.key(0)
WEIGHTS = {"gain": np.float32(0.5), "more": {3: [jnp.ones(2, jnp.bfloat16), (None, 7)]}}


@dataclasses.dataclass(frozen=True)
class Flat(cg.ImageModel):
    """Every pixel is shade + gain * b."""

    labels: tuple = ("b",)
    shape: tuple = (4, 4, 1)
    jittable: bool = True
    batch_size: int | None = None

    def sample_latent(self, weights, keys):
        return {"shade": jax.vmap(jax.random.uniform)(keys) - 1}

    def decode(self, weights, latent, labels):
        xp = jnp if self.jittable else np
        return xp.broadcast_to(
            (latent["shade"] + weights["gain"] * labels[:, 0])[:, None, None, None], (len(labels), 4, 4, 1)
        )

    def abduct(self, weights, images, labels, keys):
        return {"shade": images.mean((1, 2, 3)) - weights["gain"] * labels[:, 0]}


@pytest.mark.parametrize("jittable", [True, False])
def test_it_serves_samples_counterfactuals_and_photographs_and_is_saved_whole(jittable, tmp_path):
    cg.save(cg.with_generator(CONTROLLER, Flat(jittable=jittable), WEIGHTS), tmp_path)
    with pytest.raises(cg.RunError, match="pass it in image_models"):
        cg.load(tmp_path)
    model = cg.load(tmp_path, image_models=[Flat])
    chex.assert_trees_all_equal(model.image_weights, WEIGHTS)
    assert model.image_weights["gain"].shape == () and model.image_weights["more"][3][0].dtype == jnp.bfloat16
    before = cg.intervene(model, {"b": 0}, n=5, key=KEY)
    np.testing.assert_allclose(before.images[:, 0, 0, 0], (before.image_noise["shade"] + 1) * 127.5, atol=0.51)
    for people in (before, cg.encode(model, before.images, {"b": 0})):
        after = cg.counterfactual(model, people, {"b": 1})
        np.testing.assert_allclose(after.images.astype(int) - before.images, 63.75, atol=1)
    with pytest.raises(cg.QueryError, match="no read_labels: give b"):
        cg.encode(model, before.images)


def test_only_the_declared_method_refines_a_latent():
    class WithHelper(Flat):
        def refine(self, images):
            raise AssertionError

    class Refining(Flat):
        def refine_latent(self, weights, images, latent, labels, steps):
            return {"shade": latent["shade"] + steps}

    photos = np.zeros((2, 4, 4, 1), np.uint8)
    plain, refining = (cg.with_generator(CONTROLLER, kind(), WEIGHTS) for kind in (WithHelper, Refining))
    assert cg.encode(plain, photos, {"b": 0}).image_noise["shade"].tolist() == [-1, -1]
    assert cg.encode(refining, photos, {"b": 0}, refine=3).image_noise["shade"].tolist() == [2, 2]
    with pytest.raises(cg.QueryError, match="no refine_latent"):
        cg.encode(plain, photos, {"b": 0}, refine=3)


def test_one_that_jax_cannot_trace_says_so_under_jit():
    model = cg.with_generator(CONTROLLER, Flat(jittable=False), WEIGHTS)
    with pytest.raises(cg.QueryError, match="not jittable"):
        jax.jit(lambda key: cg.sample(model, key=key))(KEY)


@pytest.mark.parametrize(
    ("image_model", "gain", "words"),
    [
        (Flat(shape=(8, 8, 1)), 0.5, r"of shape \(32, 8, 8, 1\)"),
        (Flat(), 255.0, "return -1 to 1"),
        (Flat(labels=("z",)), 0.5, "Unknown label 'z'"),
        (Flat(labels=["b"]), 0.5, "not hashable"),
        (Flat(batch_size=0), 0.5, "batch_size is 0"),
        (Flat, 0.5, "pass Mine()"),
    ],
)
def test_mistakes_are_named(image_model, gain, words):
    with pytest.raises(cg.QueryError, match=words):
        cg.with_generator(CONTROLLER, image_model, {"gain": gain})


@dataclasses.dataclass(frozen=True)
class Faulty(Flat):
    """One method adds `fault(values)` to what it returns."""

    method: str = "decode"
    fault: object = None

    def spoiled(self, method, values):
        return values + self.fault(values) if method == self.method else values

    def sample_latent(self, weights, keys):
        return {"shade": self.spoiled("sample_latent", super().sample_latent(weights, keys)["shade"])}

    def decode(self, weights, latent, labels):
        return self.spoiled("decode", super().decode(weights, latent, labels))

    def abduct(self, weights, images, labels, keys):
        return {"shade": self.spoiled("abduct", super().abduct(weights, images, labels, keys)["shade"])}


def noise(size):
    rng = np.random.default_rng(0)
    return lambda values: size * rng.normal(size=values.shape)


def batch_mean(values):
    return -values.mean() / 4


@pytest.mark.parametrize(
    ("method", "fault", "jittable", "words"),
    [
        ("decode", noise(0.02), False, "two results for the same input"),
        ("decode", noise(0.02), True, "on its place"),  # jit draws the noise once, for each place in the batch
        ("decode", batch_mean, False, "depends on the other rows"),
        ("sample_latent", noise(0.02), False, "two results for the same input"),
        ("abduct", noise(0.02), False, "two results for the same input"),
        ("abduct", batch_mean, False, "depends on the other rows"),
    ],
)
def test_fresh_noise_and_batch_statistics_are_refused(method, fault, jittable, words):
    with pytest.raises(cg.QueryError, match=rf"Faulty\.{method} .*{words}"):
        cg.with_generator(CONTROLLER, Faulty(jittable=jittable, method=method, fault=fault), WEIGHTS)


def test_rounding_errors_are_no_fault():
    model = cg.with_generator(CONTROLLER, Faulty(jittable=False, fault=noise(1e-4)), WEIGHTS)
    assert model.can_edit


def test_the_memory_check_counts_latents(monkeypatch):
    model = cg.with_generator(CONTROLLER, Flat(), WEIGHTS)
    monkeypatch.setattr("causalgan_jax.queries.rendering.latent_shapes", lambda _: jax.ShapeDtypeStruct((2**40,), "f4"))
    with pytest.raises(cg.QueryError, match="GiB of memory"):
        cg.sample(model, n=10)


def recording(sizes, **settings):
    class Recording(Flat):
        def decode(self, weights, latent, labels):
            sizes.append(len(labels))
            return super().decode(weights, latent, labels)

    return CONTROLLER.replace(image_model=Recording(**settings), image_weights=WEIGHTS)


@pytest.mark.parametrize(("batch_size", "expected"), [(None, [32, 1]), (16, [16, 16, 1]), (64, [33])])
def test_a_model_outside_jit_decodes_no_more_rows_than_are_asked_for(batch_size, expected):
    sizes = []
    people = cg.intervene(recording(sizes, jittable=False, batch_size=batch_size), {"b": 0}, n=33, key=KEY)
    assert sizes == expected
    np.testing.assert_allclose(people.images[:, 0, 0, 0], (people.image_noise["shade"] + 1) * 127.5, atol=0.51)


def test_a_stated_batch_size_does_not_grow_on_an_accelerator(monkeypatch):
    monkeypatch.setattr(chunks, "accelerators", lambda: jax.local_devices()[:1])
    sizes = []
    assert len(cg.sample(recording(sizes, batch_size=3), n=7, key=KEY).images) == 7
    assert set(sizes) == {3}


def test_batch_statistics_are_refused_in_small_batches_too():
    with pytest.raises(cg.QueryError, match="depends on the other rows"):
        cg.with_generator(CONTROLLER, Faulty(jittable=False, batch_size=2, fault=batch_mean), WEIGHTS)


@pytest.mark.slow
def test_pytorch_weights_in_bfloat16_come_back_as_they_were(tmp_path):
    torch = pytest.importorskip("torch")

    class Torch(Flat):
        def decode(self, weights, latent, labels):
            return super().decode({"gain": weights["weight"][0, 0].float().item()}, latent, labels)

        abduct = cg.ImageModel.abduct

    weights = torch.nn.Linear(3, 2).bfloat16().state_dict(keep_vars=True)
    weights |= {"turned": weights["weight"].T, "scale": torch.tensor(1e30).bfloat16(), "count": torch.tensor(3)}
    model = cg.with_generator(CONTROLLER, Torch(jittable=False), weights)
    cg.save(model, tmp_path)
    loaded = cg.load(tmp_path, image_models=[Torch])
    torch.testing.assert_close(loaded.image_weights, dict(weights), rtol=0, atol=0)
    np.testing.assert_array_equal(loaded.fingerprints, model.fingerprints)


@dataclasses.dataclass(frozen=True)
class Copier(cg.ImageModel):
    """Its latent is the image, which Male brightens. It has twice the side of the stored run."""

    labels: tuple = ("Male",)
    shape: tuple = (32, 32, 3)
    jittable = False

    def sample_latent(self, weights, keys):
        shades = np.asarray(jax.random.key_data(keys))[:, 0] / 2**32 - 1
        return np.broadcast_to(np.float32(shades)[:, None, None, None], (len(keys), *self.shape))

    def decode(self, weights, latent, labels):
        return latent + labels[:, :1, None, None] / 2

    def abduct(self, weights, images, labels, keys):
        return images - labels[:, :1, None, None] / 2


@pytest.fixture(scope="module")
def reading_model(tiny_model):
    """The tiny model with random weights, so that its readings differ from one image to the next."""
    rng = np.random.default_rng(0)
    weights = jax.tree.map(lambda leaf: np.float32(leaf + rng.normal(size=leaf.shape) / 2), tiny_model.image_weights)
    return tiny_model.replace(image_weights=weights)


@pytest.mark.slow
def test_the_runs_model_reads_labels_for_one_that_cannot_and_is_saved_with_it(reading_model, tmp_path):
    # An image of one colour is the same at any size.
    colours = np.random.default_rng(0).integers(256, size=(8, 1, 1, 3), dtype=np.uint8)
    expected = cg.encode(reading_model, np.tile(colours, (1, 16, 16, 1))).codes
    assert len(np.unique(expected, axis=0)) > 1
    twice = cg.with_generator(cg.with_generator(reading_model, Copier(), {}), Copier(), {})
    cg.save(twice, tmp_path)
    assert "also holds the generator" in (tmp_path / "README.md").read_text()
    model, photos = cg.load(tmp_path, image_models=[Copier]), np.tile(colours, (1, 32, 32, 1))
    np.testing.assert_array_equal(cg.encode(model, photos).codes, expected)
    assert cg.encode(model, photos, {"Male": [0, 1] * 4}).labels["Male"].tolist() == [0, 1] * 4


def test_a_reader_that_has_learned_a_rare_value_is_not_saved(tiny_model, tmp_path):
    controller = random_model({name: [] for name in tiny_model.graph.names})
    rows = np.random.default_rng(0).integers(2, size=(200, len(controller.labels)))
    rows[:, controller.graph.names.index("Mustache")] = np.arange(200) < 3
    run = with_rows(controller, rows).replace(
        image_model=tiny_model.image_model, image_weights=tiny_model.image_weights
    )
    with pytest.warns(cg.CausalGanWarning, match="label reader is not saved"):
        cg.save(cg.with_generator(run, Copier(), {}), tmp_path)
    assert cg.load(tmp_path, image_models=[Copier]).reader_weights is None


def test_pictures_are_converted_as_pillow_converts_them():
    (face,) = draw_faces(*demo_people(1, seed=0), 32)
    expected = Image.fromarray(face).convert("L").resize((16, 16), Image.Resampling.LANCZOS)
    grey = converted(face[None] / 127.5 - 1, (16, 16, 1))
    np.testing.assert_allclose((grey[0, :, :, 0] + 1) * 127.5, np.asarray(expected), atol=2)


def test_a_resized_model_makes_the_same_edit():
    resized = Resized(Flat(), ("b",), (8, 8, 3), jittable=True, batch_size=None)
    model = CONTROLLER.replace(image_model=resized, image_weights=WEIGHTS)
    people = cg.encode(model, np.full((2, 8, 8, 3), 100, np.uint8), {"b": 0})
    np.testing.assert_allclose(cg.counterfactual(model, people, {"b": 1}).images, 100 + 63.75, atol=1)


def test_evaluate_refuses_a_model_that_is_not_the_runs_with_another_generator(tiny_run, tiny_model):
    with pytest.raises(cg.RunError, match="no generator of your own"):
        cg.evaluate(tiny_run, params=tiny_model)
    with pytest.raises(cg.RunError, match="other labels than this run"):
        cg.evaluate(tiny_run, params=CONTROLLER.replace(image_model=Flat(), image_weights=WEIGHTS))


def test_a_poor_generator_is_not_told_to_train_the_run_on():
    verdict = {"name": "obedience", "advice": "Train on.", "action": "train_on"}
    metrics = {"subject": {"own_generator": "Flat"}, "run": {"can_edit": True}, "verdicts": [verdict]}
    (adapted,) = own_generator.adapted(metrics)["verdicts"]
    assert "your generator" in adapted["advice"] and not adapted["action"]


@pytest.mark.slow
def test_it_gets_a_report_of_its_own_at_the_size_of_the_runs_images(tiny_run, tmp_path):
    run = shutil.copytree(tiny_run, tmp_path / "run")
    before = {path: path.read_bytes() for path in run.rglob("*") if path.is_file()}
    model = cg.with_generator(cg.load(run), Copier(), {})
    metrics = cg.evaluate(run, params=model, n=16, dinov2=tmp_path)
    changed = {path.name for path, content in before.items() if path.read_bytes() != content}
    assert changed <= {"judge.safetensors", "judge.csv"}
    folder = run / "generators/Copier"
    assert metrics == json.loads((folder / "metrics.json").read_text())
    changes = {name: entry["change"] for name, entry in metrics["locality"]["labels"].items()}
    assert changes == pytest.approx(dict.fromkeys(changes, 0) | {"Male": 63.75}, abs=0.5)
    assert metrics["editing"]["composition_1"] < 1  # a copy, although it is enlarged and reduced again
    page = page_of(folder)
    assert "Copier" in page.find(id="about").text and "gan.steps" not in page.text + json.dumps(metrics)
    assert not page.find(id="curves") and not page.select(".advice")
    assert (folder / "private/real_images.html").exists()
