"""The store in one SQLite file, for any number of threads and processes on one machine."""

import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Callable, Container, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any, TypeVar

from waystate.journal.sql.commit import INSERT_ENTRY, OWN_LEASE, Execute, as_statement, head, insert_after, write
from waystate.journal.sql.queries import Filter
from waystate.journal.sql.store import SqlStore
from waystate.journal.sqlite.file import MEMORY, connect, explain, spell, writable
from waystate.journal.sqlite.group import Group
from waystate.journal.sqlite.guard import registry
from waystate.journal.sqlite.guard.interface import Guard
from waystate.journal.store import Commit, Conflict
from waystate.values.errors import StoreError

T = TypeVar("T")
Job = Commit | list[Commit] | Callable[[Execute], Any]

PATIENCE = 10.0
"""Seconds to wait for another program's lock."""

# A statement for many appends is filled up with empty rows to a multiple of this, so that few need preparing.
_ROWS, _COLUMNS = 16, 10


class _Line:
    """A connection that is opened on first use, with the lock that its user holds."""

    def __init__(self, lock: "threading.RLock | None" = None) -> None:
        self.lock = lock or threading.RLock()
        self.cursor: sqlite3.Cursor | None = None
        self.guard = Guard(MEMORY)
        self.busy = False

    def hang_up(self) -> None:
        with self.lock:
            cursor, self.cursor = self.cursor, None
            if cursor:
                cursor.close()
                cursor.connection.close()


