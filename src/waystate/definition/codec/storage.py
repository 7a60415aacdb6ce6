"""pydantic's validator and serialiser for one type, changed where its own would lose something."""

from base64 import b64decode, b64encode
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Any

from pydantic import TypeAdapter, ValidationError, create_model
from pydantic_core import SchemaSerializer, SchemaValidator, core_schema, to_json

from waystate.definition.codec import messages, validators
from waystate.definition.codec.records import with_lists
from waystate.definition.codec.schemas import Schema, all_in, definitions_of, rewritten
from waystate.definition.codec.validators import EXCUSE, Complaint
from waystate.values.size import respells
from waystate.values.strict import Json, clone

# The one key of the object that stands for bytes which are not text.
_BINARY = "$base64"


class Storage:
    """Validates and serialises values of one type with pydantic.

    Each value is wrapped in a list, since pydantic lets any type inside a list take the enclosing model's `config`.
    If `loose`, a typed dict keeps the keys that it does not declare.
    """

    def __init__(self, annotation: Any, config: Any = None, loose: bool = False) -> None:
        self._config = {key: value for key, value in (config or {}).items() if key != "title"}
        adapter = TypeAdapter(list[annotation], config=self._config or None)  # type: ignore[arg-type]
        adapter.rebuild()
        declared: Schema = dict(adapter.core_schema)
        self._loose, self._definitions = loose, definitions_of(declared)
        self.respells = respells(declared)
        self._is_changed = self._may_hold_iterators = False
        self.schema = rewritten(declared, self._lossless)
        self._has_replies = any(map(messages.is_reply, (each.get("cls") for each in all_in(self.schema))))
        self._functions = rewritten(self.schema, validators.as_function)
        parts = all_in(self._functions)
        names = {*filter(None, map(validators.name_of, parts))}
        if any(map(validators.tidies_by_itself, (self._config, *parts))):
            names.add("tidying")
        # The names of the validators in it.
        self.validators = frozenset(names)
        self.validator: Any = self._validator(self.schema) if self._is_changed else adapter.validator
        self._serializer = adapter.serializer
        if self.validators:
            self._serializer = self._serializer_of(rewritten(self.schema, _sorted_sets))
        elif self._is_changed:
            self._serializer = self._serializer_of(self.schema)

    def _lossless(self, schema: Schema) -> Schema:
        new = messages.whole(schema, self._definitions, Storage)
        if schema["type"] == "generator":  # pydantic would give an iterator, which is empty once it has been read.
            new = {key: value for key, value in schema.items() if key != "serialization"} | {"type": "list"}
        elif schema["type"] == "bytes":
            new = _any_bytes(schema)
        elif new is schema and schema["type"] == "typed-dict" and self._loose:
            new = schema if schema.get("extra_behavior") == "forbid" else schema | {"extra_behavior": "allow"}
        self._is_changed = self._is_changed or new is not schema
        self._may_hold_iterators = self._may_hold_iterators or schema["type"] == "generator"
        return new

    @cached_property
    def _core_config(self) -> Any:
        holder: Any = create_model("Holder", __config__=self._config)  # type: ignore[call-overload]
        holder.model_rebuild()
        return holder.__pydantic_core_schema__["config"]

    def _validator(self, schema: Schema) -> SchemaValidator:
        # A model's own, prebuilt validator would take the place of what was changed inside it.
        return SchemaValidator(schema, self._core_config, _use_prebuilt=False)

    def _serializer_of(self, schema: Schema) -> SchemaSerializer:
        return SchemaSerializer(schema, self._core_config, _use_prebuilt=False)

    def _variant(self, rule: Callable[[Schema], Schema], tidies: bool) -> SchemaValidator:
        schema = rewritten(rewritten(self._functions, messages.unchecked), rule)
        config: Any = self._core_config if tidies else validators.untidying(self._core_config)
        return SchemaValidator(schema, config, _use_prebuilt=False)

    @cached_property
    def _unchecked(self) -> SchemaValidator:
        return self._validator(rewritten(self.schema, messages.unchecked))

    @cached_property
    def _excusing(self) -> SchemaValidator:
        return self._variant(validators.excusing, tidies=True)

    @cached_property
    def _as_stored(self) -> SchemaValidator:
        return self._variant(validators.as_stored, tidies=False)

    @cached_property
    def _by_type(self) -> SchemaValidator:
        return self._variant(validators.by_type, tidies=False)

    def own_validators(self, model: Any) -> tuple[SchemaValidator, SchemaValidator]:
        """For a model whose fields are known to be valid: all of its own validators, and those of its fields."""
        whole, fields = validators.own_validators(self.schema, model)
        return self._validator(whole), self._validator(fields)

    def readable(self, value: Any) -> Any:
        """`value` with its iterators turned into lists, so that it can be read more than once."""
        return with_lists(value) if self._may_hold_iterators else value

    def dump(self, value: Any) -> Any:
        """Serialise `value` with pydantic, without validating it."""
        return self._serializer.to_python([value], mode="json", by_alias=False, round_trip=True, warnings=False)[0]

    def take(self, given: Any) -> Any:
        """Validate a Python object, and return the result."""
        return self.validator.validate_python([self.readable(given)], by_name=True)[0]

    def parse(
        self, stored: Json, excuse: Callable[[Complaint], bool] | None = None, by_alias: bool | None = False
    ) -> Any:
        """Validate JSON, and return the value. A validator's complaint is ignored if `excuse` returns true for it."""
        if excuse is None:
            try:
                return _parsed(self.validator, stored, by_alias)
            except ValidationError:
                if not self._has_replies:
                    raise
            return _parsed(self._unchecked, stored, by_alias)
        outer = EXCUSE.set(excuse)
        try:
            return _parsed(self._excusing, stored)
        finally:
            EXCUSE.reset(outer)

    def parse_uncopied(self, dumped: Json) -> Any:
        """As `parse`, but without encoding to JSON text first. The validators may change `dumped`."""
        return self.validator.validate_python([dumped], strict=False, by_alias=False, by_name=True)[0]

    def unused_keys(self, given: dict[Any, Any]) -> list[Any]:
        """The keys that neither a field of the model, an alias nor a validator takes."""
        try:
            self.validator.validate_python([dict(self.readable(given))], extra="forbid", by_name=True)
        except ValidationError as error:
            places = (each["loc"] for each in error.errors() if each["type"] in ("extra_forbidden", "invalid_key"))
            return [place[1] for place in places if len(place) == 2]
        except Exception:  # A validator raised, and does so again when the value is taken.
            return []
        return []

    def parse_as_stored(self, stored: Json) -> Any:
        """Decode JSON without letting users' validators refuse or change it."""
        return _parsed(self._as_stored, stored)

    def parse_by_type(self, stored: Json) -> Any:
        """Decode JSON by its type alone, without running users' validators."""
        return _parsed(self._by_type, stored)

    def complaints(self, stored: Json) -> list[Complaint]:
        """Every complaint that users' validators make about this JSON now."""
        found: list[Complaint] = []

        def note(complaint: Complaint) -> bool:
            found.append(complaint)
            return True

        with suppress(ValidationError):  # Where a field's type has changed, the others' validators have still run.
            self.parse(stored, note)
        return found


