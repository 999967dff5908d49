"""A view as HTML. The templates escape all text, and embed pictures as data URLs."""

import functools
import html
import io
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np
from PIL import Image, ImageOps

from causalgan_jax import sheets
from causalgan_jax.data.images.decoding import READ_SUFFIXES
from causalgan_jax.explorer.distributions import ESTIMATE_SAMPLES, compare, slider_range, usual_range
from causalgan_jax.explorer.python_lines import python_lines
from causalgan_jax.explorer.question import LARGEST_SEED, SHOWN, field_name, is_ordered
from causalgan_jax.explorer.view import Explorer, View
from causalgan_jax.graph.dag import Graph
from causalgan_jax.labels.kinds import Continuous, Label
from causalgan_jax.model.definition import Model
from causalgan_jax.model.framing import square_of
from causalgan_jax.report.graph_drawing import graph_svg
from causalgan_jax.report.templating import data_url, template_environment

MAX_UPLOAD_BYTES = 16 * 2**20
FIELD_CHARACTERS = 7  # that a field of the usual width shows
FAINTEST_SCALE = 32  # of 255: a smaller change is not stretched to white, or rounding would look like an edit


class Difference(NamedTuple):
    picture: Image.Image
    white: int  # the change that is shown as white, of 255
    is_blank: bool


def render_page(explorer: Explorer, checksum: str = "") -> str:
    """The controls, and empty panels."""
    return _TEMPLATES.get_template("page.html").render(
        model=explorer.model, workdir=explorer.workdir, notice=explorer.notice, checksum=checksum
    )


def render_panels(explorer: Explorer, view: View) -> dict[str, str]:
    """The parts of the page that follow its controls, by their ids."""
    model = explorer.model
    question, sides, edit = view
    comparisons = compare(model.labels, [side.marginals for side in sides.values()])
    return {
        "graph": _graph(model.graph, tuple(question.do), tuple(question.given)),
        "comparison": _macros().comparison(model, sides, comparisons),
        "counterfactual": _macros().counterfactual(model, edit, question.known),
        "python": html.escape(python_lines(explorer, view)),
    }


def individual_values(explorer: Explorer, view: View) -> dict[str, float]:
    """The chosen individual's numeric labels, by the fields whose sliders start there."""
    if view.edit.before is None:
        return {}
    codes = np.asarray(view.edit.before.codes)[0].tolist()
    pairs = zip(explorer.model.labels, codes, strict=True)
    return {field_name("edit", label): code for label, code in pairs if not label.discrete}


def _macros() -> Any:
    return _TEMPLATES.get_template("panels.html").module


@functools.lru_cache(64)
def _graph(graph: Graph, intervened: tuple[str, ...], observed: tuple[str, ...]) -> str:
    drawing = graph_svg(graph, intervened=intervened, observed=observed)
    view_box = ElementTree.fromstring(drawing).attrib["viewBox"]
    _, _, width, height = map(float, view_box.split())
    cut = [(cause, effect) for cause, effect in graph.edges() if effect in intervened]
    return _macros().graph(data_url(drawing, "svg+xml"), width, height, cut)


def _difference(before: Image.Image, after: Image.Image) -> Difference:
    """Each pixel's largest change in any channel, from black through red to white."""
    old, new = (np.asarray(image.convert("RGB"), np.int16) for image in (before, after))
    change = np.abs(new - old).max(-1)
    white = max(int(change.max()), FAINTEST_SCALE)
    levels = Image.fromarray(np.rint(change * (255 / white)).astype(np.uint8))
    picture = ImageOps.colorize(levels, "black", "white", mid="#e8590c")
    return Difference(picture, white, is_blank=not change.any())


def _stem(name: str) -> str:
    """A file's name without its suffix. A name such as a DICOM identifier has dots, but may have no suffix.

    >>> _stem("1.2.840.17"), _stem("1.2.840.17.dcm"), _stem("sub-01.NII.GZ")
    ('1.2.840.17', '1.2.840.17', 'sub-01')
    """
    for suffix in READ_SUFFIXES:
        if name.lower().endswith(suffix):
            return name[: -len(suffix)]
    return name


def _is_wide(label: Label) -> bool:
    """Whether the label has a value that a field of the usual width would cut."""
    codes = (label.low, label.mean, label.high) if isinstance(label, Continuous) else label.typical_codes()
    return max(len(label.text(code)) for code in codes) > FIELD_CHARACTERS


def _frame(model: Model, photo: Image.Image) -> list[float]:
    """How far the model's crop lies inside the top, right, bottom and left edge, in percent."""
    left, top, right, bottom = square_of(model, photo)
    margins = (top / photo.height, 1 - right / photo.width, 1 - bottom / photo.height, left / photo.width)
    return [round(100 * max(margin, 0), 2) for margin in margins]


def _url(image: Image.Image, image_format: str = "png") -> str:
    buffer = io.BytesIO()
    image.save(buffer, image_format, quality=95)
    return data_url(buffer.getvalue(), image_format)


def _statement(values: dict[str, Any]) -> str:
    """Labels and values as a reader would write them.

    >>> _statement({"site": "north", "dose": (2.0, None)})
    'site = north, 2 ≤ dose'
    """
    return ", ".join(_clause(name, value) for name, value in values.items())


def _clause(name: str, value: Any) -> str:
    def text(value: Any) -> str:
        return f"{value:.10g}" if isinstance(value, float) else str(value)

    if not isinstance(value, tuple):
        return f"{name} = {text(value)}"
    low, high = value
    lower_bound = "" if low is None else f"{text(low)} ≤ "
    upper_bound = "" if high is None else f" ≤ {text(high)}"
    return lower_bound + name + upper_bound


_TEMPLATES = template_environment("causalgan_jax.explorer")
_TEMPLATES.filters.update(url=_url, picture=sheets.picture, on_host=np.asarray, statement=_statement, stem=_stem)
_TEMPLATES.globals.update(
    difference=_difference,
    field_name=field_name,
    frame=_frame,
    is_ordered=is_ordered,
    is_wide=_is_wide,
    slider_range=slider_range,
    usual_range=usual_range,
    ESTIMATE_SAMPLES=ESTIMATE_SAMPLES,
    LARGEST_SEED=LARGEST_SEED,
    MAX_UPLOAD_BYTES=MAX_UPLOAD_BYTES,
    SHOWN=SHOWN,
)
