"""A picture of the causal graph. All lengths are in points."""

import contextlib
import io
import itertools
import math
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from jaxtyping import Float
from PIL import Image

from causalgan_jax.graph.dag import Graph
from causalgan_jax.labels.names import position
from causalgan_jax.report.descriptions import count_wide_characters, is_wide_character
from causalgan_jax.report.graph_layout import depths, lay_out
from causalgan_jax.sheets import font_file

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.font_manager import FontProperties

# A graph beyond any of these three is drawn as a ring, whose chords cannot pass behind a label.
MAX_COLUMNS = 12
MAX_ROWS = 60
MAX_LANES = 120
MAX_RING_EDGES = 5000  # of a denser graph, only some edges are drawn
MAX_NAME = 32  # characters
MAX_PIXELS = 2400  # along a PNG's longer side

POINTS_PER_INCH = 72
FONT_SIZE = 10
BOX_HEIGHT = 22
BOX_PADDING = 8  # on each side of a name
ROW_HEIGHT = 32
COLUMN_GAP = 56
STRAIGHT_END = 10  # of an edge, which holds its arrowhead
MARGIN = 12

INK = "#44505c"  # outlines and edges
CUT = "#d1603d"  # the edges into a label that is set
FREE = "#f2f4f7"  # a label that is neither set nor observed
SET = "#f9c9b3"
OBSERVED = "#b9d8f2"

HIDDEN_CAUSE = "hidden cause"

Line = Float[np.ndarray, "points 2"]


class _Node(NamedTuple):
    text: str
    width: float
    colour: str
    is_hidden: bool = False


class _Edge(NamedTuple):
    cause: _Node
    effect: _Node
    line: Line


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

    figure = Figure(dpi=POINTS_PER_INCH, facecolor="white")
    axes = figure.add_axes((0, 0, 1, 1))
    axes.set_axis_off()
    nodes = _nodes(graph, intervened, observed)
    full_graph = _with_hidden_nodes(graph)
    draw = _draw_columns if _fits_columns(full_graph) else _draw_ring
    width, height = draw(axes, full_graph, nodes)
    axes.set(xlim=(-MARGIN, width + MARGIN), ylim=(height + MARGIN, -MARGIN))
    figure.set_size_inches((width + 2 * MARGIN) / POINTS_PER_INCH, (height + 2 * MARGIN) / POINTS_PER_INCH)
    return figure


def _nodes(graph: Graph, intervened: Iterable[str], observed: Iterable[str]) -> list[_Node]:
    """The hidden causes, and then the labels."""
    colours = {position(name, graph.names): OBSERVED for name in observed}
    colours |= {position(name, graph.names): SET for name in intervened}
    nodes = [_Node(HIDDEN_CAUSE, _width(HIDDEN_CAUSE), "white", is_hidden=True) for _ in graph.confounders]
    for index, name in enumerate(graph.names):
        text = _one_short_line(name)
        nodes.append(_Node(text, _width(text), colours.get(index, FREE)))
    return nodes


def _with_hidden_nodes(graph: Graph) -> Graph:
    """The graph with each hidden cause as a node of its own, before the labels."""
    hidden_count = len(graph.confounders)
    parents = [[hidden_count + cause for cause in causes] for causes in graph.parents]
    for hidden, effects in enumerate(graph.confounders):
        for effect in effects:
            parents[effect].append(hidden)
    names = (HIDDEN_CAUSE,) * hidden_count + graph.names
    hidden_parents = ((),) * hidden_count
    return Graph(names, hidden_parents + tuple(map(tuple, parents)))


def _one_short_line(name: str) -> str:
    text = "".join(filter(str.isprintable, " ".join(name.split())))
    return text if len(text) <= MAX_NAME else f"{text[: MAX_NAME - 1]}…"


def _font(text: str) -> "FontProperties":
    from matplotlib.font_manager import FontProperties

    return FontProperties(family=["sans-serif"], fname=font_file(text), size=FONT_SIZE)


