"""What the parsers share: adding names, latent nodes and directed or bidirected edges to a networkx.DiGraph."""

import re
from collections.abc import Mapping
from typing import Any

import networkx as nx

from causalgan_jax.errors import GraphError
from causalgan_jax.graph.dag import HIDDEN

MAX_LABELS = 1_000

# Word processors turn a typed hyphen into a dash.
_DASHES = "[-\N{EN DASH}\N{EM DASH}]{1,4}"
_FORWARD = rf"{_DASHES}>|→"
_BACKWARD = rf"<{_DASHES}|←"
_BOTH = rf"<{_DASHES}>|↔"
# It also matches the undirected edges of Tetrad (o-o), dagitty (@-@) and DOT (--), so that those can be refused.
ARROW = rf"{_BOTH}|(?<=\s)(?:o-[o>-]|[<-]-o)(?=\s)|{_FORWARD}|{_BACKWARD}|@-[@>-]?|[<-]?-@|--+"
QUOTED = r'"(?:[^"\\\n]|\\.)*"'


def from_networkx(graph: nx.Graph) -> nx.DiGraph:
    """A copy with text for names, and only the edges, latent marks and hidden causes."""
    check_label_count(graph)
    if not graph.is_directed():
        raise GraphError(
            "The graph is undirected, so it does not say what causes what: "
            "use a networkx.DiGraph, or 'directed 1' in GML."
        )
    digraph: nx.DiGraph = nx.DiGraph()
    for name, attributes in graph.nodes(data=True):
        add_node(digraph, str(name), attributes)
    digraph.add_edges_from((str(cause), str(effect)) for cause, effect in graph.edges())
    digraph.graph[HIDDEN] = list(graph.graph.get(HIDDEN, ()))
    return digraph


def check_label_count(graph: nx.Graph) -> None:
    if len(graph) > MAX_LABELS:
        raise GraphError(f"The graph has more than {MAX_LABELS:,} labels, which is the limit: use fewer.")


def add_node(digraph: nx.DiGraph, name: str, attributes: Mapping[str, Any]) -> None:
    """Adds a node, which is latent if it has the mark of dagitty, DoWhy or pgmpy."""
    words = {key: unquoted(str(value)).casefold() for key, value in attributes.items()}
    if (
        words.get("observed") in ("no", "false", "0")
        or any(words.get(mark, "no") not in ("no", "false", "0") for mark in ("latent", "unobserved"))
        or words.get("label", name.casefold()).startswith("unobserved confounder")
    ):
        digraph.add_node(name, latent=True)
    digraph.add_node(name)
    check_label_count(digraph)


def add_edge(digraph: nx.DiGraph, left: str, arrow: str, right: str) -> None:
    if re.fullmatch(_FORWARD, arrow):
        digraph.add_edge(left, right)
    elif re.fullmatch(_BACKWARD, arrow):
        digraph.add_edge(right, left)
    elif re.fullmatch(_BOTH, arrow):
        digraph.add_nodes_from((left, right))
        digraph.graph.setdefault(HIDDEN, []).append((left, right))
    else:
        raise GraphError(
            f"The undirected edge {left} {arrow} {right} does not say which is the cause: "
            "write it with ->, or with <-> for a hidden common cause."
        )
    check_label_count(digraph)


def unquoted(name: str) -> str:
    if len(name) >= 2 and name[0] + name[-1] in ('""', "''", "“”"):
        return name[1:-1].replace('\\"', '"').strip()
    return name
