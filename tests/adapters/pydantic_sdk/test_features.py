"""What only pydantic-ai has: its fallbacks, toolsets and waits, `llm.ask`, and the agents that are refused."""

import json

import pytest
from pydantic import BaseModel
from pydantic_ai import Agent, FunctionToolset, ModelRetry, RunContext, Tool, ToolReturn
from pydantic_ai.capabilities import WebSearch
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.test import TestModel
from pydantic_ai_harness.sub_agents import SubAgent, SubAgents

from tests.adapters.flows import PRICES, answer, completed, pieces
from tests.adapters.frameworks.pydantic_ai import chat
from tests.adapters.model import GATEWAY, GATEWAY_KEY, call, plan
from tests.adapters.steps import flow_of, names, twice
from tests.engine.flows import ANA, one_step
from waystate import ToolRule
from waystate.llm import ask
from waystate.pydantic_ai import WaystateDurability

HI, LOOKUP, REFUND = plan(answer="Hi"), call("lookup", order="a"), call("refund", order="a", amount=5)


def clerk(llm, *capabilities, **options):
    return Agent(llm, capabilities=[*capabilities, WaystateDurability(prices=PRICES)], **options)


def running(agent, prompt, *rules, **keywords):
    async def work(step):
        step.context["output"] = (await agent.run(prompt, **keywords)).output

    return flow_of(work, *rules)


@pytest.fixture
def llm(model):
    return chat(model.url)


def test_ask_with_the_adapter_is_durable_and_emits_and_charges_once(llm, model, shop, plain):
    async def work(step):
        step.context["output"] = await ask(step, agent, plan(LOOKUP, answer="Found."), prices=PRICES)
        await step.ask_human("Fine?")

    agent = Agent(llm, tools=shop.tools, capabilities=[WaystateDurability()])
    rt = plain(flow_of(work))
    run = completed(answer(rt, rt.start("flow"), "approve", {}, ANA))
    assert (run.context["output"], "".join(pieces(rt, run))) == ("Found.", "Found.")
    assert (len(model.requests), shop.done, run.spent) == (2, ["lookup a"], pytest.approx(2))


def test_a_fallback_model_is_replayed_without_asking_either_model(model):
    agent, model.errors = clerk(FallbackModel(chat(model.url, "first"), chat(model.url, "second"))), {1: 500}
    first, second, run = twice(lambda: agent.run(HI))
    assert (first.output, second.response.model_name, run.spent) == ("Hi", "second", pytest.approx(1))
    assert [each["model"] for each in model.requests] == ["first", "second"]


def test_a_header_that_a_fallbacks_first_model_quotes_is_not_stored(model, plain):
    agent, model.errors = clerk(FallbackModel(chat(model.url, "first", GATEWAY), chat(model.url))), {1: 401}
    rt = plain(running(agent, HI))
    stored = str([entry.data for entry in rt.history(completed(rt.start("flow")).id)])
    assert "Not today" in stored and GATEWAY_KEY not in stored


def test_a_tools_retries_count_on_replay_as_they_did(llm, model):
    def picky(number: int) -> str:
        tries.append(number)
        if number < 3:
            raise ModelRetry("Higher.")
        return "Right."

    tries, agent = [], clerk(llm, tools=[picky], retries=2)
    first, second, _ = twice(lambda: agent.run(plan(*(call("picky", number=n) for n in (1, 2, 3)))))
    assert first.output == second.output and "Right." in second.output and tries == [1, 2, 3]


def test_an_output_validators_retry_is_another_request(llm, model):
    agent = clerk(TestModel(custom_output_text="Hi"))

    @agent.output_validator
    def only_the_second(ctx: RunContext, output: str) -> str:
        if not ctx.retry:
            raise ModelRetry("Again.")
        return output

    *_, run = twice(lambda: agent.run("?"))
    assert names(run) == ["model", "model"]


def test_a_model_and_a_toolset_that_are_given_to_one_run_are_recorded_and_governed(llm, model, shop):
    agent, toolset = Agent(capabilities=[WaystateDurability()]), FunctionToolset(shop.tools)
    rule = ToolRule("refund", after="lookup")
    twice(lambda: agent.run(plan(REFUND, LOOKUP), model=llm, toolsets=[toolset]), rule)
    assert (shop.done, len(model.requests)) == (["lookup a"], 3)


def test_an_overridden_model_and_tools_are_recorded(llm, model, shop):
    async def overridden():
        with agent.override(model=llm, tools=shop.tools):
            return await agent.run(plan(LOOKUP))

    agent = clerk(TestModel())
    assert names(twice(overridden)[2]) == ["model", "lookup", "model"] and shop.done == ["lookup a"]


