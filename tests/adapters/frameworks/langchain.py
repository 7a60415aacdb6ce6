from contextlib import asynccontextmanager

from langchain.agents import create_agent
from langchain_core.messages import AIMessage, HumanMessage, messages_from_dict, messages_to_dict
from langchain_core.tools import ToolException, tool
from langchain_openai import ChatOpenAI
from openai import InternalServerError

from tests.adapters.frameworks import Reply
from tests.adapters.model import KEY
from waystate.langchain import HumanInTheLoopMiddleware, WaystateMiddleware

ModelError = InternalServerError
tool_failure = ToolException


def chat(url, model="gpt-4o-mini", headers=None):
    return ChatOpenAI(
        model=model, base_url=url, api_key=KEY, default_headers=headers, max_retries=0, use_responses_api=False
    )


def agent(
    url, tools=(), *, model="gpt-4o-mini", instructions="Help.", output=None, marked=(), durable=True, options=None
):
    tools = [tool(each, description=each.__name__) for each in tools]
    for each in tools:
        each.handle_tool_error = True
    middleware = [WaystateMiddleware(**options or {})] if durable else []
    if marked:
        middleware.insert(0, HumanInTheLoopMiddleware(dict.fromkeys(marked, True)))
    return create_agent(
        chat(url, model), tools, system_prompt=instructions, response_format=output, middleware=middleware
    )


@asynccontextmanager
async def with_mcp(url, command, durable=True):
    from fastmcp.client.transports import StdioTransport
    from langchain.mcp import MCPAdapter

    async with MCPAdapter(StdioTransport(command[0], command[1:], keep_alive=False)) as server:
        yield create_agent(chat(url), await server.list_tools(), middleware=[WaystateMiddleware()] if durable else [])


def asking(prompt, history=()):
    return {"messages": [*messages_from_dict(list(history)), HumanMessage(prompt)]}


def reply(state):
    messages = state["messages"]
    tokens = sum(each.usage_metadata["total_tokens"] for each in messages if isinstance(each, AIMessage))
    return Reply(state.get("structured_response") or str(messages[-1].text), messages_to_dict(messages), tokens)


async def run(agent, prompt, history=()):
    return reply(await agent.ainvoke(asking(prompt, history)))


def run_sync(agent, prompt):
    return reply(agent.invoke(asking(prompt)))


async def stream(agent, prompt):
    async for message, _ in agent.astream(asking(prompt), stream_mode="messages"):
        if isinstance(message, AIMessage) and message.text:
            yield str(message.text)
