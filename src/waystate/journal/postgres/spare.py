"""The connection that is kept apart for renewing leases."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from threading import Lock

import psycopg

from waystate.journal.postgres.connection import Connection


class Spare:
    """One connection, opened when it is first wanted and again whenever it is lost."""

    def __init__(self, connect: Callable[[], Connection]) -> None:
        self._connect = connect
        self._connection: Connection | None = None
        self._lock = Lock()
        self._closing = False

    def is_open(self) -> bool:
        """Whether there is a connection that is not known to be lost."""
        connection = self._connection
        return connection is not None and not connection.closed

    @contextmanager
    def lent(self) -> Iterator[Connection]:
        """The connection, to one caller at a time. It raises the driver's error if none can be had."""
        try:
            with self._lock:
                if self._connection is None or self._connection.closed:
                    self._connection = self._connect()
                yield self._connection
        finally:
            if self._closing:
                self.close()

    def open(self) -> None:
        """Make sure that the connection works, unless it is in use. It raises the driver's error if none can be had."""
        if self._lock.locked():
            return
        if self.is_open():
            with suppress(psycopg.Error), self.lent() as connection:
                connection.execute("")
                return
        with self.lent():
            pass

    def give_up(self) -> Connection | None:
        """Hand the connection over to the caller. Returns None if there is none or it is in use."""
        if not self._lock.acquire(blocking=False):
            return None
        connection, self._connection = self._connection, None
        self._lock.release()
        return connection if connection and not connection.closed else None

    def close(self) -> None:
        """Close the connection, or have its user do that."""
        self._closing = True
        if connection := self.give_up():
            connection.close()
