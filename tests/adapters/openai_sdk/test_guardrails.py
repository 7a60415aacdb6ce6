"""A guardrail judges once, and a replay gets its verdict."""

import json

import pytest
from agents import (
    Agent,
    GuardrailFunctionOutput,
    InputGuardrail,
    InputGuardrailTripwireTriggered,
    OutputGuardrail,
    OutputGuardrailTripwireTriggered,
    RunConfig,
    Runner,
    ToolGuardrailFunctionOutput,
    ToolInputGuardrail,
    ToolOutputGuardrail,
    function_tool,
)
from pydantic import BaseModel

from tests.adapters.model import call, plan
from tests.adapters.steps import caught, twice
from waystate import ToolRule
from waystate.openai_agents import durable


class Verdict(BaseModel):
    rude: bool


@pytest.mark.parametrize("on_run", [False, True], ids=["agent", "config"])
@pytest.mark.parametrize(
    ("given", "kind", "error", "requests"),
    [
        ("input_guardrails", InputGuardrail, InputGuardrailTripwireTriggered, 1),
        ("output_guardrails", OutputGuardrail, OutputGuardrailTripwireTriggered, 2),
    ],
)
def test_a_guardrail_trips_on_replay_as_it_did(llm, model, shop, on_run, given, kind, error, requests):
    async def manners(context, agent, text):
        shop.done.append("judged")
        verdict = (await Runner.run(judge, plan(answer={"rude": True}))).final_output
        return GuardrailFunctionOutput(verdict, verdict.rude)

    judge, guardrails = Agent("judge", model=llm, output_type=Verdict), {given: [kind(manners)]}
    agent = durable(Agent("clerk", model=llm, tools=[function_tool(shop.refund)], **{} if on_run else guardrails))
    config = RunConfig(**guardrails if on_run else {})
    *errors, _ = twice(
        lambda: caught(Runner.run(agent, plan(answer="Hi"), run_config=config), error), ToolRule("refund", at_most=1)
    )
    assert [each.guardrail_result.output.output_info for each in errors] == [Verdict(rude=True)] * 2
    assert (shop.done, len(model.requests)) == (["judged"], requests)


def test_a_tools_guardrails_do_not_judge_again_what_the_tool_has_changed(llm, shop):
    def once(data):
        return ToolGuardrailFunctionOutput.reject_content("Done.") if shop.done else ToolGuardrailFunctionOutput.allow()

    def hide(data):
        shop.done.append("hid")
        return ToolGuardrailFunctionOutput.reject_content("Hidden.")

    guardrails = {"tool_input_guardrails": [ToolInputGuardrail(once)]}
    tool = function_tool(shop.refund, **guardrails, tool_output_guardrails=[ToolOutputGuardrail(hide)])
    agent, refund = durable(Agent("clerk", model=llm, tools=[tool])), call("refund", order="a", amount=1)
    _, second, _ = twice(lambda: Runner.run(agent, plan(refund, refund)))
    assert (json.loads(second.final_output), shop.done) == (["Hidden.", "Done."], ["refund a 1", "hid"])
