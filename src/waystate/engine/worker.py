"""Driving every run that is due, many at once, in turn with other workers."""

from contextlib import suppress
from functools import partial
from threading import Event, Thread, get_ident
from time import monotonic, sleep

from waystate.engine.drive import Drive
from waystate.engine.engine import Engine
from waystate.engine.family import Family
from waystate.engine.live import Live
from waystate.engine.signals import on_sigterm
from waystate.engine.threads import log
from waystate.journal.holder import is_dead
from waystate.journal.store import Commit, Conflict, Lease
from waystate.machine.entry import Entry
from waystate.values.errors import StoreError, WaystateError

CONCURRENCY = 256
# A worker is woken by new work. It also looks this often, for dead holders and in case a wake-up was lost.
_LOOK_EVERY = 0.8
# How long a run may keep its place while others wait for one.
_TURN = 1.0
# How long a run that this code cannot continue is left to other workers.
_SHUN = 60.0
_PASSING = ("STORE_UNAVAILABLE", "STORE_LOCKED", "STORE_FULL")


class Worker:
    """One call of `work`. `stop` may be called from any thread, and from a signal handler."""

    calling = False

    def __init__(self, engine: Engine, concurrency: int = CONCURRENCY, grace: float = 30) -> None:
        self.engine, self.concurrency, self.grace = engine, concurrency, grace
        self._driving: dict[str, tuple[Family, float]] = {}
        # Claimed, and so leased, but not yet looked at.
        self._unopened: set[str] = set()
        self._shunned: dict[str, float] = {}
        # The runs that were left unfinished because the store failed.
        self._faults: dict[str, StoreError] = {}
        self._woken = Event()
        self._stopped = self._until_idle = False
        self._dead: tuple[float, list[str]] = (-_LOOK_EVERY, [])

    def stop(self) -> None:
        """Take no more runs, let running work finish, and return."""
        self._stopped = True
        # A signal handler may have interrupted the very thread that holds the event's lock.
        Thread(target=self.wake, daemon=True).start()

    def wake(self) -> None:
        """Look for work now."""
        self._woken.set()

    def __call__(self, live: Live, entries: list[Entry]) -> None:
        summary = live.summary
        if summary and (summary.ready or summary.due is not None) and live.run.id not in self.engine.keeper.families:
            self._woken.set()

    def run(self, until_idle: bool) -> None:
        """Work until stopped, or until nothing is due."""
        engine, self._until_idle = self.engine, until_idle
        engine.listen(self)
        if not until_idle:
            engine.store.watch(self.wake)
        try:
            engine.callers[self] = get_ident()
            with on_sigterm(self.stop):
                self._loop()
                while self._unopened:
                    sleep(0.005)
                engine.drain(self._families, self.grace)
        finally:
            self._stopped = True
            engine.listen(self, on=False)
            engine.callers.pop(self, None)
            for family in self._families():
                family.yielding = family.held

    def _families(self) -> list[Family]:
        return [family for family, _ in list(self._driving.values())]

    def _loop(self) -> None:
        engine, until_idle, failing = self.engine, self._until_idle, False
        while not (self._stopped or engine.closing):
            self._woken.clear()
            idle, pause = not self._driving, _LOOK_EVERY if engine.clock is None else 0.02
            try:
                if self._claim():
                    continue
                if idle and until_idle:
                    # A claim passes over a run that another process is writing to, who may not go on to drive it.
                    if self._unattended(1, [*self._shunned.copy()]):
                        pause = min(pause, 0.05)
                    elif not (self._driving or any(map(engine.wants_risk, self._shunned.copy()))):
                        for fault in self._faults.copy().values():
                            raise fault
                        return
                due = engine.store.next_due(now := engine.now())
                pause, failing = pause if due is None else min(pause, due - now), False
            except StoreError as error:
                if engine.closing:
                    return
                if until_idle or error.code not in _PASSING:
                    raise
                if not failing:
                    log().error("The worker will keep trying. %s", error)
                failing = True
            self._woken.wait(pause)

    def _versions(self) -> dict[str, int]:
        return {name: each.version for name, each in self.engine.workflows.items()}

    def _unattended(self, limit: int, skip: list[str]) -> list[str]:
        """The front of the store's queue."""
        store = self.engine.store
        dead = [holder for holder in store.holders() if is_dead(holder)]
        return store.claimable(self.engine.now(), self._versions(), limit, dead, skip)

    def _claim(self) -> bool:
        engine, store, now = self.engine, self.engine.store, monotonic()
        if now - self._dead[0] >= _LOOK_EVERY / 2:
            self._dead = (now, [holder for holder in store.holders() if is_dead(holder)])
            self._shunned = {id: until for id, until in list(self._shunned.items()) if until > now}
        room, skip = self.concurrency - len(self._driving), [*self._shunned.copy(), *self._driving.copy()]
        # A few at a time, so that workers which wake together share what there is.
        ids = store.claim(
            engine.holder, engine.lease, engine.now(), self._versions(), min(room, 16), self._dead[1], skip
        )
        if not room:
            for family, since in list(self._driving.values()) if ids else ():
                family.yielding = family.held and (family.yielding or now - since > _TURN)
            return False
        for id in ids:
            family = engine.family(id)
            self._driving[id] = (family, now)
            self._unopened.add(id)
            engine.pool.submit(partial(self._drive, family))
        return bool(ids)

    def _drive(self, family: Family) -> None:
        shun = 0.0
        self._faults.pop(family.root, None)
        try:
            with Drive(self.engine, family, family.root, patient=False) as drive:
                family.yielding = family.yielding or self._stopped
                drive.act(lambda live: None)
                self._unopened.discard(family.root)
                drive.finish()
            if family.problem is not None:
                log().warning("%s", family.problem)
                shun = _SHUN
            elif self.engine.wants_risk(family.root):
                shun = _LOOK_EVERY / 2
        except Exception as error:
            if not self.engine.closing:
                log().error("Run %s: %s", family.root, error, exc_info=not isinstance(error, WaystateError))
            shun = _SHUN
            if isinstance(error, StoreError) and error.code in _PASSING:
                shun = _LOOK_EVERY
                if self._until_idle:
                    self._faults[family.root] = error
            elif isinstance(error, StoreError) and error.code == "STORE_TOO_NEW" and not family.held:
                with suppress(Conflict, StoreError):  # So that a newer worker need not wait for the lease to end.
                    self.engine.store.commit(Commit([], Lease(family.root, self.engine.holder, None)))
        finally:
            if shun:
                self._shunned[family.root] = monotonic() + shun
            self._unopened.discard(family.root)
            del self._driving[family.root]
            self.wake()


def worker_for(engine: Engine) -> Worker:
    """One that takes its runs from Temporal if the runtime dispatches there, and otherwise from the store."""
    if engine.dispatch is None:
        return Worker(engine)
    from waystate.engine.temporal.worker import TemporalWorker

    return TemporalWorker(engine.dispatch)
