"""What the engine asks of a store. Every back end passes `tests/journal/test_contract.py` unchanged.

A store keeps text and knows nothing of workflows. A run and its descendants are a family, with one lease, on the
root's row. Leases go by the store's own clock; every other time is given by the caller.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple, Protocol

from waystate.machine.state import RunStatus


class Conflict(Exception):
    """Another writer got there first. Nothing of the commit was written."""


class LeaseLost(Conflict):
    """The lease is not held by whom the commit expected."""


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
    """What runs are found by. It is derived from the journal, and written only when it changes.

    `awaiting` is the time since which it has offered a human transition, if it offers one.
    `ready` (there is work to do now) and `due` (the next stored time) are set on roots alone, for the whole family.
    `error` is the code that it has failed with. While it is `awaiting`, `roles` has the `role_mark` of each such
    transition, and `card` the words that it is found by. These three are None in a summary of layout 1.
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
    """A role, or None for anybody, as text that is no part of another role's."""
    return f"\t{role or ''}\n"


class Append(NamedTuple):
    """Entries for one run, which must directly follow the entry whose hash is `after`. `identity` creates the run.

    `snapshot` is its state after the last of them and replaces the one before; `keys` are the submit keys that
    landed; `shapes` has the (digest, workflow, text) of definitions that the entries name.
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
    """Commit only if `expect` holds the lease of `root`, then leave it to `holder`: for `seconds`, if given.

    None is nobody. A run that is released while it is ready goes to the back of the queue.
    """

    root: str
    expect: str | None
    holder: str | None
    seconds: float | None = None


class Commit(NamedTuple):
    """What is written together or not at all."""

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
    """How many runs are alike in these. One that `asks` offers a human transition."""

    revision: int
    state: str
    status: str
    asks: bool
    error: str | None
    number: int


class Query(NamedTuple):
    """Which runs to list, in the order of their creation. `after` is the id that ended the page before.

    `since` keeps those that began to await a human then or later, the longest waiting first. With `after`, it is
    when that run began to: the run itself may have been answered by now.

    `moved` keeps those that last moved then or earlier, the latest first, and goes with `after` in the same way.

    `within` is the workflow of the run, its parent or its root, and `source` the run that it is a fork of. Each of
    `words` is part of its card, and `roles` are a person's who may take one of its human transitions. Those two also
    keep a run whose summary lacks them, for the caller to read.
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
        """Write each as `commit` would, and give what that would raise."""

    def row(self, id: str) -> Row | None:
        """One run."""

    def rows(self, query: Query) -> list[Row]:
        """A page of runs."""

    def count(self, query: Query) -> int:
        """How many runs `rows` would give. It stops counting at the query's limit."""

    def tally(self, query: Query) -> list[Tally]:
        """The same count, in groups."""

    def counts(self) -> list[tuple[str, str, str, int]]:
        """How many runs there are of each (workflow, state, status)."""

    def entries(
        self, id: str, after: int = 0, limit: int = 1000, kinds: Collection[str] = (), before: int | None = None
    ) -> list[Sealed]:
        """The first `limit` entries after `after`, or with `before` the last ones before it; in order either way."""

    def snapshot(self, id: str) -> tuple[int, str] | None:
        """The latest snapshot and the entry that it stands after."""

    def has_key(self, id: str, key: str) -> bool:
        """Whether a submit with this key landed."""

    def shape(self, digest: str) -> str | None:
        """A stored shape."""

    def shapes(self) -> dict[str, str]:
        """The digest of each workflow's most recently stored shape."""

    def shapes_of(self, workflow: str) -> list[str]:
        """The digests of all a workflow's shapes, the most recently stored last."""

    def labels(self, id: str) -> dict[str, str]:
        """A run's labels."""

    def keys(self, id: str) -> list[str]:
        """The key of every submit that landed."""

    def delete(self, ids: Collection[str]) -> None:
        """Remove these runs and all that is theirs, in one transaction."""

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

        Only of `workflows`, at no newer a revision, not in `skip`, and free or held by one who is `gone`, with a
        lease that ends no later than the time given there. That a lease has ended is not enough.
        What one who is `gone` holds is leased even if it has nothing to do, so that it can be released.
        A `limit` of 0 leases nothing, and returns the first that it would.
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
        """Extend those of these leases that `holder` still has, and give the store's time."""

    def touch(self, holder: str) -> None:
        """Write something harmless to one of that holder's runs, to show that it could have written too."""

    def changed(self, seqs: Mapping[str, int]) -> dict[str, int]:
        """The last entry's number for each of these runs where it is not as given. It is 0 for one that is gone."""

    def heads(self, ids: Collection[str]) -> dict[str, tuple[int, str | None]]:
        """The last entry's number and the holder of each run."""

    def watch(self, changed: Callable[[], None]) -> None:
        """From now on, call `changed` soon after another process may have made a run ready. It is only a hint."""

    def close(self) -> None:
        """Let go of connections and threads."""
