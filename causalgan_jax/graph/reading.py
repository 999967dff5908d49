"""Reading a graph from any of the forms in which users have one."""

import difflib
import itertools
import os
import re
from collections.abc import Mapping
from typing import Any

import networkx as nx

from causalgan_jax.errors import GraphError, warn
from causalgan_jax.files.paths import as_path
from causalgan_jax.graph.dag import HIDDEN, Graph
from causalgan_jax.graph.data_formats import from_parents, parse_edge_table, parse_json
from causalgan_jax.graph.text_formats import BNLEARN, parse_graph_text
from causalgan_jax.graph.written import ARROW, from_networkx
from causalgan_jax.labels.names import canonical

# Room for the complete graph on MAX_LABELS labels, one edge a line.
MAX_FILE_BYTES = 32 * 2**20

_FILE_NAME = re.compile(r".*\.(txt|dot|gv|gml|dag|dagitty|graph|edges|csv|tsv|bif|json|ya?ml)", re.IGNORECASE)

_CELEBA: dict[str, list[str]] = {
    "Young": [],
    "Male": [],
    "Eyeglasses": ["Young"],
    "Bald": ["Male", "Young"],
    "Mustache": ["Male", "Young"],
    "Smiling": ["Male", "Young"],
    "Wearing_Lipstick": ["Male", "Young"],
    "Mouth_Slightly_Open": ["Young", "Smiling"],
    "Narrow_Eyes": ["Male", "Young", "Smiling"],
}

BUILT_IN: dict[str, dict[str, list[str]]] = {
    "celeba": _CELEBA,
    "celeba_complete": {name: list(_CELEBA)[:place] for place, name in enumerate(_CELEBA)},
    "celeba_reversed": {name: list(_CELEBA)[place + 1 :] for place, name in enumerate(_CELEBA)},
    "demo": {
        "Male": [],
        "Young": [],
        "Eyeglasses": ["Young"],
        "Mustache": ["Male"],
        "Smiling": ["Male"],
        "Wearing_Lipstick": ["Male"],
    },
}


def read_graph(source: Graph | str | os.PathLike[str] | Mapping[str, Any] | nx.DiGraph) -> Graph:
    """The graph given by a built-in name, text, a file, a mapping of parents or a networkx graph.

    >>> read_graph("Young -> Bald <- Male, Smiling").to_dict()
    {'Male': [], 'Smiling': [], 'Young': [], 'Bald': ['Male', 'Young']}
    """
    if isinstance(source, Graph):
        return source
    if isinstance(source, nx.Graph):
        return _ordered(from_networkx(source))
    if isinstance(source, os.PathLike):
        return _from_file(os.fspath(source))
    if isinstance(source, str):
        return _from_string(source.strip())
    # A ConfigDict has items but is no Mapping.
    if hasattr(source, "items"):
        return _ordered(from_parents(source.items()))
    raise GraphError(
        f"A graph cannot be read from a {type(source).__name__}: give edges as text, a file, "
        "a dict of each label's parents or a networkx.DiGraph."
    )


def _from_string(text: str) -> Graph:
    if canonical(text) in BUILT_IN:
        return read_graph(BUILT_IN[canonical(text)])
    if re.search(r'[<>→←↔\n{"]|graph\s*\[', text) or BNLEARN.fullmatch(text):
        return _ordered(_parsed(text))
    is_list = re.search("[,;]", text)
    if _FILE_NAME.fullmatch(text) or os.path.isfile(text) or (re.search(r"[/\\]", text) and not is_list):
        return _from_file(text)
    if not is_list and (near := _nearest_built_in(canonical(text))):
        raise GraphError(
            f"There is no built-in graph {text!r}: did you mean {near!r}? "
            "If it is the name of a single label, put a comma after it."
        )
    return _ordered(parse_graph_text(text))


def _nearest_built_in(word: str) -> str | None:
    cutoff = 0.0 if word.startswith("celeba") else 0.75
    return next(iter(difflib.get_close_matches(word[:100], BUILT_IN, n=1, cutoff=cutoff)), None)


