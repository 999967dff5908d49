"""The verdicts on the pictures. Where two judges can both read a label in real images, the lower score counts."""

import statistics
from collections.abc import Callable, Iterator

from causalgan_jax.evaluation.findings import Numbers
from causalgan_jax.report.verdicts.verdict import Level, Verdict, level_of

TRUSTED_SKILL = 0.3  # of a judge on real images, below which its word on a label is not taken
# A number counts as seen only within a quarter of its standard deviation. A rougher judge misses even true pictures.
PRECISE_SKILL = 0.85
FEW_IMAGES = 50


def _train_on_unless_good(level: Level, finding: str, caution: str) -> Verdict:
    return Verdict(level, finding, caution) if level == "good" else Verdict(level, finding, "Train on.", "train_on")


def _judges(metrics: Numbers, *, precise: bool) -> Iterator[tuple[Numbers, set[str]]]:
    """Each judge's measures, with the labels that it can read in real images."""

    def can_read(entry: Numbers) -> bool:
        return (entry["skill_real"] or 0) >= (
            PRECISE_SKILL if precise and entry["measure"] == "error" else TRUSTED_SKILL
        )

    for own in filter(None, (metrics, metrics.get("second_judge"))):
        yield own, {name for name, entry in own["obedience"]["labels"].items() if can_read(entry)}


def _lowest(metrics: Numbers, measure: str, score: Callable[[Numbers], float]) -> dict[str, Numbers]:
    """For each label that some judge can read, the entry of the judge who gives it the lowest score."""
    found: dict[str, Numbers] = {}
    for own, trusted in _judges(metrics, precise=score is _gain):
        for name in sorted(trusted):
            entry = own[measure]["labels"][name]
            found[name] = min(found.get(name, entry), entry, key=score)
    return found


def _skill(entry: Numbers) -> float:
    return entry["skill"] or 0


def _gain(entry: Numbers) -> float:
    """How much more often the judge sees what was set than it does in the control. A coin gives 0."""
    return entry["seen"] - entry["seen_in_control"]


def _who(metrics: Numbers) -> str:
    return "The stricter of two judges" if "second_judge" in metrics else "The judge"


def _unread(metrics: Numbers, read: dict[str, Numbers]) -> str:
    unread = [name for name in metrics["graph_check"]["marginals"] if name not in read]
    return f" No judge can tell for {', '.join(unread[:5])}{' and more' * (len(unread) > 5)}." if unread else ""


def _mean_and_worst(entries: dict[str, Numbers]) -> tuple[float, str, float]:
    skills = {name: _skill(entry) for name, entry in entries.items()}
    return statistics.mean(skills.values()), min(skills, key=skills.__getitem__), min(skills.values())


_BLIND = Verdict(
    "not measured",
    "No judge reads these labels in real images well enough for its scores to mean anything.",
    "Train the judge for longer.",
    "train_judge",
)


def obedience(metrics: Numbers) -> Verdict:
    if not (entries := _lowest(metrics, "obedience", _skill)):
        return _BLIND
    mean, worst, least = _mean_and_worst(entries)
    unread = _unread(metrics, entries)
    real = statistics.mean(entry["skill_real"] for entry in entries.values())
    finding = (
        f"{_who(metrics)} reads the labels back at {mean:.2f}, where 0 is chance and real images give {real:.2f}; "
        f"the worst is {worst}, at {least:.2f}.{unread}"
    )
    if metrics["obedience"]["real_images"] < FEW_IMAGES:
        return Verdict(
            level_of(good=False, bad=mean < 0.4),
            f"{finding} Few real images test the judge.",
            "Add images.",
            "change_images",
        )
    level = level_of(good=mean >= 0.8 and least >= 0.6, bad=mean < 0.4)
    if level == "good" and unread:
        return _BLIND._replace(level="doubtful", finding=finding)
    return _train_on_unless_good(level, finding, "Look at the sheets: a judge can be fooled.")


def unseen(metrics: Numbers) -> Verdict:
    if not (entries := metrics["unseen"]["combinations"]):
        return Verdict("not measured", "The data lacks no pair of common values.")

    readable = [
        entry
        for own, trusted in _judges(metrics, precise=True)
        for entry in own["unseen"]["combinations"]
        if set(entry["labels"]) <= trusted
    ]
    if not (lowest := {entry["combination"]: entry for entry in sorted(readable, key=_gain, reverse=True)}):
        return _BLIND
    worst = min(readable, key=_gain)
    mean = statistics.mean(map(_gain, lowest.values()))
    finding = (
        f"Of {len(lowest)} that can be judged, the hardest is {worst['combination']}. {_who(metrics)} sees it in "
        f"{worst['seen']:.0%} of pictures, and in {worst['seen_in_control']:.0%} of the control."
    )
    level = level_of(good=_gain(worst) >= 0.8 and len(lowest) == len(entries), bad=mean < 0.4)
    if level == "good":
        return Verdict(level, finding, "Look at the sheets, since no real image tests a judge here.")
    if _gain(worst) >= 0.8:
        return Verdict(level, f"{finding} No judge can tell for the others.", _BLIND.advice, _BLIND.action)
    return Verdict(level, finding, "Add real examples of it, which help most.", "change_images")


