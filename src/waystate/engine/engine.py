"""The engine of one runtime: the families that it has in memory, and its shutdown."""

import atexit
import os
from collections import OrderedDict
from collections.abc import Callable, Iterable, Sequence
from threading import Lock as Mutex
from typing import Any, Protocol
from weakref import WeakSet, WeakValueDictionary

from waystate.engine.runner import Runner
from waystate.engine.services import Clock, Services
from waystate.engine.system import System
from waystate.engine.waiting import Bell, Wait, Waiting
from waystate.journal.store import Store
from waystate.machine.entries import Entry

_REMEMBERED = 256
_LAST_CALL = 10.0
_MOMENT = 0.005


class Guest(Protocol):
    """An invocation, a worker or a follower that is using the engine, and must be told when it closes."""

    def wake(self) -> None:
        """Have it look whether the runtime is closing."""

    def needs_store(self) -> bool:
        """Whether it will be done in a moment, if the store stays open for that long."""


class Engine(Services):
    """The services, and a runner for each family that is in use or was used lately."""

    def __init__(self, system: System, store: Store, deps: Any, clock: Clock | None, lease: float) -> None:
        super().__init__(system, store, deps, clock, lease)
        # The connection to Temporal, if that does the queueing.
        self.dispatch: Any = None
        _ENGINES.add(self)

    def init_for_process(self) -> None:
        super().init_for_process()
        self.guests: dict[Guest, None] = {}
        self._runners: WeakValueDictionary[str, Runner] = WeakValueDictionary()
        self._recent: OrderedDict[str, Runner] = OrderedDict()
        self._registry = Mutex()

    def runner(self, root: str) -> Runner:
        """The one object for that family in this runtime."""
        with self._registry:
            runner = self._runners.get(root)
            if runner is None:
                runner = self._runners[root] = Runner(self, root)
            return runner

    def runner_of(self, id: str) -> Runner:
        """The runner of an existing run's family."""
        runner = self._runners.get(id) if isinstance(id, str) else None
        if runner is not None and runner.seq:
            return runner
        row = self.store.row(id) if isinstance(id, str) else None
        if row is None:
            raise self.unknown(id)
        return self.runner(row.root)

    def latest_commit(self, id: str) -> Sequence[Entry]:
        """The entries of this runtime's latest commit to a root, if they are still in memory."""
        runner = self._runners.get(id)
        known = None if runner is None else runner.runs.open.get(id)
        return () if known is None else known.latest

    def remember(self, runner: Runner) -> None:
        """Keep a family that may be called again, so that it need not be replayed."""
        root = runner.family.members.get(runner.root)
        with self._registry:
            self._recent.pop(runner.root, None)
            if root is not None and root.run.seq and not root.run.ended:
                self._recent[runner.root] = runner
                if len(self._recent) > _REMEMBERED:
                    self._recent.popitem(last=False)

    def drain(self, runners: Callable[[], Iterable[Runner]], grace: float) -> Waiting[None]:
        """Let these finish what is running for up to `grace` seconds, and hand back the rest."""
        end = self.system.monotonic() + grace
        try:
            while (held := [each for each in runners() if each.lease.is_held]) and self.system.monotonic() < end:
                for runner in held:
                    runner.give_way()
                yield Wait(Bell(), _MOMENT * (1 + len(held) // 200))
        finally:
            for runner in runners():
                if runner.lease.is_held or runner.is_unsure:
                    runner.hand_back()

    def holding(self) -> list[Runner]:
        """The runners of the families whose leases it has."""
        return list(self.held.values())

    def close(self, grace: float) -> None:
        """Start nothing new, drain, and let go of the store."""
        if self.closed:
            return
        self.closing = True
        try:
            self._wake_guests()
            with self._registry:
                runners = list(self._runners.values())
            for runner in runners:
                with runner.locked():  # A turn that began before `closing` may be about to take its lease.
                    pass
                runner.unlocked()
            unsure = [runner for runner in runners if runner.is_unsure]
            self.scheduler.block(self.drain(lambda: [*self.holding(), *unsure], grace))
            self._wait_for_guests()
            if self.dispatch is not None:
                self.dispatch.close()
        finally:
            self.closed = True
            self._recent.clear()
            self.loop.close()
            self.store.close()
            self._wake_guests()
            self.alarms.close()

    def _wake_guests(self) -> None:
        for guest in self.guests.copy():
            guest.wake()

    def _wait_for_guests(self) -> None:
        """Keep the store open for a moment, so that waiting invocations can read their runs and return."""
        end = self.system.monotonic() + _LAST_CALL
        while self.system.monotonic() < end and any(guest.needs_store() for guest in self.guests.copy()):
            self.scheduler.wait(Wait(Bell(), _MOMENT))


_ENGINES: WeakSet[Engine] = WeakSet()


def _after_fork() -> None:
    for engine in _ENGINES:
        engine.init_for_process()


@atexit.register
def _before_exit() -> None:
    # A program that ends without `close`, by Ctrl-C for one, has not crashed.
    for engine in list(_ENGINES):
        if engine.held:
            engine.close(0)
        engine.loop.wind_down()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
