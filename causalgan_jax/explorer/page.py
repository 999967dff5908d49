"""A view as HTML and as Python. The templates escape all text, and embed pictures as data URLs."""

import base64
import functools
import html
import io
import os
from typing import Any, NamedTuple
from xml.etree import ElementTree

import jinja2
import numpy as np
from PIL import Image, ImageOps

from causalgan_jax import sheets
from causalgan_jax.data.images.decoding import READ_SUFFIXES
from causalgan_jax.explorer.distributions import ESTIMATE_SAMPLES, compare, slider_range, usual_range
from causalgan_jax.explorer.question import LARGEST_SEED, SHOWN, field_name, is_ordered
from causalgan_jax.explorer.view import Explorer, View
from causalgan_jax.graph.dag import Graph
from causalgan_jax.labels.kinds import Continuous, Label
from causalgan_jax.model.definition import Model
from causalgan_jax.model.framing import square_of
from causalgan_jax.report.graph_drawing import graph_svg

MAX_UPLOAD_BYTES = 16 * 2**20
FIELD_CHARACTERS = 7  # that a field of the usual width shows
FAINTEST_SCALE = 32  # of 255: a smaller change is not stretched to white, or rounding would look like an edit


class Difference(NamedTuple):
    picture: Image.Image
    white: int  # the change that is shown as white, of 255


def render_page(explorer: Explorer, checksum: str = "") -> str:
    """The controls, and empty panels."""
    return _TEMPLATES.get_template("page.html").render(
        model=explorer.model, workdir=explorer.workdir, notice=explorer.notice, checksum=checksum
    )


def render_panels(explorer: Explorer, view: View) -> dict[str, str]:
    """The parts of the page that follow its controls, by their ids."""
    model, (question, sides, edit) = explorer.model, view
    comparisons = compare(model.labels, [side.marginals for side in sides.values()])
    return {
        "graph": _graph(model.graph, tuple(question.do), tuple(question.given)),
        "comparison": _macros().comparison(model, sides, comparisons),
        "counterfactual": _macros().counterfactual(model, edit, question.known),
        "python": html.escape(python_lines(explorer, view)),
    }


def own_values(explorer: Explorer, view: View) -> dict[str, float]:
    """The chosen individual's numeric labels, by the fields whose sliders start there."""
    if view.edit.before is None:
        return {}
    pairs = zip(explorer.model.labels, np.asarray(view.edit.before.codes)[0].tolist(), strict=True)
    return {field_name("edit", label): code for label, code in pairs if not label.discrete}


def python_lines(explorer: Explorer, view: View) -> str:
    """Code that reproduces the view. All text from the user or the data goes through `repr`."""
    (question, sides, edit), image_model = view, explorer.model.image_model
    lines, classes = ["import jax", "import causalgan_jax as cg"], ""
    if image_model and not (own := type(image_model)).__module__.startswith("causalgan_jax."):
        lines.append(f"import {own.__module__}")
        classes = f", image_models=[{own.__module__}.{own.__qualname__}]"
    lines += ["", f"params, key = cg.load({explorer.workdir!r}{classes}), jax.random.key({question.seed})"]
    for name, side in sides.items():
        if side.marginals:
            asked = (f", do={side.do!r}" if side.do else "") + (f", given={side.given!r}" if side.given else "")
            lines.append(f"{name} = cg.sample(params{asked}, n={SHOWN}, key=key)")
            table = f"cg.sample(params{asked}, n={ESTIMATE_SAMPLES}, key=key, images=False).to_dataframe()"
            lines.append(f"{name}_table = {table}")
    if edit.after is None:
        return "\n".join(lines)
    if edit.upload:
        hint = "" if question.folder else "  # a browser hides the folder: add it here, or in the field above"
        lines.append(f"photo = {os.path.join(question.folder, edit.upload.name)!r}{hint}")
        lines.append(f"before = cg.encode(params, [photo], labels={question.known!r}, key=key)")
    else:
        lines.append(f"before = {question.source}[{question.row}]")
    lines.append(f"after = cg.counterfactual(params, before, {question.edit!r}, key=key)")
    if edit.upload:
        lines.append("edited = after.at_full_size(params)[0]  # a PIL image")
    return "\n".join(lines)


