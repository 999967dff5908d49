"""The programs that gpu_compile.py compiles. Each function runs the library's own code, and returns what that traced.

Importing this module replaces `jax.jit`, and makes the library believe that its back end is a GPU.
"""

import contextlib
import functools
import tempfile
from pathlib import Path
from unittest import mock

import jax
import numpy as np
import pandas as pd
from jax.experimental import topologies

CARD = Path(__file__).with_name("h100.txtpb").read_text()
GPUS = topologies.get_topology_desc(platform="cuda", target_config=CARD, topology=f"1x1x{jax.device_count()}").devices
KEY = jax.random.key(0)
ROWS = 256
JIT = jax.jit


class Recorder:
    """While it is `recording`, each outermost call of a jitted function is also traced for the GPU."""

    def __init__(self):
        self.programs = None
        self.computes = True

    @contextlib.contextmanager
    def recording(self, *, computes):
        """Unless it `computes`, a call returns zeros, which spares the CPU a large network."""
        self.programs = programs = {}
        self.computes = computes
        yield programs.values()
        self.programs = None

    def jit(self, function, **options):
        jitted = JIT(function, **options)

        @functools.wraps(function)
        def call(*arguments, **keywords):
            if self.programs is None or isinstance(jax.device_put(0), jax.core.Tracer):
                return jitted(*arguments, **keywords)
            shapes, keyword_shapes = shapes_on(jax.sharding.SingleDeviceSharding(GPUS[0]), (arguments, keywords))
            traced = jitted.trace(*shapes, **keyword_shapes)
            lowered = traced.lower()
            self.programs[lowered.as_text()] = traced, lowered
            return jitted(*arguments, **keywords) if self.computes else zeros(jitted.eval_shape(*arguments, **keywords))

        call.eval_shape = jitted.eval_shape
        return call


def shapes_on(sharding, tree):
    def shape(leaf):
        is_array = isinstance(leaf, jax.Array | np.ndarray | jax.ShapeDtypeStruct)
        return jax.ShapeDtypeStruct(leaf.shape, jax.typeof(leaf).dtype, sharding=sharding) if is_array else leaf

    return jax.tree.map(shape, tree)


def zeros(shapes):
    return jax.tree.map(lambda shape: np.zeros(shape.shape, shape.dtype), shapes)


RECORDER = Recorder()
with mock.patch("jax.jit", RECORDER.jit):  # the package's modules keep the functions that they decorate
    import causalgan_jax as cg
    from causalgan_jax import forecast
    from causalgan_jax.arrays import chunks
    from causalgan_jax.backbones.dinov2 import SIDE, load_dinov2
    from causalgan_jax.backbones.inception import load_inception
    from causalgan_jax.config import from_flat
    from causalgan_jax.controller.fitting import joint_critic
    from causalgan_jax.controller.model.network import Controller
    from causalgan_jax.data.dataset import Dataset, Images
    from causalgan_jax.evaluation.judge import training as judge_training
    from causalgan_jax.evaluation.judge.network import Judge
    from causalgan_jax.graph import read_graph
    from causalgan_jax.labels.encoding import Encoding
    from causalgan_jax.labels.kinds import Binary, Categorical, Continuous
    from causalgan_jax.labels.scale import Scale
    from causalgan_jax.training import backbone_job, controller_job, devices, image_jobs
    from causalgan_jax.training.feed import Feed
    from causalgan_jax.training.loop import Job, Loop
    from causalgan_jax.training.plan import Plan

jax.default_backend = lambda: "gpu"
chunks.accelerators = jax.devices  # for an accelerator's size of chunk
backbone_job.IMAGES = backbone_job.CHUNK
LOOP = Loop(0, 1, 1)


def untrained(preset):
    """The preset's config, random data of its shapes, and a controller. The digits' graph mixes kinds of label."""
    config = cg.get_config(preset)
    config.graph = config.graph or cg.get_config("digits").graph
    graph = read_graph(config.graph)
    rng = np.random.default_rng(0)
    codes = rng.integers(0, 2, (ROWS, len(graph.names))).astype(np.float32)
    scale = Scale.of_column(rng.random(ROWS, np.float32))
    kinds = {name: Continuous(name, 0.5, 0.3, 0, 1, scale) for name in ("thickness", "intensity", "age")}
    kinds["digit"] = Categorical("digit", tuple(range(10)))
    labels = tuple(kinds.get(name, Binary(name)) for name in graph.names)
    channels = 1 if preset in ("digits", "chest") else 3
    pixels = rng.integers(0, 256, (ROWS, config.data.size, config.data.size, channels), np.uint8)
    dataset = Dataset(labels, codes, Images(pixels, np.arange(ROWS), np.zeros(ROWS, bool), ""), "", {})
    controller = Controller(graph, labels, config.controller.width)
    return config, dataset, cg.Model(controller, zeros(jax.eval_shape(controller.init, KEY)))


