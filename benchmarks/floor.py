"""The floor that the engine is measured against: one bare SQLite insert and commit, with the same durability."""

import os
import sqlite3
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import Any, NamedTuple

KILOBYTE = 1050
DURABLE = "PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; PRAGMA fullfsync=ON;"


def message(n: int) -> dict[str, str]:
    """A chat message that takes about `KILOBYTE` bytes as JSON."""
    return {"role": "user", "content": f"{n:08}" * 128}


def durable(path: str, short_log: bool = False, **options: Any) -> sqlite3.Connection:
    """A connection that syncs every commit. A `short_log` is checkpointed as often as waystate's, which is quicker."""
    connection = sqlite3.connect(path, **options)
    connection.executescript(DURABLE)
    if short_log:
        connection.execute("PRAGMA wal_autocheckpoint=128")
    return connection


@contextmanager
def scratch() -> Iterator[str]:
    """A path for a store on this machine's disk. The temporary folder may be in memory, where syncing is free."""
    with tempfile.TemporaryDirectory(prefix=".bench-", dir=os.path.dirname(os.path.abspath(__file__))) as folder:
        yield os.path.join(folder, "store.db")


def floor(commits: int, size: int = 16, short_log: bool = False) -> float:
    """Seconds for each of that many inserts of `size` bytes."""
    with scratch() as path, closing(durable(path, short_log, isolation_level=None)) as connection:
        connection.execute("CREATE TABLE floor (n INTEGER PRIMARY KEY, data TEXT)")
        data = "x" * size
        began = time.perf_counter()
        for _ in range(commits):
            connection.execute("INSERT INTO floor (data) VALUES (?)", (data,))
        return (time.perf_counter() - began) / commits


def megabytes(path: str) -> float:
    """What a closed store takes on disk."""
    return sum(entry.stat().st_size for entry in os.scandir(os.path.dirname(path))) / 1e6


class Ratio(NamedTuple):
    """The median of several rounds, in each of which two things were timed one after the other."""

    value: float
    detail: str


def ratio(timed: Callable[[], float], against: Callable[[], float], rounds: int = 5) -> Ratio:
    """How many times longer `timed` takes. Each gives its seconds."""
    pairs = [(timed(), against()) for _ in range(rounds)]
    ours, theirs = (statistics.median(each) * 1e6 for each in zip(*pairs, strict=True))
    return Ratio(statistics.median(one / other for one, other in pairs), f"{ours:,.0f} µs against {theirs:,.0f} µs")


def on_fresh_store(workload: Callable[[str, int], float], size: int) -> Callable[[], float]:
    """The workload, ready to be run again and again."""

    def run() -> float:
        with scratch() as path:
            return workload(path, size)

    return run
