"""Timers and interrupting transitions, against waiting, running, unrepeatable and child work."""

import pytest

from tests.engine.flows import ANA, approval, boom, idle, kinds, one_step, path, refused, statuses
from tests.engine.ledger import soon
from waystate import Limits, Retry, Transition, Workflow


def stoppable(work, flow=None, stop=None, **options):
    """A step that a caller can stop, and that a timer ends after a minute."""
    ways = {
        "go": "done",
        "stop": stop or Transition("stopped", interrupts=True),
        "late": Transition("stopped", after=60),
    }
    flow = one_step(work, workflow=flow, to=ways, **options)
    flow.state("stopped", terminal=True)
    return flow


def waiting(**ways):
    flow = Workflow("flow")
    flow.state("wait", to={"go": "done", **ways})
    flow.state("done", terminal=True)
    return flow


def charge(step):
    step.deps.hold("charge", step)
    step.context["charged"] = True


@pytest.fixture(params=["timer", "stop", "stop from elsewhere"])
def interrupt(request, clock, background):
    """Interrupts the run "run" in one of three ways, and gives the name of the transition and a future."""

    def interrupt(rt, other):
        if request.param == "timer":
            clock.advance(60)
            return "late", background(rt.resume, "run")
        return "stop", background((rt if request.param == "stop" else other).submit, "run", "stop")

    return interrupt


def test_a_timer_fires_once_a_visit_and_anew_on_the_next(runtime, ledger, clock):
    remind = Transition(None, after=10, action=lambda step: step.deps.mark("reminded"))
    rt = runtime(waiting(remind=remind, again="wait"), clock=clock)
    run = rt.start("flow")
    assert list(run.transitions) == ["go", "again"]
    with refused("INVALID_TRANSITION", "timer"):
        rt.submit(run.id, "remind")
    for seconds, times in ((9, 0), (1, 1), (100, 1)):
        clock.advance(seconds)
        rt.work(until_idle=True)
        assert ledger.count("reminded") == times
    rt.submit(run.id, "again")
    clock.advance(10)
    assert (rt.resume(run.id).status, ledger.count("reminded")) == ("waiting", 2)


def test_a_timer_without_delay_is_a_durable_notification(stored, ledger):
    flow = waiting(notify=Transition(None, after=0, action=lambda step: step.deps.mark("notified")))
    run = stored(flow).start(flow, wait=False)
    assert ledger.lines == []
    for _ in range(2):
        stored(flow).work(until_idle=True)
    assert (ledger.lines, stored().get(run.id).status) == (["notified"], "waiting")


def test_a_submit_fires_due_timers_first_and_they_stand_though_it_is_refused(runtime, clock):
    rt = runtime(waiting(late=Transition("done", after=5)), clock=clock)
    run = rt.start("flow")
    clock.advance(5)
    assert (rt.explain(run.id, "go").code, rt.get(run.id)) == ("INVALID_TRANSITION", run)
    with refused("INVALID_TRANSITION"):
        rt.submit(run.id, "go")
    assert path(rt, run) == ["late"]


@pytest.mark.parametrize("wait", [True, False])
def test_a_submit_waits_for_a_timers_action(runtime, ledger, clock, wait):
    flow = Workflow("flow")
    flow.state("wait", to={"go": "work", "remind": Transition(None, after=5, action=lambda s: s.deps.mark("remind"))})
    rt = runtime(one_step(lambda step: step.deps.mark("work"), workflow=flow), clock=clock)
    run = rt.start(flow)
    clock.advance(5)
    assert rt.explain(run.id, "go").allowed
    assert rt.submit(run.id, "go", wait=wait).status == ("completed" if wait else "running")
    assert (path(rt, run)[:2], ledger.lines) == (["remind", "go"], ["remind", "work"][: 1 + wait])


@pytest.mark.parametrize("timer", [{"guard": idle}, {"action": boom}])
def test_a_timer_that_is_refused_does_not_fire_again(plain, clock, timer):
    rt = plain(waiting(late=Transition("done", after=5, **timer)), clock=clock)
    run = rt.start("flow")
    for _ in range(2):
        clock.advance(5)
        rt.work(until_idle=True)
    assert (len(kinds(rt, run, "refused")), rt.submit(run.id, "go").state) == (1, "done")


def test_timers_that_never_wait_meet_the_step_limit(plain):
    run = plain(waiting(spin=Transition("wait", after=0))).start("flow", limits=Limits(steps=5))
    assert (run.error.code, run.version) == ("LIMIT_REACHED", 5)


