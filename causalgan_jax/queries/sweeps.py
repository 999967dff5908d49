"""One individual under each value of a label."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Array, ArrayLike
from PIL import Image

from causalgan_jax import sheets
from causalgan_jax.errors import QueryError
from causalgan_jax.files.paths import PathLike
from causalgan_jax.model.definition import Model
from causalgan_jax.queries.abduction import encode
from causalgan_jax.queries.counterfactuals import counterfactual
from causalgan_jax.queries.samples import Samples


def sweep(
    params: Model,
    photo: Samples | ArrayLike | Image.Image | PathLike,
    label: str,
    values: Sequence[Any] | ArrayLike,
    *,
    key: Array | None = None,
) -> Samples:
    """One individual, had a label been set to each of the values in turn.

    All rows have the same noise, so they differ only in that label and its descendants.

    Args:
        params: a model, which for a photograph needs an encoder or an `abduct`.
        photo: a path, a PIL image, a uint8 array, or `Samples` of one. To state its true labels, `encode` it first.
        label: the label to set.
        values: its values, such as `[30, 50, 70]`.
        key: a JAX key, with which a photograph is encoded. Without one, each call draws the labels' noise anew.

    Returns:
        `Samples` with a row for each value. `grid` shows them as a strip, and `save("x.gif")` as an animation.
    """
    column = np.asarray(values, object)
    if column.ndim != 1 or not column.size:
        raise QueryError(f"A sweep needs values of {label}: give a flat list of at least one.")
    if isinstance(photo, Samples):
        individual = photo
    else:
        photos: Any = [photo] if sheets.is_one_image(photo) else photo
        individual = encode(params, photos, key=key)
    if len(individual) != 1:
        raise QueryError(f"A sweep is of one individual, and these are {len(individual):,}: pick one, as in photos[0].")
    copies = individual[np.zeros(len(column), int)]
    return counterfactual(params, copies, {label: column.tolist()})
