"""Reports on made-up models, and following a report's advice as a user would."""

import json
import subprocess
import types

import numpy as np
import pytest
from bs4 import BeautifulSoup
from stripes import JUDGE, STRIPES

from causalgan_jax.config import from_flat
from causalgan_jax.evaluation import measures
from causalgan_jax.evaluation.graph_fit.check import check_graph
from causalgan_jax.evaluation.judge import transfer
from causalgan_jax.report.figures import write_figures
from causalgan_jax.report.page import write_report
from causalgan_jax.training.run_folder import RunFolder

# In place of DINOv2: the individual's stripe as the features, and the labels' stripes as the patches.
NETWORK = types.SimpleNamespace(
    tokens=lambda pixels, side, grid: (pixels[:, -1, :, 0] / 32, pixels[:, :STRIPES, 0].astype(np.float32))
)


def write_full_report(folder, model, dataset, n=1000):
    """For a model of stripes, or one without images."""
    run = RunFolder(folder)
    config = from_flat({"data.labels": "/home/someone/stripes.csv", "gan.network": "vae"})
    with run.claimed(config, model.graph, dataset), pytest.MonkeyPatch.context() as patch:
        patch.setattr(measures, "load_dinov2", lambda _: NETWORK)
        patch.setattr(transfer, "_trained_on", lambda *_: JUDGE)  # its training has a test of its own
        run.logs.mkdir()
        (run.logs / "gan.csv").write_text("step,loss\n600,2\n1200,1\n")
        found = measures.measure_fully(model, dataset, JUDGE, flip=False, n=n, dinov2="stripes", side=28)
        check = check_graph(model, dataset.codes, filled=dataset.filled, groups=dataset.groups)
        write_report(run, {}, check, found, write_figures(model, run.figures))
    return folder


def metrics_of(run):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    return json.loads((run / "metrics.json").read_text(), parse_constant=refuse)


def page_of(run, file="report.html"):
    return BeautifulSoup((run / file).read_text(encoding="utf-8"), "html.parser")


def rows_under(page, section):
    """The cells of the first table in a section."""
    table = page.find(id=section).find_next("table")
    return [[cell.text for cell in row.select("td")] for row in table.select("tr") if row.td]


def commands_in(lines, folder):
    """The arguments that a shell in the folder hands to each `causalgan` in these lines."""
    script = f'causalgan() {{ printf "%s\\t" "$@"; echo; }}\n{lines}'
    output = subprocess.run(["bash", "-ec", script], cwd=folder, capture_output=True, text=True, check=True).stdout
    return [line.split("\t")[:-1] for line in output.splitlines()]
