"""The full report on a model that is right by construction: what it says, what it holds, and how browsers show it."""

import base64
import copy
import datetime
import functools
import io
import os
import re
import unicodedata

import numpy as np
import pandas as pd
import pypdf
import pytest
from browsers import browser  # noqa: F401
from PIL import Image
from reports import metrics_of, page_of, rows_under, write_full_report
from stripes import HOSTILE, striped_dataset, striped_model

from causalgan_jax.report import summary
from causalgan_jax.report.verdicts import verdicts


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_full_report(tmp_path_factory.mktemp("report"), striped_model(), striped_dataset())


@pytest.fixture
def metrics(folder):
    return metrics_of(folder)


def levels(metrics):
    return {verdict["name"]: verdict["level"] for verdict in verdicts(metrics)}


def actions(metrics):
    return {verdict["name"]: verdict["action"] for verdict in verdicts(metrics)}


def test_a_perfect_generator_is_good_in_every_image_measure(metrics):
    assert set(list(levels(metrics).values())[2:]) == {"good"}
    realism = metrics["realism"]
    assert (realism["images"], realism["side"], metrics["missing"], metrics["contrasts"]) == (300, 28, [], [])
    assert realism["generated"]["frechet_distance"] == pytest.approx(realism["real"]["frechet_distance"], rel=0.4)
    assert metrics["second_judge"]["obedience"]["labels"]["dose"]["real"] < 1
    # Its controller is not fitted, and its graph claims nothing that is false.
    assert metrics["summary"].startswith("This model can be trusted for pictures that show their labels, for unseen")
    assert metrics["summary"].endswith("; it cannot be trusted for answers about the labels.")


@pytest.mark.parametrize(
    ("path", "value", "changed"),
    [
        ("realism generated recall", 0, {"realism": "bad"}),
        ("second_judge obedience labels a skill", 0.3, {"obedience": "doubtful"}),
        ("second_judge unseen combinations 0 seen", 0.34, {"unseen": "bad"}),
        ("second_judge locality labels b seen", 0.3, {"locality": "doubtful"}),
        ("second_judge editing labels b skill", 0, {"editing": "doubtful"}),
        ("second_judge obedience labels a", {"measure": "agreement", "skill": 0, "skill_real": 0.1}, {}),
        ("editing others_changed", 0.4, {"editing": "bad"}),
        ("editing realism generated precision", 0, {"editing": "bad"}),
        ("transfer labels b skill", 0.2, {"transfer": "doubtful"}),
        ("judge held_out_from_gan", False, {"editing": "doubtful", "transfer": "doubtful"}),
    ],
)
def test_one_poor_figure_spoils_its_verdict_and_the_opening_sentence(metrics, path, value, changed):
    spoiled = place = copy.deepcopy(metrics)
    *steps, last = path.split()
    for step in steps:
        place = place[int(step) if step.isdigit() else step]
    place[last] = value
    assert dict(levels(spoiled).items() - levels(metrics).items()) == changed
    assert all(actions(spoiled)[name] for name in changed)
    trusted = summary.summary(spoiled | {"verdicts": verdicts(spoiled)}).split(";")[0]
    for use, names in list(summary.USES.items())[1:]:
        assert (use in trusted) == set(names).isdisjoint(changed)


@pytest.mark.parametrize(
    ("score", "level"),
    [
        ({"gain": 0.5, "fitted_gain": 0.52, "coverage": 0.89}, "good"),
        ({"gain": 0.5, "fitted_gain": 0.52, "coverage": 0.48}, "bad"),
        ({"gain": -0.3, "fitted_gain": 0.6, "coverage": None}, "bad"),
        (None, "doubtful"),
    ],
)
def test_a_fit_that_matches_its_table_is_judged_on_unseen_rows(metrics, score, level):
    check = metrics["graph_check"] | {"sparse": True, "held_out": {"b": score and score | {"rows": 600}}}
    check["marginals"] = {"a": check["marginals"]["a"]}
    assert levels(metrics | {"graph_check": check})["labels"] == level


