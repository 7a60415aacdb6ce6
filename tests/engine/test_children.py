"""Child runs."""

import pytest
from pydantic import BaseModel

from tests.engine.flows import ANA, approval, idle, kinds, one_step, refused
from tests.engine.ledger import soon
from waystate import Limits, Transition, Workflow


class Refund(BaseModel):
    amount: int
    parent: str | None = None


def parent_of(*spawns, name="parent", limits=Limits(), **options):  # noqa: B008
    """Spawns each (workflow or task, input), and then a task that joins their outputs."""
    flow = Workflow(name, limits=limits)

    @flow.task
    def join(step, outputs):
        step.deps.mark(f"{name} joined")
        step.context["outputs"] = outputs

    flow.task(lambda step, line: step.deps.hold(line, step), name="hold")
    return one_step(lambda s: s.spawn(join, [s.spawn(*each) for each in spawns]) and None, workflow=flow, **options)


def flaky(name="flaky", **options):
    def work(step):
        step.deps.mark(name)
        assert step.deps.count(name) > 1

    return one_step(work, name=name, **options)


def holding(name="holding", **options):
    return one_step(lambda step: step.deps.hold(name, step), name=name, **options)


def test_a_childs_output_is_its_final_context_and_it_inherits_labels(runtime):
    child = one_step(lambda step: setattr(step.context, "parent", step.parent), name="child", context=Refund)
    rt = runtime(child, parent_of((child, {"amount": 3})))
    run = rt.start("parent", labels={"team": "red"})
    (below,) = rt.list(parent=run.id)
    assert (run.tasks[0].child, run.tasks[0].output) == (below.id, Refund(amount=3, parent=run.id))
    assert (below.parent, below.labels, below.status) == (run.id, {"team": "red"}, "completed")


def test_a_childs_input_is_checked_at_the_spawn(plain):
    child = one_step(idle, name="child", context=Refund)
    rt = plain(child, parent_of((child, {"amount": "lots"})))
    run = rt.start("parent")
    assert (run.error.code, "amount" in run.error.message, len(rt.list())) == ("INPUT_SCHEMA_VIOLATION", True, 1)


def test_each_open_approval_has_its_own_id_and_gets_only_its_own_decision(stored, ledger):
    rt = stored(approval(), parent_of(("approval", {"amount": 20}), ("approval", {"amount": 900})))
    run = rt.start("parent")
    small, large = run.pending
    assert (run.status, [each.id for each in rt.list(awaiting="human")]) == ("waiting", [small, large])
    rt.submit(large, "reject", actor=ANA)
    run = rt.get(run.id)
    assert (run.status, run.pending, ledger.lines) == ("waiting", [small], [])
    assert [task.status for task in run.tasks] == ["waiting", "completed", "pending"]
    rt.submit(small, "approve", actor=ANA)
    run = rt.get(run.id)
    assert (run.status, run.context["outputs"]) == ("completed", [{"amount": 20, "paid": True}, {"amount": 900}])
    assert ledger.lines == ["paid 20", "parent joined"]


def test_driving_a_grandchild_to_its_end_drives_all_its_ancestors_on(runtime, ledger):
    flows = approval(), parent_of(("approval",), name="middle"), parent_of(("middle",))
    run = runtime(*flows).start("parent")
    rt = runtime(*flows)
    (leaf,) = rt.get(run.pending[0]).pending
    rt.submit(leaf, "approve", actor=ANA)
    assert (rt.get(run.id).status, ledger.lines) == ("completed", ["paid None", "middle joined", "parent joined"])


@pytest.mark.parametrize("elsewhere", [False, True])
def test_a_child_is_answered_while_its_sibling_runs_and_the_answer_waits_only_for_it(
    stored, ledger, background, elsewhere
):
    flows = approval(), parent_of(("approval",), ("hold", "slow"))
    rt = stored(*flows)
    driving = background(rt.start, "parent", id="run")
    ledger.reached("slow")
    (child,) = rt.get("run").pending
    assert (stored(*flows) if elsewhere else rt).submit(child, "approve", actor=ANA).status == "completed"
    assert not driving.done()
    ledger.release()
    assert (driving.result(30).status, ledger.lines) == ("completed", ["slow", "paid None", "parent joined"])


def test_cancelling_after_a_restart_ends_the_whole_tree_and_no_other_run(stored, ledger):
    flows = approval(), parent_of(("approval",), name="middle"), parent_of(("middle",))
    rt = stored(*flows)
    run, other = rt.start("parent"), rt.start("parent")
    middle = run.pending[0]
    (leaf,) = rt.get(middle).pending
    rt.close()
    cancelled = stored().cancel(run.id, actor=ANA)
    rt = stored(*flows)
    assert {task.status for task in cancelled.tasks} == {"cancelled"}
    assert [rt.resume(id).status for id in (run.id, middle, leaf)] == ["cancelled"] * 3
    with refused("INVALID_TRANSITION", "cancelled"):
        rt.submit(leaf, "approve", actor=ANA)
    rt.work(until_idle=True)
    assert (rt.get(other.id), ledger.lines, len(rt.list(awaiting="human"))) == (other, [], 1)


@pytest.mark.parametrize("elsewhere", [False, True])
@pytest.mark.parametrize("how", ["cancel", "stop", "cancel the child", "delete the child"])
def test_a_childs_running_step_is_told_when_it_is_no_longer_wanted(plain, ledger, background, elsewhere, how):
    flows = holding(timeout=99), parent_of(("holding",), to={"go": "done", "stop": Transition("done", interrupts=True)})
    rt = plain(*flows)
    driving = background(rt.start, "parent", id="run")
    ledger.reached("holding")
    other, child = plain(*flows) if elsewhere else rt, rt.get("run").tasks[0].child
    if how == "stop":
        other.submit("run", "stop")
    else:
        other.cancel("run" if how == "cancel" else child)
    if how == "delete the child":
        other.delete(child)
    ledger.reached("holding cancelled")
    assert driving.result(30).status == {"cancel": "cancelled", "stop": "completed"}.get(how, "failed")


