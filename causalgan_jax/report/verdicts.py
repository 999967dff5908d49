"""Can this model be trusted? Six answers from its metrics. What was not measured is never called good."""

import statistics
from collections.abc import Callable
from typing import Literal, NamedTuple

from causalgan_jax.evaluation.findings import Numbers

Level = Literal["good", "doubtful", "bad", "not measured"]
TRUSTED_SKILL = 0.3  # of the judge on real images, below which its word on a label is not taken
FEW_ROWS, FEW_IMAGES = 500, 50


class Verdict(NamedTuple):
    level: Level
    finding: str  # the figure, and what it is compared with
    advice: str


def verdicts(metrics: Numbers) -> list[Numbers]:
    questions: list[tuple[str, str, str, Callable[[Numbers], Verdict]]] = [
        ("graph", "Does the graph fit?", "graph_check", _graph),
        ("labels", "Do the labels match the data?", "graph_check", _labels),
        ("obedience", "Do pictures obey?", "obedience", _obedience),
        ("unseen", "Do unseen combinations appear?", "unseen", _unseen),
        ("locality", "Do edits stay local?", "locality", _locality),
        ("variety", "Are pictures varied, and not copies?", "variety", _variety),
    ]
    absent = Verdict("not measured", "There are no image measures.", "Train on images, then run causalgan evaluate.")
    return [
        {"name": name, "question": question, **(judge(metrics) if needed in metrics else absent)._asdict()}
        for name, question, needed, judge in questions
    ]


def _level(*, good: bool, bad: bool) -> Level:
    return "bad" if bad else "good" if good else "doubtful"


def _graph(metrics: Numbers) -> Verdict:
    check = metrics["graph_check"]
    claims, tested = check["claims"], check["claims_tested"]
    if not tested:
        why = "The table has too few rows to test what it claims." if claims else "It claims no independence to test."
        return Verdict("not measured", why, "Only your knowledge of the field supports it.")
    finding = f"The data contradicts {check['claims_contradicted']} of its {claims:,} independences"
    if check["contradicted"]:
        worst = check["contradicted"][0]
        pair = f"{worst['first']} and {worst['second']}"
        return Verdict(
            _level(good=False, bad=worst["bits"] >= 0.01),
            f"{finding}: {pair} share {worst['bits']:.3f} bits, where it claims 0.",
            f"Add an edge or a common cause between {pair}. with_graph tries that in seconds.",
        )
    if tested < claims or check["rows_checked"] < FEW_ROWS or check["filled_share"] > 0.25:
        finding += f", but the test is weak: {tested:,} tried, on {check['rows_checked']:,} rows"
        return Verdict("doubtful", f"{finding}, {check['filled_share']:.0%} of cells empty.", "Add labelled rows.")
    return Verdict("good", f"{finding}.", "Check the arrows' directions yourself: data cannot.")


def _labels(metrics: Numbers) -> Verdict:
    check = metrics["graph_check"]
    name, worst = max(check["marginals"].items(), key=lambda item: (item[1]["differs"], item[1]["gap"]))
    finding = (
        f"The worst label, {name}, is off by {worst['gap']:.3f}, where chance explains {worst['gap_by_chance']:.3f}."
    )
    excess = 0 if check["sparse"] else check["total_variation"] - 2 * check["sampling_noise"]
    if not check["sparse"]:
        finding += f" All together are off by {check['total_variation']:.3f}, against {check['sampling_noise']:.3f}."
    level = _level(
        good=not worst["differs"] and excess < 0.02, bad=(worst["differs"] and worst["gap"] > 0.05) or excess > 0.2
    )
    if level != "good":
        return Verdict(level, finding, "Mend the graph first." if check["contradicted"] else "Raise controller.steps.")
    if check["rows_checked"] < FEW_ROWS or check["filled_share"] > 0.25:
        return Verdict("doubtful", f"{finding} With so few known values, that shows little.", "Add labelled rows.")
    return Verdict(level, finding, "Use effect to see how sure an answer is.")


def _trusted(metrics: Numbers) -> dict[str, Numbers]:
    """The labels that the judge can read in real images."""
    labels = metrics["obedience"]["labels"]
    return {name: entry for name, entry in labels.items() if (entry["skill_real"] or 0) >= TRUSTED_SKILL}


