"""The digests by which a replay recognises a request. They cover content, but not instructions, ids or times."""

from collections.abc import Mapping, Sequence
from dataclasses import fields, is_dataclass
from datetime import datetime, timedelta
from hashlib import blake2b
from itertools import compress, count
from operator import is_not
from typing import Any

from pydantic import BaseModel
from pydantic_ai import ModelMessage, ModelRequest, ModelResponse, ToolDefinition
from pydantic_ai.durable_exec import ModelRequestContextProjection
from pydantic_core import to_json

_SAID = {"user-prompt", "text", "tool-return", "tool-call"}


class Digest:
    """The running digest of one agent run's conversation. Each message is hashed once, however often it is sent."""

    def __init__(self, agent_name: str) -> None:
        self._messages: list[ModelMessage] = []
        # The digests of no message, of the first, of the first two, and so on.
        self._digests = [of_json(agent_name)]

    @property
    def latest(self) -> str:
        """The digest of the last request."""
        return self._digests[-1]

    def of(self, messages: Sequence[ModelMessage]) -> str:
        """The digest of these messages. It depends only on their content, and not on which were seen before."""
        changed = compress(count(), map(is_not, messages, self._messages))
        same = next(changed, min(len(messages), len(self._messages)))
        del self._digests[same + 1 :]
        self._messages = list(messages)
        for message in messages[same:]:
            digest = self.latest
            for part in _said(message):
                digest = of_json([digest, part])
            self._digests.append(digest)
        return self.latest


def of_arguments(arguments: object) -> str:
    """A digest of the arguments of a capability's operation, which may hold messages and times."""
    return of_json(_steady(arguments))


def of_json(value: object) -> str:
    """A digest of anything that pydantic can serialize."""
    text = to_json(value, bytes_mode="base64", fallback=lambda other: type(other).__name__)
    return blake2b(text, digest_size=12).hexdigest()


def _said(message: ModelMessage) -> list[Any]:
    parts: list[Any] = [part for part in message.parts if part.part_kind in _SAID]
    return [
        (part.part_kind, getattr(part, "tool_name", None), part.args if part.part_kind == "tool-call" else part.content)
        for part in parts
    ]


def _steady(value: Any) -> Any:
    match value:
        case ModelRequest() | ModelResponse():
            return _said(value)
        case ModelRequestContextProjection():
            return _steady(value.messages)
        case ToolDefinition():
            return value.name
        case datetime() | timedelta():
            return None
        case Mapping():
            return [(str(key), _steady(each)) for key, each in value.items()]
        case list() | tuple():
            return [_steady(each) for each in value]
        case set() | frozenset():
            return sorted(map(of_arguments, value))
        case BaseModel():
            return _steady(dict(value))
    if is_dataclass(value):
        return [_steady(getattr(value, each.name, None)) for each in fields(value)]
    return value
