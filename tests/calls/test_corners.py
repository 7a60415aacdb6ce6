"""Calls where they meet retries, Stops, conflicts and task groups."""

import asyncio

import pytest

from tests.calls.flows import marked
from tests.engine.flows import ANA, kinds, one_step
from waystate import Limits, Retry, Transition, Workflow, current_step


def test_a_step_waits_inside_a_task_group(plain):
    async def work(step):
        async with asyncio.TaskGroup() as group:
            answers = [group.create_task(step.ask_human(each)) for each in ("One?", "Two?")]
        step.context["approved"] = [each.result().approved for each in answers]

    def blocking(step):
        asyncio.run(work(step))

    def failing(step):
        raise ExceptionGroup("Both failed", [ValueError("one"), ValueError("two")])

    rt = plain(one_step(work), one_step(blocking, name="blocking"), one_step(failing, name="failing"))
    for run in (rt.start("flow"), rt.start("blocking")):
        for question in run.pending:
            rt.submit(question, "approve", actor=ANA)
        assert rt.get(run.id).context == {"approved": [True, True]}
    assert "Both failed" in rt.start("failing").error.message


def test_a_step_that_wakes_for_a_retried_call_neither_emits_nor_spends_again(plain):
    def work(step):
        step.call(marked, "first")
        step.emit("hello")
        step.spend(1)
        step.call(marked, "second")

    rt = plain(one_step(work))
    run = rt.start("flow", limits=Limits(tasks=1))
    assert run.error.code == "LIMIT_REACHED" and rt.retry(run.id, limits=Limits()).status == "completed"
    assert [len(kinds(rt, run, kind)) for kind in ("emitted", "spent")] == [1, 1]


@pytest.mark.timeout(20)
def test_a_stops_action_runs_though_the_steps_sleep_is_over(plain, clock, ledger):
    stop = Transition("done", interrupts=True, action=lambda step: marked("tidied"))
    rt = plain(one_step(lambda step: step.sleep(60), to={"done": "done", "stop": stop}), clock=clock)
    run = rt.start("flow")
    clock.advance(60)
    assert (rt.submit(run.id, "stop").status, ledger.lines) == ("completed", ["tidied"])


@pytest.mark.parametrize("is_nested", [False, True])
def test_a_steps_retry_restarts_no_child_that_was_cancelled_or_has_had_its_effect(plain, ledger, is_nested):
    def caller(name, act):
        return one_step(lambda step: step.call(act) if is_nested else act(), name=name, retry=Retry(attempts=3))

    def pay(step):
        marked("paid")

    child = one_step(pay, name="child", to={"done": Transition("done", guard=lambda step: False)}, repeatable=False)
    asking = caller("asking", lambda: bool(current_step().ask_human("Well?")))
    rt = plain(asking, caller("paying", lambda: current_step().call("child")), child)
    run = rt.start("asking")
    rt.cancel(run.pending[0])
    assert rt.get(run.id).error.code == "CHILD_CANCELLED" and rt.list(awaiting="human") == []
    assert rt.start("paying").error.details["effect"] == "happened" and ledger.lines == ["paid"]


def test_after_a_write_conflict_a_task_may_make_other_calls(plain, ledger):
    flow = Workflow("flow")

    @flow.task
    def slow(step):
        step.call(marked, f"saw {step.context['last']}")
        step.receive("go")
        step.context["last"] = "slow"

    @flow.task
    def quick(step):
        step.receive("first")
        step.context["last"] = "quick"

    def work(step):
        step.spawn(slow)
        step.spawn(quick)

    rt = plain(one_step(work, workflow=flow))
    run = rt.start("flow", {"last": "nobody"})
    for name in ("first", "go"):
        rt.send(run.id, name)
        run = rt.resume(run.id)
    assert run.error.code == "WRITE_CONFLICT"
    assert (rt.retry(run.id).context, ledger.lines) == ({"last": "slow"}, ["saw nobody", "saw quick"])
