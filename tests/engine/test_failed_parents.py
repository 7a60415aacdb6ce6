"""What becomes of the descendants of a run that failed while they were open."""

import signal
import sys

import pytest

from tests.engine.flows import ANA, approval, boom, idle, kinds, one_step
from tests.engine.ledger import soon
from tests.engine.programs import WORKFLOWS
from waystate import Limits, Retry, Team, Transition, Workflow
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


def unknown(step):
    step.deps.hold(step.context.get("card", "charge"))
    raise WorkError("OUTCOME_UNKNOWN", "The line went dead.")


def stoppable(child):
    ways = {"go": "done", "stop": Transition("done", interrupts=True)}
    return one_step(lambda step: step.spawn(child) and "go", name="top", to=ways)


@pytest.mark.parametrize("generations", [0, 1])
def test_a_stop_that_leaves_a_failed_child_behind_cancels_what_is_open_below_it(
    stored, ledger, background, generations
):
    child, parent = approval(), Workflow("parent")
    parent.task(unknown, repeatable=False)
    one_step(lambda step: [*map(step.spawn, (child, child, "unknown"))] and None, workflow=parent)
    flows = above(parent, generations)
    rt = stored(child, *flows, stoppable(flows[-1]))
    driving = background(rt.start, "top", id="run")
    ledger.reached("charge")
    rt.submit("run", "stop", wait=False)
    ledger.release("charge")
    assert driving.result(30).error.code == "OUTCOME_UNKNOWN"
    rt.submit(rt.list(workflow="approval")[0].id, "approve", actor=ANA)
    assert rt.retry("run").status == "completed"
    assert ledger.lines == ["charge"]
    assert [run.status for run in rt.list()] == ["completed", *["failed"] * len(flows), "cancelled", "cancelled"]


def paying():
    """Its transition `pay` has an action, and the state that it leads to takes another by itself."""
    flow = Workflow("child")
    flow.state("ask", to={"pay": Transition("paid", action=lambda step: step.deps.hold("pay"))})
    flow.state("paid", to={"ship": Transition("done", after=0, action=lambda step: step.deps.mark("ship"))})
    flow.state("done", terminal=True)
    return flow


def test_a_stop_waits_for_the_running_action_of_a_child_and_lets_no_other_begin(stored, ledger, background):
    child = paying()
    rt = stored(child, stoppable(child))
    (child_id,) = rt.start("top", id="run").pending
    driving = background(rt.submit, child_id, "pay")
    ledger.reached("pay")
    rt.submit("run", "stop", wait=False)
    ledger.release("pay")
    assert (driving.result(30).status, rt.get("run").status, ledger.lines) == ("cancelled", "completed", ["pay"])


def test_below_a_held_up_stop_no_action_begins(stopped, ledger, background):
    rt, parent, child = stopped(paying(), lambda rt, child: rt.get(child).status == "waiting")
    ledger.release()
    assert background(rt.submit, child, "pay").result(30).state == "ask"
    background(rt.work, until_idle=True).result(30)
    rt.resolve(parent.id, parent.error.task_id, None)
    assert (rt.get("run").status, rt.get(child).status, ledger.lines) == ("completed", "cancelled", ["charge"])


def test_a_second_unknown_outcome_below_a_failed_child_does_not_hold_a_stop_for_ever(stored, ledger, background):
    child = one_step(unknown, name="child", repeatable=False)
    parent = one_step(lambda step: [step.spawn(child, {"card": card}) for card in "ab"] and None, name="parent")
    rt = stored(child, parent, stoppable(parent))
    driving = background(rt.start, "top", id="run")
    soon(lambda: len(ledger.lines) == 2)
    rt.submit("run", "stop", wait=False)
    ledger.release("a")
    soon(lambda: rt.get("run").status == "failed")
    ledger.release("b")
    driving.result(30)
    assert (background(rt.retry, "run").result(30).status, len(ledger.lines)) == ("completed", 2)


def overspending(child):
    """Fails at a limit once `child` has marked `charge`."""
    parent = Workflow("parent", limits=Limits(tasks=2))
    parent.task(idle)
    parent.task(lambda step: step.deps.reached("charge") or (step.spawn("idle") and None), name="first")
    return one_step(lambda step: [*map(step.spawn, (child, "first"))] and None, workflow=parent)


@pytest.mark.parametrize("generations", [0, 2])
def test_an_unknown_outcome_below_a_run_that_failed_at_a_limit_becomes_its_error(
    stored, ledger, background, generations
):
    child = one_step(unknown, name="child", repeatable=False)
    flows = above(overspending(child), generations)
    rt = stored(child, *flows)
    driving = background(rt.start, flows[-1], id="run")
    ledger.reached("charge")
    soon(lambda: rt.get("run").status == "failed")
    ledger.release("charge")
    driving.result(30)
    assert {run.error.code for run in rt.list()} == {"OUTCOME_UNKNOWN"}
    (failed,) = rt.list(workflow="child")
    rt.resolve(failed.id, failed.error.task_id, "done")
    assert (rt.get("run").status, ledger.lines) == ("completed", ["charge"])


def team_above(parent):
    team = Team("team")

    @team.agent
    def buyer(step) -> None:
        step.spawn(parent)

    return team


def test_a_team_that_goes_on_without_a_child_leaves_nothing_running_below_it(stored, ledger, clock):
    child = one_step(lambda step: step.deps.mark("charge") or boom(step), name="child", retry=Retry(2, delay=30))
    parent = overspending(child)
    rt = stored(child, parent, team_above(parent), clock=clock)
    assert "buyer" in rt.start("team").context.stale
    assert [run.status for run in rt.list()] == ["waiting", "failed", "cancelled"]


@pytest.mark.parametrize("generations", [0, 1])
@pytest.mark.parametrize("known", [True, False], ids=["it ends well", "its outcome is unknown"])
def test_a_team_hears_an_unrepeatable_attempt_below_a_failed_child(stored, ledger, background, known, generations):
    child = one_step((lambda step: step.deps.hold("charge")) if known else unknown, name="child", repeatable=False)
    flows = above(overspending(child), generations)
    rt = stored(child, *flows, team_above(flows[-1]))
    driving = background(rt.start, "team", id="run")
    ledger.reached("charge")
    soon(lambda: rt.list(workflow="parent", status="failed"))
    assert rt.get("run").status == "running"
    ledger.release("charge")
    assert driving.result(30).status == ("waiting" if known else "failed")
    if not known:
        (failed,) = rt.list(workflow="child")
        rt.resolve(failed.id, failed.error.task_id, "done")
    assert (rt.get("run").status, rt.list(workflow="child")[0].status) == ("waiting", "completed")
    assert ledger.lines == ["charge"]
