"""`train` and `evaluate`: the data, the controller, the GAN, the encoder and the report, in that order."""

import copy
import hashlib
import numbers
import os
from typing import Any

import numpy as np
import pandas as pd
from ml_collections import ConfigDict

from causalgan_jax import forecast
from causalgan_jax.backbones.dinov2 import SIDE, check_side
from causalgan_jax.backbones.inception import load_inception
from causalgan_jax.config import validated, with_defaults
from causalgan_jax.data.dataset import Dataset
from causalgan_jax.data.load import load_dataset
from causalgan_jax.errors import ConfigError, Interrupted
from causalgan_jax.evaluation.findings import Finding
from causalgan_jax.evaluation.graph_fit.check import check_fit
from causalgan_jax.evaluation.images.fid import fid_scores
from causalgan_jax.evaluation.images.monitor import Monitor
from causalgan_jax.evaluation.images.realism import MIN_IMAGES
from causalgan_jax.evaluation.judge.training import obtain_judge
from causalgan_jax.evaluation.measures import measure_fully, measure_quickly
from causalgan_jax.evaluation.own_generator import at_size_of, require_own_generator
from causalgan_jax.files.paths import PathLike
from causalgan_jax.generators.catalogue import RECIPES
from causalgan_jax.graph import read_graph
from causalgan_jax.graph.dag import Graph
from causalgan_jax.model.definition import Model
from causalgan_jax.model.file import load
from causalgan_jax.model.migrations import MODEL_FILE
from causalgan_jax.report.data_summary import describe_data
from causalgan_jax.report.descriptions import describe_graph_check, headline
from causalgan_jax.report.figures import write_figures, write_graph
from causalgan_jax.report.page import REPORT_FILE, read_metrics, report_folder, write_report
from causalgan_jax.training import controller_job, devices, image_jobs, preflight
from causalgan_jax.training.cluster import join_cluster
from causalgan_jax.training.fine_tuning import sources_in
from causalgan_jax.training.loop import Loop
from causalgan_jax.training.plan import MAX_DEFAULT_JUDGE_STEPS, Plan, default_judge_steps, network_and_recipe
from causalgan_jax.training.progress import Callback, say
from causalgan_jax.training.run_folder import RunFolder


def train(
    config: ConfigDict,
    workdir: PathLike,
    *,
    labels: pd.DataFrame | None = None,
    images: np.ndarray | None = None,
    callback: Callback | None = None,
) -> Model:
    """Trains the controller, the GAN and the encoder, or resumes the run that the folder holds.

    Args:
        config: the settings, from `get_config`.
        workdir: the run folder, local or on `gs://`.
        labels: a table with a column for each label, in place of the one that `config.data` names.
        images: uint8 `[rows, height, width, channels]`, one for each row of `labels`.
        callback: called as `callback(stage, step, metrics)` every `log_every` steps, on the first host, with a dict of
            floats. An error in it is reported, and training goes on.

    Returns:
        The model, which `load(workdir)` also gives.

    Raises:
        CausalGanError: if the settings, the graph, the data or the folder cannot be used.
    """
    if callback is not None and not callable(callback):
        raise ConfigError(f"callback={callback!r} cannot be called: give a function of (stage, step, metrics).")
    config = validated(config)
    graph = read_graph(config.graph)
    join_cluster()
    run = RunFolder(workdir)
    config = configured(config, graph, run, labels)
    loop = Loop(config.seed, config.checkpoint_every, config.log_every, run.logs, config.profile, callback)
    with loop.stop.listening(), devices.explained_failures("Training", "lower gan.batch_size, gan.width or data.size"):
        dataset = prepare(config, graph, labels, images, run)
        with run.claimed(config, graph, dataset):
            say(describe_data(graph, dataset))
            model = _train_controller(config, graph, dataset, run, loop)
            dataset = image_jobs.with_filled_gaps(dataset, model)
            plan = Plan.of(config, run.steps_trained("gan")) if config.gan.steps else Plan()
            forecast.require_room(config, plan, dataset, model, run, loop)
            check = check_fit(model, dataset)
            say(describe_graph_check(check))
            if not run.has_started("gan"):
                devices.on_first_host(lambda: write_graph(graph, run.figures))
            gan_step = 0
            if plan.generator:
                watch = Monitor(dataset, run).watch
                model, gan_step = image_jobs.train_images(config, plan, dataset, model, run, loop, watch)
            elif run.has_started("gan"):
                return load(run.path)
            devices.on_first_host(lambda: run.publish(model, gan_step))
            model = load(run.path)
            _report_quickly(config, plan, dataset, model, check, run, loop, in_memory=labels is not None)
    return model


