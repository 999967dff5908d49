"""What a GPU or TPU would be sent, read from programs that `jax.export` lowers without the hardware."""

import collections
import re

import jax
import jax.extend
import numpy as np
import pytest
from known_models import random_model

import causalgan_jax as cg
from causalgan_jax.config import PRESETS
from causalgan_jax.data.dataset import Dataset, Images
from causalgan_jax.generators.catalogue import NETWORKS
from causalgan_jax.generators.gan.encoder import encoder_for
from causalgan_jax.generators.gan.model import Gan
from causalgan_jax.generators.shared.layers import Architecture
from causalgan_jax.generators.vae.model import Vae
from causalgan_jax.labels.kinds import Categorical, Continuous
from causalgan_jax.labels.scale import Scale
from causalgan_jax.training import devices
from causalgan_jax.training.image_jobs import generator_job
from causalgan_jax.training.plan import Plan, network_and_recipe

KEY = jax.random.key(0)
# No other test has this width, so none shares a trace that was made for another back end.
SIDE, WIDTH, ROWS = 16, 3, 8
PIXELS = np.zeros((ROWS, SIDE, SIDE, 3), np.uint8)
CODES = np.float32(np.arange(ROWS)[:, None] >> np.arange(3)[None] & 1)
MIXED = Categorical("b", (0, 1, 2)), Continuous("c", 5, 3, 0, 10, Scale.of_column(np.arange(11, dtype=np.float32)))
FAULTS = {
    "host callback": "callback|is_host_transfer = true",
    "float64": r"[<x]f64>",
}


@pytest.fixture(autouse=True)
def on_an_accelerator(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr("causalgan_jax.training.backbone_job.IMAGES", 32)


def lowered(function, *arguments):
    return jax.export.export(jax.jit(function), platforms=["cuda", "tpu"])(*arguments).mlir_module()


def faults(program):
    code = re.sub(r"loc\(.*", "", program)
    found = {name for name, pattern in FAULTS.items() if re.search(pattern, code)}
    # These are known by their functions' names, which only the locations hold.
    return found | ({"CPU convolution"} if re.search('loc\\("_cpu_(up|down|same|pointwise)"', program) else set())


def primitives(jaxpr):
    yield from (equation.primitive.name for equation in jaxpr.eqns)
    for inner in jax.extend.core.subjaxprs(jaxpr):
        yield from primitives(inner)


def distinct_presets():
    """The first preset of each set whose steps differ only in sizes, rates and mirroring."""

    def kind(config):
        return network_and_recipe(config), config.gan.augment, config.gan.dtype, config.gan.backbone

    names = [name for name in reversed(PRESETS) if name not in ("celeba_cpu", "chest")]  # like `celeba`, `custom`
    return {kind(cg.get_config(name)): name for name in names}.values()


@pytest.mark.parametrize("preset", distinct_presets())
def test_a_presets_call_is_fit_for_an_accelerator(preset, resnet_folder):
    config, is_binary = cg.get_config(preset), preset.startswith("celeba")
    config.data.flip = True
    config.gan.update(width=WIDTH, batch_size=ROWS, backbone=config.gan.backbone and str(resnet_folder))
    model = random_model("a -> b -> c", kinds=() if is_binary else MIXED)
    dataset = Dataset(model.labels, CODES, Images(PIXELS, np.arange(ROWS), np.zeros(ROWS, bool), ""), "", {})
    job, _ = generator_job(config, Plan.of(config).generator, dataset, model)
    call, data = devices.Parallel(job.stage, KEY, ROWS), job.feed.take(0, 2, devices.local_positions(ROWS))
    steps, state = jax.jit(lambda state, data: call(state, data, 0, 2, 0)), jax.eval_shape(job.stage.init, KEY)
    program = lowered(steps, state, data)
    assert not faults(program)
    assert re.search(r"stablehlo\.convolution.*x(\w+)>", program)[1] == config.gan.dtype.replace("loat", "")
    # A GPU waits for the host at each of these: the traced count of steps, and the controller's choice of a kind.
    used = collections.Counter(primitives(steps.trace(state, data).jaxpr.jaxpr))
    assert (used["while"], used["cond"]) == (1, int(not is_binary and network_and_recipe(config)[0] == "dcgan"))


@pytest.mark.parametrize("network", NETWORKS)
def test_the_samplers_and_edits_are_fit_for_an_accelerator(network):
    model, (kernel, noise) = random_model("a -> b -> c", kinds=MIXED), NETWORKS[network].sizes["gated"]
    generator = NETWORKS[network].generator(Architecture(SIDE, 3, WIDTH, kernel), model.labels, noise, "gated")
    gan = Vae(generator) if network == "vae" else Gan(generator, encoder_for(generator))

    def init():
        return {
            "generator": generator.init(KEY, np.zeros((1, noise)), np.zeros((1, generator.encoding.width))),
            "encoder": encoder_for(generator).init(KEY, np.float32(PIXELS), jax.numpy.zeros_like),
        }

    def questions(weights, key, pixels):
        own = model.replace(image_model=gan, image_weights=weights)
        drawn = cg.intervene(own, {"a": 1}, n=2, key=key), cg.condition(own, {"b": 1}, n=2, key=key)
        edited = cg.counterfactual(own, cg.encode(own, pixels, refine=1, key=key), {"a": 1}, key=key)
        return [samples.images for samples in (*drawn, edited)]

    program = lowered(questions, jax.eval_shape(init), KEY, PIXELS)
    assert "stablehlo.convolution" in program
    assert not faults(program)


def test_each_fault_is_noticed():
    maps, kernel = np.zeros((1, 4, 4, 3), np.float32), np.zeros((4, 4, 3, 3), np.float32)
    up = Architecture(SIDE, 3, WIDTH, convolutions="cpu").conv.up
    assert faults(lowered(lambda maps: up(maps, kernel), maps)) == {"CPU convolution"}
    with jax.enable_x64():
        assert faults(lowered(lambda x: x.astype(float), maps)) == {"float64"}
    assert faults(jax.jit(lambda x: jax.pure_callback(abs, x, x)).lower(maps).as_text()) == {"host callback"}
