import contextlib
import http.client
import io
import json
import socket
import sys
import warnings

import numpy as np
import pytest
from bs4 import BeautifulSoup
from known_models import with_rows
from PIL import Image

import causalgan_jax as cg
from causalgan_jax.commands import explore
from causalgan_jax.explorer.distributions import compare, estimate, slider_range
from causalgan_jax.explorer.page import MAX_UPLOAD_BYTES, render_page, render_panels
from causalgan_jax.explorer.progress import describe_unfinished
from causalgan_jax.explorer.python_lines import python_lines
from causalgan_jax.explorer.question import read_question
from causalgan_jax.explorer.server import serving
from causalgan_jax.explorer.view import Explorer
from causalgan_jax.files.paths import as_path
from causalgan_jax.generators.gan.model import Gan
from causalgan_jax.labels.kinds import Binary, Categorical, Continuous, Count, Ordinal
from causalgan_jax.labels.names import canonical
from causalgan_jax.main import main
from causalgan_jax.model.file import write_model


def fields(do=(), given=(), edit=(), known=(), **others):
    """The form as the browser sends it."""
    form = dict(others)
    for mode, values in (("set", do), ("observed", given)):
        for name, value in dict(values).items():
            texts = zip(("from", "to"), value, strict=True) if isinstance(value, tuple) else [("value", value)]
            form |= {f"{role}.{canonical(name)}": text for role, text in [("mode", mode), *texts]}
    for role, values in (("edit", edit), ("known", known)):
        form |= {f"{role}.{canonical(name)}": value for name, value in dict(values).items()}
    return {name: str(value) for name, value in form.items()}


def photograph(width=30, height=40):
    buffer = io.BytesIO()
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)).save(buffer, "PNG")
    return buffer.getvalue()


def run_python(explorer, view):
    names = {}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", cg.CausalGanWarning)
        exec(python_lines(explorer, view), names)
    return names


def compared(labels, left, right):
    """The comparison of two tables, each given as a list of columns."""

    def marginals(columns):
        pairs = zip(labels, columns, strict=True)
        return {label.name: estimate(label, np.asarray(codes, float)) for label, codes in pairs}

    return compare(labels, [marginals(left), marginals(right)])


def fetch(address, path, body=None, **headers):
    with contextlib.closing(http.client.HTTPConnection(address.removeprefix("http://"))) as connection:
        connection.request("GET" if body is None else "POST", path, body, headers)
        with connection.getresponse() as response:
            return response.status, response.headers, response.read()


@pytest.fixture(scope="module")
def faces(tiny_model, tiny_run):
    return Explorer(tiny_model, str(tiny_run))


def test_setting_a_label_leaves_its_cause_and_observing_it_does_not(faces):
    free = faces.view({}).sides["left"].marginals
    left, right = (side.marginals for side in faces.view(fields(do={"Mustache": 1})).sides.values())
    assert left["Male"].mean == free["Male"].mean and left["Mustache"].mean == right["Mustache"].mean == 1
    exact = cg.probability(faces.model, {"Male": 1}, given={"Mustache": 1})
    assert right["Male"].mean == pytest.approx(float(exact), abs=0.012)
    gaps = {each.label.name: each.gap for each in compare(faces.model.labels, [left, right])}
    assert gaps["Male"] > 0 and gaps["Young"] == gaps["Mustache"] == 0


def test_both_sides_list_the_same_categories_and_all_that_differ():
    left, right = np.full(30, 100), np.full(30, 100)
    left[:12] = right[:12] = 500
    left[28], right[29] = 400, 400
    (ward,) = compared([Categorical("ward", tuple(range(30)))], *([np.repeat(range(30), n)] for n in (left, right)))
    assert [row.value for row in ward.rows] == [f"= {code}" for code in (*range(12), 28, 29)] + ["= any of 16 more"]
    assert [row.value for row in ward.rows[-1].members] == [f"= {code}" for code in range(12, 28)]
    assert [row.texts for row in ward.rows if row.gap] == [["4.9%", "1.2%"], ["1.2%", "4.9%"]]
    assert np.sum([row.shares for row in ward.rows], 0) == pytest.approx([1, 1])


