"""Walking pydantic's core schemas, which are plain dicts."""

from collections.abc import Callable
from typing import Any, TypeAlias

Schema: TypeAlias = dict[str, Any]

_ONE = ("schema", "keys_schema", "values_schema", "extras_schema", "arguments_schema", "items_schema")
_EITHER = ("lax_schema", "strict_schema", "json_schema", "python_schema")
_MANY = ("items_schema", "choices", "steps", "fields", "definitions", "arguments_schema")


def rewritten(schema: Schema, rule: Callable[[Schema], Schema]) -> Schema:
    """A copy in which `rule` has replaced each schema, the innermost first. A replacement takes over its reference."""

    def each(item: Any) -> Any:
        if isinstance(item, tuple):  # A union's member, with its label.
            return (each(item[0]), *item[1:])
        return item if isinstance(item, str) else rewritten(item, rule)  # A dataclass lists its fields' names too.

    new = dict(schema)
    for key, inner in schema.items():
        if key in (*_ONE, *_EITHER) and isinstance(inner, dict):
            new[key] = each(inner)
        elif key in _MANY:
            new[key] = {name: each(inner[name]) for name in inner} if isinstance(inner, dict) else [*map(each, inner)]
        elif key == "serialization" and "schema" in inner:
            new[key] = inner | {"schema": each(inner["schema"])}
    if "type" not in new:  # A named tuple's parameter.
        return new
    reference = new.pop("ref", None)
    return rule(new) | ({} if reference is None else {"ref": reference})


def all_in(schema: Schema) -> list[Schema]:
    """The schema and every schema nested in it."""
    found: list[Schema] = []

    def note(each: Schema) -> Schema:
        found.append(each)
        return each

    rewritten(schema, note)
    return found


def definitions_of(schema: Schema) -> dict[str, Schema]:
    """What each `definition-ref` in it stands for."""
    return {each["ref"]: each for each in schema.get("definitions", ())}


def item_of(listed: Schema) -> Schema:
    """The item's schema, given the schema of a list."""
    item: Schema = listed.get("schema", listed).get("items_schema", {"type": "any"})
    return item


def choices_of(union: Schema) -> list[Schema]:
    """The members of a union, tagged or not."""
    choices = union["choices"]
    listed = choices.values() if isinstance(choices, dict) else choices
    return [each[0] if isinstance(each, tuple) else each for each in listed]
