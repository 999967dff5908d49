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
from causalgan_jax.labels.pairs import LACKING_SHARE
from causalgan_jax.labels.people import people_of

FEW_ROWS = 10  # fewer people are too thin as evidence, and too few to be described in what is shared
# A gap is a lacking pair of values that at most GAP_ROWS rows have, so that nothing can be estimated in it.
GAP_ROWS = 2  # above 0, so that a gap does not tell whether one person is in the table
GAP_EXPECTED = round(GAP_ROWS / LACKING_SHARE)  # the fewest rows that it would have under independence
MAX_PAIRED = 64  # a label with more parents has too many pairs of them to search for gaps
RECORDED = -1  # in a gap, stands for any value of a label

Cells = Int[np.ndarray, "rows columns"]  # a category's position or a number's quintile; negative where unknown
Gap = tuple[int, int, int, int]  # a label's position and value, then another's
Screens = Sequence[Sequence[int]]  # for each label its parents, and with hidden causes all that it depends on


class Rare(NamedTuple):
    """A label's categories that fewer than FEW_ROWS people have."""

    codes: tuple[int, ...] = ()
    are_rare_together: bool = True  # whether fewer than FEW_ROWS people have any of them

    @classmethod
    def of(cls, label: Label, column: Int[np.ndarray, " rows"], groups: Int[np.ndarray, " rows"] | None) -> "Rare":
        """`column` is negative where the label is not known."""
        if not isinstance(label, Categorical):
            return cls()
        size = len(label.categories)
        known = column >= 0
        people = people_of(groups, len(column))[known].astype(np.int64)
        # Each pair of a person and a category counts once.
        people, categories = np.divmod(pd.unique(people * size + column[known]), size)
        is_rare = np.bincount(categories, minlength=size) < FEW_ROWS
        people_in_rare = len(np.unique(people[is_rare[categories]]))
        return cls(tuple(np.flatnonzero(is_rare).tolist()), people_in_rare < FEW_ROWS)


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
        """`counts` says how many of the table's rows each row of `cells` stands for."""
        cells = np.asfortranarray(cells, np.int16)
        common = tuple(_packed(_common(label, screen, cells, counts, groups)) for label, screen in enumerate(screens))
        people = int(counts.sum() if groups is None else len(np.unique(groups)))
        return cls(people, common, tuple(_gaps(screens, cells, counts, people / counts.sum())))

    def to_tree(self) -> dict[str, Any]:
        return {
            "people": self.people,
            "common": [np.frombuffer(cells, "<i2") for cells in self.common],
            "gaps": np.array(self.gaps, np.int32).reshape(-1, 4),
            "rare": None if self.rare is None else list(map(tuple, self.rare)),
        }

    @classmethod
    def from_tree(cls, tree: Mapping[str, Any]) -> "Support":
        return cls(
            people=tree["people"],
            common=tuple(cells.tobytes() for cells in tree["common"]),
            gaps=tuple(map(tuple, tree["gaps"].tolist())),
            rare=None if tree["rare"] is None else tuple(Rare(*fields) for fields in tree["rare"]),
        )

    def recoded(self, screens: Screens, new_codes: Mapping[int, Int[np.ndarray, " categories"]]) -> "Support":
        """After these labels' rare categories were pooled or left out. `new_codes` gives each old code's new one."""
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
            common.append(_packed(cells))

        def new_code(label: int, value: int) -> int:
            return int(new_codes[label][value]) if label in new_codes and value != RECORDED else value

        gaps = tuple(
            (first, new_code(first, first_value), second, new_code(second, second_value))
            for first, first_value, second, second_value in self.gaps
            if first_value not in self.rare[first].codes and second_value not in self.rare[second].codes
        )
        rare = tuple(Rare() if label in new_codes else old for label, old in enumerate(self.rare))
        return Support(self.people, tuple(common), gaps, rare)

    def common_cells(self, label: int, columns: int) -> Cells:
        return np.frombuffer(self.common[label], "<i2").reshape(-1, columns)

    def gaps_among(self, label: int, cells: Mapping[int, Int[np.ndarray, " n"]]) -> Iterator[tuple[Gap, np.ndarray]]:
        """Each gap that some of these rows of the label's parents fall in, with the mask of those rows."""
        any_column = next(iter(cells.values()))
        columns = {**cells, label: np.full_like(any_column, RECORDED)}
        for (first, second), values in self._gaps_by_pair.items():
            if first in cells and second in columns:
                pairs = np.column_stack([columns[first], columns[second]])
                for first_value, second_value in values[is_among(values, pairs)].tolist():
                    yield (first, first_value, second, second_value), (pairs == [first_value, second_value]).all(1)

    @functools.cached_property
    def _gaps_by_pair(self) -> dict[tuple[int, int], Cells]:
        pairs: dict[tuple[int, int], list[tuple[int, int]]] = {}
        for first, first_value, second, second_value in self.gaps:
            pairs.setdefault((first, second), []).append((first_value, second_value))
        return {pair: np.array(values) for pair, values in pairs.items()}


