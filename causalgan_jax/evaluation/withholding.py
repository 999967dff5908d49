"""What a report must not show: values of a label that only a few people have.

The evaluation never sets or observes such a value, and `withhold` removes its rates before anything is written.
"""

from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd

from causalgan_jax.data.dataset import Dataset, observed_rows
from causalgan_jax.evaluation.findings import Numbers
from causalgan_jax.evaluation.graph_fit.cells import CodeTable, Column
from causalgan_jax.labels.kinds import Label
from causalgan_jax.labels.people import People, people_of
from causalgan_jax.labels.support import FEW_ROWS

Withheld = Sequence[Collection[float]]  # for each label, some of its typical codes


def withheld_codes(label: Label, column: Column, people: People) -> list[float]:
    """The rare categories, and enough others that their rates do not follow by subtraction.

    A number is withheld whole if it is known for only a few people. `people` says whose each row is.
    """
    known = ~np.isnan(column)
    if not label.discrete:
        return list(label.typical_codes()) if len(np.unique(people[known])) < FEW_ROWS else []
    pairs = pd.DataFrame({"code": column[known].astype(int), "person": people[known]}).drop_duplicates()
    counts = np.bincount(pairs.code, minlength=len(label.typical_codes()))
    rare = int(np.sum(counts < FEW_ROWS))
    if not rare:
        return []
    rarest_first = np.argsort(counts, kind="stable")
    # At least two categories are withheld, and as many as together have FEW_ROWS people.
    enough = int(np.searchsorted(counts[rarest_first].cumsum(), FEW_ROWS)) + 1
    return sorted(map(float, rarest_first[: max(rare, 2, enough)]))


def withheld_in(dataset: Dataset) -> Withheld:
    codes, groups, _ = dataset.fitted
    people = people_of(groups, len(codes))
    return [withheld_codes(label, column, people) for label, column in zip(dataset.labels, codes.T, strict=True)]


def highest_shown(label: Label, withheld: Collection[float]) -> float | None:
    """The value at which the report sets and observes a label, if any may be shown."""
    return max(set(label.typical_codes()).difference(withheld), default=None)


def shown_codes(dataset: Dataset) -> CodeTable:
    """The table's observations, with a gap in place of each withheld value."""
    every_row = np.ones(len(dataset.codes), bool)
    codes = dataset.codes[observed_rows(every_row, dataset.weights, dataset.weighting)]
    for label, column, withheld in zip(dataset.labels, codes.T, withheld_in(dataset), strict=True):
        if label.discrete:
            column[np.isin(column, list(withheld))] = np.nan
        elif withheld:
            column[:] = np.nan
    return codes


def withhold(metrics: Numbers, labels: Sequence[Label]) -> Numbers:
    """The metrics as they may be written. A label's `withheld` becomes the number of values that are left out."""
    marginals = metrics["graph_check"]["marginals"]
    by_name = {label.name: label for label in labels}

    def without_rare(name: str, entry: Numbers, keys: Sequence[str]) -> Numbers:
        hidden = _hidden_keys(by_name[name], marginals[name]["withheld"])
        entry = dict(entry)
        for key in entry.keys() & keys:
            entry[key] = {value: rate for value, rate in entry[key].items() if value not in hidden}
        return entry

    shown = {}
    for name, entry in marginals.items():
        shown[name] = without_rare(name, entry, ("data", "model", "model_where_known"))
        shown[name]["withheld"] = len(entry["withheld"])
        if entry["withheld"]:
            shown[name].pop("histogram", None)  # subtracting the shown rates from its bars would give the rare ones
    metrics = metrics | {"graph_check": metrics["graph_check"] | {"marginals": shown}}
    if "contrasts" in metrics:
        contrasts = [without_rare(entry["label"], entry, ("do", "given")) for entry in metrics["contrasts"]]
        metrics["contrasts"] = [entry for entry in contrasts if entry["do"]]
    return _without_small_counts(metrics)


def _hidden_keys(label: Label, withheld: Collection[float]) -> set[str]:
    """The entries of a label's marginal distribution that are left out."""
    if label.discrete:
        return {label.text(code) for code in withheld}
    return {"mean", "spread"} if withheld else set()


def _without_small_counts(metrics: Numbers) -> Numbers:
    """Hides whether a combination that the data lacks has no row at all, or a few."""
    if "second_judge" in metrics:
        metrics = metrics | {"second_judge": _without_small_counts(metrics["second_judge"])}
    if "unseen" not in metrics:
        return metrics
    combinations = [
        entry | {"rows": None} if entry["rows"] < FEW_ROWS else entry for entry in metrics["unseen"]["combinations"]
    ]
    return metrics | {"unseen": metrics["unseen"] | {"combinations": combinations}}
