"""The `Store` protocol and its records. Every back end passes `tests/journal/test_contract.py` unchanged.

A store keeps text and knows nothing of workflows. A run and its descendants are a family, with one lease, on the
root's row. Leases go by the store's own clock; every other time is given by the caller.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple, Protocol

from waystate.machine.state import RunStatus


class Conflict(Exception):
    """Another writer got there first. Nothing of the commit was written."""


class LeaseLost(Conflict):
    """The lease does not have the holder that the commit expected."""


class Sealed(NamedTuple):
    """An entry as stored. `actor` and `data` are JSON text, and `hash` chains it to the entry before."""

    seq: int
    version: int
    kind: str
    time: float
    actor: str | None
    data: str
    hash: bytes


class Identity(NamedTuple):
    """What never changes about a run."""

    workflow: str
    parent: str | None
    root: str
    labels: Mapping[str, str]


class Summary(NamedTuple):
    """A run's searchable columns. They are derived from the journal, and written only when they change.

    `awaiting` is the time since which the run has offered a transition for a human, if it offers one.
    `ready` (there is work to do now) and `due` (the next stored time) are set only on roots, for the whole family.
    `error` is the code that the run failed with. While it is `awaiting`, `roles` has the `role_mark` of each human
    transition, and `card` the words that a search matches. These three are None in a summary of layout 1.
    """

    revision: int
    state: str
    status: RunStatus
    awaiting: float | None
    ready: bool
    due: float | None
    error: str | None = None
    roles: str | None = None
    card: str | None = None


def role_mark(role: str | None) -> str:
    """A role (None for anybody) between delimiters, so that a substring search never matches part of another."""
    return f"\t{role or ''}\n"


class Append(NamedTuple):
    """Entries for one run, which must directly follow the entry whose hash is `after`. `identity` creates the run.

    `snapshot` is the run's state after these entries, and replaces the previous one. `keys` are the idempotency keys
    of the submits among them. `shapes` has the (digest, workflow, text) of the definitions that they name.
    """

    id: str
    after: bytes
    entries: Sequence[Sealed]
    summary: Summary | None = None
    identity: Identity | None = None
    snapshot: str | None = None
    keys: Sequence[str] = ()
    shapes: Sequence[tuple[str, str, str]] = ()


class Lease(NamedTuple):
    """Commit only if `expect` holds the lease of `root`, then give the lease to `holder`, for `seconds` if set.

    None is nobody. A run that is released while it is ready goes to the back of the queue.
    """

    root: str
    expect: str | None
    holder: str | None
    seconds: float | None = None


class Commit(NamedTuple):
    """Appends and a change of lease that are written atomically."""

    appends: Sequence[Append]
    lease: Lease | None = None


class Row(NamedTuple):
    """A run as the index has it. `updated` and `seq` are those of the last entry that changed its summary.

    `expires` is when its lease ends. A run is `hidden` from workers of layout 1 once a summary is committed for it.
    """

    id: str
    workflow: str
    parent: str | None
    root: str
    summary: Summary
    created: float
    updated: float
    seq: int
    holder: str | None
    expired: bool
    expires: float | None = None
    hidden: bool = True


class Holding(NamedTuple):
    """When the first and the last of a holder's leases end, and the store's time now."""

    holder: str
    earliest: float
    latest: float
    clock: float


class Tally(NamedTuple):
    """The `number` of runs that share the other fields. `asks` is whether they offer a transition for a human."""

    revision: int
    state: str
    status: str
    asks: bool
    error: str | None
    number: int


class Query(NamedTuple):
    """Which runs to list, by default in order of creation. `after` is the last id of the previous page.

    `since` selects runs that began to wait for a human at or after that time, longest waiting first. To get the next
    page, pass the time of the `after` run as it was listed, since that run may have been answered by now.

    `moved` selects runs that were last updated at or before that time, latest first, and pages in the same way.

    `within` matches the workflow of the run, its parent or its root. `source` matches the forks of that run. Each of
    `words` must occur in the run's card. `roles` selects runs with a transition that a person with those roles may
    take. `words` and `roles` also match a run whose summary lacks those columns, so the caller must check such a run.
    """

    workflow: str | None = None
    state: str | None = None
    statuses: Collection[str] = ()
    labels: Mapping[str, str] = {}
    parent: str | None = None
    root: str | None = None
    roots_only: bool = False
    awaiting: bool = False
    since: float | None = None
    prefix: str | None = None
    updated_before: float | None = None
    after: str | None = None
    newest_first: bool = False
    limit: int | None = None
    moved: float | None = None
    updated_after: float | None = None
    error: str | None = None
    within: str | None = None
    source: str | None = None
    words: Collection[str] = ()
    roles: Collection[str] | None = None


class Store(Protocol):
    """A place for journals. Safe across threads; every failure is a `StoreError`."""

    name: str
    """Where it is, without any password."""

    is_local: bool
    """Whether all who use it are on one machine."""

    batch: int
    """How many commits are worth giving to `commit_all` together."""

    def exists(self) -> bool:
        """Whether it has been created. The first write does that; until then it reads as empty."""

    def commit(self, commit: Commit) -> None:
        """Write durably, or raise `Conflict`. Commits that are ready together share a flush to disk."""

    def commit_all(self, commits: Sequence[Commit]) -> list[Exception | None]:
        """Write each commit as `commit` would. Return, for each, the exception that it would raise or None."""

    def row(self, id: str) -> Row | None:
        """One run."""

    def rows(self, query: Query) -> list[Row]:
        """A page of runs."""

    def count(self, query: Query) -> int:
        """How many runs `rows` would return. It stops counting at the query's limit."""

    def tally(self, query: Query) -> list[Tally]:
        """As `count`, but grouped by the fields of `Tally`."""

    def counts(self) -> list[tuple[str, str, str, int]]:
        """How many runs there are of each (workflow, state, status)."""

    def entries(
        self, id: str, after: int = 0, limit: int = 1000, kinds: Collection[str] = (), before: int | None = None
    ) -> list[Sealed]:
        """The first `limit` entries after `after`, or with `before` the last ones before it; in order either way."""

    def snapshot(self, id: str) -> tuple[int, str] | None:
        """The seq of the entry that the latest snapshot follows, and the snapshot's text."""

    def has_key(self, id: str, key: str) -> bool:
        """Whether a submit with this idempotency key was committed."""

    def shape(self, digest: str) -> str | None:
        """A stored shape."""

    def shapes(self) -> dict[str, str]:
        """The digest of each workflow's most recently stored shape."""

    def shapes_of(self, workflow: str) -> list[str]:
        """The digests of all a workflow's shapes, the most recently stored last."""

    def labels(self, id: str) -> dict[str, str]:
        """A run's labels."""

    def keys(self, id: str) -> list[str]:
        """The idempotency key of every committed submit."""

    def delete(self, ids: Collection[str]) -> None:
        """Delete these runs with their entries, snapshots, labels and keys, in one transaction."""

    def claim(
        self,
        holder: str,
        seconds: float,
        now: float,
        workflows: Mapping[str, int],
        limit: int,
        gone: Mapping[str, float] | None = None,
        skip: Collection[str] = (),
    ) -> list[str]:
        """Lease up to `limit` roots that are due or ready, longest waiting first, and return their ids.

        `workflows` maps each workflow that may be claimed to its newest revision. Roots in `skip` are left out.
        A root must be free, or held by a holder in `gone` with a lease that ends no later than the time given there.
        An expired lease alone is not enough. A gone holder's roots are leased even if idle, so they can be released.
        A `limit` of 0 leases nothing, and returns the first root that would be leased.
        """

    def claimable(
        self, now: float, workflows: Mapping[str, int], limit: int, gone: Mapping[str, float], skip: Collection[str]
    ) -> list[str]:
        """What `claim` would lease. It changes nothing."""

    def next_due(self, now: float) -> float | None:
        """The first stored time after `now`."""

    def holdings(self) -> list[Holding]:
        """Everyone who holds a lease."""

    def renew(self, holder: str, seconds: float, ids: Collection[str]) -> float:
        """Extend those of these leases that `holder` still has, and return the store's time."""

    def touch(self, holder: str) -> None:
        """Make a harmless write to one of the holder's runs, to prove that the holder could have renewed too."""

    def changed(self, seqs: Mapping[str, int]) -> dict[str, int]:
        """The last seq of each run for which that differs from the one in `seqs`. It is 0 for a deleted run."""

    def heads(self, ids: Collection[str]) -> dict[str, tuple[int, str | None]]:
        """The last entry's number and the holder of each run."""

    def watch(self, changed: Callable[[], None]) -> None:
        """From now on, call `changed` soon after another process may have made a run ready. It is only a hint."""

    def close(self) -> None:
        """Close its connections and end its threads."""