def test_a_set_category_comes_first_and_grades_keep_their_order():
    labels = [Categorical("ward", tuple(range(30))), Ordinal("grade", ("low", "mid", "top"))]
    ward, grade = compared(labels, *[[[25] * 4, [0, 1, 2, 2]]] * 2)
    assert [row.value for row in ward.rows] == ["= 25", "= any of 29 more"]
    assert [row.value for row in grade.rows] == ["= low", "= mid", "= top"]


@pytest.mark.parametrize(
    ("label", "expected"),
    [
        (Continuous("date", 2020.5, 0.3, 2020.0, float(np.float32(2020.95))), (2020, 2020.95, 0.01)),
        (Continuous("income", 55_000, 20_000, 1200, 150_000), (2000, 150_000, 1000)),
        (Continuous("strain", 0, 0.001, -0.003, 0.004), (-0.003, 0.004, 0.0001)),
        (Count("visits", 3, 2, 0, 6), (0, 6, 1)),
    ],
)
def test_a_sliders_step_follows_the_labels_range(label, expected):
    assert slider_range(label) == expected


@pytest.mark.parametrize(
    ("high", "text", "number"),
    [(1e5, "55,000", 55_000), (1e5, "-1 234 567.5", -1_234_567.5), (1e5, "55,00", None), (10, "1,250", None)],
)
def test_thousands_may_be_separated_where_a_comma_is_no_decimal_mark(high, text, number):
    question = read_question((Continuous("pay", high / 2, high / 4, 0, high),), fields(do={"pay": text}))
    assert question.do.get("pay") == number and bool(question.problems) == (number is None)


def test_the_labels_that_differ_most_come_first_even_if_only_in_spread():
    labels = [Binary("same"), Binary("little"), Continuous("wider", 5, 2, 0, 10), Binary("much")]
    left = [[0, 1] * 50, [1] * 50 + [0] * 50, [4, 6] * 50, [0] * 100]
    right = [[1, 0] * 50, [1] * 60 + [0] * 40, [1, 9] * 50, [1] * 100]
    order = [(each.label.name, each.gap > 0) for each in compared(labels, left, right)]
    assert order == [("much", True), ("wider", True), ("little", True), ("same", False)]


def test_the_python_lines_reproduce_images_estimates_and_the_counterfactual(faces):
    view = faces.view(fields({"Mustache": 1}, {"Eyeglasses": 1}, {"Male": 0}, source="right", row=5, seed=3))
    names = run_python(faces, view)
    for name, side in view.sides.items():
        np.testing.assert_array_equal(names[name].codes, side.samples.codes)
        np.testing.assert_array_equal(names[name].images, side.samples.images)
        means = {label: marginal.mean for label, marginal in side.marginals.items()}
        assert means == pytest.approx(dict(names[f"{name}_table"].mean()), abs=2e-4)
    np.testing.assert_array_equal(names["after"].codes, view.edit.after.codes)
    np.testing.assert_array_equal(names["after"].images, view.edit.after.images)
    assert "Male: 1 to 0, set" in view.edit.changes


@pytest.mark.parametrize(
    ("fixture", "label", "values"), [("faces", "Male", (0, 1)), ("painted", "cured", ("no", "yes"))]
)
def test_the_python_lines_give_the_saved_photograph_from_any_folder(request, tmp_path, fixture, label, values):
    explorer = request.getfixturevalue(fixture)
    content = photograph(900, 60)
    (tmp_path / "it's me.png").write_bytes(content)
    form = fields(known={label: values[0]}, edit={label: values[1]}, source="photograph", folder=tmp_path)
    form["photograph"] = explorer.keep("it's me.png", content)
    view = explorer.view(form)
    assert f"{label}: {values[0]} to {values[1]}, set" in view.edit.changes and view.edit.preview.size == (800, 53)
    saved = {part: Image.open(io.BytesIO(explorer.file(form, part))) for part in ("before", "after")}
    np.testing.assert_array_equal(saved["before"], Image.open(io.BytesIO(content)))
    np.testing.assert_array_equal(saved["after"], run_python(explorer, view)["edited"])


