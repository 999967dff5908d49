"""The graph check and the evaluation in a few lines, for the terminal and the report."""

import textwrap

from causalgan_jax.evaluation.findings import Numbers

MAX_PRINTED = 3
DIRECTION = "Data cannot tell an edge's direction: a graph that fits may still have arrows the wrong way round."


def describe_graph_check(check: Numbers) -> str:
    name, worst = max(check["marginals"].items(), key=lambda item: item[1]["distance"])
    sampled = "" if check["marginals_exact"] else ", by sampling"
    marginals = f"The largest error in one label's own distribution{sampled}: {worst['distance']:.4f}, for {name}."
    lines = [describe_fit(check), marginals, describe_hidden_causes(check), describe_claims(check)]
    for found in check["contradicted"][:MAX_PRINTED]:
        given = f", given {textwrap.shorten(', '.join(found['given']), 60)}" if found["given"] else ""
        lines.append(f"  {found['first']} and {found['second']}{given}: {found['bits']:.3f} bits")
    return "\n".join(filter(None, [*lines, DIRECTION]))


def describe_fit(check: Numbers) -> str:
    counted, notes = check["counted_total_variation"], []
    if check["binned"]:
        notes.append("continuous labels in bins")
    if check["groups"]:
        notes.append(f"one row from each of {check['groups']:,} groups")
    if check["weighted"]:
        notes.append("rows drawn by their weights")
    if check["filled_share"]:
        notes.append(f"the model itself filled {check['filled_share']:.0%} of the cells, which makes this lenient")
    if check["rows_checked"] < (check["groups"] or check["rows"]):
        notes.append(f"on {check['rows_checked']:,} of {check['rows']:,} rows")
    text = f"Label fit: total variation {check['total_variation']:.4f} from the data"
    text += f" ({'; '.join(notes)})" if notes else ""
    text += "" if counted is None else f"; the best that this graph allows, by counting, is {counted:.4f}"
    if check["sparse"]:
        return f"{text}. The table is too sparse for this to mean much: go by each label's own distribution."
    return f"{text}. Sampling noise is about {check['sampling_noise']:.4f}."


def describe_claims(check: Numbers) -> str:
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
    shared = [f"of {', '.join(names[:-1])} and {names[-1]}" for names in check["hidden_causes"]]
    return f"The graph has a hidden common cause {_first_few(shared, '; ')}." if shared else ""


def describe_gaps(check: Numbers) -> str:
    """The labels that some rows lack, the scarcest first."""
    known = sorted((entry["known_rows"], name) for name, entry in check["marginals"].items())
    gaps = [f"{name} is known in {rows:,}" for rows, name in known if rows < check["rows"]]
    return f"Of {check['rows']:,} rows, {_first_few(gaps, ', ')}." if gaps else ""


def _first_few(parts: list[str], separator: str) -> str:
    more = [f"and so on for {len(parts) - MAX_PRINTED} more"] if len(parts) > MAX_PRINTED else []
    return separator.join(parts[:MAX_PRINTED] + more)


def headline(metrics: Numbers) -> str:
    """The main figures in one line."""
    check = metrics["graph_check"]
    parts = [f"Label fit {check['total_variation']:.4f}{' (a sparse table)' if check['sparse'] else ''}"]
    if (obedience := metrics.get("obedience")) and obedience["mean_agreement"] is not None:
        own = obedience["mean_agreement_real"]
        beside = "" if own is None else f" (the judge on real images: {own:.2f})"
        parts.append(f"agreement under do() {obedience['mean_agreement']:.2f}{beside}")
    if (unseen := metrics.get("unseen")) and (rates := [entry["seen"] for entry in unseen["combinations"]]):
        parts.append(f"the judge sees unseen combinations in {sum(rates) / len(rates):.0%}")
    if (second := metrics.get("second_judge")) and second["obedience"]["mean_agreement"] is not None:
        parts.append(f"agreement by the second judge {second['obedience']['mean_agreement']:.2f}")
    if realism := metrics.get("realism"):
        generated, real = (realism[side]["kernel_distance"] for side in ("generated", "real"))
        parts.append(f"kernel distance {generated:.3f} (real images: {real:.3f})")
    if (fid := metrics.get("fid")) and fid["fid"] is not None:
        parts.append(f"FID {fid['fid']:.2f} and KID {fid['kid']:.4f}, with the weights of {fid['weights']}")
    return "; ".join(parts) + "."
