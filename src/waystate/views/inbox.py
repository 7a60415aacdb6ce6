"""The runs that wait for a person, the longest waiting first."""

from math import inf
from typing import NamedTuple

from waystate.journal.card import words_of
from waystate.journal.store import Query, Row, Store
from waystate.values.errors import Refused, StoreError
from waystate.views.detail import Detail, Reader
from waystate.views.offers import for_people

_WORDS = 20
# A page ends early once it has read and skipped this many runs.
_PASSED = 500


class Inbox(NamedTuple):
    """One page. `unreadable` has an error for each run that cannot be read, and the next page follows `last`."""

    asks: list[Detail]
    unreadable: list[StoreError]
    last: Row | None


def read_inbox(reader: Reader, wanted: Query, size: int | None) -> Inbox:
    """A page of up to `size` waiting runs that match the query. An unreadable run does not hide the others."""
    store = reader.host.store
    since = _resume_at(store, wanted.after) if wanted.since is None else wanted.since
    wanted = wanted._replace(since=since, limit=None if size is None else size + 1)
    asks: list[Detail] = []
    unreadable: list[StoreError] = []
    last, passed = None, 0
    while True:
        rows = store.rows(wanted)
        for row in rows:
            if len(asks) + len(unreadable) == size or (size is not None and passed == _PASSED):
                return Inbox(asks, unreadable, last)
            last = row
            try:
                if (
                    (detail := reader.find(row.id)) is not None
                    and _still_asks(detail)
                    and _is_wanted(detail, row, wanted)
                ):
                    asks.append(detail)
                else:
                    passed += 1
            except StoreError as error:
                if error.code not in ("JOURNAL_CORRUPT", "STORE_TOO_NEW"):
                    raise
                unreadable.append(error)
        if last is None or len(rows) != wanted.limit:
            return Inbox(asks, unreadable, None)
        wanted = wanted._replace(after=last.id, since=last.summary.awaiting)


def searching(wanted: Query, text: str) -> Query:
    """The query, narrowed to runs whose search text (their card) has every word of `text`."""
    words = words_of(text)
    if len(words) > _WORDS:
        raise Refused("INVALID_ARGUMENT", f"A search has at most {_WORDS} words, and this has {len(words)}.")
    return wanted._replace(words=words)


def count_waiting(store: Store, most: int) -> int:
    """How many runs wait for a person, up to `most`."""
    return store.count(Query(awaiting=True, limit=most))


def _resume_at(store: Store, after: str | None) -> float:
    """When the previous page's last run began to wait.

    If that run has been answered since, its creation time is used, which skips no other run.
    """
    last = None if after is None else store.row(after)
    return -inf if last is None else last.summary.awaiting or last.created


def _still_asks(detail: Detail) -> bool:
    """Whether the run still waits for a person. A run that the loaded code does not fit stays listed too."""
    run = detail.run
    return bool(for_people(run)) or (run.error is not None and run.status in ("waiting", "running"))


def _is_wanted(detail: Detail, row: Row, wanted: Query) -> bool:
    """Filter by role and words here if the index could not, because the run was stored before it had cards."""
    if row.summary.card is not None:
        return True
    roles = {offer.role for offer in for_people(detail.run).values()}
    is_open = wanted.roles is None or not roles.isdisjoint({None, *wanted.roles})
    return is_open and all(word in detail.card for word in wanted.words)
