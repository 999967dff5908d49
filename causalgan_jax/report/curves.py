"""The training curves."""

import io

from etils import epath

from causalgan_jax.training.progress import read_history

STAGES = ("controller", "gan", "monitor", "encoder", "judge")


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
