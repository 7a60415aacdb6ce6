"""Opening a SQLite file as a store, and saying what is wrong when that fails."""

import errno
import os
import re
import sqlite3
import time
from contextlib import ExitStack, closing
from functools import partial

from waystate.journal.sql.layout import upgrades
from waystate.journal.sql.store import dialect
from waystate.journal.sqlite.guard import registry
from waystate.journal.sqlite.guard.interface import Guard
from waystate.journal.sqlite.uri import uri
from waystate.values.errors import StoreError

APPLICATION_ID = int.from_bytes(b"ways")
MEMORY = ":memory:"

spell = dialect(
    {
        "@": "",
        "CLOCK": "clock()",
        "LISTED": "(SELECT value FROM json_each(?))",
        **dict.fromkeys(("LOCKING", "LOCKING_R", "SKIPPING"), ""),
        **dict.fromkeys(("COUNTER", "INT64"), "INTEGER"),
        "PAIRS": "json_each(?)",
        "WORD": "TEXT",
        "BYTES": "BLOB",
        "CLUSTERED": "WITHOUT ROWID",
    }
)

_PROBLEMS = {
    "STORE_MISSING_FOLDER": "cannot be created, because its folder does not exist. Create the folder first.",
    "STORE_READ_ONLY": "is read-only. Give this user the right to write to both the file and its folder.",
    "STORE_FULL": "cannot grow: its disk or quota seems full. Free some space and try again.",
    "STORE_LOCKED": "is locked by another program, and the wait timed out. End its transaction and try again.",
    "STORE_CORRUPT": "is damaged. Restore it from a backup, or copy out the runs that can still be read.",
    "NOT_A_STORE": "is not a waystate store. Choose another path.",
    "STORE_UNAVAILABLE": "cannot be read or written. Check the path, its permissions and the disk.",
}
_CODES = {
    sqlite3.SQLITE_READONLY: "STORE_READ_ONLY",
    sqlite3.SQLITE_FULL: "STORE_FULL",
    sqlite3.SQLITE_IOERR_WRITE: "STORE_FULL",
    sqlite3.SQLITE_IOERR_SHMSIZE: "STORE_FULL",
    sqlite3.SQLITE_BUSY: "STORE_LOCKED",
    sqlite3.SQLITE_LOCKED: "STORE_LOCKED",
    sqlite3.SQLITE_PROTOCOL: "STORE_LOCKED",
    sqlite3.SQLITE_CORRUPT: "STORE_CORRUPT",
    sqlite3.SQLITE_NOTADB: "NOT_A_STORE",
}
_SYSTEM_CODES = {
    errno.EAGAIN: "STORE_LOCKED",
    **dict.fromkeys((errno.ENOSPC, errno.EDQUOT, errno.EFBIG), "STORE_FULL"),
    **dict.fromkeys((errno.EACCES, errno.EROFS), "STORE_READ_ONLY"),
}


class Connection(sqlite3.Connection):
    """A connection whose every statement must go through `guard`."""

    guard = Guard(MEMORY)

    def close(self) -> None:
        registry.leave(self.guard, self)


def refusal(code: str, path: str, cause: object = None) -> StoreError:
    """The error of this code, for the store at `path`."""
    return StoreError(code, f"{path} {_PROBLEMS[code]}" + (f" (SQLite: {cause})" if cause else ""))


def explain(error: sqlite3.Error | OSError, path: str) -> StoreError:
    """What an error of SQLite, or of a guard's call to the system, means for the user."""
    if isinstance(error, OSError):
        code = _SYSTEM_CODES.get(error.errno or 0, "STORE_UNAVAILABLE")
        return StoreError(code, f"{path} {_PROBLEMS[code]}" + ("" if code == "STORE_LOCKED" else f" ({error})"))
    number = getattr(error, "sqlite_errorcode", 0)
    code = _CODES.get(number) or _CODES.get(number & 0xFF, "STORE_UNAVAILABLE")
    if str(error).startswith(("no such table", "no such column", "Could not decode")):
        code = "STORE_CORRUPT"
    return refusal(code, path, error)


def writable(path: str) -> bool:
    """Whether both the file, if it is there, and the side files next to it can be written."""
    return os.access(os.path.dirname(os.path.realpath(path)), os.W_OK) and (
        not os.path.exists(path) or os.access(path, os.W_OK)
    )


