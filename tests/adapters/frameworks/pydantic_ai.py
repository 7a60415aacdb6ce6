from contextlib import asynccontextmanager

from openai import AsyncOpenAI
from pydantic_ai import Agent, ModelHTTPError, ModelMessagesTypeAdapter, ModelRetry, Tool
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from tests.adapters.frameworks import Reply
from tests.adapters.model import KEY

ModelError = ModelHTTPError
tool_failure = ModelRetry


def adapter(**options):
    from waystate.pydantic_ai import WaystateDurability

    return WaystateDurability(**options)


def chat(url, model="gpt-4o-mini", headers=None):
    client = AsyncOpenAI(base_url=url, api_key=KEY, default_headers=headers, max_retries=0)
    return OpenAIChatModel(model, provider=OpenAIProvider(openai_client=client))


def agent(
    url, tools=(), *, model="gpt-4o-mini", instructions="Help.", output=None, marked=(), durable=True, options=None
):
    return Agent(
        chat(url, model),
        name="assistant",
        instructions=instructions,
        output_type=output or str,
        tools=[Tool(each, requires_approval=each.__name__ in marked) for each in tools],
        capabilities=[adapter(**options or {})] if durable else [],
    )


@asynccontextmanager
async def with_mcp(url, command, durable=True):
    from fastmcp.client.transports import StdioTransport
    from pydantic_ai.mcp import MCPToolset

    server = MCPToolset(StdioTransport(command[0], command[1:], keep_alive=False), id="server")
    async with server:
        yield Agent(chat(url), name="assistant", toolsets=[server], capabilities=[adapter()] if durable else [])


def reply(result):
    history = ModelMessagesTypeAdapter.dump_python(result.all_messages(), mode="json")
    return Reply(result.output, history, result.usage.total_tokens)


async def run(agent, prompt, history=()):
    return reply(await agent.run(prompt, message_history=ModelMessagesTypeAdapter.validate_python(list(history))))


def run_sync(agent, prompt):
    return reply(agent.run_sync(prompt))


async def stream(agent, prompt):
    async with agent.run_stream(prompt) as result:
        async for piece in result.stream_text(delta=True, debounce_by=None):
            yield piece
