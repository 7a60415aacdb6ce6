"""What each release stored opens, verifies and can be finished."""

import re

import pytest

from tests.release.stored import flows
from tests.release.stored.copies import RELEASES, restore
from tests.release.stored.write import ANA, facts, project_version
from waystate import Runtime, StateBag
from waystate.testing import Clock


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request):
    return request.param


@pytest.fixture
def expected(release, store):
    return restore(release, "runs", store)


def test_the_stores_of_the_first_release_and_of_this_one_are_kept():
    names = [folder.name for folder in RELEASES]
    assert names[:2] == ["0.1.0", "0.2.0"]
    assert "dev" in project_version() or project_version() in names


@pytest.mark.parametrize("workflows", [[], flows.workflows], ids=["without code", "with code"])
def test_its_runs_verify_and_read_as_they_did(store, expected, workflows):
    with Runtime(store, workflows) as rt:
        assert {run.id: facts(rt, run) for run in rt.list()} == expected["runs"]
        assert [run.id for run in rt.list(labels={"desk": "nature"}, awaiting="human")] == ["waiting"]
        assert rt.get("long", version=70).context == {"n": 70}
        assert "The supplier is down." in rt.get("failed").error.traceback


def test_its_runs_can_be_finished_and_repeat_no_finished_work(store, expected):
    clock, calls, keys = Clock(), [], {}

    def told(step, work):
        calls.append(f"{step.run_id}: {work}")
        keys[step.run_id, work] = step.key

    def ran():
        return sorted(calls.pop() for _ in range(len(calls)))

    with Runtime(store, flows.workflows, deps=told, clock=clock) as rt:
        rt.work(until_idle=True)
        assert ran() == ["amid-tasks: add", "amid-tasks: square 2", "amid-tasks: square 3", "queued: write"]
        assert keys["amid-tasks", "square 2"] == expected["keys"]["amid-tasks"]
        assert rt.get("amid-tasks").context == rt.retry("failed").context == flows.Sums(count=3, total=14)
        assert ran() == ["failed: add", "failed: square 2"]

        error = rt.get("unrepeatable").error
        assert error.code == "OUTCOME_UNKNOWN"
        rt.resolve("unrepeatable", error.task_id, "charged")

        assert rt.get("timer").state == "open"
        clock.advance(flows.CENTURY * 2)
        rt.work(until_idle=True)
        assert rt.get("timer").state == "expired"

        assert rt.submit("waiting", "redo", key="once").version == 3
        assert ran() == []
        run = rt.submit("waiting", "redo")
        assert (run.context.drafts, run.spent) == ([f"{flows.TEXT} {number}" for number in (1, 2, 3)], 0.75)
        for id in ("waiting", "queued", *rt.get("parent").pending):
            rt.submit(id, "approve", actor=ANA)
        assert [task.output.drafts for task in rt.get("parent").tasks] == [["otters 1"], ["owls 1"]]
        assert ran() == ["waiting: write"]

        assert rt.submit("long", "more").context == {"n": 300}
        rt.submit("long", "stop")
        assert rt.submit("yaml", "approve", actor=ANA).context == {"paid": 20}

        state = rt.submit("team", "update", {"input": {"text": "Owls do not", "reader": "ben"}}).context
        assert (ran(), state.report, state.agent_states["words"].count) == (["team: words"], "3 words", 2)
        items = rt.submit("board", "tell", {"item": "spec", "message": "blue"}).context.items
        assert (items["plan"].content, items["plan"].memory.count) == ("green became blue", 2)
        assert [message.text for message in items["spec"].conversation] == ["green", "Done.", "blue", "Done."]
        for id in ("team", "board"):
            rt.submit(id, "finish")

        rt.cancel(rt.start("offer").id)
        assert {run.status for run in rt.list() if rt.verify(run.id)} == {"completed", "cancelled"}
        assert len(rt.list(status="cancelled")) == 2


def test_its_bag_loads_with_its_history_and_goes_on(release, tmp_path):
    bag = StateBag.load(release / "bag.json")
    turns = [{"messages": ["Hello", flows.TEXT][:number], "large": 10**30, "turns": number} for number in (1, 2)]
    assert (dict(bag), bag.history) == (turns[1] | {"unpushed": True}, turns)
    bag.push_turn()
    bag.save(tmp_path / "bag.json")
    assert StateBag.load(tmp_path / "bag.json").history == [*turns, dict(bag)]


def test_they_hold_no_path_or_address_of_the_machine_that_wrote_them(release):
    private = (
        rb"/(home|root|tmp|Users|usr|var|work)/|site-packages|[A-Z]:\\\\|127\.0\.0\.1|localhost|[0-9a-f]{12}:\d+:\d*:"
    )
    assert [file.name for file in release.iterdir() if re.search(private, file.read_bytes())] == []
