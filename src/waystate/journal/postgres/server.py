"""Reaching a PostgreSQL server, and saying what is wrong when that fails, without ever showing a password."""

import re
from typing import Any
from urllib.parse import unquote

import psycopg
from psycopg import generators
from psycopg.conninfo import conninfo_to_dict

from waystate.values.errors import Refused, StoreError

LOCK_TIMEOUT = "10s"

# Without these a dead network would hold a commit for a quarter of an hour. The URL can override them.
_DEFAULTS = {
    "connect_timeout": "5",
    "keepalives_idle": "10",
    "keepalives_interval": "3",
    "keepalives_count": "3",
    "tcp_user_timeout": "20000",
    "fallback_application_name": "waystate",
}
_PROBLEMS = {
    "25006": ("STORE_READ_ONLY", "is read-only. Use the primary server"),
    "42501": ("STORE_READ_ONLY", "is not open to this user. Grant it the right to use and change the schema"),
    "53100": ("STORE_FULL", "cannot grow, because its disk is full. Free some space and try again"),
    "55P03": ("STORE_LOCKED", "is locked by another program, which did not let go. End its transaction"),
    "42P07": ("NOT_A_STORE", "has another program's tables. Choose another schema, with ?schema=NAME"),
    "54000": ("TOO_LARGE", "cannot index so long an id, name, key or label. Shorten it"),
    **dict.fromkeys(("XX001", "XX002", "42P01", "42703"), ("STORE_CORRUPT", "is damaged. Restore it from a backup")),
}
_UNAVAILABLE = ("STORE_UNAVAILABLE", "cannot be reached. Check the URL, the password, and that the server is up")


class Cursor(psycopg.RawCursor[Any]):
    """The one cursor of a connection, with a short cut for the statement that every step runs."""

    def __init__(self, connection: psycopg.Connection[Any]) -> None:
        super().__init__(connection)
        self.pooled = connection.prepare_threshold is None
        self._names: dict[str, bytes] = {}

    def inserted(self, sql: str, values: list[Any]) -> bool:
        """Whether the statement added rows. Going straight to libpq spares half the client's work."""
        connection, name = self.connection, self._names.get(sql)
        formats = [not isinstance(value, (int, float)) for value in values]
        raw = [value if value is None or type(value) is bytes else str(value).encode() for value in values]
        if self.pooled:
            connection.pgconn.send_query_params(sql.encode(), raw, None, formats)
        else:
            if name is None:
                name = self._names[sql] = b"append_%d" % len(self._names)
                connection.pgconn.send_prepare(name, sql.encode())
                connection.wait(generators.execute(connection.pgconn))
            connection.pgconn.send_query_prepared(name, raw, formats)
        results = connection.wait(generators.execute(connection.pgconn))
        return len(results) == 1 and bool(results[0].command_tuples)

    def roll_back(self) -> None:
        """End the transaction unseen by psycopg, which would drop every prepared statement."""
        self.connection.pgconn.send_query(b"ROLLBACK")
        self.connection.wait(generators.execute(self.connection.pgconn))


class Server:
    """What a `postgresql://` URL names: a database, and a schema in it."""

    def __init__(self, url: str) -> None:
        base, _, query = url.partition("?")
        options = [option for option in query.split("&") if option]
        schemas = [unquote(option[7:]) for option in options if option.startswith("schema=")]
        rest = "&".join(option for option in options if not option.startswith("schema="))
        try:
            given = {key: str(value) for key, value in conninfo_to_dict(f"{base}?{rest}").items()}
        except (psycopg.Error, ValueError):
            given = {"port": "?"}
        # An unescaped @, / or ? in a password makes a part of it look like something that may be shown.
        stray = "@" in re.sub(r"^[^/]*//[^/?@]*@", "", url)
        if stray or "\0" in url or not re.fullmatch(r"[\d,]*", given.get("port", "")):
            raise Refused(
                "INVALID_ARGUMENT",
                "The store's URL is not valid. Write postgresql://USER:PASSWORD@HOST:PORT/DATABASE?schema=NAME, "
                "with any @ / ? % or & inside a part escaped (@ is %40), and only options that libpq knows.",
            )
        self.schema = schemas[-1] if schemas else "waystate"
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,63}", self.schema):
            raise Refused("INVALID_ARGUMENT", "A schema's name is 1 to 63 letters, digits, hyphens and underscores.")
        self._options: dict[str, Any] = {**_DEFAULTS, **given, "client_encoding": "UTF8"}
        user, host, port, database = (given.get(key, "") for key in ("user", "host", "port", "dbname"))
        self.name = f"postgresql://{user}{user and '@'}{host}{port and ':'}{port}/{database}"
        self.name += f"?schema={self.schema}" if schemas else ""

    def connect(self) -> Cursor:
        """A cursor on a new connection, which commits each statement by itself."""
        connection = psycopg.connect(autocommit=True, prepare_threshold=None, **self._options)
        try:
            if connection.info.parameter_status("server_encoding") not in ("UTF8", "SQL_ASCII"):
                raise StoreError("STORE_UNAVAILABLE", f"{self.name} cannot hold all text. Use a UTF8 database.")
            # A pooler makes up the process id that it announces, and keeps nothing between transactions.
            if connection.execute("SELECT pg_backend_pid()").fetchall() == [(connection.info.backend_pid,)]:
                # A plan that was prepared while a table was small would otherwise go on scanning it.
                connection.execute(f"SET enable_seqscan = off; SET jit = off; SET lock_timeout = '{LOCK_TIMEOUT}'")
                connection.prepare_threshold = 1
        except BaseException:
            connection.close()
            raise
        return Cursor(connection)

    def explain(self, error: psycopg.Error) -> StoreError:
        """What an error of PostgreSQL means for the user."""
        code, problem = _PROBLEMS.get(error.sqlstate or "", _UNAVAILABLE)
        cause = str(error).strip().partition("\n")[0]
        for secret in filter(None, (self._options.get("password"), self._options.get("sslpassword"))):
            cause = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "***", cause)
        return StoreError(code, f"{self.name} {problem}. (PostgreSQL: {cause})")
