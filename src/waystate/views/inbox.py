"""The runs that wait for a person, the longest waiting first."""

from math import inf
from typing import NamedTuple

from waystate.journal.store import Query, Row, Store
from waystate.values.errors import StoreError
from waystate.views.detail import Detail, Reader
from waystate.views.offers import for_people


class Inbox(NamedTuple):
    """One page. `unreadable` has an error for each run that cannot be read, and the next page follows `last`."""

    asks: list[Detail]
    unreadable: list[StoreError]
    last: Row | None


def read_inbox(reader: Reader, wanted: Query, size: int | None) -> Inbox:
    """Up to `size` of those that a query finds. A run that cannot be read hides no other."""
    store = reader.host.store
    since = _resume_at(store, wanted.after) if wanted.since is None else wanted.since
    rows = store.rows(wanted._replace(since=since, limit=None if size is None else size + 1))
    page = rows[:size]
    asks, unreadable = [], []
    for row in page:
        try:
            if (detail := reader.find(row.id)) is not None and _still_asks(detail):
                asks.append(detail)
        except StoreError as error:
            if error.code not in ("JOURNAL_CORRUPT", "STORE_TOO_NEW"):
                raise
            unreadable.append(error)
    return Inbox(asks, unreadable, page[-1] if len(rows) > len(page) else None)


def count_waiting(store: Store, most: int) -> int:
    """How many runs wait for a person, up to `most`."""
    return store.count(Query(awaiting=True, limit=most))


def _resume_at(store: Store, after: str | None) -> float:
    """When the last run of the page before began to wait. Once it is answered, only its start is sure to skip none."""
    last = None if after is None else store.row(after)
    return -inf if last is None else last.summary.awaiting or last.created


def _still_asks(detail: Detail) -> bool:
    """It may have been answered since the index was read. One that the loaded code does not fit stays in sight."""
    run = detail.run
    return bool(for_people(run)) or (run.error is not None and run.status in ("waiting", "running"))