def evaluate(
    workdir: PathLike,
    *,
    params: Model | None = None,
    n: int = 2000,
    dinov2: PathLike = "facebook/dinov2-small",
    dinov2_side: int = SIDE,
    fid: int = 0,
    inception: PathLike = "timm/inception_v3.tv_in1k",
    labels: pd.DataFrame | None = None,
    images: np.ndarray | None = None,
) -> dict[str, Any]:
    """Measures a run, and writes metrics.json and report.html in it.

    Args:
        workdir: the run folder.
        params: the run's model with a generator of your own, from `with_generator`, to measure in its place. It is
            measured at the size of the run's images, and its report goes to `generators/CLASS/` in the run folder.
        n: how many generated images are compared with as many real ones.
        dinov2: the network in whose features they are compared: a model hub name or a folder.
        dinov2_side: the side in pixels at which it sees images, a multiple of 14. Published figures use 224.
        fid: how many generated images an Inception FID and KID take. The usual number is 50,000; 0 leaves them out.
        inception: their network: a model hub name, a folder or a safetensors file.
        labels: needed again if the run was trained on a table from memory.
        images: likewise.

    Returns:
        The content of metrics.json.
    """
    if not isinstance(n, numbers.Integral) or n < MIN_IMAGES:
        raise ConfigError(f"n={n!r} cannot work: give a whole number of images, at least {MIN_IMAGES}.")
    if not isinstance(fid, numbers.Integral) or fid < 0 or 0 < fid < MIN_IMAGES:
        raise ConfigError(f"fid={fid!r} cannot work: give 0, or a whole number of images such as 50000.")
    check_side(dinov2_side)
    join_cluster()
    run = RunFolder(workdir)
    config = run.config()
    model = load(workdir)
    subject = _subject(config, run)
    if params is not None:
        require_own_generator(params, model)
        subject["own_generator"] = type(params.image_model).__name__
    has_images = params is not None or model.image_model is not None
    network = load_inception(os.fspath(inception)) if fid and has_images else None
    dataset = _load(config, model.graph, model, labels, images, with_images=has_images)
    run.require_same_data(dataset)
    dataset = image_jobs.with_filled_gaps(dataset, model)
    judge = None
    if has_images:
        loop = Loop(config.seed, config.checkpoint_every, config.log_every, run.logs)
        judge = obtain_judge(config, dataset, _judge_steps(config, run, model), run, loop)
    if params is not None:
        model = at_size_of(dataset, params)
    folder = report_folder(run, subject)

    def report() -> None:
        evaluation = measure_fully(
            model,
            dataset,
            judge,
            flip=config.data.flip,
            n=int(n),
            dinov2=os.fspath(dinov2),
            side=int(dinov2_side),
            is_demo=_is_demo(config, labels),
        )
        if network and dataset.images:
            say("Measuring the FID")
            evaluation.findings["fid"] = Finding(fid_scores(model, dataset.images, network, n=int(fid)))
        check = check_fit(model, dataset)
        figures = write_figures(model, folder.figures)
        write_report(run, subject, check, evaluation, figures, in_memory=labels is not None)
        for reason in evaluation.missing:
            say(reason)
        _announce(folder)

    with devices.explained_failures("The evaluation", "lower n or fid"):
        devices.on_first_host(report)
    return read_metrics(folder)


def _judge_steps(config: ConfigDict, run: RunFolder, model: Model) -> int:
    if config.evaluation.judge_steps:
        return int(config.evaluation.judge_steps)
    if model.image_model is None:  # the judge is for a user's generator alone
        return MAX_DEFAULT_JUDGE_STEPS
    generator = run.plan().generator
    return max(default_judge_steps(generator.steps if generator else 0), 1)


def run_dataset(workdir: PathLike) -> Dataset:
    """The data that a run was trained on, with its images."""
    run = RunFolder(workdir)
    model = load(workdir)
    dataset = _load(run.config(), model.graph, model, None, None, with_images=True)
    run.require_same_data(dataset)
    return dataset


