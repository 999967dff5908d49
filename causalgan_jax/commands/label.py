"""`causalgan label`: a table of the labels that a model reads from images."""

import functools
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float
from tqdm import tqdm

from causalgan_jax.arrays.shapes import Pixels
from causalgan_jax.commands.loading import load_model
from causalgan_jax.commands.photos import all_photos
from causalgan_jax.data.tables.table import write_table
from causalgan_jax.errors import DataError, QueryError, RunError
from causalgan_jax.files.paths import as_path
from causalgan_jax.image_model import ImageModel
from causalgan_jax.labels.kinds import Count, Label
from causalgan_jax.model import framing
from causalgan_jax.queries import rendering
from causalgan_jax.queries.samples import unused_title
from causalgan_jax.stage import Tree

Columns = Float[np.ndarray, "n labels"]


def run(flags: SimpleNamespace) -> None:
    out = as_path(flags.out)
    if out.suffix.lower() != ".csv":
        raise DataError(f"The result is a CSV file, and {out.name} is not named as one: end --out in .csv.")
    if out.exists():
        raise RunError(f"{out} exists, and may hold true labels: choose another --out, or remove it.")
    model = load_model(flags)
    framing.photo_format(model)  # refuses a model that takes no photographs
    image_model = rendering.require_image_model(model)
    if not image_model.can_read_labels:
        raise QueryError(f"{type(image_model).__name__} has no read_labels: define it, so that it can label images.")

    source = as_path(flags.image)
    files: list[str] = []
    results = []
    with all_photos(model, source) as photos, tqdm(total=len(photos.names), unit="image", delay=2, disable=None) as bar:
        for rows, pixels in photos.blocks(model, skip=True):
            files += [photos.names[row] for row in rows]
            results.append(np.asarray(rendering.for_each_row(functools.partial(rendering.apply, _read), model, pixels)))
            bar.update(rows[-1] + 1 - bar.n)
    if not files:
        raise DataError(f"No image in {source} can be read: check --image.")

    codes, confidences = np.concatenate(results, axis=1)
    labels = [model.labels[index] for index in model.image_columns]
    write_table(_table(files, labels, codes, confidences), out)
    print(f"Wrote the predicted labels of {len(files):,} images to {out}")


def _read(image_model: ImageModel, weights: Tree, pixels: Pixels) -> tuple[Any, ...]:
    """The codes and their confidences."""
    pictures = rendering.pictures_for(image_model, pixels)
    results = {
        "read_labels": image_model.read_labels(weights, pictures),
        "label_confidence": image_model.label_confidence(weights, pictures),
    }
    shape = len(pixels), len(image_model.labels)
    for method, result in results.items():
        if np.shape(result) != shape:
            name = type(image_model).__name__
            raise QueryError(f"{name}.{method} gave the shape {np.shape(result)}: return {shape}.")
    return tuple(results.values())


def _table(files: Sequence[str], labels: Sequence[Label], codes: Columns, confidences: Columns) -> pd.DataFrame:
    table = pd.DataFrame({label.name: _values(label, column) for label, column in zip(labels, codes.T, strict=True)})
    titles = [unused_title(f"{label.name}_confidence", table) for label in labels]
    confidence_table = pd.DataFrame(confidences.astype(float).round(4), columns=titles).dropna(axis=1, how="all")
    file_table = pd.DataFrame({unused_title("file", table): files})
    return pd.concat([file_table, table, confidence_table], axis=1)


def _values(label: Label, codes: Float[np.ndarray, " n"]) -> np.ndarray:
    """A network's estimate of a count may be any number, which a table's reader would refuse."""
    return codes.clip(0).round().astype(int) if isinstance(label, Count) else label.values(codes)
