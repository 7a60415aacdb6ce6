"""Deciding that a lease may be taken from its holder.

That a lease has ended proves little. The store may have been down, its clock may have jumped, or a step may hold the
GIL. So the holder becomes a suspect, and has time to renew, counted by this process's own clock and only while the
store takes writes.
"""

import sys
from typing import NamedTuple

from waystate.engine.system import System
from waystate.journal.holder import Liveness
from waystate.journal.store import Holding, Store
from waystate.values.errors import StoreError

LOOK_EVERY = 0.2
# The least and the most time that a suspect has. A healthy holder beats several times in the least.
_SHORTEST, _LONGEST = 1.0, 2.0
# A look that fails or takes this long shows an outage. A holder may then need a while to connect again.
_SLOW, _AFTER_OUTAGE = 1.0, 5.0
# Between two looks that are further apart, there may have been an outage that neither saw.
_GAP = 2.0
# A store's clock that has lost this much between two looks was set back.
_SET_BACK = 0.25
# How many leases a process has that this machine can see running, though it renews nothing.
_LEASES_FOR_THE_BUSY = 20


class Verdict(NamedTuple):
    """A holder's leases may be taken if they end by `cutoff`. It `crashed`, unless it is known to be alive."""

    cutoff: float
    crashed: bool


DEAD = Verdict(sys.float_info.max, crashed=True)


class Findings(NamedTuple):
    """The holders that have a verdict, and those that may get one in a moment."""

    verdicts: dict[str, Verdict]
    suspects: set[str]


class _Suspicion(NamedTuple):
    seen: Holding
    until: float
    is_confirmed: bool = False


class Takeovers:
    """What one runtime has seen of the holders in its store."""

    def __init__(self, system: System, store: Store, lease: float) -> None:
        self._system, self._store, self._lease = system, store, lease
        self._suspicions: dict[str, _Suspicion] = {}
        # The verdicts on holders that renewed while they were suspects, which cover only what they left to end.
        self._survivors: dict[str, Verdict] = {}
        self._findings = Findings({}, set())
        self._looked = self._wary_until = -sys.float_info.max
        # How far the store's clock is ahead of this process's own, and by when all have renewed since it went back.
        self._lead = self._renewed_by = -sys.float_info.max
        self._lock = system.lock()

    def is_surely_dead(self, holder: str) -> bool:
        """Only a store of one machine has no holder that merely looks dead, as one on a clone does."""
        return self._store.is_local and self._system.liveness(holder) is Liveness.DEAD

    def look(self, afresh: bool = False) -> Findings:
        """Judge the holders, or return what was found a moment ago."""
        with self._lock:
            began = self._system.monotonic()
            if afresh or began - self._looked >= LOOK_EVERY * 0.75:
                try:
                    self._look(began)
                except StoreError:
                    self._beware()
                    raise
            return self._findings

    def _beware(self) -> None:
        self._suspicions.clear()
        self._wary_until = self._system.monotonic() + max(self._lease, _AFTER_OUTAGE)

    def _look(self, began: float) -> None:
        unconfirmed = [holder for holder, each in self._suspicions.items() if not each.is_confirmed]
        if unconfirmed:
            self._store.touch(unconfirmed[0])
        holdings = self._store.holdings()
        now = self._system.monotonic()
        if now - began > _SLOW:
            self._beware()
        elif now - self._looked > _GAP:
            for holder in unconfirmed:
                del self._suspicions[holder]
        if holdings:
            if holdings[0].clock - began < self._lead - _SET_BACK:
                self._renewed_by = now + _SHORTEST
            self._lead = holdings[0].clock - now
        if self._looked < self._renewed_by:  # A lease that was seen then may end sooner for having been renewed.
            self._suspicions, self._survivors = {}, {}
        findings, suspicions, survivors = Findings({}, set()), self._suspicions, self._survivors
        self._looked, self._suspicions, self._survivors = now, {}, {}
        for holding in holdings:
            holder = holding.holder
            verdict = self._judge(holding, suspicions.get(holder), survivors.get(holder), began)
            if verdict is not None:
                findings.verdicts[holder] = verdict
            elif holder in self._suspicions:
                findings.suspects.add(holder)
        self._findings = findings

    def _judge(
        self, seen: Holding, suspicion: _Suspicion | None, earlier: Verdict | None, now: float
    ) -> Verdict | None:
        holder, looks = seen.holder, self._system.liveness(seen.holder)
        if looks is Liveness.DEAD and self._store.is_local:
            return DEAD
        if seen.earliest >= seen.clock and looks is not Liveness.DEAD:
            return None
        is_busy = looks is Liveness.RUNNING and self._store.is_local
        if suspicion is not None and now >= suspicion.until:
            if seen.latest > suspicion.seen.latest:
                earlier, suspicion = Verdict(suspicion.seen.clock, crashed=False), None
            elif not is_busy or seen.clock - seen.latest > _LEASES_FOR_THE_BUSY * self._lease:
                self._suspicions[holder] = suspicion._replace(is_confirmed=True)
                cutoff = seen.latest if looks is Liveness.DEAD else min(seen.clock, seen.latest)
                return Verdict(cutoff, crashed=looks in (Liveness.DEAD, Liveness.ELSEWHERE))
            else:
                earlier, suspicion = earlier or Verdict(0, crashed=False), None
        self._suspicions[holder] = suspicion or _Suspicion(seen, self._deadline(looks))
        if earlier is not None:
            self._survivors[holder] = earlier
        return earlier

    def _deadline(self, looks: Liveness) -> float:
        patience = _SHORTEST if looks is Liveness.DEAD else min(max(self._lease, _SHORTEST), _LONGEST)
        return max(self._system.monotonic() + patience, self._wary_until)
