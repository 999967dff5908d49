"""Can this model be trusted? Answers from its metrics. What was not measured is never called good."""

from collections.abc import Callable

from causalgan_jax.evaluation.findings import Numbers
from causalgan_jax.report.verdicts import of_images, of_labels
from causalgan_jax.report.verdicts.verdict import Verdict

# Each verdict's name, its question, the key of the metrics that it needs, and the function that gives it.
QUESTIONS: list[tuple[str, str, str, Callable[[Numbers], Verdict]]] = [
    ("graph", "Does the graph fit?", "graph_check", of_labels.graph),
    ("labels", "Do the labels match the data?", "graph_check", of_labels.labels),
    ("obedience", "Do pictures obey?", "obedience", of_images.obedience),
    ("unseen", "Do unseen combinations appear?", "unseen", of_images.unseen),
    ("locality", "Do edits stay local?", "locality", of_images.locality),
    ("variety", "Are pictures varied, and not copies?", "variety", of_images.variety),
    ("realism", "Do pictures look real?", "realism", of_images.realism),
    ("editing", "Do edits of real images work?", "editing", of_images.editing),
    ("transfer", "Can a classifier learn from the pictures?", "transfer", of_images.transfer),
]


def verdicts(metrics: Numbers) -> list[Numbers]:
    answers = []
    for name, question, needed, decide in QUESTIONS:
        verdict = decide(metrics) if needed in metrics else _not_measured(name, metrics)
        if verdict.action == "train_on" and metrics["more_training"]["helps"] is False:  # None is "cannot tell"
            verdict = verdict._replace(advice="More steps will gain little: try a wider network.", action="widen")
        answers.append({"name": name, "question": question, **verdict._asdict()})
    return answers


def _not_measured(name: str, metrics: Numbers) -> Verdict:
    if metrics["has_images"] and name == "editing" and not metrics["run"]["can_edit"]:
        return Verdict("not measured", "The model cannot encode real images.", "Train an editor.", "train_editor")
    if metrics["has_images"] and metrics["form"] == "quick":
        return Verdict("not measured", "The quick form leaves this out.", "Run the full evaluation.", "evaluate")
    return Verdict("not measured", "The notes below say why.")
