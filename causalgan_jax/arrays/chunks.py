"""Running a function over any number of rows with one compilation and bounded memory."""

import collections
import functools
import itertools
import math
from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Int

IN_FLIGHT = 2  # chunks on each device: one that runs, and one that waits for it
GROWTH = 8  # on an accelerator, a chunk of images has up to so many times the CPU's rows
MAX_ROWS = 128  # in such a chunk
MAX_PIXELS = 2**22  # in such a chunk


def is_traced(tree: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def namespace(*trees: Any) -> Any:
    """`jax.numpy` for traced arrays, and otherwise NumPy, which compiles nothing for a new shape."""
    return jnp if is_traced(trees) else np


def numpy_unless_traced(tree: Any) -> Any:
    """The arrays in NumPy, where slicing them compiles nothing. Traced arrays stay as they are."""
    return jax.tree.map(lambda array: array if is_traced(array) else np.asarray(array), tree)


def in_chunks(
    function: Callable[..., Any], *rows: Any, size: int, fill: bool = True, finish: Callable[[Any], Any] = lambda x: x
) -> Any:
    """Applies `function` to `size` rows at a time. With `fill`, the last chunk is filled up by repeating a row.

    `finish` is applied to each chunk's result once that is on the host, while the next chunk runs.
    """
    n = len(jax.tree.leaves(rows)[0])
    chunks = _row_numbers(n, size)
    if not is_traced(rows):
        rows = numpy_unless_traced(rows)
        taken = list(chunks) if fill else np.split(np.arange(n), range(size, n, size))
        # The result may still be traced: under an enclosing jit, or if the function closes over a traced array.
        first = function(*_take(rows, taken[0]))
        if not is_traced(first):
            others = (function(*_take(rows, chunk)) for chunk in taken[1:])
            return _joined(itertools.chain([first], others), n, IN_FLIGHT, finish)
    chunked_rows = jax.tree.map(lambda array: jnp.asarray(array)[chunks], rows)
    stacked = jax.lax.map(lambda chunk: finish(function(*chunk)), chunked_rows)
    return jax.tree.map(lambda array: array.reshape(-1, *array.shape[2:])[:n], stacked)


def across_devices(
    function: Callable[..., Any],
    weights: Any,
    *rows: Any,
    size: int,
    side: int,
    grow: bool = True,
    finish: Callable[[Any], Any] = lambda x: x,
) -> Any:
    """`in_chunks` for a compiled `function(weights, *rows)` of images, with `size` rows to a chunk on a CPU.

    This host's accelerators take chunks in turn, larger ones with `grow`. Each runs a program of its own, with no
    collective, so this is safe in a thread beside training, and on one host of several.
    """
    devices = accelerators()
    # Under an enclosing jit even constants are traced. Weights that their owner has sharded may not fit on one device.
    if not devices or is_traced((weights, rows, jax.device_put(0))) or _is_sharded(weights):
        return in_chunks(functools.partial(function, weights), *rows, size=size, finish=finish)
    rows = numpy_unless_traced(rows)
    n = len(jax.tree.leaves(rows)[0])
    growth = min(GROWTH, MAX_ROWS // size, MAX_PIXELS // (size * side**2)) if grow else 1
    chunks = _row_numbers(n, size * max(1, growth))
    copies = [jax.device_put(weights, device) for device in devices]

    def dispatch(index: int, chunk: Int[np.ndarray, " size"]) -> Any:
        turn = index % len(devices)
        return function(copies[turn], *jax.device_put(_take(rows, chunk), devices[turn]))

    results = (dispatch(index, chunk) for index, chunk in enumerate(chunks))
    joined = _joined(results, n, IN_FLIGHT * len(devices), finish)
    # A program is compiled for each device. The idle ones run a chunk too, so that a larger `n` compiles nothing.
    for index in range(len(chunks), len(devices)):
        dispatch(index, chunks[0])
    return joined


def accelerators() -> list[jax.Device]:
    """This host's GPUs or TPUs. Virtual CPU devices share the same cores, so a second would only be compiled for."""
    return [device for device in jax.local_devices() if device.platform != "cpu"]


def _is_sharded(tree: Any) -> bool:
    return any(isinstance(leaf, jax.Array) and len(leaf.sharding.device_set) > 1 for leaf in jax.tree.leaves(tree))


def _row_numbers(n: int, size: int) -> Int[np.ndarray, "chunks size"]:
    """The rows of each chunk. The last row is repeated to fill the last chunk."""
    padded_length = math.ceil(n / size) * size
    return np.minimum(np.arange(padded_length), n - 1).reshape(-1, size)


def _take(rows: Any, chunk: Int[np.ndarray, " size"]) -> Any:
    return jax.tree.map(lambda array: array[chunk], rows)


def _joined(results: Iterable[Any], n: int, in_flight: int, finish: Callable[[Any], Any]) -> Any:
    """The first `n` rows of results that are dispatched as they are iterated, at most `in_flight` of them unread."""
    parts = []
    running: collections.deque[Any] = collections.deque()
    for result in results:
        running.append(jax.copy_to_host_async(result))
        if len(running) == in_flight:
            parts.append(finish(jax.device_get(running.popleft())))
    parts += map(finish, jax.device_get(list(running)))
    # Joined on the host: on the device, every new `n` would compile a slice and a concatenation.
    return jax.tree.map(lambda *arrays: jax.device_put(np.concatenate(arrays)[:n]), *parts)