def _width(text: str) -> float:
    """An East Asian character is a full square, even where no installed font has it."""
    from matplotlib.textpath import text_to_path

    narrow = "".join(character for character in text if not is_wide_character(character))
    narrow_width, _, _ = text_to_path.get_text_width_height_descent(narrow, _font(narrow), ismath=False)
    return narrow_width + FONT_SIZE * count_wide_characters(text)


def _edges(graph: Graph) -> list[tuple[int, int]]:
    return [(cause, effect) for effect, causes in enumerate(graph.parents) for cause in causes]


def _fits_columns(graph: Graph) -> bool:
    depth = depths(graph)
    rows = int(np.bincount(depth).max())
    lanes = sum(depth[effect] - depth[cause] - 1 for cause, effect in _edges(graph))
    return max(depth) < MAX_COLUMNS and rows <= MAX_ROWS and lanes <= MAX_LANES


def _draw_columns(axes: "Axes", graph: Graph, nodes: Sequence[_Node]) -> tuple[float, float]:
    """Returns the drawing's width and height."""
    column, height, routes = lay_out(graph)
    column_widths = np.zeros(max(column) + 1)
    for index, node in enumerate(nodes):
        column_widths[column[index]] = max(column_widths[column[index]], node.width + 2 * BOX_PADDING)
    column_rights = (column_widths + COLUMN_GAP).cumsum() - COLUMN_GAP

    # For each slot of the layout:
    width = column_widths[column]
    right = column_rights[column]
    y = np.array(height) * ROW_HEIGHT + BOX_HEIGHT / 2
    for index, node in enumerate(nodes):
        _draw_box(axes, node, right[index] - width[index], y[index], width[index])

    edges = []
    for route in routes:
        line = _line_along(route, right, y, _arrival_offset(route, routes, y))
        edges.append(_Edge(nodes[route[0]], nodes[route[-1]], line))
    _draw_arrows(axes, edges, opacity=1)
    return column_rights[-1], y.max() + BOX_HEIGHT / 2


def _draw_box(axes: "Axes", node: _Node, left: float, y: float, width: float) -> None:
    from matplotlib.patches import FancyBboxPatch

    box = FancyBboxPatch(
        (left, y - BOX_HEIGHT / 2),
        width,
        BOX_HEIGHT,
        "round,pad=0,rounding_size=5",
        facecolor=node.colour,
        edgecolor=INK,
        linestyle="dashed" if node.is_hidden else "solid",
    )
    axes.add_artist(box)
    _write(axes, left + width / 2, y, node.text, ha="center")


def _arrival_offset(route: list[int], routes: list[list[int]], y: Float[np.ndarray, " slots"]) -> float:
    """How far from the middle of its box an arrow ends. Those into one label end side by side, without crossing."""
    origins = sorted(y[other[-2]] for other in routes if other[-1] == route[-1])
    rank = origins.index(y[route[-2]])
    spacing = min(6, (BOX_HEIGHT - 4) / len(origins))
    return (rank - (len(origins) - 1) / 2) * spacing


def _line_along(
    route: list[int], right: Float[np.ndarray, " slots"], y: Float[np.ndarray, " slots"], arrival_offset: float
) -> Line:
    """The line bends in each gap between two columns, and runs straight through a column."""
    progress = np.linspace(0, 1, 24)
    smoothstep = progress**2 * (3 - 2 * progress)
    bends = []
    for start, end in itertools.pairwise(route):
        end_y = y[end] + arrival_offset if end == route[-1] else y[end]
        xs = right[start] + progress * (COLUMN_GAP - STRAIGHT_END)
        ys = y[start] + smoothstep * (end_y - y[start])
        bends.append(np.stack([xs, ys], axis=1))
    tip = bends[-1][-1] + np.array([STRAIGHT_END, 0])
    return np.vstack([*bends, tip])


