"""What each stage of a plan will cost on this machine."""

import dataclasses
import tempfile
import time
from collections.abc import Iterator

import jax
import numpy as np
from ml_collections import ConfigDict

from causalgan_jax.arrays.memory import peak_process_memory, require_memory
from causalgan_jax.data.dataset import Dataset
from causalgan_jax.errors import ConfigError
from causalgan_jax.evaluation.judge.training import judge_job
from causalgan_jax.graph.dag import Graph
from causalgan_jax.model.definition import Model
from causalgan_jax.stage import Tree
from causalgan_jax.training import controller_job, preflight
from causalgan_jax.training.backbone_job import keep_backbone, load_backbone
from causalgan_jax.training.costs import Cost, Trial
from causalgan_jax.training.image_jobs import editor_job, generator_job, with_filled_gaps
from causalgan_jax.training.loop import Job, Loop
from causalgan_jax.training.plan import Plan
from causalgan_jax.training.run_folder import RunFolder


def planned_jobs(
    config: ConfigDict, plan: Plan, dataset: Dataset, model: Model, run: RunFolder | None, loop: Loop
) -> Iterator[Job]:
    """The jobs that follow the controller, as they are before any has been trained."""
    if plan.generator is None:
        return
    job, model_of = generator_job(config, plan.generator, dataset, model, run)
    yield job
    if plan.editor:
        untrained = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), loop.state_shapes(job))
        yield editor_job(config, plan.editor, dataset, model_of(untrained), run).job
    if plan.judge_steps:
        yield judge_job(config, dataset, plan.judge_steps)


def require_room(config: ConfigDict, plan: Plan, dataset: Dataset, model: Model, run: RunFolder, loop: Loop) -> None:
    """Refuses a run before its first image stage if any stage cannot fit. Only a close case is compiled to find out."""
    if preflight.surely_fits(config, dataset):
        return
    for job in planned_jobs(config, plan, dataset, model, run, loop):
        if run.steps_trained(job.name) < job.steps:
            _require_room(config, job.name, Trial(job, loop).memory)


def costs(config: ConfigDict, graph: Graph, dataset: Dataset, run: RunFolder | None) -> Iterator[Cost]:
    """Each stage's cost from its first step, found by taking a few. Nothing is written in the `run`."""
    loop = _TrialLoop(config.seed, config.checkpoint_every, config.log_every)
    with tempfile.TemporaryDirectory() as folder, (scratch := RunFolder(folder)).claimed(config, graph, dataset):
        start = time.perf_counter()
        model = controller_job.train_controller(config, graph, dataset, scratch, loop)
        if loop.costs:
            yield loop.costs[0]
        else:  # the default controller is no stage of the loop, and has just been fitted in full
            yield Cost("controller", None, time.perf_counter() - start, peak_process_memory())
        dataset = with_filled_gaps(dataset, model)
        plan = Plan.of(config)
        if run and (stage := plan.backbone_user):
            keep_backbone(stage.backbone, load_backbone(stage, run), scratch)
        start = time.perf_counter()
        for job in planned_jobs(config, plan, dataset, model, scratch, loop):
            trial = Trial(job, loop)
            _require_room(config, job.name, trial.memory)
            yield trial.cost(start)
            start = time.perf_counter()


def _require_room(config: ConfigDict, stage: str, needed: int) -> None:
    require_memory(needed, f"The {stage} stage, with {preflight.sizes_in_words(config)},", ConfigError, on_device=True)


@dataclasses.dataclass(frozen=True)
class _TrialLoop(Loop):
    """It notes each job's cost, and trains nothing."""

    costs: list[Cost] = dataclasses.field(default_factory=list)

    def run(self, job: Job) -> tuple[Tree, int]:
        start = time.perf_counter()
        self.costs.append(Trial(job, self).cost(start))
        return self.initial_state(job), 0