def test_rules_know_a_tool_by_the_name_that_the_model_sees(llm, shop):
    agent = clerk(llm, toolsets=[FunctionToolset(shop.tools).prefixed("shop")])
    prompt = plan(*[call("shop_refund", order="a", amount=5)] * 2)
    twice(lambda: agent.run(prompt), ToolRule("shop_refund", at_most=1))
    assert shop.done == ["refund a 5"]


def test_an_agent_that_is_iterated_is_recorded(llm, model, shop):
    async def iterated():
        async with agent.iter(plan(LOOKUP, answer="Found.")) as run:
            async for _ in run:
                pass
        return run.result.output

    agent = clerk(llm, tools=shop.tools)
    assert twice(iterated)[:2] == ("Found.", "Found.") and (len(model.requests), shop.done) == (2, ["lookup a"])


def test_the_model_reads_a_rich_result_as_it_would_outside_a_step(llm, model):
    class Order(BaseModel):
        total: int

    def lookup(order: str) -> ToolReturn:
        return ToolReturn(Order(total=150), metadata={"source": "cache"})

    agent = clerk(llm, tools=[lookup, Tool(lambda: "Done.", name="refund")])
    prompt, rule = plan(LOOKUP, call("refund")), ToolRule("refund", after="lookup", require="earlier.result.total > 1")
    _, second, _ = twice(lambda: agent.run(prompt), rule)
    assert second.output == agent.run_sync(prompt).output
    assert second.all_messages()[2].parts[0].metadata == {"source": "cache"}


def test_an_arguments_validator_gives_its_first_verdict_on_replay(llm, shop):
    def only_once(ctx: RunContext, order: str, amount: int) -> None:
        if shop.done:
            raise ModelRetry("Already refunded.")

    agent = clerk(llm, tools=[Tool(shop.refund, args_validator=only_once)])
    assert json.loads(twice(lambda: agent.run(plan(REFUND)))[1].output) == ["Refunded 5."]


def test_a_delegates_requests_are_not_made_again(llm, model):
    helper = clerk(llm, name="helper", description="Helps.")
    agent = clerk(llm, SubAgents(agents=[SubAgent(helper)]))
    first, second, run = twice(lambda: agent.run(plan(call("delegate_task", agent_name="helper", task=HI))))
    assert (json.loads(second.output), len(model.requests), run.spent) == (["Hi"], 3, pytest.approx(3))
    assert first.usage.requests == second.usage.requests


@pytest.mark.parametrize(
    ("parts", "words"),
    [
        (lambda shop: {"output_type": shop.refund}, "is an output function"),
        (lambda shop: {"tools": [Tool(shop.refund, durable=False)]}, "runs outside the journal"),
    ],
)
def test_a_tool_that_would_slip_past_a_rule_is_refused_before_any_request(llm, model, shop, plain, parts, words):
    run = plain(running(clerk(llm, **parts(shop)), HI, ToolRule("refund", at_most=1))).start("flow")
    assert words in run.error.message and model.requests == []


def test_a_tool_that_the_provider_runs_is_refused_under_rules(shop, plain):
    agent = clerk(TestModel(), WebSearch(), tools=shop.tools)
    run = plain(running(agent, "?", ToolRule("refund", at_most=1))).start("flow")
    assert "The provider runs the tool 'web_search'" in run.error.message and not run.tasks


def test_a_sub_agent_without_the_adapter_is_refused_if_a_rule_names_its_tool(llm, model, shop, plain):
    async def delegate() -> str:
        return (await helper.run(plan(REFUND))).output

    helper = Agent(llm, tools=shop.tools)
    run = plain(running(clerk(llm, tools=[delegate]), plan(call("delegate")), ToolRule("refund", by="human"))).start(
        "flow"
    )
    assert "Give that agent capabilities=[WaystateDurability()] too" in run.error.message and shop.done == []


@pytest.mark.parametrize("stream", [True, False])
def test_a_header_that_is_quoted_to_ask_is_not_stored_without_the_adapter_either(model, plain, stream):
    agent, model.errors = Agent(chat(model.url, headers=GATEWAY)), {1: 401}
    rt = plain(one_step(lambda step: ask(step, agent, HI, stream=stream)))
    stored = str([entry.data for entry in rt.history(rt.start("flow").id)])
    assert "Not today" in stored and GATEWAY_KEY not in stored