class SqliteStore(SqlStore):
    """A `Store` at a path or in `":memory:"`. One connection writes, and a few others read beside it."""

    is_local = True
    batch = 64

    def __init__(self, location: str) -> None:
        self.name = location
        if sqlite3.sqlite_version_info < (3, 35):
            raise StoreError(
                "STORE_UNAVAILABLE", f"This Python has SQLite {sqlite3.sqlite_version}. Install 3.35 or later."
            )
        self._path = location
        with suppress(ValueError):  # The check below names the cause.
            self._path = location if location == MEMORY else os.path.abspath(os.path.expanduser(location))
        if any(letter == "\0" or "\ud800" <= letter <= "\udfff" for letter in self._path):
            raise StoreError(
                "STORE_UNAVAILABLE", f"{self._path!r} has a character that no path can hold. Choose another."
            )
        self._stop = threading.Event()
        self._lines: list[_Line] = []
        self._start()
        _stores.add(self)
        # A store that is never closed must still release its guard and checkpoint its WAL.
        self._finalizer = weakref.finalize(self, _hang_up, self._lines if self._path != MEMORY else [])
        self.exists()

    def _start(self) -> None:
        self._watchers = []
        self._group = Group(self._write_batch)
        self._writer = _Line(self._group.turn)
        self._readers = [self._writer] if self._path == MEMORY else [_Line() for _ in range(4)]
        self._lines[:] = [self._writer, *self._readers]

    def exists(self) -> bool:
        return self._writer.cursor is not None or bool(self._read("SELECT 1"))

    def commit(self, commit: Commit) -> None:
        self._group.submit(commit)

    def commit_all(self, commits: Sequence[Commit]) -> list[Exception | None]:
        try:
            return super().commit_all(commits) if len(commits) < 2 else self._group.submit(list(commits))
        except StoreError as error:
            return [error] * len(commits)

    def _watcher(self) -> Callable[[], None]:
        line = self._writer if self._path == MEMORY else _Line()
        self._lines.append(line)

        def stamp() -> object:
            with suppress(StoreError), line.lock:
                # The counter is a connection's own, and leaves out what that connection wrote.
                version = self._read("PRAGMA data_version", line=line)
                return version, line.cursor, line.cursor and line.cursor.connection.total_changes
            return None

        def poll(seen: object) -> None:
            while not self._stop.wait(0.05):
                if seen != (seen := stamp()):
                    self._changed()

        return partial(poll, stamp())

    def close(self) -> None:
        self._stop.set()
        _hang_up(self._lines)
        self._finalizer.detach()

    def before_fork(self, taken: "list[threading.RLock]") -> None:
        """Take the lock of each connection, noting it in `taken`, and close the file."""
        for line in list(self._lines):
            taken.append(line.lock)
            line.lock.acquire()
            if self._path != MEMORY:
                line.hang_up()

    def after_fork_in_child(self) -> None:
        """Start with new connections and locks. An in-memory store keeps its connection, which holds its data."""
        cursor = self._writer.cursor
        self._start()
        self._writer.cursor = cursor

    def _connect(self, line: _Line, create: bool) -> sqlite3.Cursor | None:
        if self._stop.is_set():
            raise self._closed()
        connection = connect(self._path, create)
        if connection:
            line.guard, line.cursor = connection.guard, connection.cursor()
        return line.cursor

    def _bear(self, error: sqlite3.Error | OSError, deadline: float | None) -> float:
        """Raise `error` as a `StoreError`. If it is a lock and time remains, pause and return the deadline instead."""
        if isinstance(error, OSError) and error.errno is None:
            raise error  # Not the system's, but such as the `TimeoutError` of a signal handler.
        problem, now = explain(error, self._path), time.monotonic()
        if problem.code != "STORE_LOCKED" or (deadline and now > deadline):
            raise problem from error
        deadline = deadline or now + PATIENCE
        # Frequent retries slow the writer, so the pause grows. It stays short, so that nobody starves.
        time.sleep(min(0.001 + now - (deadline - PATIENCE), 0.003))
        return deadline

    def _read(self, sql: str, values: Sequence[Any] = (), line: _Line | None = None) -> list[Any]:
        if line is None:
            for line in self._readers:
                if not line.busy:
                    break
        assert line is not None
        deadline = None
        with line.lock:
            while True:
                fresh = line.cursor is None
                try:
                    line.busy = True
                    cursor = line.cursor or self._connect(line, create=False)
                    return line.guard.read(partial(_fetch, cursor, sql, values)) if cursor else []
                except UnicodeEncodeError:
                    return []  # Nothing can be stored under a name that is not text.
                except (sqlite3.Error, OSError) as error:
                    deadline = self._bear(error, deadline)
                except KeyboardInterrupt:
                    if line.cursor:
                        line.cursor.execute("")  # An unfinished query would pin an old read snapshot.
                    raise
                finally:
                    line.busy = False
                    # A read-only file is opened as if it could never change, which is true only for a moment.
                    if fresh and self._path != MEMORY and not writable(self._path):
                        line.hang_up()

    def _narrow(self, filters: list[Filter]) -> list[Filter]:
        # SQLite has no statistics to choose an index by, so a glance at each finds the rarest match.
        def matches(filter: Filter) -> list[Any]:
            table = "@labels" if filter[0].startswith("name") else "@runs"
            return self._read(f"SELECT count(*) FROM (SELECT 1 FROM {table} WHERE {filter[0]} LIMIT 500)", filter[1])

        if len(filters) < 2:
            return filters
        best, *rest = sorted(filters, key=matches)
        return [best, *((sql if sql.startswith("name") else f"+{sql}", values) for sql, values in rest)]

    def _write(self, work: Callable[[Execute], T]) -> T:
        result: T = self._group.submit(work)
        return result

    def _write_batch(self, jobs: list[Job]) -> list[Any]:
        deadline = None
        while True:
            try:
                cursor = self._writer.cursor or self._connect(self._writer, create=True)
                assert cursor is not None
                if deadline:
                    self._writer.guard.recover(cursor.connection)
                return self._writer.guard.write(partial(_write_jobs, cursor, jobs))
            except (sqlite3.Error, OSError) as error:
                deadline = self._bear(error, deadline)


def _hang_up(lines: list[_Line]) -> None:
    for line in reversed(lines):
        line.hang_up()


def _fetch(cursor: sqlite3.Cursor, sql: str, values: Sequence[Any]) -> list[Any]:
    return cursor.execute(spell(sql), values).fetchall()


def _write_jobs(cursor: sqlite3.Cursor, jobs: list[Job]) -> list[Any]:
    if cursor.connection.in_transaction:
        cursor.execute("ROLLBACK")
    if len(jobs) == 1 and _quickly(cursor, jobs[0]):
        return [None]
    return _transact(cursor, jobs)


