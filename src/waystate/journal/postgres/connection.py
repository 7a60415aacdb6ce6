"""One connection, and the ways to run a statement on it, directly or behind a pooler.

Statements go straight to libpq, with psycopg's adapters for their values. That spares half the work of a cursor.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import psycopg
from psycopg import errors, generators
from psycopg.abc import PQGen
from psycopg.adapt import PyFormat, Transformer
from psycopg.pq import ConnStatus, ExecStatus, PipelineStatus, TransactionStatus
from psycopg.pq.abc import PGconn, PGresult

LOCK_TIMEOUT = "10s"

_REMEMBERED = 200
"""How many different statements a connection keeps prepared before it starts afresh."""

_Types = tuple[int, ...] | None
_Formats = Sequence[int] | None


class Connection(psycopg.Connection[Any]):
    """A connection in autocommit mode, except between `begin` and `end`."""

    pooled: bool
    """Whether it leads to a transaction pooler, such as PgBouncer."""

    def set_up(self) -> None:
        """Detect a transaction pooler. Without one, apply the session's settings, which a pooler would lose."""
        self._adapter = Transformer(self)
        # The name that a statement is prepared under, or None while it has been run only once.
        self._names: dict[tuple[str, _Types], bytes | None] = {}
        self._named = 0
        # A pooler makes up the process id that it announces, and keeps nothing between transactions.
        self.pooled = self.execute("SELECT pg_backend_pid()").fetchall() != [(self.info.backend_pid,)]
        if not self.pooled:
            # A plan that was prepared while a table was small would otherwise go on scanning it.
            self._command(f"SET enable_seqscan = off; SET jit = off; SET lock_timeout = '{LOCK_TIMEOUT}'")

    def begin(self) -> None:
        """Start a transaction. The server ends it if the process is paused, or its runs would stay locked for ever."""
        self._command(
            "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = '5s'; "
            f"SET LOCAL lock_timeout = '{LOCK_TIMEOUT}'"
        )

    def end(self) -> None:
        """Commit the transaction."""
        self._command("COMMIT")

    def rows(self, sql: str, values: Sequence[Any]) -> list[Any]:
        """The rows of a statement."""
        adapter = self._adapter
        raw = adapter.dump_sequence(values, [PyFormat.AUTO] * len(values))
        result = self._run(sql, raw, adapter.types, adapter.formats)
        if not result.ntuples:
            return []
        adapter.set_pgresult(result)
        return adapter.load_rows(0, result.ntuples, tuple)

    def inserted(self, sql: str, values: list[Any]) -> bool:
        """Run the INSERT from `as_statement`, and return whether it added rows.

        An error returns False, except a lost connection or a timeout, which a second try would only meet again.
        """
        formats = [not isinstance(value, (int, float)) for value in values]
        raw = [value if value is None or type(value) is bytes else str(value).encode() for value in values]
        try:
            return bool(self._run(sql, raw, None, formats).command_tuples)
        except psycopg.Error as error:
            if self.closed or isinstance(error, (errors.LockNotAvailable, errors.QueryCanceled)):
                raise
            return False

    def tidy(self) -> None:
        """Roll back what was left open, or close the connection if it cannot be used again."""
        pgconn = self.pgconn
        if pgconn.pipeline_status != PipelineStatus.OFF:
            self.close()
        elif pgconn.transaction_status != TransactionStatus.IDLE:
            with suppress(psycopg.Error):
                self._command("ROLLBACK")
            if pgconn.transaction_status != TransactionStatus.IDLE:
                self.close()

    def _command(self, sql: str) -> None:
        self.pgconn.send_query(sql.encode())
        self._answer()

    def _run(self, sql: str, raw: Sequence[Any], types: _Types, formats: _Formats) -> PGresult:
        pgconn = self.pgconn
        if self.pooled and pgconn.transaction_status == TransactionStatus.IDLE:
            return self._with_lock_timeout(sql, raw, types, formats)
        if name := None if self.pooled else self._name(sql, types):
            pgconn.send_query_prepared(name, raw, formats)
        else:
            pgconn.send_query_params(sql.encode(), raw, types, formats)
        return self._answer()

    def _name(self, sql: str, types: _Types) -> bytes | None:
        """The name under which a statement is prepared. It is prepared on its second use, and None until then."""
        key = (sql, types)
        if name := self._names.get(key):
            return name
        if key in self._names:
            self._named += 1
            name = b"statement_%d" % self._named
            self.pgconn.send_prepare(name, sql.encode(), types)
            self._answer()
        elif len(self._names) >= _REMEMBERED:
            self._names.clear()
            self._command("DEALLOCATE ALL")
        self._names[key] = name
        return name

    def _answer(self) -> PGresult:
        return _checked(self.wait(generators.execute(self.pgconn)))[-1]

    def _with_lock_timeout(self, sql: str, raw: Sequence[Any], types: _Types, formats: _Formats) -> PGresult:
        """Send the setting and the statement as one pipeline: one round trip, and one transaction on one server."""
        pgconn, statement = self.pgconn, sql.encode()
        pgconn.enter_pipeline_mode()
        pgconn.send_query_params(f"SELECT set_config('lock_timeout', '{LOCK_TIMEOUT}', true)".encode(), None)
        pgconn.send_query_params(statement, raw, types, formats)
        pgconn.pipeline_sync()
        results = self.wait(_pipeline_results(pgconn))
        pgconn.exit_pipeline_mode()
        return _checked(results)[1]


def _pipeline_results(pgconn: PGconn) -> PQGen[list[PGresult]]:
    """Read up to the pipeline's end. A statement's result comes before its commit, so it proves nothing yet."""
    results: list[PGresult] = yield from generators.execute(pgconn)
    while not results or results[-1].status != ExecStatus.PIPELINE_SYNC:
        if pgconn.status == ConnStatus.BAD:
            raise psycopg.OperationalError("the connection was lost")
        results += yield from generators.fetch_many(pgconn)
    return results


def _checked(results: list[PGresult]) -> list[PGresult]:
    for result in results:
        if result.status == ExecStatus.FATAL_ERROR:
            raise errors.error_from_result(result)
    return results
