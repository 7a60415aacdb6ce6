"""Committing the turns of many families together."""

from collections import deque
from collections.abc import Callable
from contextlib import suppress
from threading import Lock as Mutex

from waystate.engine.loops import Loop
from waystate.engine.waiting import Scheduler
from waystate.journal.store import Commit, Store

# Emits wait a moment for others. The more families emit, the longer, up to what the manual says may be lost.
_SOONEST, _LATEST, _FOR_A_FAMILY = 0.02, 0.08, 0.0002


class Batches:
    """Group commit. A commit waits only for the turns that are already queued, so that they share one sync."""

    def __init__(self, scheduler: Scheduler, loop: Loop, store: Store) -> None:
        self._pool, self._alarms, self._store = scheduler.pool, scheduler.alarms, store
        self._loop = loop
        self._commits: deque[tuple[Commit, Callable[[Exception | None], None]]] = deque()
        self._is_queued = False
        self._later: list[Callable[[], None]] = []
        self._delay = _SOONEST
        self._mutex = Mutex()

    def add(self, commit: Commit, done: Callable[[Exception | None], None]) -> None:
        """Write it soon, and call `done` with what went wrong, if anything."""
        self._commits.append((commit, done))
        if len(self._commits) >= self._store.batch or not self._pool.turns.jobs:
            self.flush()
        elif not self._is_queued:
            self._is_queued = True
            self._pool.submit(self._pool.turns, self._flush_queued)

    def _flush_queued(self) -> None:
        self._is_queued = False
        self.flush()

    def flush(self) -> None:
        """Write those that wait."""
        while self._commits:
            batch: list[tuple[Commit, Callable[[Exception | None], None]]] = []
            with suppress(IndexError):
                while len(batch) < self._store.batch:
                    batch.append(self._commits.popleft())
            try:
                outcomes = self._store.commit_all([commit for commit, _ in batch])
            except Exception as error:
                outcomes = [error] * len(batch)
            with self._loop.gathering():
                for (_, done), outcome in zip(batch, outcomes, strict=True):
                    done(outcome)

    def later(self, ask_for_turn: Callable[[], None]) -> None:
        """Call back in a moment, together with all who ask meanwhile."""
        with self._mutex:
            self._later.append(ask_for_turn)
            if len(self._later) == 1:
                self._alarms.after(self._delay, self._call_back)

    def _call_back(self) -> None:
        with self._mutex:
            callbacks, self._later = self._later, []
        self._delay = min(_SOONEST + len(callbacks) * _FOR_A_FAMILY, _LATEST)
        for callback in callbacks:
            callback()
