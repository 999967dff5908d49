import chex
import jax
import numpy as np
import pytest
from jax import lax

from causalgan_jax.generators.shared.convolutions import CPU, NATIVE


def reference_down(x, kernel):
    return lax.conv_general_dilated(x, kernel, (2, 2), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"))


@pytest.mark.parametrize(
    ("size", "channels", "conv"), [(4, 3, CPU), (4, 6, CPU), (5, 1, CPU), (5, 6, CPU), (4, 3, NATIVE), (5, 6, NATIVE)]
)
def test_values_and_gradients_equal_those_of_lax(size, channels, conv):
    rng = np.random.default_rng(0)
    shapes = (2, 8, 12, channels), (2, 4, 6, 5), (size, size, channels, 5)
    x, y, kernel = (rng.normal(size=shape).astype(np.float32) for shape in shapes)

    def results(down, up):
        (small, down_back), (large, up_back) = jax.vjp(down, x, kernel), jax.vjp(up, y, kernel)
        return small, down_back(y), large, up_back(x)

    def reference_up(y, kernel):
        return jax.linear_transpose(lambda x: reference_down(x, kernel), x)(y)[0]

    ours = jax.jit(lambda: results(conv.down, conv.up))()
    chex.assert_trees_all_close(ours, jax.jit(lambda: results(reference_down, reference_up))(), atol=1e-4, rtol=1e-4)


def test_the_convolution_of_stride_1_has_the_first_and_second_gradients_of_lax():
    rng = np.random.default_rng(0)
    x, kernel = (rng.normal(size=shape).astype(np.float32) for shape in [(2, 4, 6, 3), (3, 3, 3, 5)])

    def gradients(conv):
        grads = jax.grad(lambda x, kernel: jax.numpy.tanh(conv.same(x, kernel)).sum(), (0, 1))
        return grads(x, kernel), jax.grad(lambda kernel: (grads(x, kernel)[0] ** 2).sum())(kernel)

    chex.assert_trees_all_close(*jax.jit(lambda: (gradients(NATIVE), gradients(CPU)))(), atol=1e-2, rtol=1e-3)


def test_the_cpus_pointwise_layer_has_the_gradients_of_a_product():
    x, matrix, grad = (
        np.random.default_rng(0).normal(size=s).astype("f") for s in [(2, 3, 3, 4), (4, 5), (2, 3, 3, 5)]
    )
    value, pull_back = jax.vjp(CPU.pointwise, x, matrix)
    expected = x @ matrix, grad @ matrix.T, np.einsum("nhwi,nhwo->io", x, grad)
    chex.assert_trees_all_close((value, *pull_back(grad)), expected, atol=1e-5)