@pytest.mark.parametrize(
    ("distances", "helps", "words"),
    [
        ([0.3], None, "too short"),
        ([0.3, 0.2, 0.15, 0.1], True, "from 0.200 to 0.100"),
        ([0.3, 0.1, 0.1, 0.098], False, "little"),
        ([0.3, 0.1, 0.2, 0.2], False, "worse"),
    ],
)
def test_more_training_is_advised_by_the_curves(distances, helps, words):
    monitor = pd.DataFrame({"step": 1000 * np.arange(1, len(distances) + 1), "distance": distances, "obedience": 1})
    answer = summary.more_training({"has_images": True}, monitor)
    assert answer["helps"] is helps and words in answer["finding"]
    monitor.step = 1000 + monitor.index  # as after extending a run by a step at a time
    assert summary.more_training({"has_images": True}, monitor)["helps"] is None


def test_a_rough_judge_of_a_number_is_not_asked_to_see_it_exactly(metrics):
    second = metrics["second_judge"]
    second["locality"]["labels"]["dose"]["seen"] = 0
    assert levels(metrics)["locality"] == "doubtful"
    second["obedience"]["labels"]["dose"]["skill_real"] = 0.6
    assert levels(metrics)["locality"] == "good"


def test_training_on_is_not_advised_once_the_curves_have_levelled_off(metrics):
    metrics["realism"]["generated"]["recall"] = 0
    advised = [actions(metrics | {"more_training": {"helps": helps}})["realism"] for helps in (True, False)]
    assert advised == ["train_on", "widen"]


def test_poor_edits_call_for_training_the_network_that_edits(metrics):
    metrics["editing"]["others_changed"] = 0.4
    assert actions(metrics)["editing"] == "train_on"
    metrics["run"]["generator_edits"] = False
    # The monitor's curves are the generator's, and say nothing of the editor.
    assert actions(metrics | {"more_training": {"helps": False}})["editing"] == "train_editor"


def test_real_examples_of_an_unseen_pair_are_asked_for_only_once_pictures_obey(metrics):
    metrics["unseen"]["combinations"][0]["seen"] = 0.5
    assert actions(metrics)["unseen"] == "change_images"
    metrics["obedience"]["labels"]["a"]["skill"] = 0.4
    assert actions(metrics)["unseen"] == "train_on"


def test_edits_that_are_seen_about_as_often_as_a_coin_would_are_bad(metrics):
    for entry in metrics["locality"]["labels"].values():
        entry.update(seen=0.56, seen_in_control=0.44)
    assert levels(metrics)["locality"] == "bad"


def test_a_short_run_is_told_to_train_on_only_if_its_pictures_fall_short(metrics):
    assert metrics["more_training"]["finding"].startswith("Nothing calls for it")
    assert not metrics["more_training"]["action"]
    metrics["realism"]["generated"]["recall"] = 0
    assert summary.in_view_of_verdicts(metrics | {"verdicts": verdicts(metrics)})["action"] == "train_on"


def test_the_page_says_what_it_describes_and_links_to_every_section(folder):
    page = page_of(folder)
    about = page.find(id="about").text
    written = datetime.date.fromisoformat(re.search(r"\d{4}-\d\d-\d\d", about)[0])
    assert 0 <= (datetime.date.today() - written).days <= 1
    assert "stripes.csv, with 600 rows" in about and "1,200 steps" in about
    assert "someone" not in str(page) and str(folder) not in str(page)
    assert [link["href"] for link in page.select("nav a")] == [f"#{heading['id']}" for heading in page.select("h2")]
    for link in page.select("[href]"):
        file, _, place = link["href"].partition("#")
        assert page_of(folder, file or "report.html").find(id=place)