def _macros() -> Any:
    return _TEMPLATES.get_template("panels.html").module


@functools.lru_cache(64)
def _graph(graph: Graph, intervened: tuple[str, ...], observed: tuple[str, ...]) -> str:
    drawing = graph_svg(graph, intervened=intervened, observed=observed)
    *_, width, height = map(float, ElementTree.fromstring(drawing).attrib["viewBox"].split())
    cut = [(cause, effect) for cause, effect in graph.edges() if effect in intervened]
    return _macros().graph(_data_url(drawing, "svg+xml"), width, height, cut)


def _difference(before: Image.Image, after: Image.Image) -> Difference:
    """Each pixel's largest change in any channel, from black through red to white."""
    old, new = (np.asarray(image.convert("RGB"), np.int16) for image in (before, after))
    change = np.abs(new - old).max(-1)
    white = max(int(change.max()), FAINTEST_SCALE)
    levels = Image.fromarray(np.rint(change * (255 / white)).astype(np.uint8))
    return Difference(ImageOps.colorize(levels, "black", "white", mid="#e8590c"), white)


def _stem(name: str) -> str:
    """A file's name without its suffix. The dots of a DICOM identifier begin none.

    >>> _stem("1.2.840.17"), _stem("1.2.840.17.dcm"), _stem("sub-01.NII.GZ")
    ('1.2.840.17', '1.2.840.17', 'sub-01')
    """
    return next((name[: -len(suffix)] for suffix in READ_SUFFIXES if name.lower().endswith(suffix)), name)


def _is_wide(label: Label) -> bool:
    """Whether the label has a value that a field of the usual width would cut."""
    codes = (label.low, label.mean, label.high) if isinstance(label, Continuous) else label.typical_codes()
    return max(len(label.text(code)) for code in codes) > FIELD_CHARACTERS


def _frame(model: Model, photo: Image.Image) -> list[float]:
    """How far the model's crop lies inside the top, right, bottom and left edge, in percent."""
    left, top, right, bottom = np.divide(square_of(model, photo), photo.size * 2)
    return [round(100 * max(margin, 0), 2) for margin in (top, 1 - right, 1 - bottom, left)]


def _url(image: Image.Image, form: str = "png") -> str:
    image.save(buffer := io.BytesIO(), form, quality=95)
    return _data_url(buffer.getvalue(), form)


def _data_url(content: bytes, form: str) -> str:
    return f"data:image/{form};base64,{base64.b64encode(content).decode()}"


def _statement(values: dict[str, Any]) -> str:
    """Labels and values as a reader would write them.

    >>> _statement({"site": "north", "dose": (2.0, None)})
    'site = north, 2 ≤ dose'
    """

    def clause(name: str, value: Any) -> str:
        if not isinstance(value, tuple):
            return f"{name} = {value:.10g}" if isinstance(value, float) else f"{name} = {value}"
        low, high = (f"{end:.10g}" if isinstance(end, float) else end for end in value)
        return ("" if low is None else f"{low} ≤ ") + name + ("" if high is None else f" ≤ {high}")

    return ", ".join(clause(name, value) for name, value in values.items())


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("causalgan_jax.explorer"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters.update(url=_url, picture=sheets.picture, on_host=np.asarray, statement=_statement, stem=_stem)
_TEMPLATES.globals.update(field_name=field_name, is_ordered=is_ordered, is_wide=_is_wide)
_TEMPLATES.globals.update(difference=_difference, frame=_frame, slider_range=slider_range, usual_range=usual_range)
_TEMPLATES.globals.update(
    ESTIMATE_SAMPLES=ESTIMATE_SAMPLES, LARGEST_SEED=LARGEST_SEED, MAX_UPLOAD_BYTES=MAX_UPLOAD_BYTES, SHOWN=SHOWN
)
