"""The options of the SDK's function tools keep their meaning in a step."""

import asyncio
import json
import sys
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from typing import Annotated

import pytest
from agents import (
    Agent,
    FunctionTool,
    RunConfig,
    RunContextWrapper,
    Runner,
    ToolOutputText,
    ToolTimeoutError,
    UserError,
    function_tool,
)
from agents.mcp import MCPServerStdio
from pydantic import AfterValidator, BaseModel, SecretStr

from tests.adapters.flows import answer, completed, told
from tests.adapters.model import KEY, call, plan
from tests.adapters.openai_sdk.running import running
from tests.adapters.steps import caught, flow_of, names, twice
from tests.engine.flows import ANA
from waystate import Retry, ToolRule
from waystate.openai_agents import durable

REFUND = call("refund", order="a", amount=120)


class Order(BaseModel):
    total: Decimal
    day: date


@dataclass
class Point:
    x: int


ORDER = Order(total=Decimal("1.50"), day=date(2020, 1, 2))


@pytest.fixture
def clerk(llm):
    def clerk(*tools, options=None, **keywords):
        return durable(Agent("clerk", model=llm, tools=list(tools), **keywords), **options or {})

    return clerk


def test_the_model_reads_of_any_result_what_it_would_outside_a_step(clerk):
    def fetch(index: int):
        return values[index]

    values = [ORDER, Point(1), (1, 2), {"b": 1, "a": [ORDER]}, {1: 2}, None, b"\xff", float("nan"), object()]
    values += [{"b": 1, "a": 2.0}, {"openai_agents": 1}, ToolOutputText(text="Hi"), [ToolOutputText(text="Hi")]]
    agent, prompt = clerk(function_tool(fetch)), plan([call("fetch", index=n) for n in range(len(values))])
    first, second, _ = twice(lambda: Runner.run(agent, prompt))
    assert first.final_output == second.final_output == asyncio.run(Runner.run(agent, prompt)).final_output


def test_a_result_keeps_its_class_and_rules_see_its_json(clerk, shop):
    def lookup() -> Order:
        return ORDER

    agent = clerk(function_tool(lookup), function_tool(shop.refund))
    rule = ToolRule("refund", after="lookup", require="earlier.result.day == '2020-01-02'")
    _, second, _ = twice(lambda: Runner.run(agent, plan(call("lookup"), REFUND)), rule)
    assert (second.new_items[1].output, shop.done) == (ORDER, ["refund a 120"])


def test_a_tool_gets_its_context_and_the_arguments_that_it_would_outside_a_step(clerk):
    def pay(
        context: RunContextWrapper, pin: SecretStr, cents: Annotated[int, AfterValidator(lambda n: n * 100)], day: date
    ):
        return f"{context.context} {pin.get_secret_value()} {cents} {day.year}"

    agent, prompt = clerk(function_tool(pay, strict_mode=False)), plan(call("pay", pin="12", cents=3, day="2020-01-02"))
    _, second, _ = twice(lambda: Runner.run(agent, prompt, context="shop"))
    assert json.loads(second.final_output) == ["shop 12 300 2020"]


def test_arguments_that_are_no_json_or_break_a_schema_are_refused(clerk, plain):
    async def echo(context, text):
        return text

    schema = {"type": "object", "properties": {"n": {"type": "integer"}}}
    prompt = plan({"name": "echo", "arguments": "{n"}, call("echo", n="x"), call("echo", n=1))
    broken, misfit, echoed = told(plain(running(clerk(FunctionTool("echo", "", schema, echo)), prompt)).start("flow"))
    assert "must be an object" in broken and "integer" in misfit and echoed == '{"n": 1}'


def failing(shop, **options):
    async def lookup() -> str:
        shop.done.append("lookup")
        raise KeyError("a")

    return function_tool(lookup, **options)


def test_a_handler_of_errors_runs_once_with_the_real_exception(clerk, shop):
    def explain(context, error):
        shop.done.append("explained")
        return repr(error)

    agent = clerk(failing(shop, failure_error_function=explain))
    _, second, run = twice(lambda: Runner.run(agent, plan(call("lookup"))))
    assert (json.loads(second.final_output), shop.done) == (["KeyError('a')"], ["lookup", "explained"])
    assert run.tasks[1].status == "failed"


def test_the_runs_formatter_words_an_error(clerk, shop):
    agent, config = clerk(failing(shop)), RunConfig(tool_error_formatter=lambda args: f"No {args.error}.")
    _, second, _ = twice(lambda: Runner.run(agent, plan(call("lookup")), run_config=config))
    assert json.loads(second.final_output) == ["No 'a'."]


def test_without_a_handler_an_error_ends_the_step_and_a_retry_runs_the_tool_again(clerk, shop, plain, model):
    agent = clerk(failing(shop, failure_error_function=None))
    _, error, _ = twice(lambda: caught(Runner.run(agent, plan(call("lookup"))), UserError))
    assert (repr(error.__cause__), shop.done) == ("KeyError('a')", ["lookup"])
    rt = plain(running(agent, plan(call("lookup"))))
    assert (rt.retry(rt.start("flow").id).status, len(shop.done), len(model.requests)) == ("failed", 3, 2)


