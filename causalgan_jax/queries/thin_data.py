"""Finding where an answer needs a label at values of its causes that the training table hardly holds.

A label's *screen* is its parents and, with hidden causes, the other labels that it depends on (`Graph.screens`). A
*cell* is one setting of the screen, with numbers in quintiles.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float

from causalgan_jax.controller.inference import posterior as inference
from causalgan_jax.controller.model.network import Controller
from causalgan_jax.labels.kinds import Continuous, Label
from causalgan_jax.labels.support import FEW_ROWS, GAP_EXPECTED, RECORDED, Support, cell_keys, coarse, is_among
from causalgan_jax.model.definition import Model

THIN_SHARE = 0.02  # how much more of an answer than of the table may rest on parents' values with few rows
MAX_CHECKED = 64  # labels

_FEW_HAVE = f"which fewer than {FEW_ROWS} training rows have"

NodeCodes = Float[np.ndarray, "n nodes"]


class Finding(NamedTuple):
    """The greater of two findings is the worse."""

    is_gap: bool  # the table lacks these values altogether
    share: float  # of the answer that rests on them
    where: str


def may_be_thin(model: Model, labels: Iterable[int]) -> list[int]:
    """Those of the labels whose screen has some cell with few rows."""
    if model.support is None:
        return []
    checked = sorted(index for index in set(labels) if index < len(model.labels))[:MAX_CHECKED]
    thin = []
    for index in checked:
        screen = model.graph.screens[index]
        cell_count = math.prod(_coarse_values(model.labels[other]) for other in screen)
        if screen and len(model.support.common_cells(index, len(screen))) < cell_count:
            thin.append(index)
    return thin


def worst_finding(
    model: Model,
    controller: Controller,
    labels: Iterable[int],
    moved: Collection[int],
    codes: NodeCodes,
    is_affected: Callable[[int], Bool[np.ndarray, " n"]] | None = None,
) -> Finding | None:
    """The worst lack of rows behind any of the `labels`, or None.

    Args:
        model: the model, whose `support` describes the table.
        controller: the model's, as the question has rewired it.
        labels: those whose mechanisms the answer uses.
        moved: those of them that lie below an intervention.
        codes: individuals under the question.
        is_affected: label -> the individuals who count for it. By default all do.
    """

    @functools.cache
    def natural() -> np.ndarray:
        drawn = inference.draw_prior(model.controller, model.controller_params, jax.random.key(0), inference.CHUNK)
        return coarse(model.labels, drawn[:, : len(model.labels)])

    findings = []
    for index in may_be_thin(model, labels):
        assert model.support is not None
        parents = model.graph.parents[index]
        nodes_read = controller.parents[index][: len(parents)]  # a stand-in or a twin may have a parent's place
        values = {parent: codes[:, node] for parent, node in zip(parents, nodes_read, strict=True)}
        cells = {parent: coarse([model.labels[parent]], column[:, None])[:, 0] for parent, column in values.items()}
        if index in moved:
            # An identification formula averages over the natural values of the labels that share its hidden cause.
            for other in set(model.graph.screens[index]) - set(parents):
                cells[other] = np.resize(natural()[:, other], len(codes))
        if not cells:
            continue
        counts = np.ones(len(codes), bool) if is_affected is None else is_affected(index)
        use = _Use(model, model.support, index, values, cells, counts, natural)
        finding = use.in_gaps()
        if index in moved:
            finding = finding or use.never_recorded() or use.in_rare_cells()
        findings.append(finding or use.at_rare_fixed_values())
    return max(filter(None, findings), default=None)


@dataclasses.dataclass(frozen=True)
class _Use:
    """The cells in which an answer uses one label's mechanism."""

    model: Model
    support: Support
    index: int
    values: dict[int, np.ndarray]  # parent -> each individual's code
    cells: dict[int, np.ndarray]  # label of the screen -> each individual's coarse code
    counts: Bool[np.ndarray, " n"]  # the individuals who count
    natural: Callable[[], np.ndarray]  # the coarse codes of individuals under no question, drawn when first needed

    @property
    def name(self) -> str:
        return self.model.labels[self.index].name

    @property
    def screen(self) -> list[int]:
        return list(self.model.graph.screens[self.index])

    @functools.cached_property
    def common_cells(self) -> np.ndarray:
        return self.support.common_cells(self.index, len(self.screen))

    def in_gaps(self) -> Finding | None:
        """Two causes take a pair of values that the table lacks, or the label is not recorded at a cause's value."""
        gaps = [(gap, is_in_gap & self.counts) for gap, is_in_gap in self.support.gaps_among(self.index, self.cells)]
        if not gaps:
            return None
        share = float(np.any([is_in_gap for _, is_in_gap in gaps], axis=0).mean())
        if share <= THIN_SHARE:
            return None
        (first, _, second, value), is_in_commonest = max(gaps, key=lambda gap: gap[1].sum())
        example = is_in_commonest.argmax()
        if value == RECORDED:
            where = f"{self._describe([first], example)}, and there the table does not record it"
        else:
            where = f"{self._describe([first, second], example)}, which the table all but lacks"
        return Finding(True, share, f"{self.name} where {where}")

    def never_recorded(self) -> Finding | None:
        """No cell is common, though a table of this size would fill one if it recorded the label beside its cause."""
        if len(self.screen) != 1 or len(self.common_cells):
            return None
        cause = self.model.labels[self.screen[0]]
        if self.support.people < GAP_EXPECTED * _coarse_values(cause):
            return None
        where = f"{self.name} together with {cause.name}, and the table all but never records both in a row"
        return Finding(True, 1.0, where)

    def in_rare_cells(self) -> Finding | None:
        """More individuals lie in rare cells than do with no intervention."""
        table = np.column_stack([self.cells[other] for other in self.screen])
        is_rare = ~is_among(table, self.common_cells) & self.counts
        share = float(is_rare.mean())
        if share <= THIN_SHARE:
            return None
        natural_share = 1 - is_among(self.natural()[:, self.screen], self.common_cells).mean()
        if share - natural_share <= THIN_SHARE:
            return None
        _, first_rows, frequencies = np.unique(cell_keys(table[is_rare]), return_index=True, return_counts=True)
        example = self._describe(self.screen, np.flatnonzero(is_rare)[first_rows[frequencies.argmax()]])
        return Finding(False, share, f"{self.name} at rare values of its causes, such as {example}, {_FEW_HAVE}")

    def at_rare_fixed_values(self) -> Finding | None:
        """With many parents every cell is rare. What counts then is the rows that have the values which are fixed."""
        if len(self.counts) <= 1 or not self.counts.all():
            return None
        fixed = [parent for parent, column in self.values.items() if (column == column[0]).all()]
        if not fixed:
            return None
        cell = np.array([[self.cells[parent][0] for parent in fixed]])
        common_parts = self.common_cells[:, [self.screen.index(parent) for parent in fixed]]
        if is_among(cell, common_parts)[0]:
            return None
        expected_rows = self.support.people * is_among(self.natural()[:, fixed], cell).mean()
        if expected_rows >= FEW_ROWS:
            return None
        return Finding(False, 1.0, f"{self.name} where {self._describe(fixed, 0)}, {_FEW_HAVE}")

    def _describe(self, labels: Iterable[int], row: int) -> str:
        """One individual's values of these labels."""
        parts = []
        for index in labels:
            label = self.model.labels[index]
            code = self.values.get(index, self.cells[index])[row]
            if label.discrete:
                parts.append(f"{label.name}={label.text(code)}")
            elif index in self.values:
                parts.append(f"{label.name} near {label.text(code)}")
            else:
                parts.append(f"{label.name} in its quintile {code + 1}")
        return ", ".join(parts)


def _coarse_values(label: Label) -> int:
    """How many values the label has, as the support tells them apart."""
    if not isinstance(label, Continuous):
        return len(label.categories)
    if label.scale is None:
        return 1
    return len(np.unique(label.scale.part([*label.scale.lows, *label.scale.highs])))
