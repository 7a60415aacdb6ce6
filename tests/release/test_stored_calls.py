"""Runs that a release stored amid calls, questions, permits and messages go on, and no finished call runs again."""

import pytest

from tests.engine.flows import refused
from tests.release.stored import calls
from tests.release.stored.copies import RELEASES, restore
from tests.release.stored.flows import CENTURY, TEXT
from tests.release.stored.write import ANA, LARGE, facts
from waystate import Actor, Runtime
from waystate.testing import Clock


class Witness:
    """The `deps` of the stored workflows. It hears of each function that runs."""

    def __init__(self):
        self.heard, self.keys = [], {}

    def __call__(self, step, work):
        self.heard.append(f"{step.run_id}: {work}")
        self.keys[step.run_id, work] = step.key

    def ran(self):
        """What has run since this was last asked."""
        heard, self.heard = self.heard, []
        return sorted(heard)


@pytest.fixture(params=RELEASES[1:], ids=lambda folder: folder.name)
def expected(request, store):
    return restore(request.param, "calls", store)


@pytest.mark.parametrize("workflows", [[], calls.workflows], ids=["without code", "with code"])
def test_its_runs_verify_and_read_as_they_did(store, expected, workflows):
    with Runtime(store, workflows) as rt:
        assert {run.id: facts(rt, run) for run in rt.list()} == expected["runs"]
        askers = [rt.get(run.parent) for run in rt.list(awaiting="human")]
        assert sorted(run.parent or run.id for run in askers) == [
            *("approval", "caller", "each", "permits", "question", "unanswered")
        ]
        assert [(each.name, each.arguments) for each in rt.get("unread").messages] == [("bid", {"amount": 7})]
        assert rt.get("unknown").error.code == "OUTCOME_UNKNOWN"


def test_its_runs_can_be_finished_and_repeat_no_finished_call(store, expected):
    clock, witness = Clock(), Witness()
    with Runtime(store, calls.workflows, deps=witness, clock=clock) as rt:
        rt.work(until_idle=True)
        # Only the call that the crash interrupted runs again, inside the call that made it.
        assert witness.ran() == ["amid-calls: basket", "amid-calls: price honey"]
        assert witness.keys["amid-calls", "price honey"] == expected["keys"]["amid-calls"]
        assert rt.get("amid-calls").context == {"cents": 1200}

        for finish in (resolve_the_wires, answer_the_questions, use_the_permits, deliver_the_messages):
            finish(rt)
            assert witness.ran() == [], finish.__name__

        assert (rt.retry("failed-call").context, witness.ran()) == ({"receipt": "W-1"}, ["failed-call: wire"])

        rt.submit(rt.get("approval").pending[0], "approve", {"amount": 80}, actor=ANA)
        assert rt.get("approval").context["answers"] == ["TOOL_REFUSED", {"total": 150}, "paid 80", "TOOL_REFUSED"]
        assert witness.ran() == ["approval: refund A"]

        rt.submit(rt.get("each").pending[0], "approve", actor=ANA)
        assert (rt.get("each").context.buy, witness.ran()) == ({"cheap": 300, "dear": 700}, ["each: total"])
        state = rt.submit("each", "update", {"input": {"items": {"cheap": "milk", "dear": "saffron"}}}).context
        assert (state.total, witness.ran()) == (1100, ["each: price milk", "each: total"])
        assert {item: memory.count for item, memory in state.agent_states["buy"].items()} == {"cheap": 2, "dear": 1}
        rt.submit("each", "finish")

        assert [rt.resume(id).status for id in ("asleep", "unanswered", "deadline")] == ["waiting"] * 3
        clock.advance(calls.DUE.timestamp() - clock.now() - 1)
        assert rt.resume("deadline").state == "set"
        clock.advance(1)
        assert rt.resume("deadline").state == "done"
        clock.advance(CENTURY)
        rt.work(until_idle=True)
        assert rt.get("asleep").context == {"why": TEXT, "cents": [300, 400, 500]}
        assert rt.get("unanswered").context == {"first": "ana", "second": "late"}
        assert witness.ran() == ["asleep: price honey"]

        assert {run.id: run.status for run in rt.list() if rt.verify(run.id) and run.status != "completed"} == {}


def resolve_the_wires(rt):
    for id in ("unknown", "amid-a-wire"):
        error = rt.get(id).error
        assert error.code == "OUTCOME_UNKNOWN"
        assert rt.resolve(id, error.task_id, "W-9").context == {"receipt": "W-9"}


def answer_the_questions(rt):
    (question,) = rt.get("question").pending
    with refused("ACTOR_MISMATCH"):
        rt.submit(question, "approve", {"amount": 5}, actor=Actor.agent())
    rt.submit(question, "approve", {"amount": 5}, actor=ANA)
    assert rt.get("question").context == {"first": "ana", "second": 5}

    (child,) = rt.list(parent="caller")
    assert rt.get(child.pending[0]).context["details"] == {"item": "tea", "cents": 300}
    for arguments in ({}, {"amount": 6}):
        rt.submit(rt.get(child.id).pending[0], "approve", arguments, actor=ANA)
    assert rt.get("caller").context == {"child": {"first": "ana", "second": 6}}


def use_the_permits(rt):
    # The open permit has taken the only refund of its order.
    assert rt.permit("permits", "refund", {"order": "A", "amount": 1}).code == "TOOL_REFUSED"
    rt.record("permits", "open", result="paid 5")

    asked = rt.permit("permits", "refund", LARGE, call_id="asked")
    assert (asked.code, [asked.pending]) == ("APPROVAL_NEEDED", list(rt.get("permits").pending))
    rt.submit(asked.pending, "approve", {"amount": 80}, actor=ANA)
    for id, order, amount in (("asked", "B", 80), ("approved", "C", 70)):
        permit = rt.permit("permits", "refund", LARGE | {"order": order}, call_id=id)
        assert (permit.allowed, permit.arguments) == (True, {"order": order, "amount": amount})
        rt.record("permits", id, result="paid")
    rt.submit("permits", "close")


def deliver_the_messages(rt):
    assert rt.get("delivered").context == {"bids": [1, 2]}
    assert len(rt.send("unread", "bid", {"amount": 7}, key="once").messages) == 1
    assert rt.submit("unread", "open").context == {"amount": 7}

    rt.send("receiving", "bid", {"amount": 1}, key="once")
    assert rt.resume("receiving").status == "waiting"
    rt.send("receiving", "bid", {"amount": 3})
    assert rt.resume("receiving").context == {"bids": [1, 3]}
