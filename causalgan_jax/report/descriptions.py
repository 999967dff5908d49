"""The graph check and the evaluation in a few lines, for the terminal and the report."""

import re
import statistics
import textwrap
import unicodedata

from causalgan_jax.evaluation.findings import Numbers

MAX_PRINTED = 3  # entries of a list
DIRECTION = "Data cannot tell an edge's direction: a graph that fits may still have arrows the wrong way round."


def describe_graph_check(check: Numbers) -> str:
    lines = [
        describe_fit(check),
        _describe_worst_marginal(check),
        describe_hidden_causes(check),
        describe_claims(check),
    ]
    for claim in check["contradicted"][:MAX_PRINTED]:
        given = f", given {textwrap.shorten(', '.join(claim['given']), 60)}" if claim["given"] else ""
        lines.append(f"  {claim['first']} and {claim['second']}{given}: {claim['bits']:.3f} bits")
    lines.append(DIRECTION)
    return "\n".join(line for line in lines if line)


def describe_fit(check: Numbers) -> str:
    """How far the model's joint distribution of the labels lies from the table's."""
    text = f"Label fit: total variation {check['total_variation']:.4f} from the data"
    if caveats := _caveats_of_fit(check):
        text += f" ({'; '.join(caveats)})"
    if check["counted_total_variation"] is not None:
        text += f"; the best that this graph allows, by counting, is {check['counted_total_variation']:.4f}"
    if check["sparse"]:
        return f"{text}. The table is too sparse for this to mean much: go by each label's own distribution."
    return f"{text}. Sampling noise is about {check['sampling_noise']:.4f}."


def _caveats_of_fit(check: Numbers) -> list[str]:
    caveats = []
    if check["binned"]:
        caveats.append("continuous labels in bins")
    if check["groups"]:
        caveats.append(f"one row from each of {check['groups']:,} groups")
    if check["weighted"]:
        caveats.append("rows drawn by their weights")
    if check["filled_share"]:
        caveats.append(f"the model itself filled {check['filled_share']:.0%} of the cells, which makes this lenient")
    if check["rows_checked"] < (check["groups"] or check["rows"]):
        caveats.append(f"on {check['rows_checked']:,} of {check['rows']:,} rows")
    return caveats


def _describe_worst_marginal(check: Numbers) -> str:
    name, worst = max(check["marginals"].items(), key=lambda item: item[1]["distance"])
    sampled = "" if check["marginals_exact"] else ", by sampling"
    return f"The largest error in one label's own distribution{sampled}: {worst['distance']:.4f}, for {name}."


def describe_claims(check: Numbers) -> str:
    """If the data contradicts any, the text ends in a colon, for the caller to list them."""
    if not check["claims"]:
        return "The graph claims no independence, so no data can contradict it."
    text = f"Independences that the graph claims: {check['claims']:,}"
    if check["claims_untestable"]:
        text += f"; too few rows to test {check['claims_untestable']:,}"
    if check["claims_tested"] + check["claims_untestable"] < check["claims"]:
        text += f"; only the {check['claims_tested']:,} most doubtful were tested"
    text += ". The data contradicts"
    if not check["contradicted"]:
        return f"{text} none."
    return f"{text} {check['claims_contradicted']:,}, so an edge or a common cause is missing. The strongest:"


def describe_hidden_causes(check: Numbers) -> str:
    effects = [f"of {', '.join(names[:-1])} and {names[-1]}" for names in check["hidden_causes"]]
    return f"The graph has a hidden common cause {_first_few(effects, '; ')}." if effects else ""


def describe_gaps(check: Numbers) -> str:
    """The labels that some rows lack, the scarcest first."""
    known = sorted((entry["known_rows"], name) for name, entry in check["marginals"].items())
    gaps = [f"{name} is known in {rows:,}" for rows, name in known if rows < check["rows"]]
    return f"Of {check['rows']:,} rows, {_first_few(gaps, ', ')}." if gaps else ""


def _first_few(parts: list[str], separator: str) -> str:
    text = separator.join(parts[:MAX_PRINTED])
    if len(parts) > MAX_PRINTED:
        text += f"{separator}and so on for {len(parts) - MAX_PRINTED} more"
    return text


def headline(metrics: Numbers) -> str:
    """The main figures in one line."""
    check = metrics["graph_check"]
    sparse = " (a sparse table)" if check["sparse"] else ""
    parts = [f"Label fit {check['total_variation']:.4f}{sparse}"]

    obedience = metrics.get("obedience")
    if obedience and obedience["mean_agreement"] is not None:
        on_real = obedience["mean_agreement_real"]
        reference = "" if on_real is None else f" (the judge on real images: {on_real:.2f})"
        parts.append(f"agreement under do() {obedience['mean_agreement']:.2f}{reference}")

    unseen = metrics.get("unseen")
    if unseen and unseen["combinations"]:
        seen = statistics.fmean(entry["seen"] for entry in unseen["combinations"])
        parts.append(f"the judge sees unseen combinations in {seen:.0%}")

    second_judge = metrics.get("second_judge")
    if second_judge and second_judge["obedience"]["mean_agreement"] is not None:
        parts.append(f"agreement by the second judge {second_judge['obedience']['mean_agreement']:.2f}")

    if realism := metrics.get("realism"):
        generated = realism["generated"]["kernel_distance"]
        real = realism["real"]["kernel_distance"]
        parts.append(f"kernel distance {generated:.3f} (real images: {real:.3f})")

    fid = metrics.get("fid")
    if fid and fid["fid"] is not None:
        parts.append(f"FID {fid['fid']:.2f} and KID {fid['kid']:.4f}, with the weights of {fid['weights']}")
    return "; ".join(parts) + "."


def in_reading_order(kind: str, shares: dict[str, float]) -> list[str]:
    """A label's categories. Words come largest first, but grades and numbers keep their order.

    >>> in_reading_order("categorical", {"east": 0.2, "west": 0.8}), in_reading_order("categorical", {"3": 0, "4": 1})
    (['west', 'east'], ['3', '4'])
    """
    are_numbers = all(re.fullmatch(r"-?[\d.]+", name) for name in shares)
    if kind == "ordinal" or are_numbers:
        return list(shares)
    return sorted(shares, key=lambda name: -shares[name])


def count_wide_characters(text: str) -> int:
    """East Asian characters, which take two columns of a terminal."""
    return sum(map(is_wide_character, text))


def is_wide_character(character: str) -> bool:
    return unicodedata.east_asian_width(character) in ("W", "F")
