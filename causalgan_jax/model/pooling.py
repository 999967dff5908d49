"""A model for sharing, without the categories that fewer than ten people have.

Their names and the weights that were fitted to them would give those people away. So a large table is drawn from the
model, the rare categories are pooled in it, and a new controller is fitted to that table.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float32, Int

from causalgan_jax.controller.fitting.fit import fit
from causalgan_jax.controller.model.sampling import draw_under
from causalgan_jax.data.conventions import Conventions
from causalgan_jax.data.tables.cells import value_of
from causalgan_jax.errors import RunError
from causalgan_jax.labels.kinds import Binary, Categorical, Continuous, Label, Ordinal, with_scales
from causalgan_jax.labels.names import canonical
from causalgan_jax.labels.support import FEW_ROWS, Rare, Support
from causalgan_jax.model.definition import Model

POOLED = "pooled"  # the name of the category that the rare ones become
DRAWS_PER_PERSON = 100
MIN_DRAWS = 2**17
MAX_DRAWS = 2**20
CHUNK = 2**13
LEFT_OUT = -1  # as a new code: the rows of that category are dropped

CodeTable = Float32[np.ndarray, "rows labels"]


class _Pooling(NamedTuple):
    label: Categorical
    codes: Int[np.ndarray, " categories"]  # the new code of each old one, or LEFT_OUT


def pooled(model: Model) -> tuple[Model, list[str]]:
    """The model without rare categories, and the labels that had some. A model that has none stays as it is."""
    support = model.support
    if support is None:
        return model, []
    rare = support.rare or _estimated_rare(model, support)
    poolings = {}
    for index, label in enumerate(model.labels):
        if isinstance(label, Categorical) and rare[index].codes and _reveals_people(model, index):
            poolings[index] = _pooling(label, rare[index])
            _require_shareable(model, label, poolings[index])
    if not poolings:
        return model, []
    labels = [poolings[index].label if index in poolings else label for index, label in enumerate(model.labels)]
    table = _recoded(_drawn(model, support), poolings)
    if any(isinstance(label, Continuous) and not label.scale for label in labels):  # as in format 1
        labels = list(with_scales(labels, table))
    controller, weights = fit(model.graph, labels, table, jax.random.key(0), width=model.controller.width)
    support = dataclasses.replace(support, rare=rare)
    shared = model.replace(
        controller=dataclasses.replace(controller, held_out=model.controller.held_out),
        controller_params=weights,
        support=support.recoded(model.graph.screens, {index: pooling.codes for index, pooling in poolings.items()}),
        conventions=_without_rare_values(model.conventions, [pooling.label for pooling in poolings.values()]),
    )
    return shared, [labels[index].name for index in poolings]


def common_labels(model: Model) -> list[str]:
    """The labels that have no category of fewer than ten people."""
    support = model.support
    if support is None:
        return list(model.graph.names)
    rare = support.rare or _estimated_rare(model, support)
    return [label.name for label, found in zip(model.labels, rare, strict=True) if not found.codes]


def _reveals_people(model: Model, index: int) -> bool:
    """Whether a rare value of the label says anything of the people who have it.

    A plain yes or no that is related to no other label and to no image says only how rare it is.
    """
    graph = model.graph
    label = model.labels[index]
    has_effects = any(index in parents for parents in graph.parents)
    is_confounded = any(index in shared for shared in graph.confounders)
    is_related = bool(graph.parents[index]) or has_effects or is_confounded
    return label != Binary(label.name) or is_related or _conditions_images(model, label)


def _conditions_images(model: Model, label: Label) -> bool:
    return model.image_model is not None and canonical(label.name) in map(canonical, model.image_model.labels)


def _pooling(label: Categorical, rare: Rare) -> _Pooling:
    """A rare level joins the nearest common one. Other rare categories become one, or go if even that would be rare."""
    kept = [code for code in range(len(label.categories)) if code not in rare.codes]
    categories = [label.categories[code] for code in kept]
    codes = np.full(len(label.categories), LEFT_OUT)
    codes[kept] = np.arange(len(kept))
    if isinstance(label, Ordinal) and kept:
        codes = np.abs(np.arange(len(codes))[:, None] - np.array(kept)).argmin(1)
    elif not rare.are_rare_together:
        categories = list(dict.fromkeys([*map(str, categories), POOLED]))
        codes[list(rare.codes)] = categories.index(POOLED)
    return _Pooling(dataclasses.replace(label, categories=tuple(categories)), codes)  # type: ignore[arg-type]


def _require_shareable(model: Model, label: Categorical, pooling: _Pooling) -> None:
    problem = f"The model is not saved, since {label.name} has values that fewer than {FEW_ROWS} people have"
    public = "If the data is public, you may share the run's own model.safetensors."
    if _conditions_images(model, label):
        raise RunError(
            f"{problem}, and the generator would draw their pictures: merge those values in the table, or empty their "
            f"cells, and train again, starting from this run with gan.init_from. {public}"
        )
    if len(pooling.label.categories) < 2:
        raise RunError(
            f"{problem}, whose other labels could be read from it, and without them {label.name} would not vary: use "
            f"with_graph to take it out of the graph. {public}"
        )


def _drawn(model: Model, support: Support) -> CodeTable:
    count = min(max(DRAWS_PER_PERSON * support.people, MIN_DRAWS), MAX_DRAWS)
    values = np.zeros((CHUNK, len(model.labels)), np.float32)
    is_set = np.zeros(values.shape, bool)
    draw = jax.jit(draw_under)
    chunks = [
        draw(model.controller, model.controller_params, keys, values, is_set)
        for keys in jax.random.split(jax.random.key(0), (count // CHUNK, CHUNK))
    ]
    return np.concatenate(chunks)


def _recoded(table: CodeTable, poolings: Mapping[int, _Pooling]) -> CodeTable:
    table = table.copy()
    for index, pooling in poolings.items():
        table[:, index] = pooling.codes[table[:, index].astype(int)]
    return table[(table[:, list(poolings)] != LEFT_OUT).all(1)]


def _estimated_rare(model: Model, support: Support) -> tuple[Rare, ...]:
    """Files of format 3 do not say which categories are rare, so the model's own probabilities decide.

    One person may have many rows. That shows where the label is some effect's only cause.
    """
    rare = []
    for index, (label, column) in enumerate(zip(model.labels, _drawn(model, support).T, strict=True)):
        if not isinstance(label, Categorical):
            rare.append(Rare())
            continue
        people = np.bincount(column.astype(int), minlength=len(label.categories)) / len(column) * support.people
        is_rare = people.round() < FEW_ROWS
        for effect, screen in enumerate(model.graph.screens):
            if list(screen) == [index]:
                is_rare |= ~np.isin(np.arange(len(people)), support.common_cells(effect, 1))
        are_rare_together = bool(people[is_rare].sum().round() < FEW_ROWS)
        rare.append(Rare(tuple(np.flatnonzero(is_rare).tolist()), are_rare_together))
    return tuple(rare)


def _without_rare_values(conventions: Conventions, labels: Sequence[Categorical]) -> Conventions:
    """The settings for reading further tables, less those that spell out a value which these labels have lost."""
    kept = {canonical(label.name): [value_of(str(category)) for category in label.categories] for label in labels}

    def is_lost(name: str, text: str) -> bool:
        return canonical(name) in kept and value_of(text.strip()) not in kept[canonical(name)]

    split_column, _, training_values = conventions.split.partition("=")
    split_is_lost = any(is_lost(split_column, text) for text in training_values.split("|"))
    return dataclasses.replace(
        conventions,
        blank=tuple((name, text) for name, text in conventions.blank if not is_lost(name, text)),
        split=split_column if split_is_lost else conventions.split,
    )
