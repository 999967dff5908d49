import re
from types import SimpleNamespace

import jax

from causalgan_jax.analysis.effect import effect
from causalgan_jax.commands.assignments import intervention, names, observations
from causalgan_jax.errors import QueryError
from causalgan_jax.log import LOG
from causalgan_jax.model.file import load


def run(flags: SimpleNamespace) -> None:
    model = load(flags.workdir)
    name, _, text = flags.change.partition("=")
    if len(sides := re.split(",|->", text)) != 2:
        raise QueryError(f"{flags.change!r} is no change: write LABEL=BEFORE,AFTER, such as Male=0,1.")
    outcome = observations(model.labels, flags.event) if "=" in "".join(flags.event) else ",".join(flags.event)
    change = {name: [intervention(model.labels, name, side.strip()) for side in sides]}
    given, key = observations(model.labels, flags.given), jax.random.key(flags.seed)
    found = effect(model, outcome, change, given, flags.labels, cut=flags.cut, hold=names(flags.hold), key=key)
    print(f"{found.value:.4g}" + ("" if found.low is None else f" (95% interval {found.low:.4g} to {found.high:.4g})"))
    if found.low is None:
        LOG.info("For a 95% interval, give the table that the model was fitted to as --labels.")
