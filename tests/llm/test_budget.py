"""A budget that runs out between two of an agent's requests counts as one that ran out before the work began."""

import pytest
from pydantic_ai import Agent, ModelResponse, RequestUsage, TextPart, Tool, ToolCallPart
from pydantic_ai.models.function import FunctionModel

from tests.llm.flows import City
from tests.services import wait_until
from waystate import Limits, Refused, Retry, Runtime, Team, Transition, Workflow
from waystate.llm import ask
from waystate.values.errors import WorkError

BUDGET = Limits(cost=3)


def browse(step) -> str:
    """Five requests, which cost 1 each."""

    def answer(messages, info):
        part = ToolCallPart("look") if len(messages) < 9 else TextPart("Found.")
        return ModelResponse([part], usage=RequestUsage(input_tokens=1))

    agent = Agent(FunctionModel(answer), tools=[Tool(lambda: "more", name="look")])
    return ask(step, agent, "Go", prices=(1e6, 0))


def searching(function, **policy):
    workflow = Workflow("search")
    workflow.step(name="search", to="done", on_error="sorry", **policy)(lambda step: function(step) and None)
    workflow.state("done", terminal=True)
    workflow.state("sorry", terminal=True)
    return workflow


@pytest.mark.parametrize("catcher", ["on_error", "retry", "fallback", "optional"])
def test_nothing_catches_it_and_a_higher_limit_lets_the_run_go_on(catcher):
    workflow = searching(
        browse if catcher == "on_error" else lambda step: step.spawn(task, optional=catcher == "optional")
    )
    guess = workflow.task(name="guess")(lambda step: "A guess.")
    task = workflow.task(**{"retry": {"retry": Retry(5)}, "fallback": {"fallback": guess}}.get(catcher, {}))(browse)
    with Runtime(":memory:", [workflow]) as rt:
        run = rt.start(workflow, limits=BUDGET)
        assert (run.status, run.state, run.error.code, run.spent) == ("failed", "search", "LIMIT_REACHED", 3)
        run = rt.retry(run.id, Limits(cost=20))
        assert (run.state, run.spent) == ("done", 8)
        rt.verify(run.id)


def test_a_parent_cannot_catch_it_in_a_child():
    child, parent = searching(browse), Workflow("parent")
    parent.step(name="send", to="done", on_error="done")(lambda step: step.spawn(child, {}) and None)
    parent.state("done", terminal=True)
    with Runtime(":memory:", [parent, child]) as rt:
        run = rt.start(parent, limits=BUDGET)
        assert (run.status, run.error.code, run.spent) == ("failed", "LIMIT_REACHED", 3)
        assert rt.retry(run.id, Limits(cost=20)).status == "completed"


def test_a_caller_whose_action_meets_it_is_refused():
    desk = Workflow("desk")
    desk.state("open", to={"search": Transition("done", action=lambda step: browse(step) and None)})
    desk.state("done", terminal=True)
    with Runtime(":memory:", [desk]) as rt:
        id = rt.start(desk, limits=BUDGET).id
        with pytest.raises(Refused) as caught:
            rt.submit(id, "search")
        assert (caught.value.code, rt.get(id).status) == ("LIMIT_REACHED", "waiting")


def test_an_agent_of_a_team_goes_stale():
    team = Team("team", input=City)
    team.agent(browse)
    with Runtime(":memory:", [team]) as rt:
        run = rt.start(team, {"name": "Oslo", "large": False}, limits=BUDGET)
    assert (run.status, list(run.context.stale), run.spent) == ("waiting", ["browse"], 3)


def test_it_does_not_hide_an_unknown_outcome():
    workflow = searching(lambda step: [step.spawn(pay), step.spawn(task)])
    task = workflow.task(browse)

    @workflow.task(repeatable=False)
    def pay(step):
        wait_until(lambda: any(entry.kind == "attempt_failed" for entry in rt.history("run")))
        raise WorkError("OUTCOME_UNKNOWN", "The bank hung up.")

    with Runtime(":memory:", [workflow]) as rt:
        assert rt.start(workflow, id="run", limits=BUDGET).error.code == "OUTCOME_UNKNOWN"
