"""Data parallelism. No other training module asks JAX how many devices or hosts there are."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp
from jax import lax
from jaxtyping import Array, Int

from causalgan_jax.arrays.memory import release_freed_memory
from causalgan_jax.errors import ConfigError, RunError, TransientError, is_transient
from causalgan_jax.stage import Batch, Metrics, Stage, Tree, keys_for
from causalgan_jax.training import traces

AXIS = "devices"
MESSAGE_BYTES = 2048
BARRIER_TIMEOUT_MS = 7 * 24 * 3600 * 1000
_TRANSIENT_STATUSES = "UNAVAILABLE", "DEADLINE_EXCEEDED", "ABORTED"
_LOST_PEER_STATUSES = "UNKNOWN", "INTERNAL", "CANCELLED", "FAILED_PRECONDITION"  # among several hosts
_BARRIERS = itertools.count()
_pmax = jax.pmap(lambda values: lax.pmax(values, AXIS), AXIS, out_axes=None)


class Outcome(NamedTuple):
    """What a call reports, the same on every host."""

    metrics: Metrics  # summed over its steps
    signal: Int[Array, ""]  # the highest that any host has received, or 0


def pmean(tree: Tree) -> Tree:
    return lax.pmean(tree, AXIS) if jax.device_count() > 1 else tree


def is_first_host() -> bool:
    return jax.process_index() == 0


def is_only_host() -> bool:
    return jax.process_count() == 1


def round_up(batch_size: int) -> int:
    """The smallest batch size, of at least this one, that the devices can share equally."""
    return -(-batch_size // jax.device_count()) * jax.device_count()


def require_shareable(setting: str, batch_size: int) -> int:
    """Returns each device's share of the batch."""
    count = jax.device_count()
    if batch_size % count:
        raise ConfigError(
            f"{count} devices cannot share {setting}={batch_size}: "
            f"choose a multiple of {count}, such as {round_up(batch_size)}."
        )
    return batch_size // count


def local_positions(batch_size: int) -> Int[np.ndarray, "devices n"]:
    """The positions in the global batch that each of this host's devices handles."""
    before = sum(device.process_index < jax.process_index() for device in jax.devices())
    return np.arange(batch_size).reshape(jax.device_count(), -1)[before : before + jax.local_device_count()]


class Parallel:
    """A stage on all devices. Its data has the shape [devices, steps, n, ...].

    With a `description`, its trace is kept for the next start: see `traces.traced_once`.
    """

    def __init__(self, stage: Stage, key: Array, batch_size: int, description: str = "") -> None:
        self._positions = local_positions(batch_size)
        self._seed = np.asarray(jax.random.key_data(key))
        self._frozen = None if stage.frozen is None else replicated(stage.frozen)
        steps = functools.partial(_steps, jax.jit(stage.step))  # traced once, for its shapes and for the loop
        self._mapped = jax.pmap(steps, AXIS, in_axes=(None, 0, 0, 0, None), out_axes=None)
        self._description = description if traces.is_enabled() else ""
        self._jitted: Any = None
        self._has_run = False

    def __call__(self, state: Tree, data: Tree, first: int, count: int, signal: int) -> tuple[Tree, Outcome]:
        """Takes `count` steps.

        The count is traced, so a short last call runs the same program as the others. That keeps a resumed run
        bit-identical wherever it was interrupted.
        """
        program, arguments = self._program(state, data, first, count, signal)
        leaves, outcome = program(*arguments)
        if not self._has_run:
            self._has_run = True
            release_freed_memory()
        return jax.tree.unflatten(jax.tree.structure(state), jax.tree.leaves(leaves)), Outcome(*outcome)

    def lower(self, state: Tree, data: Tree) -> jax.stages.Lowered:
        program, arguments = self._program(state, data, 0, 0, 0)
        return program.lower(*arguments)

    def _program(self, state: Tree, data: Tree, first: int, count: int, signal: int) -> tuple[Any, tuple[Any, ...]]:
        """The function to call, and its arguments."""
        signals = np.full(len(self._positions), signal, np.int32)
        shared = np.array([first, count], np.int32), self._seed, self._frozen
        arguments = state, data, self._positions, signals, shared
        if not is_only_host():
            # Only an outermost pmap takes each host's own share of the data. It is given no array to donate, since it
            # would free that while making its global view.
            return self._mapped, arguments

        # A stored trace can take and return only plain containers.
        def steps(*leaves: list[Array]) -> tuple[list[Array], tuple[Metrics, Array]]:
            state, outcome = self._mapped(*map(jax.tree.unflatten, structures, leaves))
            return jax.tree.leaves(state), outcome

        leaves, structures = zip(*map(jax.tree.flatten, arguments), strict=True)
        if self._jitted is None:
            traced = traces.traced_once(steps, leaves, self._description) if self._description else steps
            release_freed_memory()  # of the programs that set the stage up
            self._jitted = jax.jit(traced, donate_argnums=0, out_shardings=_everywhere())
        return self._jitted, leaves


