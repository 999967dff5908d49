"""Graphs as text: plain edges, dagitty, DOT and GML. Each is parsed into a networkx.DiGraph of names."""

import itertools
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import networkx as nx

from causalgan_jax.errors import GraphError

MAX_LABELS = 1_000
# pydot's parser is slow, and each level of braces doubles its time. The other forms have no such limits.
MAX_DOT_CHARACTERS = 50_000
MAX_DOT_DEPTH = 5

# Word processors turn a typed hyphen into a dash.
_DASHES = "[-\N{EN DASH}\N{EM DASH}]{1,4}"
_FORWARD, _BACKWARD = rf"{_DASHES}>|→", rf"<{_DASHES}|←"
_ARROW = rf"<-+>|↔|{_FORWARD}|{_BACKWARD}|@-[@>-]?|[<-]?-@|--+"
_QUOTED = r'"(?:[^"\\\n]|\\.)*"'
_EDGE_TOKEN = re.compile(
    rf"(?P<comment>(?:#|//).*)|(?P<arrow>{_ARROW})|(?P<end>[,;])|(?P<quoted>{_QUOTED}|“[^”]*”)"
    rf'|(?P<name>(?:(?!{_ARROW}|//)[^\s,;#"<>{{}}])(?:(?!{_ARROW}|//)[^,;#"<>{{}}])*)|(?P<stray>\S)'
)
_DAGITTY_TOKEN = re.compile(
    rf"(?P<skip>(?:#|//).*|[;,]|\w+\s*=\s*(?:{_QUOTED}|[\w.]+))|(?P<arrow>{_ARROW})"
    rf'|(?P<options>\[(?:{_QUOTED}|[^\]"\[])*\])|(?P<group>\{{[^{{}}]*\}})|(?P<name>{_QUOTED}|[\w.]+)|(?P<stray>\S)'
)
_OPENING = re.compile(
    r"(?:\s|(?:#|//).*|/\*(?s:.*?)\*/|(?:Creator|Version)\s.*)*+"
    r"(?:(?P<gml>graph\s*\[)|(?P<dagitty>(?:dag|pdag|mag|pag)\s*\{)"
    rf"|(?P<dot>(?:strict\s+)?(?:di)?graph\b\s*(?:{_QUOTED}|[\w.]+)?\s*\{{))",
    re.IGNORECASE,
)


def parse_graph_text(text: str) -> nx.DiGraph:
    """Tells the form by how the text opens, as people name these files in many ways."""
    if "\0" in text:
        raise GraphError("The graph is not UTF-8 text: save it as UTF-8.")
    text = "\n".join(text.replace("\N{NO-BREAK SPACE}", " ").splitlines())
    opening = _OPENING.match(text)
    if opening is None:
        return _parse_edges(text)
    if opening.lastgroup == "dagitty":
        return _parse_dagitty(text[opening.end() :])
    return _parse_gml(text) if opening.lastgroup == "gml" else _parse_dot(text)


def from_networkx(graph: nx.Graph) -> nx.DiGraph:
    """The names and edges alone, once the attributes have been checked for what we cannot model."""
    check_label_count(graph)
    if not graph.is_directed():
        raise GraphError(
            "The graph is undirected, so it does not say what causes what: "
            "use a networkx.DiGraph, or 'directed 1' in GML."
        )
    digraph: nx.DiGraph = nx.DiGraph()
    for name, attributes in graph.nodes(data=True):
        _add_node(digraph, str(name), attributes)
    digraph.add_edges_from((str(cause), str(effect)) for cause, effect in graph.edges())
    return digraph


def check_label_count(graph: nx.Graph) -> None:
    if len(graph) > MAX_LABELS:
        raise GraphError(f"The graph has more than {MAX_LABELS:,} labels, which is the limit: use fewer.")


