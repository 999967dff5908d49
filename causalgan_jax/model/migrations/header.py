"""Model files of earlier formats."""

import contextlib
import dataclasses
import json
from typing import Any

import numpy as np

from causalgan_jax.data.images.channels import RGBA
from causalgan_jax.data.images.windows import HIGH_DEPTH
from causalgan_jax.graph.dag import Graph
from causalgan_jax.labels import kinds
from causalgan_jax.labels.support import Rare, Support
from causalgan_jax.model.migrations.gan import with_described_editor
from causalgan_jax.stage import Tree

Json = dict[str, Any]

_FULL_16_BIT_RANGE = [0, 65535]


def current_model(arrays: Tree, header: Json) -> tuple[Tree, Json]:
    """A model file's arrays and header in the present format. `format` still says which one was read."""
    if header["format"] == 1:
        header = _from_format_1(header)
    if header["format"] <= 2:
        arrays, header = _from_format_2(arrays, header)
    if header["format"] <= 3:
        header = header | {"weight": ""}
        if (described := header["image_model"]) and described["name"] is None:
            header["image_model"] = described | {"config": with_described_editor(described["config"])}
        if arrays["support"]:
            arrays = arrays | {"support": {"rare": None} | arrays["support"]}
    return arrays, header | {"window": current_window(header["window"])}


def current_window(stored: Json) -> Json:
    """A stored window in today's settings, without the flags that asked for an earlier release's way of reading.

    Models from before `data.use_channels` took any alpha channel for transparency. They also saw a 16-bit colour over
    its full range, since their limits applied to grey images alone.
    """
    window = {key: value for key, value in stored.items() if key not in ("legacy", "legacy_colour")}
    predates_channels = stored.get("legacy_colour", "channels" not in stored)
    if not predates_channels:
        return window
    window["channels"] = RGBA
    has_limits = isinstance(window["limits"], list)
    if has_limits and window.get("units") in (None, HIGH_DEPTH):
        window["channel_limits"] = [_FULL_16_BIT_RANGE] * 3
    return window


def with_fitted_rows(header: Json, record: bytes) -> Json:
    """Format 2 kept `controller.rows` in the run's record alone. A damaged record must not keep the model shut."""
    with contextlib.suppress(ValueError, KeyError):
        rows = json.loads(record)["config"]["controller.rows"]
        return header | {"conventions": header["conventions"] | {"fit_rows": rows}}
    return header


def _from_format_2(arrays: Tree, header: Json) -> tuple[Tree, Json]:
    """Formats 1 and 2 had a generator and an encoder in place of an image model, and a window of limits alone."""
    image_model = None
    if header["generator"]:
        image_model = {"name": None, "config": header["generator"] | {"has_encoder": bool(header["encoder"])}}
    weights = {name: arrays[name] for name in ("generator", "encoder") if header[name]}
    arrays = arrays | {"image_model": weights or None, "support": _without_rows(arrays["support"], header)}
    return arrays, header | {"image_model": image_model, "window": {"limits": header["window"]}}


def _without_rows(support: Tree, header: Json) -> Tree:
    """Formats 1 and 2 kept the table's distinct rows with their counts."""
    graph = header["graph"]
    screens = Graph(graph["names"], graph["parents"], graph["confounders"]).screens
    columns = (np.repeat(column, support["counts"]) for column in support["combinations"].astype(int).T)
    labels = map(kinds.from_json, header["labels"])
    rare = tuple(Rare.of(label, column, None) for label, column in zip(labels, columns, strict=True))
    summary = Support.of_cells(screens, support["combinations"], support["counts"])
    return dataclasses.replace(summary, rare=rare).to_tree()


def _from_format_1(header: Json) -> Json:
    generator = None
    if stored := header["generator"]:
        generator = {
            "network": "dcgan",
            "architecture": stored["architecture"],
            "labels": header["labels"],
            "noise_size": stored["noise_size"],
            "conditioning": "modulated" if stored["modulated"] else "input",
        }
    return header | {
        "graph": header["graph"] | {"confounders": []},
        "generator": generator,
        "source_side": None,
        "window": None,
        "fit": "crop",
        "conventions": {},
    }
