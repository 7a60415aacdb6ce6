"""Renewing a runtime's leases, apart from its work."""

from collections.abc import Callable, Collection
from threading import Lock as Mutex

from waystate.engine.waiting import Scheduler
from waystate.journal.store import Store
from waystate.values.errors import StoreError

_BEAT = 0.3


class Heartbeat:
    """Each beat renews one lease, which shows other processes that this holder is alive.

    All the leases are renewed when the store's clock has moved by a third of a lease. That happens at once after an
    outage, a pause or a jump of the clock, before another process takes them over.
    """

    def __init__(
        self, scheduler: Scheduler, store: Store, holder: Callable[[], str], lease: float, roots: Collection[str]
    ) -> None:
        self._scheduler, self._store, self._holder, self._lease, self._roots = scheduler, store, holder, lease, roots
        self._renewed: float | None = None
        self._is_beating = False
        self.on_beat: Callable[[], object] = bool
        self._mutex = Mutex()

    def start(self) -> None:
        """Beat for as long as there are roots."""
        with self._mutex:
            if not self._is_beating:
                self._set_alarm()
                self._is_beating = True

    def renew_all(self) -> None:
        """Renew all the leases at the next beat, since one of them may be stale."""
        self._renewed = None

    def _set_alarm(self) -> None:
        pool = self._scheduler.pool
        self._scheduler.alarms.after(min(_BEAT, self._lease / 6), lambda: pool.submit(pool.upkeep, self._beat))

    def _beat(self) -> None:
        try:
            self.on_beat()
            if roots := list(self._roots):
                self._renew(roots)
        except StoreError:
            self._renewed = None  # Each family's next turn reports it.
        finally:
            with self._mutex:
                self._is_beating = bool(self._roots)
                if self._is_beating:
                    self._set_alarm()

    def _renew(self, roots: list[str]) -> None:
        if self._renewed is not None:
            clock = self._store.renew(self._holder(), self._lease, roots[-2:])
            if len(roots) <= 2 or (self._renewed is not None and abs(clock - self._renewed) < self._lease / 3):
                return
        self._renewed = self._store.renew(self._holder(), self._lease, list(self._roots))