def locality(metrics: Numbers) -> Verdict:
    if not (entries := _lowest(metrics, "locality", _gain)):
        return _BLIND
    spill = statistics.median(metrics["locality"]["labels"][name]["change_elsewhere"] for name in entries)
    seen = statistics.mean(entry["seen"] for entry in entries.values())
    control = statistics.mean(entry["seen_in_control"] for entry in entries.values())
    shows_each = min(map(_gain, entries.values())) >= 0.4
    return _train_on_unless_good(
        level_of(good=spill <= 2 and seen >= 0.8 and shows_each, bad=spill > 5 or seen < 0.5 or seen - control < 0.4),
        f"Outside the quarter where it acts most, the median label moves pixels by {spill:.1f} of 255, where 2 is "
        f"hardly visible. {_who(metrics)} sees the new value in {seen:.0%} of the changed pictures, and in "
        f"{control:.0%} before the change.",
        "See the heat maps for labels that act widely.",
    )


def variety(metrics: Numbers) -> Verdict:
    ratio = metrics["variety"]["ratio"]
    space = metrics["variety"]["space"]
    own, real = (metrics["nearest"][side]["median"] for side in ("generated", "real"))
    if ratio is None or not real:
        return Verdict("not measured", "The real images repeat each other.", "Remove the duplicates.", "change_images")
    finding = (
        f"With like labels, pictures vary {ratio:.2f} times as much as real ones, in {space}. "
        f"They lie {own:.1f} from the nearest training image, and other real images {real:.1f}."
    )
    if own < 0.75 * real and ratio >= 0.4:
        return Verdict(
            level_of(good=False, bad=own < 0.5 * real), finding, "Look for copies, and add images.", "change_images"
        )
    level = level_of(good=0.7 <= ratio <= 1.3 and own < 1.5 * real, bad=ratio < 0.4)
    return _train_on_unless_good(level, finding, "Variety is not realism: noise raises it too.")


def realism(metrics: Numbers) -> Verdict:
    own, real = metrics["realism"]["generated"], metrics["realism"]["real"]
    finding = (
        f"In DINOv2 features, {own['precision']:.0%} of pictures lie among real images (precision), and "
        f"{own['recall']:.0%} of real images among the pictures (recall). Other real images give "
        f"{real['precision']:.0%} and {real['recall']:.0%}."
    )
    share = min(own[key] / max(real[key], 0.01) for key in ("precision", "recall"))
    if metrics["realism"]["images"] < FEW_IMAGES:
        return Verdict(
            level_of(good=False, bad=share < 0.25),
            f"{finding} So few images show little.",
            "Add images.",
            "change_images",
        )
    return _train_on_unless_good(level_of(good=share >= 0.7, bad=share < 0.25), finding, "Look at the samples too.")


def editing(metrics: Numbers) -> Verdict:
    if not (entries := _lowest(metrics, "editing", _skill)):
        return _BLIND
    mean, worst, least = _mean_and_worst(entries)
    unread = _unread(metrics, entries)
    others = metrics["editing"]["others_changed"] or 0
    finding = (
        f"{_who(metrics)} reads the new values at {mean:.2f}, where 1 is perfect and doing nothing is below 0; the "
        f"worst is {worst}, at {least:.2f}.{unread} {others:.0%} of the labels that should stay are seen to change."
    )
    good = mean >= 0.8 and least >= 0.6 and others <= 0.1
    bad = mean < 0.4 or others > 0.3
    if distances := metrics["editing"]["realism"]:
        own, real = (distances[side]["precision"] for side in ("generated", "real"))
        finding += f" {own:.0%} of edits lie among real images, against {real:.0%} of their originals."
        good &= own >= 0.7 * real
        bad |= own < 0.25 * real
    if truth := metrics.get("true_counterfactuals"):
        left = statistics.mean(entry["edited"] / max(entry["untouched"], 1e-6) for entry in truth["labels"].values())
        finding += f" Edits leave {left:.0%} of the distance to the true counterfactual."
        good &= left <= 0.5
        bad |= left >= 1
    if good and not bad and unread:
        return _BLIND._replace(level="doubtful", finding=finding)
    if good and not bad and not metrics["judge"]["held_out_from_gan"]:
        return Verdict(
            "doubtful",
            f"{finding} But the model was trained on these images.",
            "Hold some images out.",
            "change_images",
        )
    level = level_of(good=good, bad=bad)
    if level != "good" and not metrics["run"]["generator_edits"]:
        return Verdict(level, finding, "Train the editor.", "train_editor")
    return _train_on_unless_good(level, finding, "Look at the sheets: is it still the same individual?")


def transfer(metrics: Numbers) -> Verdict:
    labels = metrics["transfer"]["labels"]
    if not (entries := {name: e for name, e in labels.items() if (e["skill_real"] or 0) >= TRUSTED_SKILL}):
        return _BLIND
    mean = statistics.mean(map(_skill, entries.values()))
    real = statistics.mean(entry["skill_real"] for entry in entries.values())
    shares = {name: _skill(entry) / entry["skill_real"] for name, entry in entries.items()}
    worst = min(shares, key=shares.__getitem__)
    finding = (
        f"Trained on generated images alone, a classifier reads real ones at {mean:.2f}, where 0 is chance; trained on "
        f"real images, at {real:.2f}. The largest loss is for {worst}: {entries[worst]['skill'] or 0:.2f} against "
        f"{entries[worst]['skill_real']:.2f}.{_unread(metrics, entries)}"
    )
    good = mean >= 0.9 * real and shares[worst] >= 0.7
    if good and _unread(metrics, entries):
        return _BLIND._replace(level="doubtful", finding=finding)
    if good and not (metrics["judge"]["held_out_from_gan"] and metrics["transfer"]["real_images"] >= FEW_IMAGES):
        return Verdict(
            "doubtful",
            f"{finding} But few of them, or none, are new to the model.",
            "Hold more images out.",
            "change_images",
        )
    return _train_on_unless_good(
        level_of(good=good, bad=mean < 0.5 * real), finding, "Marks that only fool a judge gain nothing here."
    )
