"""Who calls over MCP: always an agent, which a bearer token may name and give roles."""

import os
import re
from contextlib import suppress
from hashlib import sha256
from typing import NamedTuple

from waystate.config.connections import expand
from waystate.config.document import read_document
from waystate.config.failures import Failure
from waystate.config.findings import Findings, where
from waystate.machine.actor import AGENT, Actor, is_name
from waystate.values.errors import DefinitionError
from waystate.values.strict import Json

OWNER_LABEL = "mcp.agent"

_TOKEN = re.compile(r"[!-~]{16,}")


class Agent(NamedTuple):
    """A caller. A `named` one marks the runs that it starts, and unless it `reaches_all` it reaches no others."""

    actor: Actor
    named: bool
    reaches_all: bool


ANYONE = Agent(AGENT, named=False, reaches_all=True)


class Tokens:
    """The agents of a tokens file. Only digests are kept, so a look-up takes no longer for a near miss."""

    def __init__(self, path: str) -> None:
        self.path = os.path.expanduser(path)
        self._agents: dict[bytes, Agent] = {}
        findings = Findings(self.path)
        with suppress(DefinitionError):
            document = read_document(self.path, findings)
        if findings.errors:
            # The parser quotes what it stumbles on, which may be a token.
            unparsed = 'This cannot be read as YAML. Write each agent once, as: NAME: {token: "SECRET"}'
            findings.errors = [each._replace(message=unparsed) if each.line else each for each in findings.errors]
            raise findings.refusal()
        for name, spec in document.items():
            if problem := self._add(name, spec):
                findings.error(where(document, name), problem)
        if not document:
            findings.error((self.path, 0), "It names no agent. Write, for each: NAME: {token: SECRET}")
        if findings.errors:
            raise findings.refusal()

    def _add(self, name: str, spec: Json) -> str | None:
        """What is wrong with the entry, if anything. No message quotes it, since any part may be the secret."""
        if not isinstance(spec, dict) or not isinstance(spec.get("token"), str) or not is_name(name):
            return "An entry is an agent's name with its token, as text. Write: NAME: {token: SECRET}"
        if spec.keys() - {"token", "roles", "runs"}:
            return "An agent takes only 'token', 'roles' and 'runs'. Check the spelling."
        roles, runs = spec.get("roles", []), spec.get("runs", "own")
        if not isinstance(roles, list) or not all(map(is_name, roles)):
            return "'roles' is a list of names, such as [writer]."
        if runs not in ("own", "all"):
            return "'runs' is own or all."
        try:
            token = expand(spec["token"], "The token").strip()
        except Failure as error:
            return error.message
        if not _TOKEN.fullmatch(token):
            return "A token is at least 16 letters, digits or signs of ASCII, with no space. Make a random one."
        agent = Agent(Actor.agent(name, roles), named=True, reaches_all=runs == "all")
        if self._agents.setdefault(sha256(token.encode()).digest(), agent) is not agent:
            return "Two agents have this token. Give each its own."
        return None

    def bearer(self, authorization: bytes) -> Agent | None:
        """The agent that an Authorization header names."""
        scheme, _, token = authorization.partition(b" ")
        return self._agents.get(sha256(token.strip()).digest()) if scheme.lower() == b"bearer" else None
