"""What the verdicts add up to: the report's opening sentence, and whether to train on."""

from typing import Literal

import pandas as pd

from causalgan_jax.evaluation.findings import Numbers
from causalgan_jax.report.verdicts.verdict import Action

# Each use of a model, and the verdicts that it rests on.
USES = {
    "answers about the labels": ("graph", "labels"),
    "pictures that show their labels": ("obedience",),
    "unseen combinations": ("unseen",),
    "pairs that differ in one label": ("locality",),
    "realistic pictures": ("variety", "realism"),
    "edits of real images": ("editing",),
    "training a classifier": ("transfer",),
}
WORST_FIRST = ("bad", "doubtful", "not measured", "good")
BETTER, WORSE = 0.9, 1.25  # the monitor's distance, over what it was halfway


def summary(metrics: Numbers) -> str:
    """One sentence on what the model can and cannot be trusted for."""
    levels = {verdict["name"]: verdict["level"] for verdict in metrics["verdicts"]}
    if not metrics["graph_check"]["claims"]:
        del levels["graph"]
    if "unseen" in metrics and not metrics["unseen"]["combinations"]:
        del levels["unseen"]
    uses: dict[str, list[str]] = {level: [] for level in WORST_FIRST}
    for use, names in list(USES.items())[: None if metrics["has_images"] else 1]:
        if own := [levels[name] for name in names if name in levels]:
            level = min(own, key=WORST_FIRST.index)
            uses[level].append(
                f"{use} (if the graph's arrows are right)" if level == "good" and "graph" in names else use
            )
    claims = {
        "good": "can be trusted for",
        "doubtful": "is doubtful for",
        "bad": "cannot be trusted for",
        "not measured": "has not been tested for",
    }
    parts = [f"{claim} {_listed(uses[level])}" for level, claim in claims.items() if uses[level]]
    return f"This model {'; it '.join(parts + ['draws no images'] * (not metrics['has_images']))}."


def more_training(metrics: Numbers, monitor: pd.DataFrame) -> Numbers:
    """Would it help? The monitor's latest measures are compared with those from the middle of the run."""
    if not metrics["has_images"]:
        check = metrics["graph_check"]
        if any(entry["differs"] for entry in check["marginals"].values()) and not check["contradicted"]:
            return _answer(None, "Perhaps: some label's own distribution is not fitted yet.", "refit")
        limit = "the graph" if check["contradicted"] else "the table"
        return _answer(False, f"No: the fit is limited by {limit}, and not by the number of steps.")
    if len(monitor) < 2:
        return _answer(None, "The run is too short for its curves to tell.")
    last, count = monitor.step.max(), max(len(monitor) // 5, 1)
    now = monitor.tail(count).median()
    earlier = monitor.head(-count)
    then = earlier.loc[(earlier.step - last / 2).abs().nsmallest(count).index].median()
    change = (
        f"From step {then.step:,.0f} to {now.step:,.0f}, the monitor's distance from real images went from "
        f"{then.distance:.3f} to {now.distance:.3f}, and obedience from {then.obedience:.2f} to {now.obedience:.2f}."
    )
    if now.distance > WORSE * then.distance:
        return _answer(False, f"No, the pictures have become worse. {change}", "restart_from_best")
    if now.distance < BETTER * then.distance or now.obedience > then.obedience + 0.05:
        return _answer(True, f"Probably. {change}", "train_on")
    return _answer(False, f"Probably little. {change} These measures are coarse: compare the figures of each step.")


def in_view_of_verdicts(metrics: Numbers) -> Numbers:
    """`more_training`. Where the curves cannot tell, the verdicts on the pictures do."""
    answer = metrics["more_training"]
    if answer["helps"] is not None or not metrics["has_images"]:
        return answer
    of_pictures = [verdict for verdict in metrics["verdicts"] if verdict["name"] not in ("graph", "labels")]
    if any(verdict["action"] == "train_on" for verdict in of_pictures):
        return _answer(True, "Probably: the pictures fall short, and a short run usually gains from more.", "train_on")
    if {verdict["level"] for verdict in of_pictures} - {"not measured"} == {"good"}:
        return _answer(None, "Nothing calls for it: all that was measured of the pictures is good.")
    return answer


def _answer(helps: bool | None, finding: str, action: Action | Literal[""] = "") -> Numbers:
    return {"helps": helps, "finding": finding, "action": action}


def _listed(words: list[str]) -> str:
    return " and for ".join(filter(None, [", for ".join(words[:-1]), words[-1]]))
