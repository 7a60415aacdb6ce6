"""Several unknown outcomes in one family. None is repeated but by a retry of a run that says so."""

import pytest

from tests.engine.flows import ANA, approval, idle, kinds, one_step, refused
from tests.engine.ledger import soon
from tests.engine.test_failed_parents import above
from waystate import Limits, Team, Workflow
from waystate.config import load
from waystate.values.errors import WorkError


def charge(step, card):
    step.deps.mark(card)
    step.deps.reached("a")
    step.deps.reached("b")
    if step.attempt == 1:
        raise WorkError("OUTCOME_UNKNOWN", "The line went dead.")


def shop(name, *spawns, **options):
    """Spawns a charge for each card, and each workflow as a child."""
    flow = Workflow(name, **options)
    flow.task(charge, repeatable=False)

    def work(step):
        for each in spawns:
            step.spawn("charge", each) if isinstance(each, str) else step.spawn(each)

    return one_step(work, workflow=flow)


def two_charges(shape):
    """The workflows, with the root last."""
    if shape == "one run":
        return [shop("both", "a", "b")]
    first = shop("first", "a")
    if shape == "parent and child":
        return [first, shop("second", first, "b")]
    second = shop("second", "b")
    return [first, second, shop("both", first, second)]


def resolve_what_it_names(rt, run):
    while (task := next(each for each in run.tasks if each.id == run.error.task_id)).child:
        run = rt.get(task.child)
    rt.resolve(run.id, task.id, None)


@pytest.fixture(params=["one run", "parent and child", "siblings"])
def charged(request, stored):
    """Gives a runtime in which both charges have an unknown outcome, that many generations below the run "run"."""

    def start(generations):
        *flows, top = two_charges(request.param)
        ancestors = above(top, generations)
        rt = stored(*flows, *ancestors)
        assert rt.start(ancestors[-1], id="run").error.code == "OUTCOME_UNKNOWN"
        return rt

    return start


@pytest.mark.parametrize("generations", [0, 1, 2])
def test_resolving_one_does_not_repeat_the_other(charged, ledger, generations):
    rt = charged(generations)
    resolve_what_it_names(rt, rt.get("run"))
    assert (sorted(ledger.lines), rt.get("run").error.code) == (["a", "b"], "OUTCOME_UNKNOWN")
    resolve_what_it_names(rt, rt.get("run"))
    assert (sorted(ledger.lines), {run.status for run in rt.list()}) == (["a", "b"], {"completed"})


@pytest.mark.parametrize("wait", [True, False])
def test_a_retry_of_the_root_repeats_each_once(charged, ledger, wait):
    rt = charged(2)
    rt.retry("run", wait=wait)
    rt.work(until_idle=True)
    assert (sorted(ledger.lines), {run.status for run in rt.list()}) == (["a", "a", "b", "b"], {"completed"})


def test_retrying_one_child_does_not_repeat_its_siblings(stored, ledger):
    *flows, top = two_charges("siblings")
    ancestors = above(top, 1)
    rt = stored(*flows, *ancestors)
    rt.start(ancestors[-1], id="run")
    rt.retry(rt.list(workflow="first")[0].id)
    assert (sorted(ledger.lines), rt.get("run").error.code) == (["a", "a", "b"], "OUTCOME_UNKNOWN")


def test_a_limit_that_a_child_met_does_not_hide_the_one_that_is_left(plain):
    dear = Workflow("dear", limits=Limits(cost=1))
    one_step(idle, workflow=dear, cost=2)
    below = shop("below", "b")
    rt = plain(dear, below, shop("top", dear, below, "a"))
    run = rt.start("top", id="run")
    rt.resolve("run", run.tasks[2].id, None)
    assert rt.get("run").error.code == "OUTCOME_UNKNOWN"


def test_raising_the_limits_of_a_run_that_has_yet_to_tell_of_one_is_refused(plain, ledger, background):
    flow = Workflow("flow")
    flow.task(charge, repeatable=False)
    flow.task(lambda step: step.deps.hold("b"), name="slow")
    one_step(lambda step: [step.spawn(*each) for each in (["slow"], ["charge", "a"])] and None, workflow=flow)
    rt = plain(flow)
    driving = background(rt.start, flow, id="run")
    soon(lambda: kinds(rt, "run", "attempt_failed") if ledger.lines else None)
    with refused("BUSY"):
        rt.retry("run", limits=Limits(cost=5), wait=False)
    ledger.release()
    assert (driving.result(30).error.code, ledger.count("a")) == ("OUTCOME_UNKNOWN", 1)


