"""Finding the task that kills its process, among all those that died with it.

Tasks that have crashed twice are suspects. Those with the most crashes run first, a quarter of them at a time, so
each further crash leaves a quarter as many. Only one that ran alone is blamed. Once that has happened, or the worst
suspects have all come through, the rest run together.
"""

import math
from collections.abc import Callable, Collection, Mapping
from threading import Lock as Mutex

from waystate.engine.waiting import Scheduler
from waystate.machine.commands import Place

_WAVES = 4
# How long after the latest suspect came no more are expected, and for how long a culprit clears the others.
_GATHER, _CLEARED = 0.1, 5.0


class Quarantine:
    """The suspects of one runtime, by family."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._waiting: dict[str, tuple[Mapping[Place, int], Callable[[], None]]] = {}
        # Those that may start or have started, each with whether it shares its wave.
        self.permits: dict[str, dict[Place, bool]] = {}
        self._crashes = self._wave = 0
        self._gathered_at = self._cleared_until = -math.inf
        self._is_set = False
        self._mutex = Mutex()

    def report(
        self, root: str, waiting: Mapping[Place, int], over: Collection[Place], wake: Callable[[], None]
    ) -> bool:
        """Take the crashes of a family's suspects that wait, and the permits that it is done with.

        Says whether it is to report again.
        """
        with self._mutex:
            if waiting and root not in self._waiting and not self._crashes:
                self._gathered_at = self._scheduler.system.monotonic() + _GATHER
            if waiting:
                self._waiting[root] = (waiting, wake)
            else:
                self._waiting.pop(root, None)
            if left := {place: shared for place, shared in self.permits.get(root, {}).items() if place not in over}:
                self.permits[root] = left
            else:
                self.permits.pop(root, None)
            self._set_alarm()
            return bool(waiting or left)

    def forget(self, root: str) -> None:
        """That family is no longer this runtime's."""
        self.report(root, {}, list(self.permits.get(root, ())), lambda: None)

    def culprit_found(self) -> None:
        """A task has been blamed, so the others are most likely harmless."""
        self._cleared_until = self._scheduler.system.monotonic() + _CLEARED

    def _set_alarm(self) -> None:
        if not self._is_set and not self.permits:
            self._is_set = True
            self._scheduler.alarms.after(max(self._gathered_at - self._scheduler.system.monotonic(), 0), self._admit)

    def _admit(self) -> None:
        with self._mutex:
            self._is_set = False
            if self._scheduler.system.monotonic() < self._gathered_at:
                self._set_alarm()
                return
            wave = self._next_wave()
            for root, place in wave:
                self.permits.setdefault(root, {})[place] = len(wave) > 1
            wakes = [self._waiting[root][1] for root in self.permits]
        for wake in wakes:
            wake()

    def _next_wave(self) -> list[tuple[str, Place]]:
        crashes = {(root, place): n for root, (waiting, _) in self._waiting.items() for place, n in waiting.items()}
        most = max(crashes.values(), default=0)
        if most < self._crashes or self._scheduler.system.monotonic() < self._cleared_until:
            self._crashes = 0
            return list(crashes)
        worst = [suspect for suspect, count in crashes.items() if count == most]
        if most > self._crashes:
            self._crashes, self._wave = most, math.ceil(len(worst) / _WAVES)
        return worst[: self._wave]
