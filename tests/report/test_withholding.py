"""Nothing that a report writes names a category of a few people, or tells about them."""

import dataclasses

import numpy as np
import pytest
from reports import metrics_of, page_of, rows_under, write_full_report
from stripes import striped_dataset, striped_model, unfitted_model

from causalgan_jax import sheets
from causalgan_jax.data.dataset import Dataset
from causalgan_jax.evaluation.graph_fit.marginals import Weighted, histogram
from causalgan_jax.evaluation.withholding import withheld_codes
from causalgan_jax.labels.kinds import Binary, Categorical, Continuous, Ordinal


def test_rare_categories_are_withheld_with_enough_others_to_hide_their_sum():
    def withheld(counts, rows_each=1):
        column = np.repeat(np.arange(4.0), counts).repeat(rows_each)
        label = Categorical("diagnosis", ("flu", "cold", "rare", "gout"))
        return [label.text(code) for code in withheld_codes(label, column, np.arange(len(column)) // rows_each)]

    assert withheld([500, 300, 1, 40]) == withheld([500, 300, 4, 40], rows_each=30) == ["rare", "gout"]
    assert withheld([500, 30, 2, 3]) == ["cold", "rare", "gout"]
    assert withheld([500, 300, 10, 40]) == []


def test_no_bar_shows_a_few_people_or_an_extreme_value():
    pay = np.random.default_rng(0).lognormal(10, 1, 200).astype(np.float32)
    bars = histogram(Continuous("pay", 0, 1, 0, 1), Weighted.evenly(pay), Weighted.evenly(pay), pay)["histogram"]
    starts, counts = np.array(bars["from"], float), 200 * np.array(bars["data"])
    assert (starts % 1000 == 0).all() and starts[-1] < np.sort(pay)[-10] and counts.sum() == pytest.approx(200, abs=0.1)
    # A run of equal bars stands for one cell.
    assert min(run.sum() for run in np.split(counts, np.flatnonzero(np.diff(counts)) + 1)) > 9.9


def test_do_against_given_neither_observes_nor_lists_a_rare_category(tmp_path):
    labels = (
        Categorical("job", ("astronaut", "baker", "clerk", "driver")),
        Categorical("illness", ("asthma", "cold", "flu", "gout", "zika")),
        Ordinal("stage", ("early", "middle", "late", "terminal")),
        Continuous("titre", 5, 1, 0, 10),
        Binary("transplant"),
    )
    model = unfitted_model("job -> illness -> stage, titre, transplant", labels, None)
    # Each category of a cause makes another illness likely.
    layers = model.controller_params["params"]
    random = np.random.default_rng(0)
    for layer in layers.values():
        layer["kernel"] = random.normal(size=layer["kernel"].shape).astype(np.float32) * 2
    counts = [3, 17, 200, 180], [20, 200, 100, 76, 4], [200, 100, 98, 2], [0, 0, 0, 0, 0, 400], [397, 3]
    columns = [random.permutation(np.repeat(np.arange(len(count)), count)) for count in counts]
    codes = np.stack(columns, 1).astype(np.float32)
    filled = codes.copy()
    codes[6:, 3] = np.nan
    write_full_report(tmp_path, model, Dataset(labels, codes, None, "", {}, completed=filled))

    metrics = metrics_of(tmp_path)
    assert ("illness=gout", "job") in [(entry["setting"], entry["label"]) for entry in metrics["contrasts"]]
    for file in ("report.html", "metrics.json"):
        text = (tmp_path / file).read_text()
        assert "clerk" in text and not [word for word in ("astronaut", "zika", "terminal") if word in text]
    marginals = metrics["graph_check"]["marginals"]
    assert marginals["titre"]["data"] == marginals["transplant"]["data"] == marginals["transplant"]["model"] == {}
    assert "histogram" not in marginals["stage"]
    # The others have a row each, the largest first unless they have an order.
    rows = [" ".join(row) for row in rows_under(page_of(tmp_path), "labels")]
    jobs = ["job", "clerk 50.00%", "driver 45.00%", "2 values withheld"]
    illnesses = ["illness", "cold 50.00%", "flu 25.00%", "gout 19.00%"]
    assert all(row.startswith(words) for words, row in zip(jobs + illnesses, rows, strict=False))


def test_no_picture_is_drawn_for_a_rare_category(tmp_path, monkeypatch):
    # The last site's 200 images are of two patients, none of whom has a. Four patients have b.
    dataset = striped_dataset()
    codes = dataset.codes.copy()
    codes[codes[:, 3] == 2, 0] = 0
    codes[:, 1] = np.arange(600) < 4
    groups = np.where(codes[:, 3] == 2, 600 + np.arange(600) % 2, np.arange(600))
    captions = []

    def recording_captions(rows, texts=(), sheet=sheets.sheet):
        captions.extend(texts)
        return sheet(rows, texts)

    monkeypatch.setattr(sheets, "sheet", recording_captions)
    (tmp_path / "figures").mkdir()
    monkeypatch.setattr("causalgan_jax.training.run_folder.RunFolder._require_usable", lambda *_: None)
    (tmp_path / "figures" / "do_vs_given_b.png").write_bytes(b"from an earlier report")
    write_full_report(tmp_path, striped_model(), dataclasses.replace(dataset, codes=codes, groups=groups))

    written = " ".join([*captions, (tmp_path / "report.html").read_text(), (tmp_path / "metrics.json").read_text()])
    assert "given a=1" in written and "alert(1)" not in written and "given b=" not in written
    assert not (tmp_path / "figures" / "do_vs_given_b.png").exists()
