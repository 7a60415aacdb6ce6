"""The message types of model SDKs, which pydantic alone would not store whole."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, get_args

from waystate.definition.codec.records import is_model
from waystate.definition.codec.schemas import Schema, choices_of

_CLIENTS = ("openai", "anthropic")
_SDKS = (*_CLIENTS, "langchain_core", "pydantic_ai")
# The fields that say what kind of reply it is.
_TAGS = ("type", "role", "object")


def _package(thing: object) -> str:
    return str(getattr(thing, "__module__", "")).partition(".")[0]


def is_from_sdk(thing: object) -> bool:
    """Whether that class or function is an SDK's own."""
    return _package(thing) in _SDKS


def is_reply(kind: object) -> bool:
    """Whether it is a class of what an SDK's client returns."""
    return _package(kind) in _CLIENTS and is_model(kind)


def whole(schema: Schema, definitions: Mapping[str, Schema], storage: Callable[[Any], Any]) -> Schema:
    """Return `schema`, changed if needed to store an SDK's message in full. `storage` builds a type's `Storage`."""

    kind, cls = schema["type"], schema.get("cls")
    if kind == "typed-dict" and is_from_sdk(cls) and _package(cls) != "pydantic_ai":
        return _open_dict(schema)
    if kind == "model" and is_reply(cls):
        return _reply(schema, cls)
    if kind == "union":
        return _dicts_or_replies(schema, definitions)
    if kind == "model" and _package(cls) == "langchain_core" and is_model(cls):
        # Their constructors would validate with the class's own schema, and not with this one.
        schema = schema | {"custom_init": False}
        return _any_message(schema, cls, storage) if cls.__name__ == "BaseMessage" else schema
    return schema


def unchecked(schema: Schema) -> Schema:
    """Change a reply's schema so that an invalid reply is still built, as its SDK does, if its type tag matches."""
    from pydantic import ValidationError
    from pydantic_core import core_schema

    cls: Any = schema.get("cls")
    if schema["type"] != "model" or not is_reply(cls):
        return schema
    fields = cls.model_fields.items()
    tags = {name: get_args(each.annotation) for name, each in fields if name in _TAGS and each.is_required()}

    def parse(value: Any, handler: Any) -> Any:
        try:
            return handler(value)
        except ValidationError:
            if not (tags and isinstance(value, dict) and all(value.get(name) in tags[name] for name in tags)):
                raise
        return cls.construct(**_renamed(_aliases(cls), value))

    return dict(core_schema.no_info_wrap_validator_function(parse, schema))


def _open_dict(schema: Schema) -> Schema:
    """Loosen the schema of an SDK's typed dict, to which providers add keys, nulls and kinds of content.

    The SDKs never validate these dicts. So this checks only what tells one kind from another: the required keys, and
    their values where those are literals.
    """
    from pydantic_core import core_schema

    def loosened(field: Schema) -> Schema:
        is_tag = field.get("required", True) and field["schema"]["type"] == "literal"
        return field if is_tag else field | {"schema": {"type": "any"}}

    fields = {name: loosened(field) for name, field in schema["fields"].items()}
    as_sent = core_schema.plain_serializer_function_ser_schema(_param)
    return schema | {"fields": fields, "extra_behavior": "allow", "serialization": as_sent}


def _param(value: Any) -> Any:
    from pydantic_core import PydanticSerializationUnexpectedValue

    if not (isinstance(value, dict) or is_reply(type(value))):
        raise PydanticSerializationUnexpectedValue("not a message")
    return _as_sent(value)


def _as_sent(value: Any) -> Any:
    """A reply that stands in a request, as its SDK would send it."""
    if isinstance(value, dict):
        return {key: _as_sent(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_sent(item) for item in value]
    if is_reply(type(value)):
        never_sent = getattr(value, "__api_exclude__", None)
        return value.model_dump(mode="json", exclude_unset=True, by_alias=True, exclude=never_sent, warnings=False)
    return value


def _reply(schema: Schema, cls: Any) -> Schema:
    """Store a reply with only the fields that were set. An SDK sends those back, and providers refuse other nulls."""
    from pydantic_core import core_schema

    def dump(value: Any, handler: Any) -> Any:
        return _as_received(value) if isinstance(value, cls) else handler(value)

    as_received = core_schema.wrap_serializer_function_ser_schema(dump, schema=schema)
    names = {alias: name for name, alias in _aliases(cls).items()}
    if not names:
        return schema | {"serialization": core_schema.wrap_serializer_function_ser_schema(dump)}
    by_name = partial(_renamed, names)
    return dict(core_schema.no_info_before_validator_function(by_name, schema, serialization=as_received))


def _as_received(reply: Any) -> Any:
    return reply.model_dump(mode="json", exclude_unset=True, by_alias=True, warnings=False)


def _aliases(cls: Any) -> dict[str, str]:
    return {name: field.alias for name, field in cls.model_fields.items() if field.alias}


def _renamed(names: Mapping[str, str], value: Any) -> Any:
    return {names.get(key, key): item for key, item in value.items()} if isinstance(value, dict) else value


def _dicts_or_replies(union: Schema, definitions: Mapping[str, Schema]) -> Schema:
    """In a union of typed dicts and replies, store a reply with every field, so it can be told from a dict."""
    from pydantic_core import core_schema

    members = [(each, _class_of(definitions.get(each.get("schema_ref", ""), each))) for each in choices_of(union)]
    if {is_reply(cls) for _, cls in members if _package(cls) in _CLIENTS} != {True, False}:
        return union

    def if_complete(reply: Schema, cls: Any) -> Any:
        def check(value: Any) -> Any:
            if not isinstance(value, dict):
                return value
            if not value.keys() >= cls.model_fields.keys():
                raise ValueError(f"it is no {cls.__name__}")
            optional = {name for name, field in cls.model_fields.items() if not field.is_required()}
            return {key: item for key, item in value.items() if item is not None or key not in optional}

        return core_schema.no_info_before_validator_function(check, reply)

    def dump(value: Any, handler: Any) -> Any:
        kind: Any = type(value)
        if not is_reply(kind):
            return handler(value)
        return dict.fromkeys(kind.model_fields) | _as_received(value)

    replies = [if_complete(each, cls) for each, cls in members if is_reply(cls)]
    others = {"type": "union", "choices": [each for each, cls in members if not is_reply(cls)]}
    by_kind = core_schema.wrap_serializer_function_ser_schema(dump)
    return dict(core_schema.union_schema([*replies, others], mode="left_to_right", serialization=by_kind))


def _class_of(schema: Schema) -> Any:
    return (schema["schema"] if schema["type"] == "function-before" else schema).get("cls")


def _any_message(schema: Schema, base: Any, storage: Callable[[Any], Any]) -> Schema:
    """LangChain's users declare `BaseMessage`, and mean the subclass that each message names in its `type`."""
    from importlib import import_module

    from pydantic import ValidationError
    from pydantic_core import core_schema

    known = storage(import_module("langchain_core.messages").AnyMessage)

    def parse(value: Any, handler: Any) -> Any:
        try:
            return known.take(value)
        except ValidationError:
            return handler(value)

    def dump(value: Any, handler: Any) -> Any:
        return value.model_dump(mode="json", warnings=False) if isinstance(value, base) else handler(value)

    by_class = core_schema.wrap_serializer_function_ser_schema(dump, schema=schema)
    return dict(core_schema.no_info_wrap_validator_function(parse, schema, serialization=by_class))
