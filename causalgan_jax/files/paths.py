"""Paths on a disk or in a bucket, whose answers can be trusted.

epath's own `is_dir`, `glob` and `walk`, and on a disk its `exists`, report a failed call as "nothing there". The paths
that `as_path` returns retry a transient failure and then raise, so it is safe to delete or skip on their answer.
"""

import contextlib
import errno
import fnmatch
import functools
import importlib
import io
import os
import posixpath
import stat
import time
from collections.abc import Callable, Iterator
from typing import IO, TYPE_CHECKING, Any, NoReturn, Self, TypeVar

from etils import epath, epy
from etils.epath import stat_utils

from causalgan_jax.errors import RunError, TransientError, is_transient
from causalgan_jax.log import LOG

# It imports gcsfs, which is an extra, and which local paths never need.
with epy.lazy_imports():
    from causalgan_jax.files import buckets

PathLike = str | os.PathLike[str]
RETRY_DELAYS = 1, 4, 15  # seconds
_ABSENT = errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG, errno.EINVAL

T = TypeVar("T")
_LocalPath = epath.Path if TYPE_CHECKING else type(epath.Path())


def as_path(path: PathLike) -> epath.Path:
    """An absolute path, which Orbax requires, or a gs:// address."""
    text = os.fspath(path)
    if not is_remote(text):
        return StrictPath(os.path.abspath(os.path.expanduser(text)))
    if not text.startswith("gs://"):
        return epath.Path(text)
    try:
        importlib.import_module("causalgan_jax.files.buckets")
    except ImportError:
        raise RunError(f"{text} is in a bucket, which needs pip install 'causalgan-jax[gcs]'.") from None
    return BucketPath(text)


def is_remote(path: PathLike) -> bool:
    return "://" in os.fspath(path)


def retried(action: Callable[[], T], path: PathLike) -> T:
    """Calls `action`, and again after each transient `OSError`. The last one becomes a `TransientError`."""
    delays = iter(RETRY_DELAYS)
    while True:
        try:
            return action()
        except OSError as error:
            if not is_transient(error):
                raise
            problem = f"{path} cannot be reached ({error.strerror or str(error) or type(error).__name__})"
            if (delay := next(delays, None)) is None:
                raise TransientError(f"{problem}: run the same command again.") from error
        LOG.warning(f"{problem}; trying again in {delay} s.")
        time.sleep(delay)


class StrictPath(_LocalPath):  # type: ignore[valid-type, misc]
    """A path on a disk. Paths derived from it are strict too."""

    def exists(self) -> bool:
        return self._is_folder() is not None

    def is_dir(self) -> bool:
        return self._is_folder() is True

    def iterdir(self) -> Iterator[Self]:
        return iter([self / name for name in retried(lambda: os.listdir(self), self)])

    def glob(self, pattern: str) -> Iterator[Self]:
        """As in a shell, a wildcard does not match a leading dot."""
        first, _, rest = pattern.partition("/")
        for entry in self._matching(first):
            if rest:
                yield from entry.glob(rest)
            else:
                yield entry

    def open(self, mode: str = "r", **options: Any) -> IO[Any]:
        return retried(lambda: super(StrictPath, self).open(mode, **options), self)

    def read_bytes(self) -> bytes:
        return retried(super().read_bytes, self)

    def files(self) -> list[str]:
        """The relative names of all files below this folder."""
        return retried(lambda: _walk(self), self)

    def _matching(self, pattern: str) -> list[Self]:
        """The entries that fit one part of a glob pattern."""
        if pattern == ".":
            return [self]
        if not self.is_dir():
            return []
        entries = [entry for entry in self.iterdir() if fnmatch.fnmatch(entry.name, pattern)]
        return [entry for entry in entries if pattern.startswith(".") or not entry.name.startswith(".")]

    def _is_folder(self) -> bool | None:
        """None if there is nothing."""
        try:
            return stat.S_ISDIR(retried(lambda: os.stat(self), self).st_mode)
        except OSError as error:
            if error.errno not in _ABSENT:
                raise
        return None


class BucketPath(StrictPath):
    """A gs:// address. A call may raise `FileNotFoundError`, `PermissionError` or, after retries, `TransientError`."""

    _PATH = posixpath

    def iterdir(self) -> Iterator[Self]:
        return iter([self / name for name in self._relative(self.request("ls", detail=False))])

    def files(self) -> list[str]:
        # Some tools write an empty object, with a closing slash, to stand for a folder.
        return [name for name in self._relative(self.request("find")) if not name.endswith("/")]

    def stat(self) -> stat_utils.StatResult:
        info = self.request("info")
        changed = int(info["mtime"].timestamp()) if "mtime" in info else 0
        return stat_utils.StatResult(info["type"] == "directory", info["size"], changed)

    def open(self, mode: str = "r", **options: Any) -> IO[Any]:
        if "r" not in mode:
            return buckets.open_for_writing(str(self), mode)
        status = self.stat()
        if status.is_directory:
            raise IsADirectoryError(errno.EISDIR, "Is a directory", str(self))
        file = buckets.RangeReader(str(self), status.length, functools.partial(self.request, "cat_file"))
        return file if "b" in mode else io.TextIOWrapper(file, "utf-8")

    def read_bytes(self) -> bytes:
        return self.request("cat_file")

    def write_bytes(self, data: bytes) -> int:
        """The object appears only once it is complete."""
        self.request("pipe_file", data)
        return len(data)

    def mkdir(self, *_: Any, **__: Any) -> None:
        """A folder in a bucket begins with its first file."""

    def unlink(self, missing_ok: bool = True) -> None:
        """A missing object is no error, since an earlier try may have removed it and lost its reply."""
        with contextlib.suppress(FileNotFoundError):
            self.request("rm_file")

    def rmtree(self, missing_ok: bool = True) -> None:
        with contextlib.suppress(FileNotFoundError):
            self.request("rm", recursive=True)

    def request(self, method: str, *arguments: Any, **options: Any) -> Any:
        """Calls gcsfs's `method` on this path, with retries."""
        return retried(lambda: buckets.request(method, str(self), *arguments, **options), self)

    def _is_folder(self) -> bool | None:
        with contextlib.suppress(FileNotFoundError):
            return self.stat().is_directory
        return None

    def _relative(self, names: list[str]) -> list[str]:
        prefix = f"{str(self).removeprefix('gs://')}/"
        return [name.removeprefix(prefix) for name in names if name.startswith(prefix) and name != prefix]


def files_below(folder: PathLike) -> list[str]:
    """The relative names of all files, or of none if there is no such folder."""
    path = as_path(folder)
    return path.files() if isinstance(path, StrictPath) else _walk(path)


def _walk(folder: epath.Path) -> list[str]:
    def fail(error: OSError) -> NoReturn:
        raise error

    if not folder.is_dir():
        return []
    # A remote walk drops the scheme, so the names are taken relative to its own first folder.
    listings = [(os.fspath(parent), names) for parent, _, names in folder.walk(on_error=fail)]
    paths = [os.path.join(parent, name) for parent, names in listings for name in names]
    if not paths:
        return []
    root, _ = listings[0]
    return [os.path.relpath(path, root).replace(os.sep, "/") for path in paths]


def remove_if_empty(folder: epath.Path) -> None:
    """Removes an empty local folder. A bucket has no empty folders."""
    if not is_remote(folder):
        with contextlib.suppress(OSError):
            os.rmdir(folder)
