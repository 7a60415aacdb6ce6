"""Checking a document against the format's schema.

A general validator could say that a file is wrong. This one also says where and what to write instead, and leaves
the wrong parts out, so that the later checks can run on the rest and every error is reported at once.

Beside JSON Schema's keywords it knows `advice`: what to say of a value of the wrong type, in place of the usual fix.
"""

from waystate.config.findings import Findings, Items, Map, Place, where
from waystate.config.schema import SCHEMA
from waystate.values.strict import Json
from waystate.values.suggestions import suggest

_WRONG = object()
_TYPES = {
    Map: "object",
    Items: "array",
    str: "string",
    bool: "boolean",
    int: "integer",
    float: "number",
    type(None): "null",
}
_WORDS = {
    "object": "a map",
    "array": "a list",
    "string": "text",
    "boolean": "true or false",
    "integer": "a whole number",
    "number": "a number",
    "null": "empty",
}


def well_shaped(document: Map, findings: Findings, schema: Json = SCHEMA) -> Map:
    """The document without its `x-` keys and without whatever is reported to `findings`."""
    checked: Map = _check(document, schema, "the file", document.place, findings)
    return checked


def _check(value: Json, schema: Json, name: str, place: Place, findings: Findings) -> Json:
    while "$ref" in schema or "if" in schema:
        if "$ref" in schema:
            schema = SCHEMA["$defs"][schema["$ref"].rpartition("/")[2]]
        else:
            holds = isinstance(value, Map) and all(key in value for key in schema["if"].get("required", ()))
            schema = schema["then" if holds else "else"]
    if type(value) is float and value.is_integer() and "minimum" in schema:
        value = int(value)  # JSON Schema counts 2.0 as whole.
    if fault := _fault(value, schema, findings):
        findings.error(place, f"{name[0].upper()}{name[1:]} {fault}")
        # An empty map keeps its name known, so that what refers to it is not reported too.
        return Map(place) if schema.get("type") == "object" else _WRONG
    if "allOf" in schema:
        kinds = schema["properties"]["kind"]
        if "kind" not in value:
            findings.error(place, f"There is no 'kind' in {name}. Add one of: {', '.join(kinds['enum'])}.")
            return Map(place)
        if _check(value["kind"], kinds, "'kind'", where(value, "kind"), findings) is _WRONG:
            return Map(place)
        schema = schema["allOf"][kinds["enum"].index(value["kind"])]["then"]
    if "items" in schema and isinstance(value, list):
        items = Items(place)
        for index, item in enumerate(value):
            at = where(value, index)
            if (item := _check(item, schema["items"], f"an item of {name}", at, findings)) is not _WRONG:
                items.add(item, at)
        return items
    return _check_keys(value, schema, name, place, findings) if "additionalProperties" in schema else value


def _check_keys(value: Map, schema: Json, name: str, place: Place, findings: Findings) -> Map:
    known, checked, meant = schema.get("properties", {}), Map(place), ""
    for key, item in value.items():
        at, inner = value.places[key], known.get(key, schema["additionalProperties"])
        if inner is not False:
            label = repr(key) if key in known else findings.named(key, item)
            if (item := _check(item, inner, label, at, findings)) is not _WRONG:
                checked.put(key, item, at)
        elif not key.startswith("x-"):
            advice = suggest(key, known.keys() - value.keys()) or f" Use one of: {', '.join(known)}."
            meant += advice if advice.endswith("?") else ""
            if (start := key.partition(":")[0]) in known:
                advice, meant = f" Put a space after '{start}:'.", meant + repr(start)
            findings.error(at, f"Unknown key {findings.named(key, item)} in {name}.{advice}")
    for key in schema.get("required", ()):
        if key not in value and repr(key) not in meant:
            findings.error(place, f"There is no {key!r} in {name}. Add it.")
    return checked


def _fault(value: Json, schema: Json, findings: Findings) -> str | None:
    """What is wrong with the value itself, whatever it holds."""
    if "enum" in schema and value not in schema["enum"]:
        shown = findings.named(value, value) if isinstance(value, str) else _WORDS[_TYPES[type(value)]]
        close = suggest(value.lower(), schema["enum"]) if isinstance(value, str) else ""
        return f"cannot be {shown}.{close or ' Use one of: ' + ', '.join(schema['enum']) + '.'}"
    found, wanted = _TYPES[type(value)], schema.get("type")
    if wanted is not None and found != wanted:
        allowed = [wanted] if isinstance(wanted, str) else wanted
        if found not in allowed and not (found == "integer" and "number" in allowed):
            fix = f" {schema['advice']}" if "advice" in schema else _fix(found, allowed)
            return f"must be {' or '.join(_WORDS[each] for each in allowed)}, not {_WORDS[found]}.{fix}"
    if value == "" and "minLength" in schema:
        return "cannot be empty. Give it a value."
    if "minLength" in schema and "\0" in value:
        return "cannot hold a NUL character. Remove it."
    if "minimum" in schema and value is not None and not schema["minimum"] <= value <= schema["maximum"]:
        return f"must be at least {schema['minimum']}." if value < schema["minimum"] else "is too large."
    return None


def _fix(found: str, allowed: list[str]) -> str:
    if found == "null":
        return " Give it a value, or remove it."
    if "array" in allowed:
        return " Start each item with '- ', or write [one, two]."
    if "object" in allowed:
        return " Write 'key: value' lines under it."
    if "string" in allowed:
        return " Put it in quotes."
    return " Write just that, with no quotes or unit."
