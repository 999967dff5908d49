"""A run folder: what is in it, and whether a config may continue it."""

import contextlib
import hashlib
import json
import os
from collections.abc import Iterator
from typing import Any

from ml_collections import ConfigDict

from causalgan_jax.config import from_flat, to_flat
from causalgan_jax.data.dataset import Dataset
from causalgan_jax.errors import RunError
from causalgan_jax.files.paths import PathLike, as_path
from causalgan_jax.files.whole import write_whole
from causalgan_jax.gan.recipes import DEFAULT_RECIPES
from causalgan_jax.graph import read_graph
from causalgan_jax.graph.dag import Graph
from causalgan_jax.labels.names import canonical
from causalgan_jax.model.formats import FORMAT, RECORD_FILE, current_record, require_known_format
from causalgan_jax.training import devices, lock
from causalgan_jax.training.checkpoints import Checkpoints

# What cannot change once a stage has a checkpoint. Everything else may.
FIXED = {
    "controller": (
        "seed",
        "controller.recipe",
        "controller.steps",
        "controller.batch_size",
        "controller.width",
    ),
    "gan": ("data.size", "data.crop", "data.flip", "gan.network", "gan.width"),
}


class RunFolder:
    def __init__(self, folder: PathLike) -> None:
        self.path = as_path(folder)
        self.logs = self.path / "logs"
        self.figures = self.path / "figures"

    def checkpoints(self, stage: str) -> Checkpoints:
        return Checkpoints(self.path / "checkpoints" / stage)

    def has_started(self, stage: str) -> bool:
        return bool(self.checkpoints(stage).steps())

    def drop_checkpoints(self, pattern: str, *, but: str) -> None:
        for folder in list((self.path / "checkpoints").glob(pattern)):
            if folder.name != but:
                folder.rmtree()

    def config(self) -> ConfigDict:
        """The settings of the latest training, with its graph as a dict of parents."""
        record = self._record()
        if record is None:
            raise RunError(f"{self.path} holds no training run: give the workdir of one.")
        return from_flat(record["config"])

    def recipe(self, config: ConfigDict) -> str:
        """The GAN's recipe by its own name. A run that began under `default` keeps what that then meant."""
        if config.gan.recipe != "default":
            return config.gan.recipe
        record = self._record()
        began = record["recipe"] if record and self.has_started("gan") else None
        return began if began in DEFAULT_RECIPES else DEFAULT_RECIPES[-1]

    def require_usable(self, config: ConfigDict, graph: Graph) -> None:
        """Refuses a folder that holds something else, or a run whose graph or networks differ."""
        record = self._record()
        if record is None:
            if self.path.exists() and not self.path.is_dir():
                raise RunError(f"{self.path} is a file: choose a folder as the workdir.")
            names = [entry.name for entry in self.path.iterdir()] if self.path.exists() else []
            if others := sorted(name for name in names if not name.startswith(".") and name != "lost+found"):
                raise RunError(f"{self.path} holds {others[0]} and no run: choose an empty or new workdir.")
            return
        before, now = to_flat(from_flat(record["config"])), to_flat(config)
        fixed = [key for stage, keys in FIXED.items() if self.has_started(stage) for key in keys]
        changes = [f"{key} was {before[key]} and is {now[key]}" for key in fixed if before[key] != now[key]]
        if self.has_started("gan") and self.recipe(config) != record["recipe"]:
            changes.append(f"gan.recipe was {record['recipe']} and is {config.gan.recipe}")
        if self.has_started("controller"):
            changes += _graph_changes(read_graph(before["graph"]), graph)
        self._refuse(changes)

    @contextlib.contextmanager
    def claimed(self, config: ConfigDict, graph: Graph, dataset: Dataset) -> Iterator[None]:
        """Locks the folder for training, and records what is to be trained in it."""
        with contextlib.ExitStack() as held:

            def claim() -> None:
                try:
                    self.path.mkdir(parents=True, exist_ok=True)
                    held.enter_context(lock.exclusive(self.path))
                except OSError as error:
                    raise RunError(f"Cannot write in {self.path} ({error.strerror}): choose another workdir.") from None
                self.require_usable(config, graph)
                self._write_record(config, graph, dataset)
                for folder in (self.path, self.logs, self.figures):
                    for draft in list(folder.glob(".*.draft")):
                        draft.unlink()

            devices.on_first_host(claim)
            yield

    def require_same_data(self, dataset: Dataset) -> None:
        before, now = (self._record() or {}).get("data", {}), _describe(dataset)
        fixed = [part for part, stage in (("labels", "controller"), ("images", "gan")) if self.has_started(stage)]
        self._refuse(
            [
                f"the {part} were {before[part]} and are {now[part]}"
                for part in fixed
                if part in before and part in now and before[part] != now[part]
            ]
        )

    def _write_record(self, config: ConfigDict, graph: Graph, dataset: Dataset) -> None:
        self.require_same_data(dataset)
        settings = to_flat(config)
        settings["graph"] = graph.to_dict()
        settings["data.types"] = {label.name: label.kind for label in dataset.labels}
        for key in ("data.path", "data.labels", "data.images"):
            if os.path.exists(settings[key]):  # so that `evaluate` finds the data from anywhere
                settings[key] = os.path.abspath(settings[key])
        data = (self._record() or {}).get("data", {}) | _describe(dataset)
        record = {"format": FORMAT, "config": settings, "recipe": self.recipe(config), "data": data}
        write_whole(self.path / RECORD_FILE, json.dumps(record, indent=1).encode())

    def _record(self) -> dict[str, Any] | None:
        path = self.path / RECORD_FILE
        if not path.exists():
            return None
        try:
            record = json.loads(path.read_bytes())
            version, _ = int(record["format"]), record["config"]
        except (ValueError, KeyError, TypeError):
            raise RunError(f"{path} is damaged or not ours: restore it, or choose another workdir.") from None
        require_known_format(version, path)
        return current_record(record)

    def _refuse(self, changes: list[str]) -> None:
        if changes:
            shown = "; ".join(changes[:8]) + (f"; and {len(changes) - 8} more" if len(changes) > 8 else "")
            raise RunError(f"{self.path} holds a different run ({shown}): undo that, or choose another workdir.")


def _describe(dataset: Dataset) -> dict[str, str]:
    kinds = hashlib.sha256(repr([getattr(label, "categories", None) for label in dataset.labels]).encode())
    described = {"labels": f"{len(dataset.codes):,} rows #{dataset.fingerprint[:16]}-{kinds.hexdigest()[:4]}"}
    if dataset.images is not None:
        shape = "x".join(map(str, dataset.images.pixels.shape[1:]))
        described["images"] = f"{len(dataset.images.rows):,} of {shape} #{dataset.images.fingerprint[:16]}"
    return described


def _graph_changes(before: Graph, now: Graph) -> list[str]:
    def parts(graph: Graph) -> dict[str, str]:
        texts = [*graph.names, *(f"{cause} -> {effect}" for cause, effect in graph.edges())]
        return {canonical(text): text for text in texts}

    old, new = parts(before), parts(now)
    lost = [f"the graph lost {text}" for part, text in old.items() if part not in new]
    return lost + [f"the graph gained {text}" for part, text in new.items() if part not in old]