def _steps(
    step: Callable[[Tree, Batch], tuple[Tree, Metrics]],
    state: Tree,
    data: Tree,
    positions: Int[Array, " n"],
    signal: Int[Array, ""],
    shared: Tree,
) -> tuple[Tree, tuple[Metrics, Array]]:
    """One device's part of a call."""
    (first, count), seed, frozen = shared

    def batch(offset: Any) -> Batch:
        keys = keys_for(jax.random.fold_in(jax.random.wrap_key_data(seed), first + offset), positions)
        return Batch(first + offset, positions, keys, jax.tree.map(lambda rows: rows[offset], data), frozen)

    def advance(offset: Array, carry: tuple[Tree, Metrics]) -> tuple[Tree, Metrics]:
        state, totals = carry
        state, metrics = step(state, batch(offset))
        return state, jax.tree.map(jnp.add, totals, metrics)

    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(step, state, batch(0))[1])
    state, metrics = lax.fori_loop(0, count, advance, (state, zeros))
    return state, (pmean(metrics), lax.pmax(signal, AXIS))


def _mesh() -> jax.sharding.Mesh:
    return jax.sharding.Mesh(jax.local_devices(), (AXIS,))


def _everywhere() -> jax.NamedSharding:
    return jax.NamedSharding(_mesh(), jax.sharding.PartitionSpec())


def replicated(state: Tree) -> Tree:
    """The state, sharded as a call returns it, so that the second call does not compile again."""
    if is_only_host():
        return jax.device_put(state, _everywhere())
    return jax.pmap(lambda state, _: state, AXIS, in_axes=(None, 0), out_axes=None)(
        state, np.zeros(jax.local_device_count())
    )


def sharded(share: Callable[[int], Tree], map_shares: Callable[..., Iterable[Tree]]) -> Tree:
    """Arrays with a row on each of this host's devices, as a call takes its data.

    `share(index)` gives one device's rows. `map_shares`, such as a thread pool's `map`, runs it and the transfer.
    """
    local = jax.local_devices()
    sharding = jax.NamedSharding(_mesh(), jax.sharding.PartitionSpec(AXIS))

    def join(*rows: Array) -> Array:
        return jax.make_array_from_single_device_arrays((len(rows), *rows[0].shape[1:]), sharding, list(rows))

    return jax.tree.map(join, *map_shares(lambda index: jax.device_put(share(index), local[index]), range(len(local))))


@contextlib.contextmanager
def explained_failures(work: str, cure_for_memory: str) -> Iterator[None]:
    """Tells the runtime's failures that a relaunch would repeat from those that it may cure."""
    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        # JAX raises either type for a failure of the runtime, with XLA's status code before the message.
        status = str(error).partition(":")[0]
        line = str(error).partition("\n")[0][:200]
        if status == "RESOURCE_EXHAUSTED":
            raise ConfigError(f"{work} ran out of device memory: {cure_for_memory}.") from error
        if status in _TRANSIENT_STATUSES or (not is_only_host() and status in _LOST_PEER_STATUSES):
            raise TransientError(f"{work} lost a device or a host ({line}): run the same command again.") from error
        raise


def to_host(tree: Tree) -> Tree:
    """NumPy copies of replicated arrays. A view would change when its buffer is donated."""
    return jax.tree.map(
        lambda array: np.array(array.addressable_data(0) if isinstance(array, jax.Array) else array), tree
    )


def on_first_host(action: Callable[[], object]) -> None:
    """Runs `action` on the first host while the others wait. If it raises, they all do."""
    if is_only_host():
        action()
        return
    failure = None
    if is_first_host():
        try:
            action()
        except Exception as error:
            failure = error
    with explained_failures("This host", "leave more of it free"):
        # A collective gives up on a late host within minutes. A dead one is noticed by its heartbeat.
        ocp.multihost.get_jax_distributed_client().wait_at_barrier(f"causalgan-{next(_BARRIERS)}", BARRIER_TIMEOUT_MS)
        message = _broadcast(f"{int(is_transient(failure))}{failure}" if failure else "")
    if failure:
        raise failure
    if message:
        raise (TransientError if message[0] == "1" else RunError)(message[1:])


def _broadcast(text: str) -> str:
    """The first host's text, on every host. The others must pass an empty string."""
    padded = np.frombuffer(text.encode()[:MESSAGE_BYTES].ljust(MESSAGE_BYTES, b"\0"), np.uint8)
    shared = _pmax(np.tile(padded.astype(np.int32), (jax.local_device_count(), 1)))
    # JAX's own broadcast waits for one device only. A host that then exits can leave its peer connecting for ever.
    return to_host(jax.block_until_ready(shared)).astype(np.uint8).tobytes().rstrip(b"\0").decode(errors="ignore")
