"""`causalgan query` and `effect`."""

from types import SimpleNamespace

import jax

from causalgan_jax.analysis import effect as effects
from causalgan_jax.commands.assignments import intervention, interventions, names, observations, split_pair
from causalgan_jax.commands.loading import load_model
from causalgan_jax.errors import QueryError
from causalgan_jax.log import LOG
from causalgan_jax.queries.questions import probability


def query(flags: SimpleNamespace) -> None:
    model = load_model(flags)
    event = observations(model.labels, flags.event)
    given = observations(model.labels, flags.given)
    do = interventions(model.labels, flags.do)
    hold = names(flags.hold, model.labels)
    answer = probability(model, event, do, given, key=jax.random.key(flags.seed), cut=flags.cut, hold=hold)
    print(f"{float(answer):.6g}")


def effect(flags: SimpleNamespace) -> None:
    model = load_model(flags)
    name, text = split_pair(flags.change, model.labels)
    sides = text.split("->" if "->" in text else ",")
    if len(sides) != 2:
        raise QueryError(f"--change={flags.change} cannot be read: write LABEL=BEFORE,AFTER, such as Male=0,1.")
    outcome_name, value = split_pair(",".join(flags.event), model.labels)
    outcome = observations(model.labels, flags.event) if value else outcome_name
    change = {name: [intervention(model.labels, name, side.strip()) for side in sides]}
    given = observations(model.labels, flags.given)
    hold = names(flags.hold, model.labels)
    key = jax.random.key(flags.seed)
    estimate = effects.effect(model, outcome, change, given, flags.labels, cut=flags.cut, hold=hold, key=key)
    if estimate.low is None:
        print(f"{estimate.value:.4g}")
        LOG.info("For a 95% interval, give the table that the model was fitted to as --labels.")
    else:
        print(f"{estimate.value:.4g} (95% interval {estimate.low:.4g} to {estimate.high:.4g})")
