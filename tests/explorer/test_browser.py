"""The page as a user meets it, in Chromium and in Firefox."""

# ruff: noqa: F811

import base64
import io
import threading
import urllib.parse
import zipfile

import numpy as np
import pandas as pd
import pytest
from browsers import browser  # noqa: F401
from PIL import Image
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.select import Select

from causalgan_jax.explorer import server
from causalgan_jax.explorer.page import MAX_UPLOAD_BYTES
from causalgan_jax.explorer.view import CACHED_UPLOADS, Explorer
from causalgan_jax.labels.names import canonical

PHOTO = np.random.default_rng(0).integers(0, 128, (48, 48, 3), np.uint8)


class Page:
    def __init__(self, browser, folder):
        self.browser = browser
        self.folder = folder
        self.find = browser.find
        self.wait_for = browser.wait_for

    def visit(self, address, question=(), width=720):
        self.browser.resize(width, 600)
        self.browser.driver.get(f"{address}/#{urllib.parse.urlencode(question)}")
        self.settle()

    def settle(self):
        self.browser.wait_until(lambda: self.browser.run("return !!document.querySelector('[data-state=current]')"))

    def field(self, name):
        return self.find(f"[name='{name}']")

    def value(self, name):
        return self.field(name).get_property("value")

    def select(self, name, value):
        Select(self.field(name)).select_by_value(value)
        self.settle()

    def press(self, *keys):
        ActionChains(self.browser.driver).send_keys(*keys).perform()

    def focused(self):
        return self.browser.run("return document.activeElement.name || document.activeElement.id")

    def texts(self, selector):
        """Of the elements that are laid out."""
        elements = "[...document.querySelectorAll(arguments[0])].filter((each) => each.offsetParent)"
        return self.browser.run(f"return {elements}.map((each) => each.textContent.trim())", selector)

    def upload(self, name, content=None):
        if content is None:
            Image.fromarray(PHOTO).save(self.folder / name)
        else:
            (self.folder / name).write_bytes(content)
        self.find("[type=file]").send_keys(str(self.folder / name))

    def picture(self, selector):
        encoded = self.find(selector).get_dom_attribute("src").partition(",")[2]
        return np.asarray(Image.open(io.BytesIO(base64.b64decode(encoded))))

    def saved(self, button, name):
        path = self.browser.downloads / name
        self.find(button).click()
        self.browser.wait_until(lambda: path.exists() and path.stat().st_size)
        return io.BytesIO(path.read_bytes())


@pytest.fixture
def page(browser, tmp_path):
    yield Page(browser, tmp_path)
    browser.driver.get("about:blank")  # or the page would go on calling its port


def test_words_and_many_labels_on_a_narrow_screen(page, clinic, site):
    with server.serving(clinic, 0) as address:
        page.visit(address, width=390)
        page.find("#question [type=search]").send_keys("N A")
        assert page.texts("#question .list .name") == ["sign_a"]
        page.find("#question [type=search]").send_keys(Keys.BACKSPACE * 3, "cur")
        page.find("label.set:has([name='mode.cured'])").click()
        page.wait_for("do(cured = yes)", "#left")
        assert "from dose to cured is cut" in page.find("#graph img").get_attribute("alt")

        rows = page.texts("#distributions [scope=row]")
        assert {f"{site.name} = {value}" for value in site.categories} < set(rows)
        differing = page.texts("#distributions tbody:has(.differs) [scope=row]")
        assert differing and rows[: len(differing)] == differing and "sign_a = 1" in rows[len(differing) :]
        cut_short = "return [...document.querySelectorAll('th, .name')].some((e) => e.scrollWidth > e.clientWidth + 1)"
        assert not page.browser.run(cut_short) and not page.browser.scrolls_sideways()
        assert page.find(".set .bar i").rect == page.browser.find_all(".set .bar")[0].rect

        page.find("#left-23").click()
        page.wait_for("before = left[23]", "#python")
        assert page.find("#left .rows").get_property("scrollTop") > 0 and page.texts(".chosen button") == ["23"]
        page.select("edit.grade", next(value for value in ("low", "top") if value not in page.find(".chosen").text))
        assert page.texts(".changes td")[0] == "grade"
        assert not page.browser.find_all("u, strong, [type=file]")


