"""Whatever a run is given is recorded, or refused."""

import asyncio
import json

import pytest
from agents import (
    Agent,
    ApplyPatchTool,
    ComputerTool,
    CustomTool,
    Handoff,
    HostedMCPTool,
    LocalShellTool,
    OpenAIConversationsSession,
    OpenAIProvider,
    OpenAIResponsesCompactionSession,
    RunConfig,
    RunContextWrapper,
    RunHooks,
    RunInputQueue,
    Runner,
    RunState,
    ShellTool,
    SQLiteSession,
    WebSearchTool,
    function_tool,
    handoff,
)
from agents.run import AgentRunner
from agents.sandbox import SandboxAgent
from agents.testing import ScriptedModel, assistant_message
from openai import AsyncOpenAI

from tests.adapters.flows import answer, completed, told
from tests.adapters.model import KEY, call, plan
from tests.adapters.openai_sdk.running import running
from tests.adapters.steps import flow_of, names, twice
from tests.engine.flows import ANA
from waystate import Refused, Retry, ToolRule
from waystate.openai_agents import durable

HI, REFUND = plan(answer="Hi"), call("refund", order="a", amount=120)


def test_the_users_agent_is_unchanged_and_not_recorded(llm, shop, plain):
    async def refund() -> None:
        shop.refund("a", 5)

    agent = Agent("clerk", model=llm, tools=[function_tool(refund, needs_approval=True, timeout=5)])
    before = dict(vars(agent)), list(agent.tools), dict(vars(agent.tools[0]))
    completed(plain(running(durable(agent), HI)).start("flow"))
    assert (type(agent), vars(agent), agent.tools, vars(agent.tools[0])) == (Agent, *before)
    assert names(completed(plain(running(agent, HI)).start("flow"))) == []


def test_an_agent_may_be_made_durable_on_each_run_or_twice_and_cloned(llm, model):
    agent = Agent("clerk", model=llm)
    *_, run = twice(lambda: Runner.run(durable(durable(agent), prices=(500, 5000)).clone(name="twin"), HI))
    assert (names(run), len(model.requests), run.spent) == (["model"], 1, pytest.approx(1))


def test_only_an_agent_can_be_made_durable():
    with pytest.raises(Refused, match="an Agent of the OpenAI Agents SDK"):
        durable("clerk")


@pytest.mark.parametrize("given", ["model", "name", "provider", "dict"])
def test_the_model_of_a_run_config_is_recorded(llm, model, given):
    provider = OpenAIProvider(api_key=KEY, base_url=model.url, use_responses=False)
    config, asked = {
        "model": (RunConfig(model=llm), "gpt-4o-mini"),
        "name": (RunConfig(model="other", model_provider=provider), "other"),
        "provider": (RunConfig(model_provider=provider), "own"),
        "dict": ({"model": llm}, "gpt-4o-mini"),
    }[given]
    _, second, _ = twice(lambda: Runner.run(durable(Agent("clerk", model="own")), HI, run_config=config))
    assert (second.final_output, [request["model"] for request in model.requests]) == ("Hi", [asked])


def test_a_session_gets_each_item_once(llm, model, shop, plain):
    session, prompt = SQLiteSession("s"), plan(call("lookup", order="a"), REFUND)
    agent = durable(Agent("clerk", model=llm, tools=list(map(function_tool, shop.tools))))
    rt = plain(running(agent, prompt, ToolRule("refund", by="human"), session=session))
    for _ in range(2):
        completed(answer(rt, rt.start("flow"), "approve", {}, ANA))
    kinds = [item.get("role") or item["type"] for item in asyncio.run(session.get_items())]
    assert kinds == ["user", *["function_call", "function_call_output"] * 2, "assistant"] * 2
    assert [len(request["messages"]) for request in model.requests] == [1, 3, 5, 7, 9, 11]


def test_a_write_to_a_session_whose_result_was_lost_is_not_made_again(llm, plain):
    class Flaky(SQLiteSession):
        async def add_items(self, items):
            await super().add_items(items)
            if faults:
                raise faults.pop()

    session, faults = Flaky("s"), [ConnectionError("gone")]
    rt = plain(running(durable(Agent("clerk", model=llm)), HI, session=session))
    completed(rt.retry(rt.start("flow").id))
    assert [item["role"] for item in asyncio.run(session.get_items())] == ["user", "assistant"]


