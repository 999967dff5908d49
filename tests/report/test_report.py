import shutil

import jax
import numpy as np
import pandas as pd
import pytest
from reports import metrics_of, page_of

import causalgan_jax as cg
from causalgan_jax.evaluation.questions import imposed, observed
from causalgan_jax.main import main
from causalgan_jax.report.figures import do_against_given


def test_an_impossible_condition_leaves_only_the_intervention(tiny_model):
    params = jax.tree.map(np.array, tiny_model.controller_params)
    params["params"]["last"]["bias"][0] = -1000
    assert len(do_against_given(tiny_model, 0, 1.0)) == 2
    ((caption, _),) = do_against_given(tiny_model.replace(controller_params=params), 0, 1.0)
    assert "impossible" in caption


def test_do_and_given_show_the_same_pictures_unless_the_label_has_causes(tiny_model):
    def rows(name):
        return [images for _, images in do_against_given(tiny_model, tiny_model.graph.names.index(name), 1.0)]

    np.testing.assert_array_equal(*rows("Male"))
    done, given = rows("Mustache")
    # Given a mustache all are men, so the men's pictures stay and the women's change.
    is_man = imposed(tiny_model, {}, len(done), seed=1, images=False).labels["Male"] == 1
    np.testing.assert_array_equal((done == given).all((1, 2, 3)), is_man)


def test_training_ends_with_a_quick_report(tiny_run):
    metrics = metrics_of(tiny_run)
    assert metrics["form"] == "quick" and "obedience" not in metrics and not (tiny_run / "judge.safetensors").exists()
    # The demo's data follows the demo's graph.
    assert metrics["graph_check"]["claims"] == 11 and metrics["graph_check"]["contradicted"] == []
    assert "No judge was trained" in page_of(tiny_run).text and (tiny_run / "figures" / "graph.png").exists()
    about = " ".join(page_of(tiny_run).find(id="about").text.split())
    assert "Data: builtin:demo" in about and "(vae) has trained for 6 steps" in about


@pytest.mark.slow
def test_a_full_report_needs_no_weights_and_lasts_until_the_run_changes(tiny_run, config, tmp_path, capsys):
    run = shutil.copytree(tiny_run, tmp_path / "run")
    assert main(["evaluate", f"--workdir={run}", "--n=16", f"--dinov2={tmp_path}"]) == 0
    metrics, page = metrics_of(run), page_of(run)
    assert {"obedience", "unseen", "variety", "nearest", "editing"} <= set(metrics) and "realism" not in metrics
    assert "Realism was not measured" in page.text and "Realism was not measured" in capsys.readouterr().err
    (contrast,) = [c for c in metrics["contrasts"] if (c["setting"], c["label"]) == ("Wearing_Lipstick=1", "Male")]
    assert contrast["do"]["1"] == pytest.approx(0.42, abs=0.03) and contrast["given"]["1"] < 0.05
    assert not page.select("script, link") and len(page.select("img")) > 15
    assert "realistic pictures" not in metrics["summary"].partition("doubtful")[0].partition("cannot")[0]

    cg.train(config, run)
    assert metrics_of(run) == metrics
    config.evaluation.judge_steps = 1
    cg.train(config, run)
    quick = metrics_of(run)
    assert quick["form"] == "quick" and "obedience" in quick and "editing" not in quick


def test_a_labels_only_run_is_checked_and_refuses_other_data(config, tmp_path, capsys):
    cause = np.arange(400) % 2
    frame = pd.DataFrame({"<b>x": cause, "y": cause ^ (np.arange(400) % 10 < 2)})
    config.graph, config.gan.steps, config.controller.steps = {"<b>x": [], "y": []}, 0, 100
    cg.train(config, tmp_path, labels=frame)
    assert "<b>x and y" in capsys.readouterr().err
    metrics = cg.evaluate(tmp_path, labels=frame)
    # The two agree in 80% of rows, and in 50% under a graph without the edge.
    assert metrics["graph_check"]["counted_total_variation"] == pytest.approx(0.3)
    assert metrics["graph_check"]["total_variation"] == pytest.approx(0.3, abs=0.02)
    assert metrics == metrics_of(tmp_path) and "<b>x and y" in page_of(tmp_path).text
    page = page_of(tmp_path)
    assert "GAN" not in page.body.text and len(page.select(".verdicts section")) == 2
    assert page.select_one(".summary").text.endswith(
        "cannot be trusted for answers about the labels; it draws no images."
    )
    with pytest.raises(cg.RunError, match="different run"):
        cg.evaluate(tmp_path, labels=frame[:300])


def test_the_conditioned_row_is_evidence_about_causes(tiny_model):
    names = tiny_model.graph.names
    seen = observed(tiny_model, {names.index("Wearing_Lipstick"): 1.0}, 400, seed=0, images=False).labels
    assert len(seen["Male"]) == 400 and seen["Wearing_Lipstick"].all() and seen["Male"].mean() < 0.05
