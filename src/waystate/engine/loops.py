"""Where `async def` work runs, and how other threads reach a loop."""

import sys
from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from threading import Lock as Mutex
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import WeakKeyDictionary

from waystate.engine.system import System
from waystate.engine.waiting import Scheduler

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop, Task

_CLEAN_UP_SECONDS = 2
_CALLBACKS_AT_ONCE = 256
_CANCELS_IN_A_SHUTDOWN = 5
# While no thread can be had: how long a loop runs on a borrowed one, and the pause after that.
_SLICE = 0.005
# A loop keeps only weak references to its tasks.
_TASKS: "set[Task[Any]]" = set()


def on_a_loop() -> bool:
    """Whether an event loop is running on this thread."""
    asyncio = sys.modules.get("asyncio")
    try:
        return asyncio is not None and asyncio.get_running_loop() is not None
    except (RuntimeError, AttributeError):  # There is none, or another thread is still importing asyncio.
        return False


class Whereabouts(NamedTuple):
    """Where some code is running."""

    thread: int
    loop: "AbstractEventLoop | None" = None
    task: object = None


def whereabouts(system: System) -> Whereabouts:
    """The thread, loop and asyncio task of the code that calls this."""
    if not on_a_loop():
        return Whereabouts(system.thread_id())
    import asyncio

    return Whereabouts(system.thread_id(), asyncio.get_running_loop(), asyncio.current_task())


class _Post:
    """Callbacks on their way to one loop. Waking a loop is a system call, so many share one."""

    def __init__(self) -> None:
        self.callbacks: deque[Callable[[], object]] = deque()
        self.is_woken = False

    def wake(self, loop: "AbstractEventLoop") -> None:
        if not self.is_woken:
            self.is_woken = True
            with suppress(RuntimeError):
                loop.call_soon_threadsafe(self.deliver, loop)

    def deliver(self, loop: "AbstractEventLoop") -> None:
        self.is_woken = False
        try:
            for _ in range(min(len(self.callbacks), _CALLBACKS_AT_ONCE)):
                self.callbacks.popleft()()
        finally:
            if self.callbacks and not self.is_woken:
                self.is_woken = True
                loop.call_soon(self.deliver, loop)


