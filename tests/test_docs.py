"""What `mkdocs build --strict` cannot check: that the manual matches the code, and the links that lead into it."""

import re
import runpy
from pathlib import Path

import pytest

from causalgan_jax.config import SETTINGS

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"


def test_the_reference_is_that_of_the_docstrings():
    page = runpy.run_path(str(DOCS / "reference.py"))["page"]()
    assert (DOCS / "reference.md").read_text(encoding="utf-8") == page, "run python -m docs.reference"


def test_every_setting_is_documented():
    page = (DOCS / "training.md").read_text(encoding="utf-8")
    assert [key for key in SETTINGS if f"`{key}`" not in page] == []


@pytest.mark.parametrize("name", ["README.md", "CHANGELOG.md"])
def test_links_into_the_manual_lead_somewhere(name):
    links = re.findall(r"\]\((docs/[^)#]+)#?([^)]*)\)", (ROOT / name).read_text(encoding="utf-8"))
    for path, anchor in links:
        assert (ROOT / path).exists()
        assert not anchor or anchor in anchors(ROOT / path), path


def test_the_files_that_the_manual_names_exist():
    text = "".join(page.read_text(encoding="utf-8") for page in DOCS.rglob("*.md"))
    paths = re.findall(r"(?<![\w/])(?:benchmarks|causalgan_jax|configs|examples|launch|tests)/[\w/.]*[\w/]", text)
    assert [path for path in paths if not (ROOT / path).exists()] == []


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text(encoding="utf-8"))
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
