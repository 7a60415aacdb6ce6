"""A team's agents as its code declares them, and migrating a stored context to that code."""

from collections.abc import Mapping
from dataclasses import dataclass

from waystate.agents.team.each import EVERY, Each, places, shaped
from waystate.definition.codec import Codec
from waystate.definition.fitting import fitted
from waystate.values.errors import WorkError
from waystate.values.strict import Json

_NEW_LEDGER = {"again": False, "seen": None, "signature": None, "recompile": None}


@dataclass(frozen=True)
class Member:
    """An agent of a team. `signature` changes with its version or any of its types.

    `returns` is the function's return type, and `output` the type of the agent's field. They differ only with `each`.
    Then `returns` and `memory` are those of one item, and `reads` includes `item`.
    """

    description: str | None
    version: str | None
    reads: Mapping[str, Codec]
    returns: Codec
    output: Codec
    memory: Codec | None
    signature: str
    each: Each | None

    @property
    def sources(self) -> list[str]:
        """The agents that it depends on, and `input` if it reads that."""
        named = (self.each.path[0] if self.each and name == "item" else name for name in self.reads)
        return list(dict.fromkeys(named))


def refitted(members: Mapping[str, Member], context: Json, fresh: bool = False) -> Json:
    """`context` with a record for each agent in the code, and without values that no longer fit their types."""
    context, records, memories = dict(context), {}, {}
    for name, member in members.items():
        record = context["agents"].get(name) or {"runs": 0, "status": "pending", "ledger": _NEW_LEDGER}
        ledger, memory = dict(record["ledger"]), context["agent_states"].get(name)
        if ledger.get("each") != (source := member.each and _source(member.each)):
            ledger, memory = dict(_NEW_LEDGER), None
            ledger |= {"each": source, "items": [], "changed": {}, "due": {}} if source else {}
        if is_changed := ledger["signature"] != member.signature:
            ledger["signature"] = member.signature
            if not fresh:
                ledger["recompile"] = "Its version or types changed." if name in context["agents"] else "It is new."
        refit = _refit_one if member.each is None else _refit_each
        context[name], memories[name] = refit(member, ledger, context.get(name), memory, is_changed)
        records[name] = {
            "description": member.description,
            "version": member.version,
            "depends_on": [other for other in member.sources if other != "input"],
            "reads_input": "input" in member.sources,
            "runs": record["runs"],
            "status": "pending" if record["status"] == "done" and ledger["seen"] is None else record["status"],
            "ledger": ledger,
        }
    stale = {name: reason for name, reason in context["stale"].items() if name.partition("[")[0] in members}
    facts = {"agents": records, "agent_states": memories, "stale": stale}
    return context | facts | {"agents_needing_recompile": needing_recompile(records)}


def needing_recompile(records: Mapping[str, Json]) -> list[str]:
    """The names of the agents that have a recompile pending."""
    return [name for name, record in records.items() if record["ledger"]["recompile"] is not None]


def _source(each: Each) -> Json:
    """Identifies where an agent's items come from. If it changes, the agent starts afresh."""
    return [*each.path, each.container and each.container.__name__]


def _refit_one(member: Member, ledger: Json, output: Json, memory: Json, is_changed: bool) -> tuple[Json, Json]:
    """The output and the memory. An output that no longer fits is also struck from the ledger."""
    if is_changed:
        try:
            output = None if ledger["seen"] is None else fitted(member.returns, output)
        except WorkError:
            output = ledger["seen"] = None
    if member.memory is None:
        return output, None
    if memory is None:
        return output, member.memory.accept({})
    return output, _carried(member.memory, memory) if is_changed else memory


def _refit_each(member: Member, ledger: Json, outputs: Json, memories: Json, is_changed: bool) -> tuple[Json, Json]:
    ledger["changed"] = ledger["changed"] | {EVERY: True}  # A migration may have edited the items.
    if ledger["seen"] is None:
        return None, None
    entries = ledger["items"]
    copies = {place: dict(entries[place]) for place in places(entries)}
    pairs = [
        _refit_one(member, entry, outputs[place], memories and memories[place], is_changed)
        for place, entry in copies.items()
    ]
    ledger["items"] = shaped(entries, copies.values())
    return shaped(entries, (each[0] for each in pairs)), member.memory and shaped(entries, (each[1] for each in pairs))


def _carried(codec: Codec, memory: Json) -> Json:
    """The fields of a memory that still fit its new type."""
    fields = codec.model.model_fields if codec.model else {}
    kept = codec.accept({})
    for name in (name for name in memory if name in fields):
        try:
            kept = codec.restored(codec.decode(codec.validated(kept | {name: memory[name]}, earlier=())))
        except WorkError:
            continue
    return kept
