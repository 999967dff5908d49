"""Starting from another model's weights. Those that belong to a label go to the label of the same name."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from causalgan_jax.gan.network import Generator
from causalgan_jax.labels.kinds import Binary, Continuous, Label
from causalgan_jax.labels.names import canonical

Arrays = Mapping[str, np.ndarray]  # of a training state, by dotted path
# Where a VAE's new, finer levels join its old ones. At zero, the larger network draws what the smaller one did.
_JOINS = r"^generator\.params\.(encoder\.down|decoder\.to_picture)\d+\."


class Transfer(NamedTuple):
    arrays: dict[str, np.ndarray]
    fresh: list[str]  # the paths that took nothing
    new_labels: list[str]


def transferred(source: Arrays, theirs: Generator, start: Arrays, ours: Generator) -> Transfer:
    """`start`, with every array or label's slice that `source` has in the same shape."""
    arrays, fresh = {}, []
    for path, own in start.items():
        if path not in source:
            taken = None
        elif (along := _along(path, ours)) and (other := _along(path, theirs)):
            taken = _matched(source[path], other[1], own, *along)
        else:
            taken = source[path] if source[path].shape == own.shape else None
        if taken is None and ours.architecture.levels > theirs.architecture.levels and re.search(_JOINS, path):
            own = np.zeros_like(own)
        arrays[path] = own if taken is None else taken
        fresh += [path] if taken is None else []
    known = set(_columns(theirs.labels))
    return Transfer(arrays, fresh, [label.name for label in ours.labels if known.isdisjoint(_columns([label]))])


def _columns(labels: Sequence[Label]) -> list[object]:
    """What each feature means."""
    return [
        (canonical(label.name), meaning)
        for label in labels
        for meaning in (
            [None]
            if isinstance(label, Continuous)
            else [label.categories]
            if isinstance(label, Binary)
            else label.categories
        )
    ]


def _along(path: str, generator: Generator) -> tuple[int, list[object]] | None:
    """The axis of an array that runs over labels, and what each index on it means."""
    columns = _columns(generator.labels)
    if re.search(r"\.(place|content)$|\.(projection|(anti_)?labeler(_head)?)\.\w+$", path):
        return -1, columns
    if re.search(r"affine\d+\.(scale|shift|kernel)$", path):
        return 0, columns if path.endswith("kernel") else [*columns, "constant"]
    if re.search(r"\.gates\d+\.shift$|\.encoder\.labels\.kernel$", path):
        return 0, columns
    if path == "generator.params.decoder.gains":
        return 0, _columns([label for label in generator.labels if isinstance(label, Continuous)])
    if path == "generator.params.seed.kernel":
        return 0, [*range(generator.noise_size), *([] if generator.conditioning == "gated" else columns)]
    if path in ("critics.params.bias", "critics.params.coarse.bias"):
        return -1, ["realism", *((head, column) for head in range(2) for column in columns)]
    if path.startswith("effect_maps."):
        return 0, [canonical(label.name) for label in generator.labels]
    return None


def _matched(
    source: np.ndarray, theirs: Sequence[object], own: np.ndarray, axis: int, ours: Sequence[object]
) -> np.ndarray | None:
    source, result = np.moveaxis(source, axis, 0), np.moveaxis(own.copy(), axis, 0)
    if source.shape[1:] != result.shape[1:]:
        return None
    rows = dict(zip(theirs, source, strict=False))
    for index, meaning in enumerate(ours[: len(result)]):
        result[index] = rows.get(meaning, result[index])
    return np.moveaxis(result, 0, axis)
