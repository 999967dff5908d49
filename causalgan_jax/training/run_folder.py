"""A run folder: what is in it, and whether a config may continue it."""

import contextlib
import json
import re
from collections.abc import Iterator

from ml_collections import ConfigDict

from causalgan_jax.config import from_flat
from causalgan_jax.data.dataset import Dataset
from causalgan_jax.errors import RunError, warn
from causalgan_jax.files import lock
from causalgan_jax.files.paths import PathLike, as_path, is_remote, remove_if_empty
from causalgan_jax.files.whole import remove_drafts, write_whole
from causalgan_jax.generators.shared.network import Conditioning
from causalgan_jax.graph.dag import Graph
from causalgan_jax.model.definition import Model
from causalgan_jax.model.file import load, read_model, write_model
from causalgan_jax.model.migrations import MODEL_FILE, RECORD_FILE
from causalgan_jax.model.migrations.record import changed_split
from causalgan_jax.training import devices
from causalgan_jax.training.checkpoints import Checkpoints
from causalgan_jax.training.plan import Plan
from causalgan_jax.training.run_record import (
    FIXED,
    Json,
    changed_data,
    changed_settings,
    new_record,
    read_record,
    with_kept_settings,
)

BEST = "best"
MAX_SHOWN = 8  # differences from the run, in a message
RECORD_COPY = f"checkpoints/{RECORD_FILE}"


