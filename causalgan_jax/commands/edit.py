from types import SimpleNamespace

import jax

from causalgan_jax.commands.assignments import assignment, interventions, names
from causalgan_jax.files.paths import as_path
from causalgan_jax.model.file import load
from causalgan_jax.queries.editing import edit_files


def run(flags: SimpleNamespace) -> None:
    model, key = load(flags.workdir), jax.random.key(flags.seed)
    do, labels = interventions(model.labels, flags.do), assignment(flags.labels)
    for line in edit_files(
        model,
        as_path(flags.image),
        as_path(flags.out),
        do,
        labels,
        refine=flags.refine,
        key=key,
        cut=flags.cut,
        hold=names(flags.hold),
    ):
        print(line)
