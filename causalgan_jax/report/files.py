"""A run's metrics.json and report.html."""

import json

from causalgan_jax.evaluation.findings import Numbers
from causalgan_jax.evaluation.measures import Evaluation
from causalgan_jax.files.whole import write_whole
from causalgan_jax.report.curves import draw_curves
from causalgan_jax.report.figures import Figures
from causalgan_jax.report.page import render_page
from causalgan_jax.report.verdicts import verdicts
from causalgan_jax.training.run_folder import RunFolder

METRICS_FILE = "metrics.json"
REPORT_FILE = "report.html"


def write_report(run: RunFolder, subject: Numbers, check: Numbers, evaluation: Evaluation, figures: Figures) -> None:
    """`subject` says what was measured, so that a later training can tell whether the report still holds."""
    metrics = {
        "form": evaluation.form,
        "subject": subject,
        "missing": evaluation.missing,
        "graph_check": check,
        **{name: finding.numbers for name, finding in evaluation.findings.items()},
    }
    metrics["verdicts"] = verdicts(metrics)
    page = render_page(run.path.name, metrics, evaluation.findings, figures, draw_curves(run.logs))
    write_whole(run.path / REPORT_FILE, page.encode(errors="replace"))
    write_whole(run.path / METRICS_FILE, json.dumps(metrics, indent=1, allow_nan=False).encode())


def read_metrics(run: RunFolder) -> Numbers:
    """Empty unless both files are there."""
    try:
        metrics = json.loads((run.path / METRICS_FILE).read_bytes())
    except (OSError, ValueError):
        return {}
    return metrics if isinstance(metrics, dict) and (run.path / REPORT_FILE).exists() else {}
