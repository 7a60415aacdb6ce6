"""People who also send messages and answer questions."""

from tests.simulation.calls import scripts
from tests.simulation.ledger import Call
from tests.simulation.people import People
from waystate import Actor
from waystate.definition.question import QUESTION

_NAMES = ["note", "note", "note0", "note1", "remark", "remark", "refer", "reject plain", "reject pay", "approve"]


def receiving(run):
    """The receives that its parked work waits for."""
    graph = run.graph
    calls = [graph.task(id) for task in graph.parked.values() if task.is_parked for id in task.awaited]
    for call in calls:
        calls += map(graph.task, call.awaited if call.status == "waiting" else ())
    return [call for call in calls if call.kind == "receive" and call.status == "waiting"]


class Correspondents(People):
    plans = scripts

    def __init__(self, random, ledger):
        super().__init__(random, ledger)
        self._whims += [self._send] * random.randint(0, 4)

    def _remedy(self, run):
        if run.error is None and not run.parked and (calls := receiving(run)):
            return self._send(run, self._random.choice(calls).args[0])
        return super()._remedy(run)

    def _send(self, run, name=None):
        """One in ten has a ticket that no receive accepts."""
        random = self._random
        if run.workflow == QUESTION:
            run = self._ledger.runs[run.parent]
        name, ticket = name or random.choice(_NAMES), random.getrandbits(32)
        arguments = {"ticket": ticket if random.random() < 0.9 else f"torn {ticket}"}
        if name.startswith("reject"):
            arguments["job"] = scripts.job(random, self._mix, "plain", depth=2)
        return Call("send", (run.id, name, arguments), {"key": f"key {ticket}"} if random.random() < 0.5 else {})

    def _submit(self, run, edges):
        if run.workflow != QUESTION or not edges:
            return super()._submit(run, edges)
        ticket = self._random.getrandbits(32)
        answer = ("approve", {"ticket": ticket}) if ticket % 3 else ("reject", {"reason": str(ticket)})
        return Call("submit", (run.id, *answer), {"actor": Actor.human("ana")})

    def _output(self, run, task):
        """Now and then, what is given for a child does not fit."""
        if task.call is not None and task.workflow is not None and self._random.random() < 0.8:
            return {}
        return super()._output(run, task)
