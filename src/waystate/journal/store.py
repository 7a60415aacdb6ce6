"""What the engine asks of a store. Every back end passes `tests/journal/test_contract.py` unchanged.

A store keeps text and knows nothing of workflows. A run and its descendants are a family, with one lease, on the
root's row. Leases go by the store's own clock; every other time is given by the caller.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol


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
    """

    revision: int
    state: str
    status: str
    awaiting: float | None
    ready: bool
    due: float | None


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
    """A run as the index has it. `updated` and `seq` are those of the last entry that changed its summary."""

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


@dataclass(frozen=True, slots=True)
class Query:
    """Which runs to list, in the order of their creation. `after` is the id that ended the page before.

    `since` keeps those that began to await a human then or later, the longest waiting first. With `after`, it is
    when that run began to: the run itself may have been answered by now.
    """

    workflow: str | None = None
    state: str | None = None
    statuses: Collection[str] = ()
    labels: Mapping[str, str] = field(default_factory=dict)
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


class Store(Protocol):
    """A place for journals. Safe across threads; every failure is a `StoreError`."""

    name: str
    """Where it is, without any password."""

    def exists(self) -> bool:
        """Whether it has been created. The first write does that; until then it reads as empty."""

    def commit(self, commit: Commit) -> None:
        """Write durably, or raise `Conflict`. Commits that are ready together share a flush to disk."""

    def row(self, id: str) -> Row | None:
        """One run."""

    def rows(self, query: Query) -> list[Row]:
        """A page of runs."""

    def count(self, query: Query) -> int:
        """How many runs `rows` would give. It stops counting at the query's limit."""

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
        dead: Collection[str] = (),
        skip: Collection[str] = (),
    ) -> list[str]:
        """Lease up to `limit` roots that are due or ready, longest waiting first, and return their ids.

        Only of `workflows`, at no newer a revision, not in `skip`, and free, expired or held by one of the `dead`.
        A `limit` of 0 leases nothing, and returns the first that it would.
        """

    def claimable(
        self, now: float, workflows: Mapping[str, int], limit: int, dead: Collection[str], skip: Collection[str]
    ) -> list[str]:
        """What `claim` would lease. It changes nothing."""

    def next_due(self, now: float) -> float | None:
        """The first stored time after `now`."""

    def holders(self) -> list[str]:
        """Everyone who holds a lease."""

    def renew(self, holder: str, seconds: float, ids: Collection[str]) -> None:
        """Extend those of these leases that `holder` still has."""

    def heads(self, ids: Collection[str]) -> dict[str, tuple[int, str | None]]:
        """The last entry's number and the holder of each run."""

    def watch(self, changed: Callable[[], None]) -> None:
        """From now on, call `changed` soon after another process may have made a run ready. It is only a hint."""

    def close(self) -> None:
        """Let go of connections and threads."""
