"""Polling the store for what other processes write, with one query for everything that waits in this runtime."""

from collections.abc import Callable, Mapping
from threading import Lock as Mutex
from typing import Protocol

from waystate.engine.waiting import Scheduler
from waystate.journal.store import Store
from waystate.values.errors import StoreError

# How soon a follower or a caller hears, and how soon a holder hears of a cancel or an interruption.
_WATCHED_EVERY, _HELD_EVERY = 0.05, 0.2
# Each run that is looked at makes the pause this much longer, so that looking takes a bounded share of the time.
_PAUSE_FOR_A_RUN = 0.00005


class Held(Protocol):
    """A family whose lease this runtime holds. `seq` is its root's, as of its last turn."""

    @property
    def seq(self) -> int: ...

    def doubt(self, seq: int) -> bool:
        """The store is not at `seq`. Says whether that can be another process's doing."""


class Watch:
    """A request for a callback when a run of the family `root` has moved past its seq in `seqs`."""

    __slots__ = ("callback", "root", "seqs")

    def __init__(self, root: str, seqs: dict[str, int], callback: Callable[[], object]) -> None:
        self.root, self.seqs, self.callback = root, seqs, callback


class Poller:
    """A family whose lease this runtime holds announces its own commits, so only its root is polled."""

    def __init__(self, scheduler: Scheduler, store: Store, held: Mapping[str, Held]) -> None:
        self._scheduler, self._store, self._held = scheduler, store, held
        self._watches: dict[Watch, None] = {}
        self._stirred: dict[str, None] = {}
        self._held_at = 0.0
        self._is_looking = False
        self._mutex = Mutex()

    def add(self, watch: Watch) -> None:
        """Call it back until it is removed."""
        self._watches[watch] = None
        self.start()

    def remove(self, watch: Watch) -> None:
        """Forget it."""
        self._watches.pop(watch, None)

    def stir(self, root: str) -> None:
        """Check that family's watches: one of its turns has read entries that another process wrote."""
        if self._watches:
            self._stirred[root] = None

    def start(self) -> None:
        """Keep looking for as long as anything is held or watched."""
        with self._mutex:
            if not self._is_looking:
                self._set_alarm(0)
                self._is_looking = True

    def _set_alarm(self, runs: int) -> None:
        pool, pause = self._scheduler.pool, _WATCHED_EVERY if self._watches else _HELD_EVERY
        self._scheduler.alarms.after(pause + runs * _PAUSE_FOR_A_RUN, lambda: pool.submit(pool.upkeep, self._look))

    def _look(self) -> None:
        runs = 0
        try:
            runs = self._look_at_watched(self._look_at_held())
        except StoreError:  # Those who watch find it out for themselves, and report it.
            for watch in list(self._watches):
                if watch.root not in self._held:
                    watch.callback()
        finally:
            with self._mutex:
                self._is_looking = bool(self._held or self._watches)
                if self._is_looking:
                    self._set_alarm(runs)

    def _look_at_held(self) -> set[str]:
        now = self._scheduler.system.monotonic()
        if not self._held or now - self._held_at < _HELD_EVERY + len(self._held) * _PAUSE_FOR_A_RUN:
            return set()
        held, self._held_at = dict(self._held), now
        seqs = {root: family.seq for root, family in held.items()}
        return {root for root in self._store.changed(seqs) if held[root].doubt(seqs[root])}

    def _look_at_watched(self, stirred: set[str]) -> int:
        while self._stirred:
            stirred.add(self._stirred.popitem()[0])
        watches = [each for each in list(self._watches) if each.root not in self._held or each.root in stirred]
        seqs: dict[str, int] = {}
        for watch in watches:
            for id, seq in watch.seqs.copy().items():
                seqs[id] = min(seq, seqs.get(id, seq))
        changed = self._store.changed(seqs) if seqs else {}
        for watch in watches if changed else ():
            if any(changed.get(id, seq) != seq for id, seq in watch.seqs.copy().items()):
                watch.callback()
        return len(seqs)
