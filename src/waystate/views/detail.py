"""`Detail`, a run's public view plus what people need to act on it, and the `Reader` that loads it."""

from itertools import islice
from threading import Lock
from typing import NamedTuple

from waystate.definition.compiled import Definition
from waystate.engine.host import Host, Reading
from waystate.journal.chain import pages
from waystate.journal.replay import Journal
from waystate.journal.summary import card_in
from waystate.machine.node import ENDED
from waystate.machine.operators import may_retry, resolvable
from waystate.machine.run import Run, facts
from waystate.values.errors import Refused
from waystate.views.permits import OpenPermit, open_permits
from waystate.views.timers import Timer, timers_of

_KEPT = 64
_PAST_KEPT = 8


class Begun(NamedTuple):
    """A running attempt. If it is not `repeatable`, a crash during it fails the run."""

    name: str
    repeatable: bool


class Detail(NamedTuple):
    """An unchanging copy of a run at one moment.

    `retriable` and `resolvable` consider this run alone. `views.remedies` also checks its code and its ancestors.
    """

    run: Run
    definition: Definition
    root: str
    # Whether it is a fork that nobody has resumed.
    parked: bool
    # The id of its state's step, if that is open.
    step: str | None
    timers: list[Timer]
    permits: list[OpenPermit]
    # The code of the error that its journal has. `run.error` may instead say that the loaded code does not fit it.
    stored_error: str | None
    retriable: bool
    # The name of each failed task, by its id.
    resolvable: dict[str, str]
    # The ids of the child runs whose results it still wants.
    wanted_children: frozenset[str]
    # The status of each task that has not ended, by its id.
    open_tasks: dict[str, str]
    # The attempts that have begun and not ended.
    begun: list[Begun]
    # The seq of the claim whose action is under way.
    claim: int | None
    is_fork: bool
    has_spawned: bool
    # The text that an inbox search matches, if it waits for a person.
    card: str


class Reader:
    """Reads the runs of a host. It caches recent runs, so that reading one again loads only its new entries."""

    def __init__(self, host: Host) -> None:
        self.host = host
        self._kept: dict[str, Journal] = {}
        self._past: dict[tuple[str, bytes], Detail] = {}
        self._lock = Lock()

    def get(self, id: str, version: int | None = None) -> Detail:
        """A run, now or at a version. Raises if there is none."""
        if version is not None:
            return _detail(self.host.read(id, version), now=False)
        if (found := self.find(id)) is None:
            raise self.host.unknown(id)
        return found

    def at(self, id: str, seq: int) -> Detail:
        """A run as it was after the entry `seq`."""
        store = self.host.store
        if not (found := store.entries(id, seq - 1, 1) if seq else []):
            raise Refused("UNKNOWN_VERSION", f"Run {id} has no entry {seq}.")
        key = (id, found[0].hash)
        if (detail := self._past.get(key)) is None:
            journal = Journal(store, id).load(found[0].version - 1)
            for sealed in islice(pages(store, id, journal.run.seq), seq - journal.run.seq):
                journal.replay(sealed)
            detail = _detail(self.host.read_journal(journal, check=False), now=False)
            with self._lock:
                self._past[key] = detail
                if len(self._past) > _PAST_KEPT:
                    del self._past[next(iter(self._past))]
        return detail

    def find(self, id: str) -> Detail | None:
        """A run as it stands, if there is one."""
        with self._lock:  # Whoever takes it out has it alone.
            journal = self._kept.pop(id, None)
        if journal is None or journal.catch_up() is None:
            journal = Journal(self.host.store, id).load()
        if not journal.run.seq:
            return None
        found = _detail(self.host.read_journal(journal), now=True)
        with self._lock:
            self._kept[id] = journal
            if len(self._kept) > _KEPT:
                del self._kept[next(iter(self._kept))]
        return found


def _detail(reading: Reading, *, now: bool) -> Detail:
    run, state, stored = reading
    loaded = facts(run).definition
    definition = loaded if now and run.state in loaded.states else stored
    error = state.error or state.stalled
    return Detail(
        run=run,
        definition=definition,
        root=state.root,
        parked=state.parked,
        step=state.work.id if state.work else None,
        timers=timers_of(state, definition),
        permits=open_permits(state),
        stored_error=error["code"] if error else None,
        retriable=may_retry(state),
        resolvable={task.id: task.name for task in resolvable(state)},
        wanted_children=frozenset(task.child for task in state.graph.tasks.values() if task.child and task.is_wanted),
        open_tasks={task.id: task.status for task in state.graph.tasks.values() if task.status not in ENDED},
        begun=[Begun(task.name, task.repeatable or not task.fragile) for task in state.graph.active.values()],
        claim=state.move.claim["seq"] if state.move else None,
        is_fork=not state.fingerprint,
        has_spawned=state.shown_root is not None,
        card=card_in(definition, state) if any(edge.human for edge in facts(run).edges) else "",
    )
