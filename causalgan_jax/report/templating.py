"""The report's templates, and the filters with which they show numbers and pictures."""

import base64
import math
from typing import Any

import jinja2

from causalgan_jax import sheets
from causalgan_jax.arrays.shapes import Pixels
from causalgan_jax.evaluation.findings import Numbers
from causalgan_jax.report import descriptions

MAX_CONTRASTED = 5  # categories of one label, in the table of do against given
NUMERIC_KINDS = ("continuous", "count")
MOMENTS = {"mean": "mean", "spread": "standard deviation"}  # their keys in the metrics, and their names on the page


def render(template: str, **values: Any) -> bytes:
    environment = template_environment("causalgan_jax.report")
    environment.filters |= {"data_url": data_url, "strip_url": _strip_url, "number": _number, "factor": _factor}
    environment.globals |= {
        "descriptions": descriptions,
        "marginal_rows": _marginal_rows,
        "contrast_rows": _contrast_rows,
    }
    return environment.get_template(template).render(values).encode(errors="replace")


def template_environment(package: str) -> jinja2.Environment:
    """For the package's `templates` folder. All text is escaped, and an unknown name is an error."""
    return jinja2.Environment(
        loader=jinja2.PackageLoader(package),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )


def data_url(content: bytes, image_format: str = "png") -> str:
    return f"data:image/{image_format};base64,{base64.b64encode(content).decode()}"


def _strip_url(images: Pixels) -> str:
    """The images side by side, as one picture."""
    return data_url(sheets.png(sheets.sheet([images])))


def _number(value: float | None, spec: str = ".3f") -> str:
    return "n/a" if value is None else format(value, spec)


def _factor(log_likelihood_ratio: float) -> str:
    return f"{math.exp(log_likelihood_ratio):,.2f}"


def _marginal_rows(kind: str, first: Numbers, *others: Numbers | None) -> list[list[str]]:
    """A row for each category, or for a number's mean and standard deviation.

    A row holds a name, and then its figure in each of the marginals. Those that are None give empty cells.
    """
    if not first:  # all its values are withheld
        return []
    if kind in NUMERIC_KINDS:
        names = MOMENTS
        spec = _number_format(first["mean"], first["spread"])
    elif kind == "binary" and list(first) == ["0", "1"]:
        names = {"1": "1"}
        spec = ".2%"
    else:
        names = {name: name for name in descriptions.in_reading_order(kind, first)}
        spec = ".2%"

    def cells(key: str) -> list[str]:
        return [format(marginal[key], spec) if marginal else "" for marginal in (first, *others)]

    return [[name, *cells(key)] for key, name in names.items()]


def _number_format(mean: float, std: float) -> str:
    """Enough decimals for three digits of the standard deviation. A year gets no comma.

    >>> format(56701.4, _number_format(56701.4, 8758)), format(2020.4731, _number_format(2020.4731, 0.29))
    ('56,701', '2020.473')
    """
    decimals = max(0, 2 - math.floor(math.log10(std or 1)))
    separator = "," if abs(mean) >= 10_000 else ""
    return f"{separator}.{decimals}f"


def _contrast_rows(entry: Numbers) -> list[list[str]]:
    """The rows of the few categories that differ most between do and given."""
    rows = _marginal_rows(entry["kind"], entry["do"], entry["given"])
    if len(rows) <= MAX_CONTRASTED:
        return rows
    by_difference = sorted(entry["do"], key=lambda name: -abs(entry["do"][name] - entry["given"][name]))
    return [row for row in rows if row[0] in by_difference[:MAX_CONTRASTED]]
