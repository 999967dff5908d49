"""Pairs of label values that the data lacks, and whether the model can draw them."""

from typing import NamedTuple

import numpy as np

from causalgan_jax.evaluation.findings import SHOWN, Finding, Read
from causalgan_jax.evaluation.graph_fit.cells import CodeTable
from causalgan_jax.evaluation.judge.scores import agrees
from causalgan_jax.evaluation.questions import imposed
from causalgan_jax.labels.kinds import Label
from causalgan_jax.labels.pairs import is_lacking
from causalgan_jax.model.definition import Model

MIN_EXPECTED = 10  # rows, had the two labels been independent
MAX_VALUES = 2000
BLOCK = 2**14

MAX_PAIRS = 8


class UnseenPair(NamedTuple):
    """Two (label position, code) pairs, the earlier label in topological order first."""

    first: tuple[int, float]
    second: tuple[int, float]
    rows: int
    expected: float

    def text(self, labels: tuple[Label, ...]) -> str:
        def part(label: Label, code: float) -> str:
            relation = "="
            if not label.discrete:
                relation = "<=" if code == label.typical_codes()[0] else ">="
            return f"{label.name}{relation}{label.text(code)}"

        return " with ".join(part(labels[index], code) for index, code in (self.first, self.second))


def find_unseen_pairs(labels: tuple[Label, ...], codes: CodeTable) -> list[UnseenPair]:
    """The most under-represented first. A continuous label counts as low or high beyond one standard deviation."""
    values = [(index, code) for index, label in enumerate(labels) for code in label.typical_codes()][:MAX_VALUES]
    owner = np.array([index for index, _ in values])
    low, high = np.transpose([bounds_of(labels[index], code) for index, code in values])

    together = np.zeros((len(values), len(values)))
    with_label_known = np.zeros((len(values), len(labels)))
    both_known = np.zeros((len(labels), len(labels)))
    for start in range(0, len(codes), BLOCK):
        block = codes[start : start + BLOCK]
        has_value = ((block[:, owner] >= low) & (block[:, owner] <= high)).astype(np.float32)
        is_known = (~np.isnan(block)).astype(np.float32)
        together += has_value.T @ has_value
        with_label_known += has_value.T @ is_known
        both_known += is_known.T @ is_known

    # Under independence, among the rows in which both labels are known.
    margins = with_label_known[:, owner]
    expected = margins * margins.T / both_known[np.ix_(owner, owner)].clip(1)
    lacking = (owner[:, None] < owner) & (expected >= MIN_EXPECTED) & is_lacking(together, expected)
    pairs = [
        UnseenPair(values[i], values[j], int(together[i, j]), float(expected[i, j])) for i, j in np.argwhere(lacking)
    ]
    return sorted(pairs, key=lambda pair: (pair.rows + 1) / pair.expected)


def unseen_combinations(model: Model, read: Read, codes: CodeTable, *, n: int) -> Finding:
    """How often the judge sees both labels when both are set, and when the second is set to a usual value instead."""
    labels = model.labels
    pairs = find_unseen_pairs(labels, codes)
    entries = []
    sheets = []
    for pair in pairs[:MAX_PAIRS]:
        asked = dict([pair.first, pair.second])
        control = asked | {pair.second[0]: _usual_code(labels, codes, pair)}
        rates = []
        texts = []
        rows = []
        for setting in (asked, control):
            # One seed, so that each control is the same individual as the image above it.
            images = np.asarray(imposed(model, setting, n, seed=0).images)
            seen = read(images)
            rates.append(float(np.all([agrees(labels[i], code, seen[:, i]) for i, code in asked.items()], 0).mean()))
            texts.append(", ".join(f"{labels[i].name}={labels[i].text(code)}" for i, code in setting.items()))
            rows.append(images[:SHOWN])
        entries.append(
            {
                "combination": pair.text(labels),
                "labels": [labels[index].name for index in asked],
                "rows": pair.rows,
                "rows_expected": pair.expected,
                "seen": rates[0],
                "control": texts[1],
                "seen_in_control": rates[1],
            }
        )
        sheets.append([(f"do({texts[0]})", rows[0]), (f"control: do({texts[1]})", rows[1])])
    return Finding({"found": len(pairs), "images_each": n, "combinations": entries}, tuple(sheets))


def bounds_of(label: Label, code: float) -> tuple[float, float]:
    """The codes that count as this value."""
    if label.discrete:
        return code, code
    return (-np.inf, code) if code == label.typical_codes()[0] else (code, np.inf)


def _usual_code(labels: tuple[Label, ...], codes: CodeTable, pair: UnseenPair) -> float:
    first, first_code = pair.first
    second, second_code = pair.second
    column = codes[agrees(labels[first], first_code, codes[:, first]), second]
    others = [code for code in labels[second].typical_codes() if code != second_code]
    return max(others, key=lambda code: agrees(labels[second], code, column).sum())
