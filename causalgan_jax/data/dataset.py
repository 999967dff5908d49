"""Labelled images as arrays: all that the rest of the package knows of data."""

import dataclasses
import hashlib
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import chex
import numpy as np
from jaxtyping import Bool, Float, Float32, Int, UInt8

from causalgan_jax.data.conventions import Conventions
from causalgan_jax.data.images.preparing import Enlarged
from causalgan_jax.data.images.windows import Window
from causalgan_jax.data.tables.weights import COUNT, SAMPLING, Weighting
from causalgan_jax.labels.balance import MAX_REPEATS, weighted_rows
from causalgan_jax.labels.kinds import Label


@dataclasses.dataclass(frozen=True)
class Images:
    """Decoded images, and the table row that each belongs to."""

    pixels: UInt8[np.ndarray, "images side side channels"]  # memory-mapped when it comes from files
    rows: Int[np.ndarray, " images"]
    held_out: Bool[np.ndarray, " images"]  # outside the training split
    fingerprint: str  # of the content alone, so that data may move
    source_side: int | None = None  # the median of the shorter sides, before cropping
    window: Window = dataclasses.field(default_factory=Window)
    names: Sequence[str] = ()  # of the files; empty for an array
    enlarged: Enlarged | None = None

    def __post_init__(self) -> None:
        chex.assert_equal_shape_prefix([self.pixels, self.rows, self.held_out], 1)


@dataclasses.dataclass(frozen=True)
class Unlabelled:
    """What became of the image files that no row of the table names."""

    setting: str = ""  # `data.unlabelled`, as it was decided; "" if no files were read
    used: Sequence[str] = ()
    left_out: Mapping[str, Sequence[str]] = dataclasses.field(default_factory=dict)  # by the reason, for `check`


class FittedRows(NamedTuple):
    """The observations that a model is fitted to. A row with a count appears that many times."""

    codes: Float32[np.ndarray, "rows labels"]
    groups: Int[np.ndarray, " rows"] | None  # None if the observations are independent
    weights: Float[np.ndarray, " rows"] | None  # sampling weights, above 0 and with a mean of 1


@dataclasses.dataclass(frozen=True)
class Dataset:
    """Every row of the table, with the labels in the order that was asked for.

    After those comes a row of gaps for each unlabelled image that is used. Only the image stages learn from these.
    """

    labels: tuple[Label, ...]
    codes: Float32[np.ndarray, "rows labels"]  # NaN where a value is not known
    images: Images | None
    fingerprint: str  # of `codes`
    left_out: dict[str, int]  # reason -> rows, for `check`
    held_out: Bool[np.ndarray, " rows"] | None = None
    groups: Int[np.ndarray, " rows"] | None = None  # equal for the rows of one patient or person
    conventions: Conventions = dataclasses.field(default_factory=Conventions)
    completed: Float32[np.ndarray, "rows labels"] | None = None  # with the gaps drawn from a fitted controller
    split: str = ""  # where the split was found, in words
    weights: Float[np.ndarray, " rows"] | None = None  # counts or sampling weights, as the table has them
    weighting: Weighting = dataclasses.field(default_factory=Weighting)
    unlabelled: Unlabelled = dataclasses.field(default_factory=Unlabelled)

    def __post_init__(self) -> None:
        chex.assert_shape(self.codes, (None, len(self.labels)))

    @property
    def table_rows(self) -> slice:
        """The rows that the table itself has."""
        return slice(len(self.codes) - len(self.unlabelled.used))

    @property
    def filled(self) -> Float32[np.ndarray, "rows labels"]:
        return self.codes if self.completed is None else self.completed

    @property
    def fitted_rows(self) -> Int[np.ndarray, " fewer"]:
        """The rows that the controller and the labels' scales are fitted to, each as often as its count says."""
        is_fitted = np.ones(len(self.codes), bool)
        if self.conventions.fit_rows != "all" and self.held_out is not None:
            is_fitted = ~self.held_out
        return observed_rows(is_fitted[self.table_rows], self.weights, self.weighting)

    @property
    def fitted(self) -> FittedRows:
        rows = self.fitted_rows
        groups = None if self.groups is None else self.groups[rows]
        return FittedRows(self.codes[rows], groups, self.sampling_weights(rows))

    def sampling_weights(self, rows: Int[np.ndarray, " some"]) -> Float[np.ndarray, " some"] | None:
        """The weights of these rows, with a mean of 1. None if there are none, or if they are counts."""
        if self.weights is None or self.weighting.kind != SAMPLING:
            return None
        return self.weights[rows] / self.weights[rows].mean()

    def training_images(self) -> Int[np.ndarray, " epoch"]:
        """One epoch of the training split's images, in which each appears in proportion to its row's weight."""
        assert self.images is not None
        training = np.flatnonzero(~self.images.held_out)
        if self.weights is None:
            return training
        return training[weighted_rows(self.weights[self.images.rows[training]], MAX_REPEATS * len(training))]

    def independent_rows(self) -> Int[np.ndarray, " fewer"]:
        """The fitted rows, or one of them at random from each group."""
        if self.groups is None:
            return self.fitted_rows
        order = np.random.default_rng(0).permutation(self.fitted_rows)
        _, first_of_group = np.unique(self.groups[order], return_index=True)
        return np.sort(order[first_of_group])


def observed_rows(
    is_wanted: Bool[np.ndarray, " rows"], weights: Float[np.ndarray, " rows"] | None, weighting: Weighting
) -> Int[np.ndarray, " observations"]:
    """The wanted rows, once for each observation that they stand for. A weight of 0 leaves a row out."""
    rows = np.flatnonzero(is_wanted)
    if weights is None:
        return rows
    if weighting.kind == COUNT:
        return np.repeat(rows, weights[rows].astype(int))
    return rows[weights[rows] > 0]


def fingerprint(*arrays: np.ndarray) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(str(array.shape).encode())
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()[:16]
