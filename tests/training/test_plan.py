"""From a config to its stages, and runs that have a sampler and an editor."""

import shutil
from pathlib import Path
from unittest.mock import ANY

import chex
import jax
import numpy as np
import pytest

import causalgan_jax as cg
from causalgan_jax import pipeline
from causalgan_jax.training.checkpoints import Checkpoints
from causalgan_jax.training.plan import EditorStage, InverseStage, Plan
from causalgan_jax.training.progress import read_history
from causalgan_jax.training.run_folder import RunFolder

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.mark.parametrize(
    ("preset", "settings", "network", "recipe", "editor"),
    [
        ("demo", {}, "vae", "vae", None),
        ("demo", {"network": "dcgan"}, "dcgan", "local", InverseStage(300, 1500)),
        ("demo", {"network": "stylegan", "steps": 11}, "stylegan", "local", InverseStage(3, 11)),
        ("demo", {"augment": True}, "dcgan", "local", InverseStage(300, 1500)),
        ("demo", {"recipe": "paper"}, "dcgan", "paper", InverseStage(300, 1500)),
        ("custom", {}, "dcgan", "local", EditorStage(2000, ANY)),
        ("custom", {"recipe": "vae"}, "vae", "vae", None),
        ("custom", {"network": "vae"}, "vae", "vae", None),
        ("celeba_cpu", {"recipe": "vae"}, "vae", "vae", None),
        ("celeba", {}, "dcgan", "local", EditorStage(20_000, "timm/resnet18.a1_in1k")),
    ],
)
def test_the_recipe_and_the_network_choose_each_other_and_the_editor(preset, settings, network, recipe, editor):
    config = cg.get_config(preset)
    config.gan.update(settings)
    plan = Plan.of(config)
    assert (plan.generator.network, plan.generator.recipe, plan.editor) == (network, recipe, editor)
    assert plan.generator_edits == (network == "vae")


def test_even_a_short_run_is_measured_and_its_last_step_competes_for_best(tiny_run, tiny_model):
    assert read_history(tiny_run / "logs", "monitor").step.tolist() == [6]
    chex.assert_trees_all_equal(cg.load(tiny_run / "best").image_weights, tiny_model.image_weights)


def test_a_divergence_is_not_blamed_on_a_dtype_that_is_not_set(config, tiny_run, tmp_path, monkeypatch):
    run = shutil.copytree(tiny_run, tmp_path / "run")
    restore = Checkpoints.restore

    def restore_with_infinite_weights(self, shapes):
        step, state = restore(self, shapes)
        return step, state | {"critics": jax.tree.map(lambda x: (x + np.inf).astype(x.dtype), state["critics"])}

    monkeypatch.setattr(Checkpoints, "restore", restore_with_infinite_weights)
    config.gan.steps = 8
    with np.errstate(invalid="ignore"), pytest.raises(cg.RunError, match=r"lower gan\.learning_rate\.$"):
        cg.train(config, run)


@pytest.fixture
def paired(tmp_path):
    """A finished run of a GAN with a VAE beside it, and its config."""
    run = RunFolder(shutil.copytree(FIXTURES / "format2" / "run", tmp_path / "source"))
    config = run.config()
    config.encoder.update(network="vae", steps=2)
    config.evaluation.judge_steps = 0
    cg.train(config, run.path)
    return run, config


def train_until_the_gan_is_saved(config, folder, monkeypatch):
    def publish_and_stop(self, model, gan_step):
        publish(self, model, gan_step)
        if gan_step:
            raise KeyboardInterrupt

    publish = RunFolder.publish
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(RunFolder, "publish", publish_and_stop)
        cg.train(config, folder)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::causalgan_jax.CausalGanWarning")
def test_a_run_that_is_extended_and_stopped_can_still_edit(paired, monkeypatch):
    run, config = paired
    before = cg.load(run.path)
    config.gan.steps += 2
    train_until_the_gan_is_saved(config, run.path, monkeypatch)
    after = cg.load(run.path)
    chex.assert_trees_all_equal(after.image_weights["vae"], before.image_weights["vae"])
    assert after.can_edit
    assert after.fingerprints[1] != before.fingerprints[1]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::causalgan_jax.CausalGanWarning")
def test_a_fine_tuned_editor_keeps_its_source_wherever_the_run_is_resumed(paired, tmp_path, monkeypatch):
    source, config = paired
    monkeypatch.chdir(tmp_path)
    config.seed += 1
    config.gan.update(init_from="source", steps=2, learning_rate=1e-8)
    train_until_the_gan_is_saved(config, tmp_path / "tuned", monkeypatch)

    expected = cg.load(source.path).image_weights["vae"]["generator"]["params"]
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    shutil.rmtree(source.path)
    tuned = cg.train(config, tmp_path / "tuned")
    chex.assert_trees_all_close(tuned.image_weights["vae"]["generator"]["params"], expected, atol=1e-4)


def test_a_source_is_the_same_under_any_of_its_paths(config, tiny_run, tiny_model, tmp_path, monkeypatch):
    run = RunFolder(shutil.copytree(tiny_run, tmp_path / "run"))
    source = shutil.copytree(tiny_run, tmp_path / "source")
    monkeypatch.chdir(tmp_path)
    config.gan.init_from = "source"
    graph = tiny_model.graph
    settled = pipeline.configured(config, graph, None)
    run._write_record(settled, graph, pipeline.prepare(settled, graph, run=run))

    monkeypatch.chdir(source)
    for config.gan.init_from in ("source", str(source), ".", ""):
        assert Path(pipeline.configured(config, graph, run).gan.init_from).samefile(source)
    config.gan.init_from = str(tiny_run)
    with pytest.raises(cg.RunError, match=r"gan\.init_from was"):
        pipeline.configured(config, graph, run)
