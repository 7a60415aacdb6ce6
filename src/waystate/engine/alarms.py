"""Calling back at a time: one thread for all the timeouts, timers and pauses of a runtime."""

from collections.abc import Callable
from contextlib import suppress
from heapq import heapify, heappop, heappush
from itertools import count
from threading import Lock as Mutex

from waystate.engine.system import System
from waystate.values.log import log

_LINGER = 1.0


class Alarm:
    """A callback that is scheduled."""

    __slots__ = ("callback",)

    def __init__(self, callback: Callable[[], object]) -> None:
        self.callback: Callable[[], object] | None = callback

    @property
    def is_set(self) -> bool:
        """Whether it has neither rung nor been cancelled."""
        return self.callback is not None

    def cancel(self) -> None:
        """Do not call back."""
        self.callback = None


Heap = list[tuple[float, int, Alarm]]


class Alarms:
    """Callbacks run on its thread, so they must not block. The thread lives only while an alarm is set.

    `now` is the clock of stored times. It may jump, so it is read at least every `glance` seconds.
    """

    def __init__(self, system: System, now: Callable[[], float], glance: float) -> None:
        self._system, self._now, self._glance = system, now, glance
        self._delays: Heap = []
        self._times: Heap = []
        self._numbers = count()
        self._tidy_at = 64
        self._mutex, self._gate = Mutex(), system.lock()
        self._gate.acquire()
        self.has_thread = self._closed = False
        self.on_starved: Callable[[], object] = bool

    @property
    def is_starved(self) -> bool:
        """Whether an alarm is set, and no thread could be started to ring it."""
        return not (self.has_thread or self._closed) and bool(self._delays or self._times)

    def after(self, seconds: float, callback: Callable[[], object]) -> Alarm:
        """Call back after a while, whatever becomes of the clock."""
        return self._set(self._delays, self._system.monotonic() + seconds, callback)

    def at(self, time: float, callback: Callable[[], object]) -> Alarm:
        """Call back when a stored time has come."""
        return self._set(self._times, time, callback)

    def close(self) -> None:
        """Call back no more."""
        self._closed = True
        self._nudge()

    def ring(self) -> float | None:
        """Call those that are due, and give the seconds until the next, if there is one."""
        with self._mutex:
            monotonic, now = self._system.monotonic(), self._now()
            due = _take_due(self._delays, monotonic) + _take_due(self._times, now)
            pauses = [self._delays[0][0] - monotonic] if self._delays else []
            pauses += [min(self._times[0][0] - now, self._glance)] if self._times else []
        for alarm in due:
            try:
                callback, alarm.callback = alarm.callback, None
                if callback is not None:
                    callback()
            except Exception:
                log().exception("An alarm failed.")
        return min(pauses, default=None)

    def _set(self, heap: Heap, time: float, callback: Callable[[], object]) -> Alarm:
        alarm = Alarm(callback)
        with self._mutex:
            if len(heap) > self._tidy_at:
                heap[:] = [each for each in heap if each[2].callback is not None]
                heapify(heap)
                self._tidy_at = 64 + 2 * max(len(self._delays), len(self._times))
            heappush(heap, (time, next(self._numbers), alarm))
            if not self.has_thread:
                try:
                    self._system.start_thread(self._serve, "waystate-alarms")
                    self.has_thread = True
                except RuntimeError:  # No thread can be had. Callers who wait ring the alarms meanwhile.
                    self.on_starved()
            elif heap[0][2] is alarm:
                self._nudge()
        return alarm

    def _nudge(self) -> None:
        with suppress(RuntimeError):  # It has been nudged already.
            self._gate.release()

    def _serve(self) -> None:
        while not self._closed:
            pause = self.ring()
            if not self._gate.acquire(timeout=_LINGER if pause is None else min(pause, _LINGER)) and pause is None:
                with self._mutex:
                    if not self._delays and not self._times:
                        self.has_thread = False
                        return


def _take_due(heap: Heap, now: float) -> list[Alarm]:
    due = []
    while heap and (heap[0][0] <= now or heap[0][2].callback is None):
        due.append(heappop(heap)[2])
    return due
