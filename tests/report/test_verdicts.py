"""The verdicts on a model that is right by construction, and on ones that are bad on purpose."""

import shutil

import jax
import numpy as np
import pandas as pd
import pytest
from known_models import fitted
from reports import metrics_of, page_of

import causalgan_jax as cg
from causalgan_jax.data.dataset import Dataset, Images
from causalgan_jax.evaluation.images.monitor import Monitor
from causalgan_jax.evaluation.measures import measure_quickly
from causalgan_jax.queries import rendering
from causalgan_jax.report.verdicts import verdicts
from causalgan_jax.training.run_folder import RunFolder


def painted(noise, codes, *, spill=0, varied=1):
    """Each label lights a pixel of the first row, above a background that the noise decides."""
    noise, codes = np.asarray(noise), np.asarray(codes)
    background = 128 + varied * 30 * noise[:, :16, None] + spill * codes.sum(1)[:, None, None]
    pixels = np.broadcast_to(background[..., None], (len(codes), 16, 16, 3)).clip(0, 255).astype(np.uint8)
    pixels[:, 0, : codes.shape[1]] = 255 * codes[..., None]
    return pixels


class Judge:
    steps = 1

    def __init__(self, is_blind):
        self.is_blind = is_blind

    def read(self, pixels):
        seen = np.asarray(pixels)[:, 0, :6, 0] > 127
        return (np.random.default_rng(0).permutation(seen) if self.is_blind else seen).astype(np.float32)


@pytest.fixture(scope="module")
def dataset(tiny_model):
    codes = np.asarray(cg.sample(tiny_model, n=2000, key=jax.random.key(0), images=False).codes)
    pixels = painted(np.random.default_rng(0).normal(size=(2000, 16)), codes)
    return Dataset(tiny_model.labels, codes, Images(pixels, np.arange(2000), np.arange(2000) < 500, ""), "", {})


def levels(metrics):
    return {verdict["name"]: verdict["level"] for verdict in verdicts(metrics)[:6]}


@pytest.mark.parametrize(
    ("fault", "changed"),
    [
        ("none", {}),
        ("collapsed", {"variety": "bad"}),
        ("copying", {"variety": "bad", "locality": "bad"}),
        ("spilling", {"locality": "bad"}),
        ("blind judge", dict.fromkeys(["obedience", "unseen", "locality"], "not measured")),
    ],
)
def test_each_fault_spoils_its_own_verdict(tiny_model, tiny_run, dataset, monkeypatch, fault, changed):
    def render(model, noise, codes, origin=None):
        if fault != "copying":
            return painted(noise, codes, spill=8 * (fault == "spilling"), varied=fault != "collapsed")
        training_codes = dataset.codes[500:]
        chosen = []
        for row, pick in zip(np.asarray(codes), np.abs(noise[:, 0]) * 999, strict=True):
            apart = np.abs(training_codes - row).sum(1)
            alike = np.flatnonzero(apart == apart.min())
            chosen.append(500 + alike[int(pick) % len(alike)])
        pixels = np.array(dataset.images.pixels[chosen])
        pixels[:, 0, :6] = painted(noise, codes)[:, 0, :6]
        return pixels

    monkeypatch.setattr(rendering, "draw_images", render)
    findings = measure_quickly(tiny_model, dataset, Judge(fault == "blind judge"), flip=False).findings
    metrics = metrics_of(tiny_run) | {name: finding.numbers for name, finding in findings.items()}
    assert {name: level for name, level in levels(metrics).items() if level != "good"} == changed


def test_a_few_steps_of_training_are_not_good(config, tiny_run, tmp_path):
    assert list(levels(metrics_of(tiny_run)).values())[2:] == ["not measured"] * 4
    config.evaluation.judge_steps = 300
    run = shutil.copytree(tiny_run, tmp_path / "run")
    cg.train(config, run)
    level = levels(metrics_of(run))
    assert level["obedience"] == "bad" and "good" not in (level["unseen"], level["locality"], level["variety"])


def test_a_wrong_graph_is_bad_and_a_count_gets_a_histogram(tmp_path):
    rng = np.random.default_rng(0)
    a = rng.random(2000) < 0.9
    table = pd.DataFrame({"a": a, "b": a ^ (rng.random(2000) < 0.1), "visits": rng.poisson(9, 2000)})
    fitted(table, "a, b, visits", tmp_path)
    page = page_of(tmp_path)
    assert [level.text for level in page.select(".verdicts .level")] == ["bad", "doubtful"]
    assert "between a and b" in page.select_one(".verdicts").text
    assert page.select_one(".shapes figcaption").text == "visits" and len(page.select(".shapes rect")) > 10


def test_the_monitor_keeps_the_best_model_and_warns_of_a_collapse(tiny_model, tiny_run, dataset, tmp_path, monkeypatch):
    run = RunFolder(shutil.copytree(tiny_run, tmp_path / "run"))
    (run.logs / "monitor.csv").unlink()
    monitor = Monitor(dataset, run)

    def watch(step, varied, is_last=False):
        monkeypatch.setattr(rendering, "draw_images", lambda model, noise, codes: painted(noise, codes, varied=varied))
        monitor.watch(tiny_model.replace(crop=step), step, is_last)()

    for step, varied in ((1000, 0.6), (2000, 1), (2500, 0), (3000, 2), (4000, 2)):
        watch(step, varied)
    with pytest.warns(cg.CausalGanWarning, match="getting worse"):
        watch(5000, 2)
    with pytest.warns(cg.CausalGanWarning, match="collapsed.*step 2,000"):
        watch(6000, 0)
    history = pd.read_csv(run.logs / "monitor.csv")
    assert cg.load(run.path / "best").crop == 2000 and history.obedience.min() > 0.95
    assert history.variety.tolist() == pytest.approx([0.6, 1, 2, 2, 2, 0], rel=0.15, abs=0.1)
    watch(6001, 1, is_last=True)
    assert pd.read_csv(run.logs / "monitor.csv").step.iloc[-1] == 6001
