"""Which rows each step sees. That depends on the seed and the step alone, so there is no position to save."""

import functools
import os
from collections.abc import Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

from causalgan_jax.data.dataset import Dataset
from causalgan_jax.labels.balance import balanced_rows
from causalgan_jax.stage import Tree
from causalgan_jax.training import devices

MAX_KNOWN_WEIGHT = 10
MAX_CALL_BYTES = 64 * 2**20  # on each device
CALLS_HELD = 3  # the most whose data a device holds: one that runs, one that is queued, and one that is loading
ALIGNMENT = 64  # bytes, as XLA requires

Examples = Int[np.ndarray, "devices steps n *draws"]
Rows = tuple[np.ndarray, Int[np.ndarray, "examples *group"]]  # an array, and its row or rows for each example


class Feed:
    """Batches from one shuffled epoch after another. With `draws`, each example is a stack of that many rows."""

    def __init__(self, columns: dict[str, Rows], batch_size: int, seed: int, draws: int | None = None) -> None:
        self.batch_size = batch_size
        self._columns = columns
        self._draws = draws
        _, rows = next(iter(columns.values()))
        self._size = len(rows)
        self._order = functools.lru_cache(4)(lambda epoch: np.random.default_rng([seed, epoch]).permutation(len(rows)))

    @classmethod
    def of_table(cls, table: dict[str, np.ndarray], batch_size: int, seed: int, draws: int | None = None) -> "Feed":
        return cls({name: (array, np.arange(len(array))) for name, array in table.items()}, batch_size, seed, draws)

    @classmethod
    def of_images(cls, dataset: Dataset, batch_size: int, seed: int, *, balanced: bool = False) -> "Feed":
        """The training split's `pixels`, their `codes` with gaps filled, and a weight for the cells that are `known`.

        When `balanced`, an epoch repeats the images with rare values.
        """
        assert dataset.images is not None
        training = dataset.training_images()
        if balanced:
            training = training[balanced_rows(dataset.labels, dataset.codes[dataset.images.rows[training]])]
        rows = dataset.images.rows[training]
        columns = {
            "pixels": (dataset.images.pixels, training),
            "codes": (dataset.filled, rows),
            "known": (known_weights(~np.isnan(dataset.codes[rows])), np.arange(len(rows))),
        }
        return cls(columns, batch_size, seed)

    def epoch(self, name: str, limit: int | None = None, part: tuple[Any, ...] = ()) -> np.ndarray:
        """One column of the first epoch, cut to `limit` examples, each indexed by `part`."""
        array, rows = self._columns[name]
        return array[rows[self._order(0)[:limit]], *part]

    def steps_that_fit(self, wanted: int) -> int:
        """As many of the `wanted` steps for one call as keep a device's data within `MAX_CALL_BYTES`."""
        row_bytes = sum(array[:1].nbytes * rows[:1].size for array, rows in self._columns.values())
        step_bytes = row_bytes * (self._draws or 1) * devices.local_positions(self.batch_size).shape[1]
        return max(1, min(wanted, MAX_CALL_BYTES // max(step_bytes, 1)))

    def take(self, first: int, steps: int, positions: Int[np.ndarray, "devices n"]) -> dict[str, np.ndarray]:
        """Arrays of shape [devices, steps, n, ...], for these positions in the global batch only."""
        return self.gather(self.examples(first, steps, positions))

    def examples(self, first: int, steps: int, positions: Int[np.ndarray, "devices n"]) -> Examples:
        numbers = (first + np.arange(steps))[:, None] * self.batch_size + positions[:, None]
        if self._draws:
            numbers = numbers[..., None] * self._draws + np.arange(self._draws)
        epochs, offsets = np.divmod(numbers, self._size)
        orders = [self._order(epoch) for epoch in range(epochs.min(), epochs.max() + 1)]
        return orders[0][offsets] if len(orders) == 1 else np.stack(orders)[epochs - epochs.min(), offsets]

    def gather(self, examples: Examples) -> dict[str, np.ndarray]:
        return {name: _take_rows(array, rows[examples]) for name, (array, rows) in self._columns.items()}


def known_weights(known: Bool[np.ndarray, "examples labels"]) -> Float[np.ndarray, "examples labels"]:
    """Zero for a gap. A label with many gaps counts for more where it is known."""
    return (known / known.mean(0).clip(1 / MAX_KNOWN_WEIGHT)).astype(np.float32)


def _take_rows(array: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`array[rows]`, in memory that is aligned so that a CPU device can use it without another copy."""
    if not array.flags.c_contiguous:  # `take` would first copy all of it
        return array[rows]
    size = rows.size * array[:1].nbytes
    memory = np.empty(size + ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % ALIGNMENT
    out = memory[start : start + size].view(array.dtype).reshape(rows.shape + array.shape[1:])
    return np.take(np.asarray(array), rows, axis=0, out=out, mode="wrap")  # the default mode goes through a buffer


def prefetch(feed: Feed, spans: Iterable[range], steps: int) -> Generator[tuple[range, Tree], None, None]:
    """Each span of steps with its data, padded to `steps` and already on the devices.

    The next span is loaded while this one is in use. The devices' shares are read in parallel.
    """
    positions = devices.local_positions(feed.batch_size)
    # Loading starts just as a call does, so some cores are left free to launch that.
    threads = min(len(positions), max(1, (os.cpu_count() or 1) // 2))
    with ThreadPoolExecutor(threads) as readers, ThreadPoolExecutor(1) as loader:

        def load(span: range) -> tuple[range, Tree]:
            examples = feed.examples(span.start, steps, positions)
            return span, devices.sharded(lambda index: feed.gather(examples[index : index + 1]), readers.map)

        loading = None
        for span in spans:
            ready, loading = loading, loader.submit(load, span)
            if ready:
                yield ready.result()
        if loading:
            yield loading.result()
