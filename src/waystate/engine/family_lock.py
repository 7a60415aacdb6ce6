"""The lock of a family, which may stay taken while its commit waits for others in a batch."""

from contextlib import AbstractContextManager

from waystate.engine.services import Services
from waystate.engine.waiting import Bell, Wait, Waiting


class FamilyLock:
    """Threads block on it, and generators queue for it. Whoever releases it calls `pass_on` afterwards."""

    __slots__ = ("_bells", "_services", "plain")

    def __init__(self, services: Services) -> None:
        self._services, self.plain = services, services.system.lock()
        self._bells: list[Bell] = []

    def for_this_thread(self) -> AbstractContextManager[object]:
        """To use in a `with`. A caller's own thread gets the plain lock, which Ctrl-C cannot leave taken."""
        pool = self._services.pool
        return self if pool.is_starved or pool.is_here() else self.plain

    def __enter__(self) -> None:
        if not self.plain.acquire(False):
            self._services.batches.flush()  # Its turn may be waiting there, for the very thread that would now block.
            with self._services.pool.aside():
                self.plain.acquire()

    def __exit__(self, *_: object) -> None:
        self.plain.release()

    def until_free(self) -> Waiting[None]:
        """Queue for it without a thread. It is then most likely free, and still to be taken."""
        while self.plain.locked():
            self._bells.append(bell := Bell())
            if not self.plain.locked():
                self.pass_on()
            yield Wait(bell)

    def pass_on(self) -> None:
        """Wake the first in the queue."""
        if self._bells:
            try:
                self._bells.pop(0).ring()
            except IndexError:  # Another thread has just done so.
                return
