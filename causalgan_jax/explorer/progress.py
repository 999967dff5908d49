"""Whether a run's training has yet to finish, as the page says it."""

from causalgan_jax.model.file import HUB, read_model
from causalgan_jax.model.migrations import MODEL_FILE
from causalgan_jax.training.run_folder import RunFolder


def describe_unfinished(workdir: str) -> str:
    """Empty if the training is complete, or the model is not a run's."""
    if workdir.startswith(HUB) or workdir.endswith(".safetensors") or not (run := RunFolder(workdir)).exists():
        return ""
    plan = run.plan()
    origin = read_model(run.path / MODEL_FILE)[1].get("origin") or {}
    if "reached" not in origin or plan.generator is None or not run.config().gan.steps:
        return ""
    step, can_edit = origin["reached"]
    if not step:
        state = "This run's images are still to be trained, so the page shows its labels alone."
    elif step < plan.generator.steps:
        total = plan.generator.steps
        state = f"This run's images are not fully trained: these are from step {step:,} of {total:,}."
    elif plan.editor and not can_edit:
        state = "This run's encoder is still to be trained, so the page takes no photograph yet."
    else:
        return ""
    return f"{state} When the training has gone further, start the explorer again."