def _add_node(digraph: nx.DiGraph, name: str, attributes: Mapping[str, Any]) -> None:
    """Knows how dagitty, DoWhy and pgmpy mark a node that has no data."""
    words = {key: _unquoted(str(value)).casefold() for key, value in attributes.items()}
    if (
        words.get("observed") in ("no", "false", "0")
        or any(words.get(mark, "no") not in ("no", "false", "0") for mark in ("latent", "unobserved"))
        or words.get("label", name.casefold()).startswith("unobserved confounder")
    ):
        raise GraphError(
            f"{name!r} is latent, but the model assumes that every cause is an observed label: "
            "give it a column and drop the mark, or remove it."
        )
    digraph.add_node(name)
    check_label_count(digraph)


def _add_edge(digraph: nx.DiGraph, left: str, arrow: str, right: str) -> None:
    if re.fullmatch(_FORWARD, arrow):
        digraph.add_edge(left, right)
    elif re.fullmatch(_BACKWARD, arrow):
        digraph.add_edge(right, left)
    elif re.fullmatch("<-+>|↔", arrow):
        raise GraphError(
            f"The bidirected edge {left} <-> {right} stands for a hidden common cause, which the model "
            "cannot represent: add that cause as a label, or give the edge one direction."
        )
    else:
        raise GraphError(
            f"The undirected edge {left} {arrow} {right} does not say which is the cause: write it with ->."
        )
    check_label_count(digraph)


def _unquoted(name: str) -> str:
    if len(name) >= 2 and name[0] + name[-1] in ('""', "''", "“”"):
        return name[1:-1].replace('\\"', '"').strip()
    return name


def _parse_edges(text: str) -> nx.DiGraph:
    digraph: nx.DiGraph = nx.DiGraph()
    for number, line in enumerate(text.split("\n"), start=1):
        tokens = (token for token in _EDGE_TOKEN.finditer(line) if token.lastgroup != "comment")
        for is_end, group in itertools.groupby(tokens, key=lambda token: token.lastgroup == "end"):
            if not is_end:
                _add_chain(digraph, list(group), line_number=number)
    return digraph


def _add_chain(digraph: nx.DiGraph, chain: Sequence[re.Match[str]], *, line_number: int) -> None:
    if (
        len(chain) % 2 == 0
        or any(token.lastgroup not in ("name", "quoted") for token in chain[::2])
        or any(token.lastgroup != "arrow" for token in chain[1::2])
    ):
        written = chain[0].string[chain[0].start() : chain[-1].end()].strip()
        raise GraphError(
            f"Line {line_number} of the graph cannot be read at {written[:80]!r}: write edges as "
            "'Cause -> Effect', and put a name that holds punctuation in double quotes."
        )
    names = [_unquoted(token[0].strip()) for token in chain[::2]]
    digraph.add_node(names[0])
    check_label_count(digraph)
    for (left, right), arrow in zip(itertools.pairwise(names), chain[1::2], strict=True):
        _add_edge(digraph, left, arrow[0], right)


def _parse_dagitty(text: str) -> nx.DiGraph:
    """Reads what follows `dag {`. Statements need no separator there: a name after a name opens one."""
    body, brace, _ = text.rpartition("}")
    if not brace:
        raise GraphError("The dagitty graph has no closing brace: copy the whole model code.")
    digraph: nx.DiGraph = nx.DiGraph()
    _add_dagitty_statements(digraph, body)
    return digraph


