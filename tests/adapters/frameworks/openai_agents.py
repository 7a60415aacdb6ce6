from contextlib import asynccontextmanager

from agents import Agent, OpenAIChatCompletionsModel, Runner, function_tool
from openai import AsyncOpenAI, InternalServerError

from tests.adapters.frameworks import Reply
from tests.adapters.model import KEY

ModelError = InternalServerError
tool_failure = RuntimeError


def adapter(agent, **options):
    from waystate.openai_agents import durable

    return durable(agent, **options)


def chat(url, model="gpt-4o-mini", headers=None):
    return OpenAIChatCompletionsModel(
        model, AsyncOpenAI(base_url=url, api_key=KEY, default_headers=headers, max_retries=0)
    )


def agent(
    url, tools=(), *, model="gpt-4o-mini", instructions="Help.", output=None, marked=(), durable=True, options=None
):
    bare = Agent(
        name="assistant",
        model=chat(url, model),
        instructions=instructions,
        output_type=output,
        tools=[function_tool(each, needs_approval=each.__name__ in marked) for each in tools],
    )
    return adapter(bare, **options or {}) if durable else bare


@asynccontextmanager
async def with_mcp(url, command, durable=True):
    from agents.mcp import MCPServerStdio

    async with MCPServerStdio(
        {"command": command[0], "args": command[1:]}, client_session_timeout_seconds=60
    ) as server:
        bare = Agent(name="assistant", model=chat(url), mcp_servers=[server])
        yield adapter(bare) if durable else bare


def reply(result):
    return Reply(result.final_output, result.to_input_list(), result.context_wrapper.usage.total_tokens)


async def run(agent, prompt, history=()):
    return reply(await Runner.run(agent, [*history, {"role": "user", "content": prompt}], max_turns=100))


def run_sync(agent, prompt):
    return reply(Runner.run_sync(agent, prompt, max_turns=100))


async def stream(agent, prompt):
    async for event in Runner.run_streamed(agent, prompt).stream_events():
        if event.type == "raw_response_event" and event.data.type == "response.output_text.delta":
            yield event.data.delta
