"""One stage's checkpoints, on Orbax. They hold plain arrays, and so open on any number of devices.

The state is the same on all hosts, so the first one alone saves it. Orbax writes to a local scratch folder, from which
the files are moved or uploaded. A failed upload can then be repeated, and one client handles all traffic to a bucket.
"""

import contextlib
import json
import os
import re
import tempfile
import zlib

import jax
import numpy as np
import orbax.checkpoint as ocp
from etils import epath
from flax import serialization, traverse_util

from causalgan_jax.errors import RunError, warn
from causalgan_jax.files.paths import as_path, files_below, is_remote, remove_if_empty, retried
from causalgan_jax.files.whole import move_whole, remove_drafts, write_whole
from causalgan_jax.model.migrations.gan import current_arrays
from causalgan_jax.stage import Tree
from causalgan_jax.training import devices

KEPT = 2
# Written last, so it marks a finished save even on a bucket. Orbax itself does not notice every changed byte.
CHECKSUMS_FILE = "checksums.json"
_STEP = "#step"  # stored with the checksums, so that a copy under another number is not taken for a checkpoint
_NUMBER = "0|[1-9][0-9]*"

Arrays = dict[str, np.ndarray]  # by dotted path
Checksums = dict[str, int]  # by file name; empty if their own file is damaged


class Checkpoints:
    """An `expendable` stage is quick to train again, and starts anew if all its checkpoints are damaged."""

    def __init__(self, folder: epath.Path, *, expendable: bool = False) -> None:
        self.folder = as_path(folder)
        self._expendable = expendable

    def steps(self) -> list[int]:
        """The steps whose saves were finished, oldest first."""
        return list(self._finished())

    def save(self, step: int, state: Tree) -> None:
        """All hosts must call this."""
        devices.on_first_host(lambda: self.write(step, state))

    def write(self, step: int, state: Tree) -> None:
        """The first host's part of `save`. It uses no device, so any thread may call it."""
        try:
            retried(lambda: self._write(step, _flatten(state)), self.folder)
        except OSError as error:
            cure = "check the address and your credentials" if is_remote(self.folder) else "make room"
            raise RunError(
                f"Cannot save step {step} in {self.folder} ({error.strerror or error}): {cure}, and run the same "
                "command; earlier checkpoints are intact."
            ) from error
        self.keep(self.steps()[-KEPT:])

    def restore(self, shapes: Tree) -> tuple[int, Tree] | None:
        """The newest intact checkpoint, if there is any, migrated to the state that `shapes` describes."""
        finished = self._finished()
        step, arrays = self._newest_intact(finished)
        if step is None and finished and not self._expendable:
            raise RunError(
                f"Every checkpoint in {self.folder} is damaged: restore a copy, or train anew in another workdir."
            )
        if step != (newest := max(finished, default=None)):
            instead = "training that stage again" if step is None else f"falling back to step {step}"
            warn(f"The checkpoint {self.folder / str(newest)} is damaged: {instead}.")
        devices.on_first_host(lambda: self.keep([other for other in finished if step is not None and other <= step]))
        if step is None:
            return None
        expected = _flatten(shapes)
        arrays = current_arrays(arrays, expected)
        for key, leaf in expected.items():
            if key.startswith("moment_gaps.") and key not in arrays:  # a run may gain a `gan.backbone`
                arrays[key] = np.zeros(leaf.shape, leaf.dtype)
            if key not in arrays or np.shape(arrays[key]) != leaf.shape:
                raise RunError(f"The checkpoints in {self.folder} are another network's ({key}): use another workdir.")
        # Empty branches, such as a stateless optimiser's, are not stored; the shapes supply them.
        layout = traverse_util.flatten_dict(serialization.to_state_dict(shapes), sep=".", keep_empty_nodes=True)
        filled = layout | {key: arrays[key] for key in expected}
        return step, serialization.from_state_dict(shapes, traverse_util.unflatten_dict(filled, sep="."))

    def latest_arrays(self) -> Arrays:
        """Those of the newest intact checkpoint. Nothing is changed, so it may be another run's."""
        step, arrays = self._newest_intact(self._finished())
        return {} if step is None else current_arrays(arrays)

    def keep(self, steps: list[int]) -> None:
        """Removes the other checkpoints, except for files and folders in them that no list of checksums names."""
        listed = self._list()
        ours = {name.partition("/")[0] for checksums in listed.values() for name in checksums or ()}
        for folder in (self.folder / str(step) for step in listed if step not in steps):
            for part in folder.glob("*"):
                if part.name in ours:
                    part.rmtree()
            (folder / CHECKSUMS_FILE).unlink(missing_ok=True)
            remove_drafts(folder)
            remove_if_empty(folder)
        if not is_remote(self.folder):
            for scratch in self.folder.glob(f"*{ocp.utils.TMP_DIR_SUFFIX}*"):
                scratch.rmtree()

    def _write(self, step: int, arrays: Arrays) -> None:
        path = self.folder / str(step)
        self.keep([other for other in self.steps() if other != step])
        if (path / CHECKSUMS_FILE).exists():
            raise RunError(f"{path} is a copy of another step, and is in the way of this one: rename it.")
        self.folder.mkdir(parents=True, exist_ok=True)
        scratch_parent = None if is_remote(self.folder) else self.folder  # on the same disk, files can be moved
        with tempfile.TemporaryDirectory(ocp.utils.TMP_DIR_SUFFIX, dir=scratch_parent) as scratch:
            local = as_path(scratch) / "state"
            _save_with_orbax(local, arrays)
            checksums = {name: zlib.crc32((local / name).read_bytes()) for name in files_below(local)}
            for name in checksums:
                move_whole(local / name, path / name)
        write_whole(path / CHECKSUMS_FILE, json.dumps(checksums | {_STEP: step}, indent=1).encode())

    def _newest_intact(self, finished: dict[int, Checksums]) -> tuple[int | None, Arrays]:
        for step in reversed(finished):
            if (arrays := _read(self.folder / str(step), finished[step])) is not None:
                return step, arrays
        return None, {}

    def _finished(self) -> dict[int, Checksums]:
        return {step: checksums for step, checksums in self._list().items() if checksums is not None}

    def _list(self) -> dict[int, Checksums | None]:
        """Our steps, oldest first. An unfinished save has None."""
        listed: dict[int, Checksums | None] = {}
        for step in sorted(int(entry.name) for entry in self.folder.glob("*") if re.fullmatch(_NUMBER, entry.name)):
            try:
                checksums = _parse_checksums((self.folder / str(step) / CHECKSUMS_FILE).read_bytes())
                if checksums.pop(_STEP, step) == step:
                    listed[step] = checksums
            except FileNotFoundError:
                listed[step] = None
            except NotADirectoryError:
                continue
        return listed


