"""run.json: the settings and data that a run was trained with, and how a new command differs from them."""

import hashlib
import json
import os
from collections.abc import Collection
from typing import Any

import numpy as np
from etils import epath
from ml_collections import ConfigDict

from causalgan_jax.config import from_flat, to_flat, validated, with_defaults
from causalgan_jax.data.conventions import Conventions
from causalgan_jax.data.dataset import Dataset, fingerprint
from causalgan_jax.files.paths import is_remote
from causalgan_jax.graph import read_graph
from causalgan_jax.graph.dag import Graph
from causalgan_jax.labels.kinds import Ordinal
from causalgan_jax.labels.names import canonical
from causalgan_jax.model.migrations import FORMAT, require_known_format
from causalgan_jax.model.migrations.record import comparable_data, current_record, is_read_anew, run_ids
from causalgan_jax.training.plan import network_and_recipe

# The settings that cannot change once a stage has a checkpoint. The others may, unless they change the data.
FIXED = {
    "controller": (
        "seed",
        "controller.recipe",
        "controller.rows",
        "controller.steps",
        "controller.batch_size",
        "controller.width",
    ),
    "gan": (
        "data.size",
        "data.crop",
        "data.fit",
        "data.flip",
        "data.window",
        "data.slice",
        "data.use_channels",
        "gan.network",
        "gan.recipe",
        "gan.init_from",
        "gan.width",
        "gan.augment",
    ),
}
# Where a config leaves these open, a stage that has a checkpoint keeps the values that it began with.
KEPT_IF_OPEN = {"controller": ("data.group", "data.weight"), "gan": ("data.fit", "data.unlabelled", "gan.network")}

Json = dict[str, Any]
Stages = Collection[str]  # those that have a checkpoint


def read_record(path: epath.Path) -> Json:
    """Empty if the file is missing or damaged."""
    if not path.exists():
        return {}
    content = path.read_bytes()
    try:
        record = json.loads(content)
        version = int(record["format"])
        if version <= FORMAT:
            record = current_record(record)
            _require_whole(record)
    except (ValueError, KeyError, TypeError, AttributeError):
        return {}
    require_known_format(version, path)
    return record


def new_record(before: Json, config: ConfigDict, graph: Graph, dataset: Dataset, started: Stages) -> Json:
    """The record of a training that is about to begin. What the `started` stages have fixed comes from `before`."""
    settings: Json = to_flat(config) | {
        "graph": graph.to_setting(),
        "data.types": dataset.conventions.types_setting(dataset.labels),
        "data.unlabelled": dataset.unlabelled.setting or config.data.unlabelled,
    }
    for key in ("data.path", "data.labels", "data.images", "gan.init_from"):
        if os.path.exists(settings[key]):  # so that a later command finds them from any directory
            settings[key] = os.path.abspath(settings[key])
    stated = [name for name, _ in Conventions.of(config.data, graph.names).kinds]
    data = _describe(dataset)
    if (
        comparable_data(before, data, dataset.codes[dataset.table_rows]) == data
    ):  # training without images keeps their fingerprint
        data = before.get("data", {}) | data
    _, recipe = network_and_recipe(config)
    record = {
        "format": FORMAT,
        "config": settings,
        "stated_types": before["stated_types"] if "controller" in started else stated,
        "recipe": recipe,
        "conditioning": before["conditioning"] if "gan" in started else None,
        "data": data,
    }
    return record | {"ids": run_ids(record) | {stage: before["ids"][stage] for stage in started}}


def with_kept_settings(config: ConfigDict, record: Json, started: Stages) -> ConfigDict:
    """The config, with what it leaves open as the `started` stages have it."""
    recorded = to_flat(from_flat(record["config"]))
    config = with_defaults(config, {key: recorded[key] for stage in started for key in KEPT_IF_OPEN[stage]})
    if "gan" in started and recorded["gan.init_from"] and not _leads_somewhere(config.gan.init_from):
        config.gan.init_from = recorded["gan.init_from"]  # it was left out, or is relative to another directory
    return config


