"""What an agent waits for, as a step does: a person's approval, a time, and an event from outside."""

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
    from waystate.engine.step.step import AsyncStep

# A pause between two tries of a request should need no worker to end it.
_LONGEST_PAUSE = 60


async def approvals(step: "AsyncStep", requests: DeferredToolRequests) -> DeferredToolResults:
    """Each call that needs approval is a question, and all are open at once."""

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
    """Its length may be random, so it is the result of a call and no argument."""

    async def pause() -> float:
        if seconds > _LONGEST_PAUSE:
            return seconds
        await asyncio.sleep(seconds)
        return 0

    if left := await step.call(pause):
        await step.sleep(left)


class MessageWaiter(ExternalEventWaiter):
    """The token is the name of a message to the run, whose arguments are a `payload` or an `error`."""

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
