"""The graph reader, on every form that it takes."""

import itertools
import re

import ml_collections
import networkx as nx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from causalgan_jax.errors import GraphError
from causalgan_jax.graph import read_graph
from causalgan_jax.graph import reading as graph_module
from causalgan_jax.graph.dag import Graph
from causalgan_jax.labels.names import canonical

quickly = settings(max_examples=30, deadline=None, derandomize=True, database=None)

EXPECTED = Graph(names=("Male", "Smiling", "Young", "Bald", "Wearing Hat"), parents=((), (), (), (0, 2), (3,)))
TEXTS = {
    "commas": "Male -> Bald, Young -> Bald, Bald -> Wearing Hat, Smiling",
    "chains": "Smiling;Young->Bald->Wearing Hat;Bald<-Male;",
    "comments": "# ours, too\r\nMale --> Bald // surely\r\n\r\nSmiling\rYoung → Bald → Wearing Hat",
    "quotes": "\"Male\" -> 'Bald' -> “Wearing Hat”, Young -> Bald, Young -> Bald, Smiling",
    "pasted": "Male\xa0-> Bald, Young \N{EN DASH}> Bald -> Wearing\xa0Hat, Smiling",
    "spellings": "Male -> Bald, Young -> bald -> Wearing Hat, wearing_hat, Smiling",
    "dot": """/* drawn */ strict digraph "my graph" { rankdir=LR; node [shape=box]
        {Male Young} -> Bald:n; subgraph cluster_a { Smiling [color=red] }
        "Wearing Hat" -> Bald [dir=back] }""",
    "dot chain": 'digraph {Smiling; Male -> Bald -> "Wearing Hat"; Young -> Bald;}\n',
    "dagitty": """dag {
        bb="-1,-2,3,4"
        "Wearing Hat" [outcome,pos="0.1,-0.2"]
        Male [exposure] Smiling
        {Male Young} -> Bald [pos="1,2"]
        "Wearing Hat" <- Bald
        }""",
    "gml": """graph [directed 1 node [id 0 label "Male"] node [id 1 label "Young"] node [id 2 label "Bald"]
        node [id "Smiling"] node [id 4 label "Wearing Hat"]
        edge [source 0 target 2] edge [source 1 target 2] edge [source 2 target 4]]""",
}


@pytest.mark.parametrize("form", TEXTS)
def test_every_text_form_gives_the_same_graph_inline_and_in_a_file(form, tmp_path):
    path = tmp_path / "my graph"
    path.write_bytes(TEXTS[form].encode("utf-8-sig"))
    assert read_graph(TEXTS[form]) == read_graph(path) == read_graph(str(path)) == EXPECTED


def test_python_objects():
    parents = {"Wearing Hat": "Bald", "Bald": ("Young", "Male"), "Smiling": None}
    digraph = nx.DiGraph([("Male", "Bald"), ("Young", "Bald"), ("Bald", "Wearing Hat")])
    digraph.add_node("Smiling")
    for source in (parents, ml_collections.ConfigDict(parents), digraph, EXPECTED):
        assert read_graph(source) == EXPECTED
    assert nx.utils.graphs_equal(EXPECTED.to_networkx(), digraph)
    assert len({EXPECTED, read_graph(parents)}) == 1


def test_built_in_graphs_are_the_papers():
    celeba, complete = read_graph("celeba").to_dict(), read_graph("celeba_complete")
    assert sum(map(len, celeba.values())) == 14
    assert set(celeba["Narrow_Eyes"]) == {"Male", "Young", "Smiling"}
    assert set(celeba["Mouth_Slightly_Open"]) == {"Young", "Smiling"}
    assert complete.names[:3] == ("Young", "Male", "Eyeglasses")
    assert len(complete.edges()) == 36
    assert set(read_graph("celeba_reversed").edges()) == {edge[::-1] for edge in complete.edges()}


