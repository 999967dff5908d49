"""The report's figures: the graph, samples, do against given, and the training curves."""

import io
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

STAGES = ("controller", "gan", "monitor", "encoder", "vae", "judge")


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
    samples = sheets.png(sheets.grid(np.asarray(sample(model, n=256, key=jax.random.key(0)).images)))
    write_whole(folder / "samples.png", samples)
    return Figures(model, samples)


def write_contrasts(model: Model, withheld: Withheld, folder: epath.Path) -> dict[str, Sheet]:
    """`do_against_given` for each label that has a value which may be shown."""
    contrasts: dict[str, Sheet] = {}
    taken: set[str] = set()
    for index, label in enumerate(model.labels[:MAX_LABELS] if model.image_model else ()):
        name = re.sub(r"\W", "_", label.name)[:60]
        name = f"{name}_{index}" if name.casefold() in taken else name
        taken.add(name.casefold())
        path = folder / f"do_vs_given_{name}.png"
        if (code := highest_shown(label, withheld[index])) is None:
            path.unlink(missing_ok=True)  # an earlier release drew it
            continue
        contrasts[label.name] = do_against_given(model, index, code)
        captions, rows = zip(*contrasts[label.name], strict=True)
        write_whole(path, sheets.png(sheets.sheet(rows, captions)))
    return contrasts


def do_against_given(model: Model, index: int, code: float) -> Sheet:
    """The paper's figure: a row under do(label=value) above a row given it."""
    text = f"{model.labels[index].name}={model.labels[index].text(code)}"
    done = imposed(model, {index: code}, SHOWN, seed=1)
    if (seen := observed(model, {index: code}, SHOWN, seed=2, images=False)) is None:
        return [(f"intervening: do({text}); the model holds it impossible to observe", np.asarray(done.images))]
    # Each column is one individual, who takes from the conditioned sample only what the evidence bears on directly.
    # Hidden causes spread the evidence further, and then only the image's latent is shared.
    informed = range(len(model.labels)) if model.graph.confounders else ancestors(model.graph.parents, [index])
    given = changed(model, done, {i: np.asarray(seen.codes)[:, i] for i in informed})
    return [
        (f"intervening: do({text})", np.asarray(done.images)),
        (f"conditioning: given {text}", np.asarray(given.images)),
    ]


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