def test_a_notification_leaves_running_work_alone(runtime, ledger, clock, background):
    remind = Transition(None, after=5, action=lambda step: step.context.update(reminded=True))
    rt = runtime(one_step(charge, to={"go": "done", "remind": remind}), clock=clock)
    driving = background(rt.start, "flow", id="run")
    ledger.reached("charge")
    clock.advance(5)
    soon(lambda: path(rt, "run") == ["remind"])
    ledger.release()
    assert driving.result(30).context == {"reminded": True, "charged": True}


def test_a_running_step_is_cancelled_and_its_result_dropped(runtime, ledger, clock, background, interrupt):
    flow = stoppable(charge)
    rt = runtime(flow, clock=clock)
    driving = background(rt.start, flow, id="run")
    ledger.reached("charge")
    assert list(rt.get("run").transitions) == ["stop"]
    name, stopping = interrupt(rt, runtime(flow, clock=clock))
    ledger.reached("charge cancelled")
    for run in (driving.result(30), stopping.result(30)):
        assert (run.state, run.context, path(rt, run)) == ("stopped", {}, [name])


def test_open_tasks_and_children_are_cancelled_and_the_held_transition_dropped(
    stored, ledger, clock, background, interrupt
):
    flow = stoppable(lambda s: s.spawn("idle", s.spawn("charge"), s.spawn("approval")) and None)
    flow.task(charge), flow.task(idle)
    rt = stored(flow, approval(), clock=clock)
    driving = background(rt.start, flow, id="run")
    ledger.reached("charge")
    name, stopping = interrupt(rt, stored(flow, approval(), clock=clock))
    stopping.result(30)
    run = driving.result(30)
    ledger.reached("charge cancelled")
    assert (run.state, path(rt, run), run.pending) == ("stopped", [name], [])
    assert {*statuses(run).values(), rt.get(run.tasks[1].child).status} == {"cancelled"}


def unrepeatable(where):
    """Workflows in which `charge` is unrepeatable, and the task `next` would follow it."""
    child = one_step(charge, name="child", repeatable=False)
    flow = Workflow("flow")
    flow.task(charge, repeatable=False)
    flow.task(lambda step: step.deps.mark("next"), name="next")
    return stoppable(lambda step: step.spawn("next", after=step.spawn(where)) and None, flow), child


@pytest.mark.parametrize("where", ["charge", "child"])
def test_a_running_unrepeatable_attempt_finishes_first_and_nothing_follows_it(
    plain, ledger, clock, background, interrupt, where
):
    flows = unrepeatable(where)
    rt = plain(*flows, clock=clock)
    driving = background(rt.start, "flow", id="run")
    ledger.reached("charge")
    name, stopping = interrupt(rt, plain(*flows, clock=clock))
    if name == "stop":
        soon(lambda: kinds(rt, "run", "claimed"))
    assert not stopping.done()
    ledger.release()
    for run in (driving.result(30), stopping.result(30)):
        assert (run.state, list(statuses(run).values())) == ("stopped", ["completed", "cancelled"])
    assert (ledger.lines, path(rt, "run")) == (["charge"], [name])


def test_an_unrepeatable_step_finishes_and_then_beats_a_timer_but_not_a_stop(
    plain, ledger, clock, background, interrupt
):
    flow = stoppable(charge, repeatable=False)
    rt = plain(flow, clock=clock)
    driving = background(rt.start, flow, id="run")
    ledger.reached("charge")
    name, stopping = interrupt(rt, plain(flow, clock=clock))
    if name == "stop":
        soon(lambda: kinds(rt, "run", "claimed"))
    ledger.release()
    for run in (driving.result(30), stopping.result(30)):
        assert (run.state, run.context) == ("stopped" if name == "stop" else "done", {"charged": True})


def test_no_interruption_hides_an_unknown_outcome_in_a_child_that_is_still_winding_down(
    plain, ledger, clock, background, interrupt
):
    child = one_step(lambda step: [step.spawn(name) for name in ("charge", "slow")] and None, name="child")
    child.task(charge, repeatable=False, timeout=0.05)
    child.task(lambda step: step.deps.hold("slow", step), name="slow")
    flows = stoppable(lambda step: step.spawn(child) and None), child
    rt = plain(*flows, clock=clock)
    driving = background(rt.start, "flow", id="run")
    ledger.reached("slow")
    soon(lambda: kinds(rt, rt.get("run").tasks[0].child, "attempt_failed"))
    name, stopping = interrupt(rt, plain(*flows, clock=clock))
    if name == "stop":
        soon(lambda: stopping.done() or kinds(rt, "run", "claimed"))
    else:
        with refused("INVALID_TRANSITION"):  # A submit fires what is due.
            rt.submit("run", "nothing", wait=False)
    ledger.release()
    run = driving.result(30)
    assert (run.state, run.status, run.error and run.error.code) == ("work", "failed", "OUTCOME_UNKNOWN")


