"""Tools that `BackgroundTools` runs beside the agent, whose results arrive at times that a replay must repeat."""

import asyncio
import json
import re

import pytest
from pydantic_ai import Agent, ModelResponse, ModelRetry, RunContext, TextPart, Tool, ToolCallPart
from pydantic_ai.models.function import FunctionModel
from pydantic_ai_harness import BackgroundTools

from tests.adapters.flows import answer, completed
from tests.adapters.steps import flow_of, twice
from tests.engine.flows import ANA
from waystate import ToolRule
from waystate.pydantic_ai import WaystateDurability
from waystate.testing import ForgetfulRuntime


def researcher(done, *turns):
    """It makes a turn's calls in each reply. Then it says what it has heard from the background, in that order."""

    async def research(topic: str, seconds: float) -> str:
        await asyncio.sleep(seconds)
        done.append(topic)
        if topic == "nothing":
            raise ModelRetry("[[none]]")
        return f"[[{topic}]]"

    async def join(ctx: RunContext) -> str:
        await registries[-1].wait_idle()
        return "Joined."

    def instructions(ctx: RunContext) -> str:
        registries.append(ctx.in_flight)
        return "Research."

    def reply(messages, _):
        number = sum(isinstance(each, ModelResponse) for each in messages)
        if number < len(turns):
            return ModelResponse([ToolCallPart(*each, f"call_{n}") for n, each in enumerate(turns[number])])
        read = "".join(str(getattr(part, "content", "")) for each in messages for part in each.parts)
        return ModelResponse([TextPart(json.dumps(re.findall(r"\[\[(\w+)]]", read)))])

    registries, tools = [], [Tool(research, metadata={"background": True}), join]
    capabilities = [BackgroundTools(), WaystateDurability()]
    return Agent(FunctionModel(reply), instructions=instructions, tools=tools, capabilities=capabilities)


def research(topic, seconds=0):
    return "research", {"topic": topic, "seconds": seconds}


@pytest.mark.parametrize(
    ("turns", "heard"),
    [
        ([[research("a")]], ["a"]),
        ([[research("a", 0.3), research("b", 0.02)]], ["b", "a"]),
        ([[research("a", 0.3)], [research("b")]], ["b", "a"]),
        ([[research("nothing", 0.02)]], ["none"]),
        ([[research("a", 0.05)], [("join", {})]], ["a"]),
    ],
    ids=["at once", "in another order", "under one id", "a failure", "a tool waits for it"],
)
def test_a_replay_hears_each_result_when_the_first_run_did(turns, heard):
    agent = researcher(done := [], *turns)
    first, second, _ = twice(lambda: agent.run("Go."))
    assert json.loads(first.output) == json.loads(second.output) == heard
    assert len(first.all_messages()) == len(second.all_messages()) and len(done) == len(heard)


def test_a_step_may_be_replayed_after_every_call():
    async def work(step):
        step.context["heard"] = json.loads((await agent.run("Go.")).output)

    agent = researcher(done := [], [research("a", 0.02), research("b")])
    with ForgetfulRuntime(":memory:", [flow_of(work)]) as rt:
        assert sorted(completed(rt.start("flow")).context["heard"]) == sorted(done) == ["a", "b"]


def test_the_step_is_parked_while_a_tool_in_the_background_waits_for_a_person(plain):
    async def work(step):
        step.context["heard"] = json.loads((await agent.run("Go.")).output)

    agent = researcher([], [research("a")])
    rt = plain(flow_of(work, ToolRule("research", by="human")))
    assert completed(answer(rt, rt.start("flow"), "approve", {}, ANA)).context["heard"] == ["a"]
