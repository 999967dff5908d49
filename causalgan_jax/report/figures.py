"""The report's figures: the graph, samples, do against given, and the training curves."""

import io
import math
import re
from typing import NamedTuple

import jax
import numpy as np
from etils import epath

from causalgan_jax import sheets
from causalgan_jax.evaluation.findings import MAX_LABELS, SHOWN, Sheet
from causalgan_jax.evaluation.questions import changed, imposed, observed
from causalgan_jax.evaluation.withholding import Withheld, highest_shown
from causalgan_jax.files.whole import write_whole
from causalgan_jax.graph.dag import Graph, ancestors
from causalgan_jax.model.definition import Model
from causalgan_jax.queries.questions import sample
from causalgan_jax.report.graph_drawing import draw_graph
from causalgan_jax.training.progress import read_history

STAGES = ("controller", "gan", "monitor", "encoder", "vae", "editor", "judge")


class Figures(NamedTuple):
    """A model, and a PNG of its samples if it has images."""

    model: Model
    samples: bytes | None


def write_graph(graph: Graph, folder: epath.Path) -> None:
    write_whole(folder / "graph.png", sheets.png(draw_graph(graph)))


def write_figures(model: Model, folder: epath.Path) -> Figures:
    write_graph(model.graph, folder)
    if model.image_model is None:
        return Figures(model, None)
    images = sample(model, n=256, key=jax.random.key(0)).images
    samples = sheets.png(sheets.grid(np.asarray(images)))
    write_whole(folder / "samples.png", samples)
    return Figures(model, samples)


def write_contrasts(model: Model, withheld: Withheld, folder: epath.Path) -> dict[str, Sheet]:
    """`do_against_given` for each label that has a value which may be shown."""
    if model.image_model is None:
        return {}
    contrasts: dict[str, Sheet] = {}
    labels = model.labels[:MAX_LABELS]
    stems = _file_stems([label.name for label in labels])
    for index, label in enumerate(labels):
        path = folder / f"do_vs_given_{stems[index]}.png"
        code = highest_shown(label, withheld[index])
        if code is None:
            path.unlink(missing_ok=True)  # an earlier report may have drawn a value that is now withheld
            continue
        contrasts[label.name] = do_against_given(model, index, code)
        captions, rows = zip(*contrasts[label.name], strict=True)
        write_whole(path, sheets.png(sheets.sheet(rows, captions)))
    return contrasts


def _file_stems(names: list[str]) -> list[str]:
    """The names in a form that any file system takes, and tells apart even if it ignores case."""
    stems: list[str] = []
    for index, name in enumerate(names):
        stem = re.sub(r"\W", "_", name)[:60]
        is_taken = any(stem.casefold() == earlier.casefold() for earlier in stems)
        stems.append(f"{stem}_{index}" if is_taken else stem)
    return stems


def do_against_given(model: Model, index: int, code: float) -> Sheet:
    """The paper's figure: a row under do(label=value) above a row given it."""
    label = model.labels[index]
    setting = f"{label.name}={label.text(code)}"
    intervened = imposed(model, {index: code}, SHOWN, seed=1)
    caption = f"intervening: do({setting})"
    conditioned = observed(model, {index: code}, SHOWN, seed=2, images=False)
    if conditioned is None:
        return [(f"{caption}; the model holds it impossible to observe", np.asarray(intervened.images))]
    # Each column is one individual. In the lower row, the label's ancestors take their values from the conditioned
    # sample. A hidden cause carries the evidence to other labels too, so then all labels do.
    replaced = range(len(model.labels)) if model.graph.confounders else ancestors(model.graph.parents, [index])
    conditioned_codes = np.asarray(conditioned.codes)
    given = changed(model, intervened, {column: conditioned_codes[:, column] for column in replaced})
    return [(caption, np.asarray(intervened.images)), (f"conditioning: given {setting}", np.asarray(given.images))]


def draw_curves(logs: epath.Path) -> bytes | None:
    """A PNG with a panel for each stage that has a log."""
    from matplotlib.figure import Figure

    histories = {stage: read_history(logs, stage) for stage in STAGES}
    histories = {stage: history for stage, history in histories.items() if len(history)}
    if not histories:
        return None
    columns = min(len(histories), 2)
    rows = math.ceil(len(histories) / columns)
    figure = Figure(figsize=(5 * columns, 3 * rows), dpi=96, layout="constrained")
    for place, (stage, history) in enumerate(histories.items(), start=1):
        axes = figure.add_subplot(rows, columns, place, title=stage, xlabel="step")
        marker = "." if len(history) < 30 else None
        for name in history.columns.drop("step"):
            axes.plot(history["step"], history[name], label=name, marker=marker)
        axes.locator_params(nbins=4)
        axes.legend(fontsize=8, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)  # beside the curves
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png")
    return buffer.getvalue()
