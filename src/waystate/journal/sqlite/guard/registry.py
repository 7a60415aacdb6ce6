"""One guard for each file that this process has open, of the kind that the system allows."""

import atexit
import os
import sqlite3
import sys
import threading

from waystate.journal.sqlite.guard.interface import Guard
from waystate.journal.sqlite.guard.linux import LinuxGuard, has_ofd_locks

lock = threading.RLock()
_guards: dict[tuple[int, int, bool], Guard] = {}


def join(path: str, connection: sqlite3.Connection, *, writable: bool) -> Guard:
    """The guard of that file, which stays until this connection leaves it."""
    path = os.path.realpath(path)
    found = os.stat(path)
    key = (found.st_dev, found.st_ino, writable)
    with lock:
        # Out of the table until it has the connection, or a store that is collected just now would release it.
        guard = _guards.pop(key, None) or _new_guard(path, writable)
        guard.connections.add(connection)
        _guards[key] = guard
        return guard


def leave(guard: Guard, connection: sqlite3.Connection) -> None:
    """Close a connection, and the guard too if it was the last."""
    with lock:
        guard.disconnect(connection)
        guard.connections.discard(connection)
        _release_unused()


def forget_in_child() -> None:
    """After a fork. The child's copies of the descriptors would keep the locks of a parent that is killed."""
    global lock
    lock = threading.RLock()
    while _guards:
        _close(_guards.popitem()[1])


def _new_guard(path: str, writable: bool) -> Guard:
    if sys.platform == "win32":
        from waystate.journal.sqlite.guard.windows import WindowsGuard

        return WindowsGuard(path)
    if has_ofd_locks():
        return LinuxGuard(path, writable=writable)
    from waystate.journal.sqlite.guard.posix import PosixGuard

    return PosixGuard(path)


@atexit.register
def _release_unused() -> None:
    with lock:
        # The garbage collector may close a store, and so come here, while this thread is already in the loop.
        for key in list(_guards):
            if key in _guards and not _guards[key].connections:
                guard = _guards.pop(key)
                released = True  # After Ctrl-C too, so that no lock stays behind.
                try:
                    released = guard.release()
                finally:
                    if released:
                        _close(guard)
                    else:
                        _guards[key] = guard


def _close(guard: Guard) -> None:
    while guard.descriptors:
        os.close(guard.descriptors.pop())
