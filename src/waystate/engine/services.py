"""What all the families of one runtime share."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from threading import RLock
from typing import Any, NamedTuple, Protocol

from waystate.definition.compiled import Definition
from waystate.engine.alarms import Alarms
from waystate.engine.batches import Batches
from waystate.engine.catalog import Catalog
from waystate.engine.heartbeat import Heartbeat
from waystate.engine.loops import Loop
from waystate.engine.poller import Poller
from waystate.engine.pool import Pool
from waystate.engine.quarantine import Quarantine
from waystate.engine.system import System
from waystate.engine.takeover import Takeovers
from waystate.engine.waiting import Scheduler
from waystate.journal.store import Sealed, Store, Summary
from waystate.machine.entries import Entry
from waystate.machine.state import RunState
from waystate.values.cautions import Cautions
from waystate.values.errors import Refused
from waystate.values.log import log
from waystate.values.strict import printable


class Clock(Protocol):
    """A source of time other than the system's."""

    def now(self) -> float:
        """Seconds since the epoch."""

    def _skip_to(self, time: float) -> None:
        """A caller has nothing to do but wait until then."""


class Tracer(Protocol):
    """Wraps each call and each attempt, on the thread or in the coroutine that runs it."""

    def invocation(
        self, store: Store, root: str, id: str, workflow: str | None
    ) -> AbstractContextManager[str | None]: ...

    def attempt(self, attempt: Any) -> AbstractContextManager[object]: ...

    def ended(self, attempt: Any, call: Any) -> None: ...

    def sent(self, name: str, waiting: int) -> None: ...


class Committed(NamedTuple):
    """What a commit added to one run, and the run as that leaves it."""

    run: RunState
    definition: Definition
    entries: Sequence[Entry]
    sealed: Sequence[Sealed]
    summary: Summary


Listener = Callable[[Committed], None]
"""It is called under the family's lock, so it must be quick."""


class Services:
    """The store, the definitions, the threads, and what looks after leases."""

    tracer: Tracer | None = None
    # Whether work runs again from its top after each of its calls, as a test of its replay.
    forgets = False

    def __init__(self, system: System, store: Store, deps: Any, clock: Clock | None, lease: float) -> None:
        self.system, self.store, self.deps, self.clock, self.lease = system, store, deps, clock, lease
        self.now: Callable[[], float] = system.now if clock is None else clock.now
        self.catalog, self.cautions = Catalog(store), Cautions()
        # By the id of the run that they listen to. None is for those that listen to all.
        self.listeners: dict[str | None, tuple[Listener, ...]] = {}
        self.closing = self.closed = False
        self.init_for_process()

    def init_for_process(self) -> None:
        """Create the threads, leases and other state that a forked process cannot inherit. It is called again there."""
        system, store = self.system, self.store
        self._holder: str | None = None
        # It is held for a few lines at a time. A follower that is collected meanwhile takes it too, to stop listening.
        self.mutex = RLock()
        # The runner of each family whose lease this runtime holds.
        self.held: dict[str, Any] = {}
        self.alarms = Alarms(system, self.now, glance=0.25 if self.clock is None else 0.02)
        # Turns that are committed in batches gain nothing from more threads. Others mostly wait for a server.
        self.pool = Pool(system, self.alarms, turns=2 if store.batch > 1 else 8)
        self.scheduler = Scheduler(system, self.pool, self.alarms)
        self.loop = Loop(self.scheduler)
        self.pool.on_starved = self.alarms.on_starved = self.loop.ask_to_stand_in
        self.batches, self.quarantine = Batches(self.scheduler, self.loop, store), Quarantine(self.scheduler)
        self.heartbeat = Heartbeat(self.scheduler, store, lambda: self.holder, self.lease, self.held)
        self.heartbeat.on_beat = self.loop.sweep  # Or work on a closed loop would keep its lease for good.
        self.poller, self.takeovers = Poller(self.scheduler, store, self.held), Takeovers(system, store, self.lease)

    @property
    def holder(self) -> str:
        """The name on its leases. It is made late, so that clones of a machine with an idle runtime differ in it."""
        if self._holder is None:
            with self.mutex:
                self._holder = self._holder or self.system.new_holder()
        return self._holder

    def unknown(self, id: object) -> Refused:
        """The error for a run that is not there."""
        where = f"in {self.store.name}" if self.store.exists() else f"and no store at {self.store.name}"
        return Refused("UNKNOWN_RUN", printable(f"There is no run {id!r:.300} {where}."))

    def listen(self, listener: Listener, id: str | None = None) -> None:
        """Have it told of each commit from this runtime, to that run or to any."""
        with self.mutex:
            self.listeners[id] = (*self.listeners.get(id, ()), listener)

    def stop_listening(self, listener: Listener, id: str | None = None) -> None:
        """Undo `listen`."""
        with self.mutex:
            self.listeners[id] = tuple(each for each in self.listeners.get(id, ()) if each != listener)
            if not self.listeners[id]:
                del self.listeners[id]

    def announce(self, committed: Committed) -> None:
        """Tell the listeners."""
        for listener in (*self.listeners.get(None, ()), *self.listeners.get(committed.run.id, ())):
            try:
                listener(committed)
            except Exception:
                log().exception("A listener failed.")