_BLIND = Verdict(
    "not measured",
    "The judge reads these labels in real images little better than chance, so its scores mean nothing.",
    "Raise evaluation.judge_steps, and look at the sheets.",
)


def _obedience(metrics: Numbers) -> Verdict:
    if not (trusted := _trusted(metrics)):
        return _BLIND
    skills = {name: entry["skill"] or 0 for name, entry in trusted.items()}
    mean, worst = statistics.mean(skills.values()), min(skills, key=skills.__getitem__)
    real = statistics.mean(entry["skill_real"] for entry in trusted.values())
    finding = (
        f"The judge reads the labels back at {mean:.2f}, where 0 is chance and real images give {real:.2f}; "
        f"the worst is {worst}, at {skills[worst]:.2f}."
    )
    unread = [name for name in metrics["graph_check"]["marginals"] if name not in trusted]
    finding += f" It cannot tell for {', '.join(unread[:5])}{' and more' * (len(unread) > 5)}." if unread else ""
    if metrics["obedience"]["real_images"] < FEW_IMAGES:
        return Verdict(_level(good=False, bad=mean < 0.4), f"{finding} Few real images test the judge.", "Add images.")
    level = _level(good=mean >= 0.8 and skills[worst] >= 0.6 and not unread, bad=mean < 0.4)
    return Verdict(
        level, finding, "Look at the sheets: a judge can be fooled." if level == "good" else "Raise gan.steps."
    )


def _unseen(metrics: Numbers) -> Verdict:
    if not (entries := metrics["unseen"]["combinations"]):
        return Verdict("not measured", "The data lacks no pair of common values.", "Nothing needs to be done.")
    if not (readable := [entry for entry in entries if set(entry["labels"]) <= set(_trusted(metrics))]):
        return _BLIND
    gains = [entry["seen"] - entry["seen_in_control"] for entry in readable]
    worst = readable[gains.index(min(gains))]
    level = _level(good=min(gains) >= 0.8 and readable == entries, bad=statistics.mean(gains) < 0.4)
    return Verdict(
        level,
        f"Of {len(readable)} that the judge can read, the hardest is {worst['combination']}: it sees that in "
        f"{worst['seen']:.0%} of pictures, and in {worst['seen_in_control']:.0%} of the control.",
        "Look at the sheets, since no real image tests the judge here."
        if level == "good"
        else "Raise gan.steps, or add real examples.",
    )


def _locality(metrics: Numbers) -> Verdict:
    trusted = _trusted(metrics)
    if not (entries := [entry for name, entry in metrics["locality"]["labels"].items() if name in trusted]):
        return _BLIND
    spill, seen = statistics.median(e["change_elsewhere"] for e in entries), statistics.mean(e["seen"] for e in entries)
    level = _level(good=spill <= 2 and seen >= 0.8, bad=spill > 5 or seen < 0.5)
    return Verdict(
        level,
        f"Outside the quarter where it acts most, the median label moves pixels by {spill:.1f} of 255, where 2 is "
        f"hardly visible. The judge sees {seen:.0%} of the changes.",
        "See the heat maps for labels that act widely."
        if level == "good"
        else "Train the local recipe well past 3,000 steps.",
    )


def _variety(metrics: Numbers) -> Verdict:
    ratio, space = metrics["variety"]["ratio"], metrics["variety"]["space"]
    own, real = (metrics["nearest"][side]["median"] for side in ("generated", "real"))
    if ratio is None or not real:
        return Verdict("not measured", "The real images repeat each other.", "Remove the duplicates.")
    finding = (
        f"With like labels, pictures vary {ratio:.2f} times as much as real ones, in {space}. "
        f"They lie {own:.1f} from the nearest training image, and other real images {real:.1f}."
    )
    if own < 0.75 * real and ratio >= 0.4:
        return Verdict(_level(good=False, bad=own < 0.5 * real), finding, "Look for copies below, and add images.")
    level = _level(good=0.7 <= ratio <= 1.3 and own < 1.5 * real, bad=ratio < 0.4)
    return Verdict(
        level, finding, "Judge their realism by eye." if level == "good" else "Train on, or lower gan.learning_rate."
    )