def test_the_question_is_kept_in_the_address(page, clinic, site):
    name = canonical(site.name)
    with server.serving(clinic, 0) as address:
        page.visit(address, {f"mode.{name}": "set", "mode.dose": "observed", "mode.age": "set", "value.grade": "x"})
        asked = f"do({site.name} = {site.categories[1]})"
        assert page.find("#left h2").text == f"{asked} given 3 ≤ dose ≤ 7"
        assert "mode.age=set, value.grade=x is ignored" in page.find("#ignored").text
        page.field("to.dose").send_keys("x", Keys.TAB)
        page.wait_for("Enter a number", "#question .control:has([name='to.dose'][aria-invalid])")
        page.find("label.set:has([name='mode.dose'])").click()
        page.find("[data-for='value.dose']").send_keys(Keys.END)
        # Changes that come faster than their answers: the last must win.
        page.browser.run("for (let n = 1; n <= 3; n++) { arguments[0].value = n; ask() }", page.field("seed"))
        page.wait_for("key(3)", "#python")
        page.select("edit.cured", "no")
        lines = page.find("#python").text
        assert "'dose': 10.0" in lines and not page.browser.find_all(".problem")

        page.browser.driver.refresh()
        page.settle()
        assert page.find("#python").text == lines and page.find("[data-for='value.dose']").get_property("value") == "10"
        page.find("#reset").click()
        page.wait_for("Everyone", "#left")
        assert (page.value("seed"), page.value("edit.cured")) == ("0", "")
        page.browser.driver.back()
        page.wait_for(lines, "#python")
        page.find("#copy").click()
        page.wait_for("Copied.", "#copied")


def test_samples_by_keyboard(page, painted):
    with server.serving(painted, 0) as address:
        page.visit(address, {"mode.cured": "set", "edit.cured": "no"})
        page.field("seed").send_keys(Keys.TAB)
        page.press(Keys.DOWN, Keys.RIGHT)
        ring = page.find("#left-7")
        assert page.focused() == "left-7" and "0, 0, 0" in ring.value_of_css_property("outline-color")
        assert "255, 255, 255" in ring.value_of_css_property("box-shadow")
        page.press(Keys.TAB, Keys.TAB)
        assert page.focused() == "right-0"
        page.press(Keys.ENTER)
        page.wait_for("before = right[0]", "#python")
        assert page.focused().startswith("edit.") and page.value("edit.cured") == ""

        page.select("edit.cured", "no")
        corners = [
            Image.open(page.saved(f"#save-{part}", f"{part}.png")).getpixel((0, 0)) for part in ("before", "after")
        ]
        assert min(corners[0]) == 255 and max(corners[1]) <= 128
        with zipfile.ZipFile(page.saved("#save-left", "left.zip")) as archive:
            table = pd.read_csv(io.BytesIO(archive.read("labels.csv")))
            assert table.cured.tolist() == ["yes"] * 24 and set(table.file) < set(archive.namelist())
        assert len(set(page.texts("[data-part]"))) == 4
        page.find("#clear").click()
        page.wait_for("No label is changed", "#counterfactual")


def test_choosing_from_a_long_list(page, clinic):
    wards = next(label for label in clinic.model.labels if label.name == "ward").categories
    with server.serving(clinic, 0) as address:
        page.visit(address, {"mode.ward": "set"}, width=390)
        assert [option.text for option in Select(page.field("value.ward")).options] == list(wards)
        page.field("value.ward").send_keys(Keys.END, Keys.UP)
        page.wait_for(f"do(ward = {wards[-2]})", "#left")
        assert page.texts("#distributions tbody:has(.set) [scope=row]")[0] == f"ward = {wards[-2]}"
        assert not page.texts(".spelled")
        page.select("value.ward", wards[-1])
        assert page.texts(".spelled") == [wards[-1]] and not page.browser.scrolls_sideways()
        page.browser.resize(1050, 600)  # where the select has room for it
        page.browser.wait_until(lambda: not page.texts(".spelled"))
        page.browser.resize(390, 600)
        page.browser.wait_until(lambda: page.texts(".spelled"))

        assert not page.texts(".member")
        page.find("#distributions summary").click()
        assert len(page.texts(".member")) == len(wards) - 1
        # The next answer leaves the rows open, and each list where it was, under its header.
        page.browser.run("for (const list of document.querySelectorAll('#shares, .rows')) list.scrollTo(0, 150)")
        page.select("value.ward", wards[0])
        assert len(page.texts(".member")) == len(wards) - 1
        for name in ("shares", "left-rows"):
            assert page.find(f"#{name}").get_property("scrollTop") == 150
            assert page.find(f"#{name} thead th").rect["y"] == pytest.approx(page.find(f"#{name}").rect["y"], abs=2)


def test_a_slider_sweeps_one_individual_while_it_is_held(page, clinic):
    with server.serving(clinic, 0) as address:
        page.visit(address, {"row": 3}, width=1400)
        slider = page.find("[data-for='edit.dose']")
        dose = clinic.view({}).sides["left"].samples.to_dataframe()["dose"][3]
        assert float(slider.get_property("value")) == pytest.approx(np.clip(dose, 0, 10), abs=0.051)
        page.browser.run("arguments[0].scrollIntoView({block: 'center'})", slider)
        ActionChains(page.browser.driver).click_and_hold(slider).move_by_offset(slider.rect["width"] / 2, 0).perform()
        page.wait_for(" to 10, set", "#counterfactual")
        assert "edit.dose" not in page.browser.driver.current_url  # which it joins when the slider is let go
        ActionChains(page.browser.driver).release().perform()
        page.browser.wait_until(lambda: "edit.dose=10" in page.browser.driver.current_url)