class Loop:
    """The caller's event loop under `AsyncRuntime`, and otherwise one on a thread of its own."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._system, self._pool, self._alarms = scheduler.system, scheduler.pool, scheduler.alarms
        self._standing_in: AbstractEventLoop | None = None
        self.borrowed: AbstractEventLoop | None = None
        self._own: AbstractEventLoop | None = None
        self._thread: int | None = None
        self._posts: WeakKeyDictionary[AbstractEventLoop, _Post] = WeakKeyDictionary()
        self._gathering: dict[int, dict[AbstractEventLoop, _Post]] = {}
        self._watched: dict[object, tuple[AbstractEventLoop, Callable[[], object]]] = {}
        self._cancels: WeakKeyDictionary[AbstractEventLoop, Counter[str]] = WeakKeyDictionary()
        self._mutex = Mutex()

    def get(self) -> "AbstractEventLoop":
        """A loop that runs what it is given."""
        if self.borrowed is not None and self.borrowed.is_running():
            return self.borrowed
        with self._mutex:
            if self._own is None:
                self._own = self._system.new_loop()
                self._find_thread(self._own)
            return self._own

    def _find_thread(self, loop: "AbstractEventLoop") -> None:
        """Until it can have one of its own, it runs in slices, as jobs of the pool."""
        try:
            self._system.start_thread(partial(self._serve, loop), "waystate-loop")
        except RuntimeError:
            self._alarms.after(_SLICE, partial(self._pool.submit, self._pool.apart, partial(self._run_slice, loop)))

    def _run_slice(self, loop: "AbstractEventLoop") -> None:
        try:
            if not on_a_loop():
                self._thread = self._system.thread_id()
                loop.call_later(_SLICE, loop.stop)
                loop.run_forever()
        finally:
            self._thread = None
            if self._own is loop:
                self._find_thread(loop)
            else:
                loop.close()

    def ask_to_stand_in(self) -> None:
        """No thread could be started, so have the caller's loop run the queued jobs and alarms."""
        loop = self.borrowed
        if loop is not None and self._standing_in is not loop:
            self._standing_in = loop
            self.post(loop, partial(self._stand_in, loop))

    def _stand_in(self, loop: "AbstractEventLoop") -> None:
        """Those who await have no thread to lend, so their loop does what no other thread is there for."""
        self._standing_in = None
        if self._alarms.is_starved:
            self._alarms.ring()
        if self._pool.is_stranded:
            self._pool.run_queued()
        if self._alarms.is_starved or self._pool.is_stranded:
            loop.call_later(_SLICE, self.ask_to_stand_in)

    def _serve(self, loop: "AbstractEventLoop") -> None:
        self._thread = self._system.thread_id()
        try:
            serve_loop(loop)
        finally:
            self._thread = None
        self.sweep(on_this_thread=True)

    def is_here(self) -> bool:
        """Whether its own loop runs on this thread."""
        return self._thread == self._system.thread_id()

    def post(self, loop: "AbstractEventLoop", callback: Callable[[], object]) -> None:
        """Have a loop call back, unless it has closed."""
        post = self._posts.get(loop) or self._posts.setdefault(loop, _Post())
        post.callbacks.append(callback)
        if not post.is_woken:
            later = self._gathering.get(self._system.thread_id())
            if later is None:
                post.wake(loop)
            else:
                later[loop] = post

    @contextmanager
    def gathering(self) -> Iterator[None]:
        """What this thread posts meanwhile waits until the end. Or it and the loop would trade the GIL for each."""
        me = self._system.thread_id()
        later = self._gathering[me] = {}
        try:
            yield
        finally:
            self._gathering.pop(me, None)
            for loop, post in later.items():
                post.wake(loop)

    @staticmethod
    def keep(task: "Task[Any]") -> None:
        """Hold on to an attempt's task until it is done."""
        _TASKS.add(task)
        task.add_done_callback(_TASKS.discard)

    def may_be_shutting_down(self, loop: "AbstractEventLoop", key: str) -> bool:
        """Count a cancellation of that work. What is cancelled again and again on one loop is cancelling itself."""
        counts = self._cancels.setdefault(loop, Counter())
        counts[key] += 1
        return counts[key] <= _CANCELS_IN_A_SHUTDOWN

    def watch(self, work: object, loop: "AbstractEventLoop", on_closed: Callable[[], object]) -> None:
        """Until `unwatch`, call back if the loop is found closed. A user's loop may close with work still on it."""
        self._watched[work] = (loop, on_closed)

    def unwatch(self, work: object) -> None:
        """That work has ended."""
        self._watched.pop(work, None)

    def sweep(self, on_this_thread: bool = False) -> None:
        """Let go of all that is on closed loops, and tell those who watch. A loop gives no notice when it closes."""
        for work, (loop, on_closed) in self._watched.copy().items():
            if not loop.is_closed() or self._watched.pop(work, None) is None:
                continue
            if on_this_thread:
                on_closed()
            else:
                self._pool.submit(self._pool.work, on_closed)
        _TASKS.difference_update([task for task in _TASKS.copy() if task.get_loop().is_closed()])
        for reference in self._posts.keyrefs():
            if (posted_to := reference()) is not None and posted_to.is_closed():
                self._posts.pop(posted_to, None)

    def wind_down(self) -> None:
        """Give cancelled attempts a moment to clean up, as by killing a program. Its thread dies with the process."""
        own, monotonic = self._own, self._system.monotonic
        end = monotonic() + _CLEAN_UP_SECONDS
        while not self.is_here() and monotonic() < end and any(task.get_loop() is own for task in _TASKS.copy()):
            self._system.sleep(0.005)

    def close(self) -> None:
        """Stop its own loop."""
        self.wind_down()
        self.sweep(on_this_thread=True)
        with self._mutex:
            own, self._own = self._own, None
        if own is not None:
            own.call_soon_threadsafe(own.stop)


def serve_loop(loop: "AbstractEventLoop") -> None:
    """Run a loop until it is stopped, then cancel what is left on it and close it."""
    import asyncio

    with asyncio.Runner(loop_factory=lambda: loop):
        while True:
            # One task's `sys.exit` must not end all the others. Whoever awaits that task gets the error.
            with suppress(SystemExit, KeyboardInterrupt):
                loop.run_forever()
                return
