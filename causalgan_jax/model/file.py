"""The model on disk: one safetensors file, whose header describes the networks."""

import dataclasses
import hashlib
import json
import os
from collections.abc import Iterable

import jax
from etils import epath

from causalgan_jax.controller.model.network import Controller
from causalgan_jax.data.conventions import Conventions
from causalgan_jax.data.images.windows import window_from_json
from causalgan_jax.errors import RunError, warn
from causalgan_jax.files.paths import PathLike, as_path
from causalgan_jax.files.whole import write_whole
from causalgan_jax.generators import catalogue
from causalgan_jax.graph.dag import Graph
from causalgan_jax.image_model import ImageModel
from causalgan_jax.labels import kinds
from causalgan_jax.labels.support import FEW_ROWS, Support
from causalgan_jax.model.arrays_file import arrays_bytes, read_arrays
from causalgan_jax.model.card import write_card
from causalgan_jax.model.definition import Model
from causalgan_jax.model.migrations import MODEL_FILE, RECORD_FILE
from causalgan_jax.model.migrations.controller import shareable
from causalgan_jax.model.migrations.gan import with_coarse_labels
from causalgan_jax.model.migrations.header import Json, current_model, with_fitted_rows
from causalgan_jax.model.pooling import common_labels, pooled
from causalgan_jax.stage import Tree

HUB = "hf://"


def save(params: Model, folder: PathLike) -> None:
    """Writes just the model, as `model.safetensors`, with a model card: no checkpoints, images or rows of the table.

    Categories that fewer than ten people have are pooled, in a controller that is fitted anew. A label reader that
    `with_generator` kept is written too, unless it has learned such categories.

    Args:
        params: a trained model.
        folder: where to put it. A run folder is refused. Another model that is there is moved to a folder beside it.

    Raises:
        RunError: if such categories cannot be pooled, since the generator has learned them or too few others are left.
    """
    if os.fspath(folder).startswith(HUB):
        raise RunError(f"save does not upload to {folder}: save to a folder, and run hf upload OWNER/NAME FOLDER.")
    path = as_path(folder)
    if (path / RECORD_FILE).exists():
        raise RunError(f"{folder} holds a training run, whose model would be overwritten: choose another folder.")
    shared, pooled_labels = pooled(_shareable(_without_revealing_reader(params)))
    content = _model_bytes(shared)
    # Earlier releases kept replaced models inside the folder, where they would be shared too.
    for earlier in [*path.glob(MODEL_FILE), *path.glob("model.before-*.safetensors")]:
        if (before := earlier.read_bytes()) != content:
            kept = path.with_name(f"{path.name}.before-{hashlib.sha256(before).hexdigest()[:8]}")
            write_whole(kept / MODEL_FILE, before)
            warn(f"{folder} held another model, which is now in {kept}.")
        if earlier.name != MODEL_FILE:
            earlier.unlink()
    write_whole(path / MODEL_FILE, content)
    write_card(shared, path, pooled_labels)
    if pooled_labels:
        warn(
            f"The saved model has pooled or left out the values of {', '.join(pooled_labels)} that fewer than "
            f"{FEW_ROWS} people have, so its answers differ a little from this one's."
        )


def load(folder: PathLike, *, image_models: Iterable[type[ImageModel]] = ()) -> Model:
    """Reads a model. A run's may be read while its training goes on.

    Args:
        folder: a run folder of this or an earlier release, one written by `save`, a model's file, or a model on
            the Hugging Face hub as `hf://OWNER/NAME` or `hf://OWNER/NAME@REVISION`.
        image_models: your subclasses of `ImageModel`, if the model has one. Nothing that a file names is imported.

    Returns:
        The model.

    Raises:
        RunError: if there is none, its checksum does not match, or its format is newer than this release.
    """
    path = _from_hub(folder) if isinstance(folder, str) and folder.startswith(HUB) else as_path(folder)
    if path.suffix != ".safetensors" or path.is_dir():
        path /= MODEL_FILE
    if not path.exists():
        cure = (
            "wait for its first checkpoint" if (path.parent / RECORD_FILE).exists() else "check the path, or train one"
        )
        raise RunError(f"There is no model in {folder}: {cure}.")
    arrays, header = read_model(path)
    if header["format"] == 2 and (record := path.parent / RECORD_FILE).exists():
        header = with_fitted_rows(header, record.read_bytes())
    graph = Graph(
        tuple(header["graph"]["names"]),
        tuple(map(tuple, header["graph"]["parents"])),
        tuple(map(tuple, header["graph"]["confounders"])),
    )
    labels = tuple(map(kinds.from_json, header["labels"]))
    image_model, image_weights = _read_image_model(header["image_model"], arrays["image_model"], image_models)
    reader = header.get("label_reader")
    return Model(
        Controller.from_json(graph, labels, header["controller"]),
        jax.device_put(arrays["controller"]),
        arrays["support"] and Support.from_tree(arrays["support"]),
        image_model,
        image_weights,
        crop=header["crop"],
        source_side=header["source_side"],
        window=window_from_json(header["window"]),
        fit=header["fit"],
        conventions=Conventions.from_json(header["conventions"]),
        weight=header["weight"],
        label_reader=catalogue.from_config(reader) if reader else None,
        reader_weights=jax.device_put(arrays.get("label_reader")),
    )


