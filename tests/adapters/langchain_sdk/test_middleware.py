"""LangChain's own middleware beside ours, and the agents that are refused."""

import json
from typing import Annotated

import pytest
from langchain.agents import AgentState, create_agent, middleware
from langchain_core.messages import ToolMessage
from langchain_core.tools import InjectedToolCallId, tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt

from tests.adapters.flows import PRICES, answer, completed
from tests.adapters.frameworks.langchain import asking, chat
from tests.adapters.model import call, plan
from tests.adapters.steps import flow_of, names, twice
from tests.engine.flows import ANA
from waystate import ToolRule
from waystate.langchain import HumanInTheLoopMiddleware, WaystateMiddleware, durable

HI, LOOKUP, REFUND = plan(answer="Hi"), call("lookup", order="a"), call("refund", order="a", amount=5)


def clerk(llm, tools, *others, **options):
    tools = [tool(each, description="A tool.") if callable(each) else each for each in tools]
    return create_agent(llm, tools, middleware=[*others, WaystateMiddleware(prices=PRICES)], **options)


def said(state):
    return state["messages"][-1].text


def running(agent, prompt, *rules):
    async def work(step):
        step.context["output"] = said(await agent.ainvoke(asking(prompt), {"configurable": {"thread_id": "1"}}))

    return flow_of(work, *rules)


@pytest.fixture
def llm(model):
    return chat(model.url)


@pytest.mark.parametrize(
    ("other", "asked"),
    [
        (lambda url: middleware.ModelRetryMiddleware(initial_delay=0, jitter=False), "gpt-4o-mini"),
        (lambda url: middleware.ModelFallbackMiddleware(chat(url, "second")), "second"),
    ],
    ids=["retry", "fallback"],
)
def test_a_failed_request_and_the_one_after_it_are_both_replayed(llm, model, other, asked):
    agent, model.errors = clerk(llm, [], other(model.url)), {1: 500}
    first, second, run = twice(lambda: agent.ainvoke(asking(HI)))
    assert (said(first), said(second), run.spent) == ("Hi", "Hi", pytest.approx(1))
    assert [each["model"] for each in model.requests] == ["gpt-4o-mini", asked]


@pytest.mark.parametrize(("rules", "tries"), [((), 2), ((ToolRule("flaky", at_most=1),), 1)])
def test_each_try_of_a_tool_is_replayed_and_passes_the_rules(llm, rules, tries):
    def flaky() -> str:
        done.append("flaky")
        if len(done) == 1:
            raise ConnectionError("Not now.")
        return "Now."

    done, retry = [], middleware.ToolRetryMiddleware(retry_on=(ConnectionError,), initial_delay=0, jitter=False)
    agent = clerk(llm, [flaky], retry)
    first, second, _ = twice(lambda: agent.ainvoke(asking(plan(call("flaky")))), *rules)
    assert said(first) == said(second) and (len(done), "Now." in said(second)) == (tries, tries == 2)


def test_a_command_updates_the_state_on_replay_too(llm):
    class Basket(AgentState):
        items: list[str]

    def add(item: str, id: Annotated[str, InjectedToolCallId]) -> Command:
        done.append(item)
        return Command(update={"items": [item], "messages": [ToolMessage("Added.", tool_call_id=id)]})

    done, agent = [], clerk(llm, [add], state_schema=Basket)
    _, second, _ = twice(lambda: agent.ainvoke(asking(plan(call("add", item="tea")))))
    assert (second["items"], json.loads(said(second)), done) == (["tea"], ["Added."], ["tea"])


def summarizing(llm, summarizer):
    prompt = plan(answer="So far.").replace("{", "{{").replace("}", "}}")
    limits = {"trigger": ("messages", 3), "keep": ("messages", 1)}
    summary = middleware.SummarizationMiddleware(summarizer, summary_prompt=prompt, **limits)
    return clerk(llm, [], summary)


CHAT = {"messages": [("user", "One."), ("assistant", "Two."), ("user", HI)]}


def test_a_summary_by_a_durable_model_is_made_and_charged_once(llm, model):
    agent = summarizing(llm, durable(llm, prices=PRICES))
    _, second, run = twice(lambda: agent.ainvoke(CHAT))
    assert "So far." in second["messages"][0].text and said(second) == "Hi"
    assert (names(run), len(model.requests), run.spent) == (["model", "model"], 2, pytest.approx(2))


def test_a_summary_outside_the_journal_is_refused(llm, plain):
    async def work(step):
        await summarizing(llm, llm).ainvoke(CHAT)

    assert "SummarizationMiddleware(durable(model))" in plain(flow_of(work)).start("flow").error.message


@pytest.mark.parametrize(
    ("decision", "done", "words"),
    [
        ({"arguments": {"amount": 3}}, ["refund a 3"], "amount from 5 to 3"),
        ({"response": "Paid in cash."}, [], "Paid in cash."),
    ],
)
def test_a_person_may_edit_a_marked_call_or_answer_in_its_place(llm, shop, plain, decision, done, words):
    rt = plain(running(clerk(llm, shop.tools, HumanInTheLoopMiddleware({"refund": True})), plan(REFUND)))
    run = completed(answer(rt, rt.start("flow"), "approve", decision, ANA))
    assert words in run.context["output"] and shop.done == done


def pausing() -> str:
    return interrupt("May I?")


def not_last(llm, shop):
    tools = [tool(shop.refund, description="Refunds.")]
    return create_agent(llm, tools, middleware=[WaystateMiddleware(), middleware.ModelRetryMiddleware()])


def with_plain_helper(llm, shop):
    async def pausing() -> str:
        return said(await helper.ainvoke(asking(plan(REFUND))))

    helper = create_agent(llm, [tool(shop.refund, description="Refunds.")])
    return clerk(llm, [pausing])


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (not_last, "Put WaystateMiddleware last"),
        (lambda llm, shop: clerk(llm, shop.tools, checkpointer=InMemorySaver()), "Leave the checkpointer out"),
        (lambda llm, shop: clerk(llm, [shop.refund, pausing]), "interrupt() needs a checkpointer"),
        (
            lambda llm, shop: clerk(llm, shop.tools, middleware.HumanInTheLoopMiddleware({"refund": True})),
            "Import HumanInTheLoopMiddleware from waystate.langchain",
        ),
        (lambda llm, shop: clerk(llm, [shop.refund, {"type": "web_search"}]), "The provider runs the tool"),
        (with_plain_helper, "without passing the workflow's rules"),
    ],
    ids=["not last", "checkpointer", "interrupt", "LangChain's approvals", "hosted tool", "plain sub-agent"],
)
def test_an_agent_that_would_slip_past_the_journal_or_the_rules_is_refused(llm, shop, plain, build, words):
    run = plain(running(build(llm, shop), plan(call("pausing"), REFUND), ToolRule("refund", at_most=1))).start("flow")
    assert run.status == "failed" and words in run.error.message and shop.done == []
