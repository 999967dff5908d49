"""A picture of the causal graph. All lengths are in points."""

import contextlib
import io
import itertools
import math
import unicodedata
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from PIL import Image

from causalgan_jax.graph.dag import Graph
from causalgan_jax.labels.names import position
from causalgan_jax.report.graph_layout import depths, lay_out
from causalgan_jax.sheets import font_file

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.font_manager import FontProperties

# A graph beyond any of these is drawn as a ring, whose chords cannot pass behind a label.
MAX_COLUMNS, MAX_ROWS, MAX_LANES = 12, 60, 120
MAX_RING_EDGES = 5000
MAX_NAME = 32
MAX_PIXELS = 2400

FONT, BOX, ROW, BETWEEN, MARGIN = 10, 22, 32, 56, 12
INK, CUT = "#44505c", "#d1603d"
FREE, SET, SEEN = "#f2f4f7", "#f9c9b3", "#b9d8f2"
HIDDEN_CAUSE = "hidden cause"


class _Node(NamedTuple):
    text: str
    width: float
    colour: str
    is_hidden: bool = False


def draw_graph(graph: Graph, *, intervened: Iterable[str] = (), observed: Iterable[str] = ()) -> Image.Image:
    """Causes stand left of their effects. Observed labels are blue; set ones are orange, with their edges cut.

    A hidden cause is a dashed box with dashed arrows.
    """
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    with _ignoring_missing_glyphs():
        figure = _figure(graph, intervened, observed)
        figure.set_dpi(min(120, MAX_PIXELS / max(figure.get_size_inches())))
        canvas = FigureCanvasAgg(figure)
        canvas.draw()
    return Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")


def graph_svg(graph: Graph, *, intervened: Iterable[str] = (), observed: Iterable[str] = ()) -> bytes:
    """The same picture with the names as text, which a browser sets in the reader's own fonts."""
    import matplotlib

    buffer = io.BytesIO()
    with _ignoring_missing_glyphs(), matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "graph"}):
        _figure(graph, intervened, observed).savefig(buffer, format="svg", metadata={"Date": None})
    return buffer.getvalue()


@contextlib.contextmanager
def _ignoring_missing_glyphs() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        yield


def _figure(graph: Graph, intervened: Iterable[str], observed: Iterable[str]) -> "Figure":
    from matplotlib.figure import Figure

    colours = {position(name, graph.names): SEEN for name in observed}
    colours |= {position(name, graph.names): SET for name in intervened}
    nodes = [_Node(HIDDEN_CAUSE, _width(HIDDEN_CAUSE), "white", is_hidden=True) for _ in graph.confounders]
    for index, text in enumerate(map(_one_short_line, graph.names)):
        nodes.append(_Node(text, _width(text), colours.get(index, FREE)))

    figure = Figure(dpi=72, facecolor="white")
    axes = figure.add_axes((0, 0, 1, 1))
    axes.set_axis_off()
    drawn = _with_hidden_nodes(graph)
    width, height = (_draw_columns if _fits_columns(drawn) else _draw_ring)(axes, drawn, nodes)
    axes.set(xlim=(-MARGIN, width + MARGIN), ylim=(height + MARGIN, -MARGIN))
    figure.set_size_inches((width + 2 * MARGIN) / 72, (height + 2 * MARGIN) / 72)
    return figure


def _with_hidden_nodes(graph: Graph) -> Graph:
    """The graph with each hidden cause as a node of its own, before the labels."""
    count = len(graph.confounders)
    parents = [[count + parent for parent in own] for own in graph.parents]
    for hidden, shared in enumerate(graph.confounders):
        for index in shared:
            parents[index].append(hidden)
    return Graph((HIDDEN_CAUSE,) * count + graph.names, ((),) * count + tuple(map(tuple, parents)))


def _one_short_line(name: str) -> str:
    text = "".join(filter(str.isprintable, " ".join(name.split())))
    return text if len(text) <= MAX_NAME else f"{text[: MAX_NAME - 1]}…"


def _font(text: str) -> "FontProperties":
    from matplotlib.font_manager import FontProperties

    return FontProperties(family=["sans-serif"], fname=font_file(text), size=FONT)


def _width(text: str) -> float:
    """An East Asian character is a full square, even where no installed font has it."""
    from matplotlib.textpath import text_to_path

    narrow = "".join(character for character in text if unicodedata.east_asian_width(character) not in "WF")
    measured = text_to_path.get_text_width_height_descent(narrow, _font(narrow), ismath=False)[0]
    return measured + FONT * (len(text) - len(narrow))


def _fits_columns(graph: Graph) -> bool:
    depth = depths(graph)
    lanes = sum(depth[effect] - depth[cause] - 1 for effect, causes in enumerate(graph.parents) for cause in causes)
    return max(depth) < MAX_COLUMNS and int(np.bincount(depth).max()) <= MAX_ROWS and lanes <= MAX_LANES


