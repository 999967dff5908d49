"""Graphviz's DOT, as people, DoWhy, Tetrad and causal-learn write it."""

import itertools
import re
import warnings
from collections.abc import Mapping
from typing import Any

import networkx as nx

from causalgan_jax.errors import GraphError
from causalgan_jax.graph.written import QUOTED, add_edge, add_node, unquoted

# pydot's parser is slow, and each level of braces doubles its time. The other forms have no such limits.
MAX_DOT_CHARACTERS = 50_000
MAX_DOT_DEPTH = 5


def parse_dot(text: str) -> nx.DiGraph:
    # Building pydot's grammar takes a moment, which the other forms need not pay.
    with warnings.catch_warnings():
        # pydot calls pyparsing by names that it has deprecated, which no user can help.
        warnings.simplefilter("ignore")
        import pyparsing
        from pydot.dot_parser import GraphParser

    if len(text) > MAX_DOT_CHARACTERS:
        raise GraphError(
            f"A DOT graph may have {MAX_DOT_CHARACTERS:,} characters: give a larger one as GML or as edges."
        )
    braces = re.findall("[{}]", re.sub(QUOTED, "", text))
    depths = itertools.accumulate(1 if brace == "{" else -1 for brace in braces)
    if max(depths, default=0) > MAX_DOT_DEPTH:
        raise GraphError(f"The DOT graph is nested over {MAX_DOT_DEPTH} deep: take out some subgraphs.")
    try:
        # `pydot.graph_from_dot_data` would print a syntax error instead of raising it.
        dot = GraphParser.parser.parse_string(_without_commas(text), parse_all=True)[0]
    except pyparsing.ParseBaseException as error:
        raise GraphError(
            f"The DOT graph cannot be read at line {error.lineno}, {error.line.strip()[:60]!r}: "
            "correct it; names with spaces need double quotes, and edges are written with ->."
        ) from None
    except RecursionError:
        raise GraphError("The DOT graph is too intricate to read: write its edges one by one.") from None
    reader = _Reader()
    reader.add(dot.obj_dict, {"dir": "forward" if dot.get_type() == "digraph" else "none"})
    return reader.digraph()


class _Reader:
    def __init__(self) -> None:
        self._nodes: dict[str, dict[str, str]] = {}
        self._edges: list[tuple[str, str, str]] = []
        self._subgraphs: dict[str, list[str]] = {}

    def digraph(self) -> nx.DiGraph:
        # causal-learn numbers its nodes, and gives their names as labels.
        labels = {node: attributes.get("label", "") for node, attributes in self._nodes.items()}
        is_numbered = all(map(str.isdecimal, labels))
        has_distinct_labels = all(labels.values()) and len(set(labels.values())) == len(labels)
        names = labels if is_numbered and has_distinct_labels else {node: node for node in labels}
        digraph: nx.DiGraph = nx.DiGraph()
        for node, attributes in self._nodes.items():
            add_node(digraph, names[node], attributes)
        for left, arrow, right in self._edges:
            add_edge(digraph, names[left], arrow, names[right])
        return digraph

    def add(self, part: str | Mapping[str, Any], defaults: Mapping[str, str]) -> list[str]:
        """Adds a node, graph or subgraph, and returns the nodes in it: an edge to a subgraph reaches them all."""
        if isinstance(part, str):
            # What follows a colon is a port, which only says where to draw the arrow.
            quoted = re.match(QUOTED, part)
            node = unquoted(quoted[0]) if quoted else part.partition(":")[0]
            self._nodes.setdefault(node, {})
            return [node]
        statements = [
            statement
            for kind in ("nodes", "edges", "subgraphs")
            for statement in itertools.chain.from_iterable(part[kind].values())
        ]
        # A subgraph that is named again is the same one.
        members = self._subgraphs.setdefault(unquoted(part["name"]), []) if part.get("name") else []
        for statement in sorted(statements, key=lambda statement: statement["sequence"]):
            attributes = {unquoted(key): unquoted(str(value)) for key, value in statement["attributes"].items()}
            if statement["type"] == "edge":
                lefts, rights = (self.add(end, defaults) for end in statement["points"])
                arrow = _arrow({**defaults, **attributes})
                self._edges += [(left, arrow, right) for left in lefts for right in rights]
                members += lefts + rights
            elif statement["type"] != "node":
                members += self.add(statement, defaults)
            elif statement["name"] == "edge":
                defaults = {**defaults, **attributes}
            elif statement["name"] not in ("node", "graph"):
                (node,) = self.add(statement["name"], defaults)
                self._nodes[node] |= attributes
                members.append(node)
        return list(dict.fromkeys(members))


def _arrow(attributes: Mapping[str, str]) -> str:
    """The edge's two ends in Tetrad's notation, where `o` is an end that is not known."""
    direction = attributes["dir"].lower()

    def end(attribute: str, tip: str) -> str:
        shape = attributes.get(attribute, "normal").lower()
        if "dot" in shape:
            return "o"
        return "-" if shape == "none" else tip

    # Tetrad gives an arrowtail without the `dir` that Graphviz needs to draw it.
    has_tail = direction in ("back", "both") or (direction != "none" and "arrowtail" in attributes)
    has_head = direction in ("forward", "both")
    tail = end("arrowtail", "<") if has_tail else "-"
    head = end("arrowhead", ">") if has_head else "-"
    return f"{tail}-{head}"


def _without_commas(text: str) -> str:
    """Graphviz takes `a, b -> {c, d}`, and pydot only `{a b} -> {c d}`."""
    attributes = rf"\[(?:{QUOTED}|[^\]\"])*+\]"
    comment = r"(?://|#).*|/\*(?s:.*?)\*/"
    node = rf"(?:{QUOTED}|[\w.]++)"
    node_list = rf"(?P<list>{node}(?:\s*,\s*{node})++)"

    def rewritten(match: re.Match[str]) -> str:
        if not match["list"]:
            return match[0]
        return "{" + " ".join(re.findall(node, match[0])) + "}"

    return re.sub("|".join([attributes, comment, node_list, node]), rewritten, text)
