"""run.json in earlier formats."""

import hashlib
import json
from typing import Any

import numpy as np
from etils import epath

from causalgan_jax.data.dataset import Dataset
from causalgan_jax.errors import RunError
from causalgan_jax.graph import read_graph
from causalgan_jax.labels.kinds import Continuous
from causalgan_jax.labels.names import canonical, position
from causalgan_jax.model.arrays_file import read_arrays
from causalgan_jax.model.migrations import FORMAT

Json = dict[str, Any]
# How format 1 behaved, in the settings that were added later.
_FORMAT_1_SETTINGS = {"controller.rows": "all", "data.fit": "crop", "data.group": "", "gan.network": "dcgan"}
_PLAIN_SUFFIXES = ".jpg", ".jpeg", ".png", ".webp", ".bmp"


def current_record(record: Json) -> Json:
    """The content of run.json in the present format. `format` still says which one was read."""
    if record["format"] == 1:
        recipe = record["config"]["gan.recipe"].replace("default", "mosaic")
        record = record | {"config": _FORMAT_1_SETTINGS | record["config"], "recipe": recipe}
    if record["format"] <= 2:
        settings = record["config"] | {
            "gan.recipe": record["config"]["gan.recipe"].replace("mosaic", "local"),
            "data.group": record["config"]["data.group"] or "none",  # groups were not looked for
        }
        record = record | {
            "ids": run_ids(record),
            "config": settings,
            "stated_types": [],
            # A run of the `mosaic` recipe keeps its generator, and trains on under `local`.
            "recipe": record["recipe"].replace("mosaic", "local"),
            "conditioning": "modulated" if record["recipe"] == "mosaic" else None,
        }
    if record["format"] <= 3:
        # Weights were not looked for, and groups only by their column's title.
        settings = {"data.weight": "none"}
        if record["data"].get("groups") == "none" and not record["config"]["data.group"]:
            settings["data.group"] = "none"
        record = record | {"config": record["config"] | settings, "data": record["data"] | {"weights": "none"}}
    # Before there was this setting, an image with no row was never used.
    return record | {"config": {"data.unlabelled": "none"} | record["config"]}


def run_ids(record: Json) -> dict[str, str]:
    """For each stage, a hash of what cannot change once it has begun. A model file names its run by it."""
    settings = record["config"]
    data = record["data"]
    graph = read_graph(settings["graph"])
    controller = [sorted(map(canonical, graph.names)), graph.parents, data["labels"], settings["seed"]]
    gan = [*controller, data.get("images"), record["recipe"], settings["gan.network"], settings["gan.width"]]
    return {
        stage: hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:16]
        for stage, parts in (("controller", controller), ("gan", gan))
    }


def comparable_data(record: Json, described: dict[str, str], codes: np.ndarray) -> dict[str, str]:
    """`described`, the fingerprints of today's data, as this record would have taken them.

    Format 1 left out the rows that lack a label. If there are any, its fingerprint of the images cannot be compared.
    """
    complete = codes[~np.isnan(codes).any(1)]
    if record.get("format") != 1 or len(complete) == len(codes):
        return described
    digest = hashlib.sha256(str(complete.shape).encode() + complete.tobytes()).hexdigest()[:16]
    return {"labels": f"{len(complete):,} rows #{digest}-{described['labels'][-4:]}"}


def is_read_anew(record: Json, dataset: Dataset) -> bool:
    """Whether the record's fingerprint of the images may differ although their files are the same.

    Before format 4, scans, TIFF files and images of more than 8 bits were decoded in other ways.
    """
    if record.get("format", FORMAT) >= 4 or dataset.images is None:
        return False
    has_window = dataset.images.window.limits is not None
    return has_window or not all(name.lower().endswith(_PLAIN_SUFFIXES) for name in dataset.images.names)


def changed_split(record: Json, model_file: epath.Path, dataset: Dataset) -> list[str]:
    """Format 2 took no fingerprint of the rows that were fitted, but its model files count their labels' values."""
    if record.get("format") != 2 or record["config"]["controller.rows"] != "train":
        return []
    try:
        arrays, header = read_arrays(model_file)
    except (FileNotFoundError, RunError):  # training rebuilds a missing or damaged model
        return []
    if header["format"] != 2:  # a model from elsewhere
        return []
    before = np.repeat(arrays["support"]["combinations"], arrays["support"]["counts"], axis=0)
    now = np.nan_to_num(dataset.codes[dataset.fitted_rows], nan=-1)
    is_same = len(before) == len(now) and all(
        (np.sort(before[:, position(label.name, header["graph"]["names"])]) == np.sort(column)).all()
        for label, column in zip(dataset.labels, now.T, strict=True)
        if not isinstance(label, Continuous)
    )
    return [] if is_same else [f"the rows to fit were {len(before):,}, and are {len(now):,} others"]
