"""Waiting that need not hold a thread.

Whatever waits is a generator that yields a `Wait`. `block` runs one on the caller's thread, and `Background` in pieces
on the pool, so the logic is written once.
"""

from collections.abc import Callable, Generator
from contextvars import Context
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

from waystate.engine.alarms import Alarm, Alarms
from waystate.engine.pool import Lane, Pool
from waystate.engine.system import System

Result = TypeVar("Result")

# A thread that waits looks up this often, for Ctrl-C on Windows and in case no other thread can be had.
_LOOK_UP, _LOOK_UP_STARVED = 0.5, 0.01


class Bell:
    """Rings once, for one listener. It takes no lock, so a signal handler may ring it."""

    __slots__ = ("_listeners", "has_rung")

    def __init__(self) -> None:
        self.has_rung = False
        self._listeners: list[Callable[[], object]] = []

    def ring(self) -> None:
        """Call the listener, now or as soon as there is one."""
        self.has_rung = True
        try:
            listener = self._listeners.pop()
        except IndexError:
            return
        listener()

    def listen(self, listener: Callable[[], object]) -> None:
        """Set the listener. It is called at once if the bell has already rung."""
        self._listeners.append(listener)
        if self.has_rung:
            self.ring()


class Wait(NamedTuple):
    """Go on when the bell rings, or after `seconds`."""

    bell: Bell
    seconds: float | None = None


Waiting: TypeAlias = Generator[Wait, None, Result]


class Scheduler:
    """Runs a waiting generator, on the caller's thread or in the background."""

    def __init__(self, system: System, pool: Pool, alarms: Alarms) -> None:
        self.system, self.pool, self.alarms = system, pool, alarms

    def block(self, waiting: Waiting[Result]) -> Result:
        """Run it to its end on this thread. What a signal handler raises meanwhile is raised in it."""
        try:
            wait = next(waiting)
            while True:
                try:
                    self.wait(wait)
                except BaseException as error:
                    wait = waiting.throw(error)
                else:
                    wait = next(waiting)
        except StopIteration as end:
            result: Result = end.value
            return result
        finally:
            waiting.close()

    def wait(self, wait: Wait) -> None:
        """Wait on this thread."""
        gate, monotonic = self.system.lock(), self.system.monotonic
        gate.acquire()
        wait.bell.listen(gate.release)
        end = float("inf") if wait.seconds is None else monotonic() + wait.seconds
        while (left := end - monotonic()) > 0:
            is_starved = self.pool.is_starved or self.alarms.is_starved
            if gate.acquire(timeout=min(left, _LOOK_UP_STARVED if is_starved else _LOOK_UP)):
                return
            if not self.alarms.has_thread:
                self.alarms.ring()
            if self.pool.is_starved:
                self.pool.run_queued()

    def start(self, waiting: Waiting[Result], variables: Context, done: "Done[Result]", lane: Lane) -> None:
        """Run it in a lane of the pool, with those context variables."""
        Background(self, waiting, variables, done, lane).wake()


Done: TypeAlias = Callable[[Result | None, BaseException | None], object]
"""Is given what was returned, or what was raised."""


class Background(Generic[Result]):
    """Something that waits, and has no thread meanwhile."""

    __slots__ = ("_alarm", "_done", "_lane", "_scheduler", "_variables", "_waiting")

    def __init__(
        self, scheduler: Scheduler, waiting: Waiting[Result], variables: Context, done: Done[Result], lane: Lane
    ) -> None:
        self._scheduler, self._waiting, self._variables, self._done = scheduler, waiting, variables, done
        self._lane = lane
        self._alarm: Alarm | None = None

    def wake(self) -> None:
        """Have its next piece run."""
        self._scheduler.pool.submit(self._lane, self._go_on)

    def _go_on(self) -> None:
        if self._alarm is not None:
            self._alarm.cancel()
        result: Any = None
        try:
            bell, seconds = self._variables.run(next, self._waiting)
        except StopIteration as end:
            result = end.value
        except BaseException as error:
            self._done(None, error)
            return
        else:
            self._alarm = None if seconds is None else self._scheduler.alarms.after(seconds, bell.ring)
            bell.listen(self.wake)
            return
        self._done(result, None)
