"""An agent that runs once for each item."""

from threading import Barrier

import pytest
from pydantic import BaseModel

from tests.engine.flows import ANA, refused
from tests.services import wait_until
from waystate import DefinitionError, Runtime, Step, Team, Workflow


class Ticket(BaseModel):
    title: str
    assignee: str = ""


class Title(BaseModel):
    title: str


class Backlog(BaseModel):
    tickets: dict[str, Ticket] = {}
    queue: list[Ticket] = []
    name: str = ""


class Seen(BaseModel):
    titles: list[str] = []


def planning(ran, each="input.tickets", act=None, **options):
    team = Team("plan", input=Backlog)

    @team.agent(each=each, memory=Seen, **options)
    def estimate(step: Step[None, Seen], item: Title) -> int:
        ran.append(item.title)
        step.memory.titles.append(item.title)
        if act is not None:
            act(step, item.title)
        return len(item.title)

    @team.agent
    def total(step, estimate) -> int:
        ran.append("total")
        return sum(estimate.values() if isinstance(estimate, dict) else estimate)

    return team


def tickets(**titles):
    return {"tickets": {key: {"title": title} for key, title in titles.items()}}


def queue(*titles):
    return {"queue": [{"title": title} for title in titles]}


def update(rt, ran, given):
    ran.clear()
    return rt.submit("run", "update", {"input": given}).context


def test_one_changed_ticket_of_thirty_is_estimated_again_with_its_own_memory(store):
    titles, team = {f"T-{index}": "x" * index for index in range(30)}, planning(ran := [])
    with Runtime(store, [team]) as rt:
        assert rt.start(team, tickets(**titles), id="run").context.total == 435
    with Runtime(store, [team]) as rt:
        state = update(rt, ran, tickets(**titles | {"T-3": "long"}))
        rt.verify("run")
    assert (ran, state.agent_execution_order) == (["long", "total"], ["estimate[T-3]", "total"])
    assert (state.estimate["T-3"], state.total) == (4, 436)
    assert [state.agent_states["estimate"][key].titles for key in ("T-2", "T-3")] == [["xx"], ["xxx", "long"]]


def test_a_field_that_the_agent_does_not_read_runs_nothing_and_a_removed_item_only_its_readers():
    with Runtime(":memory:", [planning(ran := [])]) as rt:
        rt.start("plan", tickets(a="one", b="three"), id="run")
        update(rt, ran, {"tickets": {"a": {"title": "one", "assignee": "bo"}, "b": {"title": "three"}}})
        assert ran == []
        state = update(rt, ran, tickets(b="three"))
        assert (ran, state.estimate, list(state.agent_states["estimate"])) == (["total"], {"b": 5}, ["b"])
        assert (update(rt, ran, {}).estimate, ran) == ({}, ["total"])


def test_in_a_list_output_and_memory_follow_an_item_that_moves_or_is_edited():
    with Runtime(":memory:", [planning(ran := [], "input.queue")]) as rt:
        rt.start("plan", queue("a", "bb", "ccc"), id="run")
        assert (update(rt, ran, queue("ccc", "a", "bb")).estimate, ran) == ([3, 1, 2], ["total"])
        state = update(rt, ran, queue("new", "ccc", "edit", "bb"))
    assert (sorted(ran), state.estimate) == (["edit", "new", "total"], [3, 3, 4, 2])
    assert [each.titles for each in state.agent_states["estimate"]] == [["new"], ["ccc"], ["a", "edit"], ["bb"]]


def test_items_run_in_parallel():
    together = Barrier(3, timeout=10)
    with Runtime(":memory:", [planning([], act=lambda step, title: together.wait())]) as rt:
        assert rt.start("plan", tickets(a="a", b="b", c="c")).context.total == 3


def test_only_the_item_that_failed_is_stale_and_runs_again():
    broken = {"bad"}

    def act(step, title):
        assert title not in broken

    with Runtime(":memory:", [planning(ran := [], act=act)]) as rt:
        state = rt.start("plan", tickets(a="fine", b="bad"), id="run").context
        assert (list(state.stale), state.estimate) == (["estimate[b]", "estimate", "total"], {"a": 4, "b": None})
        assert (state.agents["estimate"].status, state.agent_states["estimate"]["b"].titles) == ("stale", [])
        assert update(rt, ran, tickets(a="fine", c="bad")).stale.keys() == {"estimate[c]", "estimate", "total"}
        broken.clear()
        state = update(rt, ran, tickets(a="fine", c="bad"))
    assert (ran, state.stale, state.total) == (["bad", "total"], {}, 7)