def _parsed(validator: SchemaValidator, stored: Json, by_alias: bool | None = False) -> Any:
    try:
        return validator.validate_json(to_json([stored]), by_alias=by_alias, by_name=True)[0]
    except ValidationError as error:
        if error.errors()[0]["type"] != "json_invalid":
            raise
    # pydantic's parser stops at 4,300 digits.
    return validator.validate_python([clone(stored)], strict=False, by_alias=by_alias, by_name=True)[0]


def _sorted_sets(schema: Schema) -> Schema:
    """Serialise sets in sorted order, since a validator's changes are found by comparing JSON."""
    if schema["type"] not in ("set", "frozenset") or "serialization" in schema:
        return schema

    def dump(value: Any, handler: Any) -> Any:
        members = handler(value)
        return sorted(members, key=repr) if isinstance(value, set | frozenset) else members

    return schema | {"serialization": core_schema.wrap_serializer_function_ser_schema(dump)}


def _any_bytes(schema: Schema) -> Schema:
    """Store bytes that are not UTF-8 as base64. pydantic stores bytes as text, and would fail on those."""

    def parse(value: Any) -> Any:
        return b64decode(value[_BINARY], validate=True) if type(value) is dict and value.keys() == {_BINARY} else value

    def dump(value: Any, handler: Any) -> Any:
        try:
            return handler(value)
        except ValueError:
            if not isinstance(value, bytes):
                raise
            return {_BINARY: b64encode(value).decode()}

    lax = schema | {"strict": False}  # After `parse` text no longer comes from JSON, and strict bytes would refuse it.
    by_content = core_schema.wrap_serializer_function_ser_schema(dump, schema=lax)
    return dict(core_schema.no_info_before_validator_function(parse, lax, serialization=by_content))
