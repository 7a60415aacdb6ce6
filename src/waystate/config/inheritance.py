"""The schema that a transition takes from the MCP tool that it calls, if it has none of its own."""

from collections.abc import Mapping
from typing import TypeAlias

from waystate.values.strict import Json

# The `inputSchema` of each (connection, tool), as far as the servers have been asked.
Schemas: TypeAlias = Mapping[tuple[str, str], Json]

_ARGUMENT = "$.arguments."


def inherits(spec: Json) -> bool:
    """Whether this transition or exposed tool has no schema, and hands its caller's arguments to an MCP tool."""
    executor = spec.get("executor", {})
    if "inputSchema" in spec or executor.get("kind") != "mcp" or spec.get("actor") == "deterministic":
        return False
    return "map" not in executor or any(path.startswith(_ARGUMENT) for path in executor["map"].values())


def inherited(executor: Json, schemas: Schemas) -> Json:
    """The tool's schema, or with a `map` the part of it that the caller fills. If that is unknown, any object."""
    schema = schemas.get((executor.get("connection"), executor.get("tool")))
    if schema is None:
        return {"type": "object", "additionalProperties": True}
    if "map" not in executor:
        return schema
    properties, required = {}, []
    for name, path in executor["map"].items():
        if path.startswith(_ARGUMENT):
            whole = path.removeprefix(_ARGUMENT)
            key = whole.partition(".")[0].partition("[")[0]
            properties[key] = (schema.get("properties") or {}).get(name, {}) if key == whole else {}
            required += [key] * (name in (schema.get("required") or ()) and key not in required)
    definitions = {key: schema[key] for key in ("$defs", "definitions") if key in schema}
    return {"type": "object", "properties": properties, "required": required, **definitions}
