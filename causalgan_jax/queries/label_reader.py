"""The run's built-in model as a reader of photographs' labels, for a user's image model that has none."""

import functools

import numpy as np

from causalgan_jax.arrays.chunks import across_devices, is_traced, namespace
from causalgan_jax.arrays.resizing import converted
from causalgan_jax.arrays.shapes import Codes, Pixels, to_pictures
from causalgan_jax.generators.catalogue import BuiltIn
from causalgan_jax.image_model import ImageModel
from causalgan_jax.model.definition import Model
from causalgan_jax.queries import rendering
from causalgan_jax.stage import Tree

CHUNK = 8  # on a CPU. The photographs have the size of the user's model, which may be large.


def with_reader_of(source: Model, model: Model) -> Model:
    """`model` with the label reader that `source` has, if it needs one."""
    image_model = rendering.require_image_model(model)
    if image_model.can_read_labels or not image_model.can_abduct:
        return model.replace(label_reader=None, reader_weights=None)
    if isinstance(source.image_model, BuiltIn) and source.image_model.can_read_labels:
        return model.replace(label_reader=source.image_model, reader_weights=source.image_weights)
    return model.replace(label_reader=source.label_reader, reader_weights=source.reader_weights)


def with_labels_read(model: Model, pixels: Pixels, codes: Codes) -> Codes:
    """The codes with each NaN replaced by what the model's label reader sees, if it has one."""
    reader = model.label_reader
    if reader is None or not (is_traced(codes) or np.isnan(codes).any()):
        return codes
    read = functools.partial(rendering.apply, _read, reader)
    side = max(pixels.shape[1], reader.shape[0])
    seen = across_devices(read, model.reader_weights, pixels, size=CHUNK, side=side)
    xp = namespace(codes, seen)
    # `with_graph` may have added labels that the reader does not know, or removed some.
    readings = dict(zip(reader.labels, xp.asarray(seen).T, strict=True))
    unread = np.full(len(pixels), np.nan, np.float32)
    columns = [readings.get(name, unread) for name in model.graph.names]
    return xp.where(xp.isnan(codes), xp.stack(columns, axis=1), codes)


def _read(reader: ImageModel, weights: Tree, pixels: Pixels) -> Codes:
    return reader.read_labels(weights, converted(to_pictures(pixels), reader.shape))