def read_model(path: epath.Path) -> tuple[Tree, Json]:
    """A model file's arrays and header, in the present format."""
    return current_model(*read_arrays(path))


def write_model(model: Model, folder: epath.Path, origin: Json | None = None) -> None:
    """`origin` says which run made it, and how far that had come."""
    write_whole(folder / MODEL_FILE, _model_bytes(model, origin))


def _shareable(model: Model) -> Model:
    """Without the exact extremes and rare values that the labels of formats 1 and 2 held."""
    controller, weights = shareable(model.controller, model.controller_params)
    return model.replace(
        controller=controller,
        controller_params=weights,
        image_model=_coarsened(model.image_model),
        label_reader=_coarsened(model.label_reader),
    )


def _coarsened(image_model: ImageModel | None) -> ImageModel | None:
    if not isinstance(image_model, catalogue.BuiltIn):
        return image_model
    return catalogue.from_config(with_coarse_labels(image_model.config()))


def _without_revealing_reader(model: Model) -> Model:
    """The label reader is a whole generator, which would draw the people of any rare category that it has learned."""
    if model.label_reader is None or set(model.label_reader.labels) <= set(common_labels(model)):
        return model
    warn(
        f"The run's label reader is not saved, since it may have learned values that fewer than {FEW_ROWS} people "
        "have: give encode the labels of each photograph, or define read_labels."
    )
    return model.replace(label_reader=None, reader_weights=None)


def _from_hub(address: str) -> epath.Path:
    import huggingface_hub

    from causalgan_jax.files.hub import HubRefusal, from_hub

    # The hub's own addresses may begin with models/, and end in the file's name.
    name = address.removeprefix(HUB).rstrip("/").removesuffix(f"/{MODEL_FILE}")
    name, _, revision = name.partition("@")
    if name.count("/") > 1:
        name = name.removeprefix("models/")
    try:
        return from_hub(lambda: huggingface_hub.hf_hub_download(name, MODEL_FILE, revision=revision or None), name)
    except HubRefusal as error:
        raise RunError(f"{address} cannot be fetched ({error}): check the name and your login.") from None


def _model_bytes(model: Model, origin: Json | None = None) -> bytes:
    header = {
        "origin": origin,
        "window": model.window._asdict(),
        "fit": model.fit,
        "conventions": model.conventions.to_json(),
        "weight": model.weight,
        "graph": dataclasses.asdict(model.graph),
        "labels": [kinds.to_json(label) for label in model.labels],
        "controller": model.controller.to_json(),
        "image_model": model.image_model and _describe_image_model(model.image_model),
        "label_reader": model.label_reader and model.label_reader.config(),
        "crop": model.crop,
        "source_side": model.source_side,
    }
    arrays = {
        "controller": model.controller_params,
        "support": model.support and model.support.to_tree(),
        "image_model": model.image_weights,
        "label_reader": model.reader_weights,
    }
    if model.image_model and model.image_model.weights_like() is not None:
        arrays["image_model"] = jax.tree.leaves(model.image_weights)
    try:
        return arrays_bytes(arrays, header)
    except TypeError as error:
        raise RunError(
            f"The model cannot be saved, since {error}: keep the weights in dicts, lists and tuples of arrays, "
            "or define weights_like."
        ) from None


def _describe_image_model(image_model: ImageModel) -> Json:
    """A built-in model has no name, so that no class of a user's can be taken for it."""
    if isinstance(image_model, catalogue.BuiltIn):
        return {"name": None, "config": image_model.config()}
    cls = type(image_model)
    try:
        config = json.loads(json.dumps(image_model.config()))
        restored = cls.from_config(config)
    except TypeError as error:
        raise RunError(f"{cls.__name__} cannot be saved ({error}): define config and from_config for it.") from None
    if vars(restored) != vars(image_model) and cls.config is ImageModel.config:
        raise RunError(f"{cls.__name__} would not load as it is: make it a dataclass, or define its config.")
    return {"name": cls.__name__, "config": config}


def _read_image_model(
    described: Json | None, weights: Tree, classes: Iterable[type[ImageModel]]
) -> tuple[ImageModel | None, Tree]:
    if described is None:
        return None, None
    name = described["name"]
    if name is None:
        return catalogue.from_config(described["config"]), jax.device_put(weights)
    known = {cls.__name__: cls for cls in classes}
    if name not in known:
        raise RunError(f"This model draws with a class called {name!r}: import it, and pass it in image_models=[...].")
    image_model = known[name].from_config(described["config"])
    if (template := image_model.weights_like()) is not None:
        weights = jax.tree.unflatten(jax.tree.structure(template), weights)
    return image_model, jax.device_put(weights) if image_model.jittable else weights
