from types import SimpleNamespace

import jax

from causalgan_jax.commands.assignments import assignment
from causalgan_jax.files.paths import as_path
from causalgan_jax.model.file import load
from causalgan_jax.queries.export import export_samples


def run(flags: SimpleNamespace) -> None:
    do, given = assignment(flags.do), assignment(flags.given)
    export_samples(load(flags.workdir), as_path(flags.out), do, given, n=flags.n, key=jax.random.key(flags.seed))
    print(f"Wrote {flags.n:,} samples to {flags.out}")
