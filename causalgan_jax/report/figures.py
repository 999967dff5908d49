"""The report's figures: the graph, samples, do against given, and the training curves."""

import io
import re
from typing import NamedTuple

import jax
import numpy as np
from etils import epath
from PIL import Image

from causalgan_jax import sheets
from causalgan_jax.evaluation.findings import MAX_LABELS, SHOWN
from causalgan_jax.evaluation.questions import changed, imposed, observed
from causalgan_jax.files.whole import write_whole
from causalgan_jax.graph.dag import Graph, ancestors
from causalgan_jax.labels.kinds import Label
from causalgan_jax.model.definition import Model
from causalgan_jax.queries.questions import sample
from causalgan_jax.report.graph_drawing import draw_graph
from causalgan_jax.training.progress import read_history

STAGES = ("controller", "gan", "monitor", "encoder", "vae", "judge")


class Figures(NamedTuple):
    """A model, and PNG files of it for the report to embed."""

    model: Model
    graph: bytes
    samples: bytes | None
    contrasts: dict[str, bytes]  # by label


def write_graph(graph: Graph, folder: epath.Path) -> bytes:
    write_whole(folder / "graph.png", drawing := sheets.png(draw_graph(graph)))
    return drawing


def write_figures(model: Model, folder: epath.Path) -> Figures:
    graph = write_graph(model.graph, folder)
    if model.image_model is None:
        return Figures(model, graph, None, {})
    samples = sheets.png(sheets.grid(np.asarray(sample(model, n=256, key=jax.random.key(0)).images)))
    write_whole(folder / "samples.png", samples)
    contrasts: dict[str, bytes] = {}
    taken: set[str] = set()
    for index, label in enumerate(model.labels[:MAX_LABELS]):
        name = re.sub(r"\W", "_", label.name)[:60]
        name = f"{name}_{index}" if name.casefold() in taken else name
        taken.add(name.casefold())
        contrasts[label.name] = sheets.png(do_against_given(model, label))
        write_whole(folder / f"do_vs_given_{name}.png", contrasts[label.name])
    return Figures(model, graph, samples, contrasts)


def do_against_given(model: Model, label: Label) -> Image.Image:
    """The paper's figure: a row under do(label=value) above a row given it, at the label's highest typical value."""
    index, code = model.labels.index(label), label.typical_codes()[-1]
    text, done = f"{label.name}={label.text(code)}", imposed(model, {index: code}, SHOWN, seed=1)
    if (seen := observed(model, {index: code}, SHOWN, seed=2, images=False)) is None:
        caption = f"intervening: do({text}); the model holds it impossible to observe"
        return sheets.sheet([np.asarray(done.images)], [caption])
    # Each column is one individual, who takes from the conditioned sample only what the evidence bears on directly.
    # Hidden causes spread the evidence further, and then only the image's latent is shared.
    informed = range(len(model.labels)) if model.graph.confounders else ancestors(model.graph.parents, [index])
    given = changed(model, done, {i: np.asarray(seen.codes)[:, i] for i in informed})
    rows = [np.asarray(samples.images) for samples in (done, given)]
    return sheets.sheet(rows, [f"intervening: do({text})", f"conditioning: given {text}"])


def draw_curves(logs: epath.Path) -> bytes | None:
    """A PNG with a panel for each stage that has a log."""
    from matplotlib.figure import Figure

    histories = {stage: history for stage in STAGES if len(history := read_history(logs, stage))}
    if not histories:
        return None
    rows, columns = -(-len(histories) // 2), min(len(histories), 2)
    figure = Figure(figsize=(5 * columns, 3 * rows), dpi=96)
    figure.subplots_adjust(0.14 / columns, 0.16 / rows, 0.98, 1 - 0.1 / rows, wspace=0.2, hspace=0.4)
    for place, (stage, history) in enumerate(histories.items(), start=1):
        axes = figure.add_subplot(rows, columns, place, title=stage, xlabel="step")
        for name in history.columns.drop("step"):
            axes.plot(history["step"], history[name], label=name, marker="." if len(history) < 30 else None)
        axes.locator_params(nbins=5)
        axes.legend(fontsize=8, loc="upper right")
    figure.savefig(buffer := io.BytesIO(), format="png")
    return buffer.getvalue()
