"""Reaching a PostgreSQL server, and saying what is wrong when that fails, without ever showing a password."""

import os
import re
from typing import Any
from urllib.parse import unquote

import psycopg
from psycopg.conninfo import conninfo_to_dict

from waystate.journal.postgres.connection import Connection
from waystate.values.errors import Refused, StoreError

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
    "42501": ("STORE_READ_ONLY", "denied this user access. Grant the user the right to use and change the schema"),
    "53100": ("STORE_FULL", "cannot grow, because its disk is full. Free some space and try again"),
    "55P03": ("STORE_LOCKED", "is locked by another program, and the wait timed out. End its transaction"),
    "42P07": ("NOT_A_STORE", "has another program's tables. Choose another schema, with ?schema=NAME"),
    "54000": ("TOO_LARGE", "cannot index an id, name, key or label this long. Shorten it"),
    "57014": (
        "STORE_TIMEOUT",
        "ended a statement that ran past the statement timeout. Try again, or raise this user's statement_timeout",
    ),
    **dict.fromkeys(("XX001", "XX002", "42P01", "42703"), ("STORE_CORRUPT", "is damaged. Restore it from a backup")),
}
_UNAVAILABLE = ("STORE_UNAVAILABLE", "cannot be reached. Check the URL, the password, and that the server is up")
_CANCELLED = ("STORE_UNAVAILABLE", "cancelled a statement, because an administrator or a tool told it to. Try again")
_AT_LIMIT = (
    "STORE_UNAVAILABLE",
    "has no connection to spare. Raise max_connections or the user's or database's CONNECTION LIMIT, or use a pooler",
)
_NO_PRIMARY = ("STORE_UNAVAILABLE", "has no server that takes writes. Start the primary, or promote a standby")

# libpq gives no code for a connection that was refused, only these words.
_SAYS_AT_LIMIT = re.compile("too many clients|too many connections|connection slots are reserved|no more connections")
_SAYS_STANDBY = re.compile("session is read-only|is in hot standby mode")
_SAYS_CHANGING = re.compile("the database system is")  # Starting up, shutting down, or in recovery.


class Server:
    """What a `postgresql://` URL names: a database, and a schema in it. Its `options` hold the password."""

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
            raise Refused(
                "INVALID_ARGUMENT", "A schema's name must be 1 to 63 letters, digits, hyphens and underscores."
            )
        self.options: dict[str, Any] = {**_DEFAULTS, **given, "client_encoding": "UTF8"}
        wanted = _setting(given, "target_session_attrs", "PGTARGETSESSIONATTRS")
        if not wanted and "," in _setting(given, "host", "PGHOST") + _setting(given, "hostaddr", "PGHOSTADDR"):
            wanted = self.options["target_session_attrs"] = "primary"
        self._follows_primary = wanted in ("read-write", "primary")
        self.shuns_read_only = wanted == "read-write"
        user, host, port, database = (given.get(key, "") for key in ("user", "host", "port", "dbname"))
        self.name = f"postgresql://{user}{user and '@'}{host}{port and ':'}{port}/{database}"
        self.name += f"?schema={self.schema}" if schemas else ""

    def connect(self) -> Connection:
        """A new connection."""
        connection = Connection.connect(autocommit=True, prepare_threshold=None, **self.options)
        try:
            if connection.info.parameter_status("server_encoding") not in ("UTF8", "SQL_ASCII"):
                raise StoreError("STORE_UNAVAILABLE", f"{self.name} cannot store all of Unicode. Use a UTF8 database.")
            connection.set_up()
            if self._follows_primary:
                self._try_first(connection.info.host, str(connection.info.port))
        except BaseException:
            connection.close()
            raise
        return connection

    def is_busy(self, error: psycopg.Error) -> bool:
        """Whether a failure to connect is temporary: the server is at its connection limit, or failing over."""
        words = str(error)
        failing_over = self._follows_primary and (_SAYS_STANDBY.search(words) or _SAYS_CHANGING.search(words))
        return bool(failing_over or _SAYS_AT_LIMIT.search(words))

    def explain(self, error: psycopg.Error) -> StoreError:
        """What an error of PostgreSQL means for the user."""
        code, problem = _meaning(error)
        lines = str(error).strip().split("\n")
        # psycopg lists what each host said, if it tried several.
        cause = "; ".join(line.partition(": connection failed: ")[2] or line[2:] for line in lines if line[:2] == "- ")
        cause = cause or lines[0]
        for secret in filter(None, (self.options.get("password"), self.options.get("sslpassword"))):
            cause = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "***", cause)
        return StoreError(code, f"{self.name} {problem}. (PostgreSQL: {cause})")

    def _try_first(self, host: str, port: str) -> None:
        """Put the primary before the other hosts. One that is switched off would cost each connection a timeout."""
        options = self.options
        hosts, ports = options.get("host", "").split(","), options.get("port", "").split(",")
        if len(hosts) == 1 or "hostaddr" in options:
            return
        places = list(zip(hosts, ports if len(ports) > 1 else ports * len(hosts), strict=True))
        places.sort(key=lambda place: place not in ((host, port), (host, "")))
        order = {"host": ",".join(name for name, _ in places)}
        if len(ports) > 1:
            order["port"] = ",".join(number for _, number in places)
        self.options = options | order


def _setting(given: dict[str, str], option: str, variable: str) -> str:
    return given.get(option) or os.environ.get(variable, "")


def _meaning(error: psycopg.Error) -> tuple[str, str]:
    if error.sqlstate == "57014" and "user request" in str(error):
        return _CANCELLED
    if error.sqlstate in _PROBLEMS:
        return _PROBLEMS[error.sqlstate]
    if _SAYS_AT_LIMIT.search(str(error)):
        return _AT_LIMIT
    return _NO_PRIMARY if _SAYS_STANDBY.search(str(error)) else _UNAVAILABLE