def test_copy_takes_the_lines_of_what_was_just_typed(page, clinic):
    with server.serving(clinic, 0) as address:
        page.visit(address)
        page.browser.run("navigator.clipboard.writeText = async (text) => (window.copiedText = text)")
        page.field("seed").send_keys(Keys.END, Keys.BACKSPACE, "4321")
        page.find("#copy").click()
        page.wait_for("Copied.", "#copied")
        assert "key(4321)" in page.browser.run("return window.copiedText")


def test_a_photograph_on_a_model_with_a_crop(page, painted, monkeypatch):
    def keep_when_allowed(name, content):
        allowed.wait(60)
        return Explorer.keep(explorer, name, content)

    # The photograph is twice the size of the training images, so the crop is the middle 32 of its 48 pixels.
    explorer = Explorer(painted.model.replace(crop=16, source_side=24, fit="crop"), painted.workdir)
    allowed = threading.Event()
    monkeypatch.setattr(explorer, "keep", keep_when_allowed)
    with server.serving(explorer, 0) as address:
        page.visit(address, width=1400)
        page.upload("1.2.840.png")
        page.wait_for("Reading 1.2.840.png", "#uploading")
        allowed.set()
        page.wait_for("give the true cured", "#counterfactual")
        page.select("known.cured", "no")
        page.select("edit.cured", "yes")
        assert not page.find("#uploading").is_displayed()
        assert len({figure.rect["y"] for figure in page.browser.find_all(".pair figure")}) == 1
        whole, frame = page.find(".framed").rect, page.find(".framed i").rect
        assert (frame["x"] - whole["x"], frame["width"]) == pytest.approx(
            np.multiply(whole["width"], (1 / 6, 2 / 3)), abs=1
        )

        for other in range(CACHED_UPLOADS):  # as from another tab
            explorer.keep(f"{other}.png", (page.folder / "1.2.840.png").read_bytes())
        edited = np.asarray(Image.open(page.saved("#save-after", "1.2.840-after.png")))
        changed = (edited != PHOTO).any(-1)
        assert changed[8:16, 8:16].all() and not changed[:8].any() and not changed[:, :8].any()
        assert not changed[24:].any() and not changed[:, 24:].any()
        np.testing.assert_array_equal(page.picture("#difference img").any(-1), changed)


@pytest.mark.slow
def test_a_photograph_outlasts_bad_uploads_and_outages(page, painted, clinic, monkeypatch):
    async def guard_that_can_hang(request, call_next, guard=server._guard):
        awake.wait(60)
        return await guard(request, call_next)

    awake = threading.Event()
    awake.set()
    monkeypatch.setattr(server, "_guard", guard_that_can_hang)
    with server.serving(painted, 0) as address:
        page.visit(address, {"edit.grade": "top"})
        assert page.find("[type=file]").get_dom_attribute("accept") is None
        page.upload("me.png")
        page.wait_for("give the true cured", "#counterfactual")
        assert page.value("edit.grade") == ""
        page.select("known.cured", "no")
        page.select("edit.cured", "yes")
        page.upload("<u>letter.png", b"a letter")
        page.wait_for("<u>letter.png: The image cannot be read", "#refusal")
        page.upload("large.png", bytes(MAX_UPLOAD_BYTES + 1))
        page.wait_for("larger than 16 MiB", "#refusal")
        edited = np.asarray(Image.open(page.saved("#save-after", "me-after.png")))
        assert (edited[:6, :6] > PHOTO[:6, :6] + 100).all() and (edited[24:] == PHOTO[24:]).all()

        awake.clear()
        page.wait_for("does not answer", "#status")
        awake.set()
        page.settle()
        fetched = page.browser.run("return performance.getEntriesByType('resource').map((entry) => entry.name)")
        assert fetched and all(name.startswith(address) for name in fetched)

    port = int(address.rpartition(":")[2])
    page.wait_for("answers are old", "#status")
    page.browser.wait_until(lambda: page.find("#counterfactual").value_of_css_property("opacity") == "0.5")
    assert "cured: no to yes" in page.find("#counterfactual").text
    with server.serving(restarted := Explorer(painted.model, painted.workdir), port):
        page.settle()
        assert restarted.uploads and not page.find("#status").is_displayed()
        page.browser.driver.refresh()
        page.wait_for("cured: no to yes", "#counterfactual")
        assert "photo = 'me.png'" in page.find("#python").text
    with server.serving(clinic, port):
        page.wait_for("source=photograph", "#ignored")