def step(preset, stage):
    config, dataset, model = untrained(preset)
    if stage == "controller":
        critic = joint_critic.joint_critic_stage(model.controller, devices.pmean, clipped=False)
        feed = Feed.of_table(
            {"codes": dataset.codes}, config.controller.batch_size, 0, joint_critic.critic_updates(False)
        )
        job = Job(stage, critic, feed, config.controller.steps, controller_job.STEPS_PER_CALL)
    else:
        config.gan.backbone = config.gan.backbone if stage == "gan" else ""
        jobs = forecast.planned_jobs(config, Plan.of(config), dataset, model, None, LOOP)
        job = next(job for job in jobs if job.name == stage)
    data = job.feed.take(0, job.feed.steps_that_fit(job.steps_per_call), devices.local_positions(job.feed.batch_size))
    with mock.patch("jax.pmap", functools.partial(jax.pmap, devices=GPUS)):
        call = LOOP.parallel(job)
    mesh = jax.sharding.Mesh(GPUS, (devices.AXIS,))
    with mock.patch.object(devices, "_mesh", lambda: mesh):
        program, (state, data, *rest) = call._program(LOOP.state_shapes(job), data, 0, 0, 0)
    everywhere, split = (jax.NamedSharding(mesh, jax.sharding.PartitionSpec(*axes)) for axes in ((), (devices.AXIS,)))
    traced = program.trace(shapes_on(everywhere, state), shapes_on(split, data), *shapes_on(everywhere, rest))
    return [(traced, traced.lower())]


def model_with_images(preset):
    config, dataset, model = untrained(preset)
    config.gan.backbone = ""
    plan = Plan.of(config)
    job, model_of = image_jobs.generator_job(config, plan.generator, dataset, model)
    model = model_of(zeros(LOOP.state_shapes(job)))
    if plan.editor:
        job, model_of = image_jobs.editor_job(config, plan.editor, dataset, model)
        model = model_of(zeros(LOOP.state_shapes(job)))
    return model, dataset


def sampler(preset):
    model, _ = model_with_images(preset)
    with RECORDER.recording(computes=False) as programs, mock.patch("jax.jit", RECORDER.jit):
        cg.sample(model, key=KEY)
    return programs


def edit(preset):
    model, dataset = model_with_images(preset)
    with RECORDER.recording(computes=False) as programs, mock.patch("jax.jit", RECORDER.jit):
        photos = cg.encode(model, dataset.images.pixels[:2], refine=1, key=KEY)
        cg.counterfactual(model, photos, {model.labels[0].name: 1}, key=KEY)
    return programs


def judge():
    config, dataset, _ = untrained("celeba")
    weights = zeros(LOOP.state_shapes(judge_training.judge_job(config, dataset, 100)))["judge"]["params"]
    with RECORDER.recording(computes=False) as programs:
        Judge(judge_training._classifier(dataset), Encoding(dataset.labels), weights, 1).read(dataset.images.pixels)
    return programs


def dinov2():
    network = load_dinov2("facebook/dinov2-small")
    with RECORDER.recording(computes=False) as programs:
        network.features(np.zeros((1, 64, 64, 3), np.uint8), side=SIDE)
    return programs


def inception():
    network = load_inception("timm/inception_v3.tv_in1k")
    with RECORDER.recording(computes=False) as programs:
        network.features(np.zeros((1, 64, 64, 3), np.uint8))
    return programs


def mixed_table(rows=2000):
    """Every kind of label, with gaps and a relation that only a network fits."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"sex": rng.integers(0, 2, rows), "age": rng.normal(50, 10, rows)})
    table["site"] = rng.choice(["north", "south", "west"], rows)
    table["dose"] = np.sin(table.age / 4) + table.sex + rng.normal(0, 0.2, rows)
    table["cured"] = (table.dose + rng.logistic(size=rows) > 0).astype(float).mask(rng.random(rows) < 0.1)
    return table


def fitted():
    graph = "sex -> site, sex -> dose, age -> dose, dose -> cured"
    with tempfile.TemporaryDirectory() as folder:
        return cg.train(
            from_flat({"graph": graph, "gan.steps": 0, "controller.steps": 200}), folder, labels=mixed_table()
        )


def controller_fit():
    with RECORDER.recording(computes=True) as programs:
        fitted()
    return programs


def controller_inference():
    model = fitted()
    with RECORDER.recording(computes=True) as programs:
        cg.probability(model, {"sex": 1}, given={"site": "west"})
        samples = cg.condition(model, {"cured": 1}, key=KEY)
        cg.counterfactual(model, samples, {"sex": 0}, key=KEY)
        cg.encode(model, labels=mixed_table()[:32], key=KEY)
    return programs
