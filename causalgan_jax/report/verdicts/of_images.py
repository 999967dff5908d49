"""The verdicts on the pictures."""

import statistics

from causalgan_jax.evaluation.findings import Numbers
from causalgan_jax.report.verdicts.judges import can_read, describe_unread, gain, judges, skill, strictest, the_judge
from causalgan_jax.report.verdicts.verdict import Level, Verdict, level_of

FEW_IMAGES = 50  # too few real ones for a good verdict

_BLIND_JUDGE = Verdict(
    "not measured",
    "No judge reads these labels in real images well enough for its scores to mean anything.",
    "Train the judge for longer.",
    "train_judge",
)


def obedience(metrics: Numbers) -> Verdict:
    entries = strictest(metrics, "obedience", skill)
    if not entries:
        return _BLIND_JUDGE
    mean_skill, worst_label, worst_skill = _mean_and_worst(entries)
    real_skill = statistics.mean(entry["skill_real"] for entry in entries.values())
    unread = describe_unread(metrics, entries)
    finding = (
        f"{the_judge(metrics)} reads the labels back with a skill of {mean_skill:.2f}, where 0 is chance and real "
        f"images give {real_skill:.2f}; the worst is {worst_label}, at {worst_skill:.2f}.{unread}"
    )
    bad = mean_skill < 0.4
    if metrics["obedience"]["real_images"] < FEW_IMAGES:
        finding += " The judge was tested on few real images."
        return Verdict(level_of(good=False, bad=bad), finding, "Add images.", "change_images")
    level = level_of(good=mean_skill >= 0.8 and worst_skill >= 0.6, bad=bad)
    if level == "good" and unread:
        return _doubtful_for_want_of_a_judge(finding)
    return _train_on_unless_good(level, finding, "Look at the sheets: a judge can be fooled.")


def unseen(metrics: Numbers) -> Verdict:
    combinations = metrics["unseen"]["combinations"]
    if not combinations:
        return Verdict("not measured", "The data lacks no pair of common values.")

    entries = []
    for measures, readable in judges(metrics, precise=True):
        entries += [entry for entry in measures["unseen"]["combinations"] if set(entry["labels"]) <= readable]
    if not entries:
        return _BLIND_JUDGE
    # A combination's lowest gain comes last, and so it is the one that stays.
    gains = {entry["combination"]: gain(entry) for entry in sorted(entries, key=gain, reverse=True)}
    worst = min(entries, key=gain)
    finding = (
        f"Of {len(gains)} that can be judged, the hardest is {worst['combination']}. {the_judge(metrics)} sees it in "
        f"{worst['seen']:.0%} of pictures, and in {worst['seen_in_control']:.0%} of the control."
    )
    if gain(worst) >= 0.8:
        if len(gains) < len(combinations):
            return _doubtful_for_want_of_a_judge(f"{finding} No judge can tell for the others.")
        return Verdict("good", finding, "Look at the sheets, since no real image tests a judge here.")
    level = level_of(good=False, bad=statistics.mean(gains.values()) < 0.4)
    if obedience(metrics).action == "train_on":  # even the combinations that the data has are not drawn well yet
        return Verdict(level, finding, "Train on.", "train_on")
    return Verdict(level, finding, "Add real examples of it, which help most.", "change_images")


def locality(metrics: Numbers) -> Verdict:
    entries = strictest(metrics, "locality", gain, precise=True)
    if not entries:
        return _BLIND_JUDGE
    spill = statistics.median(metrics["locality"]["labels"][name]["change_elsewhere"] for name in entries)
    seen = statistics.mean(entry["seen"] for entry in entries.values())
    seen_before = statistics.mean(entry["seen_in_control"] for entry in entries.values())
    finding = (
        f"Changing a typical label moves pixels by {spill:.1f} of 255 outside the quarter of the picture where it "
        f"acts most; 2 is hardly visible. {the_judge(metrics)} sees the new value in {seen:.0%} of the changed "
        f"pictures, and in {seen_before:.0%} before the change."
    )
    each_label_shows = all(gain(entry) >= 0.4 for entry in entries.values())
    good = spill <= 2 and seen >= 0.8 and each_label_shows
    bad = spill > 5 or seen < 0.5 or seen - seen_before < 0.4
    return _train_on_unless_good(level_of(good=good, bad=bad), finding, "See the heat maps for labels that act widely.")


def variety(metrics: Numbers) -> Verdict:
    ratio = metrics["variety"]["ratio"]
    real_distance = metrics["nearest"]["real"]["median"]
    if ratio is None or not real_distance:
        return Verdict("not measured", "The real images repeat each other.", "Remove the duplicates.", "change_images")
    distance = metrics["nearest"]["generated"]["median"]
    finding = (
        f"Pictures with the same labels vary {ratio:.2f} times as much as real ones, in {metrics['variety']['space']}. "
        f"Their distance to the nearest training image is {distance:.1f}, and that of other real images "
        f"{real_distance:.1f}."
    )
    has_collapsed = ratio < 0.4
    if distance < 0.75 * real_distance and not has_collapsed:
        level = level_of(good=False, bad=distance < 0.5 * real_distance)
        return Verdict(level, finding, "Look for copies, and add images.", "change_images")
    is_near_the_data = distance < 1.5 * real_distance
    if not is_near_the_data:
        finding += " They are not copies, but they are unlike the data."
    level = level_of(good=0.7 <= ratio <= 1.3 and is_near_the_data, bad=has_collapsed)
    return _train_on_unless_good(level, finding, "Variety is not realism: noise raises it too.")


