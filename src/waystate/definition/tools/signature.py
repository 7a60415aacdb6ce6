"""Validating a tool's arguments by its signature, so that rules, people and the tool all get one value."""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from inspect import Parameter
from typing import Any

from waystate.definition.codec import ANY, Codec
from waystate.definition.work import Work
from waystate.values.errors import WorkError
from waystate.values.strict import Json
from waystate.values.suggestions import suggest

_JSON_TYPES = {bool: "boolean", int: "number", float: "number", str: "string", list: "array", dict: "object"}


class Signature:
    """The parameters that a tool takes by name. Without a function, it takes any."""

    def __init__(self, function: Callable[..., Any] | None = None) -> None:
        self._codecs: dict[str, Codec] = {}
        self._defaults: dict[str, Any] = {}
        self._rest: Codec | None = ANY
        self._bound: set[str] = set()
        if function is None:
            return
        work = Work("", function)
        try:
            parameters = work.signature.parameters
        except ValueError:  # A built-in without a signature.
            return
        self._rest, bound = None, getattr(function, "keywords", ())
        for name, each in parameters.items():
            if each.kind is Parameter.VAR_KEYWORD:
                self._rest = work.codec(each.annotation)
            # What a `partial` has bound is not the model's to give.
            elif each.kind in (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY) and name not in bound:
                self._codecs[name] = work.codec(each.annotation)
                if each.default is not Parameter.empty:
                    self._defaults[name] = each.default
        self._bound = set(bound)
        for codec in self._codecs.values():
            codec.validators  # noqa: B018  (It raises now, if pydantic cannot use the type.)

    def accept(self, given: Json) -> Json:
        """The arguments as JSON, coerced and with their defaults, or a `WorkError` that names what is wrong."""
        arguments = self.accept_some(given)
        if missing := [name for name in self._codecs if name not in given and name not in self._defaults]:
            raise _violation(f"It needs the argument {missing[0]!r}.")
        return arguments | {name: value for name, value in self._stored_defaults.items() if name not in given}

    def accept_some(self, given: Json) -> Json:
        """As `accept`, for those that are given."""
        arguments = {}
        for name, value in given.items():
            codec = self._codecs.get(name) or (None if name in self._bound else self._rest)
            if codec is None:
                raise _violation(f"It takes no argument {name!r:.100}.{suggest(name, self._codecs)}")
            try:
                arguments[name] = codec.coerce(value)
            except WorkError as error:
                raise _violation(f"In {name!r:.100}, {error.message}") from None
        return arguments

    @cached_property
    def _stored_defaults(self) -> Json:
        """One that is no JSON of its type, such as a sentinel, is left to the function."""
        stored = {}
        for name, default in self._defaults.items():
            with suppress(WorkError):
                stored[name] = self._codecs[name].encode(default)
        return stored

    def typed(self, arguments: Json) -> dict[str, Any]:
        """What the function is called with."""
        return {name: (self._codecs.get(name) or self._rest or ANY).decode(each) for name, each in arguments.items()}

    def form(self, names: tuple[str, ...], arguments: Json) -> Json:
        """The JSON Schema of an edit. Where an argument has no declared type, it keeps that of its value."""
        properties: Json = {}
        definitions: Json = {}
        for name in names:
            codec, kind = self._codecs.get(name, ANY), _JSON_TYPES.get(type(arguments.get(name)))
            properties[name] = {"type": kind} if kind else {}
            if not codec.untyped:
                from pydantic import PydanticUserError, TypeAdapter

                with suppress(PydanticUserError):  # Some valid types have no schema.
                    properties[name] = TypeAdapter(codec.annotation).json_schema()
                    definitions |= properties[name].pop("$defs", {})
        form = {"type": "object", "properties": properties, "additionalProperties": False}
        return form | ({"$defs": definitions} if definitions else {})


def _violation(message: str) -> WorkError:
    return WorkError("INPUT_SCHEMA_VIOLATION", message)


UNKNOWN = Signature()
