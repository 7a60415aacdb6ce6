"""Running an agent once for each item. To the team it is one owner, whose task spawns one for each item that is due.

Its ledger has:

items    in the shape of its field, the `digest` of each item, and that of the arguments which its output has `seen`
changed  the marks of the places that were written to since it last looked
due      the marks of the items that have to run
"""

from collections.abc import Mapping
from typing import Any

from waystate.agents.team.agents import Agents, read_as
from waystate.agents.team.each import EVERY, Each, Place, label, mark, origins, place_of, places, shaped
from waystate.agents.team.members import Member
from waystate.agents.team.projection import projected
from waystate.definition.actor import is_name
from waystate.definition.codec import Codec
from waystate.definition.work import Work
from waystate.machine.node import Node
from waystate.values.strict import Json, Path, fingerprint


def item_task(agent: str) -> str:
    """The name of the task that runs it on one item."""
    return label(agent, "")


class AgentsAndItems(Agents):
    """Adds the items of `each`, named by their labels. Each writes only to its own place, so all may run at once."""

    def hand_out(self, name: str, runs: int) -> None:
        """Bring the agent's field, memories and ledger into the shape of its items, and spawn those that are due."""
        items, ledger = self._each(name).items(self.context), dict(self.record(name)["ledger"])
        marks = ledger["changed"] | ledger["due"]
        is_whole = EVERY in marks or ledger["again"] or ledger["seen"] != self.digest(name)
        looked_at = list(places(items)) if is_whole else [place_of(each, items) for each in marks]
        self._rearrange(name, items, {place: fingerprint(items[place]) for place in looked_at}, is_whole)
        self.complete(name, None)
        entries = self.record(name)["ledger"]["items"]
        if ledger["again"]:
            entries = shaped(items, (entries[place] | {"seen": None} for place in places(items)))
            self.note(name, items=entries)
        due = [place for place in looked_at if entries[place]["seen"] != self._digest(name, items[place])]
        self.note(name, changed={}, due={mark(place): True for place in due})
        for place in due:
            exact = label(name, place)
            shown = exact if is_name(exact) else label(name, ascii(place)[:100])
            self.step.spawn(item_task(name), exact, runs, optional=True, name=shown)

    def _rearrange(self, name: str, items: Json, digests: Mapping[Place, str], is_whole: bool) -> None:
        """Each output and memory follows its item. `digests` has those of the items that may have changed."""
        member, entries = self.members[name], self.record(name)["ledger"]["items"]
        found: Mapping[Place, Place | None]
        if type(entries) is not type(items):
            found = dict.fromkeys(digests)
        elif type(items) is dict:
            found = {key: key if key in entries else None for key in digests}
        else:
            before = places(entries) if is_whole else digests
            found = origins({index: entries[index]["digest"] for index in before}, digests)

        def moved(old: Json, fresh: Json) -> Json:
            sources = (found.get(place, place) for place in places(items))
            return shaped(items, (fresh if source is None else old[source] for source in sources))

        if is_whole or any(origin != place for place, origin in found.items()):
            self.put((name,), moved(self.context[name], None))
            if member.memory is not None:
                self.put(("agent_states", name), moved(self.context["agent_states"][name], member.memory.accept({})))
            entries = moved(entries, {"digest": None, "seen": None})
            for place, digest in digests.items():
                entries[place] = entries[place] | {"digest": digest}
            self.note(name, items=entries)
        else:
            for place, digest in digests.items():
                self.put(("agents", name, "ledger", "items", place, "digest"), digest)

    def memory(self, name: str) -> tuple[Codec | None, Path]:
        if name in self.members:
            return super().memory(name)
        agent, member, place = self._found(name)
        return member.memory, ("agent_states", agent, place) if member.memory else ("agent_states", agent)

    def arguments(self, name: str) -> list[Any]:
        if name in self.members:
            return super().arguments(name)
        agent, member, place = self._found(name)
        each = self._each(agent)
        item = read_as(member.reads["item"], each.item, each.items(self.context)[place], "item")
        return [item if other == "item" else self.argument(other, codec) for other, codec in member.reads.items()]

    def complete(self, name: str, output: Json) -> None:
        if name in self.members:
            super().complete(name, output)
            return
        agent, _, place = self._found(name)
        seen = self._digest(agent, self._each(agent).items(self.context)[place])
        self.write([["del", ["agents", agent, "ledger", "due", mark(place)]]])
        self.write([["set", ["agents", agent, "ledger", "items", place, "seen"], seen]])
        self.put((agent, place), output)
        self.write([["append", ["agent_execution_order"], [name]]])

    def reopen(self, name: str) -> None:
        if name in self.members:
            super().reopen(name)
            return
        agent, _, place = self._found(name)
        self.put(("agents", agent, "ledger", "items", place, "seen"), None)
        self.put(("agents", agent, "ledger", "due", mark(place)), True)

    def has_landed(self, name: str, runs: int) -> bool:
        if name in self.members:
            return super().has_landed(name, runs)
        agent, _, place = self._found(name)
        return mark(place) not in self.record(agent)["ledger"]["due"]

    def work(self, name: str) -> Work:
        return self.attempt.definition.tasks[item_task(name) if self.has_parts(name) else name]

    def whole_of(self, task: Node) -> str | None:
        agent = (task.work or "").partition("[")[0]
        return agent if agent in self.members and self.has_parts(agent) and task.work == item_task(agent) else None

    def _found(self, name: str) -> tuple[str, Member, Place]:
        agent, _, rest = name.partition("[")
        return agent, self.members[agent], place_of(f".{rest[:-1]}", self.record(agent)["ledger"]["items"])

    def _each(self, agent: str) -> Each:
        each = self.members[agent].each
        assert each is not None
        return each

    def _digest(self, agent: str, item: Json) -> str:
        """A digest of all the arguments for one item."""
        wanted = self.members[agent].reads["item"].annotation
        return fingerprint([projected(item, wanted), self.record(agent)["ledger"]["seen"]])
