"""Graphs that were saved as data: JSON, and tables of edges."""

import csv
import json
from collections.abc import Iterable
from typing import Any

import networkx as nx

from causalgan_jax.errors import GraphError
from causalgan_jax.graph.dag import HIDDEN
from causalgan_jax.graph.written import check_label_count, from_networkx
from causalgan_jax.labels.names import canonical

_CAUSES = frozenset({"cause", "causes", "source", "src", "from", "parent", "tail", "start", "node1", "node_1"})
_EFFECTS = frozenset({"effect", "effects", "target", "dst", "to", "child", "head", "end", "node2", "node_2"})


def from_parents(items: Iterable[tuple[Any, Any]]) -> nx.DiGraph:
    digraph: nx.DiGraph = nx.DiGraph()
    for name, parents in items:
        if parents is None or isinstance(parents, str):
            parents = [parents] if parents else []
        if not isinstance(parents, Iterable):
            raise GraphError(f"The parents of {name!r} are given as {parents!r}: give a list of names.")
        parents = list(parents)
        if name == HIDDEN and parents and not any(isinstance(shared, str) for shared in parents):
            digraph.graph[HIDDEN] = [tuple(map(str, shared)) for shared in parents]
            continue
        digraph.add_node(str(name))
        digraph.add_edges_from((str(parent), str(name)) for parent in parents)
        check_label_count(digraph)
    return digraph


def parse_json(text: str) -> nx.DiGraph:
    """Each label's parents, pairs of cause and effect, or networkx's node-link form."""
    try:
        content = json.loads(text)
        if isinstance(content, list):
            return from_parents((effect, [cause]) for cause, effect in map(_pair, content))
        links = next((key for key in ("edges", "links") if key in content and "nodes" in content), None)
        if links:
            return from_networkx(nx.node_link_graph(content, directed=True, edges=links))
        name_lists = [parents or () for name, parents in content.items() if name != HIDDEN]
        name_lists += content.get(HIDDEN, ())
        if not all(isinstance(name, str) for names in name_lists for name in names):
            raise TypeError
        return from_parents(content.items())
    except GraphError:
        raise
    except json.JSONDecodeError as error:
        raise GraphError(f"The graph is not valid JSON: {error.msg}, at line {error.lineno}.") from None
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        raise GraphError(
            """The graph is JSON of a shape that is not read: give each label's parents, as {"Bald": ["Male"]}."""
        ) from None


def parse_edge_table(text: str) -> nx.DiGraph | None:
    """Rows of cause and effect. None if the text is a mere list of labels."""
    lines = [line.strip() for line in text.splitlines() if line.strip(" \t,;") and not line.lstrip().startswith("#")]
    delimiter = max(",;\t ", key=lambda mark: sum(mark in line for line in lines))
    rows = [[cell.strip() for cell in row] for row in csv.reader(lines, delimiter=delimiter, skipinitialspace=True)]
    for at, row in enumerate(rows[:5]):
        if columns := _edge_columns(row):
            return _from_titled_rows(rows[at + 1 :], columns, width=len(row))
    return _from_untitled_rows(rows, lines, delimiter)


def _from_titled_rows(rows: list[list[str]], columns: tuple[int, int], width: int) -> nx.DiGraph:
    """The rows below a header of `width` cells. A row with only one end is a label without an edge."""
    if any("undirected" in map(canonical, row) for row in rows):
        raise GraphError("The list has undirected edges, which do not say which end is the cause: direct them.")
    if all(len(row) == width + 1 and row[0].isdecimal() and row[-1] for row in rows):
        # R writes no title above the row numbers.
        rows = [row[1:] for row in rows]
    pairs = [[row[at] if at < len(row) else "" for at in columns] for row in rows]
    return from_parents((effect, cause) if effect else (cause, None) for cause, effect in pairs)


def _from_untitled_rows(rows: list[list[str]], lines: list[str], delimiter: str) -> nx.DiGraph | None:
    """Rows of two cells are edges only if some name recurs."""
    # networkx ends each line with the edge's attributes.
    rows = [[cell for cell in row if cell not in ("", "{}")] for row in rows]
    if len(rows) > 1 and all(len(row) > 2 and set(row[1:]) <= {"0", "1", "-1", "0.0", "1.0"} for row in rows[1:]):
        raise GraphError(
            "The graph is an adjacency matrix, whose direction differs between tools: give edges, as 'A -> B'."
        )
    if max(map(len, rows), default=0) != 2:
        return None
    names = [canonical(name) for row in rows for name in row]
    has_repeats = len(set(names)) < len(names)
    are_all_pairs = all(len(row) == 2 for row in rows)
    if has_repeats and (delimiter != " " or are_all_pairs):
        return from_parents((row[-1], row[:-1]) for row in rows)
    if delimiter != " " and are_all_pairs:
        first, second = (name[:40] for name in rows[0])
        raise GraphError(
            f"The line {lines[0][:80]!r} may be an edge or two labels: write '{first} -> {second}' for an edge, or "
            "begin with the line 'cause,effect'; put labels without an edge on lines of their own."
        )
    return None


def _edge_columns(titles: Iterable[str]) -> tuple[int, int] | None:
    """The positions of the cause and the effect among a header's titles, if it has both."""
    keys = list(map(canonical, titles))
    causes = [at for at, key in enumerate(keys) if key in _CAUSES]
    effects = [at for at, key in enumerate(keys) if key in _EFFECTS]
    return (causes[0], effects[0]) if causes and effects else None


def _pair(edge: Any) -> tuple[str, str]:
    """The cause and effect in a JSON list of two, or in an object with keys such as `from` and `to`."""
    if isinstance(edge, dict) and (columns := _edge_columns(edge)):
        values = list(edge.values())
        edge = [values[at] for at in columns]
    if not isinstance(edge, list):
        raise TypeError
    cause, effect = edge
    return str(cause), str(effect)
