"""Finding the parts of a type that can never be stored, such as secrets and functions, from its schema alone."""

from collections.abc import Iterator
from typing import NamedTuple

from waystate.definition.codec.messages import is_from_sdk
from waystate.definition.codec.schemas import Schema, choices_of, definitions_of, item_of
from waystate.values.strict import Path

# These see the JSON first, and may build from it what pydantic cannot.
_CONVERTERS = ("function-before", "function-wrap")
# Which inner schema reads JSON, where that is not under "schema".
_READER = {"json-or-python": "json_schema", "lax-or-strict": "lax_schema"}


class Fault(NamedTuple):
    """`reason` says what is at `path`. It is `certain` if every value of the type has that part."""

    path: Path
    reason: str
    certain: bool


def faults_in(listed: Schema) -> Iterator[Fault]:
    """Yield the unstorable parts of a type, given the schema of its `Storage`."""
    definitions, seen = definitions_of(listed), set()

    def visit(schema: Schema, path: Path, certain: bool) -> Iterator[Fault]:
        kind = schema["type"]
        if reason := _reason(schema):
            yield Fault(path, reason, certain)
        elif is_from_sdk(schema.get("cls")) or schema.get("custom_init") or kind in _CONVERTERS:
            return
        elif kind == "definition-ref":
            if (schema["schema_ref"], certain) not in seen:
                seen.add((schema["schema_ref"], certain))
                yield from visit(definitions[schema["schema_ref"]], path, certain)
        elif "fields" in schema and kind != "dataclass":
            fields = schema["fields"]
            for name, field in fields.items() if isinstance(fields, dict) else ((f["name"], f) for f in fields):
                required = field.get("required", True) and field["schema"]["type"] != "default"
                yield from visit(field, (*path, name), certain and required)
        elif "choices" in schema:
            for choice in choices_of(schema):
                yield from visit(choice, path, False)
        elif inner := schema.get(_READER.get(kind, "schema")):
            yield from visit(inner, path, certain and kind != "nullable")
        elif inner := schema.get("values_schema") or schema.get("items_schema"):
            for item in inner if isinstance(inner, list) else [inner]:
                yield from visit(item, path, False)

    return visit(item_of(listed), (), True)


def _reason(schema: Schema) -> str | None:
    serializer = getattr(schema.get("serialization", {}).get("function"), "__name__", "")
    if serializer.startswith("_serialize_secret"):
        return "is a secret, and those are never stored. Pass it in `deps`."
    if schema.get("serialization_exclude"):
        return "is excluded from dumps, so it cannot be stored. Drop `exclude`, or pass it in `deps`."
    match schema["type"]:
        case "is-instance":
            what = f"a {getattr(schema['cls'], '__name__', schema['cls'])}"
        case "is-subclass":
            what = "a class"
        case "callable":
            what = "a function"
        case _:
            return None
    return f"is {what}, which JSON cannot hold. Store its name or its data, and pass live objects in `deps`."
