"""Which combinations of labels the training table holds, in a form that can be shared: no rows and no counts."""

import dataclasses
import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int, Shaped, UInt64

from causalgan_jax.labels.kinds import Categorical, Continuous, Label

FEW_ROWS = 10
# A gap is a pair of values that at most GAP_ROWS rows have, where GAP_EXPECTED would if the two were independent.
# It is not "no rows", so that it does not tell whether one person is in the table.
GAP_ROWS, GAP_EXPECTED = 2, 20
MAX_PAIRED = 64  # a label with more parents has too many pairs of them to search for gaps
RECORDED = -1  # in a gap, stands for any value of a label

Cells = Int[np.ndarray, "rows columns"]  # a category's position or a number's quintile; negative where unknown
Gap = tuple[int, int, int, int]  # a label's position and value, then another's
Screens = Sequence[Sequence[int]]  # for each label its parents, and with hidden causes all that it depends on


class Rare(NamedTuple):
    """A label's categories that fewer than FEW_ROWS people have."""

    codes: tuple[int, ...] = ()
    are_rare_together: bool = True

    @classmethod
    def of(cls, label: Label, column: Int[np.ndarray, " rows"], groups: Int[np.ndarray, " rows"] | None) -> "Rare":
        """`column` is negative where the label is not known."""
        if not isinstance(label, Categorical):
            return cls()
        size = len(label.categories)
        people = np.flatnonzero(column >= 0) if groups is None else groups[column >= 0]
        pairs = pd.unique(people.astype(np.int64) * size + column[column >= 0])
        is_rare = np.bincount(pairs % size, minlength=size) < FEW_ROWS
        together = len(np.unique(pairs[is_rare[pairs % size]] // size))
        return cls(tuple(np.flatnonzero(is_rare).tolist()), together < FEW_ROWS)


@dataclasses.dataclass(frozen=True)
class Support:
    """What the warnings of thin evidence, and `save`, need to know of the table."""

    people: int  # rows, or groups of rows if the table has groups
    common: tuple[bytes, ...]  # for each label, the cells of its parents in which FEW_ROWS people have it recorded
    gaps: tuple[Gap, ...]
    rare: tuple[Rare, ...] | None = None  # for each label; None in files of format 3

    @classmethod
    def of_table(
        cls,
        screens: Screens,
        labels: Sequence[Label],
        codes: Float[np.ndarray, "rows labels"],
        groups: Int[np.ndarray, " rows"] | None = None,
    ) -> "Support":
        cells = coarse(labels, codes)
        if groups is None:
            support = cls.of_cells(screens, *distinct_rows(cells))
        else:
            support = cls.of_cells(screens, cells, np.ones(len(cells), int), groups)
        rare = tuple(Rare.of(label, column, groups) for label, column in zip(labels, cells.T, strict=True))
        return dataclasses.replace(support, rare=rare)

    @classmethod
    def of_cells(
        cls, screens: Screens, cells: Cells, counts: Int[np.ndarray, " rows"], groups: np.ndarray | None = None
    ) -> "Support":
        cells, common = np.asfortranarray(cells, np.int16), []
        for label, screen in enumerate(screens):
            rows = np.flatnonzero((cells[:, [*screen, label]] >= 0).all(1))
            own = cells[:, list(screen)][rows]
            if groups is not None:
                once = np.unique(cell_keys(np.column_stack([own, groups[rows]])), return_index=True)[1]
                rows, own = rows[once], own[once]
            _, first, places = np.unique(cell_keys(own), return_index=True, return_inverse=True)
            common.append(own[first[np.bincount(places, counts[rows]) >= FEW_ROWS]].astype("<i2").tobytes())
        people = int(counts.sum() if groups is None else len(np.unique(groups)))
        return cls(people, tuple(common), tuple(_gaps(screens, cells, counts, people / counts.sum())))

    def to_tree(self) -> dict[str, Any]:
        common = [np.frombuffer(cells, "<i2") for cells in self.common]
        gaps = np.array(self.gaps, np.int32).reshape(-1, 4)
        return {
            "people": self.people,
            "common": common,
            "gaps": gaps,
            "rare": self.rare and list(map(tuple, self.rare)),
        }

    @classmethod
    def from_tree(cls, tree: Mapping[str, Any]) -> "Support":
        common = tuple(cells.tobytes() for cells in tree["common"])
        rare = tree["rare"] and tuple(Rare(*fields) for fields in tree["rare"])
        return cls(tree["people"], common, tuple(map(tuple, tree["gaps"].tolist())), rare)

    def recoded(self, screens: Screens, new_codes: Mapping[int, Int[np.ndarray, " categories"]]) -> "Support":
        """After these labels' rare categories were pooled or left out."""
        assert self.rare is not None
        common = []
        for label, screen in enumerate(screens):
            cells = self.common_cells(label, len(screen)).copy() if screen else np.zeros((0, 0), int)
            for place, parent in enumerate(screen):
                if parent in new_codes:
                    cells = cells[~np.isin(cells[:, place], self.rare[parent].codes)]
                    cells[:, place] = new_codes[parent][cells[:, place]]
            if len(screen) == 1 and screen[0] in new_codes:  # every category that is left is common
                cells = np.arange(new_codes[screen[0]].max() + 1)
            common.append(cells.astype("<i2").tobytes())

        def code(label: int, value: int) -> int:
            return int(new_codes[label][value]) if label in new_codes and value != RECORDED else value

        gaps = tuple(
            (first, code(first, one), second, code(second, other))
            for first, one, second, other in self.gaps
            if one not in self.rare[first].codes and other not in self.rare[second].codes
        )
        rare = tuple(Rare() if label in new_codes else each for label, each in enumerate(self.rare))
        return Support(self.people, tuple(common), gaps, rare)

    def common_cells(self, label: int, columns: int) -> Cells:
        return np.frombuffer(self.common[label], "<i2").reshape(-1, columns)

    def gaps_among(self, label: int, cells: Mapping[int, Int[np.ndarray, " n"]]) -> Iterator[tuple[Gap, np.ndarray]]:
        """Each gap that some of these rows of the label's parents fall in, with the mask of those rows."""
        columns = {**cells, label: np.full_like(next(iter(cells.values())), RECORDED)}
        for (first, second), values in self._gaps_by_pair.items():
            if first in cells and second in columns:
                pairs = np.column_stack([columns[first], columns[second]])
                for one, other in values[is_among(values, pairs)].tolist():
                    yield (first, one, second, other), (pairs == [one, other]).all(1)

    @functools.cached_property
    def _gaps_by_pair(self) -> dict[tuple[int, int], Cells]:
        pairs: dict[tuple[int, int], list[tuple[int, int]]] = {}
        for first, one, second, other in self.gaps:
            pairs.setdefault((first, second), []).append((one, other))
        return {pair: np.array(values) for pair, values in pairs.items()}


def coarse(labels: Sequence[Label], codes: Float[np.ndarray, "rows labels"]) -> Cells:
    cells = np.zeros(codes.shape, np.int16)
    for index, (label, column) in enumerate(zip(labels, np.nan_to_num(codes).T, strict=True)):
        if not isinstance(label, Continuous):
            cells[:, index] = column
        elif label.scale:
            cells[:, index] = label.scale.part(column)
    return np.where(np.isnan(codes), -1, cells)


def is_among(cells: Cells, others: Cells) -> Bool[np.ndarray, " rows"]:
    return np.isin(cell_keys(cells), cell_keys(others))


def cell_keys(cells: Cells) -> UInt64[np.ndarray, " rows"]:
    """A 64-bit hash of each row, which sorts many times faster than the rows."""
    return cells.astype(np.uint64) @ np.random.default_rng(0).integers(2**64, size=cells.shape[1], dtype=np.uint64)


def distinct_rows(table: Shaped[np.ndarray, "rows labels"]) -> tuple[np.ndarray, Int[np.ndarray, " distinct"]]:
    """The distinct rows and their counts. Comparing rows as bytes is many times faster than `axis=0`."""
    table = np.ascontiguousarray(table)
    _, first, counts = np.unique(table.view(f"V{table[0].nbytes}"), return_index=True, return_counts=True)
    return table[first], counts


def _gaps(screens: Screens, cells: Cells, counts: Int[np.ndarray, " rows"], people_per_row: float) -> Iterator[Gap]:
    """The gaps between two parents of one label, and a parent's values at which a label is not recorded."""

    def empty(first: np.ndarray, second: np.ndarray) -> list[list[int]]:
        known, width = (first >= 0) & (second >= 0), max(int(second.max()), 0) + 1
        places = first[known].astype(int) * width + second[known]
        table = np.bincount(places, counts[known], (max(int(first.max()), 0) + 1) * width).reshape(-1, width)
        expected = np.outer(table.sum(1), table.sum(0)) / max(table.sum(), 1) * people_per_row
        return np.argwhere((table <= GAP_ROWS) & (expected >= GAP_EXPECTED)).tolist()

    pairs = {pair for screen in screens if len(screen) <= MAX_PAIRED for pair in itertools.combinations(screen, 2)}
    for first, second in sorted(pairs):
        yield from ((first, one, second, other) for one, other in empty(cells[:, first], cells[:, second]))
    for label in np.flatnonzero((cells < 0).any(0)).tolist():
        for parent in screens[label]:
            found = empty(cells[:, parent], (cells[:, label] >= 0).astype(int))
            yield from ((parent, value, label, RECORDED) for value, is_recorded in found if is_recorded)
