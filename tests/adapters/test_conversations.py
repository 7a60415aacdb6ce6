"""Long conversations, and those with real servers."""

import asyncio
import json

import pytest
from pydantic import BaseModel

from tests.adapters.flows import PRICES, Shop, answer, asking, completed, pieces, told
from tests.adapters.model import call, plan, text_of
from tests.engine.flows import ANA
from waystate import AsyncRuntime, Runtime, ToolRule, Transition, Workflow
from waystate.testing import ForgetfulRuntime


class Said(BaseModel):
    text: str


def hear(step):
    step.context["text"] = step.arguments.text


def chat(framework, agent, *rules):
    flow = Workflow("chat", rules=rules)
    flow.state("listening", to={"say": Transition("reply", input=Said, action=hear), "leave": "done"})

    @flow.step(to="listening")
    async def reply(step):
        said = await framework.run(agent, step.context["text"], step.context.get("history", []))
        step.context.update(output=said.output, history=said.history)

    flow.state("done", terminal=True)
    return flow


def page(number: int) -> str:
    return f"Page {number}. " * 300


def stored_size(rt, run):
    return sum(len(json.dumps(entry.data)) for entry in rt.history(run.id))


def test_a_conversation_is_kept_in_the_context_and_rules_span_its_turns(framework, model):
    shop, refund = Shop(), plan(call("refund", order="a", amount=5), answer="Done.")
    prompts = [plan(call("lookup", order="a"), answer="Found."), refund, refund]
    rules = ToolRule("refund", after="lookup"), ToolRule("refund", at_most=1)
    with ForgetfulRuntime(":memory:", [chat(framework, framework.agent(model.url, shop.tools), *rules)]) as rt:
        id = rt.start("chat").id
        assert [rt.submit(id, "say", {"text": each}).context["output"] for each in prompts] == [
            "Found.",
            *["Done."] * 2,
        ]
    _, *messages = model.requests[-1]["messages"]
    assert [each["role"] for each in messages] == (["user", "assistant", "tool", "assistant"] * 3)[:-1]
    assert "only once" in text_of(messages[-1]) and (shop.done, len(model.requests)) == (["lookup a", "refund a 5"], 6)


def test_the_store_grows_in_step_with_an_agents_calls(framework, model):
    def size(turns):
        flow = asking(framework, agent, plan(*(call("page", number=n) for n in range(turns)), answer="Read."))
        with Runtime(":memory:", [flow]) as rt:
            return stored_size(rt, completed(rt.start(flow)))

    agent = framework.agent(model.url, [page])
    one, four, seven = size(1), size(4), size(7)
    assert seven - four == pytest.approx(four - one, rel=0.1)


def test_the_store_grows_in_step_with_a_conversations_turns(framework, model):
    with Runtime(":memory:", [chat(framework, framework.agent(model.url, [page]))]) as rt:
        id = rt.start("chat").id
        prompts = (plan(call("page", number=n), answer="Read.") for n in range(7))
        one, four, seven = [stored_size(rt, rt.submit(id, "say", {"text": each})) for each in prompts][::3]
    assert len(model.requests) == 14 and seven - four == pytest.approx(four - one, rel=0.1)


def test_an_mcp_servers_tools_pass_the_rules_and_are_replayed(framework, model, mcp_servers):
    async def twice():
        async with framework.with_mcp(model.url, [str(mcp_servers / "mcp-server-time")]) as agent:
            flow = asking(framework, agent, prompt, rule, then_wait=True)
            async with AsyncRuntime(":memory:", [flow]) as rt:
                run = await rt.start(flow)
                assert run.status == "waiting", run.error
                await rt.submit(run.pending[0], "approve", actor=ANA)
                return await rt.get(run.id)

    rule = ToolRule("convert_time", after="get_current_time", require="earlier.result.timezone == 'UTC'")
    convert = call("convert_time", source_timezone="UTC", time="12:00", target_timezone="Asia/Tokyo")
    prompt = plan(
        call("get_current_time", timezone="Nowhere"), convert, call("get_current_time", timezone="UTC"), convert
    )
    run = asyncio.run(twice())
    _, refusal, now, converted = told(run)
    assert "get_current_time" in refusal and "day_of_week" in now and "T21:00" in converted
    assert [each.status for each in run.tasks if each.kind == "tool"] == ["failed", "failed", "completed", "completed"]
    assert len(model.requests) == 5


def test_a_real_model_is_streamed_charged_and_replayed(framework, local_model, plain):
    agent = framework.agent(local_model, model="smollm2", instructions="Be brief.", options={"prices": PRICES})
    rt = plain(asking(framework, agent, "What is the capital of France?", then_wait=True))
    before = rt.start("flow")
    run = completed(answer(rt, before, "approve", {}, ANA))
    assert "".join(pieces(rt, run)) == run.context["output"] != ""
    assert run.spent == before.spent > 0 and run.context["tokens"] > 0
