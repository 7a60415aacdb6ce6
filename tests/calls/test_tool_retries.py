"""What a call may have done in one attempt counts for the rules, however its later attempts end."""

import pytest

from tests.calls.flows import marked
from tests.calls.test_tool_rules import ONCE, use
from tests.engine.flows import ANA, one_step
from waystate import Retry, ToolRule, Workflow, current_step

FAILED = ToolRule("*", failed="result == 'Error' || (error != null && error.contains('declined'))")


def ruled(work, *rules, **options):
    """It does the work, and then rests where permits can be asked for."""
    flow = Workflow("flow", rules=[FAILED, *rules])
    flow.step(to="open", name="work", **options)(work)
    flow.state("open", to="closed")
    flow.state("closed", terminal=True)
    return flow


def failing_twice(problem):
    def tool(order):
        if current_step().attempt == 1:
            raise ConnectionError(marked(problem))
        return "Error"

    return tool


@pytest.mark.parametrize(("problem", "is_free"), [("no answer", False), ("declined", True)])
def test_a_retry_without_effect_gives_back_no_place_that_its_call_had_taken(plain, problem, is_free):
    def work(step):
        step.tool(failing_twice(problem), {"order": "a"}, name="refund", repeatable=True)

    rt = plain(ruled(work, ONCE, retry=Retry(attempts=2)))
    run = rt.start("flow")
    assert run.state == "open" and use(rt, run, "refund", order="a").allowed == is_free


def test_a_retry_with_edited_arguments_keeps_the_place_of_the_first_ones(plain):
    def work(step):
        step.tool(failing_twice("no answer"), {"order": "a"}, name="refund", repeatable=True)

    rt = plain(ruled(work, ONCE, ToolRule("refund", by="human", edit="order"), retry=Retry(attempts=2)))
    run = rt.start("flow")
    for edit in ({}, {"order": "b"}):
        rt.submit(rt.get(run.id).pending[0], "approve", edit, actor=ANA)
    assert "only once" in use(rt, run, "refund", order="a").message


@pytest.mark.parametrize("where", ["step", "child"])
@pytest.mark.parametrize(("problem", "is_fresh"), [("no answer", False), ("declined", True)])
def test_a_call_had_no_effect_only_if_none_of_its_attempts_had(plain, where, problem, is_fresh):
    def edit(step):
        step.tool(lambda: "passed", {}, name="test")
        step.tool(failing_twice(problem), {"order": "a"}, name="edit", retry=Retry(attempts=2))

    def delegate(step):
        step.call("child")

    rule = ToolRule("push", after="test", since="edit")
    rt = plain(ruled(edit if where == "step" else delegate, rule), one_step(edit, name="child"))
    run = rt.start("flow")
    assert run.state == "open" and use(rt, run, "push").allowed == is_fresh


@pytest.mark.parametrize(
    ("problem", "policy", "times"),
    [("no answer", {}, 1), ("declined", {}, 3), ("no answer", {"repeatable": True}, 3)],
)
def test_a_steps_retry_repeats_no_call_that_may_have_had_its_effect(plain, ledger, problem, policy, times):
    def refund(order):
        raise ConnectionError(marked(problem))

    flow = ruled(lambda step: step.tool(refund, {"order": "a"}, **policy), ONCE, retry=Retry(attempts=3, backoff=0))
    assert plain(flow).start("flow").status == "failed" and ledger.lines == [problem] * times
