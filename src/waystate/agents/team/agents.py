"""A team's agents as a graph of owners: when each is due, its arguments, and where its output is stored."""

from collections.abc import Iterable, Mapping
from typing import Any

from waystate.agents.owners.graph import Owners
from waystate.agents.team.members import Member, needing_recompile
from waystate.agents.team.projection import projected
from waystate.definition.codec import Codec
from waystate.engine.step.step import Step
from waystate.values.patch import Patch
from waystate.values.strict import Json, Path, fingerprint


class Agents(Owners):
    """An agent's ledger has a digest of the arguments that it has `seen`, and the reason for a pending `recompile`.

    With `each`, the digest leaves out the item, and `items.py` describes the rest of the ledger.
    """

    table = "agents"

    def __init__(self, members: Mapping[str, Member], step: Step) -> None:
        super().__init__(step)
        self.members = members

    def write(self, patch: Patch) -> None:
        """Write the patch, and note which items it touches, so that no agent has to compare all of its items."""
        super().write(patch)
        for name, member in self.members.items():
            touched = dict.fromkeys(member.each.touched_by(patch) if member.each else ())
            if touched:
                super().write([["set", ["agents", name, "ledger", "changed", each], True] for each in touched])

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
        return [other for other, member in self.members.items() if name in member.sources]

    def digest(self, name: str) -> str:
        """A digest of the agent's current arguments, without the `item` of `each`."""
        member = self.members[name]
        reads = (each for each in member.reads.items() if not (member.each and each[0] == "item"))
        return fingerprint([projected(self.context[other], codec.annotation) for other, codec in reads])

    def has_news(self, name: str) -> bool:
        ledger = self.record(name)["ledger"]
        return bool(ledger.get("changed") or ledger.get("due") or ledger["seen"] != self.digest(name))

    def is_held_up(self, name: str) -> bool:
        return any(self.record(other)["ledger"].get("due") for other in self.record(name)["depends_on"])

    def task(self, name: str) -> str:
        return name

    def has_parts(self, name: str) -> bool:
        return self.members[name].each is not None

    def memory(self, name: str) -> tuple[Codec | None, Path]:
        return self.members[name].memory, ("agent_states", name)

    def arguments(self, name: str) -> list[Any]:
        return [self.argument(other, codec) for other, codec in self.members[name].reads.items()]

    def argument(self, other: str, codec: Codec) -> Any:
        """The input or another agent's output, as a parameter of that type gets it."""
        source = self.members[other].output if other in self.members else self.attempt.definition.context.part(other)
        return read_as(codec, source, self.context[other], other)

    def land(self, name: str, output: Json) -> None:
        record = self.record(name)
        if (reason := record["ledger"]["recompile"]) is not None:
            entry = {"agent": name, "reason": reason, "version": record["version"]}
            self.write([["append", ["recompile_history"], [entry]]])
        self.note(name, seen=self.digest(name), recompile=None)
        if not self.has_parts(name):
            self.put((name,), output)
            self.put(("agents", name, "status"), "done")
            self.write([["append", ["agent_execution_order"], [name]]])

    def settle(self, name: str) -> None:
        """An output has no effect outside the run."""

    def show(self, stale: Mapping[str, str | None], last: bool) -> None:
        for name in self.members:
            status = "stale" if name in self.context["stale"] else "pending" if self.is_due(name) else "done"
            self.put(("agents", name, "status"), status)
        self.put(("agents_needing_recompile",), needing_recompile(self.context["agents"]))
        self.put(("recompile_count",), len(self.context["recompile_history"]))


def read_as(codec: Codec, source: Codec, stored: Json, name: str) -> Any:
    """Read a value stored as the type `source` as the type `codec`, with only the fields of the latter."""
    given = projected(stored, codec.annotation)
    if codec.is_type_of(source):
        return codec.decode(given, (name,))
    return codec.convert(given, (name,), [(source, stored)])
