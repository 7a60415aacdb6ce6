import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import timedelta
from xml.etree import ElementTree

import pytest

from waystate.definition.builder import Transition, Workflow, compiled
from waystate.definition.compiled import Deadline, Definition, Edge, Rule, State, from_shape
from waystate.definition.prover import Move, prove
from waystate.values.errors import WaystateError
from waystate.views import svg as drawing
from waystate.views.diagram import Node, dot, graph_dot, graph_mermaid, mermaid
from waystate.views.svg import svg

AWKWARD = [
    *("<script>alert(1)</script>", 'say "no"', "back\\", "\\N \\G \\l \\n", "&amp;lt; &#45; &", "a|b {c}", "]]> -->"),
    *("end", "start", "anywhere", "graph", "node", "s1", "direction TB", "style a:#f;", "#35;", "fa:fa-car", "$$x$$"),
    *('%%{init: {"theme": "dark"}}%%', "**b** _i_ `c`", "1. x", "1) x", "- x", "[a](b)", "日本語 🦦", "a_b", "a b"),
]


def post():
    workflow = Workflow("post", rules=[Rule("published", "approve", by="human")])
    workflow.step(name="write", to="review", on_error="dropped")(lambda step: None)
    ways = {
        "approve": Transition("published", actor="human", role="editor"),
        "expire": Transition("published", after=timedelta(days=2)),
        "note": None,
    }
    workflow.state("review", to=ways)
    workflow.state("published", terminal=True)
    workflow.state("dropped", terminal=True)
    return compiled(workflow, proved=False)


def drawn(source, kind):
    """The text and the other classes of each node or edge, as Graphviz drew them."""
    return [
        (" ".join(text.text.strip() for text in group.iterfind("{*}text")), group.get("class").split()[1:])
        for group in ElementTree.fromstring(svg(source)).iterfind("{*}g/{*}g")
        if group.get("class").startswith(kind)
    ]


def marked(source, kind, mark):
    return {text for text, classes in drawn(source, kind) if mark in classes}


def test_every_kind_of_state_and_edge_is_told_apart():
    assert dict(drawn(dot(post()), "node")) == {
        "": ["start"],
        "write": ["state", "step"],
        "review": ["state"],
        "published": ["state", "end"],
        "dropped": ["state", "end"],
    }
    assert dict(drawn(dot(post()), "edge")) == {
        "": [],
        "on error": ["error"],
        "approve (human, role editor)": ["human"],
        "expire (after 2 d)": ["timer"],
        "note (stays put)": [],
    }


def test_kinds_of_edge_differ_without_colour_even_on_a_path():
    taken = [Move("review", name, "published") for name in ("approve", "expire")]
    taken += [Move("write", "review", "review"), Move("write", "", "dropped", "error")]
    groups = ElementTree.fromstring(svg(dot(post(), taken=taken))).iterfind("{*}g/{*}g")
    edges = [group for group in groups if re.fullmatch("edge.*taken", group.get("class"))]
    looks = {(edge.find("{*}path").get("stroke-dasharray"), len(edge.findall("*[@class='mark']"))) for edge in edges}
    assert len(looks) == 4


def test_a_run_shows_its_path_and_where_it_stands():
    taken = [Move("gone", "old", "write"), Move("write", "review", "review", "step"), Move("review", "note", None)]
    source = dot(post(), taken=iter(taken), current="review")
    assert marked(source, "edge", "taken") == {"", "note (stays put)"}
    assert marked(source, "node", "taken") == {"write", "review"}
    assert marked(source, "node", "current") == {"review"}


def test_a_broken_rule_shows_the_path_that_breaks_it():
    source = dot(post(), broken=prove(post())[0].path)
    assert marked(source, "edge", "broken") == {"", "expire (after 2 d)"}
    assert marked(source, "node", "broken") == {"write", "review", "published"}


