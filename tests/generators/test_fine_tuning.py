import dataclasses
import shutil
from pathlib import Path

import chex
import jax
import numpy as np
import pytest

import causalgan_jax as cg
from causalgan_jax.data.load import load_dataset
from causalgan_jax.training.fine_tuning import source_for
from causalgan_jax.training.image_jobs import generator_job
from causalgan_jax.training.loop import Loop
from causalgan_jax.training.plan import Plan
from causalgan_jax.training.progress import read_history
from causalgan_jax.training.run_folder import RunFolder


def test_fine_tuning_starts_from_the_sources_pictures_and_critics(config, tiny_model, tiny_run, capsys):
    config.gan.init_from = str(tiny_run)
    dataset = load_dataset(config.data, tiny_model.graph.names, with_images=True)
    job, model_of = generator_job(config, Plan.of(config).generator, dataset, tiny_model)
    state, _ = Loop(1, 100, 100).run(dataclasses.replace(job, steps=0))
    ours, theirs = (cg.sample(model, key=jax.random.key(0)).images for model in (model_of(state), tiny_model))
    np.testing.assert_array_equal(ours, theirs)
    _, source = RunFolder(tiny_run).checkpoints("gan").restore(state)
    chex.assert_trees_all_equal(state["critics"]["params"], source["critics"]["params"])
    assert "nothing but the optimisers" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::causalgan_jax.CausalGanWarning")
def test_a_run_gains_a_vae_for_its_edits_which_another_run_can_start_from(tmp_path):
    run = RunFolder(shutil.copytree(Path(__file__).parents[1] / "fixtures" / "format2" / "run", tmp_path / "run"))
    before, settings = cg.load(run.path), run.config()
    settings.encoder.update(network="vae", steps=2)
    settings.evaluation.judge_steps = 0
    cg.save(cg.train(settings, run.path), tmp_path / "saved")
    model = cg.load(tmp_path / "saved")
    ours, theirs = (np.asarray(cg.sample(each, n=4, key=jax.random.key(0)).images) for each in (model, before))
    np.testing.assert_array_equal(ours, theirs)

    alone = model.replace(image_model=model.image_model.editor, image_weights=model.image_weights["vae"])
    edits = [
        cg.counterfactual(each, cg.encode(each, ours, {"Male": 0}, key=jax.random.key(0)), {"Male": 1}).images
        for each in (model, alone)
    ]
    np.testing.assert_array_equal(*edits)
    assert (edits[0] != ours).any()

    source = source_for(str(run.path), "vae", settings.gan.width)
    chex.assert_trees_all_equal(source.variables, model.image_weights["vae"]["generator"])
    assert run.checkpoints(source.stage).steps() == [2]


@pytest.mark.slow
def test_a_run_may_gain_a_backbone_and_lose_it(config, tiny_run, resnet_folder, tmp_path):
    run = RunFolder(shutil.copytree(tiny_run, tmp_path / "run"))
    for config.gan.steps, config.gan.backbone in ((8, str(resnet_folder)), (10, "")):
        cg.train(config, run.path)
    assert read_history(run.logs, "gan").query("moments > 0").step.tolist() == [8]
