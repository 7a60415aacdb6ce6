"""Copying runs between stores. A run and its child runs are written in one transaction, so no worker sees half."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from waystate.journal.chain import broken, seed, verified
from waystate.journal.holder import is_dead
from waystate.journal.replay import restored
from waystate.journal.store import Append, Commit, Conflict, Identity, Lease, Query, Row, Sealed, Store
from waystate.values.errors import Refused, StoreError, WaystateError


class Copied(NamedTuple):
    """The ids of the runs by outcome. `refused` has the error that kept a run and its relatives from being copied."""

    copied: list[str]
    unchanged: list[str]
    refused: dict[str, WaystateError]


def copy(
    source: Store,
    target: Store,
    ids: Iterable[str] | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> Copied:
    """Copy the runs in `ids`, or all runs, each with its root and all child runs. Only missing entries are added.

    `progress` is called with the number of root runs done and their total.
    """
    if not source.exists():
        raise StoreError("NOT_A_STORE", f"There is no store at {source.name}. Check the path or URL.")
    rows = _all(source) if ids is None else (_known(source, id) for id in ids)
    roots = dict.fromkeys(row.root for row in rows)
    result = Copied([], [], {})
    for done, root in enumerate(roots, 1):
        members = [root]
        try:
            family = source.rows(Query(root=root))
            members = [row.id for row in family]
            changed = _copy_family(source, target, family) if family else set()
        except WaystateError as error:
            if error.code not in ("BUSY", "DIVERGED", "JOURNAL_CORRUPT", "STORE_CORRUPT", "STORE_TOO_NEW"):
                raise
            result.refused.update(dict.fromkeys(members, error))
        else:
            for id in members:
                (result.copied if id in changed else result.unchanged).append(id)
        if progress:
            progress(done, len(roots))
    return result


def _all(store: Store) -> Iterator[Row]:
    after = None
    while page := store.rows(Query(after=after, limit=1000)):
        yield from page
        after = page[-1].id


def _known(store: Store, id: str) -> Row:
    if row := store.row(id):
        return row
    raise Refused("UNKNOWN_RUN", f"There is no run {id!r} in {store.name}. Nothing was copied.")


def _copy_family(source: Store, target: Store, family: list[Row]) -> set[str]:
    root, members = family[0].root, [row.id for row in family]
    there = target.row(root)
    for store, row in ((source, family[0]), (target, there)):
        if row and row.holder and not row.expired and not is_dead(row.holder):
            raise _busy(store, root)
    heads = source.heads(members)
    appends = [append for row in family for append in _missing(source, target, row)]
    # Reads are not one transaction, but journals only grow: if none grew, they were all read as of one moment.
    if source.heads(members) != heads or source.rows(Query(root=root)) != family:
        raise _busy(source, root)
    if not appends:
        return set()
    shapes = [
        shape for name in dict.fromkeys(row.workflow for row in family) for shape in _shapes(source, target, name)
    ]
    appends[0] = appends[0]._replace(shapes=shapes)
    try:
        target.commit(Commit(appends, Lease(root, there.holder, None) if there else None))
    except Conflict:
        raise _busy(target, root) from None
    changed = {append.id for append in appends}
    for id in changed:
        if (arrived := sum(1 for _ in verified(target, id))) < heads[id][0]:
            raise broken(id, arrived + 1, f"did not arrive in {target.name}")
    return changed


def _missing(source: Store, target: Store, row: Row) -> Iterator[Append]:
    """Yield the appends that make the target's run equal to the source's."""
    id, there = row.id, target.row(row.id)
    last, ours = _last(target, id), _last(source, id)
    snapshot = source.snapshot(id)
    if ours is None or ours.seq < max(row.seq, snapshot[0] if snapshot else 0):
        raise broken(id, ours.seq + 1 if ours else 1, "is missing")
    if there and (last is None or [e.hash for e in source.entries(id, last.seq - 1, 1)] != [last.hash]):
        raise Refused(
            "DIVERGED",
            f"Run {id} has entries in {target.name} that it lacks in {source.name}. "
            "Copy in the other direction, or delete the copy that you do not want.",
        )
    seq, after = (last.seq, last.hash) if last else (0, seed(id))
    if there and seq == ours.seq:
        if there.summary != row.summary:
            yield Append(id, after, (), row.summary)
        return
    entries = [entry for entry in verified(source, id) if entry.seq > seq]
    if snapshot:
        restored(id, snapshot[1])  # It refuses one of a newer release.
    identity = None if there else Identity(row.workflow, row.parent, row.root, source.labels(id))
    keys = source.keys(id)
    # A store dates a summary and a snapshot by the last entry that came with them, so the entries are cut there.
    for end in sorted({row.seq, snapshot[0] if snapshot else 0, ours.seq}):
        if end >= max(seq, 1):
            part, entries = entries[: end - seq], entries[end - seq :]
            summary = row.summary if identity or end == row.seq else None
            text = snapshot[1] if snapshot and snapshot[0] == end else None
            yield Append(id, after, part, summary, identity, text, keys)
            seq, after, identity, keys = end, part[-1].hash if part else after, None, []
    if there and there.summary != row.summary:
        yield Append(id, after, (), row.summary)


def _last(store: Store, id: str) -> Sealed | None:
    return next(iter(store.entries(id, limit=1, before=2**32)), None)


def _shapes(source: Store, target: Store, workflow: str) -> list[tuple[str, str, str]]:
    """The shapes that the target lacks. If only the target has its most recent shape, that stays the most recent."""
    ours, theirs = source.shapes_of(workflow), target.shapes_of(workflow)
    shapes = [(digest, workflow, source.shape(digest) or "") for digest in ours if digest not in theirs]
    if shapes and theirs and theirs[-1] not in ours:
        shapes.append((theirs[-1], workflow, target.shape(theirs[-1]) or ""))
    return shapes


def _busy(store: Store, root: str) -> Refused:
    return Refused("BUSY", f"Run {root} is being worked on in {store.name}. Copy again when it waits or has ended.")
