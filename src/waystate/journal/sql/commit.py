"""Writing a commit, in SQL that both back ends share.

An entry's `place` is its run's number times 2**32 plus its seq, so that an append touches one b-tree.
"""

from collections.abc import Callable, Sequence
from typing import Any

from waystate.journal.store import Append, Commit, Conflict, Lease, LeaseLost, Summary
from waystate.values.strict import loads

Execute = Callable[[str, Sequence[Any]], list[Any]]
"""Runs one statement and returns its rows."""

SEQ = "(place & 4294967295)"
OF_RUN = "place BETWEEN (r.n << 32) AND (r.n << 32) + 4294967295"
SUMMARY = ", ".join(Summary._fields)
INSERT_ENTRY = "INSERT INTO @entries (version, kind, time, actor, data, hash, place)"

# A worker of layout 1 takes no run whose revision is above its own. So this, added to the stored revision, keeps one
# that is still running during an upgrade away from entries that it cannot read.
HIDDEN = 2**32

_CREATE = (
    f"INSERT INTO @runs (id, workflow, parent, root, source, {SUMMARY}, created, updated, seq, holder, expires, queued)"
    f" VALUES ({'?, ' * (len(Summary._fields) + 9)}CLOCK + ?, CLOCK) ON CONFLICT (id) DO NOTHING RETURNING n"
)

OWN_LEASE = "AND r.holder = ?"
_ROOTS_LEASE = "AND EXISTS (SELECT 1 FROM @runs WHERE id = ? AND holder = ? LOCKING)"


def as_statement(commit: Commit, statement: Callable[[int, str], str]) -> tuple[str, list[Any]] | None:
    """A single statement and its values for a commit that only appends a few entries. None for other commits.

    `statement` is the back end's version of `insert_after`. If it fails or inserts nothing, `write` finds out why.
    """
    appends, lease = commit
    if len(appends) != 1:
        return None
    id, after, entries, summary, identity, snapshot, keys, shapes = appends[0]
    if summary or identity or snapshot is not None or keys or shapes or not 0 < (count := len(entries)) <= 16:
        return None
    values: list[Any] = []
    for entry in entries:
        values += entry[1:]
    values += (entries[0][0] - 1, id, after)
    if lease is None:
        return statement(count, ""), values
    root, expect, holder, seconds = lease
    if expect != holder or holder is None or seconds is not None:
        return None
    if root == id:
        values.append(holder)
        return statement(count, OWN_LEASE), values
    values += (root, holder)
    return statement(count, _ROOTS_LEASE), values


def insert_after(count: int, fence: str) -> str:
    """SQL that inserts `count` entries after the one that `head` finds, or nothing if it finds none."""
    rows = "?, ?, ?, ?, ?, ?, place + 1 FROM"
    if count > 1:
        typed = "CAST(? AS INT64), ?, CAST(? AS FLOAT), ?, ?, CAST(? AS BYTES)"
        listed = ", ".join(f"({typed}, {i + 1})" for i in range(count))
        rows = f"column1, column2, column3, column4, column5, column6, place + column7 FROM (VALUES {listed}) v,"
    return f"{INSERT_ENTRY} SELECT {rows} ({head(fence)}) head"


def head(fence: str) -> str:
    """SQL for the place of the entry that a commit follows, if the hash matches. `fence` also checks the lease."""
    return (
        "SELECT place FROM @runs r JOIN @entries ON place = (r.n << 32) + ? "
        f"WHERE r.id = ? AND hash = ? {fence} LOCKING_R"
    )


def write(execute: Execute, commit: Commit) -> None:
    """Write a commit inside a transaction, which the caller rolls back on `Conflict`."""
    appends, lease = commit
    is_new = lease is not None and any(append.identity and append.id == lease.root for append in appends)
    # The lease goes first, so that a holder that was replaced is told just that. A new root is created with it.
    if lease and not is_new:
        _lease(execute, lease)
    for append in appends:
        _append(execute, append, lease if lease and is_new and append.id == lease.root else None)


