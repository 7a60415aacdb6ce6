"""Who may do what in a workspace or a team, and owners that wait for a person."""

import pytest

from tests.agents.website import on_disk, opened, website
from tests.engine.flows import ANA, refused
from waystate import DefinitionError, Rule, Runtime, Workspace


@pytest.mark.parametrize(
    ("transition", "arguments"),
    [("remove", {"item": "a.js"}), ("rename", {"item": "a.js", "to": "b.js"}), ("finish", {})],
)
def test_only_a_person_takes_what_human_names(tmp_path, transition, arguments):
    with Runtime(":memory:", [website(tmp_path, human=["remove", "rename", "finish"])]) as rt:
        opened(rt, tmp_path)
        before = rt.get("site")
        with refused("ACTOR_MISMATCH"):
            rt.submit("site", transition, arguments)
        assert rt.get("site").seq in (before.seq, before.seq + 1) and rt.get("site").context == before.context
        after = rt.submit("site", transition, arguments, ANA)
    assert after.status == "completed" or "a.js" not in after.context.items


@pytest.mark.parametrize(("human", "named"), [(["remvoe"], "Did you mean 'remove'"), ("delete", "tell, add"), (1, "1")])
def test_a_human_that_names_no_transition_is_refused(tmp_path, human, named):
    with pytest.raises(DefinitionError, match=f"none of its transitions.*{named}|{named}, which is none"):
        Runtime(":memory:", [website(tmp_path, human=human)])


def test_a_rule_about_paths_is_proved_with_what_human_names(tmp_path):
    rules = [Rule(reach="finished", after="finish", by="human")]
    with pytest.raises(DefinitionError, match="finish"):
        Runtime(":memory:", [website(tmp_path, rules=rules)])
    Runtime(":memory:", [website(tmp_path, rules=rules, human="finish")]).close()


def test_the_refusal_of_pages_that_link_to_each_other_shows_the_remedy(tmp_path):
    with Runtime(":memory:", [website(tmp_path)]) as rt, refused("CYCLE", "Workspace('site', ..., rounds=3)"):
        opened(rt, tmp_path, {"a.html": "<b.html>", "b.html": "<a.html>"})
    with Runtime(":memory:", [website(tmp_path, rounds=3)]) as rt:
        opened(rt, tmp_path, {"a.html": "<b.html>", "b.html": "<a.html>"})
        assert rt.get("site").context.items["b.html"].depends_on == ["a.html"]


def test_an_owner_sees_all_of_its_dependencies():
    board = Workspace("board")

    @board.owner("*")
    def ticket(step, change):
        if change.upstream and set(change.dependencies.values()) == {"done"}:
            return "ready"
        return change.message

    with Runtime(":memory:", [board]) as rt:
        rt.start(board, id="run")
        for item, blockers in {"a": [], "b": [], "c": ["a", "b"]}.items():
            rt.submit("run", "add", {"item": item, "content": "open", "depends_on": blockers})
        after = [
            rt.submit("run", "tell", {"item": each, "message": "done"}).context.items["c"].content for each in "ab"
        ]
    assert after == ["open", "ready"]


@pytest.mark.parametrize(("verdict", "edited"), [("approve", "new"), ("reject", "old")])
def test_while_one_owner_asks_the_others_and_their_dependents_write_their_files(tmp_path, verdict, edited):
    site, root = Workspace("site", root=tmp_path / "www"), tmp_path / "www"
    graph = {"style": [], "legal": ["style"], "home": ["style"], "index": ["home"], "terms": ["legal"]}

    @site.owner("*")
    def page(step, change):
        text = change.message or "".join(change.dependencies.values())
        return text if change.item != "legal" or step.ask_human("Publish?", details=text) else None

    with Runtime(tmp_path / "runs.db", [site]) as rt:
        rt.start(site, id="run")
        for item, others in graph.items():
            rt.submit("run", "add", {"item": item, "content": "old", "depends_on": others})
        run = rt.submit("run", "tell", {"item": "style", "message": "new"})
        assert on_disk(root) == dict.fromkeys(graph, "new") | {"legal": "old", "terms": "old"}
        (root / "home").write_text("by hand")
    with Runtime(tmp_path / "runs.db", [site]) as rt:
        rt.submit(run.pending[0], verdict, actor=ANA)
        assert rt.get("run").context.stale == {}
    assert on_disk(root) == dict.fromkeys(graph, "new") | {"legal": edited, "terms": edited, "home": "by hand"}
