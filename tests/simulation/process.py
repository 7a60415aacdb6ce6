"""A simulated process: the `System` that its engine is given, and its `Runtime` or `AsyncRuntime`."""

import traceback
from contextlib import contextmanager
from math import inf
from typing import NamedTuple
from unittest.mock import patch

from greenlet import getcurrent

from tests.simulation.scheduler import Lock, Loop
from tests.simulation.store import Connection
from waystate import AsyncRuntime, Runtime, WaystateError
from waystate.engine import runtime, system
from waystate.journal.holder import Liveness


class Post(NamedTuple):
    """Where a process runs, and as what. A clone shares its `machine`'s name, and sees none of its processes."""

    machine: int
    is_clone: bool
    skew: float
    is_async: bool
    # None if it is no worker.
    concurrency: int | None


class Process:
    """`is_alive` is false once it has crashed or exited, and then none of its threads runs again."""

    def __init__(self, world, number, post):
        self.world, self.post, self.name, self._scheduler = world, post, f"p{number}", world.scheduler
        self.is_alive, self.is_closing, self.paused_until = True, False, 0.0
        # When it began, when it ended, and until when it was last paused or cut off.
        self.born, self.died, self.absent_until = self._scheduler.now, inf, -inf
        self.has_crashed, self.is_stopping, self.on_sigterm = False, False, None
        self._main, self._booted = None, world.random.uniform(-1e5, 0)
        self.connection = Connection(self)
        with patch.object(system, "SYSTEM", self), patch.object(runtime, "open_store", lambda _: self.connection):
            kind = AsyncRuntime if post.is_async else Runtime
            self.runtime = kind("store", world.scenario.workflows, self, lease=world.lease)
        if post.is_async:
            self._loop = self.new_loop()
            self._main = self.start_thread(self._loop.run_forever)

    def __str__(self):
        return self.name

    def now(self):
        return self.world.epoch + self._scheduler.now + self.post.skew

    def monotonic(self):
        return self._scheduler.now - self._booted

    def sleep(self, seconds):
        self._scheduler.sleep(seconds)

    def lock(self):
        return Lock(self._scheduler)

    def thread_id(self):
        return getattr(getcurrent(), "number", 0)

    def start_thread(self, function, name=""):
        def run():
            try:
                function()
            except Exception:
                self.world.ledger.exceptions.append(f"A thread of {self} died. {traceback.format_exc()}")

        return self._scheduler.start(run, self)

    def is_main_thread(self):
        return getcurrent() is self._main

    def new_loop(self):
        loop = Loop(self._scheduler, self.monotonic)
        loop.set_exception_handler(lambda _, what: self.world.ledger.exceptions.append(f"A loop of {self}: {what}"))
        return loop

    def token(self, size):
        return self.world.random.randbytes(size).hex()

    def new_holder(self):
        return self.name

    def liveness(self, holder):
        other = self.world.processes[holder]
        if other is self:
            return Liveness.THIS_PROCESS
        if other.post.machine != self.post.machine:
            return Liveness.ELSEWHERE
        if other.post.is_clone != self.post.is_clone or not other.is_alive:
            return Liveness.DEAD
        return Liveness.STOPPED if self._scheduler.now < other.paused_until else Liveness.RUNNING

    def make(self, call, done):
        """Make a call of the public API, on a thread or in a task of its own. `done` is given its result or error."""

        def method():
            return getattr(self.runtime, call.verb)(*call.args, **call.options)

        def blocking():
            with _outcome(done) as give:
                if call.verb != "follow":
                    return give(method())
                for entry in method():
                    call.entries.append(entry)
                return give(None)

        async def awaited():
            with _outcome(done) as give:
                if call.verb != "follow":
                    return give(await method())
                async for entry in method():
                    call.entries.append(entry)
                return give(None)

        if self.post.is_async:
            self._loop.call_soon_threadsafe(lambda: setattr(call, "task", self._loop.create_task(awaited())))
        elif self._main is None or self._main.dead:
            self._main = self.start_thread(blocking)
        else:
            self.start_thread(blocking)

    def end(self, has_crashed):
        """From one of its own threads, this never returns."""
        self.is_alive, self.has_crashed, self.died = False, has_crashed, self._scheduler.now
        self.world.ended(self)
        if getcurrent().process is self:
            self._scheduler.sleep(inf)


@contextmanager
def _outcome(done):
    try:
        yield done
    except WaystateError as error:
        # A copy, which keeps no frames alive.
        done(WaystateError(error.code, error.message), type(error))
    except Exception as error:
        done(WaystateError("UNEXPECTED", traceback.format_exc()), type(error))


@contextmanager
def on_sigterm(act):
    """In place of the engine's, which would handle the real signal."""
    process = getcurrent().process
    process.on_sigterm = process.on_sigterm or act
    try:
        yield
    finally:
        if process.on_sigterm is act:
            process.on_sigterm = None
