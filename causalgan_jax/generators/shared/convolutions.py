"""Convolutions that are fast on every back end, with one layout of weights.

XLA's CPU back end is quick at a plain strided convolution, but some of the gradients that autodiff derives from it
run fifty times slower. So on the CPU the layers and their gradients are built from three operations that are fast.
On a GPU only the transposed convolution needs a gradient of our own.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

Large = Float[Array, "n 2*h 2*w large"]
Small = Float[Array, "n h w small"]
Kernel = Float[Array, "k k large small"]

LAYOUT = ("NHWC", "HWIO", "NHWC")
# With so few channels, gathering patches for one matrix product beats the native convolution.
THIN = 4

Layer = Callable[[Array, Array], Array]


class Convolutions(NamedTuple):
    """Functions of feature maps and a kernel, all with SAME padding."""

    down: Layer  # of stride 2
    up: Layer  # the transpose of `down`
    same: Layer  # of stride 1, for a kernel of odd side
    pointwise: Layer  # 1x1, with a matrix for its kernel


def _native_down(x: Large, kernel: Kernel) -> Small:
    return lax.conv_general_dilated(x, kernel, (2, 2), "SAME", dimension_numbers=LAYOUT)


def _native_up(y: Small, kernel: Kernel) -> Large:
    return lax.conv_transpose(y, kernel, (2, 2), "SAME", dimension_numbers=LAYOUT, transpose_kernel=True)


def _native_same(x: Array, kernel: Array) -> Array:
    return lax.conv_general_dilated(x, kernel, (1, 1), "SAME", dimension_numbers=LAYOUT)


def _native_up_backward(saved: tuple[Small, Kernel], grad: Large) -> tuple[Small, Kernel]:
    """Both gradients in terms of `down`, for which cuDNN has kernels.

    The kernel's gradient that autodiff derives is a forward convolution with a window as large as the feature map.
    """
    y, kernel = saved
    y_grad, pull_back = jax.vjp(functools.partial(_native_down, grad), kernel)
    return y_grad, pull_back(y)[0]


def _padding_before(kernel: Kernel) -> int:
    """Of a SAME convolution of stride 2."""
    return (len(kernel) - 2) // 2


def _blocks(kernel: Kernel) -> Float[Array, "taps taps 4*large small"]:
    """The kernel as one of stride 1 over 2x2 blocks of pixels; an odd one gains a row and column of zeros."""
    size, _, large, small = kernel.shape
    taps = (size + 1) // 2
    kernel = jnp.pad(kernel, ((0, size % 2), (0, size % 2), (0, 0), (0, 0)))
    return kernel.reshape(taps, 2, taps, 2, large, small).transpose(0, 2, 1, 3, 4, 5).reshape(taps, taps, -1, small)


def _materialised(x: Array) -> Array:
    """`x`, stored in row-major order. It passes the barrier flat, so XLA cannot choose another layout."""
    return lax.optimization_barrier(x.ravel()).reshape(x.shape)


def _matmul(rows: Float[Array, "*n i"], matrix: Float[Array, "i o"]) -> Float[Array, "*n o"]:
    # The barrier stops XLA from folding a transposition into the product, which loses its fastest kernel.
    flat, matrix = lax.optimization_barrier((rows.reshape(-1, rows.shape[-1]), matrix))
    return jnp.dot(flat, matrix, preferred_element_type=jnp.float32).reshape(*rows.shape[:-1], -1)


def _cpu_down(x: Large, kernel: Kernel) -> Small:
    n, height, width, channels = x.shape
    if channels > THIN:
        return _native_down(x, kernel)
    blocks = _blocks(kernel)
    taps = len(blocks)
    h, w = height // 2, width // 2
    before = _padding_before(kernel)
    margin = before, 2 * taps - 2 - before
    x = jnp.pad(x, ((0, 0), margin, margin, (0, 0))).reshape(n, h + taps - 1, 2, w + taps - 1, 2 * channels)
    x = lax.optimization_barrier(x.transpose(0, 1, 3, 2, 4).reshape(n, h + taps - 1, w + taps - 1, -1))
    patches = jnp.concatenate([x[:, i : i + h, j : j + w] for i in range(taps) for j in range(taps)], axis=-1)
    return _matmul(patches, blocks.reshape(-1, kernel.shape[-1])).astype(x.dtype)


def _cpu_up(y: Small, kernel: Kernel) -> Large:
    n, h, w, small = y.shape
    blocks = _blocks(kernel)
    taps = len(blocks)
    # Every small pixel writes taps x taps blocks of the large image; the overlaps add up.
    written = _matmul(y, blocks.reshape(-1, small).T).reshape(n, h, w, taps, taps, -1)
    shifted = (
        jnp.pad(written[:, :, :, i, j], ((0, 0), (i, taps - 1 - i), (j, taps - 1 - j), (0, 0)))
        for i in range(taps)
        for j in range(taps)
    )
    x = lax.optimization_barrier(functools.reduce(jnp.add, shifted))
    x = x.reshape(n, h + taps - 1, w + taps - 1, 2, -1).transpose(0, 1, 3, 2, 4)
    x = x.reshape(n, 2 * (h + taps - 1), 2 * (w + taps - 1), -1)
    before = _padding_before(kernel)
    return x[:, before : before + 2 * h, before : before + 2 * w].astype(y.dtype)


def _cpu_pointwise(x: Array, matrix: Array) -> Array:
    return _matmul(x, matrix).astype(x.dtype)


def _cpu_same(x: Array, kernel: Array) -> Array:
    return _native_same(x, _materialised(kernel))


def _same_backward(saved: tuple[Array, Array], grad: Array) -> tuple[Array, Array]:
    x, kernel = saved
    return CPU.same(grad, kernel[::-1, ::-1].swapaxes(2, 3)), _kernel_gradient(x, grad, len(kernel), stride=1)


def _pointwise_backward(saved: tuple[Array, Array], grad: Array) -> tuple[Array, Array]:
    # Without the barrier, XLA recomputes the gradient inside a transposition, which is five times slower.
    x, matrix = saved
    rows, grads = lax.optimization_barrier((x.reshape(-1, x.shape[-1]), grad.reshape(-1, grad.shape[-1])))
    summed = jnp.dot(rows.T, grads, preferred_element_type=jnp.float32)
    return _matmul(grads, matrix.T).reshape(x.shape).astype(x.dtype), summed.astype(matrix.dtype)


def _kernel_gradient(x: Large, y: Small, size: int, stride: int = 2) -> Kernel:
    """The correlation of a large image with a small one, summed over the batch."""
    # XLA puts a convolution into its one fast layout only outside loops, so that is done here, behind a barrier.
    x = _materialised(x.transpose(3, 1, 2, 0))
    y = _materialised(y.transpose(1, 2, 0, 3))
    padding = [((size - stride) // 2, (size - stride + 1) // 2)] * 2
    sums = lax.conv_general_dilated(x, y, (1, 1), padding, rhs_dilation=(stride, stride), dimension_numbers=LAYOUT)
    return _materialised(sums).transpose(1, 2, 0, 3)


def _down_backward(saved: tuple[Large, Kernel], grad: Small) -> tuple[Large, Kernel]:
    x, kernel = saved
    return CPU.up(grad, kernel), _kernel_gradient(x, grad, len(kernel))


def _up_backward(saved: tuple[Small, Kernel], grad: Large) -> tuple[Small, Kernel]:
    y, kernel = saved
    return CPU.down(grad, kernel), _kernel_gradient(grad, y, len(kernel))


def _with_vjp(forward: Layer, backward: Callable[[tuple[Array, Array], Array], tuple[Array, Array]]) -> Layer:
    layer = jax.custom_vjp(forward)
    layer.defvjp(lambda x, kernel: (layer(x, kernel), (x, kernel)), backward)
    return layer


# A custom VJP rules out forward-mode differentiation, so a trained model draws without one.
NATIVE_AUTODIFF = Convolutions(_native_down, _native_up, _native_same, jnp.matmul)
NATIVE = NATIVE_AUTODIFF._replace(up=_with_vjp(_native_up, _native_up_backward))
CPU_AUTODIFF = Convolutions(_cpu_down, _cpu_up, _cpu_same, _cpu_pointwise)
CPU = Convolutions(
    down=_with_vjp(_cpu_down, _down_backward),
    up=_with_vjp(_cpu_up, _up_backward),
    same=_with_vjp(_cpu_same, _same_backward),
    pointwise=_with_vjp(_cpu_pointwise, _pointwise_backward),
)
