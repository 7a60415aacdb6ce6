"""What the guards on Unix share: reads that stay right when SQLite's read marks are lost.

A reader locks a mark in the `-shm` file, which keeps checkpoints from copying later pages into the database and writers
from starting the log afresh. Both show in that file's header before they touch a page. So a read during which the
header showed neither is sound, and any other is done again. The offsets are those of sqlite.org/walformat.html.
"""

import os
import sqlite3
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager

from waystate.journal.sqlite.guard.interface import Guard, T

HEADER_SIZE = 136
ATTACHED = 128
"""The byte of `-shm` that every connection keeps locked. Whoever finds it free empties the file."""

_FIRST_COPY, _SECOND_COPY, _IS_BUILT = slice(0, 48), slice(48, 96), slice(12, 13)
_SALT, _CHECKPOINTING_TO = slice(32, 40), slice(128, 132)


class UnixGuard(Guard, ABC):
    """The base of the Unix guards. `_index` is the descriptor of the `-shm` file, once there is one."""

    def __init__(self, path: str) -> None:
        super().__init__(path)
        self._index: int | None = None
        self._writing = threading.RLock()
        self._changing = threading.RLock()

    @abstractmethod
    def _without_checkpoints(self) -> AbstractContextManager[None]:
        """Hold checkpoints off if that can be done at once, so that a long read is not overtaken for ever."""

    @abstractmethod
    def _recovering(self) -> AbstractContextManager[None]:
        """Keep other processes from rebuilding the index at the same time."""

    def read(self, query: Callable[[], T]) -> T:
        if result := self._try(query):
            return result[0]
        while True:
            with self._without_checkpoints():
                if result := self._try(query) or self._try(query):  # The log may still start afresh, once.
                    return result[0]

    def recover(self, connection: sqlite3.Connection) -> None:
        if not _is_whole(self._header()):
            self.read(lambda: connection.execute("PRAGMA data_version").fetchall())

    def _try(self, query: Callable[[], T]) -> tuple[T] | None:
        before = self._header()
        try:
            if _is_whole(before):
                result = query()
            else:
                with self._changing, self._recovering():
                    result = query()
        except sqlite3.DatabaseError:
            if _overtaken(before, self._header()):
                return None
            raise
        return None if _overtaken(before, self._header()) else (result,)

    def _header(self) -> bytes:
        return b"" if self._index is None else os.pread(self._index, HEADER_SIZE, 0)

    def _open(self, suffix: str, flags: int, mode: int = 0) -> int:
        descriptor = os.open(self.path + suffix, flags | os.O_NOFOLLOW, mode)
        self.descriptors.append(descriptor)
        return descriptor

    def _close(self, descriptor: int) -> None:
        self.descriptors.remove(descriptor)
        os.close(descriptor)

    def _is_named(self, suffix: str, descriptor: int) -> bool:
        """Whether `descriptor` is still the file at the store's path plus `suffix`."""
        try:
            return os.path.samestat(os.fstat(descriptor), os.stat(self.path + suffix))
        except (FileNotFoundError, NotADirectoryError):
            return False


def _is_whole(header: bytes) -> bool:
    return header[_IS_BUILT] == b"\1" and header[_FIRST_COPY] == header[_SECOND_COPY]


def _overtaken(before: bytes, after: bytes) -> bool:
    return before[_SALT] != after[_SALT] or before[_CHECKPOINTING_TO] != after[_CHECKPOINTING_TO]
