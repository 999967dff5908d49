"""Each piece of advice is followed as it is written, to a new verdict."""

import json
import shutil
import typing

import numpy as np
import pandas as pd
import pytest
from reports import commands_in, metrics_of, page_of
from stripes import unfitted_model

import causalgan_jax as cg
from causalgan_jax.labels.kinds import Binary, Continuous
from causalgan_jax.main import main
from causalgan_jax.report.advice import Adviser
from causalgan_jax.report.scripts import Commands
from causalgan_jax.report.verdicts.verdict import Action
from causalgan_jax.training.run_folder import RunFolder

LABELS_ALONE = {"add_edge", "add_rows", "refit"}


def copied_labels(rows):
    """The second agrees with the first in 80% of the rows."""
    first = np.arange(rows) % 2
    return pd.DataFrame({"it's": first, "喫煙": first ^ (np.arange(rows) % 10 < 2)})


def train_labels(table, graph, run, *flags):
    table.to_csv(run.parent / "table.csv", index=False)
    settings = [f"--config.data.labels={run.parent / 'table.csv'}", f"--config.graph={graph}", "--config.gan.steps=0"]
    assert main(["--config=custom", f"--workdir={run}", *settings, "--config.controller.steps=100", *flags]) == 0


def follow(lines, run, cheaper=lambda words: words):
    """Returns the folder of the new report."""
    for words in commands_in(lines, run):
        assert main(cheaper(words)) == 0
    return run.parent / next(word for word in words if word.startswith("--workdir=")).partition("=")[2]


def levels(run):
    return {verdict["name"]: verdict["level"] for verdict in metrics_of(run)["verdicts"]}


def adviser_of(run):
    folder = RunFolder(run)
    return Adviser(folder, folder.config(), cg.load(run), metrics_of(run), Commands(is_remote=False))


def test_the_user_chooses_how_to_mend_a_graph_and_each_choice_gets_its_verdicts(tmp_path):
    train_labels(copied_labels(600), "it's, 喫煙", run := tmp_path / "my $run")
    assert levels(run)["graph"] == "bad"
    choices = {caption.text: caption.find_next("pre").text for caption in page_of(run).select("#add_edge .choice")}
    mended = {caption: follow(lines, run) for caption, lines in choices.items()}
    assert {caption: cg.load(folder).graph.to_setting() for caption, folder in mended.items()} == {
        "If it's causes 喫煙:": {"it's": [], "喫煙": ["it's"]},
        "If 喫煙 causes it's:": {"it's": ["喫煙"], "喫煙": []},
        "If something unmeasured causes both it's and 喫煙:": {"it's": [], "喫煙": [], "<->": [["it's", "喫煙"]]},
    }
    for folder in mended.values():
        assert levels(folder)["labels"] == "good" and main(["evaluate", f"--workdir={folder}"]) == 0
    assert "hidden common cause of it's and 喫煙" in page_of(folder).select_one(".verdicts section").text


def test_no_choice_makes_a_cycle_or_a_hidden_cause_that_cannot_be_fitted(config, tmp_path):
    model = unfitted_model("a -> b -> c", (Binary("a"), Binary("b"), Continuous("c", 0, 1, -3, 3)), None)
    metrics = {"graph_check": {"contradicted": [{"first": "a", "second": "c"}]}}
    advice = Adviser(RunFolder(tmp_path), config, model, metrics, Commands(is_remote=False)).add_edge()
    assert list(advice.choices) == ["If a causes c"]


def test_more_rows_and_another_fit_get_new_verdicts(tmp_path):
    train_labels(copied_labels(100), "it's -> 喫煙", run := tmp_path / "run")
    assert levels(run)["labels"] == "doubtful"
    copied_labels(600).to_csv(tmp_path / "table.csv", index=False)
    assert levels(follow(page_of(run).select_one("#add_rows pre").text, run))["labels"] == "good"
    refitted = follow(adviser_of(run).refit().choices[""], run)
    assert levels(refitted)["labels"] == "good" and RunFolder(refitted).config().controller.steps == 400


