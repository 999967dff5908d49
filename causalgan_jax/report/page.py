"""A run's metrics.json and report.html, which can be sent to others, and the page of real images, which cannot."""

import datetime
import json
import os
from pathlib import PurePath

from etils import epath
from ml_collections import ConfigDict

from causalgan_jax.evaluation.findings import Numbers, Sheet
from causalgan_jax.evaluation.measures import Evaluation
from causalgan_jax.evaluation.withholding import withhold
from causalgan_jax.files.paths import is_remote
from causalgan_jax.files.whole import write_whole
from causalgan_jax.model.definition import Model
from causalgan_jax.report import own_generator, summary
from causalgan_jax.report.advice import Adviser
from causalgan_jax.report.figures import Figures, draw_curves, write_contrasts
from causalgan_jax.report.graph_drawing import graph_svg
from causalgan_jax.report.scripts import Commands, Python
from causalgan_jax.report.templating import render
from causalgan_jax.report.verdicts import verdicts
from causalgan_jax.training.progress import read_history
from causalgan_jax.training.run_folder import RunFolder

METRICS_FILE = "metrics.json"
REPORT_FILE = "report.html"
REAL_IMAGES_FILE = "private/real_images.html"
GENERATORS = "generators"  # the folder of the reports on a user's generators


def report_folder(run: RunFolder, subject: Numbers) -> RunFolder:
    """The run's own folder, or one inside it for a user's generator, which has no logs."""
    name = subject.get("own_generator")
    return RunFolder(run.path / GENERATORS / name) if name else run


def write_report(
    run: RunFolder,
    subject: Numbers,
    check: Numbers,
    evaluation: Evaluation,
    figures: Figures,
    *,
    in_memory: bool = False,
) -> None:
    """`subject` says what was measured, so that a later training can tell whether the report still holds.

    `in_memory` says that the labels were given as a DataFrame, and not by the config.
    """
    model = figures.model
    config = run.config()
    folder = report_folder(run, subject)
    measured = {
        "form": evaluation.form,
        "subject": subject,
        "run": _describe_run(run, config, model, in_memory),
        "has_images": figures.samples is not None,
        "missing": evaluation.missing,
        "graph_check": check,
        **{name: finding.numbers for name, finding in evaluation.findings.items()},
    }
    metrics = withhold(measured, model.labels)
    metrics["more_training"] = summary.more_training(metrics, read_history(folder.logs, "monitor"))
    metrics["verdicts"] = verdicts(metrics)
    metrics["more_training"] = summary.in_view_of_verdicts(metrics)
    metrics["summary"] = summary.summary(metrics)
    if "own_generator" in subject:
        metrics = own_generator.adapted(metrics)

    findings = evaluation.findings.items()
    if real_sheets := {name: finding.sheets for name, finding in findings if finding.private}:
        _write_real_images(folder.path / REAL_IMAGES_FILE, run.path.name, real_sheets)
    script = Python(metrics["has_images"]) if in_memory else Commands(is_remote(run.path))
    withheld = [entry["withheld"] for entry in check["marginals"].values()]
    page = render(
        "report.html",
        name=run.path.name,
        date=datetime.date.today(),
        metrics=metrics,
        graph=model.graph,
        drawing=graph_svg(model.graph),
        samples=figures.samples,
        sheets={name: finding.sheets for name, finding in findings if not finding.private},
        contrasts=write_contrasts(model, withheld, folder.figures),
        curves=draw_curves(folder.logs),
        advice=Adviser(run, config, model, metrics, script).advice(),
        where_to_run=script.where,
        real_images_file=REAL_IMAGES_FILE,
    )
    write_whole(folder.path / REPORT_FILE, page)
    write_whole(folder.path / METRICS_FILE, json.dumps(metrics, indent=1, allow_nan=False).encode())


def read_metrics(run: RunFolder) -> Numbers:
    """Empty unless both files are there, and whole."""
    try:
        metrics = json.loads((run.path / METRICS_FILE).read_bytes())
        page = (run.path / REPORT_FILE).read_bytes()
    except (FileNotFoundError, ValueError):
        return {}
    is_whole = isinstance(metrics, dict) and {"graph_check", "verdicts"} <= set(metrics)
    return metrics if is_whole and page.rstrip().endswith(b"</html>") else {}


def _describe_run(run: RunFolder, config: ConfigDict, model: Model, in_memory: bool) -> Numbers:
    """The data is named by the last part of its path alone."""

    def logged_steps(stage: str) -> int:
        return int(max(read_history(run.logs, stage).step, default=0))

    plan = run.plan()
    return {
        "data": "a table in memory" if in_memory else PurePath(config.data.labels or config.data.path).name,
        "network": config.gan.network if model.image_model else None,
        "gan_steps": run.steps_trained("gan") or logged_steps("gan"),
        "can_edit": model.can_edit,
        "generator_edits": plan.generator_edits,
        "editor_steps": logged_steps(plan.editor.name) if plan.editor else 0,
    }


def _write_real_images(path: epath.Path, name: str, sheets: dict[str, tuple[Sheet, ...]]) -> None:
    if not is_remote(path):
        os.makedirs(path.parent, 0o700, exist_ok=True)
    write_whole(path, render("real_images.html", name=name, sheets=sheets))
