"""Model files of earlier formats."""

import contextlib
import dataclasses
import json
from typing import Any

import numpy as np

from causalgan_jax.graph.dag import Graph
from causalgan_jax.labels import kinds
from causalgan_jax.labels.support import Rare, Support
from causalgan_jax.model.migrations.gan import with_described_editor
from causalgan_jax.stage import Tree

Json = dict[str, Any]


def current_model(arrays: Tree, header: Json) -> tuple[Tree, Json]:
    """A model file's arrays and header in the present format. `format` still says which one was read."""
    if header["format"] == 1:
        header = _from_format_1(header)
    if header["format"] <= 2:
        header = header | {"window": {"limits": header["window"], "legacy": bool(header["generator"])}}
        gan = header["generator"] and header["generator"] | {"has_encoder": bool(header["encoder"])}
        header = header | {"image_model": gan and {"name": None, "config": gan}}
        weights = {name: arrays[name] for name in ("generator", "encoder") if header[name]}
        arrays = arrays | {"image_model": weights or None, "support": _without_rows(arrays["support"], header)}
    if header["format"] <= 3:
        header = header | {"weight": ""}
        if (described := header["image_model"]) and described["name"] is None:
            header["image_model"] = described | {"config": with_described_editor(described["config"])}
        arrays = arrays | {"support": arrays["support"] and {"rare": None} | arrays["support"]}
    return arrays, header


def with_fitted_rows(header: Json, record: bytes) -> Json:
    """Format 2 kept `controller.rows` in the run's record alone. A damaged record must not keep the model shut."""
    with contextlib.suppress(ValueError, KeyError):
        rows = json.loads(record)["config"]["controller.rows"]
        return header | {"conventions": header["conventions"] | {"fit_rows": rows}}
    return header


def _without_rows(support: Tree, header: Json) -> Tree:
    """Formats 1 and 2 kept the table's distinct rows with their counts."""
    graph = header["graph"]
    screens = Graph(graph["names"], graph["parents"], graph["confounders"]).screens
    columns = (np.repeat(column, support["counts"]) for column in support["combinations"].astype(int).T)
    labels = map(kinds.from_json, header["labels"])
    rare = tuple(Rare.of(label, column, None) for label, column in zip(labels, columns, strict=True))
    found = Support.of_cells(screens, support["combinations"], support["counts"])
    return dataclasses.replace(found, rare=rare).to_tree()


def _from_format_1(header: Json) -> Json:
    generator = header["generator"] and {
        "network": "dcgan",
        "architecture": header["generator"]["architecture"],
        "labels": header["labels"],
        "noise_size": header["generator"]["noise_size"],
        "conditioning": "modulated" if header["generator"]["modulated"] else "input",
    }
    return header | {
        "graph": header["graph"] | {"confounders": []},
        "generator": generator,
        "source_side": None,
        "window": None,
        "fit": "crop",
        "conventions": {},
    }