@cache
def _statement(count: int, fence: str) -> str:
    if count > 1:
        return spell(insert_after(count, fence))
    # Selecting from the table that it inserts into would go through a temporary one. 'nowhere' makes the insert fail.
    return spell(f"{INSERT_ENTRY} VALUES (?, ?, ?, ?, ?, ?, coalesce(({head(fence)}) + 1, 'nowhere'))")


def _quickly(cursor: sqlite3.Cursor, job: Job) -> bool:
    statement = as_statement(job, _statement) if type(job) is Commit else None
    try:
        return statement is not None and cursor.execute(*statement).rowcount > 0
    except (sqlite3.IntegrityError, ValueError):
        return False


@cache
def _statement_for_many(count: int) -> str:
    rows = ", ".join([f"({', '.join('?' * _COLUMNS)})"] * count)
    return spell(
        f"{INSERT_ENTRY} SELECT column1, column2, column3, column4, column5, column6, e.place + 1 FROM (VALUES {rows}) "
        "CROSS JOIN @runs r ON r.id = column8 AND r.holder = column10 "
        "CROSS JOIN @entries e ON e.place = (r.n << 32) + column7 AND e.hash = column9"
    )


def _append_together(cursor: sqlite3.Cursor, commits: list[Commit]) -> Container[int]:
    """Write in one statement the commits that each add one entry to a leased root, and return their indexes.

    Either all of those are written or none. One statement releases the GIL once, where many would each wait for it.
    """
    statements = (as_statement(commit, _statement) for commit in commits)
    rows = {index: each[1] for index, each in enumerate(statements) if each and each[0] == _statement(1, OWN_LEASE)}
    if len(rows) < 2:
        return ()
    cursor.execute("SAVEPOINT together")
    try:
        values = [value for row in rows.values() for value in row]
        count = -(-len(rows) // _ROWS) * _ROWS
        values += [None] * (count - len(rows)) * _COLUMNS
        is_whole = cursor.execute(_statement_for_many(count), values).rowcount == len(rows)
    except (sqlite3.IntegrityError, ValueError):
        is_whole = False
    if not is_whole:
        cursor.execute("ROLLBACK TO together")
    cursor.execute("RELEASE together")
    return rows if is_whole else ()


def _transact(cursor: sqlite3.Cursor, jobs: list[Job]) -> list[Any]:
    execute = partial(_fetch, cursor)

    def do(job: Job) -> Any:
        if isinstance(job, list):
            done = _append_together(cursor, job)
            return [None if index in done else do_among_others(commit) for index, commit in enumerate(job)]
        return write(execute, job) if isinstance(job, Commit) else job(execute)

    def do_among_others(job: Job) -> Any:
        if _quickly(cursor, job):
            return None
        cursor.execute("SAVEPOINT job")
        try:
            outcome = do(job)
        except (Conflict, ValueError) as error:
            outcome = error
            cursor.execute("ROLLBACK TO job")
        cursor.execute("RELEASE job")
        return outcome

    try:
        cursor.execute("BEGIN IMMEDIATE")
        outcomes = [do(jobs[0])] if len(jobs) == 1 else [do_among_others(job) for job in jobs]
        cursor.execute("COMMIT")
        return outcomes
    finally:
        if cursor.connection.in_transaction:
            cursor.execute("ROLLBACK")


_stores: "weakref.WeakSet[SqliteStore]" = weakref.WeakSet()
_forking = threading.local()


def _before_fork() -> None:
    # A child inherits SQLite's belief that it holds the file's locks, but not the locks, even on connections that
    # it opens afresh. The only safe fork is one with the file closed.
    _forking.locks = []
    for store in sorted(_stores, key=id):
        store.before_fork(_forking.locks)
    _forking.locks.append(registry.lock)
    registry.lock.acquire()


def _after_fork_in_parent() -> None:
    for lock in reversed(_forking.locks):
        with suppress(RuntimeError):  # Ctrl-C came before it was taken.
            lock.release()


def _after_fork_in_child() -> None:
    registry.forget_in_child()
    for store in _stores:
        store.after_fork_in_child()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork_in_parent, after_in_child=_after_fork_in_child)
