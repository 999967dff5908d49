"""The verdicts on the graph and on the controller."""

import math

from causalgan_jax.evaluation.findings import Numbers
from causalgan_jax.report.descriptions import describe_gaps, describe_hidden_causes
from causalgan_jax.report.verdicts.verdict import Level, Verdict, level_of

FEW_PEOPLE = 500
MANY_GAPS = 0.25  # of a label's rows
PLENTY_OF_ROWS = 5000  # too many for the controller to memorise


def graph(metrics: Numbers) -> Verdict:
    check = metrics["graph_check"]
    verdict = _independences(check)
    return verdict._replace(finding=_sentences(verdict.finding, describe_hidden_causes(check)))


def _independences(check: Numbers) -> Verdict:
    claims, tested = check["claims"], check["claims_tested"]
    if not claims:
        return Verdict(
            "not measured", "It claims no independence to test.", "Only your knowledge of the field supports it."
        )
    if not tested:
        return Verdict("not measured", "The table has too few rows to test what it claims.", "Add rows.", "add_rows")
    finding = f"The data contradicts {check['claims_contradicted']} of its {claims:,} independences"
    if check["contradicted"]:
        worst = check["contradicted"][0]
        pair = f"{worst['first']} and {worst['second']}"
        return Verdict(
            level_of(good=False, bad=worst["bits"] >= 0.01),
            f"{finding}: {pair} share {worst['bits']:.3f} bits of information, where it claims none.",
            f"Choose an edge or a common cause between {pair}.",
            "add_edge",
        )
    # Gaps are filled by the model, which follows the graph, so they hide a dependence.
    lacking = [
        name for name, entry in check["marginals"].items() if entry["known_rows"] < (1 - MANY_GAPS) * check["rows"]
    ]
    if lacking:
        weak = f"{finding}, but gaps make the test weak. {describe_gaps(check)}"
        return Verdict("doubtful", weak, f"Fill in {lacking[0]} for more rows.", "add_rows")
    if check["claims_untestable"] or check["rows_checked"] < FEW_PEOPLE:
        weak = f"{finding}, but the test is weak: {tested:,} were tried, on {check['rows_checked']:,} rows."
        return Verdict("doubtful", weak, "Add rows.", "add_rows")
    if tested < claims:
        return Verdict("doubtful", f"{finding}, but in so large a graph only the {tested:,} most doubtful are tested.")
    return Verdict("good", f"{finding}.", "Check the arrows' directions yourself: data cannot.")


def labels(metrics: Numbers) -> Verdict:
    check = metrics["graph_check"]
    fit, on_known_rows = _on_known_rows(check)
    held_out, on_new_rows = _on_new_rows(check)
    finding = _sentences(on_known_rows, on_new_rows, describe_gaps(check))
    level = level_of(good=fit == held_out == "good", bad="bad" in (fit, held_out))
    if fit != "good" and check["contradicted"]:
        return Verdict(level, finding, "Mend the graph first.", "add_edge")
    if held_out != "good" and (any(check["held_out"].values()) or check["hidden_causes"]):
        return Verdict(level, finding, "Add rows.", "add_rows")
    if level != "good":
        return Verdict(level, finding, "Check the labels' types, and fit them again.", "refit")
    name, scarcest = min(check["marginals"].items(), key=lambda item: item[1]["known_people"])
    if scarcest["known_people"] < FEW_PEOPLE or check["filled_share"] > MANY_GAPS:
        advice = f"Fill in {name} for more rows." if scarcest["known_rows"] < check["rows"] else "Add rows."
        return Verdict("doubtful", f"{finding} So few known values show little.", advice, "add_rows")
    return Verdict("good", finding)


def _on_known_rows(check: Numbers) -> tuple[Level, str]:
    """Whether each label, and all of them together, are distributed as in the table."""

    def badness(name: str) -> tuple[bool, bool, float]:
        entry = check["marginals"][name]
        return entry["differs_widely"], entry["differs"], entry["gap"] / entry["gap_by_chance"]

    name = max(check["marginals"], key=badness)
    worst = check["marginals"][name]
    text = (
        f"The worst label, {name}, is off by {100 * worst['gap']:.2f} percentage points, where chance explains "
        f"{100 * worst['gap_by_chance']:.2f}."
    )
    excess = 0
    if not check["sparse"]:
        excess = check["total_variation"] - 2 * check["sampling_noise"]
        text += (
            f" All together are off by {100 * check['total_variation']:.1f}, where chance gives about "
            f"{100 * check['sampling_noise']:.1f}."
        )
    return level_of(good=not worst["differs"] and excess < 0.02, bad=worst["differs_widely"] or excess > 0.2), text


def _on_new_rows(check: Numbers) -> tuple[Level, str]:
    """Whether the mechanisms hold for rows that they were not fitted to. A memorised table matches itself."""
    found: list[tuple[float, str]] = []  # the error as a multiple of what is tolerated
    for name, score in check["held_out"].items():
        if score is None:
            if check["sparse"] or (check["binned"] and check["rows_checked"] < PLENTY_OF_ROWS):
                found.append((2, f"No unseen rows test {name}, and a table like this can be learnt by heart."))
            continue
        text = (
            f"The model has partly learnt {name} by heart: knowing its causes makes its true value "
            f"{math.exp(score['fitted_gain']):.2f} times as likely in the fitted rows, but only "
            f"{math.exp(score['gain']):.2f} times in unseen ones."
        )
        found.append(((score["fitted_gain"] - score["gain"]) / (0.05 + 0.1 * abs(score["gain"])), text))
        if score["coverage"] is not None:
            text = f"The 90% range of {name} holds {score['coverage']:.0%} of unseen rows."
            found.append((abs(score["coverage"] - 0.9) / max(0.03, 0.9 / score["rows"] ** 0.5), text))
    worst, text = max(found, default=(0, ""))
    return level_of(good=worst <= 1, bad=worst > 4), "The fit holds on unseen rows." if text and worst <= 1 else text


def _sentences(*parts: str) -> str:
    return " ".join(filter(None, parts))
