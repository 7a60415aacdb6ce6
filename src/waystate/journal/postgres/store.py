"""The store in a PostgreSQL schema, for any number of machines."""

import itertools
import os
import re
import weakref
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache, lru_cache, partial
from typing import Any, TypeVar

import psycopg
from psycopg_pool import PoolClosed

from waystate.journal.postgres.connection import Connection
from waystate.journal.postgres.listener import keep_listening
from waystate.journal.postgres.pool import Pool
from waystate.journal.postgres.server import Server
from waystate.journal.postgres.stand_in import StandIn
from waystate.journal.sql.commit import Execute, as_statement, insert_after, write
from waystate.journal.sql.layout import upgrades
from waystate.journal.sql.store import SqlStore, dialect, listed
from waystate.journal.store import Commit, Conflict

T = TypeVar("T")

PATIENCE = 30.0
"""Seconds to wait for a server that has gone away, has no connection to spare, or is failing over."""

_WORDS = {
    "CLOCK": "date_part('epoch', clock_timestamp())",
    "LISTED": "(SELECT json_array_elements_text(?::json))",
    "PAIRS": "json_each_text(?::json)",
    "INSTR": "strpos",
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
_RENEW = "UPDATE @runs SET expires = CLOCK + ? WHERE holder = ? AND id IN LISTED"
_RENEW_UNLOCKED = (
    "UPDATE @runs SET expires = CLOCK + ? "
    "WHERE n = ANY (ARRAY (SELECT n FROM @runs WHERE holder = ? AND id = ANY (ARRAY LISTED) SKIPPING)) RETURNING id"
)


class PostgresStore(SqlStore):
    """A `Store` at a `postgresql://` URL. Threads commit side by side, and the server shares out its flushes."""

    def __init__(self, url: str) -> None:
        self._server = Server(url)
        self.name = self._server.name
        self._spell = spell = lru_cache(1024)(_numbered(dialect({"@": f'"{self._server.schema}".', **_WORDS})))
        self._statement = cache(lambda count, fence: spell(insert_after(count, fence)))
        self._created = self._shut = False
        self._start()
        try:
            self._pool.reach(PATIENCE)
            self.exists()
        except BaseException:
            self.close()
            raise

    def _start(self) -> None:
        """Create the pool and the stand-in, which belong to one process."""
        self._watchers = []
        self._pool = Pool(self._server)
        self._stand_in = StandIn(self._server)
        # A store that is dropped without being closed must leave no thread or process behind.
        weakref.finalize(self, self._pool.dismiss).atexit = False
        weakref.finalize(self, self._stand_in.dismiss).atexit = False
        self._pid = os.getpid()

    def _notice_fork(self) -> None:
        """In a forked child, start afresh. The parent's connections and stand-in must be neither used nor closed."""
        if self._pid != os.getpid() and not self._shut:
            self._start()

    def exists(self) -> bool:
        if not self._created:
            version = self._call(lambda connection: self._version(self._spelling(connection.rows)))
            if upgrades(self.name, version) and version:
                self._upgrade()
            self._created = version > 0
        return self._created

    def commit(self, commit: Commit) -> None:
        if not self._created:
            self._upgrade()
        if commit.lease and commit.lease.holder and commit.lease.seconds:
            self._cover(commit.lease.holder, commit.lease.seconds)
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

        def attempt(connection: Connection) -> None:
            nonlocal tries
            tries += 1
            if not (statement and connection.inserted(*statement)):
                self._transact(connection, work)

        try:
            self._call(attempt)
        except Conflict:
            # After a lost connection, the writer that got there first may be this very commit.
            if tries == 1 or not self._landed(commit):
                raise

    def claim(
        self,
        holder: str,
        seconds: float,
        now: float,
        workflows: Mapping[str, int],
        limit: int,
        gone: Mapping[str, float] | None = None,
        skip: Collection[str] = (),
    ) -> list[str]:
        # Starting the stand-in takes time, which must not come out of the first lease.
        if limit and not self._stand_in.covers(holder) and self.claimable(now, workflows, 1, gone or {}, skip):
            self._cover(holder, seconds)
        ids = super().claim(holder, seconds, now, workflows, limit, gone, skip)
        if ids and limit:
            self._cover(holder, seconds)
        return ids

    def renew(self, holder: str, seconds: float, ids: Collection[str]) -> float:
        def work(execute: Execute) -> float:
            # A run that is locked is waited for only after the others are renewed and unlocked.
            renewed = {id for (id,) in execute(_RENEW_UNLOCKED, (seconds, holder, listed(ids)))}
            if rest := [id for id in ids if id not in renewed]:
                execute(_RENEW, (seconds, holder, listed(rest)))
            return float(execute("SELECT CLOCK", ())[0][0])

        def attempt(connection: Connection) -> float:
            try:
                # With no transaction open, a step that takes the GIL now leaves no lock in the stand-in's way.
                return work(self._spelling(connection.rows))
            except psycopg.errors.SerializationFailure:  # The server's default is stricter than READ COMMITTED.
                return self._transact(connection, work)

        return self._call(attempt, apart=True) if self.exists() else 0.0

    def watch(self, changed: Callable[[], None]) -> None:
        self._notice_fork()
        if self._shut:
            raise self._closed()
        super().watch(changed)

    def _watcher(self) -> Callable[[], None]:
        return partial(keep_listening, self._server, self._pool, self._changed)

    def close(self) -> None:
        self._shut = True
        if self._pid == os.getpid():
            self._stand_in.close()
            self._pool.close()

    def _cover(self, holder: str, seconds: float) -> None:
        self._notice_fork()
        if seconds > 0 and not self._shut:
            self._stand_in.cover(holder, seconds)

    def _landed(self, commit: Commit) -> bool:
        marks = [(append.id, append.entries[-1]) for append in commit.appends if append.entries]
        if marks:
            return all([e.hash for e in self.entries(id, last.seq - 1, 1)] == [last.hash] for id, last in marks)
        # With no entry to look for, it counts as committed if the lease has the holder that it would have set.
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
        def query(connection: Connection) -> list[Any]:
            try:
                return connection.rows(self._spell(sql), values)
            except (psycopg.DataError, UnicodeEncodeError):
                return []  # Nothing can be stored under a name that is not text.

        return self._call(query) if self.exists() else []

    def _write(self, work: Callable[[Execute], T]) -> T:
        return self._call(lambda connection: self._transact(connection, work))

    def _spelling(self, execute: Execute) -> Execute:
        return lambda sql, values: execute(self._spell(sql), values)

    def _transact(self, connection: Connection, work: Callable[[Execute], T]) -> T:
        """Do `work` in a transaction. If it raises, the pool rolls that back."""
        connection.begin()
        result = work(self._spelling(connection.rows))
        connection.end()
        return result

    def _call(self, use: Callable[[Connection], T], *, apart: bool = False) -> T:
        self._notice_fork()
        if self._shut:
            raise self._closed()
        try:
            return self._pool.call(use, PATIENCE, apart=apart)
        except PoolClosed:
            raise self._closed() from None


def _numbered(spell: Callable[[str], str]) -> Callable[[str], str]:
    def number(sql: str) -> str:
        numbers = itertools.count(1)
        return re.sub(r"\?", lambda _: f"${next(numbers)}", spell(sql))

    return number
