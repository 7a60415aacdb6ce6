"""The guard on Linux, whose open file description (OFD) locks outlast the closing of other descriptors.

They conflict with SQLite's locks, even in the same process, and end with the process.

| SQLite's lock | if it is lost, another process may | so the guard |
|---|---|---|
| the shared range | fold the live log into the database, and delete it | holds it too |
| `-shm` 128 | empty the index that this process has mapped | holds it too |
| `-shm` 120, 121 | write, checkpoint or rebuild the index during a write | holds 122 for each write and checkpoint |
| `-shm` 122 | rebuild the index while this process does | holds 129 for that |
| `-shm` 123 to 127 | write over pages during a read | reads again (see `unix.py`) |
| the exclusive lock | open a file that is being created, or folded | holds it in SQLite's place |
"""

import os
import sqlite3
import struct
import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from errno import EACCES, EINVAL, EPERM, EROFS
from functools import partial

from waystate.journal.sqlite.guard.interface import SHARED_LENGTH, SHARED_START, T
from waystate.journal.sqlite.guard.unix import ATTACHED, HEADER_SIZE, UnixGuard
from waystate.journal.sqlite.uri import uri

if sys.platform != "win32":
    import fcntl

_FLOCK = struct.Struct("hhqqi4x")
_SHARED = (SHARED_START, SHARED_LENGTH)
_EVERYTHING = (0, 0)
# SQLite locks this byte only to rebuild the index, so holding it keeps out a reader of any program that would.
_TURN = 122
# A checkpoint must lock this read mark, and is put off if it cannot.
_FIRST_MARK = 123
_RECOVERY = 129


def has_ofd_locks() -> bool:
    """Whether the kernel supports OFD locks. Some that emulate Linux do not."""
    if sys.platform != "linux":
        return False
    probe = os.open(os.devnull, os.O_RDONLY)
    try:
        _is_locked(probe, 0)
    except AttributeError:  # This Python was built without them.
        return False
    except OSError as error:
        return error.errno != EINVAL
    finally:
        os.close(probe)
    return True


