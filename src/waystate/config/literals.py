"""Warnings about text that looks like a variable, a path or a schema keyword, but is sent as written or ignored."""

import os
import re
from itertools import pairwise

from waystate.config.connections import VARIABLE
from waystate.config.expressions.paths import PATH_WITHIN, as_text, is_number, is_path
from waystate.config.findings import Findings, Place, leaves, where
from waystate.values.strict import Json
from waystate.values.suggestions import suggest

_SHELL_VARIABLE = re.compile(r"\$\{[^{}]*\}|\$[A-Z][A-Z_]{2,}\b")
_SCRIPT_FLAG = re.compile("-[a-z]*c")
_KEYWORDS = re.findall(
    r"\w+",
    """type enum const default title description examples example deprecated readOnly writeOnly format definitions
    properties patternProperties additionalProperties unevaluatedProperties propertyNames required dependencies
    dependentRequired dependentSchemas minProperties maxProperties items prefixItems additionalItems unevaluatedItems
    contains minContains maxContains minItems maxItems uniqueItems minLength maxLength pattern contentEncoding
    contentMediaType contentSchema minimum maximum exclusiveMinimum exclusiveMaximum multipleOf allOf anyOf oneOf not
    if then else""",
)


def check_executor(spec: Json, findings: Findings) -> None:
    """Warn of variables, paths and numbers that an executor would not send as they were meant."""
    if os.path.basename(spec.get("command", "")) in ("sh", "bash", "dash", "zsh"):
        for flag, script in pairwise(map(as_text, spec.get("args", ()))):
            if _SCRIPT_FLAG.fullmatch(flag) and (found := PATH_WITHIN.search(script)):
                what = "would be run as shell code" if is_path(script) else "is not filled in inside a script"
                advice = f"Pass it after the script, as in [-c, 'echo \"$1\"', sh, {found[0]}]."
                findings.warn(where(spec, "args"), f"{found[0]} {what}. {advice}")
    for key in ("command", "args", "env", "headers", "query", "body", "path", "input"):
        fills = key in ("args", "query", "body", "input")
        for value, place in leaves(spec.get(key), where(spec, key)):
            if key not in ("body", "input"):
                _check_number(value, place, findings)
            if not isinstance(value, str) or (fills and is_path(value)) or _is_script(spec, key):
                continue
            if found := VARIABLE.search(value):
                message = f"{found[0]} is sent as written: only a connection expands variables. Move it there."
                findings.warn(place, message)
            elif found := PATH_WITHIN.search(value):
                if fills:
                    advice = "a path must be the whole text. Join the parts in an 'output', with concat."
                else:
                    advice = f"{key!r} takes no paths. Use {'{name}' if key == 'path' else 'args, query or body'}."
                findings.warn(place, f"{found[0]} is sent as written: {advice}")


def check_connection(spec: Json, findings: Findings) -> None:
    """Warn of the same mistakes in a connection. Its text is not quoted, since it may be a password."""
    for key in spec:
        for value, place in leaves(spec[key], where(spec, key)):
            _check_number(value, place, findings)
            rest = VARIABLE.sub("", value) if isinstance(value, str) and not _is_script(spec, key) else ""
            if _SHELL_VARIABLE.search(rest) or PATH_WITHIN.search(rest):
                findings.warn(place, f"A '$' in {key!r} is sent as written: a connection expands only ${{NAME}}.")


def check_schema(schema: Json, findings: Findings) -> None:
    """Warn of keys that JSON Schema ignores, so that they check nothing."""
    for key, value in schema.items() if isinstance(schema, dict) else ():
        if key in ("properties", "$defs", "definitions") and isinstance(value, dict):
            for inner in value.values():
                check_schema(inner, findings)
        elif key in ("items", "additionalProperties", "allOf", "anyOf", "oneOf", "not"):
            for inner in value if isinstance(value, list) else [value]:
                check_schema(inner, findings)
        elif key not in _KEYWORDS and not key.startswith(("$", "x-")):
            advice = " Put it under 'properties'." if isinstance(value, dict) and "type" in value else ""
            advice = advice or suggest(key, _KEYWORDS) or " Remove it, or start it with x-."
            findings.warn(where(schema, key), f"{key!r} is not JSON Schema, so it checks nothing.{advice}")


def _check_number(value: Json, place: Place, findings: Findings) -> None:
    if is_number(value) and (written := findings.respelled.get((place, as_text(value)))):
        findings.warn(place, f"{written} is read as a number, and sent as {as_text(value)}. Put it in quotes.")


def _is_script(spec: Json, key: str) -> bool:
    """Whether these are the arguments of a shell, which expands variables by itself."""
    return key == "args" and any(_SCRIPT_FLAG.fullmatch(as_text(each)) for each in spec[key])
