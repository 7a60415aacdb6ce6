"""The lines of a run's journal: a type for the data of each kind, and one table of the kinds.

These keys are stored, so none is ever renamed. A flag is either true or absent.
"""

from datetime import UTC, datetime
from typing import Generic, Literal, NamedTuple, NotRequired, Protocol, Required, TypeAlias, TypedDict, TypeVar

from waystate.definition.actor import SYSTEM, Actor, actor_json
from waystate.values.patch import Patch
from waystate.values.strict import Json, clone


class Entry(NamedTuple):
    """One event in a run's journal. `seq` counts entries from 1, and `version` is the run's version after it."""

    seq: int
    version: int
    kind: str
    time: float
    actor: Actor
    data: Json
    run_id: str

    @property
    def at(self) -> datetime:
        """Its `time`, as a datetime in UTC."""
        return datetime.fromtimestamp(self.time, UTC)

    def to_json(self) -> dict[str, Json]:
        """Plain JSON, as `waystate history --json` prints it."""
        return {
            "run": self.run_id,
            "seq": self.seq,
            "version": self.version,
            "kind": self.kind,
            "at": self.at.isoformat(),
            "actor": actor_json(self.actor),
            "data": clone(self.data),
        }


Via: TypeAlias = Literal["caller", "step", "timer", "error", "chain", "deadline"]


class Error(TypedDict, total=False):
    """A failure. One that is `fatal` fails the run, whatever would catch others."""

    code: Required[str]
    message: Required[str]
    task: str
    traceback: str
    details: Json
    fatal: bool


class Visit(TypedDict, total=False):
    """All that `apply` must know of the state that a run enters."""

    step: bool
    terminal: bool
    chain: bool
    timers: dict[str, float | None]
    # The timers whose times a `scheduled` entry is to give.
    undated: list[str]


class Changes(TypedDict, total=False):
    """What an attempt that returned leaves behind."""

    patch: Patch
    memory: Patch
    evidence: list[Json]
    notes: dict[str, Json]


class Asked(TypedDict, total=False):
    """A transition, as it was asked for."""

    name: Required[str]
    via: Required[Via]
    arguments: Json
    unset: list[Json]
    key: str
    interrupts: bool
    # The entry of the message that it takes.
    sent: int


class OfAttempt(TypedDict):
    """Which attempt an entry is about."""

    task: str
    name: str
    attempt: int


class Standing(TypedDict, total=False):
    """How a child stands, and what it and its descendants have used."""

    status: Required[str]
    busy: Required[bool]
    due: Required[float | None]
    running: Required[int]
    fragile: Required[int]
    steps: Required[int]
    tasks: Required[int]
    transitions: Required[int]
    spent: Required[float]
    resets: Required[int]
    held: bool


class Started(Visit, total=False):
    workflow: Required[str]
    revision: Required[int]
    shape: Required[str]
    nonce: Required[str]
    fingerprint: Required[str]
    state: Required[str]
    context: Required[Json]
    input: Json
    validators: list[str]
    labels: dict[str, str]
    trace: str
    limits: dict[str, Json]
    parent: str
    parent_task: str
    root: str
    expires: float
    deadline: float


_Between = TypedDict("_Between", {"from": str, "to": str | None})


class Transition(Asked, _Between, Changes, Visit, total=False):
    task: str
    claim: int
    branch: int
    waited: bool
    error: Error
    began: bool
    # It stays put, and leaves the claim that is open as it is.
    beside: bool


class Claimed(Asked, total=False):
    digest: str
    repeats: str


class Refused(Error, total=False):
    name: Required[str]
    via: Required[Via]
    state: Required[str]
    claim: int
    # When the timer fires again, if its action only gave way to a caller.
    again: float
    sent: int


class Began(TypedDict, total=False):
    task: Required[str]
    name: str
    attempt: int
    child: str
    cost: float
    fragile: bool
    repeatable: bool
    # It has crashed before and runs beside others that have, so one more crash says nothing of it.
    shared: bool
    # It was parked, and goes on as the same attempt.
    woken: bool
    # Of a tool that is let through: its arguments if a person has approved them, and what each `when` said.
    arguments: Json
    when: dict[str, bool]


class Called(TypedDict, total=False):
    task: Required[str]
    parent: str
    # What tells it from its caller's other calls.
    call: Required[str]
    name: Required[str]
    kind: str
    workflow: str
    args: list[Json]
    until: float
    # The patch that leads back to the context as the caller saw it, and how often the caller had spent.
    saw: Patch
    spends: int
    began: bool


class Returned(TypedDict, total=False):
    task: Required[str]
    name: Required[str]
    output: Json
    child: str
    sent: int
    resolved: bool
    # What the `view` of a tool made of its output, or that it could make nothing of it.
    result: Json
    unread: bool


class Parked(TypedDict):
    task: str
    name: str
    calls: list[str]
    spends: NotRequired[int]


class Sent(TypedDict, total=False):
    name: Required[str]
    arguments: Required[Json]
    key: str


class Permitted(TypedDict, total=False):
    use: Required[str]
    tool: Required[str]
    arguments: Required[Json]
    when: dict[str, bool]
    call_id: str
    # The gateway that makes the call, named as the holder of a lease is.
    process: str
    # The descendant that makes the call, or the run that this one was forked from.
    run: str
    repeats: str


