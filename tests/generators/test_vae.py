"""The parts of the VAE and its recipe, against closed forms and counting."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import traverse_util
from scipy import special, stats

import causalgan_jax as cg
from causalgan_jax.arrays.resizing import upsample
from causalgan_jax.generators.shared.layers import Architecture
from causalgan_jax.generators.shared.muon import orthogonalised
from causalgan_jax.generators.shared.network import Logits
from causalgan_jax.generators.shared.residual import without_spill
from causalgan_jax.generators.transfer import transferred
from causalgan_jax.generators.vae import independence, losses
from causalgan_jax.generators.vae.autoencoder import Autoencoder, Prior
from causalgan_jax.generators.vae.critics import Critics
from causalgan_jax.generators.vae.edits import EditSampler, LabelChange
from causalgan_jax.labels.encoding import Encoding
from causalgan_jax.labels.kinds import Binary, Continuous

KEY = jax.random.key(0)


def test_the_kl_divergence_is_that_of_numerical_integration_and_leaves_out_unused_detail():
    x = np.linspace(-9, 9, 4001)
    posterior = stats.norm(1, 0.5)
    expected = np.trapezoid(posterior.pdf(x) * (posterior.logpdf(x) - stats.norm.logpdf(x)), x)
    kl = losses.kl_divergence(np.ones((2, 5)), np.full((2, 5), np.log(0.5)), 2, np.array([False, True]))
    np.testing.assert_allclose(kl, [2 * expected, 5 * expected], rtol=1e-4)


def test_drawing_beyond_white_costs_nothing_only_where_the_real_pixel_is_white():
    real = np.float32([1, 0.5, -1]).reshape(3, 1, 1, 1)
    np.testing.assert_allclose(losses.reconstruction_loss(real, np.full_like(real, 1.5)), [0, 1, 2.5])


def test_each_kind_of_edit_gets_its_own_losses():
    """The rows are a sample, an ordinary edit, and edits into an unseen, an opposed and a tied pair."""
    rows = np.arange(5)
    edited = rows > 0
    changed = np.float32([[0, 0]] + [[1, 0]] * 4)
    edit = LabelChange(changed, np.ones((5, 2), np.float32), unseen=rows > 1, opposed=rows == 3, tied=rows == 4)

    weights = losses.realism_weights(edit, lambda x: x)
    on_fake = Logits(np.float32(rows), np.zeros(5), np.zeros((5, 1)), None)
    expected = -special.log_expit([0, 1, 4]).mean() + np.log(2)
    assert losses.realism_loss(on_fake, weights) == pytest.approx(expected, rel=1e-5)

    encoding = Encoding((Binary("a"), Binary("b")))
    gradient = jax.grad(lambda outputs: losses.label_loss(encoding, outputs, edit, edited))(jnp.zeros((5, 2)))
    # At a logit of 0, the cross-entropy of a true label has a gradient of -1/2.
    label_weights = [[0.35, 0.35], [0.75, 0.25], [0.375, 0.125], [0, 0], [0.375, 0.125]]
    np.testing.assert_allclose(-2 * 5 * gradient, label_weights, atol=1e-6)

    change = np.full((5, 8, 8, 1), 0.06, np.float32)  # at which the spill is halved
    assert losses.spill_loss(change, edit, np.float32([1, 0])) == pytest.approx(2 * 3 / 5 * 0.03, rel=1e-4)


@pytest.mark.parametrize("shape", [(4, 4, 8, 16), (16, 64)])
def test_muon_keeps_an_updates_directions_and_evens_out_their_sizes(shape):
    update = np.random.default_rng(0).normal(size=shape) * np.geomspace(1e-4, 2e-3, shape[-1])
    left, _, right = np.linalg.svd(update.reshape(-1, shape[-1]), full_matrices=False)
    found = np.reshape(jax.jit(orthogonalised)(np.float32(update)), (-1, shape[-1]))
    sizes = left.T @ found @ right.T / max(found.shape) ** 0.5
    np.testing.assert_allclose(sizes, 0.93 * np.eye(16), atol=0.3)
    np.testing.assert_allclose(sizes, np.diag(sizes.diagonal()), atol=1e-3)


def test_the_prior_comes_to_have_the_vectors_mean_and_covariance():
    rng = np.random.default_rng(0)
    vectors = np.float32(rng.normal(size=(200, 3)) @ [[1, 0.8, 0], [0, 0.5, 0], [0, 1, 2]] + [[1, 0, -2]])
    prior = jax.lax.fori_loop(0, 2000, lambda _, prior: prior.updated(vectors, lambda x: x), Prior.standard(3))
    noise = np.asarray(prior.noise(vectors))
    np.testing.assert_allclose(noise.mean(0), 0, atol=1e-3)
    np.testing.assert_allclose(np.cov(noise.T, ddof=0), np.eye(3), atol=1e-3)
    np.testing.assert_allclose(prior.vectors(noise), vectors, atol=1e-4)


def test_the_dependence_is_that_of_least_squares_and_has_its_gradient():
    rng, encoding = np.random.default_rng(0), Encoding((Binary("a"), Continuous("b", 0, 1, -9, 9)))
    a = rng.integers(2, size=500)
    codes = np.float32(np.column_stack([a, a + rng.normal(size=500)]))
    latents = np.float32(codes @ rng.normal(size=(2, 3)) + rng.normal(size=(500, 3)) + 5)
    centred = codes - codes.mean(0)
    explained = centred @ np.linalg.lstsq(centred, latents, rcond=None)[0]
    root, labels = np.sqrt(1 + explained.var(0).sum()), codes @ independence.label_whitening(encoding, codes)

    def loss(latents, running):
        return independence.loss(running, labels, latents, lambda x: x)

    settled = jax.lax.fori_loop(0, 500, lambda _, running: loss(latents, running)[1], jnp.zeros((2, 3)))
    (value, _), gradient = jax.value_and_grad(loss, has_aux=True)(latents, settled)
    assert value == pytest.approx(2 * root - 2, rel=0.01)
    np.testing.assert_allclose(500 * gradient, 2 * explained / root, atol=0.03)


def test_an_edit_changes_one_label_and_is_unseen_where_the_table_lacks_the_pair():
    """Only those with a have b, and the dose is independent of both."""
    rng = np.random.default_rng(0)
    a = rng.integers(2, size=2000)
    codes = np.float32(np.column_stack([a, a * (rng.random(2000) < 0.2), rng.normal(size=2000)]))
    edits = EditSampler.of_table(Encoding((Binary("a"), Binary("b"), Continuous("dose", 0, 1, -5, 5))), codes)
    changed, new, unseen, opposed, tied = jax.device_get(jax.jit(edits.draw)(jax.random.split(KEY, 2000), codes))
    np.testing.assert_array_equal(new != codes, changed)
    assert (changed.sum(1) == 1).all()
    np.testing.assert_array_equal(unseen, (new[:, 0] == 0) & (new[:, 1] == 1))
    assert changed[codes[:, 1] == 1, 1].mean() == pytest.approx(4 / 6, abs=0.1)
    assert not (opposed | tied).any()


def test_common_values_that_never_meet_are_opposed_unless_their_labels_are_tied():
    def drawn(rows):
        codes = np.float32(rows * 100)
        edits = EditSampler.of_table(Encoding((Binary("a"), Binary("b"))), codes)
        return jax.jit(edits.draw)(jax.random.split(KEY, len(codes)), codes)

    edit, tied = drawn([[0, 0], [0, 1], [1, 0]]), drawn([[0, 1], [1, 0]])
    assert edit.opposed.any()
    np.testing.assert_array_equal(edit.opposed, edit.codes.all(1))
    assert not edit.tied.any()
    assert (tied.unseen & tied.tied).all()
    assert not tied.opposed.any()


def test_a_faint_edit_keeps_its_own_part_and_loses_its_spill():
    before, change = np.zeros((1, 32, 32, 1), np.float32), np.full((1, 32, 32, 1), 5e-4, np.float32)
    change[:, 8:24, 8:24] = 0.01
    kept = np.asarray(without_spill(before, change, keep_faint=True))
    np.testing.assert_allclose(kept[:, 8:24, 8:24], 0.01)
    assert not kept[:, :4].any()


def test_a_network_that_grows_draws_encodes_and_judges_as_it_did():
    rng, features = np.random.default_rng(0), np.float32([[1], [0]])
    noise, pictures = np.float32(rng.normal(size=(2, 8))), np.float32(rng.uniform(-1, 1, (2, 64, 64, 1)))
    enlarged = pictures.repeat(2, 1).repeat(2, 2)

    def networks(pictures):
        arch = Architecture(pictures.shape[1], 1, 2)
        vae, critics = Autoencoder(arch, (Binary("a"),), 8, "gated"), Critics(arch)
        shapes = jax.eval_shape(
            lambda: {"generator": vae.init(KEY, noise, features), "critics": critics.init(KEY, pictures, features)}
        )
        flat = traverse_util.flatten_dict(shapes, sep=".")
        arrays = {
            path: np.float32(rng.normal(size=x.shape) * (0 if "gain" in path else 0.3)) for path, x in flat.items()
        }

        @jax.jit
        def outputs(arrays):
            variables = traverse_util.unflatten_dict(arrays, sep=".")
            logits = critics.apply(variables["critics"], pictures, features)
            read = vae.apply(variables["generator"], pictures, method="read")
            return vae.draw(variables["generator"], noise, features), (read, logits.realism, logits.labeler)

        return vae, arrays, outputs

    (small, source, before), (large, start, after) = networks(pictures), networks(enlarged)
    old, new = before(source), after(transferred(source, small, start, large).arrays)
    assert old[0].std() > 0.003
    np.testing.assert_allclose(new[0], upsample(old[0]), atol=1e-5)
    np.testing.assert_allclose(*(np.column_stack(each[1]) for each in (old, new)), atol=1e-4)


def test_render_redraws_a_photograph_from_its_longer_latent(tiny_model):
    people = cg.encode(tiny_model, np.asarray(cg.sample(tiny_model, n=2).images))
    whole, vector = (cg.render(tiny_model, people.codes, people.image_noise[:, :end]) for end in (None, 128))
    assert whole.shape == vector.shape
    assert np.abs(whole - vector).max() > 1e-3
    with pytest.raises(cg.QueryError, match="shape"):
        cg.render(tiny_model, people.codes, people.image_noise[:, :129])