def test_a_run_on_a_table_in_memory_is_advised_in_python(config, tmp_path):
    table = copied_labels(600)
    config.graph, config.gan.steps, config.controller.steps = "it's, 喫煙", 0, 100
    cg.train(config, run := tmp_path / "run", labels=table)
    assert "a table in memory" in page_of(run).find(id="about").text
    exec(page_of(run).select("#add_edge pre")[1].text, {"cg": cg, "config": config, "workdir": run, "labels": table})
    assert cg.load(tmp_path / "run-edge-2").graph.edges() == [("喫煙", "it's")]
    assert levels(tmp_path / "run-edge-2")["labels"] == "good"


def test_the_tiny_runs_only_advice_is_the_full_evaluation(tiny_run):
    assert [commands_in(lines.text, tiny_run) for lines in page_of(tiny_run).select("pre")] == [
        [["evaluate", f"--workdir={tiny_run}"]]
    ]


def in_few_steps(words):
    """Thousands of steps become eight, which is still more than the tiny run had. Nothing is downloaded."""
    if words[0] == "evaluate":
        return [*words, "--n=16", "--dinov2=/no/weights"]
    pairs = (word.partition("=") for word in words)
    return [f"{flag}={min(int(value), 8) if flag.endswith('steps') else value}" for flag, _, value in pairs]


@pytest.mark.slow
@pytest.mark.parametrize("action", sorted(set(typing.get_args(Action)) - LABELS_ALONE - {"train_editor"}))
def test_advice_on_pictures_ends_in_a_report_on_what_it_changed(tiny_run, tmp_path, action):
    run = shutil.copytree(tiny_run, tmp_path / "run")
    # From these, the advice leads to the tiny run's own settings, whose programs are compiled already.
    record = json.loads((run / "run.json").read_text())
    record["config"] |= {"widen": {"gan.width": 2}, "restart_from_best": {"gan.learning_rate": 0.018}}.get(action, {})
    (run / "run.json").write_text(json.dumps(record))
    adviser = adviser_of(run)
    adviser.metrics["judge"] = {"steps": 1}
    after = follow(getattr(adviser, action)().choices[""], run, in_few_steps)
    metrics, config = metrics_of(after), RunFolder(after).config()
    assert {
        "evaluate": lambda: levels(after)["variety"] != "not measured",
        "train_on": lambda: metrics["run"]["gan_steps"] == 8,
        "train_judge": lambda: metrics["judge"]["steps"] == 8,
        "widen": lambda: config.gan.width == 4,
        "restart_from_best": lambda: config.gan.init_from == str(run / "best") and config.gan.learning_rate < 0.018,
        "change_images": lambda: metrics["run"]["gan_steps"] == 6,
    }[action]()
    assert (after == run) == (action in ("evaluate", "train_on", "train_judge"))


@pytest.mark.slow
def test_the_advice_on_edits_trains_the_editor_and_leaves_the_generator(config, tmp_path):
    config.gan.network = "dcgan"
    config.encoder.update(network="vae", steps=2)
    before = cg.train(config, run := tmp_path / "run")
    assert not metrics_of(run)["run"]["generator_edits"]
    follow(adviser_of(run).train_editor().choices[""], run, in_few_steps)
    metrics = metrics_of(run)
    assert (metrics["run"]["gan_steps"], metrics["run"]["editor_steps"]) == (6, 8) and "editing" in metrics
    assert cg.load(run).fingerprints[1] != before.fingerprints[1]


@pytest.mark.slow
def test_a_mended_graph_gets_pictures_from_the_old_generator(config, tmp_path, capsys):
    config.graph = "Male -> Mustache, Male -> Smiling, Young -> Eyeglasses, Wearing_Lipstick"
    cg.train(config, run := tmp_path / "run")
    first, *_, pictures = (lines.text for lines in page_of(run).select("#add_edge pre"))
    assert levels(follow(first, run))["graph"] == "good"
    after = follow(first.replace("--config.gan.steps=0", pictures), run)
    assert metrics_of(after)["has_images"] and f"Starting from {run}." in capsys.readouterr().err
