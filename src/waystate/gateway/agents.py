"""Who calls over MCP: always an agent, which a bearer token may name and give roles."""

import os
from hashlib import sha256
from typing import NamedTuple

from waystate.config.findings import Findings, where
from waystate.config.secret_files import Wrong, read_secrets, roles_of, secret
from waystate.machine.actor import AGENT, Actor, is_name
from waystate.values.strict import Json

OWNER_LABEL = "mcp.agent"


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
        document = read_secrets(findings)
        for name, spec in document.items():
            try:
                self._add(name, spec)
            except Wrong as error:
                findings.error(where(document, name), str(error))
        if not document:
            findings.error((self.path, 0), "It names no agent. Write, for each: NAME: {token: SECRET}")
        if findings.errors:
            raise findings.refusal()

    def _add(self, name: str, spec: Json) -> None:
        if not isinstance(spec, dict) or not isinstance(spec.get("token"), str) or not is_name(name):
            raise Wrong("An entry is an agent's name with its token, as text. Write: NAME: {token: SECRET}")
        if spec.keys() - {"token", "roles", "runs"}:
            raise Wrong("An agent takes only 'token', 'roles' and 'runs'. Check the spelling.")
        roles, runs = roles_of(spec, "writer"), spec.get("runs", "own")
        if runs not in ("own", "all"):
            raise Wrong("'runs' is own or all.")
        agent = Agent(Actor.agent(name, roles), named=True, reaches_all=runs == "all")
        if self._agents.setdefault(sha256(secret(spec["token"], "token").encode()).digest(), agent) is not agent:
            raise Wrong("Two agents have this token. Give each its own.")

    def bearer(self, authorization: bytes) -> Agent | None:
        """The agent that an Authorization header names."""
        scheme, _, token = authorization.partition(b" ")
        return self._agents.get(sha256(token.strip()).digest()) if scheme.lower() == b"bearer" else None
