"""Graphs as text: plain edges, dagitty, Tetrad, bnlearn and GML. Each is parsed into a networkx.DiGraph of names."""

import itertools
import re
from collections.abc import Sequence

import networkx as nx

from causalgan_jax.errors import GraphError, first_line
from causalgan_jax.graph.data_formats import from_parents
from causalgan_jax.graph.dot import parse_dot
from causalgan_jax.graph.written import ARROW, QUOTED, add_edge, add_node, check_label_count, from_networkx, unquoted

_EDGE_TOKEN = re.compile(
    rf"(?P<comment>(?:#|//).*)|(?P<arrow>{ARROW})|(?P<end>[,;])|(?P<quoted>{QUOTED}|“[^”]*”)"
    rf'|(?P<name>(?:(?!{ARROW}|//)[^\s,;#"<>{{}}])(?:(?!{ARROW}|//)[^,;#"<>{{}}])*)|(?P<stray>\S)'
)
_DAGITTY_TOKEN = re.compile(
    rf"(?P<skip>(?:#|//).*|[;,]|\w+\s*=\s*(?:{QUOTED}|[\w.]+))|(?P<arrow>{ARROW})"
    rf'|(?P<options>\[(?:{QUOTED}|[^\]"\[])*\])|(?P<group>\{{[^{{}}]*\}})|(?P<name>{QUOTED}|[\w.]+)|(?P<stray>\S)'
)
_OPENING = re.compile(
    r"(?:\s|(?:#|//).*|/\*(?s:.*?)\*/|(?:Creator|Version)\s.*)*+"
    r"(?:(?P<gml>graph\s*\[)|(?P<dagitty>(?:dag|pdag|mag|pag)(?:\s+(?:\w+|\"[^\"]*\"))?\s*\{)|(?P<tetrad>Graph\s+Nodes\s*:)"
    r"|(?P<unread>network\b[^{\n]*\{|net\s*\{|<[?!]?[a-z]|\*Vertices)"
    rf"|(?P<dot>(?:strict\s+)?(?:di)?graph\b\s*(?:{QUOTED}|[\w.]+)?\s*\{{))",
    re.IGNORECASE,
)
# A model string, bare or as R prints it.
BNLEARN = re.compile(r'\s*(?:\[1\]\s*(?="))?"?(?P<nodes>(?:\[[^\[\]|:,"{}]++(?:\|[^\[\]|]++)?\]\s*)++)"?\s*')


def parse_graph_text(text: str) -> nx.DiGraph:
    """Recognises the format by the start of the text, since file suffixes vary."""
    if "\0" in text:
        raise GraphError("The graph is not UTF-8 text: save it as UTF-8.")
    text = "\n".join(text.replace("\N{NO-BREAK SPACE}", " ").splitlines())
    if model := BNLEARN.fullmatch(text):
        return _parse_bnlearn(model["nodes"])
    opening = _OPENING.match(text)
    if opening is None:
        if "~" in re.sub(rf"{QUOTED}|(?:#|//).*", "", text):
            raise GraphError(
                "The graph is in R's formulas, as in lavaan and ggdag, which are not read: write 'y ~ a + b' as "
                "'a -> y <- b' and 'a ~~ b' as 'a <-> b', or give dagitty's model code."
            )
        return _parse_edges(text)
    if opening.lastgroup == "dagitty":
        return _parse_dagitty(text[opening.end() :])
    if opening.lastgroup == "tetrad":
        return _parse_tetrad(text[opening.end() :])
    if opening.lastgroup == "unread":
        form = _unread_form(opening["unread"].lower())
        raise GraphError(
            f"The graph is in {form}, which is not read: give it as DOT, GML, dagitty or edges such as 'A -> B'."
        )
    return _parse_gml(text) if opening.lastgroup == "gml" else parse_dot(text)


def _unread_form(opening: str) -> str:
    if opening.startswith("network"):
        return "BIF"
    if opening.startswith("*vertices"):
        return "Pajek's form"
    return "XML" if opening.startswith("<") else "Hugin's form"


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
    names = [unquoted(token[0].strip()) for token in chain[::2]]
    digraph.add_node(names[0])
    check_label_count(digraph)
    for (left, right), arrow in zip(itertools.pairwise(names), chain[1::2], strict=True):
        add_edge(digraph, left, arrow[0], right)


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
            names = [unquoted(word)] if kind == "name" else _add_dagitty_statements(digraph, word[1:-1])
            for name in names:
                add_node(digraph, name, {})
            for left, right in itertools.product(previous if arrow else [], names):
                add_edge(digraph, left, arrow, right)
            met += names
            previous = names
            arrow = ""
        elif kind == "options":
            marks = set(re.findall(r"\w+", re.sub(QUOTED, "", word)))
            for name in previous:
                add_node(digraph, name, {"latent": bool(marks & {"latent", "unobserved", "l", "u"})})
        elif kind == "arrow" and previous and not arrow:
            arrow = word
        elif kind != "skip":
            near = body[token.start() :].partition("\n")[0][:40]
            raise GraphError(f"The dagitty graph cannot be read at {near!r}: copy the model code afresh.")
    if arrow:
        raise GraphError(f"The dagitty graph ends in the arrow after {previous[0]!r}: name its other end.")
    return met


def _parse_tetrad(text: str) -> nx.DiGraph:
    """Reads what follows `Graph Nodes:`. A latent node stands in brackets, and later sections hold no structure."""
    digraph: nx.DiGraph = nx.DiGraph()
    nodes, *rest = re.split(r"(?im)^\s*Graph\s+Edges\s*:", text, maxsplit=1)
    if not rest:
        raise GraphError("The Tetrad graph has no line 'Graph Edges:': save it again.")
    for name in filter(None, map(str.strip, re.split("[;,\n]", nodes))):
        latent = name.startswith("(") and name.endswith(")")
        add_node(digraph, unquoted(name[1:-1] if latent else name), {"latent": latent})
    edges, *_ = re.split(r"(?m)^[^\n>]*:\s*$|^\s*Graph \w+", rest[0])  # up to the next section's heading
    for line in filter(None, map(str.strip, edges.split("\n"))):
        edge = re.fullmatch(r"(?:\d+\.\s+)?(.+?)\s+([<o-]-[>o-])\s+(.+)", line)
        # Notes on the edge may follow its second end.
        ends = [name for name in digraph if edge and re.match(rf'"?{re.escape(name)}"?(\s|$)', edge[3])]
        if not (edge and ends and unquoted(edge[1]) in digraph):
            raise GraphError(f"The Tetrad graph cannot be read at {line[:60]!r}: list both ends under 'Graph Nodes:'.")
        add_edge(digraph, unquoted(edge[1]), edge[2], max(ends, key=len))
    return digraph


def _parse_bnlearn(text: str) -> nx.DiGraph:
    """Reads `[a][b|a][c|a:b]`, in which each node is followed by its parents."""
    nodes = re.findall(r"\[([^\]|]+)\|?([^\]]*)\]", text)
    return from_parents(
        (name.strip(), map(str.strip, parents.split(":")) if parents else []) for name, parents in nodes
    )


def _parse_gml(text: str) -> nx.DiGraph:
    try:
        graph = nx.parse_gml(text, label=None)
    # networkx lets the last three escape when a value has the wrong shape.
    except (nx.NetworkXError, AttributeError, TypeError, IndexError) as error:
        reason = first_line(error, limit=120)
        raise GraphError(f"The GML graph cannot be read ({reason}): correct it or export it again.") from None
    names = {node: str(attributes.get("label", node)) for node, attributes in graph.nodes.items()}
    return from_networkx(nx.relabel_nodes(graph, names))
