"""A user's own image model under the controller. Its images have a closed form."""

import dataclasses

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from known_models import random_model

import causalgan_jax as cg

CONTROLLER = random_model("a -> b, c")
KEY = jax.random.key(0)
WEIGHTS = {"gain": np.float32(0.5), "more": {3: [jnp.ones(2, jnp.bfloat16), (None, 7)]}}


@dataclasses.dataclass(frozen=True)
class Flat(cg.ImageModel):
    """Every pixel is shade + gain * b."""

    labels: tuple = ("b",)
    shape: tuple = (4, 4, 1)
    jittable: bool = True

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
