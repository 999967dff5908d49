"""The report's templates, and the filters with which they show numbers and pictures."""

import base64
import math
from typing import Any

import jinja2

from causalgan_jax import sheets
from causalgan_jax.arrays.shapes import Pixels
from causalgan_jax.evaluation.findings import Numbers
from causalgan_jax.report import descriptions

MAX_CONTRASTED = 5
NUMERIC = ("continuous", "count")


def render(template: str, **values: Any) -> bytes:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"address": _address, "row_address": _row_address, "number": _number, "factor": _factor}
    environment.globals |= {"descriptions": descriptions, "rows_of": _rows_of, "contrast_rows": _contrast_rows}
    return environment.get_template(template).render(values).encode(errors="replace")


def _address(content: bytes, form: str = "png") -> str:
    return f"data:image/{form};base64,{base64.b64encode(content).decode()}"


def _row_address(images: Pixels) -> str:
    return _address(sheets.png(sheets.sheet([images])))


def _number(value: float | None, form: str = ".3f") -> str:
    return "n/a" if value is None else format(value, form)


def _factor(log_likelihood: float) -> str:
    return f"{math.exp(log_likelihood):,.2f}"


def _rows_of(kind: str, *sides: Numbers | None) -> list[list[str]]:
    """A row for each category, or for a number's mean and spread: its name, then its figure on each side.

    Categories without an order come largest first. Of 0 and 1, the 1 is enough.
    """
    first = sides[0] or {}
    names = ["1"] if list(first) == ["0", "1"] and kind == "binary" else list(first)
    if kind in ("binary", "categorical"):
        names.sort(key=lambda name: -first[name])
    form = ".2%"
    if kind in NUMERIC and first:
        form = f",.{max(0, 2 - math.floor(math.log10(first['spread'] or 1)))}f"  # three digits of the spread
    return [[name, *(format(side[name], form) if side else "" for side in sides)] for name in names]


def _contrast_rows(entry: Numbers) -> list[list[str]]:
    """The rows of the few categories that differ most between do and given."""
    done, given = entry["do"], entry["given"]
    differing = sorted(done, key=lambda name: -abs(done[name] - given[name]))[:MAX_CONTRASTED]
    return [row for row in _rows_of(entry["kind"], done, given) if row[0] in differing]
