"""Several unknown outcomes in one family. None is repeated but by a retry of a run that says so."""

import pytest

from tests.engine.flows import idle, kinds, one_step, refused
from tests.engine.ledger import soon
from tests.engine.test_failed_parents import above
from waystate import Limits, Workflow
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
