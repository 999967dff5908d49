"""Starting from another model's weights. Those that belong to a label go to the label of the same name."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from causalgan_jax.generators.shared.network import Generator
from causalgan_jax.labels.kinds import Binary, Continuous, Label
from causalgan_jax.labels.names import canonical

Arrays = Mapping[str, np.ndarray]  # of a training state, by dotted path
# Where a VAE's new, finer levels join its old ones. At zero, the larger network draws what the smaller one did.
_JOINS = r"^generator\.params\.(encoder\.down|decoder\.to_picture)\d+\."


class Transfer(NamedTuple):
    arrays: dict[str, np.ndarray]
    fresh: list[str]  # the paths that took nothing
    new_labels: list[str]


class LabelAxis(NamedTuple):
    """The axis of an array that runs over labels."""

    axis: int
    meanings: list[object]  # of each index on it


def transferred(source_arrays: Arrays, source: Generator, initial_arrays: Arrays, target: Generator) -> Transfer:
    """The target's initial arrays, with every array or label's slice that the source has in the same shape."""
    grows = target.architecture.levels > source.architecture.levels
    arrays = {}
    fresh = []
    for path, initial in initial_arrays.items():
        taken = None
        if path in source_arrays:
            taken = _fitted(source_arrays[path], _label_axis(path, source), initial, _label_axis(path, target))
        if taken is None:
            fresh.append(path)
            taken = np.zeros_like(initial) if grows and re.search(_JOINS, path) else initial
        arrays[path] = taken
    known = set(_feature_meanings(source.labels))
    new_labels = [label.name for label in target.labels if known.isdisjoint(_feature_meanings([label]))]
    return Transfer(arrays, fresh, new_labels)


def _fitted(
    source: np.ndarray, source_axis: LabelAxis | None, initial: np.ndarray, target_axis: LabelAxis | None
) -> np.ndarray | None:
    """The source's array in the target's layout, or None if it does not fit."""
    if source_axis is None or target_axis is None:
        return source if source.shape == initial.shape else None
    source = np.moveaxis(source, target_axis.axis, 0)
    result = np.moveaxis(initial.copy(), target_axis.axis, 0)
    if source.shape[1:] != result.shape[1:]:
        return None
    slices = dict(zip(source_axis.meanings, source, strict=False))
    for index, meaning in enumerate(target_axis.meanings[: len(result)]):
        result[index] = slices.get(meaning, result[index])
    return np.moveaxis(result, 0, target_axis.axis)


def _feature_meanings(labels: Sequence[Label]) -> list[object]:
    meanings: list[object] = []
    for label in labels:
        name = canonical(label.name)
        if isinstance(label, Continuous):
            meanings.append((name, None))
        elif isinstance(label, Binary):
            meanings.append((name, label.categories))
        else:
            meanings += [(name, category) for category in label.categories]
    return meanings


def _label_axis(path: str, generator: Generator) -> LabelAxis | None:
    features = _feature_meanings(generator.labels)
    if re.search(r"\.(place|content)$|\.(projection|(anti_)?labeler(_head)?)\.\w+$", path):
        return LabelAxis(-1, features)
    if re.search(r"affine\d+\.(scale|shift)$", path):
        return LabelAxis(0, [*features, "constant"])
    if re.search(r"affine\d+\.kernel$|\.gates\d+\.shift$|\.encoder\.labels\.kernel$", path):
        return LabelAxis(0, features)
    if path == "generator.params.decoder.gains":
        numeric = [label for label in generator.labels if isinstance(label, Continuous)]
        return LabelAxis(0, _feature_meanings(numeric))
    if path == "generator.params.seed.kernel":
        beside_noise = [] if generator.conditioning == "gated" else features
        return LabelAxis(0, [*range(generator.noise_size), *beside_noise])
    if path in ("critics.params.bias", "critics.params.coarse.bias"):
        heads = [(head, feature) for head in ("projection", "labeler") for feature in features]
        return LabelAxis(-1, ["realism", *heads])
    if path.startswith("effect_maps."):
        return LabelAxis(0, [canonical(label.name) for label in generator.labels])
    return None
