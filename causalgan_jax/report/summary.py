"""What the verdicts add up to: the report's opening sentence, and whether to train on."""

from typing import Literal

import pandas as pd

from causalgan_jax.evaluation.findings import Numbers
from causalgan_jax.report.verdicts.verdict import Action

OF_LABELS = ("graph", "labels")  # the verdicts that need no pictures
# Each use of a model, and the verdicts that it rests on.
USES = {
    "answers about the labels": OF_LABELS,
    "pictures that show their labels": ("obedience",),
    "unseen combinations": ("unseen",),
    "pairs that differ in one label": ("locality",),
    "realistic pictures": ("variety", "realism"),
    "edits of real images": ("editing",),
    "training a classifier": ("transfer",),
}
WORST_FIRST = ("bad", "doubtful", "not measured", "good")
# How the opening sentence speaks of each level, in its order.
CLAIMS = {
    "good": "can be trusted for",
    "doubtful": "is doubtful for",
    "bad": "cannot be trusted for",
    "not measured": "has not been tested for",
}
MIN_SPAN = 500  # steps between the monitor's first and last measures
BETTER = 0.9  # the monitor's distance is still falling if it is under this multiple of what it was halfway
WORSE = 1.25  # and it has risen if it is over this multiple


def summary(metrics: Numbers) -> str:
    """One sentence on what the model can and cannot be trusted for."""
    uses = _uses_by_level(metrics)
    clauses = [f"{claim} {_listed(uses[level])}" for level, claim in CLAIMS.items() if uses[level]]
    if not metrics["has_images"]:
        clauses.append("draws no images")
    return f"This model {'; it '.join(clauses)}."


def _uses_by_level(metrics: Numbers) -> dict[str, list[str]]:
    """A use gets the worst level of its verdicts. A verdict with nothing to test is left out."""
    levels = {verdict["name"]: verdict["level"] for verdict in metrics["verdicts"]}
    if not metrics["has_images"]:
        levels = {name: levels[name] for name in OF_LABELS}
    if not metrics["graph_check"]["claims"]:
        del levels["graph"]
    if "unseen" in metrics and not metrics["unseen"]["combinations"]:
        del levels["unseen"]

    uses: dict[str, list[str]] = {level: [] for level in WORST_FIRST}
    for use, names in USES.items():
        if use_levels := [levels[name] for name in names if name in levels]:
            level = min(use_levels, key=WORST_FIRST.index)
            caveat = " (if the graph's arrows are right)" if level == "good" and "graph" in names else ""
            uses[level].append(use + caveat)
    return uses


def more_training(metrics: Numbers, monitor: pd.DataFrame) -> Numbers:
    """Would it help? The monitor's latest measures are compared with those from the middle of the run."""
    if not metrics["has_images"]:
        return _more_training_of_labels(metrics["graph_check"])
    if not _spans_enough_steps(monitor):
        return _answer(None, "The run is too short for its curves to tell.")
    then, now = _halfway_and_latest(monitor)
    change = (
        f"From step {then.step:,.0f} to {now.step:,.0f}, the monitor's distance from real images went from "
        f"{then.distance:.3f} to {now.distance:.3f}, and obedience from {then.obedience:.2f} to {now.obedience:.2f}."
    )
    if now.distance > WORSE * then.distance:
        return _answer(False, f"No, the pictures have become worse. {change}", "restart_from_best")
    if now.distance < BETTER * then.distance or now.obedience > then.obedience + 0.05:
        return _answer(True, f"Probably. {change}", "train_on")
    return _answer(False, f"Probably little. {change} These measures are coarse: compare the figures of each step.")


def _more_training_of_labels(check: Numbers) -> Numbers:
    if any(entry["differs"] for entry in check["marginals"].values()) and not check["contradicted"]:
        return _answer(None, "Perhaps: some label's own distribution is not fitted yet.", "refit")
    limit = "the graph" if check["contradicted"] else "the table"
    return _answer(False, f"No: the fit is limited by {limit}, and not by the number of steps.")


def _spans_enough_steps(monitor: pd.DataFrame) -> bool:
    """The last step is always measured, so two rows may be only a few steps apart."""
    return len(monitor) > 1 and monitor.step.max() - monitor.step.min() >= MIN_SPAN


def _halfway_and_latest(monitor: pd.DataFrame) -> tuple[pd.Series, pd.Series]:
    """Each is the median of a fifth of the monitor's rows, since one row is noisy."""
    count = max(len(monitor) // 5, 1)
    earlier = monitor.head(-count)
    steps_from_halfway = (earlier.step - monitor.step.max() / 2).abs()
    halfway = earlier.loc[steps_from_halfway.nsmallest(count).index]
    return halfway.median(), monitor.tail(count).median()


def in_view_of_verdicts(metrics: Numbers) -> Numbers:
    """The answer of `more_training` or, where the curves cannot tell, one from the verdicts on the pictures."""
    answer = metrics["more_training"]
    if answer["helps"] is not None or not metrics["has_images"]:
        return answer
    of_pictures = [verdict for verdict in metrics["verdicts"] if verdict["name"] not in OF_LABELS]
    if any(verdict["action"] == "train_on" for verdict in of_pictures):
        return _answer(True, "Probably: the pictures fall short, and a short run usually gains from more.", "train_on")
    if {verdict["level"] for verdict in of_pictures} - {"not measured"} == {"good"}:
        return _answer(None, "Nothing calls for it: all that was measured of the pictures is good.")
    return answer


def _answer(helps: bool | None, finding: str, action: Action | Literal[""] = "") -> Numbers:
    return {"helps": helps, "finding": finding, "action": action}


def _listed(uses: list[str]) -> str:
    *others, last = uses
    return f"{', for '.join(others)} and for {last}" if others else last
