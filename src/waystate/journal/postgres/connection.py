"""One connection, and the ways to run a statement on it, directly or behind a pooler."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import psycopg
from psycopg import errors, generators
from psycopg.adapt import PyFormat, Transformer
from psycopg.pq import ExecStatus, PipelineStatus, TransactionStatus
from psycopg.pq.abc import PGresult

LOCK_TIMEOUT = "10s"


class Connection(psycopg.Connection[Any]):
    """Outside `begin` and `end`, it commits each statement by itself."""

    pooled: bool
    """Whether it leads to a transaction pooler, such as PgBouncer."""

    def set_up(self) -> None:
        """Find out what is at the other end, and make the session's settings if they would last."""
        self._cursor = psycopg.RawCursor(self)
        self._names: dict[str, bytes] = {}
        # A pooler makes up the process id that it announces, and keeps nothing between transactions.
        self.pooled = self.rows("SELECT pg_backend_pid()", ()) != [(self.info.backend_pid,)]
        if not self.pooled:
            # A plan that was prepared while a table was small would otherwise go on scanning it.
            self.execute(f"SET enable_seqscan = off; SET jit = off; SET lock_timeout = '{LOCK_TIMEOUT}'")
            self.prepare_threshold = 1

    def begin(self) -> None:
        """Start a transaction. The server ends it if the process is paused, or its runs would stay locked for ever."""
        self._cursor.execute(
            "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = '5s'; "
            f"SET LOCAL lock_timeout = '{LOCK_TIMEOUT}'",
            prepare=False,
        )

    def rows(self, sql: str, values: Sequence[Any]) -> list[Any]:
        """The rows of a statement inside a transaction."""
        self._cursor.execute(sql, values)
        return [] if self._cursor.rownumber is None else self._cursor.fetchall()

    def end(self) -> None:
        """Commit the transaction."""
        self._cursor.execute("COMMIT", prepare=False)

    def rows_alone(self, sql: str, values: Sequence[Any]) -> list[Any]:
        """The rows of a statement that is a transaction of its own, in one round trip."""
        if not self.pooled:
            return self.rows(sql, values)
        adapter = Transformer(self)
        raw = adapter.dump_sequence(values, [PyFormat.AUTO] * len(values))
        result = self._with_lock_timeout(sql, raw, adapter.types, adapter.formats)
        if result.status == ExecStatus.FATAL_ERROR:
            raise errors.error_from_result(result)
        adapter.set_pgresult(result)
        return adapter.load_rows(0, result.ntuples, tuple)

    def inserted(self, sql: str, values: list[Any]) -> bool:
        """Whether the statement that every step runs added rows. Going straight to libpq spares half the work.

        A failure counts as no, unless it is a timeout, which a second try would only wait for again.
        """
        formats = [not isinstance(value, (int, float)) for value in values]
        raw = [value if value is None or type(value) is bytes else str(value).encode() for value in values]
        result = self._with_lock_timeout(sql, raw, None, formats) if self.pooled else self._by_name(sql, raw, formats)
        if result.status == ExecStatus.FATAL_ERROR:
            error = errors.error_from_result(result)
            if isinstance(error, (errors.LockNotAvailable, errors.QueryCanceled)):
                raise error
        return bool(result.command_tuples)

    def tidy(self) -> None:
        """Roll back what was left open, or close the connection if it cannot be used again."""
        pgconn = self.pgconn
        if pgconn.pipeline_status != PipelineStatus.OFF:
            self.close()
        elif pgconn.transaction_status != TransactionStatus.IDLE:
            # Unseen by psycopg, which would drop every prepared statement.
            with suppress(psycopg.Error):
                pgconn.send_query(b"ROLLBACK")
                self._result()
            if pgconn.transaction_status != TransactionStatus.IDLE:
                self.close()

    def _by_name(self, sql: str, raw: Sequence[Any], formats: Sequence[int]) -> PGresult:
        name = self._names.get(sql)
        if name is None:
            name = b"append_%d" % len(self._names)
            self.pgconn.send_prepare(name, sql.encode())
            if (result := self._result()).status == ExecStatus.FATAL_ERROR:
                return result
            self._names[sql] = name
        self.pgconn.send_query_prepared(name, raw, formats)
        return self._result()

    def _result(self) -> PGresult:
        """The answer to what was sent. An error that comes after it, from the commit, takes its place."""
        results: list[PGresult] = self.wait(generators.execute(self.pgconn))
        return results[-1]

    def _with_lock_timeout(
        self, sql: str, raw: Sequence[Any], types: Sequence[int] | None, formats: Sequence[int] | None
    ) -> PGresult:
        """Send the setting and the statement as one pipeline, which is one transaction, and so stays on one server."""
        pgconn = self.pgconn
        pgconn.enter_pipeline_mode()
        pgconn.send_query_params(b"SELECT set_config('lock_timeout', $1, true)", [LOCK_TIMEOUT.encode()])
        pgconn.send_query_params(sql.encode(), raw, types, formats)
        pgconn.pipeline_sync()
        results: list[PGresult] = self.wait(generators.execute(pgconn))
        # The statement's answer comes before its commit. Only the end of the pipeline says that it has landed.
        while not results or results[-1].status != ExecStatus.PIPELINE_SYNC:
            if self.closed:
                raise psycopg.OperationalError("the connection was lost")
            results += self.wait(generators.fetch_many(pgconn))
        pgconn.exit_pipeline_mode()
        return next((result for result in results if result.status == ExecStatus.FATAL_ERROR), results[1])
