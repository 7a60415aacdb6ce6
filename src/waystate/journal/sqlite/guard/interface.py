"""`Guard`: the hooks through which a connection opens, reads, writes and closes."""

import sqlite3
from collections.abc import Callable
from typing import TypeVar
from weakref import WeakSet

T = TypeVar("T")

# SQLite's file format fixes these. It locks them in the database, in a page that never holds data.
SHARED_START, SHARED_LENGTH = 2**30 + 2, 510


class Guard:
    """The base guard, which adds nothing to SQLite's locks. That is enough for `":memory:"`.

    No method waits for another process. A lock that is taken raises `BlockingIOError`, and the caller tries again.
    """

    def __init__(self, path: str) -> None:
        self.path = path
        self.connections: WeakSet[sqlite3.Connection] = WeakSet()
        self.descriptors: list[int] = []

    def enter(self) -> None:
        """Get ready for a connection that has not yet read anything."""

    def adopt(self, connection: sqlite3.Connection) -> None:
        """Put a file that has proved to be a store, or empty, in WAL mode."""
        connection.execute("PRAGMA journal_mode = WAL").fetchall()

    def read(self, query: Callable[[], T]) -> T:
        """Run a query on a consistent view of the store, and return its result. It may be run more than once."""
        return query()

    def write(self, transaction: Callable[[], T]) -> T:
        """Run a transaction, and the checkpoint that follows it, while no other connection of waystate runs either."""
        return transaction()

    def recover(self, connection: sqlite3.Connection) -> None:
        """Have the log's index rebuilt, if a process was killed while changing it."""

    def disconnect(self, connection: sqlite3.Connection) -> None:
        """Close a connection."""
        sqlite3.Connection.close(connection)

    def release(self) -> bool:
        """Get ready for the descriptors to be closed, now that no connection is left. False if they must stay open."""
        return True
