"""psycopg's pool, as the queue in which calls wait for a connection."""

import logging
import math
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from threading import Lock
from typing import Any

from psycopg_pool import ConnectionPool

from waystate.journal.postgres.connection import Connection

_NAME = "waystate-pool"


class Queue(ConnectionPool[Connection]):
    """Lends up to `size` connections, in order of arrival. Its own thread calls `supply` for each one.

    `supply` does not return until it has connected, so the pool's back-off, which doubles without bound, never begins.
    """

    def __init__(self, supply: Callable[[], Connection], size: int) -> None:
        self._pid = os.getpid()
        self._at_hand: Connection | None = None
        self._asking = 0
        self._hand_lock = Lock()
        super().__init__(
            connection_class=_Supplied,
            kwargs={"supply": supply},
            name=_NAME,
            min_size=0,
            max_size=size,
            num_workers=1,
            # At the server's limit, a connection that was given up might not be had again.
            max_lifetime=math.inf,
            max_idle=24 * 60 * 60,
            open=True,
        )

    def borrow(self, seconds: float) -> Connection:
        """A connection for `give_back`, or `PoolTimeout`."""
        with self._hand_lock:
            if connection := self._at_hand:
                self._at_hand = None
                return connection
            self._asking += 1
        try:
            return self.getconn(seconds)
        finally:
            with self._hand_lock:
                self._asking -= 1

    def give_back(self, connection: Connection) -> None:
        """Return a connection. If nobody waits it is cached here, since the pool would add a tenth to a step's time."""
        with self._hand_lock:
            if not (self._asking or self._at_hand or connection.closed or self.closed):
                self._at_hand = connection
                return
        self.putconn(connection)

    def close(self, timeout: float = 1.0) -> None:
        super().close(timeout)
        with self._hand_lock:
            connection, self._at_hand = self._at_hand, None
        if connection:
            self.putconn(connection)

    def __del__(self) -> None:
        # It waits for its threads, and would wait in vain at exit, in a forked child, or on one of those threads.
        if not sys.is_finalizing() and self._pid == os.getpid():
            with suppress(RuntimeError):
                super().__del__()


class _Supplied(Connection):
    """A connection class whose `connect` calls our function, since psycopg's pool takes only a class."""

    @classmethod
    def connect(cls, conninfo: str = "", **kwargs: Any) -> Any:
        return kwargs["supply"]()


def _is_of_another_pool(record: logging.LogRecord) -> bool:
    """A log filter that drops the records of our own pool, whose errors are either retried or raised."""
    subjects = record.args if isinstance(record.args, tuple) else ()
    return not any(
        isinstance(each, Connection) or (isinstance(each, str) and each.startswith(_NAME)) for each in subjects
    )


logging.getLogger("psycopg.pool").addFilter(_is_of_another_pool)