@pytest.mark.parametrize("name", ["Smiling", "5_o_Clock_Shadow", "age (years)", "T1-weighted", "graph"])
def test_a_lone_label(name):
    assert read_graph(name).names == (name,)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("A -> B -> C -> A, C -> D", "A -> B -> C -> A"),
        ("A -> a", "cycle, A -> A"),
        ("A -- B", "undirected"),
        ("A -> B\nB ->", "Line 2"),
        ("A => B", "Cause -> Effect"),
        ("A -> {B C}", "Cause -> Effect"),
        ("", "no labels"),
        ('"" -> A', "empty name"),
        ("celba", "did you mean 'celeba'"),
        ("celeba_full", "no built-in graph"),
        ("nowhere.dot", "no graph file"),
        ("graphs/mine", "no graph file"),
        ("pdag { A -- B }", "undirected"),
        ("dag { A -> B", "closing brace"),
        ("dag { A -> }", "other end"),
        ("digraph { edge [dir=none]; A -> B }", "undirected"),
        ("graph { A -- B }", "undirected"),
        ("digraph { A -> }", "DOT graph cannot be read"),
        pytest.param("digraph " + "{" * 40 + "A" + "}" * 40, "nested", id="deep"),
        ('graph [node [id 0 label "A"]]', "undirected"),
        ("graph [directed 1 edge [source 0 target 1]]", "GML graph cannot be read"),
        (nx.Graph([("A", "B")]), "undirected"),
        ({"A": 3}, "list of names"),
        ([("A", "B")], "dict of each label's parents"),
        pytest.param(" -> ".join(f"x{i}" for i in range(1001)), "1,000 labels", id="long"),
        ({f"x{i}": [] for i in range(1001)}, "1,000 labels"),
    ],
)
def test_mistakes_get_one_line(source, message, capsys):
    with pytest.raises(GraphError, match=re.escape(message)) as caught:
        read_graph(source)
    assert "\n" not in str(caught.value)
    assert capsys.readouterr() == ("", "")


def test_unusable_files(tmp_path, monkeypatch):
    path = tmp_path / "graph.txt"
    path.write_bytes("A -> B".encode("utf-16"))
    with pytest.raises(GraphError, match="save it as UTF-8"):
        read_graph(path)
    with pytest.raises(GraphError, match="cannot be read"):
        read_graph(tmp_path)
    monkeypatch.setattr(graph_module, "MAX_FILE_BYTES", 4)
    with pytest.raises(GraphError, match="is over"):
        read_graph(path)


def test_a_complete_graph_on_400_labels():
    names = [f"x{i}" for i in range(400)]
    graph = read_graph({name: names[:at] for at, name in enumerate(names)})
    assert graph.names == tuple(names)
    assert graph.parents[-1] == tuple(range(399))


@st.composite
def dags(draw, name):
    names = draw(st.lists(name.filter(canonical), min_size=1, max_size=6, unique_by=canonical))
    return names, [edge for edge in itertools.combinations(names, 2) if draw(st.booleans())]


@quickly
@given(dags(st.text('aAß é_.,;#<->{}"\n\0', max_size=6)))
def test_any_names_survive_a_round_trip(dag):
    names, edges = dag
    graph = read_graph({name: [cause for cause, effect in edges if effect == name] for name in names})
    assert (set(graph.names), set(graph.edges())) == (set(names), set(edges))
    assert all(parent < child for child, parents in enumerate(graph.parents) for parent in parents)
    assert read_graph(graph.to_dict()) == graph


@quickly
@given(dags(st.text("abZé9_ ", min_size=1, max_size=6).map(str.strip)), st.randoms(use_true_random=False))
def test_neither_order_nor_form_matters(dag, random):
    names, edges = dag
    truth = nx.DiGraph(edges)
    truth.add_nodes_from(names)
    statements = [f'"{name}"' for name in names] + [f'"{cause}" -> "{effect}"' for cause, effect in edges]
    random.shuffle(statements)
    body = "\n".join(statements)
    plain = body.replace('"', "") + ",\n,"
    for text in (plain, f"dag {{{body}}}", f"digraph {{{body}}}", "\n".join(nx.generate_gml(truth))):
        graph = read_graph(text)
        assert nx.utils.graphs_equal(graph.to_networkx(), truth)
        assert graph == read_graph(truth)


@settings(quickly, max_examples=120)
@given(
    st.sampled_from(["", "dag {", "digraph {", "graph ["]),
    st.lists(st.sampled_from([*'AB1 ,;"[]{}=#<>-:\n', "->", "<-", "node [", " id ", "edge", " directed 1 "])),
    st.sampled_from(["", "}", "]"]),
)
def test_any_text_gives_a_graph_or_a_graph_error(opening, pieces, closing):
    try:
        graph = read_graph(opening + "".join(pieces) + closing)
    except GraphError as error:
        assert "\n" not in str(error)
    else:
        assert nx.is_directed_acyclic_graph(graph.to_networkx())
