"""Extracts tool calls and their results from messages in OpenAI's and Anthropic's formats."""

import json
from collections.abc import Iterator
from typing import NamedTuple

from waystate.recordings.stream import why_unreadable
from waystate.values.strict import Json

# The type suffixes of the items in OpenAI's Responses API that appear among messages but have no role.
_ITEMS = ("_call", "_output", "reasoning", "item_reference", "compaction", "_list_tools", "_request", "_response")


class Call(NamedTuple):
    """A call that a model asked for. `number` counts from 1, and `problem` says why its arguments cannot be read."""

    number: int
    id: str | None
    tool: str
    arguments: Json
    problem: str | None


class Answer(NamedTuple):
    """How a call ended. If `is_error`, the content is what the tool raised."""

    call: Call
    content: Json
    is_error: bool


class Misshapen(Exception):
    """A message is in neither format. The text completes a sentence that starts with "The message"."""


class _Request(NamedTuple):
    id: Json
    tool: Json
    arguments: Json
    problem: str | None = None


class _Reply(NamedTuple):
    id: Json
    content: Json
    is_error: bool = False


class Transcript:
    """A conversation's calls and answers, as `events` in order. `strays` counts the answers that match no call.

    Ids may repeat. An answer belongs to the first open call with its id in the latest message that has one.
    """

    def __init__(self) -> None:
        self.events: list[Call | Answer] = []
        self.strays = self._calls = 0
        # For each id, the open calls of each message that has any.
        self._open: dict[str | None, list[list[Call]]] = {}

    def add(self, message: Json) -> None:
        """Add the next message. If it raises `Misshapen`, nothing of the message is added."""
        made: dict[str | None, list[Call]] = {}
        for part in list(_parts(message)):
            id = id_from(part.id)
            if isinstance(part, _Reply):
                self._answer(self._open.get(id, []), part)
                continue
            self._calls += 1
            call = Call(self._calls, id, part.tool if isinstance(part.tool, str) else "", part.arguments, part.problem)
            self.events.append(call)
            if not made.setdefault(id, []):
                self._open.setdefault(id, []).append(made[id])
            made[id].append(call)

    def _answer(self, waiting: list[list[Call]], reply: _Reply) -> None:
        if not waiting:
            self.strays += 1
            return
        self.events.append(Answer(waiting[-1].pop(0), _joined(reply.content), reply.is_error))
        if not waiting[-1]:
            waiting.pop()


def is_message(value: Json) -> bool:
    """Whether it is one message, and not a conversation."""
    if not isinstance(value, dict) or "messages" in value:
        return False
    return isinstance(value.get("role"), str) or str(value.get("type")).endswith(_ITEMS)


def id_from(value: Json) -> str | None:
    """The id of a call or a conversation, as text."""
    return str(value) if type(value) in (str, int) else None


def _parts(message: Json) -> Iterator[_Request | _Reply]:
    if not is_message(message):
        raise Misshapen('has no "role"')
    match message:
        case {"type": "function_call"}:
            yield _function(message.get("call_id"), message)
        case {"type": "custom_tool_call"}:
            yield _Request(message.get("call_id"), message.get("name"), {"input": message.get("input")})
        # Such as a shell's. Those that the provider runs itself have no `call_id`.
        case {"type": str(kind), "call_id": id} if kind.endswith("_call"):
            yield _Request(id, kind.removesuffix("_call"), message.get("action", message.get("operation", {})))
        case {"type": str(kind)} if kind.endswith("_call_output"):
            yield _Reply(message.get("call_id", message.get("id")), message.get("output"))
        case {"role": "tool" | "function"}:
            yield _Reply(message.get("tool_call_id"), message.get("content"))
        case _:
            yield from _blocks(message.get("content"))
            yield from _tool_calls(message.get("tool_calls") or [])
            if legacy := message.get("function_call"):
                yield _function(None, legacy)


def _blocks(content: Json) -> Iterator[_Request | _Reply]:
    """The calls and results in Anthropic's content blocks. Server tools are skipped, since no rule would see them."""
    for block in content if isinstance(content, list) else [content]:
        match block:
            case {"type": "tool_use"}:
                yield _Request(block.get("id"), block.get("name"), block.get("input"))
            case {"type": "tool_result"}:
                yield _Reply(block.get("tool_use_id"), block.get("content"), bool(block.get("is_error")))


def _tool_calls(calls: Json) -> Iterator[_Request]:
    if not isinstance(calls, list):
        raise Misshapen('has "tool_calls" that are not a list')
    for call in calls:
        match call:
            case {"custom": dict(custom)}:
                yield _Request(call.get("id"), custom.get("name"), {"input": custom.get("input")})
            case {"function": function}:
                yield _function(call.get("id"), function)
            case _:
                raise Misshapen('has a call with no "function"')


def _function(id: Json, function: Json) -> _Request:
    if not isinstance(function, dict):
        raise Misshapen("has a call whose function is not an object")
    tool, arguments = function.get("name"), function.get("arguments")
    try:
        return _Request(id, tool, json.loads(arguments or "{}") if isinstance(arguments, str) else arguments)
    except (ValueError, RecursionError) as error:
        return _Request(id, tool, None, f"The text of its arguments {why_unreadable(error)}.")


def _joined(content: Json) -> Json:
    """Content that has only text blocks becomes their text, one per line."""
    if isinstance(content, list) and content and all(map(_is_text, content)):
        return "\n".join(block["text"] for block in content)
    return content


def _is_text(block: Json) -> bool:
    return isinstance(block, dict) and block.get("type") in ("text", "input_text") and type(block.get("text")) is str
