import io
import json

import numpy as np
import pandas as pd
import pytest

from ite_nets.discovery import AdjustmentSet, find_adjustment_set, read_graph
from ite_nets.errors import InputError

PAIRS = [("x", "t"), ("x", "y"), ("t", "m"), ("m", "y")]
NAMES = ["x", "t", "m", "y"]
ADJACENCY = pd.DataFrame([[0.5 * ((a, b) in PAIRS) for b in NAMES] for a in NAMES], NAMES, NAMES)
DOT = """// A comment
strict digraph "my graph"
{ rankdir=LR; node [shape=box, color="a->b"]
  "x" -> {t y} [label="0.5"]; /* another */
  subgraph cluster_0 { label="post"; t->m }
  y -> m [dir=back]
}"""
DAGITTY = """dag {
bb="0,0,1,1"
t [exposure,pos="-1.2,0.3"]
y [outcome,pos="1,-0.3"]
y <- x -> t t -> m
m -> y [pos="0.1,0.2"]
}"""
EVERY_ROLE = "z->t; u->x->t; x->y; t->m->y; w->m; t->c; y->c; m->d; x->e"


@pytest.mark.parametrize(
    "source",
    [
        PAIRS,
        DOT,
        DAGITTY,
        ADJACENCY,
        ADJACENCY.iloc[::-1],
        "x -> t, x --> y; t->m->y",
        "from,to\nx,t\nx,y\nt,m\nm,y",
        "x t\nx y\nt m\nm y",
        ["x -> t", "x -> y", "t -> m -> y"],
        {"x": ["t", "y"], "t": "m", "m": ["y"]},
    ],
)
def test_every_form_gives_the_same_graph(source, tmp_path):
    expected = {(a, "->", b) for a, b in PAIRS}
    assert set(read_graph(source).edges) == expected
    if isinstance(source, str):
        (tmp_path / "g.txt").write_text(source)
        assert set(read_graph(str(tmp_path / "g.txt")).edges) == expected


def test_graphs_of_other_libraries():
    networkx = pytest.importorskip("networkx")
    assert find_adjustment_set(graph=networkx.DiGraph(PAIRS)).columns == ["x"]
    pytest.importorskip("causallearn")
    from causallearn.graph.GeneralGraph import GeneralGraph
    from causallearn.graph.GraphNode import GraphNode

    nodes = {name: GraphNode(name) for name in NAMES}
    graph = GeneralGraph(list(nodes.values()))
    for a, b in PAIRS:
        graph.add_directed_edge(nodes[a], nodes[b])
    assert set(read_graph({"G": graph}).edges) == set(read_graph(PAIRS).edges)


def test_names_and_marks():
    graph = read_graph('annual income -> e-mail; "a;b" <-> âge; o o-> photo; p o-o q; r -- s')
    assert [" ".join(edge) for edge in graph.edges] == [
        "annual income -> e-mail",
        "a;b <-> âge",
        "o o-> photo",
        "p o-o q",
        "r -- s",
    ]


def test_each_column_gets_its_reason_and_the_result_survives_json():
    frame = pd.DataFrame(columns=[*"zuxwmcdety", "other"])
    found = find_adjustment_set(frame, graph=EVERY_ROLE)
    assert found.columns == ["x", "w"]
    assert list(found.roles.values()) == [
        *("instrument", "upstream", "confounder", "outcome cause", "mediator"),
        *("collider", "descendant", "unrelated", "absent"),
    ]
    assert "mediator" in found.reasons["m"] and found.to_frame().kept.sum() == 2
    assert AdjustmentSet.from_state(json.loads(json.dumps(found.to_state()))) == found


def test_a_misspelt_confounder_is_not_dropped_in_silence():
    found = find_adjustment_set(pd.DataFrame(columns=["xx", "m", "t", "y"]), graph=PAIRS)
    assert found.status == "not identified" and "'xx'" in " ".join(found.warnings)


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        ("t -> y -> a -> t", "cycle"),
        (ADJACENCY.T, "rows to columns"),
        ("a -> y", "no node for the treatment"),
        ("t -> ", "expected a name"),
        ("dag { t -> y", "expected a name"),
        ("t -> y [a", r"no \]"),
        ("t -> t -> y", "itself"),
        ("t,y\na,b,c", "edge list"),
        ("nowhere.dot", "nowhere.dot"),
        (np.eye(3), "adjacency frame"),
        ([], "empty"),
        ("t -> y; a -- b -- c -- d -- a", "cannot be directed"),
    ],
)
def test_bad_graphs_are_refused(graph, message):
    with pytest.raises(InputError, match=message):
        find_adjustment_set(graph=graph)


def test_a_drawing_holds_its_legend_and_leaves_out_unconnected_columns():
    graph = "a -> t -> y; a -> y; u [latent]; u -> a; b <-> a; c o-> y; d -- c; spare"
    figure = find_adjustment_set(graph=graph).figure()
    figure.draw_without_rendering()
    places = {text.get_text(): text.get_position()[0] for text in figure.axes[0].texts}
    assert "spare" not in places and places["a"] < places["t"] < places["y"]
    assert places["a"] != places["b"]
    for legend in figure.legends:
        assert all(figure.bbox.contains(*corner) for corner in legend.get_window_extent().corners())


def test_names_are_drawn_as_text():
    figure = find_adjustment_set(graph=[(r"$\nope{$", "y"), ("t", "y"), ("t", "--", "k")]).figure()
    figure.savefig(io.BytesIO(), format="png", dpi=30)
    assert r"$\nope{$" in [text.get_text() for text in figure.axes[0].texts]


@pytest.mark.parametrize(
    "graph",
    [
        "digraph { age -> t, y; t -> y }",
        "age -> t, y; t -> y",
        "age, t -> y; age -> t",
        "age -> t, age -> y, t -> y",
        "Cause; Effect; Weight\nage;t;1\n;;\nage;y;2\nt;y;1;",
    ],
)
def test_commas_and_columns_lose_no_confounder(graph):
    assert find_adjustment_set(graph=graph).columns == ["age"]


def test_a_name_between_two_edges_is_refused():
    with pytest.raises(InputError, match="unclear which edge 'y'"):
        find_adjustment_set(graph="age -> t, y, t -> y")
