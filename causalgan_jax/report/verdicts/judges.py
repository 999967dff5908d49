"""Which judge to believe about each label. Where two can both read it in real images, the lower score counts."""

from collections.abc import Callable, Iterator

from causalgan_jax.evaluation.findings import Numbers

TRUSTED_SKILL = 0.3  # of a judge on real images, below which its word on a label is not taken
# A number counts as seen only within a quarter of its standard deviation. A rougher judge misses even true pictures.
PRECISE_SKILL = 0.85
MAX_NAMED = 5  # labels that no judge can read


def skill(entry: Numbers) -> float:
    return entry["skill"] or 0


def gain(entry: Numbers) -> float:
    """How much more often the judge sees what was set than it does in the control. A coin gives 0."""
    return entry["seen"] - entry["seen_in_control"]


def can_read(entry: Numbers, *, precise: bool = False) -> bool:
    """Whether the judge reads a label in real images well enough. `precise` asks more of it for a numeric label."""
    is_numeric = entry["measure"] == "error"
    needed = PRECISE_SKILL if precise and is_numeric else TRUSTED_SKILL
    return (entry["skill_real"] or 0) >= needed


def judges(metrics: Numbers, *, precise: bool) -> Iterator[tuple[Numbers, set[str]]]:
    """Each judge's measures, with the labels that it can read. The first judge's are at the top of the metrics."""
    for measures in (metrics, metrics.get("second_judge")):
        if measures:
            entries = measures["obedience"]["labels"]
            yield measures, {name for name, entry in entries.items() if can_read(entry, precise=precise)}


def strictest(
    metrics: Numbers, measure: str, score: Callable[[Numbers], float], *, precise: bool = False
) -> dict[str, Numbers]:
    """For each label that some judge can read, the entry of the judge who gives it the lowest score."""
    lowest: dict[str, Numbers] = {}
    for measures, readable in judges(metrics, precise=precise):
        for name in sorted(readable):
            entry = measures[measure]["labels"][name]
            if name not in lowest or score(entry) < score(lowest[name]):
                lowest[name] = entry
    return lowest


def the_judge(metrics: Numbers) -> str:
    """The subject of a finding's sentence."""
    return "The stricter of two judges" if "second_judge" in metrics else "The judge"


def describe_unread(metrics: Numbers, entries: dict[str, Numbers]) -> str:
    """A sentence to append, on the labels that have no entry. It is empty if all have one."""
    unread = [name for name in metrics["graph_check"]["marginals"] if name not in entries]
    if not unread:
        return ""
    more = " and more" if len(unread) > MAX_NAMED else ""
    return f" No judge can tell for {', '.join(unread[:MAX_NAMED])}{more}."