@pytest.mark.parametrize("section", ["obedience", "editing"])
def test_a_card_and_its_table_give_the_same_figure(folder, metrics, section):
    (finding,) = [verdict["finding"] for verdict in metrics["verdicts"] if verdict["name"] == section]
    label, skill = re.search(r"worst is (\w+), at (\d\.\d\d)", finding).groups()
    (row,) = [row for row in rows_under(page_of(folder), section) if row[0] == label]
    assert skill == min(row[1], row[3]) != "1.00"


def test_a_perfect_editor_leaves_none_of_the_real_effect(folder, metrics):
    effect = metrics["real_effect"]
    assert effect["left"] < 0.03 and effect["unseen"]["combinations"]["a=0 with b=1"]["left"] < 0.03
    rows = rows_under(page_of(folder), "effect")
    assert [row[0] for row in rows] == ["a", "b", "dose", "site", "mean"]
    assert [float(row[3]) for row in rows] == pytest.approx([1] * 5, abs=0.03)


@functools.cache
def bottom_rows():
    """Each real image has its own, and a sheet enlarges it four times."""
    return [row.repeat(4).tobytes() for row in striped_dataset().images.pixels[:, -1, :, 0]]


def real_images_in(image):
    pixels = np.asarray(image.convert("L")).tobytes()
    return sum(row in pixels for row in bottom_rows())


def test_real_images_are_only_on_the_private_page(folder):
    def counts(file):
        sources = [img["src"].partition(",") for img in page_of(folder, file).select("img:not(.graph img)")]
        assert {start for start, _, _ in sources} == {"data:image/png;base64"}
        return [real_images_in(Image.open(io.BytesIO(base64.b64decode(content)))) for _, _, content in sources]

    assert set(counts("report.html")) == {0} and sum(counts("private/real_images.html")) > 50
    assert os.stat(folder / "private").st_mode & 0o77 == 0


def test_the_page_in_a_browser(browser, folder):  # noqa: F811
    browser.driver.get((folder / "report.html").as_uri())
    assert browser.run("return [...document.images].every(image => image.naturalWidth)")
    assert HOSTILE in browser.find("body").text and not browser.find_all("script")
    assert browser.find(".summary").text.startswith("This model") and len(browser.find_all(".verdicts section")) == 9
    for width in (390, 1400):
        browser.resize(width, 800)
        assert not browser.scrolls_sideways()
    browser.find("a[href$='.html#editing']").click()
    browser.wait_for("This page shows real images", "body")


def test_the_report_printed_from_the_run_folder(browser, folder):  # noqa: F811
    browser.driver.get((folder / "report.html").as_uri())
    colours = browser.run(
        "return ['good', 'bad'].map(name => getComputedStyle(document.querySelector(`.${name} .level`)).color)"
    )
    pages = pypdf.PdfReader(io.BytesIO(browser.printed())).pages
    inks = set()
    right_edges = []

    def note(operator, operands, matrix, _):
        if operator == b"rg":
            inks.add("rgb({}, {}, {})".format(*(round(255 * float(part)) for part in operands)))
        if operator == b"Do":
            right_edges.append(matrix[0] + matrix[4])

    text = "".join("".join(page.extract_text(visitor_operand_before=note).split()) for page in pages)
    text = unicodedata.normalize("NFKC", text).replace("✗", "")  # without ligatures, and the style sheet's sign
    for row in page_of(folder).select("table tr"):
        assert "".join(row.text.split()) in text
    assert len(right_edges) >= len(page_of(folder).select("img:not(.graph img)"))  # a browser may count the graph
    assert max(right_edges) < pages[0].mediabox.width - 36  # half an inch
    assert len(set(colours)) == 2 and set(colours) <= inks
    assert not any(real_images_in(image.image) for page in pages for image in page.images)
    # The same search does find them where they are.
    browser.driver.get((folder / "private" / "real_images.html").as_uri())
    first = pypdf.PdfReader(io.BytesIO(browser.printed())).pages[0]
    assert any(real_images_in(image.image) for image in first.images)
