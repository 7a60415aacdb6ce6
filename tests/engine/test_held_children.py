"""A run that fails during an interruption holds its descendants, and their journals say so."""

import pytest

from tests.engine.flows import kinds, one_step, path
from tests.engine.ledger import soon
from waystate import Transition, Workflow
from waystate.values.errors import WorkError

leaf = Workflow("leaf")
leaf.step(name="one", to="work")(lambda step: step.deps.hold("one"))
one_step(lambda step: step.deps.mark("two"), workflow=leaf)

middle = one_step(lambda step: step.spawn(leaf) and None, name="middle")

question = Workflow("question")
question.state("ask", to="done")
question.state("done", terminal=True)

top = Workflow("top")


@top.task(repeatable=False)
def pay(step):
    step.deps.hold("paying")
    raise WorkError("OUTCOME_UNKNOWN", "The bank did not answer.")


@top.step(to={"done": "done", "stop": Transition("done", interrupts=True)})
def begin(step):
    step.spawn(pay)
    step.spawn(question)
    step.spawn(step.context["child"])


top.state("done", terminal=True)


@pytest.fixture(params=["leaf", "middle"], ids=["a child", "nested"])
def halted(request, plain, background, ledger):
    """A runtime whose run `top` has failed with a Stop pending, and the ids of the runs below that had work left."""
    rt = plain(top, middle, leaf, question)
    starting = background(rt.start, top, {"child": request.param}, id="top")
    ledger.reached("one")
    ledger.reached("paying")
    rt.submit("top", "stop", wait=False)
    ledger.release("one")
    soon(lambda: path(rt, rt.list(leaf)[0]))
    ledger.release()
    assert starting.result(60).error.code == "OUTCOME_UNKNOWN"
    return rt, [run.id for run in (*rt.list(middle), *rt.list(leaf))]


def test_a_held_run_waits_and_says_for_whom_and_following_it_ends(halted, ledger):
    rt, held = halted
    for id in held:
        assert rt.get(id).status == "waiting"
        assert [entry.data for entry in kinds(rt, id, "held")] == [{"by": "top"}]
        assert list(rt.follow(id)) == rt.history(id)
    assert list(rt.follow("top", children=True))
    assert (rt.list(status="running"), ledger.count("two")) == ([], 0)


def test_only_a_child_that_waits_for_a_caller_is_pending(halted):
    rt, held = halted
    (asking,) = rt.list(question)
    assert (rt.get("top").pending, kinds(rt, asking, "held")) == ([asking.id], [])
    assert [rt.get(id).pending for id in held] == [[]] * len(held)


def test_nobody_can_drive_it(halted, plain, ledger):
    rt, held = halted
    before = [rt.verify(id) for id in held]
    for each in (rt, plain(top, middle, leaf, question)):
        each.work(until_idle=True)
        assert [each.resume(id).status for id in held] == ["waiting"] * len(held)
    assert ([rt.verify(id) for id in held], ledger.count("two")) == (before, 0)


@pytest.mark.parametrize("verb", ["retry", "resolve", "cancel"])
def test_it_ends_with_the_interruption_and_does_no_more_work(halted, ledger, verb):
    rt, held = halted
    arguments = [rt.get("top").error.task_id] if verb == "resolve" else []
    assert getattr(rt, verb)("top", *arguments).status == ("cancelled" if verb == "cancel" else "completed")
    assert ([rt.get(id).status for id in held], ledger.count("two")) == (["cancelled"] * len(held), 0)


@pytest.mark.parametrize("child", ["leaf", "middle"], ids=["a child", "nested"])
def test_it_is_released_and_goes_on_if_the_interruption_comes_to_nothing(plain, background, ledger, child):
    def refund(step):
        if step.attempt == 1:
            step.deps.hold("refunding")
            raise WorkError("OUTCOME_UNKNOWN", "The bank did not answer.")
        raise ValueError("There is nothing to refund.")

    flow = Workflow("flow")
    stop = Transition("done", interrupts=True, action=flow.task(repeatable=False)(refund))
    one_step(lambda step: step.spawn(child) and None, workflow=flow, to={"done": "done", "stop": stop})
    rt = plain(flow, middle, leaf)
    starting = background(rt.start, flow, id="top")
    ledger.reached("one")
    background(rt.submit, "top", "stop")
    ledger.reached("refunding")
    ledger.release("one")
    soon(lambda: path(rt, rt.list(leaf)[0]))
    ledger.release()
    assert (starting.result(60).error.code, ledger.count("two")) == ("OUTCOME_UNKNOWN", 0)

    assert plain(flow, middle, leaf).retry("top").status == "completed"
    assert (path(rt, "top"), ledger.count("two")) == (["done"], 1)
    for run in (*rt.list(middle), *rt.list(leaf)):
        told = [entry.kind for entry in rt.history(run.id) if entry.kind in ("held", "released")]
        assert (run.status, told) == ("completed", ["held", "released"])
