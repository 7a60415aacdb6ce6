"""The data that a tool rule's condition sees. `Facts` share their JSON with the run, and `ToolCall` copies it."""

import json
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, NamedTuple

from waystate.definition.actor import Actor
from waystate.definition.codec import Codec, jsonable
from waystate.values.strict import Json, clone


class Past(NamedTuple):
    """A call that succeeded. Its result is as stored, so JSON text is still text."""

    tool: str
    arguments: Json
    result: Json


class Facts(NamedTuple):
    """A tool call, and what is known when it is judged. `result` and `error` are set only for `failed`."""

    tool: str
    arguments: Json
    now: float
    earlier: Past | None
    context: Json
    codec: Codec
    latest: Callable[[str, Json], Past | None]
    actor: Actor
    deps: Any
    result: Json = None
    error: str | None = None


def parsed(result: Json) -> Json:
    """The value of a result that is JSON text. Any other result is given back as it is, uncopied."""
    if not isinstance(result, str):
        return result
    try:
        return json.loads(result, parse_constant=_not_json)
    except json.JSONDecodeError:
        return result


def _not_json(word: str) -> None:
    raise json.JSONDecodeError("JSON has no such number", word, 0)


class ToolCall:
    """The argument of a `ToolRule`'s Python condition: the tool call to judge.

    Its arguments, result and context are copies, so changing them has no effect. `earlier` and `latest` return past
    calls. On those, only `tool`, `arguments` and `result` describe the past call.
    """

    def __init__(self, facts: Facts) -> None:
        self._facts = facts

    def __repr__(self) -> str:
        return f"ToolCall({self.tool!r})"

    @property
    def tool(self) -> str:
        """The tool's name."""
        return self._facts.tool

    @cached_property
    def arguments(self) -> Any:
        """Its arguments by name, as JSON."""
        return clone(self._facts.arguments)

    @cached_property
    def earlier(self) -> "ToolCall | None":
        """The call that satisfies the rule's `after`, with its `tool`, `arguments` and `result`."""
        return self._view(self._facts.earlier)

    @cached_property
    def context(self) -> Any:
        """The run's context, as last committed."""
        return self._facts.codec.decode(self._facts.context)

    @property
    def now(self) -> datetime:
        """The runtime's time, in UTC."""
        return datetime.fromtimestamp(self._facts.now, UTC)

    @property
    def actor(self) -> Actor:
        """Who makes the call."""
        return self._facts.actor

    @property
    def deps(self) -> Any:
        """The runtime's `deps`."""
        return self._facts.deps

    @cached_property
    def result(self) -> Any:
        """What the tool returned, with JSON text parsed. It is set in a `failed` condition, and on a past call."""
        return clone(parsed(self._facts.result))

    @property
    def error(self) -> str | None:
        """In a `failed` condition, the message of the exception that the tool raised. Otherwise None."""
        return self._facts.error

    def latest(self, pattern: str, arguments: Mapping[str, Any] | None = None) -> "ToolCall | None":
        """The latest successful call of a tool that matches `pattern`, and that had those arguments."""
        return self._view(find_latest(self._facts, pattern, {} if arguments is None else arguments))

    def _view(self, past: Past | None) -> "ToolCall | None":
        return None if past is None else ToolCall(self._facts._replace(**past._asdict(), earlier=None, error=None))


def find_latest(facts: Facts, pattern: object, arguments: object) -> Past | None:
    """Check the arguments that a condition passed to `latest`, and look up the call."""
    if not isinstance(pattern, str) or not isinstance(arguments, Mapping):
        raise TypeError("latest takes a tool's name or pattern, and a map of arguments")
    return facts.latest(pattern, jsonable(dict(arguments)))
