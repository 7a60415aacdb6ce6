"""Checking a caller's input against a JSON Schema."""

from contextlib import suppress
from functools import cached_property

from jsonschema_rs import ValidationError, Validator

from waystate.config.findings import Findings, Map, where
from waystate.config.literals import check_schema
from waystate.definition.codec import OBJECT
from waystate.definition.compiled import Arguments
from waystate.definition.json_schema import check_fit, validator_of
from waystate.values.strict import Json, clone, plain

CLOSED: Json = {"type": "object", "properties": {}, "additionalProperties": False}


class Input:
    """Validates arguments against an `inputSchema`, and fills in its defaults unless it is `imported`.

    An imported schema's defaults are left to its MCP server, which may treat a missing argument differently.
    """

    def __init__(self, schema: Json, imported: bool = False) -> None:
        self.schema, self._imported = schema, imported

    @cached_property
    def _validator(self) -> Validator | None:
        # Only an imported tool's schema can be unusable here, and its upstream checks the arguments itself.
        with suppress(ValueError):
            if not self._imported:
                return validator_of(self.schema)
            # Servers differ in what they take for a date or an address, so a `format` is theirs to judge.
            return validator_of(_with_nulls(self.schema), formats=False)
        return None

    def accept(self, given: Json) -> Json:
        """Validate the arguments, and return the JSON to store. Raises `WorkError` if they do not fit."""
        value = OBJECT.accept({} if given is None else given)
        if not self._imported:
            _fill(value, self.schema)
        if self._validator is not None and not self._validator.is_valid(value):
            check_fit(self._validator, value)
        return value

    def receive(self, given: Json) -> tuple[Json, Json]:
        """Like `accept`, with the list of unset fields, which for JSON is always empty."""
        return self.accept(given), []

    def decode(self, stored: Json) -> Json:
        """What `step.arguments` shows."""
        return clone(stored)


def arguments_of(owner: Json, findings: Findings) -> Arguments:
    """The validator for the input of a workflow, a transition or a tool."""
    if "inputSchema" not in owner:
        return OBJECT
    written = owner["inputSchema"]
    if not isinstance(written, Map):
        return Input(written, imported=True)
    schema = plain(written)
    check_schema(written, findings)
    try:
        validator_of(schema)
    except ValueError as error:
        node: Json = written
        place = written.place
        with suppress(LookupError, TypeError):
            for key in error.instance_path if isinstance(error, ValidationError) else ():
                place, node = where(node, key), node[key]
        reason = getattr(error, "message", str(error))
        if "retriev" in reason or "meta-schema" in reason:
            reason += ". A remote schema is never fetched: copy it under $defs"
        findings.error(place, f"This inputSchema is not a valid JSON Schema: {reason}.")
    return Input(schema)


def _with_nulls(schema: Json) -> Json:
    """The schema with OpenAPI's `nullable`, which JSON Schema lacks, rewritten as a null type."""
    if isinstance(schema, list):
        return [_with_nulls(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    is_nullable = schema.get("nullable") is True and isinstance(schema.get("type"), str) and schema["type"] != "null"
    inner = {key: _with_nulls(each) for key, each in schema.items()}
    return inner | {"type": [schema["type"], "null"]} if is_nullable else inner


def _fill(value: Json, schema: Json) -> None:
    properties = schema.get("properties") if isinstance(schema, dict) else None
    if isinstance(value, dict) and isinstance(properties, dict):
        for key, inner in properties.items():
            if key not in value and isinstance(inner, dict) and "default" in inner:
                value[key] = clone(inner["default"])
            _fill(value.get(key), inner)