def test_handoffs_in_a_cycle_are_recorded_and_pass_the_rules(llm, model, shop):
    triage = Agent("triage", model=llm, tools=[function_tool(shop.lookup)])
    billing = Agent("billing", model=llm, tools=[function_tool(shop.refund)], handoffs=[triage])
    agent = durable(triage, tools={"refund": {"retry": Retry(2)}})
    triage.handoffs.append(handoff(billing, on_handoff=lambda _: shop.done.append("handed")))
    there, back = call("transfer_to_billing"), call("transfer_to_triage")
    prompt = plan(there, REFUND, back, call("lookup", order="a"), there, REFUND)
    _, second, _ = twice(lambda: Runner.run(agent, prompt), ToolRule("refund", after="lookup"))
    assert shop.done == ["handed", "lookup a", "handed", "refund a 120"]
    assert (second.last_agent.name, len(model.requests)) == ("billing", 7)


def test_the_last_agent_goes_on_inside_and_outside_a_step(llm, model, shop):
    async def two_turns():
        last = (await Runner.run(agent, plan(call("transfer_to_billing")))).last_agent
        return await Runner.run(last, HI)

    billing = Agent("billing", model=llm, tools=[function_tool(shop.refund, needs_approval=True)])
    triage = Agent("triage", model=llm, tools=[function_tool(shop.lookup)], handoffs=[billing])
    agent = durable(triage, tools={"lookup": {"repeatable": False}})
    _, second, _ = twice(two_turns)
    assert (second.final_output, len(model.requests)) == ("Hi", 3)
    assert len(asyncio.run(Runner.run(second.last_agent, plan(REFUND))).interruptions) == 1 and shop.done == []


def test_hooks_run_again_on_replay(llm, shop):
    class Hooks(RunHooks):
        async def on_tool_end(self, context, agent, tool, result):
            shop.done.append(result)

    agent = durable(Agent("clerk", model=llm, tools=[function_tool(shop.refund)]))
    twice(lambda: Runner.run(agent, plan(REFUND), hooks=Hooks()))
    assert shop.done == ["refund a 120", "Refunded 120.", "Refunded 120."]


def refusal(run):
    assert run.error.code == "INVALID_CALL", run.error
    return run.error.message


def never(*_):
    raise AssertionError("It ran.")


@pytest.mark.parametrize(
    ("tool", "advice"),
    [
        (ShellTool(executor=never), "function tool"),
        (LocalShellTool(never), "function tool"),
        (ApplyPatchTool(object()), "function tool"),
        (ComputerTool(never), "function tool"),
        (CustomTool("raw", "Raw.", never), "function tool"),
        (HostedMCPTool({"type": "mcp", "server_label": "far"}), "mcp_servers="),
    ],
    ids=lambda each: type(each).__name__,
)
def test_a_tool_that_cannot_be_recorded_is_refused_before_any_request(llm, model, plain, tool, advice):
    agent = Agent("triage", model=llm, handoffs=[Agent("coder", tools=[tool])])
    message = refusal(plain(running(durable(agent), HI)).start("flow"))
    assert type(tool).__name__ in message and advice in message and model.requests == []


def test_a_hosted_tool_is_refused_only_where_tools_are_governed(shop, plain):
    scripted = ScriptedModel([[assistant_message("Hi")]])
    agent = durable(Agent("clerk", model=scripted, tools=[WebSearchTool(), function_tool(shop.refund)]))
    assert "at the provider" in refusal(plain(running(agent, "?", ToolRule("refund", at_most=1))).start("flow"))
    assert "at the provider" in refusal(plain(running(agent, "?", listed=["refund"])).start("flow"))
    assert completed(plain(running(agent, "?")).start("flow")).context["output"] == "Hi"