def test_cancelling_also_reaches_a_child_that_failed_in_an_earlier_state(plain):
    flow = parent_of(("flaky",), on_error="rest")
    flow.state("rest", to="done")
    rt = plain(flaky(), flow)
    run = rt.start("parent")
    assert (run.state, rt.get(run.tasks[0].child).status) == ("rest", "failed")
    with refused("RUN_ENDED", "gone on without"):
        rt.retry(run.tasks[0].child)
    rt.cancel(run.id)
    assert [each.status for each in rt.list()] == ["cancelled"] * 2


def test_a_cancelled_child_fails_its_parent_and_a_retry_starts_a_new_one(runtime):
    rt = runtime(approval(), parent_of(("approval",)))
    run = rt.start("parent")
    rt.cancel(run.pending[0])
    assert rt.get(run.id).error.code == "CHILD_CANCELLED"
    again = rt.retry(run.id)
    assert (again.status, len(again.pending), again.pending == run.pending) == ("waiting", 1, False)


@pytest.mark.parametrize("level", [0, 1, 2])
def test_a_retry_at_any_level_revives_the_same_child_and_its_ancestors(stored, ledger, level):
    flows = flaky(), parent_of(("flaky",), name="middle"), parent_of(("middle",))
    stored(*flows).start("parent")
    rt = stored(*flows)
    runs = {run.workflow: run for run in rt.list()}
    assert {(run.status, run.error.code) for run in runs.values()} == {("failed", "STEP_FAILED")}
    assert rt.retry(runs[("parent", "middle", "flaky")[level]].id).status == "completed"
    assert [run.status for run in rt.list()] == ["completed"] * 3
    assert ledger.lines == ["flaky", "flaky", "middle joined", "parent joined"]


def test_a_child_can_be_retried_while_its_sibling_still_waits(runtime):
    rt = runtime(flaky(), approval(), parent_of(("flaky",), ("approval",)))
    run = rt.start("parent")
    assert (run.status, run.tasks[0].status) == ("waiting", "failed")
    assert rt.retry(run.tasks[0].child).status == "completed"
    rt.submit(run.pending[0], "approve", actor=ANA)
    assert rt.get(run.id).status == "completed"


def test_an_unknown_outcome_in_a_child_is_resolved_there(runtime, ledger):
    flows = holding(timeout=0.05, repeatable=False), approval(), parent_of(("holding",), ("approval",), on_error="done")
    rt = runtime(*flows)
    run = rt.start("parent")
    child = rt.get(run.tasks[0].child)
    assert [(each.status, each.error.code) for each in (run, child)] == [("failed", "OUTCOME_UNKNOWN")] * 2
    with refused("UNKNOWN_TASK", child.id):
        rt.resolve(run.id, run.error.task_id, {})
    assert rt.resolve(child.id, child.error.task_id, None).status == "completed"
    rt.submit(rt.get(run.id).pending[0], "approve", actor=ANA)
    assert (rt.get(run.id).status, ledger.count("parent joined")) == ("completed", 1)
    assert ledger.count("holding") <= 1


def test_a_parent_whose_code_is_not_here_is_left_for_a_worker(plain, ledger):
    flows = approval(), parent_of(("approval",))
    run = plain(*flows).start("parent")
    assert plain(flows[0]).submit(run.pending[0], "approve", actor=ANA).status == "completed"
    rt = plain(*flows)
    assert (rt.get(run.id).status, ledger.lines) == ("running", ["paid None"])
    rt.work(until_idle=True)
    assert rt.get(run.id).status == "completed"


def test_a_child_whose_code_is_not_here_is_left_for_a_worker(plain):
    flows = approval(), parent_of(("approval",))
    rt = plain(*flows)
    run = rt.start("parent")
    rt.submit(run.pending[0], "approve", actor=ANA, wait=False)
    assert plain(flows[1]).resume(run.id).status == "running"
    rt.work(until_idle=True)
    assert rt.get(run.id).status == "completed"


def test_deleting_a_run_deletes_its_descendants(stored):
    rt = stored(approval(), parent_of(("approval",)))
    run, other = rt.start("parent"), rt.start("approval")
    rt.delete(rt.cancel(run.id).id)
    assert rt.list() == [other]


def test_a_workflow_that_spawns_itself_for_ever_is_stopped(plain):
    flow = one_step(lambda step: step.spawn("flow") and None)
    run = plain(flow).start(flow, limits=Limits(steps=12))
    assert (run.status, run.error.code) == ("failed", "LIMIT_REACHED")


def test_follow_can_include_what_children_do(runtime, ledger, background):
    rt = runtime(holding(), parent_of(("holding",)))
    driving = background(rt.start, "parent", id="run")
    ledger.reached("holding")
    seen = []
    following = background(lambda: seen.extend(rt.follow("run", children=True)))
    child = rt.get("run").tasks[0].child
    soon(lambda: any(entry.run_id == child and entry.kind == "began" for entry in seen))
    ledger.release()
    driving.result(30)
    following.result(30)
    for id in ("run", child):
        assert [entry for entry in seen if entry.run_id == id] == rt.history(id)
    assert seen[-1] == kinds(rt, "run", "transition")[-1]