def acting(action):
    """A state whose transition `act` has this action, and leads to a step. Both states can be stopped."""
    flow = Workflow("flow")
    flow.task(charge, repeatable=False)
    ways = {"stop": Transition("stopped", interrupts=True), "late": Transition("stopped", after=60)}
    flow.state("ready", to={"act": Transition("work", action=action), **ways})
    return stoppable(lambda step: step.deps.hold("work", step), flow)


@pytest.mark.parametrize("action", [charge, lambda step: step.spawn("charge") and None])
@pytest.mark.parametrize("elsewhere", [False, True])
def test_a_claimed_action_finishes_before_a_stop(plain, ledger, clock, background, action, elsewhere):
    flow = acting(action)
    rt = plain(flow, clock=clock)
    driving = background(rt.submit, rt.start(flow, id="run").id, "act")
    ledger.reached("charge")
    with refused("BUSY"):
        rt.submit("run", "act")
    stopping = background((plain(flow, clock=clock) if elsewhere else rt).submit, "run", "stop")
    with pytest.raises(TimeoutError):
        stopping.result(0.1)
    ledger.release("charge")
    assert (stopping.result(30).context, path(rt, "run")) == ({"charged": True}, ["act", "stop"])
    assert (driving.result(30).state, ledger.count("charge cancelled")) == ("stopped", 0)


def test_a_step_that_was_stopped_before_it_could_run_never_runs(plain, ledger):
    rt = plain(acting(idle))
    rt.submit(rt.start("flow", id="run").id, "act", wait=False)
    assert (rt.submit("run", "stop").state, path(rt, "run"), ledger.lines) == ("stopped", ["act", "stop"], [])


def test_an_action_that_only_waits_for_its_child_gives_way(plain, clock, interrupt):
    flows = acting(lambda step: step.spawn("approval") and None), approval()
    rt = plain(*flows, clock=clock)
    (child,) = rt.submit(rt.start("flow", id="run").id, "act").pending
    name, stopping = interrupt(rt, plain(*flows, clock=clock))
    assert (stopping.result(30).state, path(rt, "run"), rt.get(child).status) == ("stopped", [name], "cancelled")


def test_a_stop_whose_action_fails_leaves_the_work_going(runtime, ledger, background):
    rt = runtime(stoppable(charge, stop=Transition("stopped", interrupts=True, action=boom)))
    driving = background(rt.start, "flow", id="run")
    ledger.reached("charge")
    stopping = background(rt.submit, "run", "stop")
    assert stopping.exception(10).code == "EXECUTOR_FAILED"
    ledger.release()
    assert (driving.result(30).state, ledger.lines) == ("done", ["charge"])


def test_a_timer_cuts_a_back_off_short(runtime, clock):
    rt, began = runtime(stoppable(boom, retry=Retry(attempts=9, delay=25, backoff=1)), clock=clock), clock.now()
    run = rt.start("flow")
    assert (run.state, len(kinds(rt, run, "attempt_failed")), clock.now() - began) == ("stopped", 3, 60)


def test_a_stop_wakes_a_caller_that_waits_through_a_back_off(plain, background):
    flow = stoppable(boom, retry=Retry(attempts=2, delay=50))
    rt = plain(flow)
    driving = background(rt.start, flow, id="run")
    soon(lambda: rt.list() and kinds(rt, "run", "attempt_failed"))
    plain(flow).submit("run", "stop")
    assert driving.result(30).state == "stopped"


def test_a_childs_timer_is_found_by_a_worker_and_drives_its_parent(stored, clock):
    child = Workflow("child")
    child.state("ask", to={"approve": Transition("done", actor="human"), "late": Transition("done", after=30)})
    child.state("done", terminal=True)
    flows = one_step(lambda step: [step.spawn(child) for _ in range(2)] and None), child
    rt = stored(*flows, clock=clock)
    run = rt.start("flow")
    rt.submit(run.pending[0], "approve", actor=ANA)
    clock.advance(30)
    stored(*flows, clock=clock).work(until_idle=True)
    assert (rt.get(run.id).status, [path(rt, id) for id in run.pending]) == ("completed", [["approve"], ["late"]])
