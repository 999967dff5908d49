"""What users give as a path."""

import contextlib
import os
from collections.abc import Iterator

from etils import epath

PathLike = str | os.PathLike[str]


def as_path(folder: PathLike) -> epath.Path:
    """An absolute path, which Orbax insists on, or a gs:// address."""
    text = os.fspath(folder)
    return epath.Path(text if "://" in text else os.path.abspath(os.path.expanduser(text)))


def is_remote(path: PathLike) -> bool:
    return "://" in os.fspath(path)


def files_below(folder: epath.Path) -> Iterator[str]:
    """The relative names of all files. On a bucket `walk` drops the `gs://`, so its folders are no paths."""
    top = None
    for parent, _, names in folder.walk():
        top = top or os.fspath(parent)
        inner = os.fspath(parent).removeprefix(top).strip("/")
        yield from (f"{inner}/{name}" if inner else name for name in names if name)


def remove_if_empty(folder: epath.Path) -> None:
    """A bucket has no empty folders."""
    if not is_remote(folder):
        with contextlib.suppress(OSError):
            os.rmdir(folder)