@pytest.mark.parametrize(("on", "times"), [(LookupError, 3), (ConnectionError, 1)])
def test_a_retry_policy_goes_by_the_tools_own_exception(clerk, shop, plain, on, times):
    agent = clerk(failing(shop), options={"tools": {"lookup": {"retry": Retry(3, on=on)}}})
    completed(plain(running(agent, plan(call("lookup")))).start("flow"))
    assert len(shop.done) == times


def test_a_key_in_a_tools_error_is_not_stored(clerk, plain, monkeypatch):
    def fetch() -> str:
        raise PermissionError(f"Bad key {KEY}")

    monkeypatch.setenv("SHOP_KEY", KEY)
    agent = clerk(function_tool(fetch, failure_error_function=lambda _, error: str(error)))
    rt = plain(running(agent, plan(call("fetch"))))
    stored = str([entry.data for entry in rt.history(completed(rt.start("flow")).id)])
    assert "Bad key" in stored and KEY not in stored


async def stall() -> str:
    await asyncio.Event().wait()


@pytest.mark.parametrize("options", [{}, {"timeout_error_function": lambda _, error: f"Slow: {error.tool_name}"}])
def test_the_model_reads_of_a_timeout_as_it_would_outside_a_step(clerk, options):
    agent, prompt = clerk(function_tool(stall, timeout=0.01, **options)), plan(call("stall"))
    _, second, _ = twice(lambda: Runner.run(agent, prompt))
    assert second.final_output == asyncio.run(Runner.run(agent, prompt)).final_output


def test_a_timeout_may_raise_and_leaves_an_unrepeatable_outcome_unknown(clerk, plain):
    agent, prompt = clerk(function_tool(stall, timeout=0.01, timeout_behavior="raise_exception")), plan(call("stall"))
    assert twice(lambda: caught(Runner.run(agent, prompt), ToolTimeoutError))[1].tool_name == "stall"
    assert plain(running(agent, prompt, ToolRule("stall", at_most=1))).start("flow").error.code == "OUTCOME_UNKNOWN"


def test_a_timeout_does_not_run_while_a_person_decides(clerk, shop, plain):
    async def slow() -> str:
        """It keeps the step awake past the refund's timeout."""
        await asyncio.sleep(0.6)
        return "At last."

    async def refund(order: str, amount: int) -> str:
        return shop.refund(order, amount)

    agent = clerk(function_tool(slow), function_tool(refund, timeout=0.5))
    rt = plain(running(agent, plan([call("slow"), REFUND]), ToolRule("refund", by="human")))
    assert told(answer(rt, rt.start("flow"), "approve", {}, ANA)) == ["At last.", "Refunded 120."]


def test_a_function_decides_once_which_calls_need_approval(clerk, shop, plain):
    async def large(context, arguments, call_id):
        shop.done.append("decided")
        return arguments["amount"] > 100

    prompt = plan(call("refund", order="a", amount=5), call("refund", order="a", amount="120"))
    rt = plain(running(clerk(function_tool(shop.refund, needs_approval=large)), prompt))
    run = rt.start("flow")
    assert rt.get(run.pending[0]).context["details"] == {"tool": "refund", "arguments": {"order": "a", "amount": 120}}
    completed(answer(rt, run, "approve", {}, ANA))
    assert shop.done == ["decided", "refund a 5", "decided", "refund a 120"]


SERVER = """
from mcp.server.mcpserver import MCPServer

server = MCPServer("stock")

@server.tool()
def count(item: str) -> str:
    return '{"left": %d}' % {"hat": 3}[item]

@server.tool()
def order(item: str) -> str:
    return "Ordered."

server.run()
"""


def test_mcp_tools_fail_pass_the_rules_and_ask_for_approval(clerk, plain):
    async def connect():
        await server.connect()
        return await release.wait() and await server.cleanup()

    async def work(step):
        if not held:
            held.append(asyncio.create_task(connect()))
        while server.session is None and not held[0].done():
            await asyncio.sleep(0.01)
        step.context["output"] = (await Runner.run(agent, prompt)).final_output
        release.set()
        await held[0]

    parameters = {"command": sys.executable, "args": ["-c", SERVER]}
    server = MCPServerStdio(parameters, client_session_timeout_seconds=60, require_approval={"order": "always"})
    agent, held, release = clerk(mcp_servers=[server]), [], asyncio.Event()
    order = call("order", item="hat")
    prompt = plan(call("count", item="cap"), order, call("count", item="hat"), order)
    rt = plain(flow_of(work, ToolRule("order", after="count", require="earlier.result.left == 3")))
    run = answer(rt, answer(rt, rt.start("flow"), "approve", {}, ANA), "approve", {}, ANA)
    failed, refused, *rest = told(run)
    assert "Error" in failed and "count" in refused and rest == ['{"left": 3}', "Ordered."]
    assert [task.status for task in run.tasks if task.name == "count"] == ["failed", "completed"]
    assert names(run).count("model") == 5
