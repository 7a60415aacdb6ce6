"""A pydantic-ai agent whose model takes no time, and the timing of it with and without a durable engine."""

import statistics
import time

import pydantic_ai
from pydantic_ai import Agent, ModelResponse, TextPart, Tool, ToolCallPart, UsageLimits
from pydantic_ai.models.function import FunctionModel

pydantic_ai.BANNER_ENABLED = False

PAIRS = 7


async def look_up(order: int) -> str:
    return f"Order {order} has been shipped."


async def reply(messages, _):
    made, wanted = len(messages) // 2, int(messages[0].parts[-1].content)
    return ModelResponse([ToolCallPart("look_up", {"order": made}) if made < wanted else TextPart("Done.")])


def agent_with(*capabilities, tool=look_up):
    return Agent(FunctionModel(reply), name="clerk", tools=[Tool(tool, name="look_up")], capabilities=capabilities)


async def converse(agent, calls):
    result = await agent.run(str(calls), usage_limits=UsageLimits(request_limit=None))
    assert (result.output, result.usage.tool_calls) == ("Done.", calls)


async def compared(durably, calls):
    """The seconds of a tool call without an engine, and those that `durably(calls)` adds. The two take turns."""
    agent, pairs = agent_with(), []
    for _ in range(1 + PAIRS):
        began = time.perf_counter()
        await converse(agent, calls)
        between = time.perf_counter()
        await durably(calls)
        pairs.append(((between - began) / calls, (time.perf_counter() - between) / calls))
    plain, durable = (statistics.median(each) for each in zip(*pairs[1:], strict=True))
    return {"plain": plain, "added": durable - plain}
