"""People who also approve and edit calls of tools, and loops elsewhere that ask for permits."""

from tests.simulation.calls.people import Correspondents
from tests.simulation.calls.scripts import AMOUNTS, tool_arguments
from tests.simulation.ledger import Call
from tests.simulation.tools import scripts
from tests.simulation.tools.rules import FAILURE
from waystate import Actor
from waystate.definition.question import QUESTION

_BOSS = Actor.human("bo", roles=["boss"])
_APPROVERS = [*[_BOSS] * 8, Actor.human("ana"), Actor.agent("bot", roles=["boss"])]


class Clerks(Correspondents):
    plans = scripts

    def __init__(self, random, ledger):
        super().__init__(random, ledger)
        self._errands_left = random.choice([0, 12, 25])
        self._whims += [self._errand] * 3 + [self._fork] * random.randint(0, 2)

    def reflex(self, entries):
        run = self._ledger.runs[entries[0].entry.run_id]
        if self._random.random() < 0.15 and (call := self._errand(run)):
            return call
        return super().reflex(entries)

    def remedy(self, root, is_urgent):
        random, runs = self._random, self._ledger.needed(root)
        if (
            not is_urgent
            and root.error is None
            and random.random() < 0.7
            and (call := self._errand(random.choice(runs)))
        ):
            return call
        if not is_urgent and random.random() < 0.05 and (call := self._fork(root)):
            return call
        return super().remedy(root, is_urgent)

    def _errand(self, run):
        """What a loop elsewhere does next: say how a call ended, see to an approval, or ask for another permit."""
        if not self._errands_left:
            return None
        self._errands_left -= 1
        random, ledger = self._random, self._ledger
        permits = [each for each in ledger.calls if each.verb == "permit" and each.result is not None]
        told = {each.args[:2] for each in ledger.calls if each.verb == "record"}
        untold = [each for each in permits if each.result and (each.args[0], each.result.call_id) not in told]
        if untold and random.random() < 0.8:
            return self._record(random.choice(untold))
        latest = {(each.args[0], each.result.call_id): each for each in permits}
        if (waiting := [each for each in latest.values() if each.result.pending]) and random.random() < 0.8:
            permit = random.choice(waiting)
            question = ledger.runs[permit.result.pending]
            return Call("permit", permit.args) if question.ended else self._remedy(question)
        if run.workflow == QUESTION:
            run = ledger.runs[run.parent]
        if permits and random.random() < 0.15:  # It may have been allowed already, in this run or in its source.
            permit = random.choice(permits)
            return Call("permit", (random.choice([run.id, permit.args[0]]), *permit.args[1:]))
        arguments = tool_arguments(random, self._mix)
        if random.random() < 0.1:
            del arguments["order"]
        tool = random.choice(["look", *self._mix.tools])
        return Call("permit", (run.id, tool, arguments, f"call {self._errands_left}"))

    def _record(self, permit):
        success = {"result": self._random.getrandbits(16)}
        outcome = self._random.choice([*[success] * 4, {"result": FAILURE}, {"error": "The line went dead."}])
        return Call("record", (permit.args[0], permit.result.call_id), outcome)

    def _submit(self, run, edges):
        if run.workflow != QUESTION or not edges:
            return super()._submit(run, edges)
        random = self._random
        if random.random() < 0.1:
            return Call("submit", (run.id, "reject", {"reason": str(random.getrandbits(32))}), {"actor": _BOSS})
        values = {"amount": random.choice([*AMOUNTS, 400]), "order": random.choice([1, 2])}
        edits = {name: values[name] for name in run.context.root.get("prefill", ()) if random.random() < 0.4}
        return Call("submit", (run.id, "approve", edits), {"actor": random.choice(_APPROVERS)})
