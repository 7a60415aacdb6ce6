"""The engine's only access to time, threads, randomness and other processes, so that a simulation can replace them.

A lock that is held across a wait or a call to the store must come from here. One that guards a few lines need not.
"""

import os
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol

from waystate.journal.holder import Liveness, liveness, new_holder

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop


class Lock(Protocol):
    """As `threading.Lock`. Any thread may release it."""

    def acquire(self, blocking: bool = True, timeout: float = -1) -> bool: ...

    def release(self) -> None: ...

    def locked(self) -> bool: ...

    def __enter__(self) -> object: ...

    def __exit__(self, kind: Any, error: Any, traceback: Any, /) -> None: ...


class System:
    """The real system."""

    now: Callable[[], float] = staticmethod(time.time)
    monotonic: Callable[[], float] = staticmethod(time.monotonic)
    sleep: Callable[[float], None] = staticmethod(time.sleep)
    lock: Callable[[], Lock] = staticmethod(threading.Lock)
    thread_id: Callable[[], int] = staticmethod(threading.get_ident)

    def start_thread(self, function: Callable[[], object], name: str) -> None:
        """Raises `RuntimeError` if no more can be had.

        It is a daemon, so that a timed-out function which never returns cannot keep the process alive.
        """
        threading.Thread(target=function, name=name, daemon=True).start()

    def is_main_thread(self) -> bool:
        """Whether Ctrl-C can land on the calling thread."""
        return threading.current_thread() is threading.main_thread()

    def new_loop(self) -> "AbstractEventLoop":
        """An event loop that is not yet running."""
        import asyncio

        return asyncio.new_event_loop()

    def token(self, size: int) -> str:
        """That many random bytes, in hex."""
        return os.urandom(size).hex()

    def new_holder(self) -> str:
        """A name to hold leases under, which no other runtime has or had."""
        return new_holder()

    def liveness(self, holder: str) -> Liveness:
        """How a holder's process looks from here."""
        return liveness(holder)


SYSTEM = System()