class LinuxGuard(UnixGuard):
    """The guard with OFD locks. Its shared lock keeps connections from folding the log, so `release` does that."""

    def __init__(self, path: str, *, writable: bool) -> None:
        super().__init__(path)
        self._writable = writable
        self._database = self._open("", os.O_RDWR if writable else os.O_RDONLY)
        self._can_recover = self._adopted = False

    def enter(self) -> None:
        with self._changing:
            if self._index is not None:
                return
            if self._writable and os.path.exists(self.path + "-journal"):
                with suppress(BlockingIOError), self._alone():  # Reading undoes what a killed process left half done.
                    self._run_unlocked("PRAGMA user_version")
            _lock(self._database, fcntl.F_RDLCK, *_SHARED)
            self._attach()

    def adopt(self, connection: sqlite3.Connection) -> None:
        with self._changing:
            if self._index is None:
                with self._alone():
                    if not os.fstat(self._database).st_size:  # Any index is of a deleted store that may still be open.
                        with suppress(FileNotFoundError):
                            os.unlink(self.path + "-shm")
                    self._run_unlocked("PRAGMA journal_mode = WAL")
                    self._attach()
        self._adopted = True

    def write(self, transaction: Callable[[], T]) -> T:
        with self._writing:
            # Neither call runs Python code, so Ctrl-C cannot come between the transaction's end and the turn's.
            try:
                self._take_turn()
                return transaction()
            finally:
                self._end_turn()

    def release(self) -> bool:
        try:
            if _is_mapped(self.path + "-shm"):
                self._hand_over()
                return False
            # A log that cannot be folded now is read by whoever opens the store next.
            with suppress(OSError, sqlite3.Error):
                if self._writable and self._index is not None and self._is_named("", self._database):
                    _lock(self._database, fcntl.F_UNLCK, *_SHARED)  # Or two that close together would both give up.
                    _lock(self._database, fcntl.F_WRLCK, *_SHARED)
                    self._fold()
            return True
        finally:
            self._index = None
            for descriptor in reversed(self.descriptors):  # A child that has not yet reached its exec has copies.
                _lock(descriptor, fcntl.F_UNLCK, *_EVERYTHING)

    def _hand_over(self) -> None:
        """Leave the log for the user's own SQLite connection in this process to fold when it closes.

        This retakes the POSIX locks that the connection may have lost. Closing any descriptor would lose them again.
        """
        if self._index is not None and self._is_named("-shm", self._index):
            with suppress(OSError):
                fcntl.lockf(self._database, fcntl.LOCK_SH | fcntl.LOCK_NB, SHARED_LENGTH, SHARED_START)
                fcntl.lockf(self._index, fcntl.LOCK_SH | fcntl.LOCK_NB, 1, ATTACHED)

    def _fold(self) -> None:
        """Remove the side files. Those of a file that was only looked at stay, unless its log is empty."""
        log = self.path + "-wal"
        logged = os.path.exists(log) and os.path.getsize(log) > 0
        if logged and not self._adopted:
            return
        with suppress(FileNotFoundError):
            os.unlink(self.path + "-shm")
        if logged:
            self._run_unlocked("PRAGMA user_version")
        else:
            os.unlink(log)

    @contextmanager
    def _alone(self) -> Iterator[None]:
        try:
            _lock(self._database, fcntl.F_WRLCK, *_SHARED)
            yield
        finally:
            with suppress(BlockingIOError):
                _lock(self._database, fcntl.F_RDLCK, *_SHARED)

    def _run_unlocked(self, statement: str) -> None:
        """Run a statement on a connection with no locks and an in-memory index. Closing it folds the log."""
        with closing(sqlite3.connect(uri(self.path, "mode=rw&vfs=unix-none"), uri=True)) as connection:
            for pragma in ("locking_mode = EXCLUSIVE", "synchronous = FULL"):
                connection.execute(f"PRAGMA {pragma}").fetchall()
            connection.execute(statement).fetchall()

    def _attach(self) -> None:
        """Lock the index before SQLite maps it, if the file has a log or is about to."""
        start = os.pread(self._database, 20, 0)
        in_wal_mode = start.startswith(b"SQLite format 3\0") and start[19:] == b"\2"
        if not ((in_wal_mode and self._writable) or (start and os.path.exists(self.path + "-wal"))):
            return
        try:
            index, self._can_recover = self._create_index(), True
        except OSError as error:
            if self._writable or error.errno not in (EACCES, EPERM, EROFS):
                raise
            if not os.path.exists(self.path + "-shm"):
                return
            index, self._can_recover = self._open("-shm", os.O_RDONLY), False
        try:
            self._hold_index(index)
        except BaseException:
            self._close(index)
            raise
        self._take_turn = _locker(index, fcntl.F_WRLCK, _TURN)
        self._end_turn = _locker(index, fcntl.F_UNLCK, _TURN)
        self._index = index

    def _create_index(self) -> int:
        """Open or create the index as SQLite would: with the database's permissions and, for root, its owner."""
        database = os.fstat(self._database)
        index = self._open("-shm", os.O_RDWR | os.O_CREAT, database.st_mode & 0o777)
        if not os.fstat(index).st_size:
            with suppress(OSError):
                os.fchmod(index, database.st_mode & 0o777)
                if os.geteuid() == 0:
                    os.fchown(index, database.st_uid, database.st_gid)
        return index

    def _hold_index(self, index: int) -> None:
        """Lock the index. If nobody holds it, reset it first: it may predate a power loss, and would be trusted."""
        if self._can_recover:
            with suppress(BlockingIOError):
                _lock(index, fcntl.F_WRLCK, ATTACHED)
                if os.fstat(index).st_size:
                    os.pwrite(index, bytes(HEADER_SIZE), 0)
        if self._can_recover or _is_locked(index, ATTACHED):
            _lock(index, fcntl.F_RDLCK, ATTACHED)

    @contextmanager
    def _without_checkpoints(self) -> Iterator[None]:
        assert self._index is not None
        try:
            with suppress(BlockingIOError):
                _lock(self._index, fcntl.F_RDLCK, _FIRST_MARK)
            yield
        finally:
            _lock(self._index, fcntl.F_UNLCK, _FIRST_MARK)

    @contextmanager
    def _recovering(self) -> Iterator[None]:
        if self._index is None or not self._can_recover:
            yield
            return
        try:
            _lock(self._index, fcntl.F_WRLCK, _RECOVERY)
            yield
        finally:
            _lock(self._index, fcntl.F_UNLCK, _RECOVERY)


def _locker(descriptor: int, kind: int, start: int, length: int = 1) -> Callable[[], object]:
    return partial(fcntl.fcntl, descriptor, fcntl.F_OFD_SETLK, _FLOCK.pack(kind, os.SEEK_SET, start, length, 0))


def _lock(descriptor: int, kind: int, start: int, length: int = 1) -> None:
    _locker(descriptor, kind, start, length)()


def _is_locked(descriptor: int, byte: int) -> bool:
    found = fcntl.fcntl(descriptor, fcntl.F_OFD_GETLK, _FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, byte, 1, 0))
    return bool(_FLOCK.unpack(found)[0] != fcntl.F_UNLCK)


def _is_mapped(index: str) -> bool:
    """Whether a SQLite connection of this process still uses the index at that path."""
    try:
        with open("/proc/self/maps", "rb") as maps:
            return b" %b\n" % os.fsencode(index).replace(b"\n", b"\\012") in maps.read()
    except OSError:
        return False
