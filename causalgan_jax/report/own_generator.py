"""The report on a user's generator, which the run did not train and which no setting improves."""

from causalgan_jax.evaluation.findings import Numbers
from causalgan_jax.report.summary import OF_LABELS

# In place of the advice that goes with these actions.
ADVICE = {
    "train_on": "Train or tune your generator.",
    "train_editor": "Improve your generator's abduct, or define one.",
    "train_judge": "Train the run again with a higher evaluation.judge_steps.",
}


def adapted(metrics: Numbers) -> Numbers:
    """The metrics without the run's training, and with advice in words alone."""
    run = {
        "network": metrics["subject"]["own_generator"],
        "gan_steps": 0,
        "generator_edits": metrics["run"]["can_edit"],
        "editor_steps": 0,
    }
    return metrics | {
        "run": metrics["run"] | run,
        "verdicts": [_without_action(verdict) for verdict in metrics["verdicts"]],
        "more_training": {"helps": None, "finding": "This run did not train the generator.", "action": ""},
    }


def _without_action(verdict: Numbers) -> Numbers:
    advice = ADVICE.get(verdict["action"]) or verdict["advice"]
    if verdict["action"] and verdict["name"] in OF_LABELS:
        advice += " The run's own report says how."
    return verdict | {"advice": advice, "action": ""}
