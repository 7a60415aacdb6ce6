"""Finding and editing the `ToolMessage` in a tool's result, which is a message, a `Command` or a list of those."""

from copy import deepcopy
from typing import Any, Literal

from langchain_core.messages import ToolCall, ToolMessage
from langgraph.types import Command


def as_answer(text: str, call: ToolCall, status: Literal["success", "error"] = "success") -> ToolMessage:
    """A `ToolMessage` with this text, answering the call."""
    return ToolMessage(text, name=call["name"], tool_call_id=call["id"], status=status)


def answer_in(result: Any, call: ToolCall) -> ToolMessage | None:
    """The message in `result` that answers the call. None if a `Command` leaves the answer to another graph."""
    if isinstance(result, Command) and isinstance(result.update, dict):
        return answer_in(result.update.get("messages"), call)
    if isinstance(result, list):
        return next((found for each in result if (found := answer_in(each, call)) is not None), None)
    return result if isinstance(result, ToolMessage) and result.tool_call_id == call["id"] else None


def own_value(result: Any, call: ToolCall) -> Any:
    """What rules and people see of a result: the text, or the blocks if not all of them are text."""
    answer = answer_in(result, call)
    if answer is None:
        return None
    is_text = all(isinstance(each, str) or each.get("type") == "text" for each in answer.content)
    return str(answer.text) if is_text else answer.content


def noted(result: Any, call: ToolCall, note: str | None) -> Any:
    """A copy of the result whose answer starts with the note, if there is one."""
    if note is None:
        return result
    result = deepcopy(result)
    if (answer := answer_in(result, call)) is not None:
        text, blocks = f"{note}\n\n", answer.content
        answer.content = text + blocks if isinstance(blocks, str) else [{"type": "text", "text": text}, *blocks]
    return result
