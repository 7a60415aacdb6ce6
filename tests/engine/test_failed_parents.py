"""What becomes of the descendants of a run that failed while they were open."""

import signal
import sys

import pytest

from tests.engine.flows import ANA, approval, idle, kinds, one_step
from tests.engine.ledger import soon
from tests.engine.programs import WORKFLOWS
from waystate import Limits, Retry, Transition, Workflow
from waystate.values.errors import WorkError


def above(flow, generations):
    """`flow`, and that many ancestors which each only spawn the one before."""
    flows = [flow]
    for number in range(generations):
        flows.append(one_step(lambda step, child=flows[-1]: step.spawn(child) and None, name=f"ancestor {number}"))
    return flows


def shaky(step):
    step.deps.mark("shaky")
    assert step.attempt > 1


@pytest.mark.parametrize("generations", [0, 1, 2])
def test_the_caller_drives_a_child_through_its_back_off_though_its_parent_failed(runtime, ledger, clock, generations):
    child = one_step(shaky, name="child", retry=Retry(attempts=2, delay=30))
    parent = Workflow("parent", limits=Limits(cost=1))
    parent.task(idle, name="dear", cost=2)
    parent.task(lambda step: step.deps.reached("shaky") or (step.spawn("dear") and None), name="first")
    one_step(lambda step: [*map(step.spawn, (child, "first"))] and None, workflow=parent)
    flows = above(parent, generations)
    rt = runtime(child, *flows, clock=clock)
    assert rt.start(flows[-1]).error.code == "LIMIT_REACHED"
    assert [run.status for run in rt.list()] == ["failed"] * len(flows) + ["completed"]
    assert ledger.count("shaky") == 2


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_the_caller_drives_children_that_take_turns_after_two_crashes_though_their_parent_failed(plain, process):
    assert [process("start", plain.store, "spendthrift").wait() for _ in range(3)] == [-signal.SIGKILL] * 2 + [0]
    parent, *children = plain(*WORKFLOWS).list()
    assert (parent.error.code, [each.status for each in children]) == ("LIMIT_REACHED", ["completed"] * 2)


@pytest.fixture(params=[0, 1], ids=["the root", "a child"])
def stopped(request, stored, ledger, clock, background):
    """Gives a runtime, and a run whose Stop is held up by an unknown outcome while its child is open."""

    def stop(child, ready):
        parent = Workflow("parent")

        @parent.task(repeatable=False)
        def charge(step):
            step.deps.hold("charge")
            raise WorkError("OUTCOME_UNKNOWN", "The line went dead.")

        ways = {"go": "done", "stop": Transition("done", interrupts=True)}
        one_step(lambda step: [*map(step.spawn, (child, charge))] and "go", workflow=parent, to=ways)
        flows = above(parent, request.param)
        rt = stored(child, *flows, clock=clock)
        driving = background(rt.start, flows[-1], id="run")
        ledger.reached("charge")
        (parent_id,), (child_id,) = ([run.id for run in rt.list(workflow=each.name)] for each in (parent, child))
        soon(lambda: ready(rt, child_id))
        rt.submit(parent_id, "stop", wait=False)
        ledger.release("charge")
        assert driving.result(30).error.code == "OUTCOME_UNKNOWN"
        return rt, rt.get(parent_id), child_id

    return stop


def test_below_a_held_up_stop_an_approval_starts_nothing_and_keeps_nobody_waiting(stopped, ledger, background):
    rt, parent, child = stopped(approval(), lambda rt, child: rt.get(child).status == "waiting")
    assert background(rt.submit, child, "approve", actor=ANA).result(30).state == "pay"
    background(rt.resume, "run").result(30)
    background(rt.work, until_idle=True).result(30)
    rt.resolve(parent.id, parent.error.task_id, None)
    assert (rt.get("run").status, rt.get(child).status, ledger.lines) == ("completed", "cancelled", ["charge"])


def test_below_a_held_up_stop_a_back_off_that_ends_is_no_work_for_a_worker(stopped, ledger, clock, background):
    flow = one_step(shaky, name="child", retry=Retry(attempts=2, delay=30))
    rt, parent, child = stopped(flow, lambda rt, child: kinds(rt, child, "attempt_failed"))
    clock.advance(60)
    background(rt.work, until_idle=True).result(30)
    background(rt.resume, child).result(30)
    rt.resolve(parent.id, parent.error.task_id, None)
    assert (rt.get("run").status, rt.get(child).status, ledger.count("shaky")) == ("completed", "cancelled", 1)