def test_an_item_waits_for_a_person_while_the_others_end(tmp_path):
    team = planning(ran := [], act=lambda step, title: title == "risky" and step.ask_human("Sure?"))
    with Runtime(tmp_path / "runs.db", [team]) as rt:
        run = rt.start(team, tickets(a="risky", b="ok"))
        assert (run.context.estimate, run.context.total) == ({"a": None, "b": 2}, None)
    with Runtime(tmp_path / "runs.db", [team]) as rt:
        rt.submit(run.pending[0], "approve", actor=ANA)
        assert (rt.get(run.id).context.total, ran.count("ok")) == (7, 1)


def test_an_item_whose_outcome_is_unknown_takes_the_output_that_an_operator_gives():
    def act(step, title):
        if title == "slow":
            wait_until(lambda: step.cancelled)

    with Runtime(":memory:", [planning(ran := [], act=act, repeatable=False, timeout=0.2)]) as rt:
        run = rt.start("plan", tickets(a="slow", b="ok"))
        assert run.error.code == "OUTCOME_UNKNOWN"
        state = rt.resolve(run.id, run.tasks[0].id, 40).context
    assert (state.estimate, state.total, ran.count("slow")) == ({"a": 40, "b": 2}, 42, 1)


def test_a_recompile_runs_every_item_and_keeps_their_memories(tmp_path):
    with Runtime(tmp_path / "runs.db", [planning([])]) as rt:
        rt.start("plan", tickets(a="x", b="y"), id="run")
    with Runtime(tmp_path / "runs.db", [planning(ran := [], version="2")]) as rt:
        assert rt.get("run").context.agents_needing_recompile == ["estimate"]
        state = rt.submit("run", "recompile").context
    assert (sorted(ran), state.agent_states["estimate"]["a"].titles) == (["x", "y"], ["x", "x"])


@pytest.mark.parametrize("key", ["", "*", "a]b[", "two\nlines", "é" * 400, ".x", "0"])
def test_any_text_is_a_key(key):
    with Runtime(":memory:", [planning(ran := [])]) as rt:
        rt.start("plan", tickets(**{key: "a", "other": "b"}), id="run")
        state = update(rt, ran, tickets(**{key: "aa", "other": "b"}))
    assert (ran, state.estimate) == (["aa", "total"], {key: 2, "other": 1})


def test_a_spawned_team_gives_its_parent_the_outputs():
    flow, team = Workflow("parent"), planning([])

    @flow.step(to="sum")
    def plan(step):
        step.spawn(team, tickets(a="one", b="three"))

    @flow.step(to="done", name="sum")
    def read(step):
        step.context["estimates"] = step.tasks[0].output.estimate

    flow.state("done", terminal=True)
    with Runtime(":memory:", [flow, team]) as rt:
        assert rt.start(flow).context["estimates"] == {"a": 3, "b": 5}


@pytest.mark.parametrize(
    ("each", "named"),
    [
        ("input.name", "names no list or dict: it is str"),
        ("input.ticket", "Did you mean 'tickets'"),
        ("input", "names no list or dict: it is Backlog"),
        ("inputs.tickets", "Did you mean 'input'"),
        ("total", "cycle"),
        ("estimate", "cycle"),
        (["input", "tickets"], "not a path"),
    ],
)
def test_an_each_that_names_no_list_or_dict_is_refused(each, named):
    with pytest.raises(DefinitionError, match=named):
        Runtime(":memory:", [planning([], each)])


@pytest.mark.parametrize("bad", [{"xs": "abc"}, {"xs": 0}, {"ys": []}])
def test_without_a_type_the_input_is_refused_and_nothing_changes(bad):
    team = Team("loose")

    @team.agent(each="input.xs")
    def double(step, item) -> int:
        return 2 * item

    with Runtime(":memory:", [team]) as rt:
        with refused("INPUT_SCHEMA_VIOLATION", "each='input.xs' names no list or dict"):
            rt.start(team, bad)
        run = rt.start(team, {"xs": [1, 2]})
        with refused("INPUT_SCHEMA_VIOLATION", "each='input.xs' names no list or dict"):
            rt.submit(run.id, "update", {"input": bad})
        assert rt.get(run.id).context == run.context
        assert rt.submit(run.id, "update", {"input": {"xs": {"a": 1}}}).context.double == {"a": 2}
