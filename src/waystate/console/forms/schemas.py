"""Reading a JSON Schema, which may be of any shape, for what a form needs."""

from collections.abc import Iterator
from typing import NamedTuple

from waystate.values.strict import Json, Path, spell
from waystate.values.suggestions import suggest

_TYPES = {bool: "boolean", int: "number", float: "number", str: "string"}


class Plain(NamedTuple):
    """A schema with its `$ref`s resolved and its null removed, whether it allowed null, and the `$ref`s followed."""

    schema: dict[str, Json]
    nullable: bool
    followed: frozenset[str]


def plain(schema: Json, root: Json) -> Plain:
    """Resolve a schema's `$ref`s, which point into `root`, and unwrap its optional null."""
    nullable, followed = False, frozenset[str]()
    for _ in range(20):
        if not isinstance(schema, dict):
            break
        schema = dict(schema)
        word = next((word for word in ("anyOf", "oneOf", "allOf") if word in schema), "")
        options, kinds = schema.get(word), schema.get("type")
        if isinstance(reference := schema.pop("$ref", None), str):
            target, followed = root, followed | {reference}
            for key in reference.split("/")[1:]:
                target = target.get(key) if isinstance(target, dict) else None
            schema = {**target, "title": None, **schema} if isinstance(target, dict) else schema
        elif isinstance(options, list) and {"type": "null"} in options:
            schema[word], nullable = [each for each in options if each != {"type": "null"}], True
        elif isinstance(options, list) and len(options) == 1 and "properties" not in schema:
            del schema[word]
            schema = options[0] | schema if isinstance(options[0], dict) else schema
        elif isinstance(kinds, list) and len(kinds) == 2 and "null" in kinds:
            schema["type"], nullable = kinds[1] if kinds[0] == "null" else kinds[0], True
        else:
            return Plain(schema, nullable, followed)
    return Plain({}, nullable, followed)


def properties_of(schema: dict[str, Json]) -> dict[str, Json] | None:
    """The schema of each field, if it is an object that always has the same ones."""
    properties = schema.get("properties")
    if not isinstance(properties, dict) or schema.keys() & {"oneOf", "anyOf", "allOf"}:
        return None
    return properties | {name: {} for name in required_of(schema) if name not in properties}


def required_of(schema: dict[str, Json]) -> list[str]:
    """The names of its required fields."""
    required = schema.get("required")
    return [name for name in required if isinstance(name, str)] if isinstance(required, list) else []


def bound(schema: dict[str, Json], word: str) -> float | None:
    """A keyword's value, if that is a number."""
    found = schema.get(word)
    return found if type(found) in (int, float) else None


def is_open(schema: dict[str, Json]) -> bool:
    """Whether the schema allows any value."""
    return not schema.keys() - {"title", "description", "default"}


def like(value: Json) -> dict[str, Json]:
    """A schema inferred from a value, for a field that declares none. It is {} if no type can be inferred."""
    if isinstance(value, list) and value and all(isinstance(each, str) for each in value):
        return {"type": "array", "items": {"type": "string"}}
    return {"type": _TYPES[type(value)]} if type(value) in _TYPES else {}


def takes_null(schema: dict[str, Json]) -> bool:
    """Whether a schema from `plain` still allows null in some other way, such as an enum."""
    kinds, options = schema.get("type"), schema.get("enum", [schema["const"]] if "const" in schema else None)
    if isinstance(options, list):
        return None in options
    return is_open(schema) or "null" in (kinds if isinstance(kinds, list) else [kinds])


def unknown_keys(value: Json, schema: Json, root: Json, path: Path = ()) -> Iterator[str]:
    """A sentence for each key that its object does not declare, which a model would drop in silence."""
    declared = plain(schema, root).schema
    options = declared.get("anyOf") or declared.get("oneOf")
    if isinstance(options, list) and isinstance(value, dict | list) and "properties" not in declared:
        kind = "object" if isinstance(value, dict) else "array"
        shapes = (plain(each, root).schema for each in options)
        fitting = [each for each in shapes if each.get("type", kind) == kind and not each.keys() & {"anyOf", "oneOf"}]
        yield from min((list(unknown_keys(value, each, root, path)) for each in fitting), key=len, default=[])
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from unknown_keys(item, declared.get("items"), root, (*path, index))
    elif isinstance(value, dict):
        properties, others = properties_of(declared), declared.get("additionalProperties", False)
        for key, item in value.items():
            if properties and key not in properties and others is False and "patternProperties" not in declared:
                yield f"There is no field {spell((*path, key))!r:.200}.{suggest(key, properties)}"
            else:
                yield from unknown_keys(item, (properties or {}).get(key, others), root, (*path, key))
