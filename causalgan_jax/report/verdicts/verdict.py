"""One answer to whether a model can be trusted."""

from typing import Literal, NamedTuple

Level = Literal["good", "doubtful", "bad", "not measured"]
# What to do about a verdict. `report/advice.py` has the lines to run for each.
Action = Literal[
    "evaluate",
    "add_edge",
    "add_rows",
    "refit",
    "train_on",
    "widen",
    "restart_from_best",
    "train_editor",
    "train_judge",
    "change_images",
]


class Verdict(NamedTuple):
    level: Level
    finding: str  # the figure, and what it is compared with
    advice: str = ""  # without an action, only a caution
    action: Action | Literal[""] = ""


def level_of(*, good: bool, bad: bool) -> Level:
    if bad:
        return "bad"
    return "good" if good else "doubtful"
