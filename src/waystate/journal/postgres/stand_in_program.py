"""The child process that renews its parent's leases while the parent's threads cannot run.

Each line on its input is a sign of life, and one that is not empty holds new `Orders`. It closes its output when it is
ready. To stay small, it imports nothing of waystate, and psycopg only when that is needed.
"""

import json
import os
import select
import signal
import sys
from contextlib import suppress
from importlib import import_module
from time import monotonic
from typing import Any, TypedDict

_LEASES_COVERED = 20
"""For how many lease periods a silent parent is covered. After that it counts as hung, and its leases expire."""

SHORT_LEASE = 10
"""A lease of fewer seconds may leave a busy machine no time to import psycopg once the silence has begun."""

# The parent renews when a third of a lease has gone, so one with more left is not yet overdue. One is renewed anyway,
# as a sign of life for a clone of this machine, to which the parent looks dead.
_RENEW = """
    SET TRANSACTION ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = %(milliseconds)s;
    UPDATE "{schema}".runs SET expires = date_part('epoch', clock_timestamp()) + %(seconds)s
    WHERE n = ANY (ARRAY (
        SELECT n FROM "{schema}".runs
        WHERE holder = %(holder)s AND (
            expires < date_part('epoch', clock_timestamp()) + %(seconds)s * 2 / 3.0
            OR n = (SELECT min(n) FROM "{schema}".runs WHERE holder = %(holder)s)
        ) {lock}
    ))
"""
# The parent may have been caught inside a commit. Waiting for its lock puts this first in line when the server ends it.
_LOCKS = ("FOR NO KEY UPDATE SKIP LOCKED", "FOR NO KEY UPDATE")


class Orders(TypedDict):
    """The parent's settings: its pid, `sys.path`, libpq's options, and the seconds of each holder's lease."""

    parent: int
    path: list[str]
    options: dict[str, Any]
    schema: str
    leases: dict[str, float]


def longest_silence(leases: dict[str, float]) -> float:
    """The seconds without a sign of life after which renewing begins, and the seconds between its tries."""
    return min(max(min(leases.values()) / 6, 0.15), 0.4)


def main() -> None:
    """Serve until the parent has gone."""
    # A service manager tells every process of a service to stop, while the parent's steps still have time to finish.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    orders: Orders | None = None
    unread = b""
    while data := os.read(0, 65536):
        *lines, unread = (unread + data).split(b"\n")
        for line in filter(None, lines):
            orders = json.loads(line)
        if orders:
            sys.path[:] = orders["path"]
            if min(orders["leases"].values()) < SHORT_LEASE:
                import_module("psycopg")
            os.dup2(2, 1)  # Closes the pipe that the parent may be waiting on.
            if not _is_heard_within(longest_silence(orders["leases"])):
                _stand_in(orders)


def _stand_in(orders: Orders) -> None:
    """Renew until the parent is heard again."""
    began, connection = monotonic(), None
    while True:
        # A forked child of the parent may keep the pipe open after the parent's death.
        if os.getppid() != orders["parent"]:
            sys.exit()
        due, silence = monotonic() + longest_silence(orders["leases"]), monotonic() - began
        covered = {holder: span for holder, span in orders["leases"].items() if silence < _LEASES_COVERED * span}
        if covered and _is_running(orders["parent"]):
            connection = _renew(connection, orders, covered)
        if _is_heard_within(max(due - monotonic(), 0)):
            break
    if connection:
        connection.close()


def _renew(connection: Any, orders: Orders, leases: dict[str, float]) -> Any:
    """Try once, and return the connection for the next time, if it is still good."""
    import psycopg

    milliseconds = max(round(longest_silence(leases) * 1000), 1)
    try:
        connection = connection or psycopg.connect(
            autocommit=True, prepare_threshold=None, cursor_factory=psycopg.ClientCursor, **orders["options"]
        )
        for lock in _LOCKS:
            for holder, seconds in leases.items():
                if _is_running(orders["parent"]):  # Connecting, or the statement before, may have taken long.
                    values = {"holder": holder, "seconds": seconds, "milliseconds": milliseconds}
                    with suppress(psycopg.errors.LockNotAvailable):
                        connection.execute(_RENEW.format(schema=orders["schema"], lock=lock), values)
    except psycopg.Error:
        if connection:
            connection.close()
        return None
    return connection


def _is_heard_within(seconds: float) -> bool:
    return bool(select.select([0], [], [], seconds)[0])


def _is_running(parent: int) -> bool:
    """Whether the parent is alive and not stopped. Where that cannot be told, the answer is no."""
    try:
        return _state(parent) not in (b"", b"T", b"t", b"Z", b"X") and os.getppid() == parent
    except OSError:
        return False


def _state(pid: int) -> bytes:
    if sys.platform == "linux":
        with open(f"/proc/{pid}/stat", "rb") as stat:
            return stat.read().rpartition(b")")[2].strip()[:1]
    import subprocess

    return subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True).stdout.strip()[:1]


if __name__ == "__main__":
    main()
