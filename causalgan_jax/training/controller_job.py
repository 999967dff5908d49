"""Training the controller, as a config asks."""

import functools
import json
import sys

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
from causalgan_jax.stage import Tree
from causalgan_jax.training import devices
from causalgan_jax.training.feed import Feed
from causalgan_jax.training.loop import Job, Loop
from causalgan_jax.training.run_folder import RunFolder

STEPS_PER_CALL = 100


def train_controller(config: ConfigDict, graph: Graph, dataset: Dataset, run: RunFolder, loop: Loop) -> Model:
    codes, groups, weights = dataset.fitted
    settings, checkpoints = config.controller, run.checkpoints("controller")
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

    def publish(model: Model) -> None:
        if not run.has_started("gan"):
            run.publish(model, 0)

    if settings.recipe != "default":
        controller, clipped = Controller(graph, dataset.labels, settings.width), settings.recipe == "paper_clipped"
        stage = joint_critic.joint_critic_stage(controller, devices.pmean, clipped=clipped)
        drawn = codes if weights is None else codes[weighted_rows(weights, MAX_REPEATS * len(codes))]
        table = {"codes": drawn[~np.isnan(drawn).any(1)]}
        feed = Feed.of_table(table, settings.batch_size, config.seed, joint_critic.critic_updates(clipped))

        def published(state: Tree, _: int) -> None:
            publish(model_of(controller, state["controller"]["params"]))

        job = Job("controller", stage, feed, settings.steps, STEPS_PER_CALL, checkpoints, published)
        return model_of(controller, loop.run(job)[0]["controller"]["params"])

    def saved() -> tuple[Controller, Tree] | None:
        state = traverse_util.unflatten_dict(checkpoints.latest_arrays(), sep=".")
        if "structure" in state:
            record = json.loads(state["structure"].tobytes())
            labels = tuple(map(kinds.from_json, record["labels"]))
            return Controller.from_json(graph, labels, record["controller"]), state["controller"]["params"]
        if settings.steps not in checkpoints.steps():
            return None  # an unfinished fit of format 1 or 2 is done anew
        # The checkpoint is damaged, or of those formats, which kept the structure in the model alone.
        if model := run.model():
            return model.controller, model.controller_params
        if state and all(label.discrete for label in dataset.labels):
            return Controller.from_json(graph, dataset.labels, {"width": settings.width}), state["controller"]["params"]
        return None

    def fit_once() -> None:
        """It takes seconds, so one host does it, and saves only the result."""
        if saved():
            return
        sizes = {name: settings[name] for name in ("width", "steps", "batch_size")}
        bar = functools.partial(tqdm, desc="controller", unit="label", mininterval=0.2 if sys.stderr.isatty() else 30)
        controller, params = fit(
            graph, dataset.labels, codes, jax.random.key(config.seed), groups, weights, progress=bar, **sizes
        )
        record = {"labels": list(map(kinds.to_json, controller.labels)), "controller": controller.to_json()}
        structure = np.frombuffer(json.dumps(record).encode(), np.uint8)
        checkpoints.write(settings.steps, {"controller": {"params": jax.device_get(params)}, "structure": structure})
        publish(model_of(controller, params))

    devices.on_first_host(fit_once)
    found = saved()
    assert found is not None
    return model_of(*found)