def coarse(labels: Sequence[Label], codes: Float[np.ndarray, "rows labels"]) -> Cells:
    """Codes as cells. A number without a scale, as in format 1, has a single cell."""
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
    multipliers = np.random.default_rng(0).integers(2**64, size=cells.shape[1], dtype=np.uint64)
    return cells.astype(np.uint64) @ multipliers


def distinct_rows(table: Shaped[np.ndarray, "rows labels"]) -> tuple[np.ndarray, Int[np.ndarray, " distinct"]]:
    """The distinct rows and their counts. Comparing rows as bytes is many times faster than `axis=0`."""
    table = np.ascontiguousarray(table)
    _, first, counts = np.unique(table.view(f"V{table[0].nbytes}"), return_index=True, return_counts=True)
    return table[first], counts


def _packed(cells: np.ndarray) -> bytes:
    return cells.astype("<i2").tobytes()


def _common(
    label: int, screen: Sequence[int], cells: Cells, counts: Int[np.ndarray, " rows"], groups: np.ndarray | None
) -> Cells:
    """The cells of a label's parents in which FEW_ROWS people have it recorded."""
    rows = np.flatnonzero((cells[:, [*screen, label]] >= 0).all(1))
    parents = cells[:, list(screen)][rows]
    if groups is not None:  # a person counts once in a cell
        _, once = np.unique(cell_keys(np.column_stack([parents, groups[rows]])), return_index=True)
        rows = rows[once]
        parents = parents[once]
    _, first_rows, cell_of_row = np.unique(cell_keys(parents), return_index=True, return_inverse=True)
    is_common = np.bincount(cell_of_row, counts[rows]) >= FEW_ROWS
    return parents[first_rows[is_common]]


def _gaps(screens: Screens, cells: Cells, counts: Int[np.ndarray, " rows"], people_per_row: float) -> Iterator[Gap]:
    """The gaps between two parents of one label, and a parent's values at which a label is not recorded."""

    def lacking_pairs(first: np.ndarray, second: np.ndarray) -> list[list[int]]:
        """The pairs of values that are gaps between two columns."""
        known = (first >= 0) & (second >= 0)
        height = max(int(first.max()), 0) + 1
        width = max(int(second.max()), 0) + 1
        places = first[known].astype(int) * width + second[known]
        observed = np.bincount(places, counts[known], height * width).reshape(height, width)
        expected = np.outer(observed.sum(1), observed.sum(0)) / max(observed.sum(), 1) * people_per_row
        return np.argwhere((observed <= GAP_ROWS) & (expected >= GAP_EXPECTED)).tolist()

    pairs = {pair for screen in screens if len(screen) <= MAX_PAIRED for pair in itertools.combinations(screen, 2)}
    for first, second in sorted(pairs):
        for first_value, second_value in lacking_pairs(cells[:, first], cells[:, second]):
            yield first, first_value, second, second_value
    for label in np.flatnonzero((cells < 0).any(0)).tolist():
        recorded = (cells[:, label] >= 0).astype(int)
        for parent in screens[label]:
            for value, is_recorded in lacking_pairs(cells[:, parent], recorded):
                if is_recorded:
                    yield parent, value, label, RECORDED
