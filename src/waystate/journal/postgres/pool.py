"""The connection pool. It retries while the server is unreachable, at its connection limit or failing over."""

import os
from collections.abc import Callable
from threading import Event
from time import monotonic
from typing import TypeVar

import psycopg
from psycopg_pool import PoolClosed, PoolTimeout

from waystate.journal.postgres.connection import Connection
from waystate.journal.postgres.server import Server
from waystate.journal.postgres.spare import Spare
from waystate.journal.postgres.waiting import Queue
from waystate.values.errors import StoreError

T = TypeVar("T")

CONNECTIONS = 8

# Seconds between tries to connect, while the queue has no connection at all and while it has some.
_RETRY, _RETRY_FOR_MORE = 0.2, 2.0
_DEADLOCKS = ("40001", "40P01")
_READ_ONLY = "25006"


class _Passing(Exception):
    """A transient failure, which is worth a retry."""

    def __init__(self, cause: psycopg.Error) -> None:
        self.cause = cause


class Pool:
    """The connections of one store in one process: a queue of them for calls, and a spare one to renew leases.

    If the server allows only a few, the queue gets the first, the spare gets the second, and the queue any others.
    """

    def __init__(self, server: Server) -> None:
        self.closing = Event()
        self._server = server
        self._pid = os.getpid()
        self._first: Connection | None = None
        self._supplied: list[Connection] = []
        self._refusal: psycopg.Error | None = None
        self._spare = Spare(self._connect)
        self._queue = Queue(self._supply, CONNECTIONS)

    def reach(self, patience: float) -> None:
        """Make the first connection. A wrong host or password is reported at once."""
        deadline = monotonic() + patience
        while self._first is None:
            try:
                self._first = self._server.connect()
            except psycopg.Error as error:
                if not self._server.is_busy(error) or monotonic() > deadline:
                    raise self._server.explain(error) from None
                self.closing.wait(_RETRY)

    def call(self, use: Callable[[Connection], T], patience: float, *, apart: bool = False) -> T:
        """Call `use` with a connection. After a lost connection or a deadlock, retry for up to `patience` seconds.

        `apart` uses the spare connection. A closed pool raises `PoolClosed`, and a database error a `StoreError`.
        """
        lend = self._on_spare if apart else self._on_queued
        deadline, pause, left = None, 0.0, patience
        while True:
            try:
                return lend(use, left)
            except _Passing as passing:
                cause = passing.cause
            except PoolClosed:
                raise
            except psycopg.Error as error:
                # The driver's error holds the connection's settings, password and all.
                raise self._server.explain(error) from None
            deadline, pause = deadline or monotonic() + patience, min(pause * 2 + 0.005, _RETRY)
            if self.closing.wait(pause):
                raise PoolClosed
            if (left := deadline - monotonic()) <= 0:
                raise self._server.explain(cause)

    def has_spare(self) -> bool:
        """Whether renewals have a connection of their own."""
        return self._spare.is_open()

    def open_spare(self) -> None:
        """Get renewals a connection of their own, or raise the driver's error."""
        self._spare.open()

    def dismiss(self) -> None:
        """Stop trying to connect."""
        if self._pid == os.getpid():
            self.closing.set()

    def close(self) -> None:
        """End its threads and connections. One that is in use is closed when its call ends."""
        self.closing.set()
        self._queue.close()
        self._spare.close()
        if first := self._first:
            first.close()

    def _on_queued(self, use: Callable[[Connection], T], patience: float) -> T:
        connection = None
        while connection is None:
            try:
                connection = self._queue.borrow(patience)
            except PoolTimeout as timeout:
                # Waiting for one's turn is no failure, however long it takes.
                if not self._is_connected():
                    raise self._server.explain(self._refusal or timeout) from None
                patience = max(patience, _RETRY_FOR_MORE)
        try:
            return self._on(connection, use)
        finally:
            self._queue.give_back(connection)

    def _on_spare(self, use: Callable[[Connection], T], patience: float) -> T:
        connection = None
        try:
            with self._spare.lent() as connection:
                return self._on(connection, use)
        except psycopg.Error:
            if connection is not None:
                raise
        return self._on_queued(use, patience)  # The server allows no more, or is away.

    def _on(self, connection: Connection, use: Callable[[Connection], T]) -> T:
        try:
            return use(connection)
        except psycopg.Error as error:
            passing = connection.closed or error.sqlstate in _DEADLOCKS
            if error.sqlstate == _READ_ONLY:
                connection.close()  # The next one may lead to a new primary.
                passing = self._server.shuns_read_only
            if passing:
                raise _Passing(error) from None
            raise
        finally:
            connection.tidy()

    def _supply(self) -> Connection:
        """One more connection for the queue, however long that takes."""
        connection, self._first = self._first, None
        while connection is None:
            try:
                if self._is_connected():
                    self._spare.open()
                connection = self._connect()
            except psycopg.Error as error:
                self._refusal = error
                # The spare may be the only connection that the server allows.
                connection = None if self._is_connected() else self._spare.give_up()
                if connection is None:
                    self._wait_to_retry()
        self._supplied = [each for each in self._supplied if not each.closed] + [connection]
        self._refusal = None
        return connection

    def _wait_to_retry(self) -> None:
        """Pause, and go on pausing while no call waits for a connection."""
        refused = monotonic()
        while not self.closing.wait(_RETRY):
            due = not self._is_connected() or monotonic() > refused + _RETRY_FOR_MORE
            if due and self._queue.get_stats()["requests_waiting"]:
                return
        raise PoolClosed

    def _connect(self) -> Connection:
        try:
            return self._server.connect()
        except StoreError as error:  # The database was replaced by one that will not do.
            raise psycopg.OperationalError(error.message) from None

    def _is_connected(self) -> bool:
        return any(not connection.closed for connection in self._supplied)
