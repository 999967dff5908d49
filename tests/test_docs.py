import runpy
from pathlib import Path

from causalgan_jax.config import SETTINGS

DOCS = Path(__file__).parents[1] / "docs"


def test_the_reference_is_that_of_the_docstrings():
    page = runpy.run_path(str(DOCS / "reference.py"))["page"]()
    assert (DOCS / "reference.md").read_text(encoding="utf-8") == page, "run python -m docs.reference"


def test_every_setting_is_documented():
    page = (DOCS / "training.md").read_text()
    assert [key for key in SETTINGS if f"`{key}`" not in page] == []