def realism(metrics: Numbers) -> Verdict:
    generated = metrics["realism"]["generated"]
    real = metrics["realism"]["real"]
    finding = (
        f"In DINOv2 features, {generated['precision']:.0%} of pictures lie among real images (precision), and "
        f"{generated['recall']:.0%} of real images among the pictures (recall). Other real images give "
        f"{real['precision']:.0%} and {real['recall']:.0%}."
    )
    share_of_real = min(generated[key] / max(real[key], 0.01) for key in ("precision", "recall"))
    bad = share_of_real < 0.25
    if metrics["realism"]["images"] < FEW_IMAGES:
        finding += " There are too few images to tell much."
        return Verdict(level_of(good=False, bad=bad), finding, "Add images.", "change_images")
    return _train_on_unless_good(level_of(good=share_of_real >= 0.7, bad=bad), finding, "Look at the samples too.")


def editing(metrics: Numbers) -> Verdict:
    entries = strictest(metrics, "editing", skill)
    if not entries:
        return _BLIND_JUDGE
    level, finding = _quality_of_edits(metrics, entries)
    if level == "good" and describe_unread(metrics, entries):
        return _doubtful_for_want_of_a_judge(finding)
    if level == "good" and not metrics["judge"]["held_out_from_gan"]:
        finding += " But the model was trained on these images."
        return Verdict("doubtful", finding, "Hold some images out.", "change_images")
    if level != "good" and not metrics["run"]["generator_edits"]:
        return Verdict(level, finding, "Train the editor.", "train_editor")
    return _train_on_unless_good(level, finding, "Look at the sheets: is it still the same individual?")


def _quality_of_edits(metrics: Numbers, entries: dict[str, Numbers]) -> tuple[Level, str]:
    """Edits must show the new value, leave other labels alone, look real, and come nearer to a known truth."""
    mean_skill, worst_label, worst_skill = _mean_and_worst(entries)
    others_changed = metrics["editing"]["others_changed"] or 0
    finding = (
        f"{the_judge(metrics)} reads the new values with a skill of {mean_skill:.2f}, where 1 is perfect and doing "
        f"nothing is below 0; the worst is {worst_label}, at {worst_skill:.2f}.{describe_unread(metrics, entries)} "
        f"{others_changed:.0%} of the labels that should stay are seen to change."
    )
    good = mean_skill >= 0.8 and worst_skill >= 0.6 and others_changed <= 0.1
    bad = mean_skill < 0.4 or others_changed > 0.3

    if distances := metrics["editing"]["realism"]:
        precision = distances["generated"]["precision"]
        real_precision = distances["real"]["precision"]
        finding += f" {precision:.0%} of edits lie among real images, against {real_precision:.0%} of their originals."
        good &= precision >= 0.7 * real_precision
        bad |= precision < 0.25 * real_precision

    if truth := metrics.get("true_counterfactuals"):
        shares_left = [entry["edited"] / max(entry["untouched"], 1e-6) for entry in truth["labels"].values()]
        share_left = statistics.mean(shares_left)
        finding += f" Edits leave {share_left:.0%} of the distance to the true counterfactual."
        good &= share_left <= 0.5
        bad |= share_left >= 1
    return level_of(good=good, bad=bad), finding


def transfer(metrics: Numbers) -> Verdict:
    entries = {name: entry for name, entry in metrics["transfer"]["labels"].items() if can_read(entry)}
    if not entries:
        return _BLIND_JUDGE
    mean_skill = statistics.mean(map(skill, entries.values()))
    real_skill = statistics.mean(entry["skill_real"] for entry in entries.values())
    shares_of_real = {name: skill(entry) / entry["skill_real"] for name, entry in entries.items()}
    worst = min(shares_of_real, key=lambda name: shares_of_real[name])
    unread = describe_unread(metrics, entries)
    finding = (
        f"Trained on generated images alone, a classifier reads real ones with a skill of {mean_skill:.2f}, where 0 is "
        f"chance; trained on real images, {real_skill:.2f}. The largest loss is for {worst}: "
        f"{skill(entries[worst]):.2f} against {entries[worst]['skill_real']:.2f}.{unread}"
    )
    good = mean_skill >= 0.9 * real_skill and shares_of_real[worst] >= 0.7
    if good and unread:
        return _doubtful_for_want_of_a_judge(finding)
    is_tested_on_new_images = metrics["judge"]["held_out_from_gan"] and metrics["transfer"]["real_images"] >= FEW_IMAGES
    if good and not is_tested_on_new_images:
        finding += " But few of the real images, or none, are new to the model."
        return Verdict("doubtful", finding, "Hold more images out.", "change_images")
    level = level_of(good=good, bad=mean_skill < 0.5 * real_skill)
    return _train_on_unless_good(level, finding, "Artefacts that only fool a judge cannot raise this score.")


def _mean_and_worst(entries: dict[str, Numbers]) -> tuple[float, str, float]:
    """The mean skill, the worst label, and its skill."""
    worst = min(entries, key=lambda name: skill(entries[name]))
    return statistics.mean(map(skill, entries.values())), worst, skill(entries[worst])


def _train_on_unless_good(level: Level, finding: str, caution: str) -> Verdict:
    if level == "good":
        return Verdict(level, finding, caution)
    return Verdict(level, finding, "Train on.", "train_on")


def _doubtful_for_want_of_a_judge(finding: str) -> Verdict:
    return _BLIND_JUDGE._replace(level="doubtful", finding=finding)
