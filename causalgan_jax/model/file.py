"""The model on disk: one safetensors file, whose header describes the networks."""

import dataclasses
from typing import Any

import jax
from etils import epath

from causalgan_jax.controller.network import Controller
from causalgan_jax.errors import RunError
from causalgan_jax.files.paths import PathLike, as_path
from causalgan_jax.gan.encoder import Encoder
from causalgan_jax.gan.layers import Architecture
from causalgan_jax.gan.network import Generator
from causalgan_jax.gan.networks import NETWORKS
from causalgan_jax.graph.dag import Graph
from causalgan_jax.labels import kinds
from causalgan_jax.labels.support import Support
from causalgan_jax.model.arrays_file import read_arrays, write_arrays
from causalgan_jax.model.definition import Model
from causalgan_jax.model.formats import MODEL_FILE, RECORD_FILE, Json, current_header


def save(params: Model, folder: PathLike) -> None:
    """Writes just the model, as `model.safetensors`: no checkpoints, optimisers or images.

    Args:
        params: a trained model.
        folder: where to put it. A run folder is refused.
    """
    path = as_path(folder)
    if (path / RECORD_FILE).exists():
        raise RunError(f"{folder} holds a training run, whose model would be overwritten: choose another folder.")
    write_model(params, path)


def load(folder: PathLike) -> Model:
    """Reads a model. A run's may be read while its training goes on.

    Args:
        folder: a run folder of this or an earlier release, or one written by `save`.

    Returns:
        The model.

    Raises:
        RunError: if there is none, its checksum does not match, or its format is newer than this release.
    """
    path = as_path(folder) / MODEL_FILE
    if not path.exists():
        cure = (
            "wait for its first checkpoint" if (path.parent / RECORD_FILE).exists() else "check the path, or train one"
        )
        raise RunError(f"There is no model in {folder}: {cure}.")
    arrays, header = read_arrays(path)
    header = current_header(header)
    graph = Graph(tuple(header["graph"]["names"]), tuple(map(tuple, header["graph"]["parents"])))
    labels = tuple(map(kinds.from_json, header["labels"]))
    networks: dict[str, Any] = {}
    for name, network in (("generator", _generator), ("encoder", _encoder)):
        if fields := header[name]:
            networks[name] = network(fields)
            networks[f"{name}_params"] = jax.device_put(arrays[name])
    return Model(
        Controller(graph, labels, header["controller"]["width"]),
        jax.device_put(arrays["controller"]),
        Support(**arrays["support"]),
        crop=header["crop"],
        source_side=header["source_side"],
        **networks,
    )


def write_model(model: Model, folder: epath.Path) -> None:
    header = {
        "graph": dataclasses.asdict(model.graph),
        "labels": [kinds.to_json(label) for label in model.labels],
        "controller": {"width": model.controller.width},
        "generator": _generator_fields(model.generator) if model.generator else None,
        "encoder": _encoder_fields(model.encoder) if model.encoder else None,
        "crop": model.crop,
        "source_side": model.source_side,
    }
    arrays = {
        "controller": model.controller_params,
        "support": model.support._asdict(),
        "generator": model.generator_params or {},
        "encoder": model.encoder_params or {},
    }
    write_arrays(folder / MODEL_FILE, arrays, header)


def _generator(fields: Json) -> Generator:
    if fields["network"] not in NETWORKS:
        raise RunError(
            f"The model's network, {fields['network']!r}, is unknown to this release: upgrade causalgan-jax."
        )
    form, labels = Architecture(**fields["architecture"]), tuple(map(kinds.from_json, fields["labels"]))
    return NETWORKS[fields["network"]].generator(form, labels, fields["noise_size"], fields["conditioning"])


def _encoder(fields: Json) -> Encoder:
    return Encoder(Architecture(**fields["architecture"]), fields["noise_size"], fields["label_width"])


def _generator_fields(generator: Generator) -> Json:
    return {
        "network": generator.network,
        "architecture": dataclasses.asdict(generator.architecture),
        "labels": [kinds.to_json(label) for label in generator.labels],
        "noise_size": generator.noise_size,
        "conditioning": generator.conditioning,
    }


def _encoder_fields(encoder: Encoder) -> Json:
    form = dataclasses.asdict(encoder.architecture)
    return {"architecture": form, "noise_size": encoder.noise_size, "label_width": encoder.label_width}
