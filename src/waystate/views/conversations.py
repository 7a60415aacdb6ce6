"""Recognises chat messages and models' replies in stored contexts, memories and adapters' calls."""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from waystate.values.strict import Json, dumps

_WHO = ("role", "who", "sender", "speaker", "author")
_TEXT = ("content", "text", "message")
_PARTS = {"user-prompt": "user", "system-prompt": "system", "text": "assistant", "thinking": "thinking"}
_KEYS = 100


class Said(NamedTuple):
    """A message. `rest` has whatever else it holds."""

    who: str
    text: str
    rest: dict[str, Json]


class Reply(NamedTuple):
    """What a model wrote, and the name and the arguments of each tool that it asked for."""

    text: str
    requests: list[tuple[str, Json]]


def said_in(item: Json) -> list[Said]:
    """The messages in one item of a list. The result is empty if the item is not a message."""
    match item:
        case {"kind": "request" | "response", "parts": list(parts)} if all(isinstance(part, dict) for part in parts):
            return [_part(part) for part in parts]
        case dict():
            who = next((key for key in _WHO if isinstance(item.get(key), str)), None)
            text = next((key for key in _TEXT if key in item), None)
            if who is not None and text is not None:
                words = _plain(item[text])
                shown = (who,) if words is None else (who, text)
                rest = {key: value for key, value in item.items() if key not in shown and value not in (None, [], {})}
                return [Said(item[who], words or "", rest)]
    return []


def _part(part: dict[str, Json]) -> Said:
    """One part of a message of pydantic-ai."""
    kind, content = str(part.get("part_kind")), part.get("content", part.get("args"))
    who = _PARTS.get(kind) or f"{kind.replace('-', ' ')} {part.get('tool_name') or ''}".strip()
    return Said(who, content if isinstance(content, str) else dumps(content), {})


def _plain(content: Json) -> str | None:
    """The text of a content that has nothing but text."""
    if isinstance(content, list) and all(
        isinstance(each, dict) and isinstance(each.get("text"), str) for each in content
    ):
        return "".join(each["text"] for each in content)
    return content if isinstance(content, str) else None


def conversations_in(values: Json) -> Iterator[tuple[str, list[Json]]]:
    """The fields of a context or a memory that are lists of messages."""
    for name, value in islice(values.items(), _KEYS) if isinstance(values, dict) else ():
        if isinstance(value, list) and value and said_in(value[0]) and said_in(value[-1]):
            yield name, value


def reply_in(output: Json) -> Reply | None:
    """The reply that an adapter has stored as the output of a call, if it is one."""
    match output:
        case {"parts": list(parts)}:  # pydantic-ai
            texts = [part.get("content") for part in _having(parts, "part_kind", "text")]
            calls = [(part.get("tool_name"), part.get("args")) for part in _having(parts, "part_kind", "tool-call")]
        case {"fields": {"content": content, "tool_calls": list(asked)}}:  # LangChain
            texts = (
                [content]
                if isinstance(content, str)
                else [each.get("text") for each in _having(content, "type", "text")]
            )
            calls = [(each.get("name"), each.get("args")) for each in _having(asked, "type", "tool_call")]
        case {"output": list(items), "usage": _}:  # OpenAI Agents
            contents = (item.get("content") for item in _having(items, "type", "message"))
            texts = [each.get("text") for content in contents for each in _having(content, "type", "output_text")]
            calls = [(item.get("name"), item.get("arguments")) for item in _having(items, "type", "function_call")]
        case _:
            return None
    return Reply("".join(text for text in texts if isinstance(text, str)), [(str(name), args) for name, args in calls])


def _having(items: Json, key: str, value: str) -> list[dict[str, Json]]:
    return (
        [each for each in items if isinstance(each, dict) and each.get(key) == value] if isinstance(items, list) else []
    )