def connect(path: str, create: bool) -> Connection | None:
    """A connection to a store of the current layout. None if there is no store yet, unless told to `create` it."""
    if path == MEMORY:
        return _prepare(_open(path, "mode=memory"), path) if create else None
    if os.path.exists(path) and not os.path.isfile(path):
        raise refusal("NOT_A_STORE", path)
    can_write = writable(path)
    logged = os.path.exists(os.path.realpath(path) + "-wal")
    # Looking must change nothing: a writer would checkpoint another program's WAL on closing, and a
    # reader of a file without a log would leave side files behind.
    mode = "mode=ro" if logged else "mode=rw" if can_write else "immutable=1"
    with ExitStack() as looking:
        version = 0
        if _has_content(path):
            look = looking.enter_context(closing(_open(path, mode)))
            version = look.guard.read(partial(_version, look, path))
        outdated = upgrades(path, version)
        if not version and not create:
            return None
        if not os.path.isdir(os.path.dirname(path)):
            raise refusal("STORE_MISSING_FOLDER", path)
        if can_write:
            return _prepare(_open(path, "mode=rwc"), path, bool(outdated))
        if create:
            raise refusal("STORE_READ_ONLY", path)
        return _with_later_columns(_open(path, mode), [each for _, some in outdated for each in some])


def _with_later_columns(connection: Connection, statements: list[str]) -> Connection:
    """Let an older, read-only store be queried without an upgrade: a temporary view adds the newer columns."""
    added = re.findall(r"ALTER TABLE @runs ADD (\w+)", " ".join(statements))
    columns = "".join(f", NULL AS {name}" for name in added)
    try:
        if columns:
            connection.execute("PRAGMA temp_store = MEMORY")
            connection.guard.read(
                partial(connection.execute, f"CREATE TEMP VIEW runs AS SELECT *{columns} FROM main.runs")
            )
    except BaseException:
        connection.close()
        raise
    return connection


def _has_content(path: str) -> bool:
    try:
        size = os.stat(path).st_size
    except PermissionError:
        raise refusal("STORE_UNAVAILABLE", path) from None
    except OSError:
        return False
    if size == 1:  # SQLite would take it for empty, and write over it.
        raise refusal("NOT_A_STORE", path)
    return size > 0


def _open(path: str, mode: str) -> Connection:
    # SQLite's own waiting is deaf to Ctrl-C and backs off until it starves, so it is kept short and repeated.
    connection = Connection(
        uri(path, mode), timeout=0.02, isolation_level=None, check_same_thread=False, cached_statements=256, uri=True
    )
    try:
        connection.create_function("clock", 0, time.time)
        if path != MEMORY:
            connection.guard = registry.join(path, connection, writable=writable(path))
            connection.guard.enter()
    except BaseException:
        connection.close()
        raise
    return connection


def _version(connection: sqlite3.Connection, path: str) -> int:
    sql = "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
    application, version, tables = connection.execute(sql).fetchall()[0]
    if application != APPLICATION_ID and (application or version or tables):
        raise refusal("NOT_A_STORE", path)
    return int(version)


def _prepare(connection: Connection, path: str, outdated: bool = True) -> Connection:
    try:
        connection.guard.read(partial(_configure, connection))
        connection.guard.adopt(connection)
        if outdated:
            connection.guard.recover(connection)
            connection.guard.write(partial(_upgrade, connection, path))
    except BaseException:
        connection.close()
        raise
    return connection


def _configure(connection: Connection) -> None:
    connection.execute("PRAGMA synchronous = FULL")
    connection.execute("PRAGMA fullfsync = ON")  # On macOS a plain sync leaves the commit in the drive's cache.
    # A short log is soon written over, and that is quicker to flush than a file that grows. The checkpoint is part of
    # the statement that commits, and so of the writer's turn.
    connection.execute("PRAGMA wal_autocheckpoint = 128").fetchall()


def _upgrade(connection: Connection, path: str) -> None:
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        for reached, statements in upgrades(path, _version(connection, path)):
            for statement in statements:
                connection.execute(spell(statement))
            connection.execute(f"PRAGMA user_version = {reached}")
        connection.execute(f"PRAGMA application_id = {APPLICATION_ID}")
