"""One task of a run, as the machine sees it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

from waystate.machine.failures import is_fatal
from waystate.values.strict import Json

TaskStatus: TypeAlias = Literal["pending", "running", "waiting", "completed", "failed", "skipped", "cancelled"]
ENDED = frozenset({"completed", "failed", "skipped", "cancelled"})


@dataclass(slots=True, eq=False, repr=False)
class Node:
    """A task as the journal leaves it. A state's step and a claimed action are the roots of their spawns."""

    id: str
    name: str = ""
    status: TaskStatus = "pending"
    description: str | None = None
    work: str | None = None
    workflow: str | None = None
    parent: str | None = None
    # Whether it belongs to a claimed action, not to the state's step.
    moving: bool = False
    after: Sequence[str] = ()
    args: Sequence[Json] = ()
    # The paths in `args` of the fields that were left to their defaults.
    unset: Sequence[Json] = ()
    # Where in `args` the output of which task goes.
    refs: Sequence[tuple[Json, str]] = ()
    priority: float = 0
    # A call is optional, since its caller may catch its failure, until that failure ends the caller.
    optional: bool = False
    # Whether it only keeps the books, so that no limit applies to it and `run.tasks` leaves it out.
    internal: bool = False
    spawned: Sequence[str] = ()
    returned: bool = False
    output: Json = None
    error: Json = None
    attempts: int = 0
    failures: int = 0
    fallbacks: int = 0
    crashes: int = 0
    counted: bool = False
    not_before: float | None = None
    reserved: float = 0.0
    # Whether its running attempt must finish before anything interrupts it.
    fragile: bool = False
    # Whether it is an action that may run again. Every other fragile attempt must not.
    repeatable: bool = False
    # Whether its running attempt is one of several that have crashed before.
    shared: bool = False
    child: str | None = None
    timeout: float | None = None
    report: Json = None
    began: float | None = None
    ended: float | None = None
    held: str | None = None
    claim: Json = None

    # Of a call: what tells it from its caller's others, and its kind unless it is a plain one or a child run:
    # "sleep", "receive", "question", "tool", "permit", or the "approval" of one of those two.
    call: str | None = None
    kind: str | None = None
    # Whether its caller need not ask for it again, as after it was reopened. Of an approval: whether it is void.
    spare: bool = False
    resolved: bool = False
    # Of a tool that has been let through: its place in the run's history of tools.
    use: str | None = None
    # When a sleep or a receive ends, or when parked work wakes for one.
    until: float | None = None
    # Of a caller: the id for each `call`, those that it was parked on, and the context that all its attempts see.
    calls: dict[str, str] | None = None
    awaited: Sequence[str] = ()
    saw: Json = None
    # How often it had spent by its latest call. A replay does not spend that again.
    spends: int = 0

    @property
    def is_parked(self) -> bool:
        """Whether it waits for its calls, with no attempt running and nothing to wake it yet."""
        return bool(self.awaited) and (self.status == "waiting" or (self.status == "pending" and bool(self.not_before)))

    @property
    def below(self) -> Sequence[str]:
        """Its spawns and its calls."""
        return self.spawned if self.calls is None else (*self.spawned, *self.calls.values())

    def reopen(self) -> None:
        """Give it all its attempts again."""
        self.status = "waiting" if self.returned else "pending"
        self.error = self.ended = self.not_before = None
        self.failures = self.fallbacks = self.crashes = 0
        self.counted = False
        if self.call is not None:
            self.optional = self.spare = True

    @property
    def fails(self) -> bool:
        """Whether it failed in a way that its spawner must share."""
        return self.status == "failed" and (not self.optional or is_fatal(self.error))

    @property
    def is_wanted(self) -> bool:
        """Whether the run has not gone on without it."""
        return self.fails or self.status not in ("failed", "cancelled")

    @property
    def satisfies(self) -> bool:
        """Whether it ended in a way that lets its dependents run."""
        return self.status == "completed" or (self.optional and self.status in ("failed", "skipped") and not self.fails)
