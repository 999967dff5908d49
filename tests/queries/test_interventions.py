"""Distributions, functions, cut edges, held labels and sets, against sums over a known model's tables."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from known_models import conditional_table, random_model

import causalgan_jax as cg
from causalgan_jax.labels.kinds import Categorical

MODEL = random_model("a -> m -> y <- a", seed=3, kinds=[Categorical("m", (0, 1, 2))])
A = conditional_table(MODEL, "a")[:, 0]  # P(a), [a]
M = conditional_table(MODEL, "m").T  # P(m), [a, m]
Y = conditional_table(MODEL, "y")[1].reshape(2, 3)  # P(y = 1), [a, m]


@pytest.mark.parametrize(
    ("question", "truth"),
    [
        ({"do": {"a": {0: 0.3, 1: 0.7}}}, np.einsum("a,am,am", [0.3, 0.7], M, Y)),
        ({"do": {"m": lambda natural: min(natural + 1, 2)}}, np.einsum("a,am,am", A, M, Y[:, [1, 2, 2]])),
        ({"cut": ["a -> y"], "given": {"a": 1}}, np.einsum("m,b,bm", M[1], A, Y)),
        ({"do": {"a": 1}, "hold": ["m"]}, np.einsum("a,am,m", A, M, Y[1])),
        ({"given": {"m": {0, 2}}}, (A @ (M * Y))[[0, 2]].sum() / (A @ M)[[0, 2]].sum()),
    ],
    ids=["distribution", "function", "cut", "hold", "set"],
)
def test_probabilities_are_exact_and_samples_and_counterfactuals_agree(question, truth):
    assert cg.probability(MODEL, {"y": 1}, **question) == pytest.approx(truth, abs=1e-5)
    assert cg.sample(MODEL, n=20_000, **question).labels["y"].mean() == pytest.approx(truth, abs=0.012)
    before = cg.sample(MODEL, given=question.get("given"), n=20_000)
    paths = {key: question[key] for key in ("cut", "hold") if key in question}
    after = cg.counterfactual(MODEL, before, question.get("do", {}), **paths)
    assert after.labels["y"].mean() == pytest.approx(truth, abs=0.012)
    assert "hold" not in question or (after.labels["m"] == before.labels["m"]).all()


def test_draws_are_independent_even_if_one_key_serves_the_sampler_and_each_counterfactual():
    key = jax.random.key(0)
    coin = {0: 0.5, 1: 0.5}
    people = cg.sample(MODEL, {"a": coin}, n=20_000, key=key)
    first = cg.counterfactual(MODEL, people, {"a": coin}, key=key)
    second = cg.counterfactual(MODEL, first, {"y": coin}, key=key)
    correlations = np.corrcoef([people.labels["a"], second.labels["a"], second.labels["y"]])
    np.testing.assert_allclose(correlations, np.eye(3), atol=0.03)


def test_a_counterfactual_under_jit_draws_as_it_does_outside():
    def ask(people, share, key):
        return cg.counterfactual(MODEL, people, {"a": {0: 1 - share, 1: share}}, key=key).codes

    arguments = cg.sample(MODEL), 0.25, jax.random.key(0)
    np.testing.assert_array_equal(jax.jit(ask)(*arguments), ask(*arguments))


@pytest.mark.parametrize("seed", range(3))
def test_exact_answers_agree_with_plain_sampling_where_hidden_nodes_follow_their_effects(seed):
    kinds = [Categorical("w", (0, 1, 2))]
    model = random_model("w -> z -> x -> y -> v <- z, w <-> x, w <-> y", seed=seed, kinds=kinds, strength=0.7)
    table = cg.sample(model, n=60_000).to_dataframe()
    value = int(table.v.mode()[0])
    for name in "wzxy":
        counted = (table[name][table.v == value] == 1).mean()
        assert cg.probability(model, {name: 1}, given={"v": value}) == pytest.approx(counted, abs=0.01)


def test_samplers_take_a_value_for_each_row():
    values = np.arange(6000) % 3
    assert (cg.intervene(MODEL, {"m": values}, n=len(values)).labels["m"] == values).all()
    seen = cg.condition(MODEL, {"m": values}, n=len(values)).to_dataframe()
    np.testing.assert_allclose(seen.groupby("m").a.mean(), A[1] * M[1] / (A @ M), atol=0.04)


@pytest.mark.parametrize(
    ("question", "words"),
    [
        ({"do": {"a": {0: 0.5, 1: 0.2}}}, "add up to 1"),
        ({"do": {"m": lambda natural: natural + 1}}, "m cannot be 3"),
        ({"cut": ["y -> a"]}, "no edge y -> a"),
        ({"do": {"a": 1}, "hold": ["a"]}, "both set and held"),
    ],
)
def test_mistakes(question, words):
    with pytest.raises(cg.QueryError, match=words):
        cg.sample(MODEL, **question)


def test_a_confounded_effect_is_refused_by_name():
    model = random_model("x -> y, x <-> y")
    with pytest.raises(cg.QueryError, match="x and y share a hidden cause"):
        cg.probability(model, {"y": 1}, do={"x": 1})
    assert cg.probability(model, {"x": 1}, do={"y": 1}) == pytest.approx(cg.probability(model, {"x": 1}))


@pytest.mark.parametrize("by_sampler", [True, False])
def test_a_function_stays_in_force_as_a_function(by_sampler):
    def raised(natural):
        return min(natural + 1, 2)

    if by_sampler:
        people = cg.sample(MODEL, {"m": raised}, n=20_000)
    else:
        people = cg.counterfactual(MODEL, cg.sample(MODEL, n=20_000), {"m": raised})
    later = cg.counterfactual(MODEL, people, {"a": 1})
    shares = np.bincount(later.labels["m"], minlength=3) / len(later)
    assert abs(M[1, 0] - A @ M[:, 0]) > 0.04
    np.testing.assert_allclose(shares, [0, M[1, 0], M[1, 1] + M[1, 2]], atol=0.012)
    np.testing.assert_array_equal(cg.counterfactual(MODEL, later, {"a": people.labels["a"]}).codes, people.codes)
    assert (cg.counterfactual(MODEL, later, {"m": raised}).labels["m"] == 2).all()
    constant = cg.counterfactual(MODEL, cg.counterfactual(MODEL, later, {"m": 0}), {"m": raised})
    assert (cg.counterfactual(MODEL, constant, {"a": 0}).labels["m"] == 1).all()


def test_samples_are_indexed_like_an_array():
    samples = cg.sample(MODEL, n=8)
    codes = np.asarray(samples.codes)
    np.testing.assert_array_equal(samples[jnp.argmax(jnp.arange(4))].codes, codes[3:4])
    np.testing.assert_array_equal(samples[pd.Series(codes[:, 0] == 1)].codes, codes[codes[:, 0] == 1])
    assert len(samples[[]]) == 0 and "A" in samples.labels and "b" not in samples.labels
    with pytest.raises(IndexError):
        samples[[1, 99]]


def test_render_is_the_generator_and_has_gradients(tiny_model):
    samples = cg.sample(tiny_model, n=4)
    pictures = cg.render(tiny_model, samples.labels, samples.image_noise)
    np.testing.assert_allclose((pictures + 1) * 127.5, samples.images, atol=0.51)

    def brightness(male):
        return cg.render(tiny_model, {**samples.labels, "Male": male}, samples.image_noise).sum()

    assert jax.grad(brightness)(0.5) == pytest.approx(float(brightness(0.6) - brightness(0.4)) / 0.2, rel=0.1)
    assert cg.grid({"a": samples, "b": samples}).height > 1.8 * cg.grid({"a": samples}).height


def test_the_hubs_library_loads_saved_samples_with_their_labels(tiny_model, tmp_path):
    import datasets

    samples = cg.sample(tiny_model, n=5)
    samples.save(tmp_path / "set")
    loaded = datasets.load_dataset(
        "imagefolder", data_dir=str(tmp_path / "set"), cache_dir=str(tmp_path), split="train"
    )
    assert list(loaded["Smiling"]) == samples.labels["Smiling"].tolist()
    np.testing.assert_array_equal([np.asarray(image) for image in loaded["image"]], samples.images)
