"""The guard on a Unix without open file description locks. It cannot keep SQLite's locks, so it notices their loss.

Around each use it takes the standing locks again, and checks that no other process deleted the log or emptied the index
while they were gone. If one did, this process must not touch the file again. Writers take turns by `flock` on the log,
which SQLite never locks.
"""

import os
import sqlite3
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from waystate.journal.sqlite.guard.interface import SHARED_LENGTH, SHARED_START, T
from waystate.journal.sqlite.guard.unix import ATTACHED, UnixGuard
from waystate.values.errors import StoreError

if sys.platform != "win32":
    import fcntl

# SQLite only locks this byte of the index, so what is written there stays until the file is emptied.
_WITNESS = 120


class PosixGuard(UnixGuard):
    """Checks for lost locks from `adopt` on. Before that, and in a read-only store, a connection lasts one read."""

    def __init__(self, path: str) -> None:
        super().__init__(path)
        self._files: dict[str, int] = {}
        self._lost = False
        self._checking = threading.RLock()

    def adopt(self, connection: sqlite3.Connection) -> None:
        super().adopt(connection)
        connection.execute("PRAGMA data_version").fetchall()  # The side files appear with the first read.
        with self._changing:
            if self._index is None:
                for suffix in ("", "-wal", "-shm"):
                    if suffix in self._files and not self._is_named(suffix, self._files[suffix]):
                        self._close(self._files.pop(suffix))
                    if suffix not in self._files:
                        self._files[suffix] = self._open(suffix, os.O_RDWR)
                self._index = self._files["-shm"]

    def enter(self) -> None:
        self._check()

    def read(self, query: Callable[[], T]) -> T:
        self._check()
        return super().read(query)

    def write(self, transaction: Callable[[], T]) -> T:
        with self._turn():
            self._check()
            os.pwrite(self._files["-shm"], b"\1", _WITNESS)
            result = transaction()
            self._check()
            if os.pread(self._files["-shm"], 1, _WITNESS) != b"\1":
                self._lost = True
                self._check()
            return result

    def disconnect(self, connection: sqlite3.Connection) -> None:
        with ExitStack() as stack:
            if len(self.connections) == 1:  # It may fold the log, and must not delete one that is being written to.
                stack.enter_context(self._without_checkpoints())
            stack.enter_context(self._checking)
            try:
                self._check()
            except StoreError:
                import ctypes

                # Closing would fold the old log over newer commits, and delete the new one. So it is never freed.
                ctypes.pythonapi.Py_IncRef(ctypes.py_object(connection))
            else:
                super().disconnect(connection)
                if not self._has_log():  # SQLite folded it: the other connections here have not yet read anything.
                    self._index = None

    def release(self) -> bool:
        if self._lost:
            return False
        self._index = None
        # While the log is in use the program may have a connection of its own, which would lose its locks.
        return not self._has_log()

    def _has_log(self) -> bool:
        return "-wal" in self._files and self._is_named("-wal", self._files["-wal"])

    def _lock_again(self) -> bool:
        try:
            fcntl.lockf(self._files[""], fcntl.LOCK_SH | fcntl.LOCK_NB, SHARED_LENGTH, SHARED_START)
            fcntl.lockf(self._files["-shm"], fcntl.LOCK_SH | fcntl.LOCK_NB, 1, ATTACHED)
        except (BlockingIOError, PermissionError):
            return False
        return True

    def _check(self) -> None:
        with self._checking:
            if self._index is not None and not (self._lock_again() and self._has_log()):
                self._lost = True
        if self._lost:
            raise StoreError(
                "STORE_UNAVAILABLE",
                f"This process lost its locks on {self.path}, and another process treated the store as unused. On this "
                "system that happens when a process opens its own store's files, for example in a step that searches "
                "their folder. Keep the store out of that folder, and restart the process.",
            )

    @contextmanager
    def _turn(self) -> Iterator[None]:
        with self._writing:
            try:
                fcntl.flock(self._files["-wal"], fcntl.LOCK_EX | fcntl.LOCK_NB)
                yield
            finally:
                fcntl.flock(self._files["-wal"], fcntl.LOCK_UN)

    @contextmanager
    def _without_checkpoints(self) -> Iterator[None]:
        with ExitStack() as stack:
            with suppress(BlockingIOError):
                stack.enter_context(self._recovering())
            yield

    @contextmanager
    def _recovering(self) -> Iterator[None]:
        with ExitStack() as stack:
            if self._index is not None:
                stack.enter_context(self._turn())
            yield
