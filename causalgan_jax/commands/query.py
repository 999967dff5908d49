from types import SimpleNamespace

import jax

from causalgan_jax.commands.assignments import assignment
from causalgan_jax.model.file import load
from causalgan_jax.queries.questions import probability


def run(flags: SimpleNamespace) -> None:
    event, do, given = map(assignment, (flags.event, flags.do, flags.given))
    print(f"{float(probability(load(flags.workdir), event, do, given, key=jax.random.key(flags.seed))):.6g}")
