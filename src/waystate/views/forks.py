"""The run that a fork was made from, and the forks of a run."""

from waystate.journal.replay import unseal
from waystate.journal.store import Query, Row, Store
from waystate.machine.entries import Entry
from waystate.views.detail import Detail


def forked_entry(store: Store, detail: Detail) -> Entry | None:
    """The `forked` entry, which names the source run and version, or None if the run is not a fork."""
    found = store.entries(detail.run.id, 0, 1, ("forked",), detail.run.seq + 1) if detail.is_fork else []
    return unseal(detail.run.id, found[0]) if found else None


def forks_of(store: Store, id: str, most: int) -> list[Row]:
    """Up to `most` forks of a run, the newest first."""
    return store.rows(Query(source=id, newest_first=True, limit=most))
