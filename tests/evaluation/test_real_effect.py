"""The real effect left, on features that are a known function of the labels, plus noise."""

import types

import numpy as np
import pytest
from stripes import LABELS, STRIPES, stereotype, striped_dataset, striped_model

from causalgan_jax.evaluation.images import features
from causalgan_jax.evaluation.images.edited_effects import real_effects
from causalgan_jax.evaluation.images.real_images import RealImages
from causalgan_jax.evaluation.real_effect import Edits, Observed, match_real_effect

DIM = 200
A, B, DOSE, SITE = range(4)


def effects(codes):
    """Each label has axes of its own. The dose acts through a V, which has no linear trend."""
    a, b, dose, site = codes.T
    axes = [a, b, np.abs(dose - 50) / 10, site == 1, site == 2]
    return np.pad(np.stack(axes, axis=1), [(0, 0), (0, DIM - 5)])


def draw_codes(rng, n):
    a = rng.random(n) < 0.5
    b = rng.random(n) < np.where(a, 0.8, 0.2)
    return np.column_stack([a, b, rng.uniform(20, 80, n), rng.integers(3, size=n)]).astype(np.float32)


def observe(n=4000, noise=0.5, draw=draw_codes):
    rng = np.random.default_rng(0)
    codes = draw(rng, n)
    return Observed(3 + effects(codes) + noise * rng.normal(size=(n, DIM)), codes)


def edit(index, *, along=1.0, across=0.0, n=400, noise=0.3):
    """Goes `along` the true change, and `across` it on other axes. All edits also share a mark."""
    rng = np.random.default_rng(1)
    before = draw_codes(rng, n)
    after = before.copy()
    after[:, index] = [1 - before[:, A], 1 - before[:, B], rng.uniform(20, 80, n), (before[:, SITE] + 1) % 3][index]
    truth = effects(after) - effects(before)
    changes = along * truth + across * np.roll(truth, 10, axis=1) + noise * rng.normal(size=truth.shape)
    return Edits(changes + np.eye(DIM)[-1], before, after)


@pytest.fixture(scope="module")
def real():
    return observe()


@pytest.mark.parametrize("index", [A, DOSE, SITE])
def test_left_is_the_hypotenuse_of_what_is_missing_and_what_is_astray(real, index):
    left, realised = match_real_effect(LABELS, index, real, edit(index, along=0.7, across=0.4))
    assert left.value == pytest.approx(0.5, abs=0.05) and realised.value == pytest.approx(0.7, abs=0.05)
    assert left.low < 0.5 < left.high


def test_doing_nothing_leaves_all_and_noise_adds_nothing():
    real = observe(400)
    edits = edit(A, n=64)
    left, realised = match_real_effect(LABELS, A, real, edits._replace(changes=0 * edits.changes))
    assert (left.value, realised.value) == (1, 0)
    # The squared noise of E alone is 0.25 * 200 / 64, so a plain distance would leave over 0.7.
    assert match_real_effect(LABELS, A, real, edits).left.value < 0.45


def test_gaps_that_depend_on_the_labels_cause_no_bias(real):
    codes = real.codes.copy()
    codes[(codes[:, A] == codes[:, B]) & (np.arange(len(codes)) % 2 == 0), B] = np.nan
    match = match_real_effect(LABELS, A, real._replace(codes=codes), edit(A, along=0.5))
    assert match.left.value == pytest.approx(0.5, abs=0.05)


def test_there_is_no_figure_that_the_data_cannot_support():
    def tied(rng, n):
        return draw_codes(rng, n)[:, [A, A, DOSE, SITE]]

    def rare(rng, n):
        return np.column_stack([np.arange(n) < 9, draw_codes(rng, n)[:, 1:]])

    real = observe(400)
    no_effect = real._replace(features=real.features[:, 1:])
    assert match_real_effect(LABELS, A, no_effect, edit(A)._replace(changes=edit(A).changes[:, 1:])) is None
    few_people = real._replace(people=np.arange(400) % 9)
    for data in (observe(400, draw=tied), observe(400, 0, rare), observe(12), few_people):
        assert match_real_effect(LABELS, A, data, edit(A)) is None
    assert match_real_effect(LABELS, A, real, edit(A, n=4)) is None


def test_copies_of_one_persons_image_are_no_evidence_of_an_effect():
    once = observe(60)
    people = np.arange(60).repeat(10)
    copies = Observed(once.features[people, 5:], once.codes[people])
    edits = edit(A)._replace(changes=edit(A).changes[:, 5:])
    assert match_real_effect(LABELS, A, copies, edits) is not None
    assert match_real_effect(LABELS, A, copies._replace(people=people), edits) is None


def test_an_editor_that_fails_only_for_the_unseen_pair_and_labels_with_gaps():
    def measure(real):
        return real_effects(model, lambda x: x[:, :STRIPES, 0, 0] / 32, real, dataset.codes, n=24, max_real=500).numbers

    dataset = striped_dataset()
    real = RealImages.of(dataset)
    model = striped_model(distort=stereotype)
    known = np.random.default_rng(0).random(real.codes.shape) > 0.2
    known[real.held_out, SITE] = False
    found = measure(real._replace(known=known))
    assert found["real_images"] == known[:500].all(1).sum() and found["labels"]["site"]["left"] is None
    # It draws no b, and raises the dose by half as much as b should have moved its own stripe.
    assert found["unseen"]["realised"] == pytest.approx(0, abs=0.02)
    assert found["unseen"]["left"] == pytest.approx(1.25**0.5, abs=0.03)
    assert found["labels"]["dose"]["left"] < 0.1
    assert measure(real._replace(known=np.zeros_like(known)))["left"] is None


def test_an_image_goes_through_the_network_once_while_it_is_remembered(monkeypatch):
    sent = []

    def tokens(pixels, side, grid):
        sent.extend(pixels.ravel().tolist())
        return pixels[:, 0, 0], pixels[:, 0] + 100

    monkeypatch.setattr(features, "REMEMBERED", 3)
    monkeypatch.setattr(features, "BATCH", 2)
    network = features.Features(types.SimpleNamespace(tokens=tokens))
    assert network.class_token(np.uint8([1, 1, 2, 3]).reshape(-1, 1, 1, 1)).ravel().tolist() == [1, 1, 2, 3]
    assert network.patches(np.uint8([4, 2, 3, 1]).reshape(-1, 1, 1, 1)).ravel().tolist() == [104, 102, 103, 101]
    assert sent == [1, 2, 3, 4, 1]
