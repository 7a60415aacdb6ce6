"""The guard on Windows. Locks there belong to a handle and cannot be lost, so it only has writers take turns."""

import errno
import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress

from waystate.journal.sqlite.guard.interface import SHARED_LENGTH, SHARED_START, Guard, T

if sys.platform == "win32":
    import msvcrt

# A lock keeps others from reading its bytes, so this one lies next to SQLite's, where there is no data.
_TURN = SHARED_START + SHARED_LENGTH


class WindowsGuard(Guard):
    """Makes writers take turns by locking one byte of the database file."""

    def __init__(self, path: str) -> None:
        super().__init__(path)
        self._writing = threading.RLock()

    def write(self, transaction: Callable[[], T]) -> T:
        with self._writing:
            if not self.descriptors:
                self.descriptors.append(os.open(self.path, os.O_RDWR))
            (database,) = self.descriptors
            try:
                if not _set_turn(database, taken=True):
                    raise BlockingIOError(errno.EAGAIN, "another process is writing")
                return transaction()
            finally:
                _set_turn(database, taken=False)


def _set_turn(database: int, *, taken: bool) -> bool:
    """Lock or unlock the writers' byte. Returns False if another process has it."""
    if sys.platform == "win32":
        os.lseek(database, _TURN, os.SEEK_SET)
        with suppress(PermissionError):
            msvcrt.locking(database, msvcrt.LK_NBLCK if taken else msvcrt.LK_UNLCK, 1)
            return True
    return False
