"""Reading the files that say who may call: the gateway's tokens and the console's people. No message quotes one."""

from contextlib import suppress

from waystate.config.connections import expand
from waystate.config.document import read_document
from waystate.config.failures import ExecutorError
from waystate.config.findings import Findings, Map
from waystate.machine.actor import is_name
from waystate.values.errors import DefinitionError
from waystate.values.serving import TOKEN
from waystate.values.strict import Json


class Wrong(Exception):
    """What is wrong with one entry."""


def read_secrets(findings: Findings) -> Map:
    """The file of `findings`. The parser's messages are replaced: they quote what it stumbles on."""
    with suppress(DefinitionError):
        document = read_document(findings.file, findings)
    if findings.errors:
        unparsed = 'This cannot be read as YAML. Write each name once, as: NAME: {token: "SECRET"}'
        findings.errors = [each._replace(message=unparsed) if each.line else each for each in findings.errors]
        raise findings.refusal()
    return document


def secret(written: Json, noun: str) -> str:
    """A token or another secret, with its variables expanded."""
    try:
        text = expand(written, f"The {noun}").strip() if isinstance(written, str) else ""
    except ExecutorError as error:
        raise Wrong(error.message) from None
    if not TOKEN.fullmatch(text):
        raise Wrong(f"A {noun} is text of at least 16 ASCII characters, with no space. Make a random one.")
    return text


def roles_of(entry: Json, example: str) -> list[str]:
    """The roles that an entry gives."""
    roles = entry.get("roles", [])
    if not isinstance(roles, list) or not all(map(is_name, roles)):
        raise Wrong(f"'roles' is a list of names, such as [{example}].")
    return roles