def _lease(execute: Execute, lease: Lease) -> None:
    root, expect, holder, seconds = lease
    found = execute("SELECT holder FROM @runs WHERE id = ? LOCKING", (root,))
    if not found or found[0][0] != expect:
        raise LeaseLost(root)
    if holder is None:
        if expect is not None:
            execute("UPDATE @runs SET holder = NULL, expires = NULL, queued = CLOCK WHERE id = ?", (root,))
    elif seconds is not None:
        execute("UPDATE @runs SET holder = ?, expires = CLOCK + ? WHERE id = ?", (holder, seconds, root))
    elif holder != expect:
        execute("UPDATE @runs SET holder = ?, expires = coalesce(expires, CLOCK) WHERE id = ?", (holder, root))


def _append(execute: Execute, append: Append, lease: Lease | None) -> None:
    n, seq = _create(execute, append, lease) if append.identity else _extend(execute, append)
    rows = [((n << 32) + e.seq, e.hash, e.version, e.kind, e.time, e.actor, e.data) for e in append.entries]
    _insert(execute, "@entries", rows)
    _insert(execute, "@submits", [(n, key) for key in append.keys], "ON CONFLICT DO NOTHING")
    if append.snapshot is not None:
        replace = "ON CONFLICT (run) DO UPDATE SET seq = excluded.seq, data = excluded.data"
        _insert(execute, "@snapshots", [(n, seq + len(rows), append.snapshot)], replace)
    for digest, workflow, text in append.shapes:
        sql = "SELECT digest, stored FROM @shapes WHERE workflow = ? ORDER BY stored DESC, digest DESC LIMIT 1"
        latest, stored = (execute(sql, (workflow,)) or [(None, 0)])[0]
        if latest != digest:
            promote = "ON CONFLICT (digest, workflow) DO UPDATE SET stored = excluded.stored"
            _insert(execute, "@shapes", [(digest, workflow, stored + 1, text)], promote)


def _create(execute: Execute, append: Append, lease: Lease | None) -> tuple[int, int]:
    id, _, entries, summary, identity, *_ = append
    if identity is None or summary is None or not entries or entries[0].seq != 1:
        raise ValueError("A new run needs a summary and its first entry.")
    holder = lease and lease.holder
    seconds = (lease.seconds or 0.0) if lease and holder else None
    # A fork is created with its whole past, which may have the entries of earlier forks too.
    source = next((loads(entry.data)["source"] for entry in reversed(entries) if entry.kind == "forked"), None)
    times = (entries[0].time, entries[-1].time, entries[-1].seq)
    found = execute(_CREATE, (id, *identity[:3], source, *_hidden(summary), *times, holder, seconds))
    if not found:
        raise Conflict(id)
    if lease and lease.expect is not None:
        raise LeaseLost(id)
    _insert(execute, "@labels", [(found[0][0], *label) for label in identity.labels.items()])
    return found[0][0], 0


def _extend(execute: Execute, append: Append) -> tuple[int, int]:
    id, after, entries, summary, *_ = append
    found = execute(f"SELECT n, {SUMMARY} FROM @runs WHERE id = ? LOCKING", (id,))
    if not found:
        raise Conflict(id)
    n, *before = found[0]
    # A statement of its own, so that it sees what was committed while the one above waited for its lock.
    last = f"SELECT {SEQ}, hash FROM @entries WHERE place BETWEEN ? AND ? ORDER BY place DESC LIMIT 1"
    seq, hash = (execute(last, (n << 32, (n + 1 << 32) - 1)) or [(0, None)])[0]
    if hash != after or (entries and entries[0].seq != seq + 1):
        raise Conflict(id)
    if summary:
        # Setting a column rewrites its index even when the value is the same.
        columns = zip(Summary._fields, before, _hidden(summary), strict=True)
        changes = {name: new for name, old, new in columns if old != new}
        queue = ", queued = CLOCK" if changes.get("ready") else ""
        if entries:
            changes.update(updated=entries[-1].time, seq=entries[-1].seq)
        if changes:
            execute(f"UPDATE @runs SET {' = ?, '.join(changes)} = ?{queue} WHERE n = ?", (*changes.values(), n))
    return n, seq


def _hidden(summary: Summary) -> tuple[Any, ...]:
    return (summary.revision + HIDDEN, *summary[1:])


def _insert(execute: Execute, table: str, rows: Sequence[tuple[Any, ...]], otherwise: str = "") -> None:
    for start in range(0, len(rows), 64):
        some = rows[start : start + 64]
        marks = ", ".join([f"({', '.join('?' * len(some[0]))})"] * len(some))
        execute(f"INSERT INTO {table} VALUES {marks} {otherwise}", [value for row in some for value in row])
