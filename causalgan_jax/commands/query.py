from types import SimpleNamespace

import jax

from causalgan_jax.commands.assignments import interventions, names, observations
from causalgan_jax.model.file import load
from causalgan_jax.queries.questions import probability


def run(flags: SimpleNamespace) -> None:
    model = load(flags.workdir)
    event, given = (observations(model.labels, texts) for texts in (flags.event, flags.given))
    do, key = interventions(model.labels, flags.do), jax.random.key(flags.seed)
    print(f"{float(probability(model, event, do, given, key=key, cut=flags.cut, hold=names(flags.hold))):.6g}")
