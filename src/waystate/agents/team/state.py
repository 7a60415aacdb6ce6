"""A team's context, as users read it and as propagation changes it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, computed_field

from waystate.agents.owners.graph import Owners
from waystate.agents.team.projection import projected
from waystate.definition.codec import Codec
from waystate.definition.fitting import fitted
from waystate.engine.step.step import Step
from waystate.values.errors import WorkError
from waystate.values.strict import Json, Path, fingerprint


class AgentRecord(BaseModel):
    """One agent of a team. `runs` counts the times that it has run to its end."""

    description: str | None
    version: str | None
    depends_on: list[str]
    reads_input: bool
    runs: int
    status: Literal["pending", "done", "stale"]
    ledger: dict[str, Any] = Field(repr=False)


class Recompile(BaseModel):
    """An agent ran again because its code had changed, or because a caller asked."""

    agent: str
    reason: str
    version: str | None


class MultiAgentState(BaseModel):
    """A team's context. Beside these fields it has one for each agent: its latest output, or None."""

    model_config = ConfigDict(extra="allow")

    input: Any = None
    agents: dict[str, AgentRecord] = Field(default={}, repr=False)
    agent_states: Any = Field(default={}, repr=False)
    active_agent: str | None = None
    agent_execution_order: list[str] = []
    agents_needing_recompile: list[str] = []
    recompile_count: int = 0
    recompile_history: list[Recompile] = Field(default=[], repr=False)
    stale: dict[str, str] = {}

    @computed_field(repr=False)  # type: ignore[prop-decorator]
    @property
    def agent_outputs(self) -> dict[str, Any]:
        """The output of each agent that has one."""
        return {name: getattr(self, name) for name, agent in self.agents.items() if agent.ledger["seen"] is not None}


@dataclass(frozen=True)
class Member:
    """An agent as its code declares it. `signature` changes with its version or any of its types."""

    description: str | None
    version: str | None
    reads: Mapping[str, Codec]
    output: Codec
    memory: Codec | None
    signature: str


def refitted(members: Mapping[str, Member], context: Json, fresh: bool = False) -> Json:
    """`context` with a record for each agent of the code, and without the values that their types no longer take."""
    context, records, memories = dict(context), {}, {}
    for name, member in members.items():
        record = context["agents"].get(name) or {"runs": 0, "status": "pending", "ledger": _NEW_LEDGER}
        ledger = dict(record["ledger"])
        memories[name] = context["agent_states"].get(name)
        if ledger["signature"] != member.signature:
            ledger["signature"] = member.signature
            if not fresh:
                ledger["recompile"] = "Its version or types changed." if name in context["agents"] else "It is new."
            try:
                context[name] = None if ledger["seen"] is None else fitted(member.output, context[name])
            except (WorkError, KeyError):
                context[name] = ledger["seen"] = None
        if member.memory is not None and memories[name] is None:
            memories[name] = member.memory.accept({})
        elif member.memory is not None and ledger["signature"] != record["ledger"]["signature"]:
            memories[name] = _carried(member.memory, memories[name])
        elif member.memory is None:
            memories[name] = None
        records[name] = {
            "description": member.description,
            "version": member.version,
            "depends_on": [other for other in member.reads if other != "input"],
            "reads_input": "input" in member.reads,
            "runs": record["runs"],
            "status": "pending" if record["status"] == "done" and ledger["seen"] is None else record["status"],
            "ledger": ledger,
        }
    stale = {name: reason for name, reason in context["stale"].items() if name in members}
    facts = {"agents": records, "agent_states": memories, "stale": stale}
    return context | facts | {"agents_needing_recompile": _needing(records)}


_NEW_LEDGER = {"again": False, "seen": None, "signature": None, "recompile": None}


def _carried(codec: Codec, memory: Json) -> Json:
    """As much of a memory as its new type takes."""
    fields = codec.model.model_fields if codec.model else {}
    kept = codec.accept({})
    for name in (name for name in memory if name in fields):
        try:
            kept = codec.restored(codec.decode(codec.validated(kept | {name: memory[name]}, earlier=())))
        except WorkError:
            continue
    return kept


def _needing(records: Mapping[str, Json]) -> list[str]:
    return [name for name, record in records.items() if record["ledger"]["recompile"] is not None]


class Agents(Owners):
    """An agent's ledger has a digest of the arguments that it has `seen`, and the reason for a pending `recompile`."""

    table = "agents"

    def __init__(self, members: Mapping[str, Member], step: Step) -> None:
        super().__init__(step)
        self.members = members

    def begin(self) -> Iterable[str]:
        way, arguments = self.attempt.entered_by, self.attempt.entry_arguments
        if way and way[1] == "update":
            self.put(("input",), arguments["input"])
        elif way and way[1] == "recompile":
            asked, reason = arguments["agent"], arguments["reason"]
            for name in [asked] if asked in self.members else self.context["agents_needing_recompile"]:
                before = self.record(name)["ledger"]["recompile"]
                self.note(name, again=True, recompile=reason or before or f"Asked for by {self.step.actor}.")
        self.put(("agent_execution_order",), [])
        return self.members

    def dependents(self, name: str) -> Iterable[str]:
        return [other for other, member in self.members.items() if name in member.reads]

    def _given(self, name: str) -> list[Json]:
        return [projected(self.context[other], codec.annotation) for other, codec in self.members[name].reads.items()]

    def has_news(self, name: str) -> bool:
        return bool(self.record(name)["ledger"]["seen"] != fingerprint(self._given(name)))

    def task(self, name: str) -> str:
        return name

    def memory(self, name: str) -> tuple[Codec | None, Path]:
        return self.members[name].memory, ("agent_states", name)

    def arguments(self, name: str) -> list[Any]:
        reads = zip(self.members[name].reads.items(), self._given(name), strict=True)
        return [self._read(other, codec, value) for (other, codec), value in reads]

    def _read(self, other: str, codec: Codec, given: Json) -> Any:
        source = self.members[other].output if other in self.members else self.attempt.definition.context.part(other)
        if codec.is_type_of(source):
            return codec.decode(given, (other,))
        return codec.convert(given, (other,), [(source, self.context[other])])

    def land(self, name: str, output: Json) -> None:
        record = self.record(name)
        if (reason := record["ledger"]["recompile"]) is not None:
            entry = {"agent": name, "reason": reason, "version": record["version"]}
            self.write([["append", ["recompile_history"], [entry]]])
        self.put((name,), output)
        self.note(name, seen=fingerprint(self._given(name)), recompile=None)
        self.put(("agents", name, "status"), "done")
        self.write([["append", ["agent_execution_order"], [name]]])

    def settle(self, name: str) -> None:
        """An output has no effect outside the run."""

    def show(self, stale: Mapping[str, str | None], last: bool) -> None:
        for name in self.members:
            status = "stale" if name in self.context["stale"] else "pending" if self.is_due(name) else "done"
            self.put(("agents", name, "status"), status)
        self.put(("agents_needing_recompile",), _needing(self.context["agents"]))
        self.put(("recompile_count",), len(self.context["recompile_history"]))