def lose(step):
    step.deps.mark("lose")
    if step.attempt == 1:
        raise WorkError("OUTCOME_UNKNOWN", "The line went dead.")


IMPATIENT = """
workflows:
  top:
    initialState: ask
    states:
      ask:
        transitions:
          go: {target: done, executor: {kind: workflow, definitionId: %s, timeoutMs: 60000}}
      done: {terminal: true}
"""


@pytest.mark.parametrize("generations", [0, 1])
def test_resolving_one_in_a_child_that_is_out_of_time_starts_no_new_child(plain, ledger, clock, tmp_path, generations):
    flows = above(one_step(lose, name="child", repeatable=False), generations)
    (file := tmp_path / "top.yaml").write_text(IMPATIENT % flows[-1].name)
    rt = plain(*flows, *load(file), clock=clock)
    rt.start("top", id="run")
    assert rt.submit("run", "go").error.code == "OUTCOME_UNKNOWN"
    clock.advance(61)
    (child,) = rt.list(workflow="child")
    rt.resolve(child.id, child.error.task_id, "done")
    assert (ledger.lines, len(rt.list(workflow="child")), rt.get("run").error) == (["lose"], 1, None)


def test_a_child_that_is_cancelled_after_a_retry_starts_anew_only_at_the_next(plain, ledger):
    flows = above(one_step(lose, name="child", repeatable=False), 1)
    rt = plain(*flows)
    rt.start(flows[-1], id="run")
    rt.retry("run", wait=False)
    rt.cancel(rt.list(workflow="child")[0].id)
    assert (rt.resume("run").error.code, ledger.count("lose")) == ("CHILD_CANCELLED", 1)
    rt.retry("run")
    assert ledger.count("lose") == 2


@pytest.mark.parametrize("verb", ["retry", "resolve"])
def test_one_whose_spawner_was_cancelled_can_be_settled_and_is_not_repeated(plain, ledger, background, verb):
    flow = Workflow("flow")
    flow.task(lose, repeatable=False)
    flow.task(lambda step: step.deps.hold("slow", step), name="slow")
    flow.task(lambda step: [*map(step.spawn, ("slow", "lose"))] and None, name="branch")

    @flow.task
    def rival(step):
        step.deps.hold("rival")
        step.cancel("branch")

    one_step(lambda step: [*map(step.spawn, ("rival", "branch"))] and None, workflow=flow)
    rt = plain(flow)
    driving = background(rt.start, flow, id="run")
    ledger.reached("lose")
    soon(lambda: kinds(rt, "run", "attempt_failed"))
    ledger.release("rival")
    error = driving.result(30).error
    assert error.code == "OUTCOME_UNKNOWN"
    run = rt.retry("run") if verb == "retry" else rt.resolve("run", error.task_id, None)
    assert (run.status, ledger.count("lose")) == ("completed", 1)


@pytest.mark.parametrize("verb", ["retry", "resolve"])
@pytest.mark.parametrize("optional", [False, True], ids=["its agent failed", "its agent completed"])
def test_one_that_a_team_hears_after_its_child_failed_at_a_limit_can_be_settled(plain, ledger, verb, optional):
    child = Workflow("child")
    child.state("ask", to={"go": "work"})
    one_step(lose, workflow=child, repeatable=False)
    parent = Workflow("parent", limits=Limits(cost=1))
    parent.task(idle, name="dear", cost=2)
    one_step(lambda step: [*map(step.spawn, (child, "dear"))] and None, workflow=parent)
    asking, team = approval(), Team("team")

    @team.agent
    def buyer(step) -> None:
        step.spawn(parent, optional=optional)

    @team.agent
    def asker(step) -> None:
        step.spawn(asking)

    rt = plain(child, parent, asking, team)
    rt.start(team, id="run")
    failed = rt.submit(rt.list(workflow="child")[0].id, "go")
    assert rt.get("run").error.code == "OUTCOME_UNKNOWN"
    rt.retry("run") if verb == "retry" else rt.resolve(failed.id, failed.error.task_id, "done")
    rt.submit(rt.list(workflow="approval")[0].id, "reject", actor=ANA)
    assert (rt.get("run").status, rt.get("run").state) == ("waiting", "ready")
    assert ledger.count("lose") == (2 if verb == "retry" and not optional else 1)