def _draw_ring(axes: "Axes", graph: Graph, nodes: Sequence[_Node]) -> tuple[float, float]:
    """The labels go clockwise from the top, in topological order. Returns the drawing's width and height."""
    radius = max(150, len(nodes) * (FONT_SIZE + 2) / math.tau)
    centre = radius + max(node.width for node in nodes) + 10
    angles = np.arange(len(nodes)) / len(nodes) * math.tau
    outward = np.stack([np.sin(angles), -np.cos(angles)], axis=1)
    dots = centre + (radius + 4) * outward
    axes.scatter(dots[:, 0], dots[:, 1], s=50, c=[node.colour for node in nodes], edgecolors=INK)

    anchors = centre + (radius + 10) * outward
    for node, angle, (x, y) in zip(nodes, np.degrees(angles), anchors, strict=True):
        if angle < 180:
            _write(axes, x, y, node.text, ha="left", rotation=90 - angle, rotation_mode="anchor")
        else:  # turned, so that it is not upside down
            _write(axes, x, y, node.text, ha="right", rotation=270 - angle, rotation_mode="anchor")

    pairs = _edges(graph)
    stride = max(1, math.ceil(len(pairs) / MAX_RING_EDGES))
    edges = []
    for cause, effect in pairs[::stride]:
        line = centre + _chord(radius * outward[cause], radius * outward[effect], radius)
        edges.append(_Edge(nodes[cause], nodes[effect], line))
    if len(edges) < len(pairs):
        _write(axes, 0, 0, f"{len(edges):,} of {len(pairs):,} edges are drawn", ha="left")
    _draw_arrows(axes, edges, opacity=min(1, 12 / math.sqrt(len(edges) + 1)))
    return 2 * centre, 2 * centre


def _chord(start: Float[np.ndarray, "2"], end: Float[np.ndarray, "2"], radius: float) -> Line:
    """A quadratic Bézier curve between two points on the ring. The longer it is, the nearer it passes the centre."""
    share_of_diameter = np.linalg.norm(start - end) / (2 * radius)
    control = (start + end) / 2 * (1 - share_of_diameter) * 0.85
    t = np.linspace(0, 1, 16)[:, None]
    return (1 - t) ** 2 * start + 2 * t * (1 - t) * control + t**2 * end


def _draw_arrows(axes: "Axes", edges: Sequence[_Edge], *, opacity: float) -> None:
    """A cut edge is dashed, and ends in a cross instead of a head."""
    from matplotlib.collections import LineCollection, PolyCollection

    solid_lines = []
    hidden_lines = []
    heads = []
    cut_lines = []
    crosses = []
    for cause, effect, line in edges:
        tip = line[-1]
        forward = (tip - line[-2]) / np.linalg.norm(tip - line[-2])
        sideways = np.array([-forward[1], forward[0]])
        if effect.colour == SET:
            cross_centre = tip - 9 * forward
            cut_lines.append(np.vstack([line[:-1], cross_centre]))
            for diagonal in (forward + sideways, forward - sideways):
                crosses.append([cross_centre - 2.5 * diagonal, cross_centre + 2.5 * diagonal])
            continue
        if cause.is_hidden:
            hidden_lines.append(line)
        else:
            solid_lines.append(line)
        head_base = tip - 7 * forward
        heads.append([tip, head_base + 2.5 * sideways, head_base - 2.5 * sideways])

    for collection in (
        LineCollection(solid_lines, colors=INK, linewidths=1, alpha=opacity),
        LineCollection(hidden_lines, colors=INK, linewidths=1, linestyles="dashed", alpha=opacity),
        PolyCollection(heads, facecolors=INK, linewidths=0, alpha=opacity),
        LineCollection(cut_lines, colors=CUT, linewidths=0.8, linestyles="dashed", alpha=0.6),
        LineCollection(crosses, colors=CUT, linewidths=1.4),
    ):
        axes.add_collection(collection, autolim=False)


def _write(axes: "Axes", x: float, y: float, text: str, **placement: Any) -> None:
    """A name is plain text, even if it has dollar signs."""
    style: dict[str, Any] = {"color": "black", "va": "center_baseline", "parse_math": False, "usetex": False}
    axes.text(x, y, text, fontproperties=_font(text), **style, **placement)
