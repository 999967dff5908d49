"""Atomic writes: a reader never finds part of a file, even after a power cut."""

import contextlib
import itertools
import os
import uuid

from etils import epath

from causalgan_jax.errors import RunError
from causalgan_jax.files.paths import PathLike, as_path, is_remote, retried


def write_whole(path: epath.Path, content: bytes) -> None:
    """Readers find the old file or the new one, never a part of either."""
    try:
        if is_remote(path):
            retried(lambda: as_path(path).write_bytes(content), path)
        else:
            retried(lambda: _replace(path, content), path)
    except OSError as error:
        cure = "check the address and your credentials" if is_remote(path) else "free some space or check the path"
        raise RunError(f"Cannot write {path} ({error.strerror or error}): {cure}.") from None


def move_whole(source: epath.Path, target: epath.Path) -> None:
    """Moves a local file within its disk, or copies it to a bucket. On return it would survive a power cut."""
    if is_remote(target):
        return write_whole(target, source.read_bytes())
    new_folders = list(itertools.takewhile(lambda folder: not folder.exists(), target.parents))
    target.parent.mkdir(parents=True, exist_ok=True)
    _sync(source)
    source.replace(target)
    for added in (target, *new_folders):
        _sync(added.parent)


def remove_drafts(folder: epath.Path) -> None:
    """Removes the temporary files that a killed writer left."""
    if not is_remote(folder):
        for draft in list(as_path(folder).glob(f".*.{'[0-9a-f]' * 32}.draft")):
            draft.unlink(missing_ok=True)


def _sync(path: PathLike) -> None:
    """Waits until a local file, or a folder's list of names, is on the disk."""
    is_folder = os.path.isdir(path)
    # Windows and some network disks cannot do this for a folder.
    with contextlib.suppress(OSError) if is_folder else contextlib.nullcontext():
        descriptor = os.open(path, os.O_RDONLY if is_folder else os.O_RDWR)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _replace(path: epath.Path, content: bytes) -> None:
    draft = epath.Path(os.fspath(path)).with_name(f".{path.name}.{uuid.uuid4().hex}.draft")
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        draft.write_bytes(content)
        move_whole(draft, path)
    finally:
        draft.unlink(missing_ok=True)
