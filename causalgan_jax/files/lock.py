"""One writer at a time in a folder. Readers need no lock."""

import contextlib
import errno
import itertools
import os
import threading
import time
import uuid
from collections.abc import Iterator

import filelock
from etils import epath

from causalgan_jax.errors import RunError, TransientError
from causalgan_jax.files.paths import as_path, is_remote
from causalgan_jax.files.whole import write_whole
from causalgan_jax.log import LOG

LOCK_FILE = ".lock"
LEASE_SECONDS = 90
_ENOTSUPP = 524  # internal to Linux, but some mounts return it
_NO_FLOCK = errno.ENOSYS, errno.EOPNOTSUPP, _ENOTSUPP


class Locked(RunError):
    def __init__(self, folder: epath.Path) -> None:
        super().__init__(f"Another trainer is at work in {folder}: wait for it, stop it, or choose another workdir.")


@contextlib.contextmanager
def exclusive(folder: epath.Path, name: str = LOCK_FILE) -> Iterator[None]:
    """Holds the lock, or raises `Locked`. It does not outlive its holder, however that dies."""
    with contextlib.ExitStack() as held:
        if is_remote(folder) or not _flock(folder / name, held):
            held.enter_context(lease(folder, LEASE_SECONDS, name))
        yield


@contextlib.contextmanager
def awaited(folder: epath.Path, name: str = LOCK_FILE) -> Iterator[None]:
    """Like `exclusive`, but waits for as long as another process holds the lock."""
    as_path(folder).mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as held:
        for attempt in itertools.count():
            with contextlib.suppress(Locked):
                held.enter_context(exclusive(folder, name))
                break
            if attempt == 0:
                LOG.info(f"Waiting for another process that is at work in {folder}")
            time.sleep(min(0.05 * 2 ** min(attempt, 5), 1))
        yield


def _flock(path: epath.Path, held: contextlib.ExitStack) -> bool:
    """Takes the operating system's lock until `held` closes. False if the file system has none."""
    with contextlib.ExitStack() as opened:
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
        opened.callback(os.close, descriptor)
        try:
            if not filelock.lock_descriptor(descriptor, blocking=False):
                raise Locked(path.parent)
        except OSError as error:
            if error.errno not in _NO_FLOCK:
                raise
            return False
        opened.callback(filelock.unlock_descriptor, descriptor)
        held.push(opened.pop_all())
    return True


@contextlib.contextmanager
def lease(folder: epath.Path, seconds: float, name: str = LOCK_FILE) -> Iterator[None]:
    """A lock for storage that has none. The holder keeps rewriting a file, and one that stays unchanged has expired."""
    path = as_path(folder) / name
    done = threading.Event()

    def read() -> bytes:
        with contextlib.suppress(FileNotFoundError):
            return path.read_bytes()
        return b""

    def write() -> bytes:
        token = uuid.uuid4().hex.encode()
        write_whole(path, token)
        return token

    def renew() -> None:
        while not done.wait(seconds / 6):
            with contextlib.suppress(RunError, TransientError):  # more tries come before the lease runs out
                write()

    seen = read()
    deadline = time.monotonic() + seconds
    if seen:
        LOG.info(f"Waiting up to {seconds:g} s to see whether the process that locked {folder} is still alive")
    while seen and time.monotonic() < deadline:
        time.sleep(seconds / 18)
        if (now := read()) not in (b"", seen):
            raise Locked(folder)
        seen = now
    # Of two trainers that start together, the later writer wins.
    claim = write()
    time.sleep(seconds / 45)
    if read() != claim:
        raise Locked(folder)
    renewer = threading.Thread(target=renew, daemon=True)
    renewer.start()
    try:
        yield
    finally:
        done.set()
        renewer.join()
        with contextlib.suppress(TransientError):  # it expires anyway
            path.unlink(missing_ok=True)
