"""Maps an agent's waits to the step's: approvals to questions, sleeps to timers, external events to messages."""

import asyncio
from collections.abc import Awaitable, Callable
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from pydantic_ai import DeferredToolRequests, DeferredToolResults, ToolCallPart, ToolDenied
from pydantic_ai.durable_exec import ExternalEventError, ExternalEventWaiter

from waystate.agents.adapters.pydantic_ai.digest import of_json
from waystate.agents.adapters.pydantic_ai.operations import running_step
from waystate.values.strict import Json

if TYPE_CHECKING:
    from waystate.engine.step.async_step import AsyncStep

# In seconds. A shorter pause, such as one between retries, is slept in the process so that it needs no worker.
_LONGEST_PAUSE = 60


async def approvals(step: "AsyncStep", requests: DeferredToolRequests) -> DeferredToolResults:
    """Ask a question for each tool call that needs approval. All the questions are open at once."""

    async def ask(call: ToolCallPart) -> bool | ToolDenied:
        details = {"tool": call.tool_name, "arguments": call.args_as_dict()}
        answer = await step.ask_human(f"May the agent call {call.tool_name}?", details=details)
        if answer.approved:
            return True
        assert answer.actor is not None
        return ToolDenied(f"{answer.actor.name} rejected this call{f': {answer.reason}' if answer.reason else '.'}")

    answers = await asyncio.gather(*map(ask, requests.approvals))
    ids = [call.tool_call_id for call in requests.approvals]
    return requests.build_results(approvals=dict(zip(ids, answers, strict=True)))


async def sleep(step: "AsyncStep", seconds: float) -> None:
    """Sleep durably. The length may be random, so it is stored as a call's result and not matched as an argument."""

    async def pause() -> float:
        if seconds > _LONGEST_PAUSE:
            return seconds
        await asyncio.sleep(seconds)
        return 0

    if left := await step.call(pause):
        await step.sleep(left)


class MessageWaiter(ExternalEventWaiter):
    """Waits for an external event as a message to the run, named by the token, with a `payload` or an `error`."""

    async def wait(self, name: str, *, ask: Callable[[str], Awaitable[Any]], timeout: timedelta | None) -> Any:
        async def announce(name: str) -> Json:
            token = f"event-{of_json(running_step().key)}"
            return [token, await ask(token)]

        token, answer = await running_step().call(announce, name, output=Any)
        if answer is not None:
            return answer
        message = await running_step().receive(token, timeout=timeout)
        if message is None:
            raise ExternalEventError(f"No answer came within {timeout}.")
        if "payload" not in message:
            raise ExternalEventError(str(message.get("error", 'The message has neither "payload" nor "error".')))
        return message["payload"]