def changed_settings(record: Json, config: ConfigDict, graph: Graph, started: Stages) -> list[str]:
    before = to_flat(from_flat(record["config"])) | {"gan.recipe": record["recipe"]}
    now = to_flat(config) | {"gan.recipe": network_and_recipe(config)[1]}
    if _may_be_same_source(before["gan.init_from"], now["gan.init_from"]):
        now["gan.init_from"] = before["gan.init_from"]
    texts = [(key, str(before[key]), str(now[key])) for stage in started for key in FIXED[stage]]
    changes = [f"{key} was {old or 'empty'} and is {new or 'empty'}" for key, old, new in texts if old != new]
    if "controller" in started:
        changes += _graph_changes(read_graph(before["graph"]), graph) or _type_changes(record, config, graph)
    return changes


def changed_data(record: Json, dataset: Dataset, started: Stages) -> list[str]:
    before = record.get("data", {})
    now = comparable_data(record, _describe(dataset), dataset.codes[dataset.table_rows])
    if "images" in before and "images" in now and is_read_anew(record, dataset):
        now["images"] = now["images"].partition("#")[0] + "#" + before["images"].partition("#")[2]  # sizes must agree
    fixed = [part for part in now if part in before and ("gan" if part == "images" else "controller") in started]
    return [f"the {part} were {before[part]} and are {now[part]}" for part in fixed if before[part] != now[part]]


def _leads_somewhere(address: str) -> bool:
    return is_remote(address) or os.path.exists(address)


def _may_be_same_source(recorded: str, given: str) -> bool:
    """If the recorded path leads nowhere, the source may have moved."""
    if not recorded or is_remote(recorded):
        return False
    return not os.path.exists(recorded) or os.path.realpath(recorded) == os.path.realpath(given)


def _require_whole(record: Json) -> None:
    """Raises one of the errors that `read_record` catches, unless every part can be used."""
    validated(record["config"])
    parts = record["ids"], record["data"], record["config"]["data.types"]
    if not all(isinstance(part, dict) for part in parts) or not isinstance(record["stated_types"], list):
        raise TypeError("a part has the wrong type")
    if run_ids(record).keys() != record["ids"].keys() or "conditioning" not in record:
        raise KeyError("a part is incomplete")


def _describe(dataset: Dataset) -> dict[str, str]:
    """A fingerprint of each part of the data that training depends on."""
    kinds = hashlib.sha256(repr([getattr(label, "categories", None) for label in dataset.labels]).encode())
    kinds.update(bytes(index % 256 for index, label in enumerate(dataset.labels) if isinstance(label, Ordinal)))
    rows = len(dataset.codes[dataset.table_rows])
    described = {"labels": f"{rows:,} rows #{dataset.fingerprint[:16]}-{kinds.hexdigest()[:4]}"}
    described["rows to fit"] = f"{len(dataset.fitted_rows):,} #{fingerprint(dataset.fitted_rows.astype('<i8'))}"
    described["groups"] = "none"
    if dataset.groups is not None:
        groups = dataset.groups[dataset.table_rows]
        described["groups"] = f"{len(np.unique(groups)):,} #{fingerprint(groups.astype('<i8'))}"
    described["weights"] = "none"
    if dataset.weights is not None:
        described["weights"] = f"{dataset.weighting.kind} #{fingerprint(dataset.weights.astype('<f8'))}"
    if dataset.images is not None:
        shape = "x".join(map(str, dataset.images.pixels.shape[1:]))
        described["images"] = f"{len(dataset.images.rows):,} of {shape} #{dataset.images.fingerprint[:16]}"
    return described


def _type_changes(record: Json, config: ConfigDict, graph: Graph) -> list[str]:
    old = Conventions.of(from_flat(record["config"]).data, graph.names)
    new = Conventions.of(config.data, graph.names)
    stated = {canonical(name) for name, _ in new.kinds}
    dropped = [f"data.types no longer gives {name}" for name in record["stated_types"] if canonical(name) not in stated]
    return dropped + [
        f"data.types of {name} was {dict(before).get(name, 'not listed')} and is {value}"
        for before, now in ((old.kinds, new.kinds), (old.listed, new.listed))
        for name, value in now
        if (name, value) not in before
    ]


def _graph_changes(before: Graph, now: Graph) -> list[str]:
    def parts(graph: Graph) -> dict[str, str]:
        texts = [
            *graph.names,
            *(f"{cause} -> {effect}" for cause, effect in graph.edges()),
            *map(" <-> ".join, graph.confounded()),
        ]
        return {canonical(text): text for text in texts}

    old, new = parts(before), parts(now)
    lost = [f"the graph lost {text}" for part, text in old.items() if part not in new]
    return lost + [f"the graph gained {text}" for part, text in new.items() if part not in old]
