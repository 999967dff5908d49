"""What can be rebuilt does not block a run."""

import json
import shutil

import chex
import pytest

import causalgan_jax as cg
from causalgan_jax.training.run_folder import RunFolder


@pytest.fixture
def run(tiny_run, tmp_path):
    return shutil.copytree(tiny_run, tmp_path / "run")


def test_a_damaged_controller_log_record_and_report_do_not_block_a_run(config, run, tiny_run, tiny_model):
    controller = list((run / "checkpoints").glob("controller/*/d/*"))
    assert controller
    for path in (*controller, run / "logs" / "gan.csv", run / "run.json", run / "report.html"):
        path.write_bytes(b"")
    with pytest.warns(cg.CausalGanWarning) as caught:
        chex.assert_trees_all_equal(cg.train(config, run), tiny_model)
    assert any("run.json was damaged" in str(warning.message) for warning in caught)
    assert (run / "run.json").read_bytes() == (tiny_run / "run.json").read_bytes()
    assert "</html>" in (run / "report.html").read_text()


@pytest.mark.parametrize(
    "damage",
    [
        lambda record: [],
        lambda record: {"format": 3, "config": {}},
        lambda record: record | {"format": 1, "config": None},
        lambda record: record | {"data": "gone"},
        lambda record: record | {"ids": {}},
        lambda record: record | {"config": record["config"] | {"gan.width": "wide"}},
    ],
)
def test_a_damaged_record_gives_way_to_its_copy_and_without_one_is_named(config, run, tiny_run, damage):
    (run / "run.json").write_text(json.dumps(damage(json.loads((run / "run.json").read_text()))))
    assert RunFolder(run).config() == RunFolder(tiny_run).config()
    (run / "checkpoints" / "run.json").unlink()
    with pytest.raises(cg.RunError, match=r"run\.json is damaged"):
        cg.train(config, run)
