"""Where work runs: a thread for each `def` that needs one, and one event loop for all `async def`.

The threads are daemons, so that a timed-out function which never returns cannot keep the process alive.
"""

from collections import deque
from collections.abc import Callable
from threading import Lock, Thread, current_thread
from time import monotonic, sleep
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop, Task
    from logging import Logger

_IDLE_SECONDS = 5
_CLEAN_UP_SECONDS = 2
# A loop keeps only weak references to its tasks.
_TASKS: "set[Task[Any]]" = set()


def log() -> "Logger":
    """The library's logger. `logging` is slow to import, and a healthy run never needs it."""
    import logging

    return logging.getLogger("waystate")


def on_a_loop() -> bool:
    """Whether an event loop is running on this thread."""
    import asyncio

    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


class Pool:
    """Starts each job at once. A thread that takes a job wakes the next, so quick jobs share one thread."""

    def __init__(self) -> None:
        self._jobs: deque[Callable[[], object]] = deque()
        self._idle: list[Lock] = []
        self._lock = Lock()
        self._waking = False

    def submit(self, job: Callable[[], object]) -> None:
        """Run it soon."""
        self._jobs.append(job)
        if not self._waking:
            self._wake()

    def _wake(self) -> None:
        with self._lock:
            if self._waking:
                return
            try:
                self._waking = True
                if self._idle:
                    self._idle.pop().release()
                else:
                    Thread(target=self._serve, name="waystate", daemon=True).start()
            except BaseException:
                self._waking = False
                raise

    def _serve(self) -> None:
        gate = Lock()
        gate.acquire()
        while True:
            self._waking = False
            while self._run_one():
                pass
            with self._lock:
                self._idle.append(gate)
            if not gate.acquire(timeout=_IDLE_SECONDS):
                with self._lock:
                    if gate in self._idle:
                        self._idle.remove(gate)
                        return
                gate.acquire()

    def _run_one(self) -> bool:
        try:
            job = self._jobs.popleft()
        except IndexError:
            return False
        try:
            if self._jobs and not self._waking:
                self._wake()
        except RuntimeError:  # No more threads can be had, so the jobs take turns.
            pass
        try:
            job()
        except Exception:
            log().exception("A background job failed.")
        return True


class Loop:
    """The caller's event loop under `AsyncRuntime`, and otherwise one on a thread of its own."""

    def __init__(self) -> None:
        self.borrowed: AbstractEventLoop | None = None
        self._own: AbstractEventLoop | None = None
        self._thread: Thread | None = None
        self._lock = Lock()

    def get(self) -> "AbstractEventLoop":
        """A loop that is running."""
        if self.borrowed is not None and self.borrowed.is_running():
            return self.borrowed
        with self._lock:
            if self._own is None:
                import asyncio

                self._own = asyncio.new_event_loop()
                self._thread = Thread(target=serve_loop, args=(self._own,), name="waystate-loop", daemon=True)
                self._thread.start()
            return self._own

    def is_here(self) -> bool:
        """Whether its own loop runs on this thread."""
        return self._thread is current_thread()

    @staticmethod
    def keep(task: "Task[Any]") -> None:
        """Hold on to an attempt's task until it is done."""
        _TASKS.add(task)
        task.add_done_callback(_TASKS.discard)

    def wind_down(self) -> None:
        """Give cancelled attempts a moment to clean up, as by killing a program. Its thread dies with the process."""
        own, end = self._own, monotonic() + _CLEAN_UP_SECONDS
        while not self.is_here() and monotonic() < end and any(task.get_loop() is own for task in _TASKS.copy()):
            sleep(0.005)

    def close(self) -> None:
        """Stop its own loop."""
        self.wind_down()
        with self._lock:
            if self._own is not None:
                self._own.call_soon_threadsafe(self._own.stop)
                self._own = None


def serve_loop(loop: "AbstractEventLoop") -> None:
    """Run a loop until it is stopped, then cancel what is left on it and close it."""
    import asyncio

    with asyncio.Runner(loop_factory=lambda: loop):
        loop.run_forever()
