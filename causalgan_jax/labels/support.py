"""How many training rows stand behind a combination of labels."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int, Shaped

from causalgan_jax.labels.kinds import Continuous, Label


def distinct_rows(
    table: Shaped[np.ndarray, "rows labels"],
) -> tuple[np.ndarray, Int[np.ndarray, " distinct"]]:
    """The distinct rows and their counts. Comparing rows as bytes is many times faster than `axis=0`."""
    table = np.ascontiguousarray(table)
    _, first, counts = np.unique(table.view(f"V{table[0].nbytes}"), return_index=True, return_counts=True)
    return table[first], counts


class Support(NamedTuple):
    """The counts of the labels' combinations, with -1 where a value is not known.

    Of a number, which could identify someone, only the fifth of the table in which it lies is kept.
    """

    combinations: Int[np.ndarray, "distinct labels"]
    counts: Int[np.ndarray, " distinct"]

    @classmethod
    def of_table(cls, labels: tuple[Label, ...], codes: Float[np.ndarray, "rows labels"]) -> "Support":
        cells = coarse(labels, codes)
        combinations, counts = distinct_rows(cells.astype(np.int8 if cells.max() < 128 else np.int16))
        return cls(combinations, counts.astype(np.int32))

    def rows(self, codes: Mapping[int, float]) -> int:
        """The rows in which each of these discrete labels, by position, has its code."""
        agree = (np.asarray(self.combinations)[:, list(codes)] == list(codes.values())).all(1)
        return int(np.asarray(self.counts)[agree].sum())

    def family(self, parents: Sequence[int], label: int) -> tuple[np.ndarray, Int[np.ndarray, " settings"]]:
        """The settings of these parents, as sorted `cell_keys`, and how many rows have each with the label known."""
        table = np.asarray(self.combinations)[:, [*parents, label]]
        known = (table >= 0).all(1)
        keys, places = np.unique(cell_keys(table[known, :-1]), return_inverse=True)
        return keys, np.bincount(places, np.asarray(self.counts)[known]).astype(int)


def coarse(labels: Sequence[Label], codes: Float[np.ndarray, "rows labels"]) -> Int[np.ndarray, "rows labels"]:
    """Codes as a `Support` holds them."""
    cells = np.zeros(codes.shape, np.int16)
    for index, (label, column) in enumerate(zip(labels, np.nan_to_num(codes).T, strict=True)):
        if not isinstance(label, Continuous):
            cells[:, index] = column
        elif label.scale:
            cells[:, index] = label.scale.part(column)
    return np.where(np.isnan(codes), -1, cells)


def cell_keys(cells: Int[np.ndarray, "rows columns"]) -> Shaped[np.ndarray, " rows"]:
    """Each row as bytes."""
    return np.ascontiguousarray(cells, np.int16).view(f"V{2 * cells.shape[1]}")[:, 0]