class Recorded(TypedDict, total=False):
    use: Required[str]
    tool: Required[str]
    result: Json
    error: str
    unknown: bool
    # The errors of its attempts before the last, with None for one that was cut short.
    setbacks: list[str | None]


class Denied(TypedDict, total=False):
    call_id: Required[str]
    tool: Required[str]
    message: Required[str]
    arguments: Json
    rule: str
    # It is the last word on a call that a person was asked about, so the same call again is a new one.
    closes: bool


class Scheduled(TypedDict):
    timers: dict[str, float | None]


class Completed(Changes, total=False):
    task: Required[str]
    name: str
    output: Json
    held: str
    spawns: list[Json]
    cancels: list[str]
    child: str
    resolved: bool


class AttemptEnded(TypedDict, total=False):
    task: Required[str]
    name: str
    attempt: int
    error: Error
    retry_at: float
    fallback: str
    final: bool
    unmerged: Json
    child: str
    crash: bool
    forked: bool
    # Its calls whose failures ended it, which run again when it does.
    blames: list[str]


class Emitted(OfAttempt):
    items: list[Json]


class Spent(OfAttempt, total=False):
    work: Required[str]
    cost: Required[float]
    details: Json


class Reported(TypedDict):
    task: str
    name: str
    child: str
    report: Standing


class Failed(TypedDict, total=False):
    error: Required[Error]
    claim: int


class Stopped(TypedDict, total=False):
    state: Required[str]
    unknown: list[str]
    expired: bool


class Revived(TypedDict, total=False):
    task: str
    run: str
    limits: dict[str, Json]
    timers: dict[str, float]
    undated: list[str]
    expires: float


class Forked(TypedDict, total=False):
    source: Required[str]
    version: Required[int]
    nonce: Required[str]
    repeats: list[str]


class Redefined(Visit, total=False):
    revision: Required[int]
    shape: str
    validators: list[str]
    patch: Patch
    memories: dict[str, Patch]
    states: dict[str, str]
    renamed: dict[str, str]
    entered: bool


class Held(TypedDict):
    by: str


class Nothing(TypedDict):
    pass


class Position(Protocol):
    """How far a run has come."""

    id: str
    seq: int
    version: int


Data = TypeVar("Data")
_new = tuple.__new__

KINDS: "dict[str, Kind[Json]]" = {}


class Kind(Generic[Data]):
    """A kind of entry, with the type of its data. One that is `versioned` gives the run its next version."""

    __slots__ = ("data", "name", "versioned")

    def __init__(self, name: str, data: type[Data], *, versioned: bool = False) -> None:
        self.name, self.data, self.versioned = name, data, versioned
        KINDS[name] = self

    def entry(self, run: Position, time: float, data: Data, actor: Actor = SYSTEM) -> Entry:
        """The entry of this kind that would come next in a run."""
        return _new(Entry, (run.seq + 1, run.version + self.versioned, self.name, time, actor, data, run.id))


STARTED = Kind("started", Started)
TRANSITION = Kind("transition", Transition, versioned=True)
CLAIMED = Kind("claimed", Claimed)
REFUSED = Kind("refused", Refused)
BEGAN = Kind("began", Began)
COMPLETED = Kind("completed", Completed, versioned=True)
ATTEMPT_FAILED = Kind("attempt_failed", AttemptEnded)
INTERRUPTED = Kind("interrupted", AttemptEnded)
CALLED = Kind("called", Called)
RETURNED = Kind("returned", Returned)
PARKED = Kind("parked", Parked)
SENT = Kind("sent", Sent)
PERMITTED = Kind("permitted", Permitted)
RECORDED = Kind("recorded", Recorded)
DENIED = Kind("denied", Denied)
SCHEDULED = Kind("scheduled", Scheduled)
EMITTED = Kind("emitted", Emitted)
SPENT = Kind("spent", Spent)
REPORTED = Kind("reported", Reported)
HELD = Kind("held", Held)
RELEASED = Kind("released", Nothing)
FAILED = Kind("failed", Failed)
CANCELLED = Kind("cancelled", Stopped)
TIMED_OUT = Kind("timed_out", Stopped)
RETRIED = Kind("retried", Revived)
REOPENED = Kind("reopened", Revived)
FORKED = Kind("forked", Forked)
RESUMED = Kind("resumed", Nothing)
REDEFINED = Kind("redefined", Redefined)
MIGRATED = Kind("migrated", Redefined, versioned=True)

VERSIONED = frozenset(name for name, kind in KINDS.items() if kind.versioned)
# The kinds that a run's path is read from.
MOVING = (STARTED.name, TRANSITION.name, MIGRATED.name)


def in_sequence(entries: list[Entry]) -> list[Entry]:
    """Entries that were each made as a run's next one, numbered so that they follow one another."""
    numbered, versions = [], 0
    for index, entry in enumerate(entries):
        numbered.append(entry._replace(seq=entry.seq + index, version=entry.version + versions))
        versions += entry.kind in VERSIONED
    return numbered
