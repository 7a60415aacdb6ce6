"""The store in a PostgreSQL schema, for any number of machines."""

import itertools
import os
import re
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from functools import cache, lru_cache
from typing import Any, TypeVar

import psycopg

from waystate.journal.postgres.server import LOCK_TIMEOUT, Cursor, Server
from waystate.journal.postgres.turns import Turns
from waystate.journal.sql.commit import Execute, as_statement, insert_after, write
from waystate.journal.sql.layout import upgrades
from waystate.journal.sql.store import SqlStore, dialect, listed
from waystate.journal.store import Commit, Conflict
from waystate.values.errors import StoreError

T = TypeVar("T")

PATIENCE = 30.0
"""Seconds to wait for a server that has gone away."""

CONNECTIONS = 8

# The server ends the transaction of a process that was paused in it, which would keep its runs locked for ever.
_BEGIN = (
    "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = '5s'; "
    f"SET LOCAL lock_timeout = '{LOCK_TIMEOUT}'"
)
_WORDS = {
    "CLOCK": "date_part('epoch', clock_timestamp())",
    "LISTED": "(SELECT json_array_elements_text(?::json))",
    "PAIRS": "json_each_text(?::json)",
    "LOCKING": "FOR NO KEY UPDATE",
    "LOCKING_R": "FOR NO KEY UPDATE OF r",
    "SKIPPING": "FOR NO KEY UPDATE SKIP LOCKED",
    "COUNTER": "BIGINT GENERATED ALWAYS AS IDENTITY",
    "INT64": "BIGINT",
    "WORD": 'TEXT COLLATE "C"',
    "BYTES": "BYTEA",
    "CLUSTERED": "",
}
_NOTIFY = (
    "SELECT pg_notify(?, '') FROM @runs WHERE id IN LISTED AND holder IS NULL AND (ready OR due IS NOT NULL) LIMIT 1"
)


