"""Where a family's lease is, as far as this process knows."""

from enum import Enum, auto

from waystate.engine.services import Services
from waystate.engine.takeover import DEAD, Verdict
from waystate.journal.holder import Liveness
from waystate.journal.store import Lease, Row
from waystate.machine.members import Driven


class Where(Enum):
    """A runtime holds a lease exactly while the family has attempts running in it, or waiting for a permit."""

    FREE = auto()
    FOREIGN = auto()
    # Another has it, who may soon prove to be gone.
    DOUBTFUL = auto()
    HELD = auto()
    # Held, but nothing new starts, so that it is soon given up.
    YIELDING = auto()


class Event(Enum):
    """What can happen to a lease."""

    FOUND_FREE = auto()
    FOUND_FOREIGN = auto()
    FOUND_DOUBTFUL = auto()
    KEPT = auto()
    ASKED_FOR = auto()
    # It was released, or another has taken it.
    ENDED = auto()


_NOT_OURS = {
    Event.FOUND_FREE: Where.FREE,
    Event.FOUND_FOREIGN: Where.FOREIGN,
    Event.FOUND_DOUBTFUL: Where.DOUBTFUL,
    Event.KEPT: Where.HELD,
    Event.ENDED: Where.FREE,
}
# An event that is not listed changes nothing.
TRANSITIONS = {
    Where.FREE: _NOT_OURS,
    Where.FOREIGN: _NOT_OURS,
    Where.DOUBTFUL: _NOT_OURS,
    Where.HELD: {Event.ASKED_FOR: Where.YIELDING, Event.ENDED: Where.FREE},
    Where.YIELDING: {Event.ENDED: Where.FREE},
}


class FamilyLease:
    """The state machine of one family's lease. Only `on` changes its state."""

    __slots__ = ("_holder", "_keeping", "_root", "_services", "crashed", "is_held", "where")

    def __init__(self, services: Services, root: str) -> None:
        self._services, self._root = services, root
        self.where, self.is_held = Where.FREE, False
        # Whether the attempts that an earlier holder left behind ended in a crash.
        self.crashed = False
        self._holder: str | None = None
        self._keeping: Lease | None = None

    def on(self, event: Event) -> None:
        """Apply an event. Any thread may call this."""
        with self._services.mutex:
            where = TRANSITIONS[self.where].get(event, self.where)
            self.where, self.is_held = where, where in (Where.HELD, Where.YIELDING)

    def look(self, is_new: bool = False) -> bool:
        """Whether it is ours or can be. A family that `is_new` has no row yet."""
        if not self.is_held:
            row = None if is_new else self._services.store.row(self._root)
            self._holder = row and row.holder
            self.on(Event.FOUND_FREE if row is None else self._judge(row))
        return self.is_held or self.where is Where.FREE

    def _judge(self, row: Row) -> Event:
        if row.holder is None or row.holder == self._services.holder:
            self.crashed = row.holder is None
            return Event.FOUND_FREE
        services = self._services
        verdict: Verdict | None = DEAD
        if not services.takeovers.is_surely_dead(row.holder):
            if not row.expired and services.system.liveness(row.holder) is not Liveness.DEAD:
                return Event.FOUND_FOREIGN
            findings = services.takeovers.look()
            if row.holder in findings.suspects:
                return Event.FOUND_DOUBTFUL
            verdict = findings.verdicts.get(row.holder)
        if verdict is None or (row.expires or 0) > verdict.cutoff:
            return Event.FOUND_FOREIGN
        self.crashed = verdict.crashed
        return Event.FOUND_FREE

    def driven(self) -> Driven:
        """Where the family's attempts are running, for the machine."""
        if self.is_held:
            return Driven.HERE
        return Driven.NOWHERE if self.look() else Driven.ELSEWHERE

    def is_stored_as_ours(self) -> bool:
        """Ask the store whether this runtime holds the lease."""
        row = self._services.store.row(self._root)
        return row is not None and row.holder == self._services.holder

    def condition(self, keep: bool, has_entries: bool) -> Lease | None:
        """The change or check of the lease that a driving turn's commit carries, or None if it needs no commit."""
        if self.is_held and keep:
            self._keeping = self._keeping or Lease(self._root, self._services.holder, self._services.holder)
            return self._keeping if has_entries else None
        holder = self._services.holder
        if self.is_held:
            return Lease(self._root, holder, None)
        if keep:
            return Lease(self._root, self._holder, holder, self._services.lease)
        return Lease(self._root, self._holder, None) if has_entries or self._holder is not None else None
