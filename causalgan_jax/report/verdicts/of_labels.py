"""The verdicts on the graph and on the controller."""

import math
from typing import NamedTuple

from causalgan_jax.evaluation.findings import Numbers
from causalgan_jax.report.descriptions import describe_gaps, describe_hidden_causes
from causalgan_jax.report.verdicts.verdict import Level, Verdict, level_of

FEW_PEOPLE = 500  # too few for a good verdict
MANY_GAPS = 0.25  # of a label's rows
PLENTY_OF_ROWS = 5000  # too many for the controller to memorise


class _HeldOutError(NamedTuple):
    size: float  # as a multiple of what is tolerated
    text: str


def graph(metrics: Numbers) -> Verdict:
    check = metrics["graph_check"]
    verdict = _independences(check)
    return verdict._replace(finding=_sentences(verdict.finding, describe_hidden_causes(check)))


def _independences(check: Numbers) -> Verdict:
    claims = check["claims"]
    if not claims:
        caution = "Only your knowledge of the field supports it."
        return Verdict("not measured", "The graph claims no independence to test.", caution)
    tested = check["claims_tested"]
    if not tested:
        finding = "The table has too few rows to test what the graph claims."
        return Verdict("not measured", finding, "Add rows.", "add_rows")

    contradicted = check["claims_contradicted"] or "none"
    finding = f"The data contradicts {contradicted} of the graph's {claims:,} independences"
    if check["contradicted"]:
        worst = check["contradicted"][0]
        pair = f"{worst['first']} and {worst['second']}"
        return Verdict(
            level_of(good=False, bad=worst["bits"] >= 0.01),
            f"{finding}. The worst: {pair} share {worst['bits']:.3f} bits of information, where it claims none.",
            f"Choose an edge or a common cause between {pair}.",
            "add_edge",
        )
    # Gaps are filled by the model, which follows the graph, so they hide a dependence.
    if incomplete := _labels_with_many_gaps(check):
        finding += f", but gaps make the test weak. {describe_gaps(check)}"
        return Verdict("doubtful", finding, f"Fill in {incomplete[0]} for more rows.", "add_rows")
    if check["claims_untestable"] or check["rows_checked"] < FEW_PEOPLE:
        finding += f", but the test is weak: {tested:,} were tried, on {check['rows_checked']:,} rows."
        return Verdict("doubtful", finding, "Add rows.", "add_rows")
    if tested < claims:
        return Verdict("doubtful", f"{finding}, but in so large a graph only the {tested:,} most doubtful are tested.")
    return Verdict("good", f"{finding}.", "Check the arrows' directions yourself, since data cannot.")


def _labels_with_many_gaps(check: Numbers) -> list[str]:
    enough_rows = (1 - MANY_GAPS) * check["rows"]
    return [name for name, entry in check["marginals"].items() if entry["known_rows"] < enough_rows]


def labels(metrics: Numbers) -> Verdict:
    check = metrics["graph_check"]
    fit_level, fit_finding = _on_known_rows(check)
    held_out_level, held_out_finding = _on_held_out_rows(check)
    finding = _sentences(fit_finding, held_out_finding, describe_gaps(check))
    level = level_of(good=fit_level == held_out_level == "good", bad="bad" in (fit_level, held_out_level))

    scarcest_name, scarcest = min(check["marginals"].items(), key=lambda item: item[1]["known_people"])
    if fit_level != "good" and check["contradicted"]:
        return Verdict(level, finding, "Mend the graph first.", "add_edge")
    if held_out_level != "good" and (any(check["held_out"].values()) or check["hidden_causes"]):
        advice = f"Add rows, or fill in {scarcest_name}." if _labels_with_many_gaps(check) else "Add rows."
        return Verdict(level, finding, advice, "add_rows")
    if level != "good":
        return Verdict(level, finding, "Check the labels' types, and fit them again.", "refit")
    if scarcest["known_people"] < FEW_PEOPLE or check["filled_share"] > MANY_GAPS:
        advice = f"Fill in {scarcest_name} for more rows." if scarcest["known_rows"] < check["rows"] else "Add rows."
        return Verdict("doubtful", f"{finding} Too few values are known to tell much.", advice, "add_rows")
    return Verdict("good", finding)


def _on_known_rows(check: Numbers) -> tuple[Level, str]:
    """Whether each label, and all of them together, are distributed as in the table."""

    def badness(name: str) -> tuple[bool, bool, float]:
        entry = check["marginals"][name]
        return entry["differs_widely"], entry["differs"], entry["gap"] / entry["gap_by_chance"]

    name = max(check["marginals"], key=badness)
    worst = check["marginals"][name]
    text = (
        f"The worst label, {name}, is off by {100 * worst['gap']:.2f} percentage points, where chance explains up to "
        f"{100 * worst['gap_by_chance']:.2f}."
    )
    joint_excess = 0
    if not check["sparse"]:
        joint_excess = check["total_variation"] - 2 * check["sampling_noise"]
        text += (
            f" The joint distribution is off by {100 * check['total_variation']:.1f}, where chance gives about "
            f"{100 * check['sampling_noise']:.1f}."
        )
    good = not worst["differs"] and joint_excess < 0.02
    bad = worst["differs_widely"] or joint_excess > 0.2
    return level_of(good=good, bad=bad), text


def _on_held_out_rows(check: Numbers) -> tuple[Level, str]:
    """Whether the mechanisms hold for rows that they were not fitted to, since a memorised table matches itself."""
    can_be_memorised = check["sparse"] or (check["binned"] and check["rows_checked"] < PLENTY_OF_ROWS)
    errors = []
    for name, score in check["held_out"].items():
        if score is not None:
            errors += _held_out_errors(name, score)
        elif can_be_memorised:
            errors.append(_HeldOutError(2, f"No unseen rows test {name}, and a table like this can be memorised."))
    if not errors:
        return "good", ""
    worst = max(errors)
    if worst.size <= 1:
        return "good", "The fit holds on unseen rows."
    return level_of(good=False, bad=worst.size > 4), worst.text


def _held_out_errors(name: str, score: Numbers) -> list[_HeldOutError]:
    """How much one mechanism overfits and, for a number, how far its 90% range is from holding 90%."""
    tolerance = 0.05 + 0.1 * abs(score["gain"])
    text = (
        f"The model overfits {name}: knowing its causes makes its true value "
        f"{math.exp(score['fitted_gain']):.2f} times as likely in the fitted rows, but only "
        f"{math.exp(score['gain']):.2f} times in unseen ones."
    )
    errors = [_HeldOutError((score["fitted_gain"] - score["gain"]) / tolerance, text)]
    if score["coverage"] is not None:
        standard_error = 0.3 / score["rows"] ** 0.5  # of a share of 0.9
        tolerance = max(0.03, 3 * standard_error)
        text = f"The 90% range of {name} holds {score['coverage']:.0%} of unseen rows."
        errors.append(_HeldOutError(abs(score["coverage"] - 0.9) / tolerance, text))
    return errors


def _sentences(*parts: str) -> str:
    return " ".join(part for part in parts if part)
