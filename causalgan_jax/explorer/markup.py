"""A view as HTML. The templates escape all text, and carry their pictures with them."""

import base64
import functools
import io
from typing import Any, NamedTuple

import jinja2
import numpy as np
from PIL import Image

from causalgan_jax import sheets
from causalgan_jax.explorer.figures import COUNTED
from causalgan_jax.explorer.question import LARGEST_SEED, SHOWN
from causalgan_jax.explorer.uploads import MAX_UPLOAD_BYTES
from causalgan_jax.explorer.view import View
from causalgan_jax.graph.dag import Graph
from causalgan_jax.model.definition import Model
from causalgan_jax.report.graph_drawing import draw_graph


class Panels(NamedTuple):
    """The parts of the page that follow its controls."""

    graph: str
    comparison: str
    counterfactual: str


def panels(model: Model, view: View) -> Panels:
    do, given = (view.question.do, view.question.given) if view.question else ({}, {})
    return Panels(
        _graph(model.graph, tuple(do), tuple(given)),
        render("comparison", view=view, model=model),
        render("counterfactual", edit=view.edit, model=model),
    )


def render(template: str, **values: Any) -> str:
    return _TEMPLATES.get_template(f"{template}.html").render(values)


@functools.lru_cache(64)
def _graph(graph: Graph, intervened: tuple[str, ...], observed: tuple[str, ...]) -> str:
    drawing = draw_graph(graph, intervened=intervened, observed=observed)
    cut = [(cause, effect) for cause, effect in graph.edges() if effect in intervened]
    return render("graph", drawing=drawing, cut=cut)


def _address(image: Image.Image) -> str:
    return f"data:image/png;base64,{base64.b64encode(sheets.png(image)).decode()}"


def _photo_address(image: Image.Image) -> str:
    """As a JPEG, since a PNG of a phone's photograph takes seconds."""
    image.save(buffer := io.BytesIO(), "JPEG", quality=95)
    return f"data:image/jpeg;base64,{base64.b64encode(buffer.getvalue()).decode()}"


def _statement(values: dict[str, Any]) -> str:
    """Labels and values as a reader would write them.

    >>> _statement({"site": "north", "dose": (2.0, None)})
    'site = north, 2 ≤ dose'
    """

    def clause(name: str, value: Any) -> str:
        if not isinstance(value, tuple):
            return f"{name} = {value}"
        low, high = value
        return ("" if low is None else f"{low:.10g} ≤ ") + name + ("" if high is None else f" ≤ {high:.10g}")

    return ", ".join(clause(name, value) for name, value in values.items())


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("causalgan_jax.explorer"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters.update(
    address=_address, photo_address=_photo_address, picture=sheets.picture, on_host=np.asarray, statement=_statement
)
_TEMPLATES.globals.update(COUNTED=COUNTED, SHOWN=SHOWN, LARGEST_SEED=LARGEST_SEED, MAX_UPLOAD_BYTES=MAX_UPLOAD_BYTES)
