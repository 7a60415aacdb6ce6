"""Validating a tool's arguments by its signature, so that rules, people and the tool all get one value."""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from inspect import Parameter
from typing import Any, TypeVar

from waystate.definition.codec import ANY, OBJECT, Codec
from waystate.definition.json_schema import check_fit, validator_of
from waystate.definition.work import Work
from waystate.values.errors import WorkError
from waystate.values.strict import Json, clone, printable
from waystate.values.suggestions import suggest

Function = TypeVar("Function", bound=Callable[..., Any])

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
        arguments = self._accept_some(given)
        if missing := [name for name in self._codecs if name not in given and name not in self._defaults]:
            raise _violation(f"It needs the argument {missing[0]!r}.")
        return arguments | {name: value for name, value in self._stored_defaults.items() if name not in given}

    def edited(self, asked: Json, edits: Json) -> Json:
        """Arguments that were accepted, with a person's edits, or a `WorkError` if those do not fit."""
        return asked | self._accept_some(edits)

    def _accept_some(self, given: Json) -> Json:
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
        """The defaults as JSON. One that cannot be stored, such as a sentinel, is left for the function to apply."""
        stored = {}
        for name, default in self._defaults.items():
            with suppress(WorkError):
                stored[name] = self._codecs[name].encode(default)
        return stored

    def typed(self, arguments: Json) -> dict[str, Any]:
        """Decode JSON arguments to the values that the function is called with."""
        return {name: (self._codecs.get(name) or self._rest or ANY).decode(each) for name, each in arguments.items()}

    def form(self, names: tuple[str, ...], arguments: Json) -> Json:
        """The JSON Schema for an approver's edit of `names`. An argument with no declared type keeps its value's."""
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


class SchemaSignature(Signature):
    """The signature of a tool that is described by a JSON Schema.

    `validate` is the framework's own check, which returns the coerced JSON or raises. Without it, the arguments must
    match the schema and are not coerced.
    """

    def __init__(self, schema: Json, validate: Callable[[Json], Json] | None = None) -> None:
        super().__init__()
        self._schema, self._validate = schema, validate

    @cached_property
    def _validator(self) -> Any:
        return validator_of(self._schema)

    def accept(self, given: Json) -> Json:
        try:
            if self._validate is not None:
                return OBJECT.accept(self._validate(clone(given)))
            check_fit(self._validator, given)
        except Exception as error:  # A validator is the user's code, and a schema may be a stranger's.
            raise _violation(printable(str(error))) from None
        return given

    def edited(self, asked: Json, edits: Json) -> Json:
        accepted = self.accept(asked | edits) if edits else {}
        return asked | {name: accepted[name] for name in edits if name in accepted}

    def form(self, names: tuple[str, ...], arguments: Json) -> Json:
        form, declared = super().form(names, arguments), self._schema.get("properties", {})
        form["properties"] |= {name: declared[name] for name in names if declared.get(name)}
        return form | {key: self._schema[key] for key in ("$defs", "definitions") if names and key in self._schema}


def with_signature(function: Function, signature: Signature) -> Function:
    """Attach a signature to a tool whose function takes only `**arguments`."""
    vars(function)["tool_signature"] = signature
    return function


def given_signature(function: object) -> Signature | None:
    """The signature that `with_signature` attached to a function, if any."""
    return getattr(function, "__dict__", {}).get("tool_signature")


def _violation(message: str) -> WorkError:
    return WorkError("INPUT_SCHEMA_VIOLATION", message)


UNKNOWN = Signature()