def _flatten(state: Tree) -> Arrays:
    return traverse_util.flatten_dict(serialization.to_state_dict(state), sep=".")


def _parse_checksums(content: bytes) -> Checksums:
    with contextlib.suppress(ValueError, TypeError):
        checksums = dict(json.loads(content))
        # A name must not lead out of the checkpoint's folder.
        if not any(os.path.isabs(name) or ".." in name for name in checksums):
            return checksums
    return {}


def _read(folder: epath.Path, checksums: Checksums) -> Arrays | None:
    """None if a file is missing or has changed. No listing is needed for that verdict, and any other failure raises."""
    with tempfile.TemporaryDirectory() as scratch:
        local = as_path(scratch) if is_remote(folder) else folder
        for name, checksum in checksums.items():
            try:
                content = (folder / name).read_bytes()
            except FileNotFoundError:
                return None
            if zlib.crc32(content) != checksum:
                return None
            if is_remote(folder):
                write_whole(local / name, content)
        return _checkpointer().restore(os.fspath(local)) if checksums else None


def _save_with_orbax(path: epath.Path, arrays: Arrays) -> None:
    try:
        _checkpointer().save(os.fspath(path), arrays)
    except ValueError as error:
        # TensorStore raises ValueError for a failed system call, and attaches the errno.
        if attached := re.search(r"os_error_code='(\d+)'", str(error)):
            raise OSError(int(attached[1]), os.strerror(int(attached[1]))) from error
        raise


def _checkpointer() -> ocp.Checkpointer:
    """A checkpointer that waits for no other host."""
    host = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(primary_host=host, active_processes={host})
    return ocp.Checkpointer(ocp.PyTreeCheckpointHandler(multiprocessing_options=alone), multiprocessing_options=alone)
