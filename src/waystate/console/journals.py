"""Reading runs for pages, at a cost that does not grow with their journals."""

from collections.abc import Collection
from threading import Lock
from typing import NamedTuple

from waystate.definition.compiled import Definition
from waystate.definition.prover import Move
from waystate.engine import reading
from waystate.engine.engine import Engine
from waystate.engine.live import Live
from waystate.journal.replay import Journal, history, unseal
from waystate.machine.entry import MOVING, Entry
from waystate.machine.fit import moves
from waystate.machine.graph import ENDED
from waystate.machine.run import Run
from waystate.machine.unknown import unknown_outcomes

_KEPT = 64
# A page looks no further back than this for the entries that it wants, and links to what lies before.
_REACH = 3000
_PATH = 200


class Seen(NamedTuple):
    """A run, with what its public view leaves out. `failed` has the name of each task that can be resolved."""

    run: Run
    definition: Definition
    root: str
    parked: bool
    failed: dict[str, str]
    step: str | None
    open_tasks: bool


class Journals:
    """Keeps the runs that were read last, so that a live page only reads what is new."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._kept: dict[str, Journal] = {}
        self._lock = Lock()

    def read(self, id: str, version: int | None = None) -> Seen | None:
        """A run, now or at a version, if there is one."""
        if version is not None:
            return self._seen(reading.load(self._engine, id, version), now=False) if self.read(id) else None
        with self._lock:  # Whoever takes it out has it alone.
            journal = self._kept.pop(id, None)
        if journal is None or journal.catch_up() is None:
            journal = Journal(self._engine.store, id).load()
        if not journal.run.seq:
            return None
        seen = self._seen(Live(self._engine, journal), now=True)
        with self._lock:
            self._kept[id] = journal
            if len(self._kept) > _KEPT:
                del self._kept[next(iter(self._kept))]
        return seen

    def _seen(self, live: Live, now: bool) -> Seen:
        state, graph = live.run, live.run.graph
        tasks = graph.tasks.values() if state.error else ()
        failed = {each.id: each.name for each in tasks if each.fails and not each.returned and not each.child}
        run = self._engine.view(live, check=now)
        definition = run._facts.definition if now and run.state in run._facts.definition.states else live.definition
        step = state.work.id if state.work else None
        spawned = any(each.parent and each.status not in ENDED for each in graph.tasks.values())
        carried = not graph.children and bool(unknown_outcomes(state))  # A fork takes those tasks with it.
        return Seen(run, definition, state.root, state.parked, failed, step, spawned and not carried)

    def latest(self, id: str, before: int, kinds: Collection[str], most: int) -> tuple[list[Entry], int | None]:
        """The last entries of these kinds before a seq, and the seq before which there may be more."""
        start = max(before - 1 - _REACH, 0)
        found = self._engine.store.entries(id, start, most + 1, kinds, before)
        more = found[1].seq if len(found) > most else start + 1 if start else None
        return [unseal(id, sealed) for sealed in found[-most:]], more

    def path(self, run: Run, whole: bool) -> tuple[list[Move], bool]:
        """The moves that it has made, and whether they are only the latest."""
        if whole:
            entries = history(self._engine.store, run.id, 0, MOVING)
            return moves(entry for entry in entries if entry.seq <= run.seq)[1], False
        latest, more = self.latest(run.id, run.seq + 1, MOVING, _PATH)
        return moves(latest)[1], more is not None