def test_a_deadline_is_one_arrow_until_a_run_takes_it():
    timed = replace(post(), deadline=Deadline(5400, "dropped"))
    assert marked(dot(timed), "edge", "timer") == {"expire (after 2 d)", "deadline (90 min from the start)"}
    assert marked(dot(timed, taken=[Move("review", "", "dropped", "deadline")]), "edge", "taken") == {"deadline"}


def test_each_branch_is_an_arrow_of_its_own():
    route = Edge("route", "b", "chain", branches=((bool, "c"),))
    definition = Definition("x", "a", {"a": State("a", {"route": route}), "b": State("b"), "c": State("c")})
    source = dot(definition, taken=[Move("a", "route", "c")])
    assert dict(drawn(source, "edge")) == {"": [], "route (automatic)": [], "route (automatic, branch)": ["taken"]}


def test_a_stored_shape_draws_like_its_definition():
    assert dot(from_shape(post().shape)) == dot(post())


def test_mermaid_draws_and_marks_the_same_arrows():
    source = mermaid(post(), broken=prove(post())[0].path, current="review")
    arrows = [line.strip() for line in source.splitlines() if re.match(r"\s*\w+ [-.=]+>", line)]
    assert arrows == [
        "start --> s_write",
        "s_write --> s_review",
        's_write -.->|"on error"| s_dropped',
        's_review ==>|"approve<br>(human, role editor)"| s_published',
        's_review -.->|"expire<br>(after 2 d)"| s_published',
        's_review -->|"note<br>(stays put)"| s_review',
    ]
    assert re.findall(r"linkStyle (\d+) stroke:#cf222e", source) == ["1", "4"]
    assert "class s_review is_current" in source
    assert "class s_published,s_dropped is_end" in source


def test_a_task_graph_shows_statuses_dependencies_and_spawns():
    nodes = [
        Node("r", "read", "completed"),
        Node("a", "sum a", "failed", parent="r"),
        Node("b", "sum b", "running", parent="r"),
        Node("c", "combine", "skipped", after=["a", "b", "b", "unknown"], parent="r"),
        Node("d", "alone", '"odd"', parent="unknown"),
    ]
    boxes = dict(drawn(graph_dot(nodes), "node"))
    assert (boxes["sum a failed"], boxes['alone "odd"']) == (["task", "status-failed"], ["task"])
    assert sorted(classes for _, classes in drawn(graph_dot(nodes), "edge")) == [[], [], ["spawned"], ["spawned"]]
    assert re.findall(r"n\d \S+> n\d", graph_mermaid(nodes)) == ["n0 -.-> n1", "n0 -.-> n2", "n1 --> n3", "n2 --> n3"]
    assert drawn(graph_dot([]), "node") == []


def awkward():
    states = {name: State(name, {name: Edge(name, AWKWARD[n - 1])}) for n, name in enumerate(AWKWARD)}
    return Definition("awkward", AWKWARD[0], states)


@pytest.mark.parametrize("kind", ["node", "edge"])
def test_any_name_stays_text_in_svg(kind):
    assert sorted(text for text, _ in drawn(dot(awkward()), kind)) == sorted(["", *AWKWARD])


def test_any_name_stays_text_in_mermaid():
    source = mermaid(awkward())
    labels = [label for label in re.findall(r'"(.*)"', source) if label != " "]
    assert [re.sub(r"#(\d+);", lambda code: chr(int(code[1])), label) for label in labels] == AWKWARD * 2
    for label in labels:
        assert not re.search(r"""["<>&#;:%$*`\\|\[\]{}]|direction |^\d[.)]|^-|\b_|_\b""", re.sub(r"#\d+;", "é", label))
    assert len(set(re.findall(r"^  (s_\w+|s\d+)\(", source, re.MULTILINE))) == len(AWKWARD)


