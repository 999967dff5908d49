"""The report as one HTML page that needs no other file."""

import base64

import jinja2

from causalgan_jax import sheets
from causalgan_jax.evaluation.findings import Finding, Numbers
from causalgan_jax.report import descriptions
from causalgan_jax.report.figures import Figures


def render_page(
    name: str, metrics: Numbers, findings: dict[str, Finding], figures: Figures, curves: bytes | None
) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"address": _address, "number": _number}
    drawn = {
        measure: [
            sheets.png(sheets.sheet([row for _, row in rows], [text for text, _ in rows])) for rows in found.sheets
        ]
        for measure, found in findings.items()
    }
    return environment.get_template("report.html").render(
        name=name, metrics=metrics, sheets=drawn, figures=figures, curves=curves, descriptions=descriptions
    )


def _address(png: bytes) -> str:
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"


def _number(value: float | None, form: str = ".3f") -> str:
    return "n/a" if value is None else format(value, form)
