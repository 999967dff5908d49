"""Do against given: the labels whose distributions differ most between setting a label and observing it."""

import numpy as np

from causalgan_jax.evaluation.findings import MAX_LABELS, Numbers
from causalgan_jax.evaluation.graph_fit.marginals import Weighted, distance, marginal
from causalgan_jax.evaluation.questions import imposed, observed
from causalgan_jax.evaluation.withholding import Withheld, highest_shown
from causalgan_jax.model.definition import Model

SAMPLES = 2**14
MIN_DISTANCE = 0.03  # about five standard errors
MAX_LISTED = 3  # for each label that is set


def largest_contrasts(model: Model, withheld: Withheld) -> list[Numbers]:
    """Each label is taken at the highest of its typical values that may be shown."""
    entries = []
    for index, label in enumerate(model.labels[:MAX_LABELS]):
        code = highest_shown(label, withheld[index])
        if code is None:
            continue
        conditioned = observed(model, {index: code}, SAMPLES, seed=2, images=False)
        if conditioned is None:
            continue
        intervened = imposed(model, {index: code}, SAMPLES, seed=1, images=False)
        do = [Weighted.evenly(column) for column in np.asarray(intervened.codes).T]
        given = [Weighted.evenly(column) for column in np.asarray(conditioned.codes).T]
        distances = list(map(distance, model.labels, do, given))
        largest = np.argsort(distances)[::-1][:MAX_LISTED]
        for other in largest:
            if distances[other] >= MIN_DISTANCE:
                entries.append(
                    {
                        "setting": f"{label.name}={label.text(code)}",
                        "label": model.labels[other].name,
                        "kind": model.labels[other].kind,
                        "do": marginal(model.labels[other], do[other]),
                        "given": marginal(model.labels[other], given[other]),
                    }
                )
    return entries
