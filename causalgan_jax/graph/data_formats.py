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
        parents = [own or () for name, own in content.items() if name != HIDDEN]
        if not all(isinstance(name, str) for names in (*parents, *content.get(HIDDEN, ())) for name in names):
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
    header = next(
        (at for at, row in enumerate(rows[:5]) if _column(row, _CAUSES) >= 0 and _column(row, _EFFECTS) >= 0), None
    )
    if header is not None:
        places = _column(rows[header], _CAUSES), _column(rows[header], _EFFECTS)
        body = rows[header + 1 :]
        if any("undirected" in map(canonical, row) for row in body):
            raise GraphError("The list has undirected edges, which do not say which end is the cause: direct them.")
        if all(len(row) == len(rows[header]) + 1 and row[0].isdecimal() and row[-1] for row in body):
            # R writes no title above the row numbers.
            body = [row[1:] for row in body]
        pairs = [[row[at] if at < len(row) else "" for at in places] for row in body]
        return from_parents((effect or cause, effect and cause) for cause, effect in pairs)
    # networkx ends each line with the edge's attributes.
    pairs = [[cell for cell in row if cell not in ("", "{}")] for row in rows]
    if len(pairs) > 1 and all(len(row) > 2 and set(row[1:]) <= {"0", "1", "-1", "0.0", "1.0"} for row in pairs[1:]):
        raise GraphError(
            "The graph is an adjacency matrix, whose direction differs between tools: give edges, as 'A -> B'."
        )
    names = [canonical(name) for row in pairs for name in row]
    if max(map(len, pairs), default=0) != 2:
        return None
    if len(set(names)) < len(names) and (delimiter != " " or all(len(row) == 2 for row in pairs)):
        return from_parents((row[-1], row[:-1]) for row in pairs)
    if delimiter != " " and all(len(row) == 2 for row in pairs):
        first, second = (name[:40] for name in pairs[0])
        raise GraphError(
            f"The line {lines[0][:80]!r} may be an edge or two labels: write '{first} -> {second}' for an edge, or "
            "begin with the line 'cause,effect'; put labels without an edge on lines of their own."
        )
    return None


def _column(header: list[str], titles: frozenset[str]) -> int:
    return next((at for at, title in enumerate(header) if canonical(title) in titles), -1)


def _pair(edge: Any) -> tuple[str, str]:
    if isinstance(edge, dict):
        edge = (
            [next(name for key, name in edge.items() if canonical(key) in titles) for titles in (_CAUSES, _EFFECTS)]
            if min(_column(list(edge), titles) for titles in (_CAUSES, _EFFECTS)) >= 0
            else None
        )
    if not isinstance(edge, list):
        raise TypeError
    cause, effect = edge
    return str(cause), str(effect)
