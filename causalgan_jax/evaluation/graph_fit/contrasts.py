"""Do against given: the labels whose distributions differ most between setting a label and observing it."""

import numpy as np

from causalgan_jax.evaluation.findings import MAX_LABELS, Numbers
from causalgan_jax.evaluation.graph_fit.marginals import Weighted, distance, marginal
from causalgan_jax.evaluation.questions import imposed, observed
from causalgan_jax.evaluation.withholding import Withheld, highest_shown
from causalgan_jax.model.definition import Model

SAMPLES = 2**14
MIN_DISTANCE = 0.03  # about five standard errors
MAX_LISTED = 3


def largest_contrasts(model: Model, withheld: Withheld) -> list[Numbers]:
    """Each label is taken at the highest of its typical values that may be shown."""
    entries = []
    for index, label in enumerate(model.labels[:MAX_LABELS]):
        if (code := highest_shown(label, withheld[index])) is None:
            continue
        if (seen := observed(model, {index: code}, SAMPLES, seed=2, images=False)) is None:
            continue
        done = imposed(model, {index: code}, SAMPLES, seed=1, images=False)
        under_do = [Weighted.evenly(column) for column in np.asarray(done.codes).T]
        given = [Weighted.evenly(column) for column in np.asarray(seen.codes).T]
        distances = list(map(distance, model.labels, under_do, given))
        entries += [
            {
                "setting": f"{label.name}={label.text(code)}",
                "label": model.labels[other].name,
                "kind": model.labels[other].kind,
                "do": marginal(model.labels[other], under_do[other]),
                "given": marginal(model.labels[other], given[other]),
            }
            for other in np.argsort(distances)[::-1][:MAX_LISTED]
            if distances[other] >= MIN_DISTANCE
        ]
    return entries