WAYS = {
    "set_default_agent_runner": lambda agent, _: AgentRunner().run(agent, HI),
    "RunState": lambda agent, _: Runner.run(agent, RunState(RunContextWrapper(None), HI, agent)),
    "step.receive": lambda agent, _: Runner.run(agent, HI, run_config=RunConfig(input_queue=RunInputQueue())),
    "sandbox=": lambda agent, _: Runner.run(agent, HI, run_config={"sandbox": {}}),
    "SandboxAgent": lambda agent, _: Runner.run(durable(SandboxAgent("box", model=agent.model)), HI),
    "handoff(": lambda agent, _: Runner.run(agent.clone(handoffs=[Handoff("go", "Go.", {}, never, "any")]), HI),
    "conversation_id=": lambda agent, client: Runner.run(
        agent, HI, session=OpenAIConversationsSession(openai_client=client)
    ),
    "compact": lambda agent, client: Runner.run(
        agent, HI, session=OpenAIResponsesCompactionSession("s", SQLiteSession("s"), client=client)
    ),
}


@pytest.mark.parametrize("words", WAYS)
def test_a_way_of_running_that_cannot_be_recorded_is_refused(llm, model, plain, words):
    async def work(step):
        await WAYS[words](durable(Agent("clerk", model=llm)), AsyncOpenAI(base_url=model.url, api_key=KEY))

    assert words in refusal(plain(flow_of(work)).start("flow")) and model.requests == []


def test_a_handoff_from_a_plain_agent_to_a_durable_one_is_refused(llm, plain):
    agent = Agent("triage", model=llm, handoffs=[durable(Agent("billing", model=llm))])
    assert "the run starts with" in refusal(plain(running(agent, plan(call("transfer_to_billing")))).start("flow"))


def test_a_refusal_inside_a_sub_agent_is_not_left_to_the_model(llm, model, plain):
    coder = Agent("coder", model=llm, tools=[LocalShellTool(never)])
    agent = durable(Agent("lead", model=llm, tools=[coder.as_tool("code", "Code.")]))
    run = plain(running(agent, plan(call("code", input=HI)))).start("flow")
    assert "LocalShellTool" in refusal(run) and len(model.requests) == 1


def test_an_agent_as_a_tool_is_approved_governed_and_counted(llm, model, shop, plain):
    async def work(step):
        result = await Runner.run(agent, plan(call("ask", input=plan(REFUND))), run_config=RunConfig(model=llm))
        totals.append(result.context_wrapper.usage.total_tokens)
        step.context["output"] = result.final_output
        await step.ask_human("Fine?")

    clerk, totals = Agent("clerk", tools=[function_tool(shop.refund, needs_approval=True)]), []
    agent = durable(Agent("lead", tools=[clerk.as_tool("ask", "Ask.", needs_approval=True)]), prices=(500, 5000))
    rt = plain(flow_of(work, ToolRule("refund", at_most=1)))
    run, asked = rt.start("flow"), []
    while run.status == "waiting":
        asked.append((rt.get(run.pending[0]).context.get("details") or {}).get("tool"))
        run = answer(rt, run, "approve", {}, ANA)
    assert (asked, json.loads(told(run)[0]), shop.done) == (
        ["ask", "refund", None],
        ["Refunded 120."],
        ["refund a 120"],
    )
    assert (totals, len(model.requests), run.spent) == ([4400, 4400], 4, pytest.approx(4))


@pytest.mark.parametrize("how", ["async", "sync"])
def test_a_plain_agent_inside_a_tool_passes_the_rules(llm, model, shop, plain, how):
    async def awaited() -> str:
        return (await Runner.run(clerk, plan(REFUND))).final_output

    def blocking() -> str:
        return Runner.run_sync(clerk, plan(REFUND)).final_output

    clerk = Agent("clerk", model=llm, tools=[function_tool(shop.refund)])
    tool = function_tool(awaited if how == "async" else blocking, name_override="ask")
    agent = durable(Agent("lead", model=llm, tools=[tool]))
    rt = plain(running(agent, plan(call("ask")), ToolRule("refund", by="human", edit="amount"), listed=["*", "refund"]))
    completed(answer(rt, rt.start("flow"), "approve", {"amount": 5}, ANA))
    assert (shop.done, len(model.requests)) == (["refund a 5"], 4)
