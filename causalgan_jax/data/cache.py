"""The cache folder: keys, locks, atomic writes and eviction. Any number of processes may share it."""

import contextlib
import errno
import hashlib
import os
import re
import time
import uuid
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO, Any

from tqdm import tqdm

from causalgan_jax.errors import DataError
from causalgan_jax.files import lock
from causalgan_jax.files.paths import BucketPath, PathLike, as_path, is_remote, retried

MAX_BYTES = 20 * 2**30  # beyond this, the least recently used entries are evicted
SETTLED_SECONDS = 2  # a file younger than this might change again within one tick of its file system's clock
_ENTRY = "[0-9a-f]" * 32


def cache_folder(setting: str) -> Path:
    if "://" in setting:
        raise DataError(f"data.cache is {setting}, but the cache is memory-mapped: give a local folder.")
    if setting:
        return Path(setting).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "causalgan_jax"


def cache_entry(folder: Path, *key: object) -> Path:
    """The path, without a suffix, of the entry with this key. Entries are private, so each user has their own."""
    return folder / _digest([os.getuid() if hasattr(os, "getuid") else None, *key])[:32]


def content_key(paths: Sequence[PathLike], folder: Path) -> str:
    """A checksum of the files' content, in order.

    Like git's index, the cache remembers it for as long as each local file keeps its inode and status change time.
    Unlike a modification time, these cannot be copied or restored from an archive.
    """
    if not paths or is_remote(paths[0]):
        return _checksums(paths)
    started = time.time_ns()
    statuses = [_status(path) for path in paths]
    # Some file systems make up inodes and change times, so the start of a few files is compared as well.
    heads = [_checksum(path, 2**16) for path in paths[:: 1 + len(paths) // 32]]
    entry = cache_entry(folder, "content", statuses, heads)
    with contextlib.suppress(OSError):
        remembered = entry.with_suffix(".key").read_text(errors="replace")
        if re.fullmatch("[0-9a-f]{64}", remembered):
            return remembered
    key = _checksums(paths)
    change_times = [status[0] for status in statuses if status]
    if all(changed < started - SETTLED_SECONDS * 10**9 for changed in change_times):
        with building(entry), written_atomically(entry.with_suffix(".key")) as file:
            file.write(key.encode())
    return key


def _status(path: PathLike) -> tuple[int, ...] | None:
    with contextlib.suppress(OSError):  # reported when the image is decoded
        status = retried(lambda: os.stat(path), path)
        return status.st_ctime_ns, status.st_mtime_ns, status.st_ino, status.st_size
    return None


def _checksums(paths: Sequence[PathLike]) -> str:
    # Threads hide the round trip that each file costs in a bucket or on a network disk.
    blocks = [paths[start : start + 16] for start in range(0, len(paths), 16)]
    with ThreadPoolExecutor(32) as pool:
        digests = pool.map(lambda block: _digest(list(map(_checksum, block))), blocks)
        return _digest(list(tqdm(digests, "Checksums", len(blocks), leave=False, delay=1, mininterval=1)))


def _checksum(path: PathLike, length: int | None = None) -> object:
    """Of the whole file, or of its first `length` bytes. A bucket keeps checksums, which saves the download."""

    def attempt() -> object:
        remote = as_path(path) if is_remote(path) else None
        if isinstance(remote, BucketPath):
            info = remote.request("info")
            if info.get("crc32c"):
                return info["size"], info["crc32c"]
        file: Any
        with remote.open("rb") if remote else open(path, "rb") as file:
            if length:
                return hashlib.sha256(file.read(length)).digest()
            return hashlib.file_digest(file, "sha256").digest()

    with contextlib.suppress(OSError):  # reported when the image is decoded
        return retried(attempt, path)
    return None


def _digest(parts: list[Any]) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()


def cache_size(folder: Path) -> int:
    return sum(_size(path) for path in folder.glob(f"{_ENTRY}.*"))


def mark_used(entry: Path) -> None:
    with contextlib.suppress(OSError):  # it may have been evicted
        os.utime(entry.with_suffix(".json"))


def make_room(entry: Path, needed: int) -> None:
    """Evicts old entries. A run that has one mapped keeps reading it, and rebuilds it when it next starts."""
    excess = cache_size(entry.parent) + needed - MAX_BYTES
    with contextlib.suppress(FileNotFoundError):  # another process is making room too
        for record in sorted(entry.parent.glob(f"{_ENTRY}.json"), key=os.path.getmtime):
            if excess > 0 and record.stem != entry.name:
                with (
                    contextlib.suppress(OSError, lock.Locked),
                    lock.exclusive(as_path(entry.parent), f"{record.stem}.lock"),
                ):
                    excess -= _size(record.with_suffix(".pixels"))
                    record.unlink()
                    record.with_suffix(".pixels").unlink()


def _size(path: Path) -> int:
    with contextlib.suppress(OSError):
        return path.stat().st_size
    return 0


@contextlib.contextmanager
def building(entry: Path) -> Iterator[None]:
    """Holds the entry's lock. Look again inside: another process may have built it during the wait."""
    try:
        entry.parent.mkdir(0o700, parents=True, exist_ok=True)
        _tidy(entry.parent)
        with lock.awaited(as_path(entry.parent), f"{entry.name}.lock"):
            yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise DataError(
                f"The disk that holds the cache {entry.parent} is full: free some space, "
                "or set data.cache to a folder on another disk."
            ) from None
        raise DataError(
            f"The cache {entry.parent} cannot be written ({error.strerror or error}): "
            "set data.cache to a folder that can."
        ) from None


@contextlib.contextmanager
def written_atomically(path: Path) -> Iterator[IO[bytes]]:
    """A file that only its owner can read, since the source may be private. To be used within `building`."""
    # The random part keeps two writers apart even on a network disk whose locks do nothing.
    partial = path.with_suffix(f".{uuid.uuid4().hex}.partial")
    try:
        with open(partial, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _tidy(folder: Path) -> None:
    """Removes the partial files of killed processes, and makes the entries of earlier releases private."""
    for path in folder.glob(f"{_ENTRY}.*"):
        with contextlib.suppress(OSError, lock.Locked):  # another user's, or still being written
            if path.suffix == ".partial":
                with lock.exclusive(as_path(folder), f"{path.name.partition('.')[0]}.lock"):
                    path.unlink()
            elif path.suffix in (".pixels", ".parquet", ".json") and path.stat().st_mode & 0o077:
                path.chmod(0o600)
