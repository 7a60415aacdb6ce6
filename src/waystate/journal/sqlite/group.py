"""Group commit: threads that want to write while another does queue up, and one of them then writes for all."""

import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Generic, TypeVar

Job = TypeVar("Job")


class _Waiter(Generic[Job]):
    __slots__ = ("bell", "done", "job", "outcome")

    def __init__(self, job: Job) -> None:
        self.job = job
        self.done = False
        self.outcome: Any = None
        self.bell = threading.Lock()
        self.bell.acquire()

    def ring(self) -> None:
        with suppress(RuntimeError):
            self.bell.release()


class Group(Generic[Job]):
    """Passes batches of jobs to `write`, which returns a result or an exception for each and runs under `turn`."""

    def __init__(self, write: Callable[[list[Job]], list[Any]]) -> None:
        # An RLock knows its owner, so it can be released without knowing whether Ctrl-C came before it was taken.
        self.turn = threading.RLock()
        self._write = write
        self._queue: deque[_Waiter[Job]] = deque()

    def submit(self, job: Job) -> Any:
        """Wait until the job is written, and return its result."""
        queue, turn = self._queue, self.turn
        try:
            outcome = self._write([job])[0] if not queue and turn.acquire(False) else self._wait(_Waiter(job))
        finally:
            try:  # noqa: SIM105 - suppress() would cost a microsecond of every commit
                turn.release()
            except RuntimeError:
                pass
            if queue:
                with suppress(IndexError):
                    queue[0].ring()
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def _wait(self, waiter: _Waiter[Job]) -> Any:
        try:
            self._queue.append(waiter)
            while not waiter.done:
                if not self.turn.acquire(False):
                    # The timeout covers a ring that never came, from a thread that was interrupted.
                    waiter.bell.acquire(timeout=0.05)
                elif not waiter.done:
                    self._lead(waiter)
        finally:
            if not waiter.done:
                with suppress(ValueError):
                    self._queue.remove(waiter)
        return waiter.outcome

    def _lead(self, leader: _Waiter[Job]) -> None:
        if threading.current_thread() is threading.main_thread():
            # Ctrl-C interrupts this thread, and would leave the others not knowing whether they were written.
            self._queue.remove(leader)
            batch = [leader]
        else:
            batch = []
            with suppress(IndexError):
                while True:
                    batch.append(self._queue.popleft())
        try:
            outcomes = self._write([waiter.job for waiter in batch])
        except Exception as error:
            outcomes = [error] * len(batch)
        for waiter, outcome in zip(batch, outcomes, strict=True):
            waiter.outcome, waiter.done = outcome, True
            waiter.ring()