def test_the_python_lines_reproduce_words_and_open_ranges(clinic, site):
    given = {"dose": (4.5, ""), "visits": (2, 3)}
    view = clinic.view(fields({site.name: site.categories[1]}, given, {"dose": 1.5}))
    assert view.question.given == {"dose": (4.5, None), "visits": (2, 3)}
    names = run_python(clinic, view)
    for name, side in view.sides.items():
        np.testing.assert_allclose(names[name].codes, side.samples.codes, atol=1e-4)
        doses = names[f"{name}_table"]["dose"]
        dose = side.marginals["dose"]
        assert doses.min() >= 4.5 and (dose.mean, dose.std) == pytest.approx((doses.mean(), doses.std()), abs=1e-3)
        assert side.marginals[site.name].shares[1] == 1
        assert np.flatnonzero(side.marginals["visits"].shares).tolist() == [2, 3]
    np.testing.assert_allclose(names["after"].codes, view.edit.after.codes, atol=1e-4)
    assert "4.5 ≤ dose" in render_panels(clinic, view)["comparison"]


def test_a_new_combination_of_labels_compiles_nothing(faces, compilations):
    faces.warm_up()
    compilations.clear()
    view = faces.view(fields({"Smiling": 0}, {"Wearing_Lipstick": 1}, {"Young": 1}, row=7, seed=9))
    assert view.edit.changes and not compilations


@pytest.mark.parametrize(
    ("form", "name", "words"),
    [
        (fields(do={"dose": "2..3"}), "value.dose", "Enter a number, such as 5."),
        (fields(do={"dose": "nan"}), "value.dose", "Enter a number"),
        (fields(given={"dose": (3, 2)}), "to.dose", "below the lower one"),
        (fields(edit={"cured": "maybe"}), "edit.cured", "from the list"),
        (fields(edit={"visits": 1.5}), "edit.visits", "a whole number"),
        (fields(seed=-1), "seed", "a whole number"),
        (fields(row=24), "row", "from 0 to 23"),
    ],
)
def test_a_bad_value_is_marked_at_its_field_and_the_rest_is_answered(clinic, form, name, words):
    view = clinic.view(form | fields(do={"grade": "top"}))
    assert list(view.question.problems) == [name] and words in view.question.problems[name]
    assert (view.sides["left"].do, view.sides["left"].given) == ({"grade": "top"}, {}) and view.edit.after is not None


def test_counts_grades_and_many_categories_get_fitting_controls(clinic):
    page = BeautifulSoup(render_page(clinic), "html.parser")
    assert page.select_one("[data-for='edit.visits']")["step"] == "1" and page.select("select[name='from.grade']")
    assert len(page.select("select[name='value.ward'] option")) == 25
    assert read_question(clinic.model.labels, fields(given={"grade": ("mid", "")})).given == {"grade": ("mid", None)}


def test_what_cannot_be_observed_can_still_be_set_and_keeps_its_warning(clinic):
    for _ in range(2):
        view = clinic.view(fields(do={"dose": 1e4}, source="right"))
        left, right = view.sides.values()
        assert left.marginals["dose"].mean == 1e4 and "extrapolation" in left.messages[0].text
        assert right.messages[0].level == "error" and "no samples" in view.edit.messages[0].text
    assert "right" not in run_python(clinic, view)
    assert "impossible" in render_panels(clinic, view)["comparison"]


def test_a_warning_about_thin_data_stands_beside_its_side(clinic, site):
    rows = clinic.view(fields(given={site.name: "east"})).sides["left"].samples.codes
    explorer = Explorer(with_rows(clinic.model, np.repeat(rows, 20, 0)), "")
    page = BeautifulSoup(
        render_panels(explorer, explorer.view(fields(do={site.name: "west"})))["comparison"], "html.parser"
    )
    assert "west" in page.select_one("#left .warning").text


def test_a_photograph_is_encoded_once_for_all_its_counterfactuals(painted, monkeypatch):
    def counted(*arguments, **options):
        calls.append(arguments[2])
        return cg.encode(*arguments, **options)

    calls = []
    ticket = painted.keep("me.png", photograph())
    monkeypatch.setattr("causalgan_jax.explorer.view.encode", counted)
    for cured, dose in (("no", 1), ("no", 2), ("yes", 2)):
        form = fields(known={"cured": cured}, edit={"dose": dose}, source="photograph", photograph=ticket)
        assert painted.view(form).edit.after.to_dataframe()["dose"][0] == dose
    assert calls == [{"cured": "no"}, {"cured": "yes"}]


