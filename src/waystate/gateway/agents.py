"""The gateway's callers. Each is an agent, which may get a name and roles from a bearer token in `--tokens`."""

from typing import NamedTuple

from waystate.config.document import at_home, read_alone
from waystate.config.findings import Findings, Map, where
from waystate.config.shape import well_shaped
from waystate.definition.actor import AGENT, Actor, is_name
from waystate.engine.host import Host
from waystate.journal.store import Row
from waystate.serving.secret_files import SecretFindings, callers, callers_schema, record
from waystate.serving.tokens import Keyring
from waystate.values.errors import Refused

OWNER_LABEL = "mcp.agent"

_TEXT = {"type": "string"}
_PERSON = record(["name"], "Write: {name: NAME}", name=_TEXT, roles={"type": "array", "items": _TEXT})
_SCHEMA = callers_schema(
    needs_token=True, runs={"enum": ["own", "all"]}, starts={"type": "boolean"}, speaks_for=_PERSON
)


class Agent(NamedTuple):
    """A caller of the gateway.

    A `named` agent labels the runs that it starts, and sees only those unless `reaches_all`.

    The other fields are for `--workflow`. With `starts`, connecting to the URL of an unknown run starts that run.
    `speaks_for` is the person whom the client may ask for approvals.
    """

    actor: Actor
    named: bool
    reaches_all: bool
    starts: bool = False
    speaks_for: Actor | None = None

    @property
    def labels(self) -> dict[str, str]:
        """The labels for a run that this agent starts."""
        return {OWNER_LABEL: self.actor.name} if self.named else {}


ANYONE = Agent(AGENT, named=False, reaches_all=True, starts=True)


def reached(host: Host, agent: Agent, id: str) -> Row | None:
    """That run, if it exists and the agent may reach it. This blocks."""
    row = host.store.row(id) if is_name(id) else None
    workflow = host.workflows.get(row.workflow) if row else None
    if workflow is None or workflow.internal:
        return None
    return row if agent.reaches_all or host.store.labels(id).get(OWNER_LABEL) == agent.actor.name else None


def unreachable(id: str, advice: str) -> Refused:
    """The error for a run that is missing or forbidden.

    It is the same for both, so it reveals nothing of others' runs.
    """
    return Refused("UNKNOWN_RUN", f"There is no run {id!r:.300} that you can reach. {advice}")


class Tokens:
    """The agents of a tokens file."""

    def __init__(self, path: str) -> None:
        self.path = at_home(path)
        findings = SecretFindings(self.path)
        written = read_alone(self.path, findings)
        if not written:
            findings.error(written.place, 'The file names no agent. Write, for each: NAME: {token: "SECRET"}')
        listed = list(callers(well_shaped(written, findings, _SCHEMA), findings))
        people = {name: _person(entry, findings) for name, _, _, entry in listed}
        if findings.errors:
            raise findings.refusal()
        agents = {
            token: Agent(
                Actor.agent(name, roles),
                named=True,
                reaches_all=entry.get("runs") == "all",
                starts=entry.get("starts", False),
                speaks_for=people[name],
            )
            for name, roles, token, entry in listed
            if token is not None
        }
        self._agents = Keyring(agents)

    def bearer(self, authorization: bytes) -> Agent | None:
        """The agent that an Authorization header names."""
        scheme, _, token = authorization.partition(b" ")
        return self._agents.holder(token.strip().decode("latin-1")) if scheme.lower() == b"bearer" else None


def _person(entry: Map, findings: Findings) -> Actor | None:
    written = entry.get("speaks_for", {})
    if "name" not in written:
        return None
    if all(map(is_name, (written["name"], *written.get("roles", ())))):
        return Actor.human(written["name"], written.get("roles", ()))
    findings.error(where(entry, "speaks_for"), "A person's name and roles are 1 to 255 characters on one line.")
    return None
