"""Whole runs and their folders: nothing is lost, and nothing is mixed up."""

import shutil
from types import SimpleNamespace

import chex
import jax
import psutil
import pytest
from etils import epath

import causalgan_jax as cg
from causalgan_jax.files import lock
from causalgan_jax.graph import read_graph
from causalgan_jax.training import image_jobs, preflight
from causalgan_jax.training.checkpoints import Checkpoints


def test_a_run_cut_in_every_stage_ends_bit_identical(config, tiny_model, tmp_path, monkeypatch):
    def train_until(stage, step):
        def save_and_die(self, saved_step, state):
            save(self, saved_step, state)
            if (self.folder.name, saved_step) == (stage, step):
                raise KeyboardInterrupt

        save, config.checkpoint_every = Checkpoints.write, step
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(Checkpoints, "write", save_and_die)
            cg.train(config, tmp_path)

    config.gan.steps = 0
    train_until("controller", config.controller.steps)
    assert cg.sample(cg.train(config, tmp_path)).images is None
    config.gan.steps = 6
    train_until("gan", 3)
    chex.assert_trees_all_equal(cg.train(config, tmp_path), tiny_model)


@pytest.fixture
def moved_run(tiny_run, tmp_path):
    return shutil.copytree(tiny_run, tmp_path / "moved run")


def test_more_steps_extend_a_finished_run_and_none_lose_nothing(config, moved_run, tiny_model):
    config.gan.steps = 8
    longer = cg.train(config, moved_run)
    assert sorted(path.name for path in (moved_run / "checkpoints" / "gan").iterdir()) == ["6", "8"]
    chex.assert_trees_all_equal(longer.controller_params, tiny_model.controller_params)
    assert (cg.sample(longer).images != cg.sample(tiny_model).images).any()
    config.gan.steps = 0
    chex.assert_trees_all_equal(cg.train(config, moved_run), longer, cg.load(moved_run))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"graph": "Mustache -> Male, Young"}, "lost Male -> Mustache"),
        ({"gan.width": 8}, "gan.width was 4 and is 8"),
        ({"seed": 1}, "seed was 0 and is 1"),
        ({"data.types": "male=count"}, "data.types of Male was binary and is count"),
    ],
)
def test_a_changed_run_is_refused_with_the_difference(config, moved_run, change, message):
    config.update_from_flattened_dict(change)
    with pytest.raises(cg.RunError, match=message):
        cg.train(config, moved_run)


def test_changed_data_is_refused(config, moved_run, tiny_model):
    config.gan.steps, config.data.fit = 0, "crop"
    with pytest.raises(cg.RunError, match=r"labels were 8,000 rows .* are 500 rows"):
        cg.train(config, moved_run, labels=cg.sample(tiny_model, n=500, images=False).to_dataframe())


def test_running_out_of_device_memory_names_the_batch_size(config, moved_run, monkeypatch):
    def fail(*_):
        raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory while trying to allocate 9 GiB.")

    monkeypatch.setattr(image_jobs, "train_images", fail)
    with pytest.raises(cg.ConfigError, match=r"device memory.*gan\.batch_size"):
        cg.train(config, moved_run)


def test_the_memory_check_counts_channels(config, monkeypatch):
    config.gan.batch_size, config.gan.width, config.data.size = 2**20, 1, 16
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=3 * 2**30))
    preflight.check_sizes(config, read_graph("a"))
    config.data.channels = 3
    with pytest.raises(cg.ConfigError, match=r"gan\.batch_size=.* 4\.0 GiB"):
        preflight.check_sizes(config, read_graph("a"))


def test_a_folder_of_something_else_is_left_alone(config, tmp_path):
    (tmp_path / "thesis.tex").write_text("mine")
    with pytest.raises(cg.RunError, match=r"holds thesis\.tex and no run"):
        cg.train(config, tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.tex"]


def test_a_live_folder_refuses_a_trainer_but_not_a_reader(config, moved_run):
    with lock.exclusive(epath.Path(moved_run)):
        assert cg.load(moved_run).image_model is not None
        with pytest.raises(cg.RunError, match="Another trainer"):
            cg.train(config, moved_run)


def test_a_lease_is_respected_while_renewed_and_taken_once_abandoned(tmp_path):
    folder = epath.Path(tmp_path)
    with lock.lease(folder, 0.6), pytest.raises(cg.RunError, match="Another trainer"), lock.lease(folder, 60):
        pass
    (tmp_path / lock.LOCK_FILE).write_text("left by a trainer that died")
    with lock.lease(folder, 0.3):
        assert "died" not in (tmp_path / lock.LOCK_FILE).read_text()
    assert not list(tmp_path.iterdir())


def test_a_damaged_model_file_is_named_and_training_restores_it(config, moved_run, tiny_model):
    (moved_run / "model.safetensors").write_bytes(b"half a file")
    with pytest.raises(cg.RunError, match="damaged"):
        cg.load(moved_run)
    cg.train(config, moved_run)
    chex.assert_trees_all_equal(cg.load(moved_run), tiny_model)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"width": 8}, "gan.width=4"),
        ({"init_from": "gone"}, "no model"),
        ({"network": "stylegan", "recipe": "paper"}, "cannot train"),
    ],
)
def test_networks_that_cannot_work_are_refused_before_any_training(config, tiny_run, tmp_path, changes, words):
    config.gan.update({"init_from": str(tiny_run)} | changes)
    with pytest.raises(cg.ConfigError, match=words):
        cg.train(config, tmp_path)
    assert not list(tmp_path.iterdir())
