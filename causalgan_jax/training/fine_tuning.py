"""`gan.init_from`: the first state of a GAN that starts from another run or a saved model."""

import collections
import re
from typing import NamedTuple

import numpy as np
from flax import serialization, traverse_util
from ml_collections import ConfigDict

from causalgan_jax.errors import ConfigError, RunError, warn
from causalgan_jax.gan.image_model import Gan, GanWithVae
from causalgan_jax.gan.network import Generator
from causalgan_jax.gan.recipe import latest_generator
from causalgan_jax.gan.transfer import transferred
from causalgan_jax.model.file import HUB, load
from causalgan_jax.stage import Tree
from causalgan_jax.training.progress import say
from causalgan_jax.training.run_folder import RunFolder

_WEIGHTS = ("generator.params.", "generator_state.", "critics.params.", "critics_state.", "effect_maps.", "running.")


class Source(NamedTuple):
    generator: Generator
    variables: Tree
    stage: str  # whose checkpoints hold its critics


def source_of(config: ConfigDict) -> Source:
    """The network to start from. A model from which nothing could be kept is refused."""
    settings, sources = config.gan, _sources(config.gan.init_from)
    for source in sources:
        if (
            settings.network in (None, source.generator.network)
            and settings.width == source.generator.architecture.width
        ):
            return source
    raise ConfigError(
        f"gan.init_from: the weights of {settings.init_from} do not fit: "
        f"set gan.network={' or '.join(each.generator.network for each in sources)} "
        f"and gan.width={sources[0].generator.architecture.width}."
    )


def has_vae(address: str) -> bool:
    """This is asked when the GAN has finished, so a source that has gone meanwhile must not block the run."""
    try:
        return any(source.generator.network == "vae" for source in _sources(address))
    except ConfigError:
        warn(f"{address} can no longer be read, so the VAE starts from nothing.")
        return False


def _sources(address: str) -> list[Source]:
    try:
        model = load(address)
    except RunError as error:
        raise ConfigError(f"gan.init_from: {error}") from error
    gan, weights = model.image_model, model.image_weights
    if not isinstance(gan, Gan):
        raise ConfigError(f"gan.init_from: {address} has no generator: name a model that was trained on images.")
    beside = [Source(gan.vae.generator, weights["vae"]["generator"], "vae")] if isinstance(gan, GanWithVae) else []
    return [Source(gan.generator, weights["generator"], "gan"), *beside]


def started_from(config: ConfigDict, generator: Generator, state: Tree) -> Tree:
    """A run also gives its critics. The optimisers start afresh."""
    address, (theirs, variables, stage) = config.gan.init_from, source_of(config)
    source = {} if address.startswith(HUB) else RunFolder(address).checkpoints(stage).latest_arrays()
    source |= _flat({"generator": {"params": variables["params"]}, "generator_state": variables.get("state", {})})
    flat = traverse_util.flatten_dict(serialization.to_state_dict(state), sep=".", keep_empty_nodes=True)
    start = {path: array for path, array in _flat(state).items() if path.startswith(_WEIGHTS)}
    found = transferred(source, theirs, start, generator)
    layers = collections.defaultdict(list)
    for network, _, rest in (path.partition(".params.") for path in found.fresh):
        if rest:
            layers[network].append(re.sub(r"^((coarse|trunk|encoder|decoder)\.)+", "", rest).partition(".")[0])
    fresh = [f"{', '.join(dict.fromkeys(names))} in the {network}" for network, names in layers.items()]
    if not any(path.startswith("critics.") for path in source):
        fresh = [*fresh[:-1], "the critics, which only a run's checkpoints hold"]
    fresh += [f"the labels {', '.join(found.new_labels)}"] if found.new_labels else []
    say(f"Starting from {address}. Not taken from it: {'; '.join(fresh) or 'nothing but the optimisers'}.")
    state = serialization.from_state_dict(state, traverse_util.unflatten_dict(flat | found.arrays, sep="."))
    return state | ({"ema": latest_generator(state)} if "ema" in state else {})


def _flat(tree: Tree) -> dict[str, np.ndarray]:
    flat = traverse_util.flatten_dict(serialization.to_state_dict(tree), sep=".")
    return {path: np.asarray(array) for path, array in flat.items()}
