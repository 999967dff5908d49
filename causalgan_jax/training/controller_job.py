"""Training the controller, as a config asks."""

import functools
import json
import sys
from collections.abc import Callable

import jax
import numpy as np
from flax import traverse_util
from ml_collections import ConfigDict
from tqdm import tqdm

from causalgan_jax.controller.fitting import joint_critic
from causalgan_jax.controller.fitting.fit import fit
from causalgan_jax.controller.fitting.gaps import require_joint_rows
from causalgan_jax.controller.model.network import Controller
from causalgan_jax.data.conventions import Conventions
from causalgan_jax.data.dataset import Dataset
from causalgan_jax.graph.dag import Graph
from causalgan_jax.labels import kinds
from causalgan_jax.labels.balance import MAX_REPEATS, weighted_rows
from causalgan_jax.labels.support import Support
from causalgan_jax.model.definition import Model
from causalgan_jax.model.migrations.controller import from_bare_checkpoint
from causalgan_jax.stage import Tree
from causalgan_jax.training import devices
from causalgan_jax.training.feed import Feed
from causalgan_jax.training.loop import Job, Loop
from causalgan_jax.training.run_folder import RunFolder

STEPS_PER_CALL = 100  # of the paper's recipes

Publish = Callable[[Controller, Tree], None]


def train_controller(config: ConfigDict, graph: Graph, dataset: Dataset, run: RunFolder, loop: Loop) -> Model:
    """A model of the labels alone. A run that has its controller already is not trained again."""
    codes, groups, _ = dataset.fitted
    if not run.has_started("controller"):
        require_joint_rows(graph, codes)

    def model_of(controller: Controller, params: Tree) -> Model:
        return Model(
            controller,
            jax.device_put(params),
            Support.of_table(graph.screens, controller.labels, codes, groups),
            crop=config.data.crop,
            fit=config.data.fit,
            conventions=Conventions.from_json(dataset.conventions.to_json()),
            weight=dataset.weighting.setting,
        )

    def publish(controller: Controller, params: Tree) -> None:
        # Once the GAN has started, the run's model holds more than this one does.
        if not run.has_started("gan"):
            run.publish(model_of(controller, params), 0)

    if config.controller.recipe != "default":
        return model_of(*_train_with_critic(config, graph, dataset, run, loop, publish))
    # The fit takes seconds, so one host does it, and all read its result.
    devices.on_first_host(lambda: _fit_unless_saved(config, graph, dataset, run, publish))
    saved = _saved(config, graph, dataset, run)
    assert saved is not None
    return model_of(*saved)


def _train_with_critic(
    config: ConfigDict, graph: Graph, dataset: Dataset, run: RunFolder, loop: Loop, publish: Publish
) -> tuple[Controller, Tree]:
    """The paper's recipes, which are a stage of the training loop."""
    settings = config.controller
    controller = Controller(graph, dataset.labels, settings.width)
    clipped = settings.recipe == "paper_clipped"
    stage = joint_critic.joint_critic_stage(controller, devices.pmean, clipped=clipped)
    codes, _, weights = dataset.fitted
    if weights is not None:
        codes = codes[weighted_rows(weights, MAX_REPEATS * len(codes))]
    table = {"codes": codes[~np.isnan(codes).any(1)]}
    feed = Feed.of_table(table, settings.batch_size, config.seed, joint_critic.critic_updates(clipped))

    def publish_state(state: Tree, _step: int) -> None:
        publish(controller, state["controller"]["params"])

    job = Job("controller", stage, feed, settings.steps, STEPS_PER_CALL, run.checkpoints("controller"), publish_state)
    state = loop.run(job)[0]
    return controller, state["controller"]["params"]


def _fit_unless_saved(config: ConfigDict, graph: Graph, dataset: Dataset, run: RunFolder, publish: Publish) -> None:
    """The default recipe. Only its result is saved: the weights, and their structure as the bytes of a JSON text."""
    if _saved(config, graph, dataset, run):
        return
    settings = config.controller
    codes, groups, weights = dataset.fitted
    seconds_between_updates = 0.2 if sys.stderr.isatty() else 30
    controller, params = fit(
        graph,
        dataset.labels,
        codes,
        jax.random.key(config.seed),
        groups,
        weights,
        width=settings.width,
        steps=settings.steps,
        batch_size=settings.batch_size,
        progress=functools.partial(tqdm, desc="controller", unit="label", mininterval=seconds_between_updates),
    )
    record = {"labels": list(map(kinds.to_json, controller.labels)), "controller": controller.to_json()}
    structure = np.frombuffer(json.dumps(record).encode(), np.uint8)
    state = {"controller": {"params": jax.device_get(params)}, "structure": structure}
    run.checkpoints("controller").write(settings.steps, state)
    publish(controller, params)


def _saved(config: ConfigDict, graph: Graph, dataset: Dataset, run: RunFolder) -> tuple[Controller, Tree] | None:
    """The default recipe's result, if the run has it."""
    checkpoints = run.checkpoints("controller")
    state = traverse_util.unflatten_dict(checkpoints.latest_arrays(), sep=".")
    if "structure" in state:
        record = json.loads(state["structure"].tobytes())
        labels = tuple(map(kinds.from_json, record["labels"]))
        return Controller.from_json(graph, labels, record["controller"]), state["controller"]["params"]
    if config.controller.steps not in checkpoints.steps():
        return None
    # The fit was finished, but its checkpoint is damaged or of an earlier format.
    if model := run.model():
        return model.controller, model.controller_params
    return from_bare_checkpoint(graph, dataset.labels, config.controller.width, state)
