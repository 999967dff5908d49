import itertools
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib import font_manager
from PIL import ImageColor

from causalgan_jax import sheets
from causalgan_jax.graph import read_graph
from causalgan_jax.report import graph_drawing
from causalgan_jax.report.graph_layout import LANE, lay_out


def area(image, colour):
    return (np.asarray(image) == ImageColor.getrgb(colour)).all(2).sum()


@pytest.mark.parametrize("name", ["celeba", "celeba_complete"])
def test_no_edge_passes_behind_a_label(name):
    graph = read_graph(name)
    column, height, routes = lay_out(graph)
    assert [(graph.names[route[0]], graph.names[route[-1]]) for route in routes] == graph.edges()
    assert all(np.all(np.diff([column[slot] for slot in route]) == 1) for route in routes)
    for label, slot in itertools.product(range(len(graph.names)), range(len(column))):
        if label != slot and column[label] == column[slot]:
            assert abs(height[label] - height[slot]) > (1 + LANE) / 2 - 1e-9


def test_set_labels_have_their_edges_cut():
    graph = read_graph("a -> b")
    plain = graph_drawing.draw_graph(graph)
    root = graph_drawing.draw_graph(graph, intervened=["a"], observed=["b"])
    effect = graph_drawing.draw_graph(graph, intervened=["B"], observed=["A"])
    assert area(plain, graph_drawing.SET) == area(plain, graph_drawing.OBSERVED) == 0
    assert area(root, graph_drawing.SET) > 100 and area(root, graph_drawing.OBSERVED) > 100
    assert area(root, graph_drawing.CUT) == 0 < area(effect, graph_drawing.CUT)


def test_odd_names_and_large_graphs_are_drawn():
    names = ["$\\frac{$", "年齢", "x" * 500, *(f"v{i}" for i in range(150))]
    image = graph_drawing.draw_graph(read_graph({name: names[:i][-2:] for i, name in enumerate(names)}))
    assert max(image.size) <= graph_drawing.MAX_PIXELS and area(image, graph_drawing.FREE) > 1000


def texts_of(graph):
    return ElementTree.fromstring(graph_drawing.graph_svg(read_graph(graph))).findall(".//{*}text")


def test_a_hidden_cause_is_drawn_left_of_its_labels_and_is_cut_like_any_other():
    places = {text.text: float(text.get("x")) for text in texts_of("a <-> b")}
    assert places["hidden cause"] < places["a"] == places["b"]
    assert area(graph_drawing.draw_graph(read_graph("a <-> b"), intervened=["a"]), graph_drawing.CUT) > 0


def test_names_in_any_script_stay_text_for_the_browser():
    names = ["年齢", "<script>&", "العمر"]
    assert sorted(text.text for text in texts_of(dict.fromkeys(names))) == sorted(names)


def test_a_picture_uses_a_font_that_has_the_name():
    # Of the fonts that come with Matplotlib, the default one lacks this letter and STIX has it.
    letter = "\N{SCRIPT SMALL G}"
    assert not font_manager.get_font(sheets.font_file("g")).get_char_index(ord(letter))
    assert font_manager.get_font(path := sheets.font_file(letter)).get_char_index(ord(letter))
    assert "LastResort" not in path