class PostgresStore(SqlStore):
    """A `Store` at a `postgresql://` URL. Threads commit side by side, and the server shares out its flushes."""

    def __init__(self, url: str) -> None:
        self._server = Server(url)
        self.name = self._server.name
        self._spell = spell = lru_cache(1024)(_numbered(dialect({"@": f'"{self._server.schema}".', **_WORDS})))
        self._statement = cache(lambda count, fence: spell(insert_after(count, fence)))
        self._stop = threading.Event()
        self._created = self._reached = False
        self._start()
        try:
            self.exists()
        except BaseException:
            self.close()
            raise

    def _start(self) -> None:
        self._watchers = []
        self._pid = os.getpid()
        self._idle: list[Cursor] = []
        self._room = Turns(CONNECTIONS)

    def exists(self) -> bool:
        if not self._created:
            version = self._call(lambda cursor: self._version(self._on(cursor)))
            if upgrades(self.name, version) and version:
                self._upgrade()
            self._created = version > 0
        return self._created

    def commit(self, commit: Commit) -> None:
        if not self._created:
            self._upgrade()
        statement = as_statement(commit, self._statement)
        tries = 0

        def work(execute: Execute) -> None:
            write(execute, commit)
            ids = [a.id for a in commit.appends if a.summary and (a.summary.ready or a.summary.due is not None)]
            if commit.lease:
                root, _, holder, _ = commit.lease
                ids = [id for id in ids if id != root] + ([] if holder else [root])
            if ids:
                execute(_NOTIFY, (self._server.schema, listed(ids)))

        def attempt(cursor: Cursor) -> None:
            nonlocal tries
            tries += 1
            if not (statement and cursor.inserted(*statement)):
                self._transact(cursor, work)

        try:
            self._call(attempt)
        except Conflict:
            # After a lost connection, the writer that got there first may be this very commit.
            if tries == 1 or not self._landed(commit):
                raise

    def watch(self, changed: Callable[[], None]) -> None:
        self._call(lambda cursor: None)  # Notices a fork, which leaves the watching thread behind.
        super().watch(changed)

    def _watcher(self) -> Callable[[], None]:
        def listen() -> None:
            with closing((cursor := self._server.connect()).connection) as connection:
                if cursor.pooled:
                    connection.close()
                    while not self._stop.wait(0.5):
                        self._changed()
                    return
                cursor.execute(f'LISTEN "{self._server.schema}"')
                while not self._stop.is_set():
                    self._changed()
                    list(connection.notifies(timeout=1, stop_after=1))

        def keep_listening() -> None:
            while True:
                with suppress(psycopg.Error, StoreError):
                    listen()
                if self._stop.wait(0.5):
                    return
                self._changed()

        return keep_listening

    def close(self) -> None:
        self._stop.set()
        self._hang_up()

    def _hang_up(self) -> None:
        with suppress(IndexError):
            while self._pid == os.getpid():
                self._idle.pop().connection.close()

    def _landed(self, commit: Commit) -> bool:
        marks = [(append.id, append.entries[-1]) for append in commit.appends if append.entries]
        if marks:
            return all([e.hash for e in self.entries(id, last.seq - 1, 1)] == [last.hash] for id, last in marks)
        # With no entry to look for, it is as good as landed if the store says what it would have left.
        if not commit.lease or commit.lease.expect == commit.lease.holder:
            return False
        row = self.row(commit.lease.root)
        return row is not None and row.holder == commit.lease.holder

    def _version(self, execute: Execute) -> int:
        marker = (
            "SELECT 1 FROM pg_class JOIN pg_namespace s ON s.oid = relnamespace "
            "WHERE nspname = ? AND relname = 'waystate_layout'"
        )
        if not execute(marker, (self._server.schema,)):
            return 0
        return int(execute("SELECT coalesce(max(version), 0) FROM @waystate_layout", ())[0][0])

    def _upgrade(self) -> None:
        schema = self._server.schema

        def work(execute: Execute) -> None:
            execute("SET LOCAL lock_timeout = 0", ())
            execute("SELECT pg_advisory_xact_lock(hashtext(?))", (f"waystate {schema}",))
            version = self._version(execute)
            if not version:
                # IF NOT EXISTS would need the right to create schemas even when this one is there.
                if not execute("SELECT 1 FROM pg_namespace WHERE nspname = ?", (schema,)):
                    execute(f'CREATE SCHEMA "{schema}"', ())
                execute("CREATE TABLE @waystate_layout (version INT64 PRIMARY KEY)", ())
            for reached, statements in upgrades(self.name, version):
                for statement in statements:
                    execute(statement, ())
                execute("INSERT INTO @waystate_layout VALUES (?)", (reached,))

        self._write(work)
        self._created = True

    def _read(self, sql: str, values: Sequence[Any] = ()) -> list[Any]:
        def query(cursor: Cursor) -> list[Any]:
            try:
                return self._on(cursor)(sql, values)
            except (psycopg.DataError, UnicodeEncodeError):
                return []  # Nothing can be stored under a name that is not text.

        return self._call(query) if self.exists() else []

    def _write(self, work: Callable[[Execute], T]) -> T:
        return self._call(lambda cursor: self._transact(cursor, work))

    def _on(self, cursor: Cursor) -> Execute:
        def execute(sql: str, values: Sequence[Any]) -> list[Any]:
            cursor.execute(self._spell(sql), values)
            return [] if cursor.rownumber is None else cursor.fetchall()

        return execute

    def _transact(self, cursor: Cursor, work: Callable[[Execute], T]) -> T:
        cursor.execute(_BEGIN, prepare=False)
        try:
            result = work(self._on(cursor))
        except Conflict:
            cursor.roll_back()
            raise
        cursor.execute("COMMIT", prepare=False)
        return result

    def _call(self, use: Callable[[Cursor], T]) -> T:
        """Lend `use` a connection; and another, for a while, if that one is lost or in a deadlock."""
        if self._pid != os.getpid():
            self._start()  # The connections of a forked child are its parent's, to be neither used nor closed.
        deadline, pause = None, 0.0
        while not self._stop.wait(pause) if pause else not self._stop.is_set():
            cursor = None
            with self._room:
                try:
                    try:
                        cursor = self._idle.pop()
                    except IndexError:
                        cursor = self._server.connect()
                        self._reached = True
                    return use(cursor)
                except psycopg.Error as error:
                    lost = cursor is None or cursor.connection.closed
                    deadline = deadline or time.monotonic() + PATIENCE
                    passing = self._reached if lost else error.sqlstate in ("40001", "40P01")
                    if not passing or time.monotonic() > deadline:
                        # The driver's error holds the connection's settings, password and all.
                        raise self._server.explain(error) from None
                    if lost:
                        self._hang_up()
                finally:
                    if cursor:
                        self._give_back(cursor)
            pause = min(pause * 2 + 0.005, 0.5)
        raise self._closed()

    def _give_back(self, cursor: Cursor) -> None:
        if cursor.connection.pgconn.transaction_status == psycopg.pq.TransactionStatus.IDLE:
            self._idle.append(cursor)
        else:
            cursor.connection.close()
        if self._stop.is_set():
            self._hang_up()


def _numbered(spell: Callable[[str], str]) -> Callable[[str], str]:
    def number(sql: str) -> str:
        numbers = itertools.count(1)
        return re.sub(r"\?", lambda _: f"${next(numbers)}", spell(sql))

    return number