def _draw_columns(axes: "Axes", graph: Graph, nodes: Sequence[_Node]) -> tuple[float, float]:
    from matplotlib.patches import FancyBboxPatch

    column, height, routes = lay_out(graph)
    widths = np.zeros(max(column) + 1)
    np.maximum.at(widths, column[: len(nodes)], [node.width + 16 for node in nodes])
    right = (widths + BETWEEN).cumsum() - BETWEEN
    left, y = right - widths, np.array(height) * ROW + BOX / 2
    for index, node in enumerate(nodes):
        place = column[index]
        corner = left[place], y[index] - BOX / 2
        style: dict[str, Any] = {
            "facecolor": node.colour,
            "edgecolor": INK,
            "linestyle": "dashed" if node.is_hidden else "solid",
        }
        axes.add_artist(FancyBboxPatch(corner, widths[place], BOX, "round,pad=0,rounding_size=5", **style))
        _write(axes, left[place] + widths[place] / 2, y[index], node.text, ha="center")

    along = np.linspace(0, 1, 24)
    eased, lines = along**2 * (3 - 2 * along), []
    for route in routes:
        # Arrows into one label end side by side, in the order in which they come.
        arriving = sorted(y[other[-2]] for other in routes if other[-1] == route[-1])
        offset = (arriving.index(y[route[-2]]) - (len(arriving) - 1) / 2) * min(6, (BOX - 4) / len(arriving))
        bends = []
        for start, end in itertools.pairwise(route):
            rise = y[end] + offset * (end == route[-1]) - y[start]
            bends.append(np.stack([right[column[start]] + along * (BETWEEN - 10), y[start] + eased * rise], axis=1))
        lines.append(np.concatenate([*bends, bends[-1][-1:] + np.array([10, 0])]))
    _draw_arrows(axes, lines, [(nodes[route[0]], nodes[route[-1]]) for route in routes], opacity=1)
    return right[-1], y.max() + BOX / 2


def _draw_ring(axes: "Axes", graph: Graph, nodes: Sequence[_Node]) -> tuple[float, float]:
    """Clockwise from the top, in topological order."""
    radius = max(150, len(nodes) * (FONT + 2) / math.tau)
    centre = radius + max(node.width for node in nodes) + 10
    angles = np.arange(len(nodes)) / len(nodes) * math.tau
    outward = np.stack([np.sin(angles), -np.cos(angles)], axis=1)
    dots = centre + (radius + 4) * outward
    axes.scatter(dots[:, 0], dots[:, 1], s=50, c=[node.colour for node in nodes], edgecolors=INK)
    for node, angle, (x, y) in zip(nodes, np.degrees(angles), centre + (radius + 10) * outward, strict=True):
        turn, side = (90 - angle, "left") if angle < 180 else (270 - angle, "right")
        _write(axes, x, y, node.text, ha=side, rotation=turn, rotation_mode="anchor")

    edges = [(cause, effect) for effect, causes in enumerate(graph.parents) for cause in causes]
    shown = edges[:: max(1, math.ceil(len(edges) / MAX_RING_EDGES))]
    if len(shown) < len(edges):
        _write(axes, 0, 0, f"{len(shown):,} of {len(edges):,} edges are drawn", ha="left")
    along, lines = np.linspace(0, 1, 16)[:, None], []
    for cause, effect in shown:
        start, end = radius * outward[cause], radius * outward[effect]
        bend = (start + end) / 2 * (1 - np.linalg.norm(start - end) / (2 * radius)) * 0.85
        lines.append(centre + (1 - along) ** 2 * start + 2 * along * (1 - along) * bend + along**2 * end)
    opacity = min(1, 12 / math.sqrt(len(lines) + 1))
    _draw_arrows(axes, lines, [(nodes[cause], nodes[effect]) for cause, effect in shown], opacity=opacity)
    return 2 * centre, 2 * centre


def _draw_arrows(
    axes: "Axes", lines: Sequence[np.ndarray], ends: Sequence[tuple[_Node, _Node]], *, opacity: float
) -> None:
    """Each line runs between two `ends`. A cut edge is dashed, and ends in a cross instead of a head."""
    from matplotlib.collections import LineCollection, PolyCollection

    whole: list[np.ndarray] = []
    hidden: list[np.ndarray] = []
    broken, heads, crosses = [], [], []
    for line, (cause, effect) in zip(lines, ends, strict=True):
        tip, forward = line[-1], (line[-1] - line[-2]) / np.linalg.norm(line[-1] - line[-2])
        sideways = np.array([-forward[1], forward[0]])
        if effect.colour == SET:
            middle = tip - 9 * forward
            broken.append(np.concatenate([line[:-1], middle[None]]))
            crosses += [[middle - 2.5 * arm, middle + 2.5 * arm] for arm in (forward + sideways, forward - sideways)]
        else:
            (hidden if cause.is_hidden else whole).append(line)
            heads.append([tip, tip - 7 * forward + 2.5 * sideways, tip - 7 * forward - 2.5 * sideways])
    for collection in (
        LineCollection(whole, colors=INK, linewidths=1, alpha=opacity),
        LineCollection(hidden, colors=INK, linewidths=1, linestyles="dashed", alpha=opacity),
        PolyCollection(heads, facecolors=INK, linewidths=0, alpha=opacity),
        LineCollection(broken, colors=CUT, linewidths=0.8, linestyles="dashed", alpha=0.6),
        LineCollection(crosses, colors=CUT, linewidths=1.4),
    ):
        axes.add_collection(collection, autolim=False)


def _write(axes: "Axes", x: float, y: float, text: str, **placement: Any) -> None:
    style: dict[str, Any] = {"color": "black", "va": "center_baseline", "parse_math": False, "usetex": False}
    axes.text(x, y, text, fontproperties=_font(text), **style, **placement)