def _add_dagitty_statements(digraph: nx.DiGraph, body: str) -> list[str]:
    """Returns the names met, since an arrow to a group in braces reaches all of them."""
    met: list[str] = []
    previous: list[str] = []
    arrow = ""
    for token in _DAGITTY_TOKEN.finditer(body):
        kind, word = token.lastgroup, token[0]
        if kind in ("name", "group"):
            names = [_unquoted(word)] if kind == "name" else _add_dagitty_statements(digraph, word[1:-1])
            for name in names:
                _add_node(digraph, name, {})
            for left, right in itertools.product(previous if arrow else [], names):
                _add_edge(digraph, left, arrow, right)
            met += names
            previous, arrow = names, ""
        elif kind == "options":
            marks = set(re.findall(r"\w+", re.sub(_QUOTED, "", word)))
            for name in previous:
                _add_node(digraph, name, {"latent": bool(marks & {"latent", "unobserved", "l", "u"})})
        elif kind == "arrow" and previous and not arrow:
            arrow = word
        elif kind != "skip":
            near = body[token.start() :].partition("\n")[0][:40]
            raise GraphError(f"The dagitty graph cannot be read at {near!r}: copy the model code afresh.")
    if arrow:
        raise GraphError(f"The dagitty graph ends in the arrow after {previous[0]!r}: name its other end.")
    return met


def _parse_gml(text: str) -> nx.DiGraph:
    try:
        graph = nx.parse_gml(text, label=None)
    # networkx lets the last three escape when a value has the wrong shape.
    except (nx.NetworkXError, AttributeError, TypeError, IndexError) as error:
        reason = str(error).partition("\n")[0][:120]
        raise GraphError(f"The GML graph cannot be read ({reason}): correct it or export it again.") from None
    return from_networkx(nx.relabel_nodes(graph, {n: str(a.get("label", n)) for n, a in graph.nodes.items()}))


def _parse_dot(text: str) -> nx.DiGraph:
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
    braces = re.findall("[{}]", re.sub(_QUOTED, "", text))
    if max(itertools.accumulate(1 if brace == "{" else -1 for brace in braces), default=0) > MAX_DOT_DEPTH:
        raise GraphError(f"The DOT graph is nested over {MAX_DOT_DEPTH} deep: take out some subgraphs.")
    try:
        # `pydot.graph_from_dot_data` would print a syntax error instead of raising it.
        dot = GraphParser.parser.parse_string(text, parse_all=True)[0]
    except pyparsing.ParseBaseException as error:
        raise GraphError(
            f"The DOT graph cannot be read at line {error.lineno}, {error.line.strip()[:60]!r}: "
            "correct it; names with spaces need double quotes, and edges are written with ->."
        ) from None
    except RecursionError:
        raise GraphError("The DOT graph is too intricate to read: write its edges one by one.") from None
    digraph: nx.DiGraph = nx.DiGraph()
    list(_add_dot_part(digraph, dot.obj_dict, "forward" if dot.get_type() == "digraph" else "none"))
    return digraph


def _add_dot_part(digraph: nx.DiGraph, part: str | Mapping[str, Any], direction: str) -> Iterator[str]:
    """Adds a node, graph or subgraph, and yields the names in it: an edge to a subgraph reaches them all."""
    if isinstance(part, str):
        # What follows a colon is a port, which only says where to draw the arrow.
        quoted = re.match(_QUOTED, part)
        yield _unquoted(quoted[0]) if quoted else part.partition(":")[0]
        return
    statements = [
        statement
        for kind in ("nodes", "edges", "subgraphs")
        for statement in itertools.chain.from_iterable(part[kind].values())
    ]
    for statement in sorted(statements, key=lambda statement: statement["sequence"]):
        attributes = statement["attributes"]
        own_direction = _unquoted(str(attributes.get("dir", direction)))
        if statement["type"] == "edge":
            lefts, rights = (list(_add_dot_part(digraph, end, direction)) for end in statement["points"])
            arrow = {"forward": "->", "back": "<-", "both": "<->"}.get(own_direction, "--")
            for left, right in itertools.product(lefts, rights):
                _add_edge(digraph, left, arrow, right)
            yield from lefts + rights
        elif statement["type"] != "node":
            yield from _add_dot_part(digraph, statement, direction)
        elif statement["name"] == "edge":
            direction = own_direction
        elif statement["name"] not in ("node", "graph"):
            (name,) = _add_dot_part(digraph, statement["name"], direction)
            _add_node(digraph, name, attributes)
            yield name