def test_a_blank_difference_map_says_so(painted):
    panels = [
        render_panels(painted, painted.view(fields(do={"cured": "no"}, edit={"cured": value})))["counterfactual"]
        for value in ("no", "yes")
    ]
    assert ["no pixel has changed" in panel for panel in panels] == [True, False]


def test_saving_a_photograph_that_is_gone_says_so(painted):
    with pytest.raises(cg.QueryError, match="holds no photograph"):
        painted.file(fields(source="photograph", photograph="gone"), "after")
    with pytest.raises(cg.DataError, match="in the format HEIC"):
        painted.keep("me.heic", b"")


def test_the_page_says_how_far_an_unfinished_run_has_come(tiny_run, tiny_model, clinic, tmp_path):
    assert describe_unfinished(str(tiny_run)) == describe_unfinished(clinic.workdir) == ""
    record = json.loads((tiny_run / "run.json").read_text())
    record["config"]["gan.network"] = "dcgan"  # which has a separate encoder
    (tmp_path / "run.json").write_text(json.dumps(record))
    steps = record["config"]["gan.steps"]
    for step, words in ((0, "labels alone"), (1, f"step 1 of {steps}"), (steps, "encoder is still to be trained")):
        write_model(tiny_model, as_path(tmp_path), {"reached": [step, False]})
        assert words in render_page(Explorer(tiny_model, "", describe_unfinished(str(tmp_path))))


def test_a_model_that_cannot_encode_offers_no_upload(faces):
    drawing = Explorer(faces.model.replace(image_model=Gan(faces.model.image_model.generator)), "")
    assert 'type="file"' in render_page(faces) and 'type="file"' not in render_page(drawing)
    with pytest.raises(cg.DataError, match="no encoder"):
        drawing.keep("me.png", photograph())


def test_only_the_page_is_served_and_only_to_itself(painted):
    with serving(painted, 0) as address:
        status, headers, _ = fetch(address, "/")
        assert status == 200 and headers["content-security-policy"].startswith("default-src 'self';")
        assert fetch(address, "/static/script.js")[0] == 200
        for path in (f"/static/{__file__}", "/static/../server.py", "/static/..%2Fserver.py"):
            assert fetch(address, path)[0] == 404
        assert fetch(address, "/", host="elsewhere.invalid")[0] == 403
        assert fetch(address, "/upload", b"a", origin="http://elsewhere.invalid")[0] == 403
        assert fetch(address, "/upload", b"", **{"content-length": MAX_UPLOAD_BYTES + 1})[0] == 413
        assert fetch(address, "/upload", b"", **{"transfer-encoding": "chunked"})[0] == 411
        assert fetch(address, "/save/weights", b"")[0] == 400
        status, _, words = fetch(address, "/upload", photograph()[:200])
        assert status == 400 and b"damaged" in words


def test_the_command_serves_a_users_own_image_model(painted, capsys, monkeypatch):
    def visit_and_stop(_):
        address = capsys.readouterr().out.split("Open ")[1].split()[0]
        answers.append(fetch(address, "/answer", b"edit.cured=yes")[2].decode())
        raise KeyboardInterrupt

    answers = []
    monkeypatch.setattr(explore, "sleep", visit_and_stop)
    assert main(["explore", f"--workdir={painted.workdir}", "--image_model=own_painter:Painter", "--port=0"]) == 130
    assert "Sample 23" in answers[0] and "image_models=[own_painter.Painter]" in answers[0]


def test_a_port_that_cannot_be_used_is_one_line(clinic, capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for port in (taken.getsockname()[1], 70_000):
            assert main(["explore", f"--workdir={clinic.workdir}", f"--port={port}"]) == 1
            (line,) = capsys.readouterr().err.splitlines()
            assert f"Port {port}" in line and "--port" in line


def test_a_missing_extra_is_one_line(clinic, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    assert main(["explore", f"--workdir={clinic.workdir}"]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert "causalgan-jax[explore]" in line
