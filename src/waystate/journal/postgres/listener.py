"""Using LISTEN and NOTIFY to learn that another process has made a run ready."""

from collections.abc import Callable
from contextlib import closing, suppress
from time import monotonic

import psycopg

from waystate.journal.postgres.pool import Pool
from waystate.journal.postgres.server import Server
from waystate.values.errors import StoreError

_LOOK_EVERY = 0.5
_CONNECT_EVERY = 2.0


def keep_listening(server: Server, pool: Pool, changed: Callable[[], None]) -> None:
    """Call `changed` at each notification, or twice a second while none can be heard, until the pool closes."""
    pooled, due = False, monotonic()
    while True:
        if not pooled and monotonic() >= due:
            due = monotonic() + _CONNECT_EVERY
            with suppress(psycopg.Error, StoreError):
                # At the server's limit renewals come first: it listens only while they have their connection.
                pool.open_spare()
                with closing(server.connect()) as connection:
                    if not (pooled := connection.pooled):
                        connection.execute(f'LISTEN "{server.schema}"')
                        while pool.has_spare() and not pool.closing.is_set():
                            changed()
                            list(connection.notifies(timeout=1, stop_after=1))
        if pool.closing.wait(_LOOK_EVERY):
            return
        changed()
