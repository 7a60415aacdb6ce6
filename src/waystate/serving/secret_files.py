"""Reading the files that list who may connect: the gateway's `--tokens` and the console's `--people`.

They are parsed and checked like workflow files, but no error message repeats text that could be a secret.
"""

import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from waystate.config.connections import VARIABLE, expand
from waystate.config.findings import Findings, Map, Place, where
from waystate.definition.actor import is_name
from waystate.serving.tokens import SHORTEST_TOKEN, is_token
from waystate.values.strict import Json

SECRET: Json = {"type": "string", "advice": 'Write it in quotes, as "SECRET" or "${VARIABLE}".'}

_HIDDEN = "<hidden>"
_NAME = "must be 1 to 255 characters on one line, with no tab or invisible character. Type it again."


class SecretFindings(Findings):
    """Findings that hide the file's text. A typo can put a secret anywhere, even in a key, a tag or an alias."""

    def shown(self, text: str) -> str:
        """A placeholder instead of the text."""
        return _HIDDEN

    def named(self, key: str, value: Json) -> str:
        """The key if it cannot be a token, and otherwise a placeholder.

        A key is shown if it is too short for a token, and is a plain word or names a map. A key without a value is
        hidden: it may be the part of a token that follows a comma.
        """
        form = r"[\w .@-]+" if isinstance(value, Map) else r"[^\W\d]+"
        return repr(key) if value is not None and re.fullmatch(form, key) and len(key) < SHORTEST_TOKEN else _HIDDEN


class Caller(NamedTuple):
    """An agent or a person. `written` is its whole entry, for the keys that only agents or only people have."""

    name: str
    roles: list[str]
    token: str | None
    written: Map


def record(required: list[str], advice: str, **properties: Json) -> Json:
    """The schema of a map with fixed keys."""
    keys = {"properties": properties, "required": required, "additionalProperties": False}
    return {"type": "object", "advice": advice, **keys}


def callers_schema(*, needs_token: bool, **more: Json) -> Json:
    """The schema of a map from names to entries, which may have `more` keys than `token` and `roles`."""
    advice = 'Write: NAME: {token: "SECRET"}'
    roles = {"type": "array", "items": {"type": "string"}}
    entry = record(["token"] if needs_token else [], advice, token=SECRET, roles=roles, **more)
    return {"type": "object", "advice": advice, "additionalProperties": entry}


def callers(entries: Map, findings: Findings) -> Iterator[Caller]:
    """Yield the callers of a map that fits `callers_schema`. They are valid only if `findings` gets no error."""
    tokens: dict[str, Place] = {}
    for name, entry in entries.items():
        if not is_name(name):
            findings.error(where(entries, name), f"A name {_NAME}")
        roles = entry.get("roles", [])
        for index, role in enumerate(roles):
            if not is_name(role):
                findings.error(where(roles, index), f"A role {_NAME}")
        token = secret(entry, "token", findings)
        if token in tokens:
            message = f"This has the same token as the entry on line {tokens[token][1]}. Give each its own."
            findings.error(where(entries, name), message)
        elif token is not None:
            tokens[token] = where(entries, name)
        yield Caller(name, roles, token, entry)


def secret(entry: Map, key: str, findings: Findings) -> str | None:
    """The secret under `key` with its variables expanded, or None if there is none or it is reported as wrong."""
    if key not in entry:
        return None
    place = where(entry, key)
    unset = [name for name in VARIABLE.findall(entry[key]) if name not in os.environ]
    for name in unset:
        usual = len(name) < SHORTEST_TOKEN or re.fullmatch(r"[A-Z0-9]+(_[A-Z0-9]+)+", name)
        findings.error(place, f"{key!r} needs the environment variable {name if usual else _HIDDEN}. Set it.")
    if unset:
        return None
    text = expand(entry[key], repr(key)).strip()
    if is_token(text):
        return text
    fault = "is too short" if len(text) < SHORTEST_TOKEN else "has a space, or a character that is not plain ASCII"
    findings.error(place, f"{key!r} {fault}. Make a random one of at least 16 ASCII characters, with no space.")
    return None
