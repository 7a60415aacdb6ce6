"""Threads, locks and event loops in virtual time, where a seed decides who runs next.

A thread is a greenlet. It runs until it sleeps, takes a lock, calls the store or waits for its loop, and each of those
takes a random moment. Nothing else switches threads, so the engine's plain mutexes are never found taken.
"""

import asyncio
import sys
from contextlib import contextmanager
from contextvars import Context
from heapq import heappop, heappush
from itertools import count
from math import inf

from greenlet import GreenletExit, getcurrent, greenlet


class Thread(greenlet):
    """`ticket` names the one wake-up that it waits for. One without a `process` is the simulation's own."""

    def __init__(self, function, number, process, parent):
        super().__init__(function, parent)
        self.number, self.process, self.ticket, self.gr_context = number, process, None, Context()


class Scheduler:
    """`pace` is how many seconds a long moment takes."""

    def __init__(self, random, pace):
        self.random, self.now, self.is_over = random, 0.0, False
        self._pace, self._hub, self._threads, self._queue = pace, getcurrent(), [], []
        self._numbers, self._is_alone = count(1), False

    def start(self, function, process=None):
        thread = Thread(function, next(self._numbers), process, self._hub)
        self._threads.append(thread)
        self.wake(thread)
        return thread

    def run(self, most):
        """Run threads until `is_over`, and say whether that took no more than `most` switches."""
        queue, hooks = self._queue, sys.get_asyncgen_hooks()
        for _ in range(most):
            if self.is_over:
                return True
            time, ticket, thread = heappop(queue)
            if ticket != thread.ticket or (thread.process is not None and not thread.process.is_alive):
                continue
            self.now = time
            if thread.process is not None and time < thread.process.paused_until:
                self.wake(thread, thread.process.paused_until - time)
            else:
                thread.switch()
                # Python keeps these for each real thread.
                asyncio._set_running_loop(None)
                sys.set_asyncgen_hooks(*hooks)
        return False

    def unwind(self):
        """End every thread, or its frames would never be freed."""
        self.is_over, hooks = True, sys.get_asyncgen_hooks()
        for thread in self._threads:
            try:
                thread.throw()
            except Exception:  # What its clean-up makes of that is no part of the simulation.
                continue
            finally:
                asyncio._set_running_loop(None)
                sys.set_asyncgen_hooks(*hooks)

    def is_outside(self):
        """Whether the caller must not wait: it is none of the threads, or is `alone`."""
        return self._is_alone or getcurrent() is self._hub

    @contextmanager
    def alone(self):
        """Meanwhile no other thread runs."""
        self._is_alone = True
        try:
            yield
        finally:
            self._is_alone = False

    def wake(self, thread, after=0.0):
        thread.ticket = next(self._numbers)
        heappush(self._queue, (self.now + after + self._moment(), thread.ticket, thread))

    def _moment(self):
        chance = self.random.random()
        return 1e-6 + self._pace * (10 if chance > 0.998 else chance**4)

    def sleep(self, seconds=0.0):
        """Wait that long and a moment, or until woken."""
        if self.is_outside():
            return
        if self.is_over:
            raise GreenletExit
        thread = getcurrent()
        thread.ticket = None
        if seconds != inf:
            self.wake(thread, max(seconds, 0.0))
        loop, hooks = asyncio._get_running_loop(), sys.get_asyncgen_hooks()
        try:
            self._hub.switch()
        finally:
            if loop is not None:
                asyncio._set_running_loop(loop)
                sys.set_asyncgen_hooks(*hooks)

    def stop(self):
        """End the simulation, and the calling thread with it."""
        self.is_over = True
        self._hub.switch()


class Lock:
    """As `threading.Lock`."""

    def __init__(self, scheduler):
        self._scheduler, self._is_locked, self._waiting = scheduler, False, []

    def acquire(self, blocking=True, timeout=-1):
        scheduler = self._scheduler
        if scheduler.random.random() < 0.3 or scheduler.is_over:
            scheduler.sleep()
        end = inf if timeout < 0 else scheduler.now + timeout
        while self._is_locked and not scheduler.is_outside():
            if not blocking or scheduler.now >= end:
                return False
            self._waiting.append(getcurrent())
            scheduler.sleep(end - scheduler.now)
            self._waiting.remove(getcurrent())
        self._is_locked = True
        return True

    def release(self):
        if not self._is_locked:
            raise RuntimeError("release unlocked lock")
        self._is_locked = False
        for thread in self._waiting:
            self._scheduler.wake(thread)

    def locked(self):
        return self._is_locked

    __enter__ = acquire

    def __exit__(self, *_):
        self.release()


class Task(asyncio.Task):
    """A loop that shuts down cancels a set of its tasks, whose order must not depend on their addresses."""

    def __init__(self, coroutine, *, number, **options):
        self._number = number
        super().__init__(coroutine, **options)

    def __hash__(self):
        return self._number


class Loop(asyncio.BaseEventLoop):
    """It is its own selector, and waits on the scheduler."""

    def __init__(self, scheduler, monotonic):
        super().__init__()
        self._scheduler, self._selector, self._sleeper, self.time = scheduler, self, None, monotonic
        numbers = count()
        self.set_task_factory(lambda loop, work, **options: Task(work, loop=loop, number=next(numbers), **options))

    def select(self, timeout):
        self._sleeper = getcurrent()
        self._scheduler.sleep(inf if timeout is None else timeout)
        self._sleeper = None

    def _write_to_self(self):
        sleeper, self._sleeper = self._sleeper, None
        if sleeper is not None:
            self._scheduler.wake(sleeper)

    def _process_events(self, events):
        """It has no sockets."""
