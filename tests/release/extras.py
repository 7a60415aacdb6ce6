"""Tries what each extra is for, in an environment that may lack it. It prints what came of each, as JSON.

test_install.py runs this file with the Python of a clean install, so it imports nothing from the tests.
The environment names the servers: OPENAI_BASE_URL, DATABASE_URL and TEMPORAL_ADDRESS.
"""

import json
import os
from importlib import import_module
from uuid import uuid4

from waystate import Runtime, ToolRule, WaystateError, Workflow

PROMPT = "Order A-17 arrived broken. Please refund it."


def look_up_order(order: str) -> str:
    """An order's total."""
    return "120"


def refund(order: str) -> str:
    """Pay an order back."""
    return "refunded"


def flow_of(function, rules=()):
    flow = Workflow("flow", rules=rules)
    flow.step(to="done", name="work")(function)
    flow.state("done", terminal=True)
    return flow


def finished(function, rules=(), store=":memory:"):
    """The completed run of a workflow whose only step is `function`."""
    with Runtime(store, [flow_of(function, rules)]) as rt:
        run = rt.start("flow")
    if run.error is not None:
        raise WaystateError(run.error.code, run.error.message)
    assert run.status == "completed", run
    return run


def governed(function):
    """The agent in `function` refunds too early, looks the order up, and refunds again. CEL comes with its extra."""
    run = finished(function, [ToolRule("refund", after="look_up_order", require="arguments.order == 'A-17'")])
    tools = [(task.name, task.status) for task in run.tasks if task.name in ("refund", "look_up_order")]
    assert tools == [("refund", "failed"), ("look_up_order", "completed"), ("refund", "completed")], run.tasks


def cel():
    def work(step):
        step.context["said"] = step.tool(refund, {"order": "A-17"})

    assert finished(work, [ToolRule("refund", require="arguments.order == 'A-17'")]).context == {"said": "refunded"}


def ask():
    from waystate.llm import ask

    def work(step):
        step.context["said"] = ask(step, "openai-chat:gpt-5.4-mini", "Hello.")

    run = finished(work)
    assert (run.context, run.spent > 0) == ({"said": "Hello!"}, True), run


def pydantic_ai():
    durability = import_module("waystate.pydantic_ai").WaystateDurability()
    from pydantic_ai import Agent

    agent = Agent("openai-chat:gpt-5.4-mini", tools=[look_up_order, refund], capabilities=[durability])

    async def work(step):
        await agent.run(PROMPT)

    governed(work)


def langchain():
    middleware = import_module("waystate.langchain").WaystateMiddleware()
    from langchain.agents import create_agent
    from langchain_core.language_models.fake_chat_models import FakeMessagesListChatModel
    from langchain_core.messages import AIMessage

    class Scripted(FakeMessagesListChatModel):  # The extra brings no provider's package.
        def bind_tools(self, tools, **options):
            return self

    names = enumerate(["refund", "look_up_order", "refund"])
    asks = [AIMessage("", tool_calls=[{"id": str(n), "name": name, "args": {"order": "A-17"}}]) for n, name in names]
    model = Scripted(responses=[*asks, AIMessage("Done.")])
    agent = create_agent(model, tools=[look_up_order, refund], middleware=[middleware])

    def work(step):
        agent.invoke({"messages": [("user", PROMPT)]})

    governed(work)


def openai_agents():
    durable = import_module("waystate.openai_agents").durable
    from agents import Agent, OpenAIChatCompletionsModel, Runner, function_tool
    from openai import AsyncOpenAI

    model = OpenAIChatCompletionsModel("gpt-5.4-mini", AsyncOpenAI())
    agent = Agent("clerk", model=model, tools=[function_tool(look_up_order), function_tool(refund)])

    async def work(step):
        await Runner.run(durable(agent), PROMPT)

    governed(work)


def otel():
    from waystate import otel

    otel.instrument()
    from opentelemetry.trace import NoOpTracer, NoOpTracerProvider

    names = []

    class Tracer(NoOpTracer):  # The extra brings the API, and no SDK.
        def start_span(self, name, *arguments, **options):
            names.append(name)
            return super().start_span(name, *arguments, **options)

    class Provider(NoOpTracerProvider):
        def get_tracer(self, *arguments, **options):
            return Tracer()

    otel.instrument(Provider())
    finished(lambda step: None)
    otel.uninstrument()
    assert any("work" in name for name in names), names


def postgres():
    run = finished(lambda step: step.context.update(n=1), store=os.environ["DATABASE_URL"])
    with Runtime(os.environ["DATABASE_URL"]) as rt:
        assert rt.get(run.id).context == {"n": 1}


def temporal():
    queue = f"temporal://{os.environ['TEMPORAL_ADDRESS']}/{uuid4().hex}"
    with Runtime("dispatched.db", [flow_of(lambda step: None)], dispatch=queue) as rt:
        run = rt.start("flow", wait=False)
        rt.work(until_idle=True)
        assert rt.get(run.id).status == "completed"


def outcome(feature):
    try:
        feature()
    except WaystateError as error:
        return f"{error.code}: {error.message}"
    return "works"


if __name__ == "__main__":
    features = (cel, ask, pydantic_ai, langchain, openai_agents, otel, postgres, temporal)
    print(json.dumps({feature.__name__: outcome(feature) for feature in features}))
