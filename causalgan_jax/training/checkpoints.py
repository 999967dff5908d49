"""One stage's checkpoints, on Orbax. They hold plain arrays, and so open on any number of devices."""

import json
import zlib

import orbax.checkpoint as ocp
from etils import epath
from flax import serialization, traverse_util

from causalgan_jax.errors import RunError, warn
from causalgan_jax.files.whole import write_whole
from causalgan_jax.stage import Tree
from causalgan_jax.training import devices

KEPT = 2
# Written last, so it marks a finished save even on a bucket. Orbax itself does not notice every changed byte.
SEAL = "checksums.json"


class Checkpoints:
    def __init__(self, folder: epath.Path) -> None:
        self.folder = folder

    def steps(self) -> list[int]:
        """The steps whose saves were finished, oldest first."""
        return sorted(
            int(entry.name) for entry in self._entries() if entry.name.isdecimal() and (entry / SEAL).exists()
        )

    def save(self, step: int, state: Tree) -> None:
        path = self.folder / str(step)
        try:
            ocp.PyTreeCheckpointer().save(path, traverse_util.flatten_dict(serialization.to_state_dict(state), sep="."))
        except (OSError, ValueError) as error:
            cause = "the disk is full" if "No space left" in str(error) else str(error).partition("\n")[0][:200]
            raise RunError(
                f"Cannot save step {step} in {self.folder} ({cause}): make room and run the same command; "
                "earlier checkpoints are intact."
            ) from error

        def seal() -> None:
            write_whole(path / SEAL, json.dumps(_checksums(path), indent=1).encode())
            self._keep(self.steps()[-KEPT:])

        devices.on_first_host(seal)

    def restore(self, shapes: Tree) -> tuple[int, Tree] | None:
        """The newest checkpoint that is whole, if there is any."""
        devices.on_first_host(self._drop_damaged)
        steps = self.steps()
        if not steps:
            return None
        arrays = ocp.PyTreeCheckpointer().restore(self.folder / str(steps[-1]))
        # Empty branches, such as a stateless optimiser's, are not stored; the shapes supply them.
        layout = traverse_util.flatten_dict(serialization.to_state_dict(shapes), sep=".", keep_empty_nodes=True)
        filled = {key: leaf if leaf is traverse_util.empty_node else arrays[key] for key, leaf in layout.items()}
        return steps[-1], serialization.from_state_dict(shapes, traverse_util.unflatten_dict(filled, sep="."))

    def _drop_damaged(self) -> None:
        steps = self.steps()
        while steps and not _is_whole(path := self.folder / str(steps[-1])):
            steps.pop()
            if not steps:
                raise RunError(
                    f"Every checkpoint in {self.folder} is damaged: restore a copy, or delete it to train anew."
                )
            warn(f"The checkpoint {path} is damaged: falling back to step {steps[-1]}.")
        self._keep(steps)

    def _keep(self, steps: list[int]) -> None:
        for entry in self._entries():
            if entry.name not in map(str, steps):
                # Unsealed first, so that a removal cut short is never taken for a checkpoint.
                (entry / SEAL).unlink(missing_ok=True)
                entry.rmtree()

    def _entries(self) -> list[epath.Path]:
        return [entry for entry in self.folder.iterdir() if entry.is_dir()] if self.folder.exists() else []


def _checksums(folder: epath.Path) -> dict[str, int]:
    files = [parent / name for parent, _, names in folder.walk() for name in names if name != SEAL]
    return {file.relative_to(folder).as_posix(): zlib.crc32(file.read_bytes()) for file in files}


def _is_whole(folder: epath.Path) -> bool:
    try:
        return json.loads((folder / SEAL).read_bytes()).items() <= _checksums(folder).items()
    except ValueError:
        return False