class RunFolder:
    def __init__(self, folder: PathLike) -> None:
        self.path = as_path(folder)
        self.logs = self.path / "logs"
        self.figures = self.path / "figures"

    def checkpoints(self, stage: str) -> Checkpoints:
        return Checkpoints(self.path / "checkpoints" / stage, expendable=stage not in FIXED)

    def has_started(self, stage: str) -> bool:
        return bool(self.checkpoints(stage).steps())

    def drop_encoders(self, *, but: str) -> None:
        for folder in list((self.path / "checkpoints").iterdir()):
            if re.fullmatch(r"encoder-\d+-\d+", folder.name) and folder.name != but:
                Checkpoints(folder).keep([])
                remove_if_empty(folder)

    def exists(self) -> bool:
        return bool(self._record())

    def steps_trained(self, stage: str) -> int:
        return max(self.checkpoints(stage).steps(), default=0)

    def with_kept_settings(self, config: ConfigDict) -> ConfigDict:
        """Where the config leaves a setting open, a run keeps the value that it began with."""
        record = self._record()
        return with_kept_settings(config, record, self._started()) if record else config

    def resumed(self, config: ConfigDict, graph: Graph) -> ConfigDict:
        """The config with the run's label types, or a RunError if the folder holds something else or another run."""
        self._require_usable(config, graph)
        if self.has_started("controller"):
            config.data.types = self.config().data.types
        return config

    def plan(self) -> Plan:
        """That of the latest training, with any generator that an earlier one left."""
        return Plan.of(self.config(), self.steps_trained("gan"))

    def model(self) -> Model | None:
        """The latest model, unless there is none or only a damaged one."""
        return load(self.path) if self._model_header() else None

    def conditioning(self) -> Conditioning | None:
        """How labels enter the generator, if an earlier recipe has decided that."""
        return self._record().get("conditioning") if self.has_started("gan") else None

    def publish(self, model: Model, gan_step: int) -> None:
        """Writes the model, unless the existing one was trained further."""
        run_id = self._record()["ids"]["gan" if gan_step else "controller"]
        origin: Json = {"run": run_id, "reached": [gan_step, model.can_edit]}
        existing = (self._model_header() or {}).get("origin")
        if not existing or origin["reached"] >= existing["reached"]:
            write_model(model, self.path, origin)

    def keep_best(self, model: Model) -> None:
        """Writes `best/`, unless it holds a model from elsewhere."""
        origin = {"best_of": self._record()["ids"]["gan"]}
        path = self.path / BEST / MODEL_FILE
        with contextlib.suppress(RunError):
            if not path.exists() or read_model(path)[1].get("origin") == origin:
                return write_model(model, path.parent, origin)
        warn(f"{path} is not this run's, or cannot be written, so the best model is not kept: move it away.")

    def config(self) -> ConfigDict:
        """The settings of the latest training, with its graph as a dict of parents."""
        record = self._record()
        if not record:
            raise RunError(f"{self.path} holds no training run: give the workdir of one.")
        return from_flat(record["config"])

    def _started(self) -> list[str]:
        return [stage for stage in FIXED if self.has_started(stage)]

    def _require_usable(self, config: ConfigDict, graph: Graph) -> None:
        record = self._record()
        if not record:
            if self.path.exists() and not self.path.is_dir():
                raise RunError(f"{self.path} is a file: choose a folder as the workdir.")
            names = [entry.name for entry in self.path.iterdir()] if self.path.exists() else []
            if others := sorted(name for name in names if not name.startswith(".") and name != "lost+found"):
                raise RunError(f"{self.path} holds {others[0]} and no run: choose an empty or new workdir.")
            return
        self._require_ancestry(record)
        self._refuse(changed_settings(record, config, graph, self._started()))

    @contextlib.contextmanager
    def claimed(self, config: ConfigDict, graph: Graph, dataset: Dataset) -> Iterator[None]:
        """Locks the folder for training, and records what is to be trained in it."""
        with contextlib.ExitStack() as held:

            def claim() -> None:
                try:
                    if not is_remote(self.path):
                        self.path.mkdir(parents=True, exist_ok=True)
                    held.enter_context(lock.exclusive(self.path))
                except OSError as error:
                    raise RunError(
                        f"Cannot write in {self.path} ({error.strerror or error}): choose another workdir."
                    ) from None
                self._require_usable(config, graph)
                self.require_same_data(dataset)
                self._write_record(config, graph, dataset)
                for folder in (self.path, self.logs, self.figures):
                    remove_drafts(folder)

            devices.on_first_host(claim)
            yield

    def require_same_data(self, dataset: Dataset) -> None:
        started = self._started()
        if not started and (self.path / MODEL_FILE).exists():  # a model without its checkpoints can be evaluated
            started = list(FIXED)
        record = self._record()
        self._refuse(changed_data(record, dataset, started) or changed_split(record, self.path / MODEL_FILE, dataset))

    def _write_record(self, config: ConfigDict, graph: Graph, dataset: Dataset) -> None:
        before = self._record()
        if before and not read_record(self.path / RECORD_FILE):
            warn(f"{self.path / RECORD_FILE} was damaged or missing, and is restored from its copy.")
        record = new_record(before, config, graph, dataset, self._started())
        for name in (RECORD_FILE, RECORD_COPY):
            write_whole(self.path / name, json.dumps(record, indent=1).encode())

    def _model_header(self) -> Json | None:
        """None if there is no model, or only a damaged one."""
        with contextlib.suppress(RunError):
            return read_model(self.path / MODEL_FILE)[1] if (self.path / MODEL_FILE).exists() else None
        return None

    def _require_ancestry(self, record: Json) -> None:
        """Training replaces the model, so it must resume from the checkpoints that made it."""
        if not (self.path / MODEL_FILE).exists():
            return
        header = self._model_header()
        stage = "gan" if header and header["image_model"] else "controller"
        if not (self.has_started("controller") and self.has_started(stage)):
            cause = "whose checkpoints are gone"
        elif header and header["format"] > 1 and (header["origin"] or {}).get("run") != record["ids"][stage]:
            cause = "that this run did not make"
        else:
            return
        raise RunError(
            f"{self.path} holds a model {cause}, and training would replace it: choose another workdir, or move "
            f"{MODEL_FILE} away."
        )

    def _record(self) -> Json:
        """The content of run.json, or of its copy if it is damaged. Empty if the folder holds no run."""
        path = self.path / RECORD_FILE
        record = read_record(path) or read_record(self.path / RECORD_COPY)
        if not record and path.exists():
            raise RunError(
                f"{path} is damaged, or is not a run's: restore it, or start from this model in another workdir with "
                "gan.init_from."
            )
        return record

    def _refuse(self, changes: list[str]) -> None:
        if changes:
            shown = "; ".join(changes[:MAX_SHOWN])
            if len(changes) > MAX_SHOWN:
                shown += f"; and {len(changes) - MAX_SHOWN} more"
            raise RunError(f"{self.path} holds a different run ({shown}): undo that, or choose another workdir.")
