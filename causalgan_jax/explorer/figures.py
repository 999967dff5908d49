"""Each label's probability, or its mean and spread, estimated from many individuals."""

from typing import NamedTuple

import numpy as np

from causalgan_jax.labels.kinds import Binary, Continuous
from causalgan_jax.queries.samples import Samples

COUNTED = 16_384
# In standard deviations: far above the error of the estimates, so that chance marks nothing.
NOTABLE_GAP = 0.1


class Figure(NamedTuple):
    label: str
    title: str
    mean: float  # of a category's indicator, which is its probability, or of a continuous value
    spread: float
    text: str
    bar: tuple[float, float]  # where it starts and ends, between 0 and 1

    def differs_from(self, other: "Figure") -> bool:
        return abs(self.mean - other.mean) > NOTABLE_GAP * max(self.spread, other.spread)


def estimate(samples: Samples) -> list[Figure]:
    figures = []
    for label, codes in zip(samples.schema, np.asarray(samples.codes, float).T, strict=True):
        if isinstance(label, Continuous):
            mean, spread = codes.mean(), codes.std()
            start, end = np.interp([mean - spread, mean + spread], [label.low, label.high], [0, 1])
            text = f"{label.text(mean)} ± {spread:.3g}"
            figures.append(Figure(label.name, label.name, mean, spread, text, (start, end)))
            continue
        for code in [1] if isinstance(label, Binary) else range(len(label.categories)):
            share, title = (codes == code).mean(), f"{label.name} = {label.text(code)}"
            figures.append(Figure(label.name, title, share, (codes == code).std(), f"{share:.1%}", (0, share)))
    return figures
