"""Budgets: steps, tasks, transitions, cost and parallel, over restarts and with children."""

import threading

import pytest

from tests.engine.flows import idle, kinds, one_step, statuses
from waystate import Limits, Retry, Transition, Workflow


def fanning(count, task, name="flow", **policy):
    flow = Workflow(name)
    flow.task(name="task", **policy)(task)
    return one_step(lambda step: [step.spawn("task") for _ in range(count)] and None, workflow=flow)


def parent_of(child, count):
    return one_step(lambda step: [step.spawn(child) for _ in range(count)] and None, name="parent")


def mark(step):
    step.deps.mark("ran")


def rounds(**ways):
    """Two steps, then a wait."""
    flow = Workflow("flow")
    flow.step(name="one", to="two")(mark)
    flow.step(name="two", to="rest", on_error="rest")(mark)
    flow.state("rest", to={"again": "one", **ways})
    return flow


def test_steps_count_since_the_last_submit_or_timer_that_waited(plain, ledger, clock):
    rt = plain(rounds(daily=Transition("one", after=86400)), clock=clock)
    rt.submit(rt.start("flow", id="run", limits=Limits(steps=2)).id, "again")
    clock.advance(86400)
    assert (rt.resume("run").status, ledger.count("ran")) == ("waiting", 6)


def test_on_error_does_not_catch_a_limit_and_a_retry_counts_afresh(plain, ledger):
    rt = plain(rounds())
    run = rt.start("flow", limits=Limits(steps=1))
    assert (run.state, run.error.code, ledger.count("ran")) == ("two", "LIMIT_REACHED", 1)
    assert rt.retry(run.id).state == "rest"


def test_transitions_count_over_the_runs_life_and_are_checked_before_the_work(plain, ledger):
    plain(rounds()).start("flow", id="run", limits=Limits(transitions=4))
    rt = plain(rounds())
    for run in (rt.submit("run", "again"), rt.retry("run")):
        assert (run.error.code, "transitions=4" in run.error.message, ledger.count("ran")) == ("LIMIT_REACHED", True, 3)
    assert rt.retry("run", Limits(transitions=5)).status == "waiting"


def test_tasks_that_spawn_for_ever_are_stopped_even_if_optional(plain, ledger):
    flow = fanning(1, lambda step: mark(step) or ([step.spawn("task", optional=True) for _ in range(2)] and None))
    run = plain(flow).start(flow, limits=Limits(tasks=25))
    assert (run.error.code, "tasks=25" in run.error.message, ledger.count("ran")) == ("LIMIT_REACHED", True, 25)


def test_cost_is_reserved_before_work_starts_and_kept_across_restarts(stored, ledger):
    flow = fanning(5, mark, cost=0.1)
    run = stored(flow).start(flow, limits=Limits(cost=0.3))
    assert (run.error.code, run.spent, ledger.count("ran")) == ("LIMIT_REACHED", 0.3, 3)
    assert (stored(flow).retry(run.id).error.code, ledger.count("ran")) == ("LIMIT_REACHED", 3)
    run = stored(flow).retry(run.id, Limits(cost=0.5))
    assert (run.status, run.spent, ledger.count("ran")) == ("completed", 0.5, 5)


@pytest.mark.parametrize("children", [False, True])
def test_spend_replaces_the_reservation_so_that_waiting_work_may_start(runtime, children):
    flow = fanning(1 if children else 4, lambda step: step.spend(0.5) or step.spend(0.5), cost=5)
    run = runtime(flow, parent_of(flow, 4)).start("parent" if children else flow, limits=Limits(cost=8))
    assert (run.status, run.spent) == ("completed", 4)


def test_a_loop_that_spends_without_reserving_stops_at_its_budget(plain):
    flow = Workflow("flow", limits=Limits(cost=3))
    flow.step(name="think", to="think")(lambda step: step.spend(1))
    run = plain(flow).start(flow)
    assert (run.error.code, run.spent) == ("LIMIT_REACHED", 3)


def test_each_attempt_is_charged(plain):
    flow = one_step(lambda step: 1 / 0, cost=1, retry=Retry(attempts=10))
    rt = plain(flow)
    run = rt.start(flow, limits=Limits(cost=3))
    assert (run.error.code, len(kinds(rt, run, "attempt_failed"))) == ("LIMIT_REACHED", 3)


@pytest.mark.parametrize(("limits", "ran"), [(Limits(cost=5), 5), (Limits(tasks=8, parallel=1), 5)])
def test_children_draw_on_their_parents_limits(plain, ledger, limits, ran):
    flow = fanning(3, mark, cost=1)
    rt = plain(flow, parent_of(flow, 3))
    run = rt.start("parent", limits=limits)
    assert (run.error.code, ledger.count("ran")) == ("LIMIT_REACHED", ran)
    run = rt.retry(run.id, Limits())
    assert (run.status, run.spent, ledger.count("ran")) == ("completed", 9, 9)


def test_what_a_child_spends_after_it_was_cancelled_still_counts(plain, ledger, background):
    def slow(step):
        step.deps.hold("slow", step)
        step.spend(2)
        step.deps.mark("spent")

    child = one_step(slow, name="child", timeout=60)
    flow = Workflow("flow")
    flow.step(name="work", to={"go": "rest", "stop": Transition("rest", interrupts=True)})(
        lambda s: s.spawn(child) and None
    )
    flow.state("rest", to="work")
    rt = plain(flow, child)
    background(rt.start, flow, id="run")
    ledger.reached("slow")
    rt.submit("run", "stop")
    ledger.reached("spent")
    assert [run.spent for run in rt.list()] == [2, 2]


@pytest.mark.parametrize("children", [False, True])
def test_exactly_as_many_run_at_once_as_parallel_allows(plain, children):
    meeting, inside, most = threading.Barrier(3), [], []

    def meet(step):
        inside.append(step)
        most.append(len(inside))
        meeting.wait(60)
        inside.remove(step)

    flow = one_step(meet) if children else fanning(12, meet)
    run = plain(flow, parent_of(flow, 12)).start("parent" if children else flow, limits=Limits(parallel=3))
    assert (run.status, max(most)) == ("completed", 3)


def test_a_child_that_waits_holds_no_slot(plain):
    child = Workflow("child")
    child.state("ask", to="ask")
    flow = one_step(lambda step: [step.spawn(each) for each in (child, "idle")] and None)
    flow.task(idle)
    assert statuses(plain(flow, child).start(flow, limits=Limits(parallel=1))) == {
        "child": "waiting",
        "idle": "completed",
    }