def configured(
    config: ConfigDict, graph: Graph, run: RunFolder | None, labels: pd.DataFrame | None = None
) -> ConfigDict:
    """The config with its open settings decided: as the `run` has them if it has begun, and otherwise by default."""
    if run:
        config = run.with_kept_settings(config)
    # The demo's drawings fill their square. This is not in its preset, which is also the default one for other data.
    fit = "crop" if config.data.crop or _is_demo(config, labels) else "pad"
    config = with_defaults(config, {"data.fit": fit})
    if config.gan.steps or config.gan.network:
        config.gan.network = _network(config)
    return run.resumed(config, graph) if run else config


def _network(config: ConfigDict) -> str:
    """If the config leaves it open, it is that of `gan.init_from`, as long as the recipe can train that."""
    network, recipe = network_and_recipe(config)
    if config.gan.network or not config.gan.init_from:
        return network
    for source in sources_in(config.gan.init_from):
        if config.gan.recipe == "default" or source.generator.network in RECIPES[recipe].networks:
            return source.generator.network
    return network


def prepare(
    config: ConfigDict,
    graph: Graph,
    labels: pd.DataFrame | None = None,
    images: np.ndarray | None = None,
    run: RunFolder | None = None,
) -> Dataset:
    """Validates the config, then loads and validates the data."""
    preflight.check_sizes(config, graph)
    preflight.check_networks(config, run)
    dataset = _load(config, graph, run.model() if run else None, labels, images, with_images=config.gan.steps > 0)
    preflight.check_data(config, graph, dataset)
    return dataset


def _load(
    config: ConfigDict,
    graph: Graph,
    model: Model | None,
    labels: pd.DataFrame | None,
    images: np.ndarray | None,
    *,
    with_images: bool,
) -> Dataset:
    """Loads the data. If the run has a `model` already, its labels and its scans' window are not inferred again."""
    settings = copy.deepcopy(config.data)
    if model and model.image_model:
        settings.window = model.window
    return load_dataset(
        settings,
        graph.names,
        with_images=with_images,
        labels=labels,
        images=images,
        known=model.labels if model else (),
        fit_rows=config.controller.rows,
    )


def _is_demo(config: ConfigDict, labels: pd.DataFrame | None) -> bool:
    return config.data.path == "builtin:demo" and not config.data.labels and labels is None


def _train_controller(config: ConfigDict, graph: Graph, dataset: Dataset, run: RunFolder, loop: Loop) -> Model:
    try:
        return controller_job.train_controller(config, graph, dataset, run, loop)
    except Interrupted as stop:
        if not run.has_started("controller"):
            stop.unsaved = "controller"
        raise


def _report_quickly(
    config: ConfigDict,
    plan: Plan,
    dataset: Dataset,
    model: Model,
    check: dict[str, Any],
    run: RunFolder,
    loop: Loop,
    *,
    in_memory: bool,
) -> None:
    judge = obtain_judge(config, dataset, plan.judge_steps, run, loop) if plan.judge_steps else None

    def report() -> None:
        figures = write_figures(model, run.figures)
        subject = _subject(config, run)
        # An existing report on this model may be a full one, which the quick one must not replace.
        if read_metrics(run).get("subject") != subject:
            evaluation = measure_quickly(model, dataset, judge, flip=config.data.flip)
            write_report(run, subject, check, evaluation, figures, in_memory=in_memory)
        _announce(run)

    devices.on_first_host(report)


def _subject(config: ConfigDict, run: RunFolder) -> dict[str, Any]:
    digest = hashlib.sha256((run.path / MODEL_FILE).read_bytes()).hexdigest()
    return {"model_sha256": digest, "judge_steps": config.evaluation.judge_steps}


def _announce(run: RunFolder) -> None:
    metrics = read_metrics(run)
    if "summary" in metrics:
        say(metrics["summary"])
    for verdict in metrics.get("verdicts", ()):
        if verdict["level"] != "not measured":
            say(f"{verdict['question']} {verdict['level'].capitalize()}.")
    if finding := metrics.get("more_training", {}).get("finding"):
        say(f"Would more training help? {finding}")
    say(f"{headline(metrics)}\nThe report is {run.path / REPORT_FILE}, and the figures are in {run.figures}")
