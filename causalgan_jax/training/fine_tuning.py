"""`gan.init_from`: the first state of a generator that starts from another run or a saved model."""

import re
from typing import NamedTuple

import numpy as np
from flax import serialization, traverse_util

from causalgan_jax.errors import ConfigError, RunError
from causalgan_jax.generators.pair import Pair
from causalgan_jax.generators.shared.model import GeneratorModel
from causalgan_jax.generators.shared.network import Generator
from causalgan_jax.generators.shared.recipe import latest_generator
from causalgan_jax.generators.transfer import Transfer, transferred
from causalgan_jax.model.file import HUB, load
from causalgan_jax.stage import Tree
from causalgan_jax.training.progress import say
from causalgan_jax.training.run_folder import RunFolder

# The parts of a training state that are passed on. The optimisers start afresh.
_PASSED_ON = "generator.params.", "generator_state.", "critics.params.", "critics_state.", "effect_maps.", "running."


class Source(NamedTuple):
    generator: Generator
    variables: Tree
    stage: str  # whose checkpoints hold its critics


def sources_in(address: str) -> list[Source]:
    """The generators of the model at this address, with the one that draws its samples first."""
    try:
        model = load(address)
    except RunError as error:
        raise ConfigError(f"gan.init_from: {error}") from error
    weights = model.image_weights
    match model.image_model:
        case Pair(sampler, GeneratorModel() as editor) as pair:
            return [
                Source(sampler.generator, weights["generator"], "gan"),
                Source(editor.generator, pair.editor_weights(weights)["generator"], editor.generator.network),
            ]
        case GeneratorModel(generator) | Pair(GeneratorModel(generator)):  # the editor always starts anew
            return [Source(generator, weights["generator"], "gan")]
    raise ConfigError(f"gan.init_from: {address} has no generator: name a model that was trained on images.")


def source_for(address: str, network: str, width: int) -> Source:
    """The generator to start from. A model with none that fits is refused."""
    sources = sources_in(address)
    for source in sources:
        if (source.generator.network, source.generator.architecture.width) == (network, width):
            return source
    networks = " or ".join(source.generator.network for source in sources)
    raise ConfigError(
        f"gan.init_from: the weights of {address} do not fit: "
        f"set gan.network={networks} and gan.width={sources[0].generator.architecture.width}."
    )


def started_from(address: str, generator: Generator, state: Tree) -> Tree:
    """The initial `state`, with all that fits from the source. A run also gives its critics."""
    source = source_for(address, generator.network, generator.architecture.width)
    source_arrays = {} if address.startswith(HUB) else RunFolder(address).checkpoints(source.stage).latest_arrays()
    # The published weights are the EMA of those in the checkpoint.
    published = {"generator": {"params": source.variables["params"]}}
    source_arrays |= _arrays(published | {"generator_state": source.variables.get("state", {})})

    initial = {path: array for path, array in _arrays(state).items() if path.startswith(_PASSED_ON)}
    transfer = transferred(source_arrays, source.generator, initial, generator)
    has_critics = any(path.startswith("critics.") for path in source_arrays)
    say(f"Starting from {address}. Not taken from it: {_describe_fresh(transfer, has_critics)}.")

    layout = traverse_util.flatten_dict(serialization.to_state_dict(state), sep=".", keep_empty_nodes=True)
    state = serialization.from_state_dict(state, traverse_util.unflatten_dict(layout | transfer.arrays, sep="."))
    if "ema" in state:
        state["ema"] = latest_generator(state)
    return state


def _describe_fresh(transfer: Transfer, has_critics: bool) -> str:
    parts = []
    for network in ("generator", "critics") if has_critics else ("generator",):
        pattern = rf"{network}\.params\.(?:(?:coarse|trunk|encoder|decoder)\.)*(\w+)"
        layers = [match[1] for path in transfer.fresh if (match := re.match(pattern, path))]
        if layers:
            parts.append(f"{', '.join(dict.fromkeys(layers))} in the {network}")
    if not has_critics:
        parts.append("the critics, which only a run's checkpoints hold")
    if transfer.new_labels:
        parts.append(f"the labels {', '.join(transfer.new_labels)}")
    return "; ".join(parts) or "nothing but the optimisers"


def _arrays(tree: Tree) -> dict[str, np.ndarray]:
    flat = traverse_util.flatten_dict(serialization.to_state_dict(tree), sep=".")
    return {path: np.asarray(array) for path, array in flat.items()}
