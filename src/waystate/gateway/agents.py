"""Who calls over MCP: always an agent, which a bearer token may name and give roles."""

from typing import NamedTuple

from waystate.config.document import at_home, read_alone
from waystate.config.shape import well_shaped
from waystate.definition.actor import AGENT, Actor
from waystate.serving.secret_files import SecretFindings, callers, callers_schema
from waystate.serving.tokens import Keyring

OWNER_LABEL = "mcp.agent"

_SCHEMA = callers_schema(needs_token=True, runs={"enum": ["own", "all"]})


class Agent(NamedTuple):
    """A caller. A `named` one marks the runs that it starts, and unless it `reaches_all` it reaches no others."""

    actor: Actor
    named: bool
    reaches_all: bool


ANYONE = Agent(AGENT, named=False, reaches_all=True)


class Tokens:
    """The agents of a tokens file."""

    def __init__(self, path: str) -> None:
        self.path = at_home(path)
        findings = SecretFindings(self.path)
        written = read_alone(self.path, findings)
        if not written:
            findings.error(written.place, 'The file names no agent. Write, for each: NAME: {token: "SECRET"}')
        listed = list(callers(well_shaped(written, findings, _SCHEMA), findings))
        if findings.errors:
            raise findings.refusal()
        agents = {
            token: Agent(Actor.agent(name, roles), named=True, reaches_all=entry.get("runs") == "all")
            for name, roles, token, entry in listed
            if token is not None
        }
        self._agents = Keyring(agents)

    def bearer(self, authorization: bytes) -> Agent | None:
        """The agent that an Authorization header names."""
        scheme, _, token = authorization.partition(b" ")
        return self._agents.holder(token.strip().decode("latin-1")) if scheme.lower() == b"bearer" else None
