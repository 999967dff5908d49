from types import SimpleNamespace

import jax

from causalgan_jax.commands.assignments import interventions, names, observations
from causalgan_jax.files.paths import as_path
from causalgan_jax.model.file import load
from causalgan_jax.queries.export import export_samples


def run(flags: SimpleNamespace) -> None:
    model, key = load(flags.workdir), jax.random.key(flags.seed)
    do, given = interventions(model.labels, flags.do), observations(model.labels, flags.given)
    export_samples(model, as_path(flags.out), do, given, n=flags.n, key=key, cut=flags.cut, hold=names(flags.hold))
    print(f"Wrote {flags.n:,} samples to {flags.out}")