def test_what_cannot_be_printed_is_spelled_out_and_long_labels_are_cut():
    nodes = [Node(1, "a\nb\x00\x1b[2J\ud800\u202e\uffff"), Node(2, "word " * 10_000)]
    control, long = sorted(text for text, _ in drawn(graph_dot(nodes), "node"))
    assert control == r"a\nb\x00\x1b[2J\ud800\u202e\uffff"
    assert long == "word " * 60 + "…"
    assert graph_mermaid(nodes).replace("\n", "").isprintable()


def test_a_picture_holds_nothing_that_a_strict_page_would_refuse():
    linked = 'digraph { stylesheet="x.css"; a [id=main, URL="javascript:void(0)", tooltip=t]; a -> b }'
    for picture in (svg(dot(awkward())), svg(linked)):
        assert picture.startswith("<svg ")
        elements = list(ElementTree.fromstring(picture).iter())
        assert {each.tag.partition("}")[2] for each in elements} <= {"svg", "g", "text", "path", "polygon", "ellipse"}
        assert not [key for each in elements for key in each.attrib if re.search("style|href|^id$|^on", key)]


def test_threads_each_get_their_own_picture():
    with ThreadPoolExecutor(8) as pool:
        pictures = list(pool.map(lambda n: drawn(graph_dot([Node(0, f"task {n}")]), "node"), range(40)))
    assert pictures == [[(f"task {n}", ["task"])] for n in range(40)]


def test_a_graph_that_takes_too_long_is_refused_and_the_next_is_drawn(monkeypatch):
    tangle = [Node(n, "task", after=[n - 1, n * 7 % 5000, n * 31 % 5000]) for n in range(5000)]
    with monkeypatch.context() as patch:
        patch.setattr(drawing, "_SECONDS", 0.01)
        with pytest.raises(WaystateError, match="Draw it as DOT") as caught:
            svg(graph_dot(tangle))
    assert caught.value.code == "TOO_LARGE"
    assert drawn(graph_dot([Node(0, "after that")]), "node") == [("after that", ["task"])]


def test_a_graph_too_tangled_for_ranks_is_laid_out_another_way(monkeypatch):
    monkeypatch.setattr(drawing, "_SECONDS", 1.5)
    targets = {n: [(n + 1) % 100, n * 7 % 100, n * 31 % 100] for n in range(100)}
    states = {f"s{n}": State(f"s{n}", {f"t{m}": Edge(f"t{m}", f"s{m}") for m in targets[n]}) for n in targets}
    assert marked(dot(Definition("tangle", "s0", states)), "node", "state") == set(states)


def test_what_is_not_dot_is_an_error_that_says_so():
    with pytest.raises(WaystateError, match="Graphviz cannot read"):
        svg("digraph { a -> }")


def test_a_picture_is_drawn_after_graphviz_was_killed():
    script = """
import subprocess
from waystate.views.svg import svg
started, popen = [], subprocess.Popen
subprocess.Popen = lambda *given, **options: started.append(popen(*given, **options)) or started[-1]
svg("digraph { a }"), svg("digraph { b }")
(first,) = started
first.kill(), first.wait()
assert "after" in svg("digraph { after }")
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_graphviz_ends_with_a_program_that_is_killed():
    script = "import os; from waystate.views.svg import svg; svg('digraph { a }'); os._exit(9)"
    # It shares the program's standard error, which only closes when both have ended.
    done = subprocess.run([sys.executable, "-c", script], capture_output=True)
    assert (done.returncode, done.stderr) == (9, b"")


def test_a_graphviz_that_cannot_start_is_an_error_that_says_so():
    script = "import sys; from waystate.views.svg import svg; sys.executable += '-gone'; svg('digraph { a }')"
    assert b"Graphviz could not be run" in subprocess.run([sys.executable, "-c", script], capture_output=True).stderr


def test_drawing_prints_nothing_of_its_own():
    script = "from waystate.views.svg import svg; assert svg('digraph { a -> b }')"
    done = subprocess.run([sys.executable, "-Xdev", "-c", script], capture_output=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")