def _from_file(name: str) -> Graph:
    try:
        with as_path(name).open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
        if len(content) > MAX_FILE_BYTES:
            raise GraphError(f"The file is over {MAX_FILE_BYTES >> 20} MiB: check that it is the graph.")
        # With a line end, a file of one line is taken for a list of edges as a longer one is.
        return _ordered(_parsed(content.decode("utf-8-sig") + "\n"))
    except FileNotFoundError:
        raise GraphError(
            f"There is no graph file {name}: give an existing file, edges such as 'Male -> Bald', "
            f"or one of {', '.join(BUILT_IN)}."
        ) from None
    except OSError as error:
        raise GraphError(f"The graph file {name} cannot be read ({error.strerror}): check it.") from None
    except UnicodeDecodeError:
        raise GraphError(f"The graph file {name} is not UTF-8 text: save it as UTF-8.") from None
    except GraphError as error:
        raise GraphError(f"{name}: {error}") from None


def _parsed(text: str) -> nx.DiGraph:
    is_json = re.match(r'\s*(\{\s*["}]|\[)', text) and not BNLEARN.fullmatch(text)
    if is_json:
        return _without_image(parse_json(text))
    has_syntax = re.search(rf"{ARROW}|[<>~\0\[]|\{{(?!\}})|(?i:Graph\s+Nodes)", text)
    may_be_table = not has_syntax and re.search(r"[\r\n]", text)
    from_table = parse_edge_table(text) if may_be_table else None
    return _without_image(from_table or parse_graph_text(text))


def _without_image(written: nx.DiGraph) -> nx.DiGraph:
    """Other tools draw the image as the last node of the graph. Here it depends on every label, and is not one."""
    for name in list(written):
        if canonical(name) in ("image", "img") and written.in_degree(name) and not written.out_degree(name):
            warn(
                f"The node {name!r} was left out of the graph: the image is not a label, and depends on all of them. "
                "If it is a label of that name, give the graph as a dict of parents."
            )
            written.remove_node(name)
    return written


def _without_latents(written: nx.DiGraph) -> tuple[nx.DiGraph, list[set[str]]]:
    """The graph over the observed labels, and the sets of them that share a hidden cause (Verma and Pearl, 1990)."""
    latent = {name for name, mark in written.nodes(data="latent") if mark}

    def reached(name: str) -> set[str]:
        """An observed label itself, or the observed labels that a latent acts on through latents alone."""
        if name not in latent:
            return {name}
        hidden = {name} | nx.descendants(written.subgraph(latent), name)
        return {effect for cause in hidden for effect in written.succ[cause]} - latent

    observed = written.copy()
    observed.add_edges_from(
        (cause, effect) for name in latent for cause in written.pred[name] for effect in reached(name)
    )
    observed.remove_nodes_from(latent)
    sources = [*([name] for name in latent), *written.graph.get(HIDDEN, ())]
    shared = [set().union(*map(reached, source)) for source in sources]
    observed.add_nodes_from(name for names in shared for name in names)
    return observed, shared


def _ordered(written: nx.DiGraph) -> Graph:
    """Merges the spellings of each label, refuses a cycle and sorts."""
    written, shared = _without_latents(written)
    if not written:
        raise GraphError("The graph has no labels: give edges such as 'Male -> Bald, Young -> Bald'.")
    keys = {name: canonical(name) for name in written}
    if "" in keys.values():
        raise GraphError("A label of the graph has an empty name: name it after its column.")
    # The first spelling in the alphabet wins, so that the order of the edges does not matter.
    spelling = {keys[name]: name for name in sorted(written, reverse=True)}
    digraph = nx.relabel_nodes(written, keys)
    try:
        order = list(nx.lexicographical_topological_sort(digraph))
    except nx.NetworkXUnfeasible:
        cycle = " -> ".join(spelling[key] for key in _a_cycle(digraph))
        raise GraphError(f"The graph has a cycle, {cycle}: remove or reverse one of these edges.") from None
    place = dict(zip(order, itertools.count()))
    sets = {frozenset(place[keys[name]] for name in names) for names in shared}
    largest = [group for group in sets if len(group) > 1 and not any(group < other for other in sets)]
    return Graph(
        names=tuple(spelling[key] for key in order),
        parents=tuple(tuple(sorted(place[parent] for parent in digraph.pred[key])) for key in order),
        confounders=tuple(sorted(tuple(sorted(group)) for group in largest)),
    )


def _a_cycle(digraph: nx.DiGraph) -> list[str]:
    """A short cycle, with its first label again at the end. `nx.find_cycle` is slow on dense graphs."""
    if loops := list(nx.nodes_with_selfloops(digraph)):
        return [loops[0], loops[0]]
    component = max(nx.strongly_connected_components(digraph), key=len)
    start = min(component)
    paths = nx.single_source_shortest_path(digraph, start)
    returning = [paths[last] for last in digraph.pred[start] if last in component]
    return [*min(returning, key=len), start]
